//! All-reduce among ranks that share memory.
//!
//! Every rank hands its `i`th part to rank `i`, which reduces the parts where they lie, writes the
//! result over each, and hands them home. A `Buf` is never copied. Other memory cannot be handed
//! over, so it goes through a copy, a cache's worth at a time.

use std::mem;

use pinwire_memory::{Span, copy_claiming};

use crate::collective::call::{Call, Comm};
use crate::collective::deal::Fold;
use crate::collective::layout::Team;
use crate::collective::parts::Parts;

/// The result is copied in strips of this size, while they are in the first-level cache.
const STRIP: usize = 4 << 10;

/// How far ahead of a long copy its source is taken from the other core.
const LEAD: usize = 2 << 10;

/// A rank reduces this many blocks between hand-overs if nothing has to be copied. The limit keeps
/// what is lent at one time under the default cap, for up to 32 ranks on a host.
const BLOCKS_IN_PLACE: usize = 16;

impl<C: Comm> Call<'_, C> {
    /// Agrees, and learns whether every rank's data can be handed over.
    pub(super) async fn all_can_give(&mut self, data: &Span) -> bool {
        let mut can_give = [u8::from(data.block().is_some())];
        self.carry(&mut can_give, &mut |ours, theirs| ours[0] &= theirs[0]).await;
        can_give == [1]
    }

    pub(super) async fn all_reduce_on_host(
        &mut self,
        host: &Team,
        all_can_give: bool,
        data: &mut Span,
        fold: &mut Fold<'_>,
    ) {
        if host.size() == 1 {
            return;
        }
        let blocks = if all_can_give { BLOCKS_IN_PLACE } else { 1 };
        let window = blocks * self.state.tuning.block * host.size();
        let mut windows = Parts::blocks(data.len(), self.signature.element.size, window).cut(data);
        for window in &mut windows {
            let mut parts = self.even(window.len(), host.size()).cut(window);
            self.reduce_parts(host, &mut parts, fold).await;
            *window = self.rejoin(parts);
        }
        *data = self.rejoin(windows);
    }

    async fn reduce_parts(&mut self, host: &Team, parts: &mut [Span], fold: &mut Fold<'_>) {
        let others = || (1..host.size()).map(|distance| host.after(distance));
        let mut visits = Vec::new();
        for owner in others() {
            let (len, part) = (parts[owner].len(), &mut parts[owner]);
            if len > 0 {
                let gift =
                    if part.block().is_some() { mem::take(part) } else { self.scratch_copy(part) };
                visits.push((owner, len, self.give(host.ranks[owner], gift)));
            }
        }

        let len = parts[host.me].len();
        let guests: Vec<_> = others()
            .filter(|_| len > 0)
            .map(|guest| (guest, self.take(host.ranks[guest], len)))
            .collect();
        let mut operands: Vec<_> = (0..host.size()).map(|_| Span::default()).collect();
        for (guest, receiving) in guests {
            let operand = self.received(receiving).await;
            operands[guest] = self.aligned(operand);
        }
        operands[host.me] = mem::take(&mut parts[host.me]);
        if !self.has_failed() {
            self.fold_into_all(&mut operands, host.me, fold);
        }
        parts[host.me] = mem::take(&mut operands[host.me]);
        let farewells: Vec<_> = others()
            .filter(|_| len > 0)
            .map(|guest| self.give(host.ranks[guest], mem::take(&mut operands[guest])))
            .collect();

        for (owner, len, giving) in visits {
            let receiving = self.take(host.ranks[owner], len);
            let (result, part) = (self.received(receiving).await, &mut parts[owner]);
            let not_given = self.returned(giving).await;
            if part.is_empty() {
                *part = not_given;
            }
            if part.is_empty() {
                *part = result;
            } else if !self.has_failed() {
                // The next copy to be handed over is written where this one lies.
                copy_claiming(part, &result, result.as_ptr().addr() + LEAD);
            }
        }
        for farewell in farewells {
            self.sent(farewell).await;
        }
    }

    fn fold_into_all(&self, operands: &mut [Span], own: usize, fold: &mut Fold<'_>) {
        let Some((first, rest)) = operands.split_first_mut() else { return };
        let step = STRIP.next_multiple_of(self.signature.element.size);
        for (strip, start) in first.chunks_mut(step).zip((0..).step_by(step)) {
            let range = start..start + strip.len();
            rest.iter().for_each(|operand| fold(strip, &operand[range.clone()]));
            for (operand, rank) in rest.iter_mut().zip(1..) {
                let operand = &mut operand[range.clone()];
                // Each copy claims the next strip of one guest.
                let next = if rank == own { &*strip } else { &*operand }.as_ptr_range().end;
                copy_claiming(operand, strip, next.addr());
            }
        }
    }
}
