//! The agreement round of a small group, in which each rank hears from each.
//!
//! It is often over in less time than a future takes to set up. So its steps are plain calls, and only
//! [`Call::hear_out`] awaits, for what has not come promptly.

use pinwire_memory::copy_bytes;

use super::agreement::{DIGEST, ORDINARY};
use super::call::{Call, Comm};
use super::deal::{Deal, Form, Hand, Room};

/// A round whose messages have been sent. Each rank has a slot, for the message from it.
pub(super) struct Round {
    room: Room,
    stride: usize,
    deal: Deal,
    /// Its last bit is cleared when any rank's is clear.
    digest: u64,
    /// The first rank that is yet to be heard.
    next: usize,
    agrees: bool,
}

impl Round {
    /// Whether every rank has said that its call is [`ORDINARY`].
    #[inline]
    pub(super) fn is_ordinary(&self) -> bool {
        self.digest & ORDINARY != 0
    }

    #[inline(always)]
    pub(super) fn hand(&mut self, me: usize, size: usize) -> Hand<&mut Room> {
        let (senders, stride) = (self.deal.senders(me, size), self.stride);
        let (first, count) = (senders.start * stride, senders.len());
        Hand { room: &mut self.room, first, stride, count, len: self.deal.len }
    }

    pub(super) fn into_hand(mut self, me: usize, size: usize) -> Hand<Room> {
        let Hand { first, stride, count, len, .. } = self.hand(me, size);
        Hand { room: self.room, first, stride, count, len }
    }

    /// Where the next rank's message belongs. One that has no part for this rank sends only its digest.
    #[inline(always)]
    fn slot(&mut self, me: usize, size: usize) -> &mut [u8] {
        let (start, len) = (self.next * self.stride, self.deal.len);
        let skipped = if self.deal.senders(me, size).contains(&self.next) { 0 } else { len };
        &mut self.room.bytes()[start + skipped..start + len + DIGEST]
    }

    /// Takes the digest that ends the next rank's message, if that had the right length.
    #[inline(always)]
    fn note(&mut self, digest: Option<u64>, me: usize) {
        self.agrees &= digest.is_some_and(|digest| digest | ORDINARY == self.digest | ORDINARY);
        self.digest &= digest.unwrap_or(0) | !ORDINARY;
        self.next += 1 + usize::from(self.next + 1 == me);
    }
}

impl<C: Comm> Call<'_, C> {
    /// Sends each rank its part of `own`.
    #[inline(always)]
    pub(super) fn open_round(&mut self, deal: Deal, digest: u64, own: &[u8]) -> Round {
        let (me, size, len) = (self.rank(), self.size(), deal.len);
        let (mut room, stride) = self.room_for(size, len);
        let ours = &mut room.bytes()[me * stride..][..len + DIGEST];
        ours[len..].copy_from_slice(&digest.to_le_bytes());
        let has_parts = len > 0 && deal.dealers(size).contains(&me);
        let splits = has_parts && deal.form == Form::Split;
        if has_parts && !splits {
            copy_bytes(&mut ours[..len], own);
        }
        // Starting with the next rank spreads the load.
        let mut to = me;
        loop {
            to = if to + 1 == size { 0 } else { to + 1 };
            if splits {
                copy_bytes(&mut ours[..len], &own[to * len..][..len]);
            }
            if to == me {
                break;
            }
            self.post(to, if deal.senders(to, size).contains(&me) { ours } else { &ours[len..] });
        }
        Round { room, stride, deal, digest, next: usize::from(me == 0), agrees: true }
    }

    /// Takes the messages that come promptly, and says whether the round has now passed.
    #[inline(always)]
    pub(super) fn hear(&mut self, round: &mut Round) -> bool {
        let (me, size) = (self.rank(), self.size());
        if self.has_failed() {
            return false;
        }
        while round.next < size {
            let (from, slot) = (round.next, round.slot(me, size));
            let Some(len) = self.collect_now(from, slot) else { return false };
            let digest = digest_in(slot).filter(|_| len == slot.len());
            round.note(digest, me);
        }
        round.agrees
    }

    /// Follows a [`Call::hear`] that said no. Says whether the round has passed.
    pub(super) async fn hear_out(&mut self, round: &mut Round) -> bool {
        let (me, size) = (self.rank(), self.size());
        // A task's caller may well wait for it at once, and so spare it a request.
        if round.next < size && self.pause().await && self.hear(round) {
            return true;
        }
        Box::pin(async {
            while round.next < size {
                let (from, slot) = (round.next, round.slot(me, size));
                let is_whole = self.collect(from, slot).await;
                let digest = digest_in(slot).filter(|_| is_whole);
                round.note(digest, me);
            }
            if !round.agrees && !self.has_failed() {
                self.find_disagreement().await;
            }
            !self.has_failed()
        })
        .await
    }
}

#[inline(always)]
pub(super) fn digest_in(message: &[u8]) -> Option<u64> {
    message.last_chunk().copied().map(u64::from_le_bytes)
}
