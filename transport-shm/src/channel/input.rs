//! A channel's part in a poll.

use std::sync::Arc;
use std::{hint, io, mem};

use pinwire_engine::transport::{Header, ReadId, RemoteKey, Sink};
use pinwire_memory::{Region, RegionId, Span};

use super::{Channel, Commons, LIMITS, State};
use crate::layout::kind;
use crate::reads::Read;
use crate::ring::{Corrupt, Record};
use crate::socket::Contents;
use crate::{barrier, corrupt};

/// How many records one peer may deliver before the next has its turn.
const TURN: usize = 64;
/// How often an awaited ring is looked at before the other peers are: a little over a round trip.
pub(crate) const LINGER: usize = 32;

impl Channel {
    /// Says whether anything happened.
    #[inline]
    pub(crate) fn poll(&mut self, sink: &mut impl Sink, commons: &mut Commons) -> bool {
        self.expect_answer();
        let mut progressed = self.has_chores && self.do_chores(sink);
        if self.has_ended() {
            return true;
        }
        for _ in 0..TURN {
            match self.input.pop(|record| self.inbox.deliver(record, sink, commons)) {
                Ok(None) => break,
                Ok(Some(Ok(kind::FRAME))) if !self.input.has_batch() => {}
                Ok(Some(Ok(kind))) => self.acknowledge(kind),
                Ok(Some(Err(error))) => self.end(Some(error)),
                Err(Corrupt) => self.end(Some(corrupt("a record that is too long or cut short"))),
            }
            (progressed, self.is_active, self.is_in_burst) = (true, true, false);
            if sink.is_satisfied() || self.has_ended() {
                break;
            }
        }
        progressed
    }

    #[inline(always)]
    pub(crate) fn take_frame(
        &mut self,
        linger: bool,
        take: impl FnOnce(&Header, &[u8]) -> bool,
    ) -> bool {
        let written = self.output.written();
        let is_one_way = mem::replace(&mut self.written_at_take, written) == written;
        if is_one_way && self.input.has_short() {
            self.input.expect_run();
        } else if linger && self.input.is_empty() {
            for _ in 0..LINGER {
                hint::spin_loop();
                if !self.input.is_empty() {
                    break;
                }
            }
        }
        self.expect_answer();
        let record = if self.has_chores { None } else { self.input.peek().ok().flatten() };
        let Some(Record { kind: kind::FRAME, header, payload, end }) = record else { return false };
        if !take(&header, payload) {
            return false;
        }
        self.input.skip_to(end);
        (self.is_active, self.is_in_burst) = (true, false);
        if self.input.has_batch() {
            self.acknowledge(kind::FRAME);
        }
        true
    }

    /// An answer's line can be on its way while a short message is handled. During a long one, the
    /// peer would only take it back.
    #[inline(always)]
    fn expect_answer(&self) {
        if self.input.has_short() {
            self.output.expect_push();
        }
    }

    fn acknowledge(&mut self, kind: u8) {
        // The sender has few chunks, so it gets each back at once.
        if kind == kind::CHUNK || self.input.has_batch() {
            self.input.publish();
            if let Some(knocker) = self.consumed.changed() {
                self.knock(knocker);
            }
        }
        if kind == kind::GIFT {
            // Fetching its region may have read the socket to the end.
            self.notice_departure();
        }
    }

    #[cold]
    fn do_chores(&mut self, sink: &mut impl Sink) -> bool {
        let is_new = !mem::replace(&mut self.is_announced, true);
        if is_new {
            sink.opened(self.inbox.peer, LIMITS);
        }
        let mut progressed = is_new | self.notice_room() | self.advance_read(sink);
        if self.state == State::Draining && self.input.is_empty() && self.reads.is_empty() {
            // The peer may have copied the last offer, which the engine asks about after a poll.
            match self.outgoing.take().is_some() {
                true => progressed = true,
                false => self.end(self.inbox.peers_cause()),
            }
        }
        self.has_chores = !self.is_open() || self.awaits_room() || !self.reads.is_empty();
        progressed
    }

    fn notice_room(&mut self) -> bool {
        let Some(refused_at) = self.refused_at else { return false };
        match self.output.published() {
            Ok(position) if position == refused_at => return false,
            Ok(_) => self.refused_at = None,
            Err(Corrupt) => self.end(Some(corrupt("an impossible position in a ring"))),
        }
        true
    }

    /// One of the peer's regions, which may have to be fetched from the socket.
    pub(crate) fn region(
        &mut self,
        id: RegionId,
        contents: Contents,
        commons: &mut Commons,
    ) -> io::Result<Arc<Region>> {
        let region = self.inbox.region(id, contents, commons);
        self.notice_departure();
        region
    }

    pub(crate) fn start_read(
        &mut self,
        id: ReadId,
        [region, offset, exposed]: RemoteKey,
        len: usize,
        into: Span,
        commons: &mut Commons,
    ) -> Result<(), Span> {
        let region = self.region(RegionId(region), Contents::Buffers, commons);
        let (Ok(region), Ok(offset), true) = (region, offset.try_into(), len as u64 <= exposed)
        else {
            return Err(into);
        };
        self.reads.push_back(Read::new(id, region, offset, len, into)?);
        self.has_chores = true;
        Ok(())
    }

    fn advance_read(&mut self, sink: &mut impl Sink) -> bool {
        if self.has_ended() {
            return false;
        }
        let Some(mut read) = self.reads.pop_front() else { return false };
        let is_finished = !self.inbox.peer_has_closed() && read.step();
        // A peer that ends the link takes back what it exposed without waiting for us, so the copy
        // counts only if the link was still open after it. Pairs with the barrier in `end`.
        barrier::full();
        if self.inbox.peer_has_closed() {
            sink.read_ended(read.id, read.into, false);
            self.notice_departure();
        } else if is_finished {
            sink.read_ended(read.id, read.into, true);
        } else {
            self.reads.push_front(read);
        }
        true
    }
}
