//! Sends a stream, by the method that its receiver has asked for.

use pinwire_engine::transport::StreamId;

use super::Channel;
use crate::chunks::{CHUNK, Chunks};
use crate::clock::now;
use crate::cma::{LONGEST_OFFER, Outcome};
use crate::copy::LINE;
use crate::layout::{MAX_PAYLOAD, kind};
use crate::method::{Plan, Transfer};

/// Enough to keep two cores copying. Should slow peers hold every chunk between them, the others
/// are served through their rings.
const CHUNKS_PER_PEER: usize = 8;
/// A short stream is cut finer, so that the receiver starts copying soon after the sender.
const FEWEST_PIECES: usize = 8;
const SMALLEST_PIECE: usize = 8 << 10;
/// Longer pieces would fill the ring, and leave the sender waiting on the receiver.
const LONGEST_IN_RING: usize = 2 << 10;

/// A stream that has begun to leave.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outgoing {
    stream: StreamId,
    transfer: Transfer,
    is_offered: bool,
    piece: usize,
}

impl Channel {
    /// Returns how many bytes were taken.
    pub(crate) fn stream(
        &mut self,
        stream: StreamId,
        bytes: &[u8],
        chunks: &mut Chunks,
        is_crowded: bool,
    ) -> usize {
        if !self.is_open() {
            return if let Some(Outcome::Copied(len)) = self.offerer.outcome() { len } else { 0 };
        }
        let mut outgoing =
            self.outgoing.take().unwrap_or_else(|| self.begin(stream, bytes.len(), is_crowded));
        let taken = match self.offerer.outcome() {
            Some(Outcome::Standing) => 0,
            Some(Outcome::Copied(len)) => len,
            None if outgoing.is_offered => self.offer(&outgoing, bytes),
            None | Some(Outcome::Missed) => {
                outgoing.is_offered = false;
                self.stage(&outgoing, bytes, chunks)
            }
        };
        // The receiver is about to be idle, and the engine's next call may come after a long poll.
        if outgoing.is_offered && (1..bytes.len()).contains(&taken) {
            self.offer(&outgoing, &bytes[taken..]);
        }
        self.outgoing = (taken < bytes.len()).then_some(outgoing);
        taken
    }

    /// After this, the bytes of an unfinished stream may change.
    pub(crate) fn revoke_offer(&mut self) {
        self.offerer.revoke();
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

    fn begin(&mut self, stream: StreamId, len: usize, is_crowded: bool) -> Outgoing {
        let mut transfer = self.inbox.chooser.begin(len, now());
        if is_crowded {
            transfer.plan = Plan::default();
        }
        let longest = (len / FEWEST_PIECES).clamp(SMALLEST_PIECE, CHUNK);
        let piece = len.div_ceil(len.div_ceil(longest)).next_multiple_of(LINE);
        let is_offered = transfer.plan.offers() && self.offerer.is_willing();
        Outgoing { stream, transfer, is_offered, piece }
    }

    /// Takes nothing yet.
    fn offer(&mut self, outgoing: &Outgoing, rest: &[u8]) -> usize {
        let (now, mut payload) = (now(), [0; size_of::<u64>() + size_of::<Transfer>()]);
        let (time, transfer) = payload.split_at_mut(size_of::<u64>());
        time.copy_from_slice(&now.to_ne_bytes());
        transfer.copy_from_slice(bytemuck::bytes_of(&outgoing.transfer));
        let (offered, is_last) = (rest.len().min(LONGEST_OFFER), rest.len() <= LONGEST_OFFER);
        let payload = if is_last { &payload } else { &payload[..size_of::<u64>()] };
        if self.output.has_room(payload.len()) {
            let header = self.offerer.offer(outgoing.stream, &rest[..offered], now);
            self.push(kind::OFFER, &header, payload);
        } else {
            self.await_room();
        }
        0
    }

    fn stage(&mut self, outgoing: &Outgoing, bytes: &[u8], chunks: &mut Chunks) -> usize {
        // The peer's position is on its core, and is worth fetching only when chunks run short.
        if self.chunks.len() + bytes.len().div_ceil(outgoing.piece) > CHUNKS_PER_PEER {
            self.reclaim(chunks);
        }
        let mut taken = 0;
        while taken < bytes.len()
            && let Some(len) = self.push_piece(outgoing, &bytes[taken..], chunks)
        {
            taken += len;
            if taken >= CHUNKS_PER_PEER * CHUNK {
                break;
            }
        }
        taken
    }

    fn push_piece(&mut self, of: &Outgoing, rest: &[u8], chunks: &mut Chunks) -> Option<usize> {
        if self.chunks.len() == CHUNKS_PER_PEER || !self.output.has_room(size_of::<Transfer>()) {
            self.await_room();
            return None;
        }
        let piece = &rest[..rest.len().min(of.piece)];
        if piece.len() > LONGEST_IN_RING
            && let Some((chunk, offset)) = chunks.fill(piece, of.transfer.plan.bypasses_cache())
        {
            let is_last = piece.len() == rest.len();
            let payload = if is_last { bytemuck::bytes_of(&of.transfer) } else { &[] };
            self.push(kind::CHUNK, &[of.stream.0, offset as u64, piece.len() as u64, 0], payload);
            self.chunks.push_back((self.output.written(), chunk));
            return Some(piece.len());
        }
        let len = piece.len().min(MAX_PAYLOAD);
        self.push(kind::BYTES, &[of.stream.0, 0, 0, 0], &piece[..len]).then_some(len)
    }
}
