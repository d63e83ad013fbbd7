//! The round that opens every collective, and is all of a short one.
//!
//! Who talks to whom depends on the group alone, so ranks whose calls differ still meet. A message
//! is a payload followed by a digest of the sender's call, or by a mark that says that calls differ.
//! Every rank hears from all, so either all go on or none does. In a small group it hears from each
//! directly, and in a larger one through others.

use super::call::{Call, Comm};
use super::deal::{Deal, Fold, Form, Hand, Room};
use super::layout::Move;

pub(super) const DIGEST: usize = size_of::<u64>();
const DISAGREED: [u8; DIGEST] = [0; DIGEST];

impl<C: Comm> Call<'_, C> {
    /// Runs the round with no payload, and says whether to go on.
    pub(super) async fn agree(&mut self) -> bool {
        self.deal(Deal::to_all(Form::Operand, 0), &[], &mut |_, _| ()).await.is_some()
    }

    /// Runs the round, and combines every rank's `payload` on the way.
    pub(super) async fn carry(&mut self, payload: &mut [u8], fold: &mut Fold<'_>) {
        let hand = self.deal(Deal::to_all(Form::Operand, payload.len()), payload, fold).await;
        hand.into_iter().for_each(|hand| hand.fold(payload, fold));
    }

    /// Runs the round with this rank's parts, if it has any. Returns `None` if the call has failed.
    #[inline]
    pub(super) async fn deal(
        &mut self,
        deal: Deal,
        own: &[u8],
        fold: &mut Fold<'_>,
    ) -> Option<Hand> {
        if !self.state.is_direct {
            let moves = &self.state.layout(true).moves;
            return Box::pin(self.relay(moves, deal, own, fold)).await;
        }
        let (me, size, len, digest) = (self.rank(), self.size(), deal.len, self.digest());
        let (mut room, stride) = self.room_for(size, len);
        // A rank's slot has the message from it. One that has no part for this rank sends only its end.
        let slots = room.bytes();
        let slot = |rank: usize, has_part: bool| {
            rank * stride + usize::from(!has_part) * len..rank * stride + len + DIGEST
        };
        let ours = &mut slots[slot(me, true)];
        ours[len..].copy_from_slice(&digest);
        let has_parts = len > 0 && deal.dealers(size).contains(&me);
        if has_parts && deal.form != Form::Split {
            ours[..len].copy_from_slice(own);
        }
        // Starting with the next rank spreads the load.
        for distance in 1..=size {
            let to = me + distance - if me + distance < size { 0 } else { size };
            if has_parts && deal.form == Form::Split {
                ours[..len].copy_from_slice(&own[to * len..][..len]);
            }
            if to != me {
                self.post(
                    to,
                    if deal.senders(to, size).contains(&me) { ours } else { &ours[len..] },
                );
            }
        }
        let (senders, mut agrees) = (deal.senders(me, size), true);
        for from in (0..size).filter(|&from| from != me) {
            let theirs = &mut slots[slot(from, senders.contains(&from))];
            agrees &= self.collect(from, theirs).await && theirs.ends_with(&digest);
        }
        if !agrees && !self.has_failed() {
            Box::pin(self.find_disagreement()).await;
        }
        let (first, count) = (senders.start * stride, senders.len());
        (!self.has_failed()).then_some(Hand { room, first, stride, count, len })
    }

    /// Runs a round in which ranks speak for others. Any other moves than the group's own may only
    /// follow an agreement.
    pub(super) async fn relay(
        &mut self,
        moves: &[Move],
        deal: Deal,
        own: &[u8],
        fold: &mut Fold<'_>,
    ) -> Option<Hand> {
        let (me, size, len) = (self.rank(), self.size(), deal.len);
        // Parts that stay apart fill a table, which is zero where a rank has not heard of them.
        let (dealers, row, is_operand) =
            (deal.dealers(size), deal.row(size), deal.form == Form::Operand);
        let total = if is_operand { len } else { dealers.len() * row };
        let (mut room, stride) = self.room_for(2, total);
        let (ours, theirs) = room.bytes().split_at_mut(stride);
        let (ours, theirs) = (&mut ours[..total + DIGEST], &mut theirs[..total + DIGEST]);
        ours[total..].copy_from_slice(&self.digest());
        if is_operand {
            ours[..len].copy_from_slice(own);
        } else {
            ours[..total].fill(0);
            if dealers.contains(&me) {
                ours[(me - dealers.start) * row..][..row].copy_from_slice(own);
            }
        }
        let fold: &mut Fold<'_> = if is_operand { fold } else { &mut overlay };
        let start = ours.as_ptr().addr();
        let result =
            self.make_moves(moves, ours, theirs, |left, right| merge(left, right, fold)).await;
        let start = result.as_ptr().addr() - start;
        if !self.has_failed() && result.ends_with(&DISAGREED) {
            Box::pin(self.find_disagreement()).await;
        }
        let senders = deal.senders(me, size);
        let column = if deal.form == Form::Split { me * len } else { 0 };
        let count = if is_operand { senders.len().min(1) } else { senders.len() };
        (!self.has_failed()).then_some(Hand {
            room,
            first: start + column,
            stride: row,
            count,
            len,
        })
    }

    /// Never the mark of disagreement.
    #[inline]
    pub(super) fn digest(&self) -> [u8; DIGEST] {
        (self.signature.digest() ^ u64::from(self.refusal.is_some())).max(1).to_le_bytes()
    }

    /// Returns the buffer that holds the result. A message of another length counts as all zeroes.
    pub(super) async fn make_moves<'b>(
        &mut self,
        moves: &[Move],
        mut ours: &'b mut [u8],
        mut theirs: &'b mut [u8],
        mut merge: impl FnMut(&mut [u8], &[u8]),
    ) -> &'b [u8] {
        for &step in moves {
            let (Move::Post(other)
            | Move::Append(other)
            | Move::Prepend(other)
            | Move::Adopt(other)) = step;
            if matches!(step, Move::Post(_)) {
                self.post(other, ours);
                continue;
            }
            if !self.collect(other, theirs).await {
                theirs.fill(0);
            }
            if !matches!(step, Move::Append(_)) {
                std::mem::swap(&mut ours, &mut theirs);
            }
            if !matches!(step, Move::Adopt(_)) {
                merge(ours, theirs);
            }
        }
        ours
    }

    /// Room for so many messages with `len` bytes of payload, and how far apart they lie.
    #[inline]
    fn room_for(&self, messages: usize, len: usize) -> (Room, usize) {
        let align = self.signature.element.align.max(DIGEST);
        let stride = (len + DIGEST + align - 1) & !(align - 1);
        (Room::new(messages * stride, align), stride)
    }
}

/// Combines two messages of one length into the left one.
fn merge(left: &mut [u8], right: &[u8], fold: &mut Fold<'_>) {
    let len = left.len() - DIGEST;
    let ((left, verdict), (right, other)) = (left.split_at_mut(len), right.split_at(len));
    if verdict != other || other == DISAGREED {
        verdict.copy_from_slice(&DISAGREED);
    } else if len > 0 {
        fold(left, right);
    }
}

/// Joins two tables, each of which is zero where the other is not.
pub(super) fn overlay(ours: &mut [u8], theirs: &[u8]) {
    ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours |= theirs);
}
