//! The short cut for small messages: straight from a slice to the link, and from the link to a
//! slice, with no request, no loan and no allocation.

use pinwire_memory::{Payload, Span, TypeInfo};

use crate::arrival::Arrivals;
use crate::credit::cost;
use crate::engine::Core;
use crate::message::Stage;
use crate::output::introduce_type;
use crate::peer::Link;
use crate::transport::{Header, Transport, Urgency};
use crate::{Address, Arrived, Engine, Envelope, Fault, Filter, PeerId, SendMode, Tag, wire};

/// Receives that find their message ready leave every so many to a poll, which serves other peers.
const POLL_EVERY: u8 = 64;

/// What came of [`Engine::receive_direct`].
#[derive(Clone, Copy, Debug)]
pub enum Direct {
    /// The slice holds the message.
    Received(Arrived),
    /// Nothing has come for it. The flag says whether the poll did other work.
    Nothing(bool),
    /// It takes a request to go on: the message is large or wrong, or the peer is not there.
    NeedsRequest,
}

/// A receive that exists for one poll only.
pub(crate) struct Catcher<'a> {
    filter: &'a Filter,
    element: &'static TypeInfo,
    into: &'a mut [u8],
    // Kept as single words: copying a larger value that was just written stalls the processor.
    progress: Catch,
    source: PeerId,
    tag: Tag,
    len: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Catch {
    Waiting,
    Caught,
    Missed,
}

impl Catcher<'_> {
    /// Says whether it took the frame. If not, nothing has changed.
    #[inline(always)]
    pub(crate) fn catch(
        &mut self,
        core: &mut Core,
        source: PeerId,
        header: &Header,
        payload: &[u8],
    ) -> bool {
        let Some(envelope) = wire::as_whole(header, payload.len()) else { return false };
        let fits = self.progress == Catch::Waiting
            && self.filter.accepts(source, &envelope)
            && envelope.fingerprint == self.element.fingerprint
            && payload.len() <= self.into.len()
            && (core.posted.is_empty()
                || core.posted.first_for(&Arrived { source, envelope, order: 0 }).is_none());
        if !fits || !core.pass_through(source, payload.len()) {
            return false;
        }
        copy_short(&mut self.into[..payload.len()], payload);
        (self.progress, self.source, self.tag, self.len) =
            (Catch::Caught, source, envelope.tag, envelope.len);
        true
    }

    /// Notes a message that goes the long way, which no later one may overtake.
    pub(crate) fn saw(&mut self, source: PeerId, envelope: &Envelope) {
        if self.progress == Catch::Waiting && self.filter.accepts(source, envelope) {
            self.progress = Catch::Missed;
        }
    }

    #[inline]
    pub(crate) fn is_satisfied(&self) -> bool {
        self.progress != Catch::Waiting
    }
}

/// Spares the commonest short messages the call to `memcpy`.
#[inline(always)]
fn copy_short(to: &mut [u8], from: &[u8]) {
    match (from.first_chunk::<8>(), from.last_chunk::<8>()) {
        (Some(&first), Some(&last)) if from.len() <= 16 => {
            to.first_chunk_mut().into_iter().for_each(|to| *to = first);
            to.last_chunk_mut().into_iter().for_each(|to| *to = last);
        }
        _ if from.is_empty() => {}
        _ => to.copy_from_slice(from),
    }
}

impl<T: Transport> Engine<T> {
    /// Sends a message that fits one frame, if nothing is ahead of it. Says whether it did.
    #[inline(always)]
    pub fn send_direct(&mut self, to: &Address, bytes: &[u8], urgency: Urgency) -> bool {
        let Some(peer) = self.core.peers.get_mut(to.peer) else { return false };
        let cost = cost(bytes.len());
        let sent = matches!(peer.link, Link::Open(limits) if bytes.len() <= limits.frame)
            && cost <= peer.allowance.credit
            && !peer.is_listed
            && peer.backlog.is_empty()
            && peer.departure.is_none()
            && !self.core.is_leaving
            && !self.core.shrinks.contains(to.context)
            && introduce_type(&mut self.transport, to.peer, peer, to.element)
            && self.transport.send(
                to.peer,
                &wire::whole(&to.envelope(bytes.len())),
                bytes,
                urgency,
            );
        if sent {
            peer.allowance.credit -= cost;
            peer.counters.sent(bytes.len());
        }
        sent
    }

