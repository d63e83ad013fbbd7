//! Reduces a long message block by block, while the next block arrives.

use std::collections::VecDeque;

use pinwire_memory::{Payload, Span};

use crate::collective::call::{Call, Comm};
use crate::collective::deal::Fold;
use crate::collective::transfer::Sending;

/// How many blocks have a receive waiting for them.
const DEPTH: usize = 2;

/// Where another rank's operand stands in the order of ranks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Earlier,
    Later,
}

impl Side {
    pub(super) fn of(other: usize, me: usize) -> Self {
        if other < me { Self::Earlier } else { Self::Later }
    }
}

impl<C: Comm> Call<'_, C> {
    /// Sends to [`Call::fold_from`].
    pub(super) fn lend_blocks(&mut self, to: usize, span: &mut Span) -> Vec<Sending> {
        let blocks = self.blocks(span.len()).cut(span);
        blocks.into_iter().map(|block| self.send(to, Payload::Owned(block))).collect()
    }

    pub(super) async fn returned_blocks(&mut self, sendings: Vec<Sending>, span: &mut Span) {
        let mut blocks = vec![std::mem::take(span)];
        for sending in sendings {
            blocks.push(self.returned(sending).await);
        }
        *span = self.rejoin(blocks);
    }

    /// Combines into `ours` what `from` sends in blocks.
    pub(super) async fn fold_from(
        &mut self,
        from: usize,
        side: Side,
        ours: &mut [u8],
        fold: &mut Fold<'_>,
    ) {
        let blocks = self.blocks(ours.len());
        let mut ahead = blocks.ranges();
        let mut arriving: VecDeque<_> = (ahead.by_ref().take(DEPTH))
            .map(|block| self.receive(from, self.scratch(block.len())))
            .collect();
        for block in blocks.ranges() {
            let Some(receiving) = arriving.pop_front() else { break };
            let mut theirs = self.received(receiving).await;
            self.combine(&mut ours[block], &mut theirs, side, fold);
            // No block is longer than the one before it.
            if let Some(next) = ahead.next() {
                theirs.set_len(next.len());
                arriving.push_back(self.receive(from, theirs));
            }
        }
    }

    /// Leaves the result in `ours`, and may overwrite `theirs`.
    pub(super) fn combine(&self, ours: &mut [u8], theirs: &mut [u8], side: Side, fold: &mut Fold) {
        if self.has_failed() {
            return;
        }
        if side == Side::Later || self.signature.is_commutative() {
            fold(ours, theirs);
        } else {
            fold(theirs, ours);
            ours.copy_from_slice(theirs);
        }
    }
}
