//! A message at its receiver, from the envelope's arrival until a receive has all its bytes.

use std::mem;

use pinwire_memory::Span;

use crate::credit::cost;
use crate::engine::Core;
use crate::transport::StreamId;
use crate::wire::{Control, Offer, Terms};
use crate::{Arrived, Fault, ReceiveId};

/// Names a message that was claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageId(pub(crate) usize);

#[derive(Debug)]
pub(crate) struct Message {
    pub(crate) arrived: Arrived,
    /// Present while the message is among its sender's `incoming`.
    pub(crate) offer: Option<Offer>,
    pub(crate) stage: Stage,
    pub(crate) holder: Holder,
    /// Where the bytes go. It may be longer than they are.
    pub(crate) span: Span,
    pub(crate) home: Home,
    pub(crate) filled: usize,
    /// What it takes from the budget.
    pub(crate) charge: usize,
}

#[derive(Debug)]
pub(crate) enum Stage {
    /// The bytes are with the sender, and nobody has asked for them.
    Offered,
    ToFetch,
    /// The transport has the span.
    Reading,
    Streaming,
    Whole,
    /// The bytes will never come. The message keeps its place, so that the receive that it was
    /// meant for fails, and does not take the next one.
    Lost(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    /// It waits for a receive.
    Queue,
    Claim,
    Receive(ReceiveId),
    /// It was discarded, but the transport still has its span.
    Nobody,
}

/// Whose the span is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    /// There is none yet.
    Nowhere,
    Storage,
    /// The sender handed it over.
    Gift,
    /// The receive that holds the message.
    Receive,
    /// A receive that was abandoned.
    Inherited,
}

impl Message {
    pub(crate) fn new(arrived: Arrived, stage: Stage, charge: usize) -> Self {
        let (span, home) = (Span::default(), Home::Nowhere);
        Self { arrived, offer: None, stage, holder: Holder::Claim, span, home, filled: 0, charge }
    }

    pub(crate) fn whole(arrived: Arrived, span: Span, home: Home, charge: usize) -> Self {
        let filled = arrived.envelope.len;
        Self { span, home, filled, ..Self::new(arrived, Stage::Whole, charge) }
    }

    pub(crate) fn len(&self) -> usize {
        self.arrived.envelope.len
    }

    /// The terms on which the bytes can be had, if nobody has asked for them.
    pub(crate) fn open_terms(&self) -> Option<Terms> {
        self.offer.filter(|_| matches!(self.stage, Stage::Offered)).map(|offer| offer.terms)
    }
}

impl Core {
    /// Fetches an offered message into the budget, which has room for it.
    pub(crate) fn absorb(&mut self, id: MessageId) {
        let message = &mut self.messages[id.0];
        // Without memory the message stays offered, and a match will still fetch it.
        let Some(span) = self.storage.take(message.len()) else { return };
        (message.span, message.home, message.charge) = (span, Home::Storage, cost(message.len()));
        self.budget.free -= message.charge;
        self.ask_for(id);
    }

    /// Has the bytes of an offered message sent to its span.
    pub(crate) fn ask_for(&mut self, id: MessageId) {
        let message = &mut self.messages[id.0];
        let (source, Some(offer)) = (message.arrived.source, message.offer) else { return };
        message.stage = Stage::ToFetch;
        self.peers.entry(source).to_fetch.push_back(offer.stream);
        self.list_output(source);
    }

    /// No more bytes will come. This completes the receive that holds the message, if one does.
    pub(crate) fn conclude(&mut self, id: MessageId, stage: Stage) {
        self.forget_offer(id);
        let message = &mut self.messages[id.0];
        message.stage = stage;
        match message.holder {
            Holder::Receive(receive) => self.advance(id, receive),
            Holder::Nobody => self.remove_message(id),
            Holder::Queue | Holder::Claim if matches!(message.stage, Stage::Lost(_)) => {
                drop(self.vacate(id));
            }
            Holder::Queue | Holder::Claim => {}
        }
    }

    /// Drops a message that no receive holds, and answers its sender if that is waiting.
    pub(crate) fn discard(&mut self, id: MessageId) {
        let message = &mut self.messages[id.0];
        match (&message.stage, message.offer) {
            (Stage::Reading, _) => {
                message.holder = Holder::Nobody;
                return self.waiting.remove(id);
            }
            (Stage::Offered | Stage::ToFetch, Some(offer)) => {
                let arrived = message.arrived;
                let answer = self.refusal(&arrived).unwrap_or(Control::Done);
                self.tell(arrived.source, answer(offer.stream));
            }
            _ => {}
        }
        self.remove_message(id);
    }

    /// The answer to a message that no receive may have.
    #[inline]
    pub(crate) fn refusal(&self, arrived: &Arrived) -> Option<fn(StreamId) -> Control> {
        if self.shrinks.contains(arrived.envelope.context) {
            return Some(Control::Shrinking);
        }
        self.is_leaving_peer(arrived.source).then_some(Control::Refuse)
    }

    pub(crate) fn remove_message(&mut self, id: MessageId) {
        self.forget_offer(id);
        self.waiting.remove(id);
        drop(self.vacate(id));
        self.messages.remove(id.0);
    }

    /// Ends the message's use of the budget and of its span, which is returned unless it is reused.
    pub(crate) fn vacate(&mut self, id: MessageId) -> Span {
        let message = &mut self.messages[id.0];
        self.budget.free += mem::take(&mut message.charge);
        let span = mem::take(&mut message.span);
        if mem::replace(&mut message.home, Home::Nowhere) != Home::Storage {
            return span;
        }
        self.storage.put_back(span);
        Span::default()
    }

    fn forget_offer(&mut self, id: MessageId) {
        let message = &mut self.messages[id.0];
        if let Some(offer) = message.offer.take() {
            self.peers.entry(message.arrived.source).incoming.remove(&offer.stream);
            self.budget.unlist(id, message.len());
        }
    }
}
