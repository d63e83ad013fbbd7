//! Sends what is queued for each peer: control frames, then envelopes, then streams.

use std::mem;

use pinwire_memory::{Payload, TypeInfo};

use crate::credit::cost;
use crate::engine::Core;
use crate::message::Stage;
use crate::peer::{Link, Peer};
use crate::send::SendStage;
use crate::transport::{Limits, ReadId, Refused, StreamId, Transport, Urgency};
use crate::wire::{self, Control, Offer, Terms};
use crate::{Engine, PeerId, SendId};

/// One pump streams about this much to a peer, so that the lock is not held for a whole message.
pub(crate) const STREAM_TURN: usize = 1 << 20;

impl Core {
    pub(crate) fn tell(&mut self, id: PeerId, control: Control) {
        let peer = self.peers.entry(id);
        if matches!(peer.link, Link::Open(_)) && !peer.is_deserted {
            peer.control.push_back(control);
            self.list_output(id);
        }
    }

    pub(crate) fn list_output(&mut self, id: PeerId) {
        if !mem::replace(&mut self.peers.entry(id).is_listed, true) {
            self.with_output.push(id);
        }
    }
}

/// What came of an attempt to send.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    Sent,
    NoRoom,
    /// The peer has promised a frame about credit, and its arrival lists the peer again.
    NoCredit,
}

impl<T: Transport> Engine<T> {
    /// Says whether anything left.
    #[inline]
    pub(crate) fn pump(&mut self) -> bool {
        if self.core.budget_is_contended() {
            self.core.share_budget();
        }
        !self.core.with_output.is_empty() && self.pump_listed()
    }

    fn pump_listed(&mut self) -> bool {
        let mut moved = false;
        let mut index = 0;
        while let Some(&id) = self.core.with_output.get(index) {
            if self.pump_peer(id, &mut moved) {
                self.unlist(id);
                self.core.with_output.swap_remove(index);
            } else {
                index += 1;
            }
        }
        if moved {
            self.transport.flush();
        }
        moved
    }

    /// Says whether all that can leave before the peer answers has left.
    fn pump_peer(&mut self, id: PeerId, moved: &mut bool) -> bool {
        let peer = self.core.peers.entry(id);
        let Link::Open(limits) = peer.link else {
            if peer.link == Link::Condemned {
                peer.link = Link::Ending;
                self.transport.abort(id);
                *moved = true;
            }
            return true;
        };
        while let Some(stream) = self.core.peers.entry(id).to_fetch.pop_front() {
            self.fetch(id, stream);
            *moved = true;
        }
        let has_room = self.send_control(id, moved) && self.send_backlog(id, limits, moved);
        // A stream goes on even when frames are refused, since they may be waiting behind it.
        let is_drained =
            self.do_duties(id, limits, moved) & self.send_streams(id, moved) & has_room;
        is_drained && (!self.core.is_leaving_peer(id) || self.take_leave(id, moved))
    }

    /// Reads an announced message's bytes, or else asks for them to be streamed.
    fn fetch(&mut self, source: PeerId, stream: StreamId) {
        let core = &mut self.core;
        let Some(&id) = core.peers.entry(source).incoming.get(&stream) else { return };
        let message = &mut core.messages[id.0];
        if !matches!(message.stage, Stage::ToFetch) {
            return;
        }
        if let Some(key) = message.offer.and_then(|offer| offer.key) {
            let (len, into) = (message.arrived.envelope.len, mem::take(&mut message.span));
            match self.transport.read(source, ReadId(id.0), key, len, into) {
                Ok(()) => {
                    message.stage = Stage::Reading;
                    core.reads += 1;
                    return;
                }
                Err(into) => message.span = into,
            }
        }
        message.stage = Stage::Streaming;
        core.tell(source, Control::Pull(stream));
    }

    fn send_control(&mut self, id: PeerId, moved: &mut bool) -> bool {
        let queue = &mut self.core.peers.entry(id).control;
        while let Some(&control) = queue.front() {
            if !self.transport.send(id, &wire::control(control), &[], Urgency::Soon) {
                return false;
            }
            queue.pop_front();
            *moved = true;
        }
        true
    }

    fn send_backlog(&mut self, id: PeerId, limits: Limits, moved: &mut bool) -> bool {
        while let Some(&send) = self.core.peers.entry(id).backlog.front() {
            match self.send_envelope(send, limits) {
                Attempt::Sent => *moved = true,
                Attempt::NoRoom => return false,
                Attempt::NoCredit => break,
            }
            let peer = self.core.peers.entry(id);
            peer.backlog.pop_front();
            match self.core.sends[send.0].stage {
                SendStage::Announced { stream, .. } => drop(peer.announced.insert(stream, send)),
                SendStage::Streaming { .. } => peer.streams.push_back(send),
                _ => self.core.end_send(send, Ok(())),
            }
        }
        true
    }

