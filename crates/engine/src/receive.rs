//! The life of a receive, from its start to its end.

use std::task::Waker;

use pinwire_memory::{Span, TypeInfo};

use crate::engine::Core;
use crate::matching::Posting;
use crate::message::{Holder, Home, Message, Stage};
use crate::transport::Transport;
use crate::{Arrived, Engine, Fault, Filter, MessageId, SentType};

/// Names a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceiveId(pub(crate) usize);

/// What a receive does with its message.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// Copies it to the start of the span that the receive was started with.
    Given(&'static TypeInfo),
    /// Allocates heap memory for it.
    Heap(&'static TypeInfo),
    /// Takes the sender's own buffer, or else allocates one from the pool.
    Pool(&'static TypeInfo),
    /// Only describes it.
    Probe,
    /// Keeps it from other receives.
    Claim,
}

/// How a receive ended.
#[derive(Debug)]
pub struct Received {
    /// The span that was given, at its full length and even after a failure, or a new one.
    pub span: Span,
    /// The message, or why there is none.
    pub result: Result<Arrived, Fault>,
    /// After [`Target::Claim`], the message, which must be received, released or discarded.
    pub claim: Option<MessageId>,
}

#[derive(Debug)]
pub(crate) struct Receive {
    pub(crate) filter: Filter,
    /// It was started on a claimed message, and wants no other.
    pub(crate) is_for_claim: bool,
    /// It failed with no message, so its fault may be the one report of a loss.
    pub(crate) is_hopeless: bool,
    pub(crate) order: u64,
    pub(crate) target: Target,
    /// Empty while its message has it.
    pub(crate) span: Span,
    pub(crate) is_loan: bool,
    pub(crate) stage: ReceiveStage,
    pub(crate) waker: Option<Waker>,
}

#[derive(Debug)]
pub(crate) enum ReceiveStage {
    /// Between two other stages, inside one call.
    Loose,
    Posted(Posting),
    Matched(MessageId),
    Ended(Result<Arrived, Box<Fault>>, Option<MessageId>),
}

impl Receive {
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.stage, ReceiveStage::Ended(..))
    }
}

impl<T: Transport> Engine<T> {
    /// Starts a receive, behind all earlier ones. `span` is empty unless the target is `Given`.
    pub fn start_receive(&mut self, filter: Filter, target: Target, span: Span) -> ReceiveId {
        if filter.source.is_none() && self.core.rosters.has_departures() {
            // What this rank sent to itself must count before it is told that nobody is left.
            self.poll();
        }
        let id = self.core.new_receive(filter, false, target, span);
        self.core.post(id, filter);
        self.pump();
        id
    }

    /// Starts to receive a claimed message. If it does not fit the target, the receive fails at once
    /// and the second value is `true`: the claim still stands.
    pub fn receive_claimed(
        &mut self,
        message: MessageId,
        target: Target,
        span: Span,
    ) -> (ReceiveId, bool) {
        let filter = self.core.messages[message.0].arrived.filter();
        let id = self.core.new_receive(filter, true, target, span);
        let is_taken = self.core.pair(message, id);
        self.pump();
        (id, !is_taken)
    }

    /// The outcome, if the receive has ended. Its id is then spent.
    #[inline]
    pub fn finish_receive(&mut self, id: ReceiveId) -> Option<Received> {
        let ReceiveStage::Ended(result, claim) = &self.core.receives[id.0].stage else {
            return None;
        };
        let (result, claim) = (result.as_ref().copied().map_err(|fault| (**fault).clone()), *claim);
        Some(Received { span: self.core.receives.remove(id.0).span, result, claim })
    }

    /// Turns what a receive got, in a span that is no loan, back into a claimed message.
    pub fn restore(&mut self, arrived: Arrived, span: Span) -> MessageId {
        MessageId(self.core.messages.insert(Message::whole(arrived, span, Home::Inherited, 0)))
    }

    /// Puts a claimed message back, in arrival order.
    pub fn release(&mut self, message: MessageId) {
        self.core.offer(message);
        self.pump();
    }

    /// Drops a claimed message. Its sender sees it as received.
    pub fn discard(&mut self, message: MessageId) {
        self.core.discard(message);
        self.pump();
    }

    /// The type of a message, as its sender described it.
    pub fn sent_type(&self, arrived: &Arrived) -> SentType {
        self.core.sent_type(arrived)
    }
}

impl Core {
    #[inline]
    fn new_receive(
        &mut self,
        filter: Filter,
        is_for_claim: bool,
        target: Target,
        span: Span,
    ) -> ReceiveId {
        self.unfinished += 1;
        let (order, stage, is_loan) = (self.tick(), ReceiveStage::Loose, span.is_loan());
        let receive = Receive {
            filter,
            is_for_claim,
            is_hopeless: false,
            order,
            target,
            span,
            is_loan,
            stage,
            waker: None,
        };
        ReceiveId(self.receives.insert(receive))
    }

    /// Gives a loose receive the earliest message that it accepts, or has it wait for one.
    pub(crate) fn post(&mut self, id: ReceiveId, filter: Filter) {
        if let Some(message) = self.waiting.first_for(&filter) {
            self.pair(message, id);
        } else if let Err(fault) = self.may_hear_from(&filter) {
            self.end_hopeless(id, fault);
        } else {
            let receive = &mut self.receives[id.0];
            receive.stage = ReceiveStage::Posted(self.posted.insert(filter, receive.order, id));
        }
    }

    /// Gives a message to the earliest receive that takes it, or has it wait for one.
    pub(crate) fn offer(&mut self, id: MessageId) {
        // A message that was withdrawn under a claim concerns no other receive.
        let is_withdrawn = matches!(self.messages[id.0].stage, Stage::Lost(Fault::Withdrawn(_)));
        let arrived = self.messages[id.0].arrived;
        let revoked =
            self.revocations.covering(arrived.envelope.context, Some(arrived.envelope.tag));
        if is_withdrawn || revoked.is_some() || self.refusal(&arrived).is_some() {
            return self.discard(id);
        }
        while let Some(receive) = self.posted.first_for(&arrived) {
            if self.pair(id, receive) {
                return;
            }
        }
        let message = &mut self.messages[id.0];
        message.holder = Holder::Queue;
        if let Some(terms) = message.open_terms() {
            self.budget.list(id, message.len(), terms);
        }
        self.waiting.insert(id, arrived);
    }

    #[inline]
    pub(crate) fn set_stage(&mut self, id: ReceiveId, stage: ReceiveStage) {
        let old = std::mem::replace(&mut self.receives[id.0].stage, stage);
        if let ReceiveStage::Posted(posting) = old {
            self.posted.remove(posting);
        }
    }

    #[inline]
    pub(crate) fn end_receive(
        &mut self,
        id: ReceiveId,
        result: Result<Arrived, Fault>,
        claim: Option<MessageId>,
    ) {
        self.set_stage(id, ReceiveStage::Ended(result.map_err(Box::new), claim));
        let waker = self.receives[id.0].waker.take();
        self.note_end(waker);
    }

    pub(crate) fn end_hopeless(&mut self, id: ReceiveId, fault: Fault) {
        self.receives[id.0].is_hopeless = true;
        self.end_receive(id, Err(fault), None);
    }

    pub(crate) fn sent_type(&self, arrived: &Arrived) -> SentType {
        let peer = self.peers.get(arrived.source);
        let known = peer.and_then(|peer| peer.types_heard.get(&arrived.envelope.fingerprint));
        known.cloned().unwrap_or_else(|| SentType { name: "an unnamed type".into(), size: 1 })
    }
}