    /// Receives the next frame from a named source, if it is ready and is the whole of a message
    /// that fits. This never leaves the engine anything to do.
    #[inline(always)]
    pub fn receive_ready(
        &mut self,
        filter: &Filter,
        element: &'static TypeInfo,
        into: &mut [u8],
        linger: bool,
    ) -> Option<Arrived> {
        let Self { transport, core } = self;
        let source = filter.source?;
        core.ready_streak = core.ready_streak.wrapping_add(1);
        let is_alone = core.unfinished == 0
            && !core.is_leaving
            && !core.shrinks.contains(filter.context)
            && !core.ready_streak.is_multiple_of(POLL_EVERY);
        if !is_alone || core.waiting.first_for(filter).is_some() {
            return None;
        }
        let peer = core.peers.get_mut(source)?;
        let (mut tag, mut len) = (Tag(0), 0);
        let (context, fingerprint) = (filter.context, element.fingerprint);
        let is_taken = transport.take_frame(
            source,
            linger && !peer.sends_in_bulk,
            #[inline(always)]
            |header, payload| {
                (tag, len) = (filter.tag.unwrap_or(wire::tag(header)), payload.len());
                let wanted = wire::whole(&Envelope { context, tag, fingerprint, len });
                let differences =
                    (0..wanted.len()).fold(0, |all, at| all | header[at] ^ wanted[at]);
                if differences != 0 || len > into.len() || !peer.window.spend_quietly(cost(len)) {
                    return false;
                }
                copy_short(&mut into[..len], payload);
                true
            },
        );
        if !is_taken {
            return None;
        }
        peer.counters.received(len);
        core.budget.free += cost(len);
        let envelope = Envelope { context, tag, fingerprint, len };
        Some(Arrived { source, envelope, order: core.clock })
    }

    /// Whether a receive of up to `room` bytes is likely to need a request, which is then best
    /// started before its message comes.
    #[inline]
    pub fn expects_bulk(&self, filter: &Filter, room: usize) -> bool {
        let peer = filter.source.and_then(|source| self.core.peers.get(source));
        peer.is_some_and(|peer| {
            peer.sends_in_bulk && matches!(peer.link, Link::Open(limits) if room > limits.frame)
        })
    }

    /// Polls once on behalf of a receive that comes behind all that are posted.
    #[inline(always)]
    pub fn receive_direct(
        &mut self,
        filter: &Filter,
        element: &'static TypeInfo,
        into: &mut [u8],
    ) -> Direct {
        if self.core.waiting.first_for(filter).is_some() || !self.core.expects_quietly(filter) {
            return Direct::NeedsRequest;
        }
        self.core.notices.was_polled = true;
        let (progress, source, tag) = (Catch::Waiting, PeerId(0), Tag(0));
        let catcher = Some(Catcher { filter, element, into, progress, source, tag, len: 0 });
        let mut arrivals = Arrivals { core: &mut self.core, awaited: None, catcher };
        let arrived = self.transport.poll(&mut arrivals);
        let Some(Catcher { progress, source, tag, len, .. }) = arrivals.catcher else {
            return Direct::NeedsRequest;
        };
        let moved = self.pump() | arrived;
        match progress {
            Catch::Waiting => Direct::Nothing(moved),
            Catch::Missed => Direct::NeedsRequest,
            Catch::Caught => {
                let (context, fingerprint) = (filter.context, element.fingerprint);
                let envelope = Envelope { context, tag, fingerprint, len };
                Direct::Received(Arrived { source, envelope, order: self.core.clock })
            }
        }
    }