    /// Chooses the protocol. A send that is still `Queued` after `Sent` has nothing more to do.
    fn send_envelope(&mut self, id: SendId, limits: Limits) -> Attempt {
        let Self { transport, core } = self;
        let send = &mut core.sends[id.0];
        let (to, len) = (send.to.peer, send.payload.len());
        let (peer, envelope) = (core.peers.entry(to), send.to.envelope(len));
        if !introduce_type(transport, to, peer, send.to.element) {
            return Attempt::NoRoom;
        }
        if send.mode.gift
            && !send.mode.synchronous
            && len > 0
            && let Payload::Owned(span) = &mut send.payload
        {
            match transport.give(to, &wire::whole(&envelope), mem::take(span)) {
                Ok(()) => {
                    peer.counters.sent(len);
                    return Attempt::Sent;
                }
                Err(Refused::NoRoom(gift)) => {
                    *span = gift;
                    return Attempt::NoRoom;
                }
                Err(Refused::MustCopy(gift)) => (*span, send.mode.gift) = (gift, false),
            }
        }
        let may_expose = len >= limits.expose && len > limits.frame && !send.mode.withdrawable;
        let key = may_expose.then(|| transport.expose(to, &send.payload)).flatten();
        let terms = match cost(len) {
            _ if send.mode.synchronous => Terms::Synchronous,
            _ if len > limits.eager || key.is_some() => Terms::Large,
            cost if cost <= peer.allowance.credit => Terms::Eager,
            cost if cost <= peer.allowance.low_water => return Attempt::NoCredit,
            _ => Terms::Starved,
        };
        if terms == Terms::Eager && len <= limits.frame {
            if !transport.send(to, &wire::whole(&envelope), &send.payload, Urgency::Soon) {
                return Attempt::NoRoom;
            }
        } else {
            let stream = StreamId(peer.streams_opened);
            let (header, offer, size) = wire::announce(&envelope, &Offer { stream, terms, key });
            if !transport.send(to, &header, &offer[..size], Urgency::Soon) {
                return Attempt::NoRoom;
            }
            peer.streams_opened += 1;
            send.stage = match terms {
                Terms::Eager => SendStage::Streaming { stream, sent: 0 },
                _ => SendStage::Announced { stream, is_exposed: key.is_some() },
            };
        }
        if terms == Terms::Eager {
            peer.allowance.credit -= cost(len);
        }
        peer.counters.sent(len);
        Attempt::Sent
    }

    fn send_streams(&mut self, id: PeerId, moved: &mut bool) -> bool {
        let mut turn = 0;
        while let Some(&first) = self.core.peers.entry(id).streams.front() {
            let send = &mut self.core.sends[first.0];
            if let SendStage::Streaming { stream, sent } = &mut send.stage {
                while *sent < send.payload.len() {
                    let rest = &send.payload[*sent..];
                    let taken = if turn < STREAM_TURN {
                        self.transport.stream(id, *stream, rest)
                    } else {
                        0
                    };
                    if taken == 0 {
                        return false;
                    }
                    (*sent, turn, *moved) = (*sent + taken, turn + taken, true);
                }
            }
            self.core.peers.entry(id).streams.pop_front();
            self.core.end_send(first, Ok(()));
        }
        true
    }

    /// Says goodbye behind the last envelope, and closes the link behind the last payload.
    fn take_leave(&mut self, id: PeerId, moved: &mut bool) -> bool {
        let peer = self.core.peers.entry(id);
        let owes_goodbye = !peer.was_told_goodbye && !peer.is_deserted;
        if peer.backlog.is_empty() && !peer.dealings.is_busy() && owes_goodbye {
            if !self.transport.send(id, &wire::control(Control::Goodbye), &[], Urgency::Now) {
                return false;
            }
            (peer.was_told_goodbye, *moved) = (true, true);
        }
        // The streams have left by now, and a deserted peer gets no more than those.
        if !peer.has_sends() || peer.is_deserted {
            peer.link = Link::Ending;
            self.transport.close(id);
            *moved = true;
        }
        true
    }
}

/// Sends a type's name unless the peer has it. Says whether it has now.
#[inline]
pub(crate) fn introduce_type(
    transport: &mut impl Transport,
    id: PeerId,
    peer: &mut Peer,
    element: &TypeInfo,
) -> bool {
    peer.last_type_told == Some(element.fingerprint) || switch_type(transport, id, peer, element)
}

fn switch_type(
    transport: &mut impl Transport,
    id: PeerId,
    peer: &mut Peer,
    element: &TypeInfo,
) -> bool {
    if !peer.types_told.contains(&element.fingerprint) {
        let (header, name) = wire::type_name(element.fingerprint, element.size, (element.name)());
        if !transport.send(id, &header, name, Urgency::Now) {
            return false;
        }
        peer.types_told.insert(element.fingerprint);
    }
    peer.last_type_told = Some(element.fingerprint);
    true
}
