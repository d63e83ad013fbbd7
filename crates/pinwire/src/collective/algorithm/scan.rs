//! Scans: by recursive doubling, or along the chain of ranks when there are blocks enough to fill it.

use std::mem;

use pinwire_memory::{Span, copy_bytes};

use super::fold::Side;
use crate::collective::call::{Call, Comm};
use crate::collective::deal::Fold;
use crate::collective::layout::{Layout, Team, powers_below};

impl<C: Comm> Call<'_, C> {
    /// An exclusive scan leaves rank 0's data as it was.
    pub(super) async fn scan(&mut self, data: &mut Span, fold: &mut Fold<'_>, is_exclusive: bool) {
        let layout = self.state.layout(false);
        match layout.has_two_levels() {
            true => self.scan_by_leaders(layout, data, fold, is_exclusive).await,
            false => self.scan_in(&self.state.all, data, fold, is_exclusive).await,
        }
    }

    /// Scans within each host, and then adds the total of the earlier hosts.
    async fn scan_by_leaders(
        &mut self,
        layout: &Layout,
        data: &mut Span,
        fold: &mut Fold<'_>,
        is_exclusive: bool,
    ) {
        let (host, mut total) = (&layout.host, self.scratch(data.len()));
        let (leader, last) = (host.ranks[0], host.ranks[host.size() - 1]);
        self.scan_in(host, data, fold, false).await;
        if leader == last {
            total.copy_from_slice(data);
        } else if self.rank() == last {
            self.send_all(leader, data).await;
        } else if self.rank() == leader {
            self.receive_all(last, &mut total).await;
        }
        if is_exclusive && let Some(earlier) = self.pass_on(host, data, 1).await {
            data.copy_from_slice(&earlier);
        }
        if let Some((leaders, _)) = layout.leaders(0) {
            self.scan_in(&leaders, &mut total, fold, true).await;
        }
        if leader == 0 {
            return;
        }
        self.spread(host, 0, &mut total).await;
        if !is_exclusive || self.rank() != leader {
            self.combine(data, &mut total, Side::Earlier, fold);
        } else if !self.has_failed() {
            data.copy_from_slice(&total);
        }
    }

    async fn scan_in(
        &mut self,
        team: &Team,
        data: &mut Span,
        fold: &mut Fold<'_>,
        is_exclusive: bool,
    ) {
        if team.size() > 1 && self.blocks(data.len()).count() >= team.size() - 1 {
            return self.scan_by_chain(team, data, fold, is_exclusive).await;
        }
        for distance in powers_below(team.size()) {
            if let Some(mut earlier) = self.pass_on(team, data, distance).await {
                self.combine(data, &mut earlier, Side::Earlier, fold);
            }
        }
        if is_exclusive && let Some(earlier) = self.pass_on(team, data, 1).await {
            data.copy_from_slice(&earlier);
        }
    }

    /// One block's total goes on to the next rank while the earlier ranks' of the next block arrives.
    async fn scan_by_chain(
        &mut self,
        team: &Team,
        data: &mut Span,
        fold: &mut Fold<'_>,
        is_exclusive: bool,
    ) {
        let to = team.ranks.get(team.me + 1).copied();
        let Some(from) = team.me.checked_sub(1).map(|from| team.ranks[from]) else {
            let sendings = self.lend_blocks(team.ranks[1], data);
            return self.returned_blocks(sendings, data).await;
        };
        if to.is_none() && !is_exclusive {
            return self.fold_from(from, Side::Earlier, data, fold).await;
        }
        let (mut blocks, mut leaving) = (self.blocks(data.len()).cut(data), None);
        for own in &mut blocks {
            let Some(to) = to else {
                self.receive_all(from, own).await;
                continue;
            };
            let mut total = self.scratch(own.len());
            self.receive_all(from, &mut total).await;
            if !self.has_failed() {
                let earlier = is_exclusive.then(|| self.scratch_copy(&total));
                fold(&mut total, own);
                copy_bytes(own, earlier.as_ref().unwrap_or(&total));
            }
            if let Some(earlier) = leaving.replace(self.lend(to, &mut total)) {
                self.sent(earlier).await;
            }
        }
        if let Some(last) = leaving {
            self.sent(last).await;
        }
        *data = self.rejoin(blocks);
    }

    /// Sends `data` this far on in the team, and returns what comes from as far back.
    async fn pass_on(&mut self, team: &Team, data: &mut Span, distance: usize) -> Option<Span> {
        let to = team.ranks.get(team.me + distance).copied();
        let from = team.me.checked_sub(distance).map(|from| team.ranks[from]);
        let mut pieces = [self.scratch(from.map_or(0, |_| data.len())), mem::take(data)];
        self.shift(&mut pieces, to.map(|to| (to, 1)), from.map(|from| (from, 0))).await;
        let [earlier, own] = pieces;
        *data = own;
        from.filter(|_| !self.has_failed()).map(|_| earlier)
    }
}