    /// Sends without waiting, or does nothing and returns `false`. A message too large for a frame is
    /// copied, and accepted only when no other send to its peer is unfinished.
    pub fn try_send(&mut self, to: &Address, bytes: &[u8]) -> Result<bool, Fault> {
        if self.send_direct(to, bytes, Urgency::Now) {
            return Ok(true);
        }
        self.poll();
        let peer = self.core.reach_in(to.context, to.peer)?;
        match peer.link {
            Link::Open(limits) if bytes.len() <= limits.frame => {
                // A receiver with no credit to give still takes an envelope, and may be waiting for it.
                let is_starved =
                    cost(bytes.len()) > peer.allowance.credit.max(peer.allowance.low_water);
                if !is_starved {
                    return Ok(self.send_direct(to, bytes, Urgency::Now));
                }
            }
            Link::Open(_) => {}
            _ => return Ok(false),
        }
        if peer.has_sends() {
            return Ok(false);
        }
        let copy = Span::copy_of(bytes).map_err(|_| Fault::OutOfMemory(bytes.len()))?;
        let id = self.start_send(*to, Payload::Owned(copy), SendMode::default());
        self.abandon_send(id);
        Ok(true)
    }

    /// Receives the earliest message that `filter` accepts if all of it is here. If its bytes are
    /// still with the sender, they are fetched for a later call to find.
    pub fn try_receive(
        &mut self,
        filter: &Filter,
        element: &'static TypeInfo,
        into: &mut [u8],
    ) -> Result<Option<Arrived>, Fault> {
        match self.receive_direct(filter, element, into) {
            Direct::Received(arrived) => return Ok(Some(arrived)),
            Direct::Nothing(_) => return Ok(None),
            Direct::NeedsRequest => {}
        }
        let is_here = |core: &mut Core| {
            let id = core.waiting.first_for(filter);
            id.is_some_and(|id| matches!(core.messages[id.0].stage, Stage::Whole))
        };
        if !is_here(&mut self.core) {
            self.poll();
        }
        let result = self.core.take_stored(filter, element, into);
        self.pump();
        result
    }
}

impl Core {
    /// Whether a receive would simply wait, with no link to ask for and no departure to report.
    #[inline]
    fn expects_quietly(&self, filter: &Filter) -> bool {
        !self.is_leaving
            && !self.shrinks.contains(filter.context)
            && match filter.source.map(|id| self.peers.get(id)) {
                Some(peer) => peer.is_some_and(|peer| {
                    matches!(peer.link, Link::Open(_)) && peer.departure.is_none()
                }),
                None => !self.rosters.has_news_for(filter.context),
            }
    }

    fn take_stored(
        &mut self,
        filter: &Filter,
        element: &'static TypeInfo,
        into: &mut [u8],
    ) -> Result<Option<Arrived>, Fault> {
        let Some(id) = self.waiting.first_for(filter) else {
            return self.may_hear_from(filter).map(|()| None);
        };
        let message = &self.messages[id.0];
        let (arrived, len) = (message.arrived, message.len());
        if let Stage::Lost(fault) = &message.stage {
            let fault = fault.clone();
            self.remove_message(id);
            return Err(fault);
        }
        self.check_fit(&arrived, element, into.len())?;
        match message.stage {
            Stage::Whole => {
                into[..len].copy_from_slice(&message.span[..len]);
                self.remove_message(id);
                return Ok(Some(arrived));
            }
            Stage::Offered if cost(len) > self.budget.free => {
                return Err(Fault::OverBudget(arrived, self.config.budget));
            }
            Stage::Offered => {
                self.budget.unlist(id, len);
                self.absorb(id);
            }
            _ => {}
        }
        Ok(None)
    }
}
