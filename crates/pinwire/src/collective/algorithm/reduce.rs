//! Reductions whose result goes to one rank, or in parts to each.

use pinwire_memory::Span;

use super::all_gather::COUNT;
use super::fold::Side;
use crate::collective::agreement::overlay;
use crate::collective::call::{Call, Comm};
use crate::collective::deal::{Deal, Fold, Form};
use crate::collective::failure::Failure;
use crate::collective::layout::{Layout, Team, powers_below};
use crate::collective::parts::{Parts, Source};
use crate::{Error, ErrorKind};

/// How many blocks go up the tree together. Its levels work on different windows at once.
const WINDOW: usize = 4;

/// A rank's place in a binomial tree that joins only neighbouring runs, whichever rank is its top.
#[derive(Default)]
struct Branch {
    children: Vec<(usize, Side)>,
    parent: Option<usize>,
}

impl Branch {
    fn climb(&mut self, team: &Team, top: usize) {
        let holder = |member: usize, run: usize| match member / run == top / run {
            true => top,
            false => member / run * run,
        };
        for run in powers_below(team.size()) {
            let (sibling, above) = (holder(team.me ^ run, run), holder(team.me, 2 * run));
            if above != team.me {
                self.parent = Some(team.ranks[above]);
                return;
            } else if sibling < team.size() {
                self.children.push((team.ranks[sibling], Side::of(sibling, team.me)));
            }
        }
    }
}

impl<C: Comm> Call<'_, C> {
    pub(super) async fn reduce(&mut self, root: usize, data: &mut Span, fold: &mut Fold<'_>) {
        let layout = self.state.layout(self.signature.is_commutative());
        let mut branch = Branch::default();
        branch.climb(&layout.host, layout.leader(root));
        if let Some((leaders, top)) = layout.leaders(root) {
            branch.climb(&leaders, top);
        }
        let window = WINDOW * self.state.tuning.block;
        let mut windows = Parts::blocks(data.len(), self.signature.element.size, window).cut(data);
        for window in &mut windows {
            // Only the root's data may change.
            let needs_copy = branch.parent.is_some() && !branch.children.is_empty();
            let mut copy = needs_copy.then(|| self.scratch_copy(window));
            let partial = copy.as_mut().unwrap_or(window);
            for &(child, side) in &branch.children {
                self.fold_from(child, side, partial, fold).await;
            }
            if let Some(parent) = branch.parent {
                let sendings = self.lend_blocks(parent, partial);
                self.returned_blocks(sendings, partial).await;
            }
        }
        *data = self.rejoin(windows);
    }

    pub(super) async fn reduce_scatter(
        &mut self,
        whole: &Source,
        part: &mut Span,
        fold: &mut Fold<'_>,
    ) {
        if self.round_carries(Deal::to_all(Form::Operand, whole.len() + self.size() * COUNT)) {
            return self.reduce_scatter_in_round(whole, part, fold).await;
        }
        let parts = self.exchange_lengths(part.len()).await;
        if self.has_failed() || !self.parts_make_whole(parts.total(), whole.len()) {
            return;
        }
        let layout = self.state.layout(self.signature.is_commutative());
        if !self.signature.is_commutative() && self.is_short_vector(whole.len()) {
            let mut reduced = whole.to_vec();
            self.reduce_in_order(&mut reduced, fold).await;
            if !self.has_failed() {
                part.copy_from_slice(&reduced[parts.range(self.rank())]);
            }
        } else if layout.has_two_levels() {
            self.reduce_scatter_by_leaders(layout, &parts, whole, part, fold).await;
        } else {
            self.reduce_scatter_pairwise(&self.state.all, &parts, whole, part, fold).await;
        }
    }

    /// The lengths of the ranks' parts ride behind the vector.
    async fn reduce_scatter_in_round(
        &mut self,
        whole: &[u8],
        part: &mut [u8],
        fold: &mut Fold<'_>,
    ) {
        let (len, mut payload) = (whole.len(), self.scratch(whole.len() + self.size() * COUNT));
        let (vector, counts) = payload.split_at_mut(len);
        vector.copy_from_slice(whole);
        counts.fill(0);
        counts[self.rank() * COUNT..][..COUNT].copy_from_slice(&(part.len() as u64).to_le_bytes());
        let mut fold = |ours: &mut [u8], theirs: &[u8]| {
            overlay(&mut ours[len..], &theirs[len..]);
            if len > 0 {
                fold(&mut ours[..len], &theirs[..len]);
            }
        };
        self.carry(&mut payload, &mut fold).await;
        let parts = self.stated_lengths(&payload[len..], part.len());
        if !self.has_failed() && self.parts_make_whole(parts.total(), len) {
            part.copy_from_slice(&payload[parts.range(self.rank())]);
        }
    }

    async fn reduce_scatter_by_leaders(
        &mut self,
        layout: &Layout,
        parts: &Parts,
        whole: &[u8],
        part: &mut [u8],
        fold: &mut Fold<'_>,
    ) {
        // The copy is in the pool, so the host's ranks reduce it where it lies.
        let mut packed = self.pack(layout, parts, whole);
        self.all_reduce_on_host(&layout.host, true, &mut packed, fold).await;
        let (on_host, mut hosts) = (layout.on_host(parts), Span::default());
        if let Some((leaders, _)) = layout.leaders(0) {
            let (by_host, packed) = (layout.by_host(parts), Source::Shared(packed.into()));
            hosts = self.scratch(on_host.total());
            self.reduce_scatter_pairwise(&leaders, &by_host, &packed, &mut hosts, fold).await;
        }
        self.scatter_by_tree(&layout.host, 0, &on_host, hosts, part).await;
    }

    /// Operands come from ever earlier ranks, and then from the last rank back to this one.
    async fn reduce_scatter_pairwise(
        &mut self,
        team: &Team,
        parts: &Parts,
        whole: &Source,
        part: &mut [u8],
        fold: &mut Fold<'_>,
    ) {
        self.copy(part, &whole[parts.range(team.me)]).await;
        let mut later: Option<Span> = None;
        for distance in 1..team.size() {
            let (to, from) = (team.ranks[team.after(distance)], team.ranks[team.before(distance)]);
            let theirs = parts.range(team.after(distance));
            let start = theirs.start;
            let sendings: Vec<_> = (self.blocks(theirs.len()).ranges())
                .map(|block| self.send(to, whole.slice(start + block.start..start + block.end)))
                .collect();
            if from < self.rank() || self.signature.is_commutative() {
                self.fold_from(from, Side::Earlier, part, fold).await;
            } else if let Some(later) = &mut later {
                self.fold_from(from, Side::Earlier, later, fold).await;
            } else {
                let last = later.insert(self.scratch(part.len()));
                self.fold_from(from, Side::Later, last, &mut <[u8]>::copy_from_slice).await;
            }
            for sending in sendings {
                self.sent(sending).await;
            }
        }
        if let Some(later) = &mut later {
            self.combine(part, later, Side::Later, fold);
        }
    }

    /// Every rank sees the same two numbers, so all fail or none does.
    fn parts_make_whole(&mut self, parts: usize, whole: usize) -> bool {
        if parts != whole {
            let [parts, whole] = [parts, whole].map(|len| len / self.signature.element.size);
            let text = format_args!(
                "the ranks' parts have {parts} elements in all, and must have the input's {whole}"
            );
            self.fail(Failure::Disagreement(Error::new(ErrorKind::BadArgument, text)));
        }
        parts == whole
    }
}
