//! Takes in what the transport reports. Nothing that a peer says is trusted to make sense.

use std::io;

use pinwire_memory::Span;

use crate::direct::Catcher;
use crate::engine::Core;
use crate::message::{Home, Message, Stage};
use crate::peer::Link;
use crate::remote::Access;
use crate::send::SendStage;
use crate::transport::{Header, Limits, ReadId, Sink, StreamId};
use crate::wire::{self, Control, Frame, Offer, Terms};
use crate::{Arrived, Departure, Envelope, Fault, MessageId, Op, PeerId, SentType};

/// Past this many, a peer's types go unnamed in error messages.
const MAX_TYPE_NAMES: usize = 4096;

/// Why a peer cannot be talked to any more.
type Violation = &'static str;

/// The sink for one poll.
pub(crate) struct Arrivals<'a> {
    pub(crate) core: &'a mut Core,
    pub(crate) awaited: Option<Op>,
    pub(crate) catcher: Option<Catcher<'a>>,
}

impl<'a> Arrivals<'a> {
    #[inline]
    pub(crate) fn until(core: &'a mut Core, awaited: Option<Op>) -> Self {
        Self { core, awaited, catcher: None }
    }

    #[inline(never)]
    fn uncaught(&mut self, peer: PeerId, header: &Header, payload: &[u8]) {
        let core = &mut *self.core;
        if !core.is_listening_to(peer) {
            return;
        }
        let frame = wire::parse(header, payload);
        if let (Some(catcher), Some(Frame::Whole(envelope) | Frame::Announce(envelope, _))) =
            (&mut self.catcher, &frame)
        {
            catcher.saw(peer, envelope);
        }
        let result = match frame {
            Some(Frame::Whole(envelope)) => core.take_whole(peer, envelope, payload),
            Some(Frame::Announce(envelope, offer)) => core.take_offer(peer, envelope, offer),
            Some(Frame::TypeName { fingerprint, size, name }) => {
                let names = &mut core.peers.entry(peer).types_heard;
                if names.len() < MAX_TYPE_NAMES {
                    let name = String::from_utf8_lossy(name).replace(char::is_control, " ").into();
                    names.insert(fingerprint, SentType { name, size });
                }
                Ok(())
            }
            Some(Frame::Control(control)) => {
                core.take_control(peer, control);
                Ok(())
            }
            Some(Frame::Remote(frame)) => core.serve(peer, frame).ok_or("it misused a window"),
            None => Err("it sent a malformed frame"),
        };
        if let Err(violation) = result {
            core.condemn(peer, violation.into());
        }
    }
}

impl Sink for Arrivals<'_> {
    fn opened(&mut self, peer: PeerId, limits: Limits) {
        self.core.link_opened(peer, limits);
    }

    #[inline(always)]
    fn frame(&mut self, peer: PeerId, header: &Header, payload: &[u8]) {
        let catcher = self.catcher.as_mut();
        if !catcher.is_some_and(|catcher| catcher.catch(self.core, peer, header, payload)) {
            self.uncaught(peer, header, payload);
        }
    }

    fn gift(&mut self, peer: PeerId, header: &Header, gift: Span) {
        if !self.core.is_listening_to(peer) {
            return;
        }
        let Some(envelope) = wire::as_whole(header, gift.len()) else {
            return self.core.condemn(peer, "it handed over a malformed message".into());
        };
        if let Some(catcher) = &mut self.catcher {
            catcher.saw(peer, &envelope);
        }
        let arrived = self.core.arrive(peer, envelope);
        self.core.admit(Message::whole(arrived, gift, Home::Gift, 0));
    }

    fn landing(&mut self, peer: PeerId, stream: StreamId) -> &mut [u8] {
        let core = &mut *self.core;
        let Some(id) = core.streaming(peer, stream) else { return &mut [] };
        // Space is found only now, since a receive often comes between an envelope and its bytes.
        if core.messages[id.0].home == Home::Nowhere {
            let len = core.messages[id.0].len();
            let Some(span) = core.storage.take(len) else {
                core.conclude(id, Stage::Lost(Fault::OutOfMemory(len)));
                return &mut [];
            };
            (core.messages[id.0].span, core.messages[id.0].home) = (span, Home::Storage);
        }
        let message = &mut core.messages[id.0];
        &mut message.span[message.filled..message.arrived.envelope.len]
    }

    fn landed(&mut self, peer: PeerId, stream: StreamId, len: usize) {
        let Some(id) = self.core.streaming(peer, stream) else { return };
        let message = &mut self.core.messages[id.0];
        message.filled += len;
        if message.filled == message.len() {
            self.core.conclude(id, Stage::Whole);
        }
    }

    fn read_ended(&mut self, read: ReadId, into: Span, succeeded: bool) {
        let (core, id) = (&mut *self.core, MessageId(read.0));
        core.reads -= 1;
        let message = &mut core.messages[id.0];
        // After a failure the message waits, as a stream would, for its link to close.
        (message.span, message.stage) = (into, Stage::Streaming);
        if let (true, Some(offer)) = (succeeded, message.offer) {
            message.filled = message.len();
            let source = message.arrived.source;
            core.tell(source, Control::Done(offer.stream));
            core.conclude(id, Stage::Whole);
        }
    }

    #[inline(always)]
    fn access_ended(&mut self, access: Access, outcome: Option<u64>) {
        self.core.back_from_nic(access, outcome);
    }

    fn closed(&mut self, peer: PeerId, cause: Option<io::Error>) {
        let failure = |cause: io::Error| Departure::Failed(cause.to_string().into());
        self.core.link_closed(peer, cause.map_or(Departure::Exited, failure));
    }

    #[inline]
    fn is_satisfied(&self) -> bool {
        match &self.catcher {
            Some(catcher) => catcher.is_satisfied(),
            None => self.awaited.is_some_and(|op| self.core.has_ended(op)),
        }
    }
}

