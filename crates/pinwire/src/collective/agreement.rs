//! The round that opens every collective, and is all of a short one.
//!
//! Who talks to whom depends on the group alone, so ranks whose calls differ still meet. A message
//! is a payload followed by a digest of the sender's call, or by a mark that says that calls differ.
//! Every rank hears from all, so either all go on or none does. In a small group the round is `direct`,
//! and in a larger one ranks speak for others.

use super::call::{Call, Comm};
use super::deal::{Deal, Fold, Form, Hand, Room};
use super::layout::Move;

pub(super) const DIGEST: usize = size_of::<u64>();
/// A bit that is set in every digest. In a direct round, a rank clears it to ask for the long way.
pub(super) const ORDINARY: u64 = 1;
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
    pub(super) async fn deal(
        &mut self,
        deal: Deal,
        own: &[u8],
        fold: &mut Fold<'_>,
    ) -> Option<Hand<Room>> {
        if !self.state.is_direct {
            return self.relay(&self.state.layout(true).moves, deal, own, fold).await;
        }
        let mut round = self.open_round(deal, self.digest(), own);
        let has_passed = self.hear(&mut round) || self.hear_out(&mut round).await;
        has_passed.then(|| round.into_hand(self.rank(), self.size()))
    }

    /// Runs a round in which ranks speak for others. Any other moves than the group's own may only
    /// follow an agreement.
    pub(super) async fn relay(
        &mut self,
        moves: &[Move],
        deal: Deal,
        own: &[u8],
        fold: &mut Fold<'_>,
    ) -> Option<Hand<Room>> {
        let (me, size, len) = (self.rank(), self.size(), deal.len);
        // Parts that stay apart fill a table, which is zero where a rank has not heard of them.
        let (dealers, row, is_operand) =
            (deal.dealers(size), deal.row(size), deal.form == Form::Operand);
        let total = if is_operand { len } else { dealers.len() * row };
        let (mut room, stride) = self.room_for(2, total);
        let (ours, theirs) = room.bytes().split_at_mut(stride);
        let (ours, theirs) = (&mut ours[..total + DIGEST], &mut theirs[..total + DIGEST]);
        ours[total..].copy_from_slice(&self.digest().to_le_bytes());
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

    #[inline]
    pub(super) fn digest(&self) -> u64 {
        (self.signature.digest() ^ u64::from(self.refusal.is_some()) << 1) | ORDINARY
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
    pub(super) fn room_for(&self, messages: usize, len: usize) -> (Room, usize) {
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
