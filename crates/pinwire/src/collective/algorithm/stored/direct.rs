//! The round of a small group, which carries the rows and the short parts.
//!
//! One message to each rank has the rest of the sender's row, then that rank's part, and the digest. If
//! the part is too long to ride, its length takes its place and the digest is not [`ORDINARY`]. As in any
//! direct round, the steps are plain calls.

use pinwire_memory::copy_bytes;

use super::{COUNT, Plan};
use crate::collective::agreement::{DIGEST, ORDINARY};
use crate::collective::call::{Call, Comm};
use crate::collective::deal::Room;
use crate::collective::direct::digest_in;
use crate::collective::layout::MOST_DIRECT;

/// A round whose messages have been sent. Each rank has a slot, for the message from it.
pub(in crate::collective) struct Round {
    room: Room,
    stride: usize,
    rows: [[i64; MOST_DIRECT]; MOST_DIRECT],
    digest: u64,
    /// How many of the other ranks have been heard.
    heard: usize,
    agrees: bool,
}

impl Round {
    #[inline(always)]
    fn slot(&mut self, rank: usize) -> &mut [u8] {
        &mut self.room.bytes()[rank * self.stride..][..self.stride]
    }
}

impl<C: Comm> Call<'_, C> {
    #[inline(always)]
    pub(super) fn open_rows(&mut self, plan: &Plan<'_>, input: &[u8], storage: usize) -> Round {
        let (me, size, head, digest) = (self.rank(), self.size(), self.head(), self.digest());
        let (room, stride) = self.room_for(size, self.longest_dealt());
        let mut round =
            Round { room, stride, rows: Default::default(), digest, heard: 0, agrees: true };
        (0..size).for_each(|rank| round.rows[me][rank] = plan.entry(rank, me, storage));
        let ours = &mut round.room.bytes()[me * stride..][..stride];
        for to in self.all_but(me) {
            for (word, rank) in ours.as_chunks_mut().0.iter_mut().zip(self.all_but(to)) {
                *word = round.rows[me][rank].to_le_bytes();
            }
            let (part, len) = (&input[plan.part_for(to)], round.rows[me][to].to_le_bytes());
            let (body, digest) =
                if self.rides(part.len()) { (part, digest) } else { (&len[..], digest ^ ORDINARY) };
            let end = head + body.len();
            copy_bytes(&mut ours[head..end], body);
            ours[end..end + DIGEST].copy_from_slice(&digest.to_le_bytes());
            self.post(to, &ours[..end + DIGEST]);
        }
        round
    }

    /// Takes the messages that come promptly, and says whether the round has now passed.
    #[inline(always)]
    pub(super) fn hear_rows(&mut self, round: &mut Round) -> bool {
        while let Some(from) = self.all_but(self.rank()).nth(round.heard) {
            let len = (!self.has_failed()).then(|| self.collect_now(from, round.slot(from)));
            let Some(len) = len.flatten() else { return false };
            self.note_row(round, from, len);
        }
        round.agrees
    }

    /// Follows a [`Call::hear_rows`] that said no.
    pub(super) async fn hear_out_rows(&mut self, round: &mut Round) {
        for from in self.all_but(self.rank()).skip(round.heard) {
            let len = self.collect_at_most(from, round.slot(from)).await;
            self.note_row(round, from, len.unwrap_or(0));
        }
        if !round.agrees && !self.has_failed() {
            self.find_disagreement().await;
        }
    }

    /// If all ranks have room, fills `lengths` and stores the parts that rode. Says whether any others
    /// are still to move.
    #[inline(always)]
    pub(super) fn store_riders(
        &mut self,
        round: &mut Round,
        (plan, input): (&Plan<'_>, &[u8]),
        storage: &mut [u8],
        lengths: &mut Vec<usize>,
    ) -> bool {
        if self.judge(plan, |from, to| round.rows[from][to], storage.len(), lengths).is_none() {
            return false;
        }
        let (mut start, mut are_all_stored) = (0, true);
        for (from, &len) in lengths.iter().enumerate() {
            let outgoing = &input[plan.part_for(from)];
            if self.rides(len) {
                let rode = &round.slot(from)[self.head()..][..len];
                let part = if from == self.rank() { outgoing } else { rode };
                copy_bytes(&mut storage[start..][..len], part);
            }
            are_all_stored &= self.rides(len) && self.rides(outgoing.len());
            start += len;
        }
        !are_all_stored
    }

    #[inline(always)]
    pub(super) fn longest_rider(&self) -> usize {
        self.longest_dealt() - self.head()
    }

    #[inline(always)]
    fn rides(&self, len: usize) -> bool {
        len <= self.longest_rider()
    }

    #[inline(always)]
    fn note_row(&self, round: &mut Round, from: usize, len: usize) {
        let (me, slot) = (self.rank(), &round.room.bytes()[from * round.stride..][..round.stride]);
        let (row, word) =
            (&mut round.rows[from], |at: usize| i64::from_le_bytes(slot.as_chunks().0[at]));
        self.all_but(me).enumerate().for_each(|(at, rank)| row[rank] = word(at));
        match (digest_in(&slot[..len]), len.checked_sub(self.head() + DIGEST)) {
            (Some(digest), Some(body)) if digest == round.digest => row[me] = body as i64,
            (Some(digest), Some(COUNT)) if digest == round.digest ^ ORDINARY => {
                row[me] = word(self.size() - 1)
            }
            _ => round.agrees = false,
        }
        round.heard += 1;
    }

    /// The bytes of a message before its part.
    #[inline(always)]
    fn head(&self) -> usize {
        (self.size() - 1) * COUNT
    }

    #[inline(always)]
    fn all_but(&self, rank: usize) -> impl Iterator<Item = usize> + use<C> {
        (0..self.size() - 1).map(move |other| other + usize::from(other >= rank))
    }
}