impl Core {
    fn is_listening_to(&self, id: PeerId) -> bool {
        self.peers.get(id).is_some_and(|peer| matches!(peer.link, Link::Open(_)))
    }

    fn streaming(&self, peer: PeerId, stream: StreamId) -> Option<MessageId> {
        let id = *self.peers.get(peer)?.incoming.get(&stream)?;
        matches!(self.messages[id.0].stage, Stage::Streaming).then_some(id)
    }

    #[inline]
    pub(crate) fn arrive(&mut self, source: PeerId, envelope: Envelope) -> Arrived {
        self.peers.entry(source).counters.received(envelope.len);
        Arrived { source, envelope, order: self.tick() }
    }

    fn admit(&mut self, message: Message) {
        let id = MessageId(self.messages.vacant_key());
        if let Some(offer) = message.offer {
            self.peers.entry(message.arrived.source).incoming.insert(offer.stream, id);
        }
        self.messages.insert(message);
        self.offer(id);
    }

    fn take_whole(
        &mut self,
        peer: PeerId,
        envelope: Envelope,
        bytes: &[u8],
    ) -> Result<(), Violation> {
        let charge = self.charge(peer, bytes.len()).ok_or("it sent more than its credit")?;
        let arrived = self.arrive(peer, envelope);
        self.peers.entry(peer).sends_in_bulk = false;
        if self.deliver_at_once(&arrived, bytes) {
            self.refund(charge);
        } else if let Some(mut span) = self.storage.take(bytes.len()) {
            span[..bytes.len()].copy_from_slice(bytes);
            self.admit(Message::whole(arrived, span, Home::Storage, charge));
        } else {
            self.admit(Message::new(arrived, Stage::Lost(Fault::OutOfMemory(bytes.len())), charge));
        }
        Ok(())
    }

    fn take_offer(
        &mut self,
        peer: PeerId,
        envelope: Envelope,
        offer: Offer,
    ) -> Result<(), Violation> {
        if self.peers.entry(peer).incoming.contains_key(&offer.stream) {
            return Err("it announced one message twice");
        }
        self.peers.entry(peer).sends_in_bulk = true;
        let (stage, charge) = match offer.terms {
            Terms::Eager if envelope.len == 0 => return Err("it announced an empty stream"),
            Terms::Eager => {
                let charge = self.charge(peer, envelope.len);
                (Stage::Streaming, charge.ok_or("it sent more than its credit")?)
            }
            _ => (Stage::Offered, 0),
        };
        let arrived = self.arrive(peer, envelope);
        self.admit(Message { offer: Some(offer), ..Message::new(arrived, stage, charge) });
        Ok(())
    }

    /// An answer about a send that is unknown crossed its withdrawal, and is ignored.
    fn take_control(&mut self, id: PeerId, control: Control) {
        let peer = self.peers.entry(id);
        let (stream, result) = match control {
            Control::Credit { amount, low_water } => {
                peer.allowance.credit = peer.allowance.credit.saturating_add(amount);
                self.notices.has_news |= peer.allowance.low_water == usize::MAX;
                peer.allowance.low_water = low_water.min(usize::MAX - 1);
                return self.list_output(id);
            }
            Control::Pull(stream) => {
                if let Some(send) = peer.announced.remove(&stream) {
                    self.sends[send.0].stage = SendStage::Streaming { stream, sent: 0 };
                    peer.streams.push_back(send);
                    if self.sends[send.0].payload.is_empty() {
                        self.tell(id, Control::Empty(stream));
                    }
                }
                return self.list_output(id);
            }
            Control::Empty(stream) => {
                let message = self.streaming(id, stream);
                if let Some(message) = message.filter(|id| self.messages[id.0].len() == 0) {
                    self.conclude(message, Stage::Whole);
                }
                return;
            }
            Control::Withdraw(stream) => return self.take_withdrawal(id, stream),
            Control::Revoke(revocation) => return self.take_revocation(id, revocation),
            Control::Goodbye => return self.take_goodbye(id),
            Control::Shrink(context, word) => return self.take_word(id, context, word),
            Control::Shrinking(stream) => (stream, Err(Fault::Shrinking)),
            Control::Done(stream) => (stream, Ok(())),
            Control::Refuse(stream) => (stream, Err(Fault::Gone(id, Departure::Left))),
            Control::Withdrawn(stream) => (stream, Err(Fault::Cancelled)),
        };
        if let Some(send) = peer.announced.remove(&stream) {
            self.end_send(send, result);
        }
        if self.is_leaving_peer(id) {
            self.list_output(id);
        }
    }
}
