//! All-gather, of equal parts and of any.

use pinwire_memory::Span;

use crate::collective::call::{Call, Comm};
use crate::collective::deal::{Deal, Form};
use crate::collective::layout::{Team, powers_below};
use crate::collective::parts::{Parts, Source};

pub(super) const COUNT: usize = size_of::<u64>();

impl<C: Comm> Call<'_, C> {
    /// Agrees, and all-gathers a few bytes that the signature does not describe.
    pub(in crate::collective) async fn pool(&mut self, own: &[u8], whole: &mut Span) {
        let deal = Deal::to_all(Form::Whole, own.len());
        if self.round_carries(deal) {
            let hand = self.deal(deal, own, &mut |_, _| ()).await;
            hand.into_iter().for_each(|hand| hand.spread(whole));
        } else if self.agree().await {
            self.all_gather_by_hosts(&self.one_each(own.len()), own, whole).await;
        }
    }

    /// Agrees, and learns every rank's length. After a failure they are all zero.
    pub(super) async fn exchange_lengths(&mut self, len: usize) -> Parts {
        let mut counts = Span::from(vec![0u8; self.size() * COUNT]);
        self.pool(&(len as u64).to_le_bytes(), &mut counts).await;
        self.stated_lengths(&counts, len)
    }

    /// Reads every rank's length, of which `own` is this rank's. After a failure they are all zero.
    pub(super) fn stated_lengths(&mut self, counts: &[u8], own: usize) -> Parts {
        let length = |count: &[u8; COUNT]| u64::from_le_bytes(*count).try_into();
        let parts = Parts::of_lengths(
            counts.as_chunks().0.iter().map(|count| length(count).unwrap_or(usize::MAX)),
        );
        let are_whole = parts.ranges().all(|part| self.is_whole(part.len()));
        match self.believes(are_whole && parts.range(self.rank()).len() == own) {
            true => parts,
            false => self.one_each(0),
        }
    }

    pub(super) async fn all_gather(&mut self, parts: &Parts, own: &Source, whole: &mut Span) {
        let layout = self.state.layout(true);
        let is_long = parts.total() / self.size() > self.state.tuning.forwarded;
        if !(self.state.is_direct || layout.is_one_host() && is_long) || layout.has_two_levels() {
            return self.all_gather_by_hosts(parts, own, whole).await;
        }
        // The input is sent and not its copy, since peers' caches may still have the input.
        let (mut pieces, send) =
            (parts.cut(whole), |call: &mut Self, to| Some(call.send(to, own.whole())));
        self.pairwise(&self.state.all, &mut pieces, own, send, Self::fill).await;
        *whole = self.rejoin(pieces);
    }

    async fn all_gather_by_hosts(&mut self, parts: &Parts, own: &[u8], whole: &mut Span) {
        let layout = self.state.layout(true);
        if !layout.has_two_levels() {
            return self.all_gather_in(&self.state.all, parts, own, whole).await;
        }
        let hosts = self.gather_by_tree(&layout.host, 0, &layout.on_host(parts), own).await;
        if let Some((leaders, _)) = layout.leaders(0) {
            let mut packed = (!layout.is_in_rank_order()).then(|| self.scratch(whole.len()));
            let target = packed.as_mut().unwrap_or(whole);
            self.all_gather_in(&leaders, &layout.by_host(parts), &hosts, target).await;
            if let Some(packed) = packed.filter(|_| !self.has_failed()) {
                layout.unpack(parts, &packed, whole);
            }
        }
        self.spread(&layout.host, 0, whole).await;
    }

    async fn all_gather_in(&mut self, team: &Team, parts: &Parts, own: &[u8], whole: &mut Span) {
        // Up to three ranks, a ring has no more steps than Bruck's algorithm.
        if team.size() <= 3 || whole.len() / team.size() >= self.state.tuning.ring_part {
            self.copy(&mut whole[parts.range(team.me)], own).await;
            let mut pieces = parts.cut(whole);
            self.all_gather_by_ring(team, &mut pieces).await;
            *whole = self.rejoin(pieces);
        } else {
            self.copy(&mut whole[..own.len()], own).await;
            self.all_gather_by_bruck(team, parts, whole).await;
            whole.rotate_right(parts.start(team.me));
        }
    }

    pub(super) async fn all_gather_by_ring(&mut self, team: &Team, pieces: &mut [Span]) {
        let (next, previous) = (team.ranks[team.after(1)], team.ranks[team.before(1)]);
        for step in 1..team.size() {
            let (outgoing, incoming) = (team.before(step - 1), team.before(step));
            self.shift(pieces, Some((next, outgoing)), Some((previous, incoming))).await;
        }
    }

    /// `whole` holds the parts from this rank's on, and their number doubles at each step.
    async fn all_gather_by_bruck(&mut self, team: &Team, parts: &Parts, whole: &mut Span) {
        let turned = Parts::of_lengths((0..team.size()).map(|i| parts.range(team.after(i)).len()));
        for held in powers_below(team.size()) {
            let moved = held.min(team.size() - held);
            let [sent, kept, grown] = [moved, held, held + moved].map(|count| turned.start(count));
            let lengths = [sent, kept - sent, grown - kept, whole.len() - grown];
            let mut pieces = Parts::of_lengths(lengths).cut(whole);
            let (to, from) = (team.ranks[team.before(held)], team.ranks[team.after(held)]);
            self.shift(&mut pieces, Some((to, 0)), Some((from, 2))).await;
            *whole = self.rejoin(pieces);
        }
    }
}
