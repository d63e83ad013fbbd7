//! Gather and scatter. Short parts follow binomial trees, within hosts and among their leaders. Long
//! ones go straight to or from the root, since a leader could only copy them once more.

use std::mem;

use pinwire_memory::Span;

use crate::collective::call::{Call, Comm};
use crate::collective::layout::{Team, powers_below};
use crate::collective::parts::{Parts, Source};

/// A rank's place in a binomial tree, in which the ranks below it are those that follow it.
struct Branch {
    parent: Option<usize>,
    /// This rank and its children.
    ranks: Vec<usize>,
    /// The parts of this rank, and of all below each child.
    parts: Parts,
}

impl Branch {
    /// `root` is an index in the team, and `parts` has one for each member.
    fn new(team: &Team, root: usize, parts: &Parts) -> Self {
        let me = team.before(root);
        let lowest_bit = (me > 0).then(|| 1 << me.trailing_zeros());
        let size = lowest_bit.unwrap_or(usize::MAX).min(team.size() - me);
        let distances = || [0].into_iter().chain(powers_below(size));
        let below = |at: usize| {
            (at..at + at.clamp(1, size - at)).map(|at| parts.range(team.after(at)).len()).sum()
        };
        Self {
            parent: lowest_bit.map(|bit| team.ranks[team.before(bit)]),
            ranks: distances().map(|distance| team.ranks[team.after(distance)]).collect(),
            parts: Parts::of_lengths(distances().map(below)),
        }
    }

    /// The root's place when every other rank is its child.
    fn star(team: &Team, parts: Parts) -> Self {
        Self { parent: None, ranks: team.ranks.clone(), parts }
    }

    fn place_of(&self, me: usize) -> usize {
        self.ranks.iter().position(|&rank| rank == me).unwrap_or(0)
    }
}

impl<C: Comm> Call<'_, C> {
    pub(super) async fn gather(&mut self, root: usize, part: &Source, whole: &mut Span) {
        let (team, len) = (&self.state.all, part.len());
        if self.state.tuning.forwards(len, team.size()) {
            let (layout, parts) = (self.state.layout(true), self.one_each(len));
            let (leader, on_host) = (layout.leader(root), layout.on_host(&parts));
            let hosts = self.gather_by_tree(&layout.host, leader, &on_host, part).await;
            let Some((leaders, top)) = layout.leaders(root) else { return };
            let packed = self.gather_by_tree(&leaders, top, &layout.by_host(&parts), &hosts).await;
            if team.me == root && !self.has_failed() {
                layout.unpack(&parts, &packed, whole);
            }
        } else if team.me == root {
            self.gather_branch(&Branch::star(team, self.one_each(len)), part, whole).await;
        } else {
            let sending = self.send(root, part.whole());
            self.sent(sending).await;
        }
    }

    /// Returns the team's parts at its member with the index `root`, and nothing elsewhere.
    pub(super) async fn gather_by_tree(
        &mut self,
        team: &Team,
        root: usize,
        parts: &Parts,
        own: &[u8],
    ) -> Span {
        let branch = Branch::new(team, root, parts);
        let mut below = self.scratch(branch.parts.total());
        self.gather_branch(&branch, own, &mut below).await;
        if let Some(parent) = branch.parent {
            self.send_all(parent, &mut below).await;
            return Span::default();
        }
        below.rotate_right(parts.start(root));
        below
    }

    async fn gather_branch(&mut self, branch: &Branch, own: &[u8], whole: &mut Span) {
        let (me, mut pieces) = (self.rank(), branch.parts.cut(whole));
        let mut arriving = Vec::new();
        for (index, &rank) in branch.ranks.iter().enumerate() {
            if rank != me && !pieces[index].is_empty() {
                arriving.push((index, self.receive(rank, mem::take(&mut pieces[index]))));
            }
        }
        self.copy(&mut pieces[branch.place_of(me)], own).await;
        for (index, receiving) in arriving {
            pieces[index] = self.received(receiving).await;
        }
        *whole = self.rejoin(pieces);
    }

    pub(super) async fn scatter(&mut self, root: usize, whole: &Source, part: &mut Span) {
        let (team, len) = (&self.state.all, part.len());
        if self.state.tuning.forwards(len, team.size()) {
            let (layout, parts) = (self.state.layout(true), self.one_each(len));
            let (on_host, mut hosts) = (layout.on_host(&parts), Span::default());
            if let Some((leaders, top)) = layout.leaders(root) {
                let packed = (team.me == root).then(|| self.pack(layout, &parts, whole));
                let (packed, by_host) = (packed.unwrap_or_default(), layout.by_host(&parts));
                hosts = self.scratch(on_host.total());
                self.scatter_by_tree(&leaders, top, &by_host, packed, &mut hosts).await;
            }
            self.scatter_by_tree(&layout.host, layout.leader(root), &on_host, hosts, part).await;
        } else if team.me == root {
            self.scatter_branch(&Branch::star(team, self.one_each(len)), whole, part).await;
        } else {
            self.receive_all(root, part).await;
        }
    }

    /// Deals out `whole`, which only the member with the index `root` has.
    pub(super) async fn scatter_by_tree(
        &mut self,
        team: &Team,
        root: usize,
        parts: &Parts,
        mut whole: Span,
        own: &mut [u8],
    ) {
        let branch = Branch::new(team, root, parts);
        if let Some(parent) = branch.parent {
            whole = self.scratch(branch.parts.total());
            self.receive_all(parent, &mut whole).await;
        } else {
            whole.rotate_left(parts.start(root));
        }
        self.scatter_branch(&branch, &Source::Shared(whole.into()), own).await;
    }

    async fn scatter_branch(&mut self, branch: &Branch, whole: &Source, own: &mut [u8]) {
        let mut leaving = Vec::new();
        for (index, &rank) in branch.ranks.iter().enumerate().rev() {
            let part = branch.parts.range(index);
            if rank != self.rank() && !part.is_empty() && !self.has_failed() {
                leaving.push(self.send(rank, whole.slice(part)));
            }
        }
        if !self.has_failed() {
            self.copy(own, &whole[branch.parts.range(branch.place_of(self.rank()))]).await;
        }
        for sending in leaving {
            self.sent(sending).await;
        }
    }
}
