//! Scans: by recursive doubling, or along the chain of ranks when there are blocks enough to fill it.

use std::mem;

use pinwire_memory::Span;

use super::fold::Side;
use crate::collective::agreement::Fold;
use crate::collective::call::{Call, Comm};
use crate::collective::layout::powers_below;

impl<C: Comm> Call<'_, C> {
    /// An exclusive scan leaves rank 0's data as it was.
    pub(super) async fn scan(&mut self, data: &mut Span, fold: &mut Fold<'_>, is_exclusive: bool) {
        let (me, len) = (self.rank(), data.len());
        if self.round_pools(self.size(), len) {
            let pooled = self.pool(self.size() * len, me * len, data).await;
            let operands = me + usize::from(!is_exclusive);
            if !self.has_failed() && len > 0 && operands > 0 {
                let aligned = self.scratch_copy(&pooled[..operands * len]);
                data.copy_from_slice(&aligned[..len]);
                aligned.chunks(len).skip(1).for_each(|operand| fold(data, operand));
            }
            return;
        }
        if !self.agreed().await {
            return;
        }
        let blocks = self.blocks(len);
        if blocks.count() >= self.size() {
            let mut blocks = blocks.cut(data);
            for block in &mut blocks {
                self.scan_link(block, fold, is_exclusive).await;
            }
            *data = self.rejoin(blocks);
            return;
        }
        for distance in powers_below(self.size()) {
            if let Some(mut earlier) = self.pass_on(data, distance).await {
                self.combine(data, &mut earlier, Side::Earlier, fold);
            }
        }
        if is_exclusive && let Some(earlier) = self.pass_on(data, 1).await {
            data.copy_from_slice(&earlier);
        }
    }

    /// Takes the total of the earlier ranks, and passes it on with this rank's operand.
    async fn scan_link(&mut self, block: &mut Span, fold: &mut Fold<'_>, is_exclusive: bool) {
        let (me, mut total) = (self.rank(), None);
        if me > 0 {
            let mut earlier = self.scratch(block.len());
            self.receive_all(me - 1, &mut earlier).await;
            if is_exclusive {
                block.swap_with_slice(&mut earlier);
                let mut sum = self.scratch_copy(block);
                self.combine(&mut sum, &mut earlier, Side::Later, fold);
                total = Some(sum);
            } else {
                self.combine(block, &mut earlier, Side::Earlier, fold);
            }
        }
        if me + 1 < self.size() {
            self.send_all(me + 1, total.as_mut().unwrap_or(block)).await;
        }
    }

    /// Sends `data` this far on, and returns what comes from as far back.
    async fn pass_on(&mut self, data: &mut Span, distance: usize) -> Option<Span> {
        let to = Some(self.rank() + distance).filter(|&to| to < self.size());
        let from = self.rank().checked_sub(distance);
        let mut pieces = [self.scratch(from.map_or(0, |_| data.len())), mem::take(data)];
        self.shift(&mut pieces, to.map(|to| (to, 1)), from.map(|from| (from, 0))).await;
        let [earlier, own] = pieces;
        *data = own;
        from.filter(|_| !self.has_failed()).map(|_| earlier)
    }
}
