//! Writes records.

use pinwire_engine::transport::{Header, Refused, StreamId};
use pinwire_memory::Span;

use super::{Channel, Commons};
use crate::chunks::{CHUNK, Chunks};
use crate::gifts::Deed;
use crate::layout::{MAX_PAYLOAD, kind};
use crate::socket::Contents;

/// Enough to keep two cores copying. Should slow peers hold every chunk between them, the others
/// are served through their rings.
const CHUNKS_PER_PEER: usize = 8;
/// A short stream is cut finer, so that the receiver starts copying soon after the sender.
const FEWEST_PIECES: usize = 8;
const SMALLEST_PIECE: usize = 8 << 10;
/// Longer pieces would fill the ring, and leave the sender waiting on the receiver.
const LONGEST_IN_RING: usize = 2 << 10;

impl Channel {
    #[inline(always)]
    pub(crate) fn push(&mut self, kind: u8, header: &Header, payload: &[u8]) -> bool {
        if !self.output.push(kind, header, payload) {
            self.await_room();
            return false;
        }
        if let Some(knocker) = self.sent.changed() {
            self.knock(knocker);
        }
        true
    }

    /// Returns how many bytes were taken.
    pub(crate) fn stream(&mut self, stream: StreamId, bytes: &[u8], chunks: &mut Chunks) -> usize {
        if let Some((header, time)) = self.offerer.open(stream, bytes)
            && self.push(kind::OFFER, &header, &time)
            && self.offerer.close()
        {
            return bytes.len();
        }
        self.reclaim(chunks);
        let piece = (bytes.len() / FEWEST_PIECES).next_power_of_two().clamp(SMALLEST_PIECE, CHUNK);
        let mut taken = 0;
        while taken < bytes.len() && taken < CHUNKS_PER_PEER * CHUNK {
            let rest = &bytes[taken..];
            match self.push_piece(stream, &rest[..rest.len().min(piece)], chunks) {
                Some(len) => taken += len,
                None => break,
            }
        }
        taken
    }

    fn push_piece(&mut self, stream: StreamId, piece: &[u8], chunks: &mut Chunks) -> Option<usize> {
        if self.chunks.len() == CHUNKS_PER_PEER || !self.output.has_room(0) {
            self.await_room();
            return None;
        }
        if piece.len() > LONGEST_IN_RING
            && let Some((chunk, offset)) = chunks.fill(piece)
        {
            self.push(kind::CHUNK, &[stream.0, offset as u64, piece.len() as u64, 0], &[]);
            self.chunks.push_back((self.output.written(), chunk));
            return Some(piece.len());
        }
        let len = piece.len().min(MAX_PAYLOAD);
        self.push(kind::BYTES, &[stream.0, 0, 0, 0], &piece[..len]).then_some(len)
    }

    /// Frees the chunks that the peer has read.
    pub(crate) fn reclaim(&mut self, chunks: &mut Chunks) {
        if self.chunks.is_empty() {
            return;
        }
        self.output.refresh();
        let read = self.chunks.partition_point(|&(end, _)| end <= self.output.consumed());
        self.chunks.drain(..read).for_each(|(_, chunk)| chunks.put_back(chunk));
    }

    pub(crate) fn give(
        &mut self,
        header: &Header,
        gift: Span,
        commons: &mut Commons,
    ) -> Result<(), Refused> {
        let len = gift.len();
        if let Some((token, offset)) = gift.lease_from(&self.inbox.tenancy) {
            let deed = Deed { token, region: 0, offset, len };
            if !self.push(kind::HOMECOMING, header, bytemuck::bytes_of(&deed)) {
                return Err(Refused::NoRoom(gift));
            }
            gift.surrender();
            return Ok(());
        }
        let place = gift.place().filter(|place| {
            commons.lending.has_room_for(&gift)
                && commons.shown.show(
                    place.region,
                    Contents::Buffers,
                    self.inbox.peer,
                    self.speaker(),
                )
        });
        let Some((region, offset)) = place.map(|place| (place.region.id().0, place.offset)) else {
            return Err(Refused::MustCopy(gift));
        };
        if !self.output.has_room(size_of::<Deed>()) {
            self.await_room();
            return Err(Refused::NoRoom(gift));
        }
        let token = self.inbox.loans.lend(gift, &mut commons.lending);
        let deed = Deed { token, region, offset, len };
        self.push(kind::GIFT, header, bytemuck::bytes_of(&deed));
        Ok(())
    }

    #[inline]
    pub(crate) fn awaits_room(&self) -> bool {
        self.refused_at.is_some()
    }

    #[cold]
    fn await_room(&mut self) {
        self.refused_at.get_or_insert(self.output.consumed());
        self.has_chores = true;
    }
}
