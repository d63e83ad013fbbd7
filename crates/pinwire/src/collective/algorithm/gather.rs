//! Gather and scatter: along a binomial tree for short parts, and otherwise straight to the root.

use std::mem;

use pinwire_memory::{Payload, Span};

use crate::collective::call::{Call, Comm};
use crate::collective::layout::{Team, powers_below};
use crate::collective::parts::{Parts, Source};

/// A rank's place in a binomial tree, in which the ranks below it are those that follow it.
struct Branch {
    parent: Option<usize>,
    /// This rank, and then its children.
    ranks: Vec<usize>,
    /// The parts of this rank, and of all below each child.
    parts: Parts,
}

impl Branch {
    fn new(team: &Team, root: usize, part: usize) -> Self {
        let me = team.before(root);
        let lowest_bit = (me > 0).then(|| 1 << me.trailing_zeros());
        let size = lowest_bit.unwrap_or(usize::MAX).min(team.size() - me);
        let distances = || [0].into_iter().chain(powers_below(size));
        Self {
            parent: lowest_bit.map(|bit| team.before(bit)),
            ranks: distances().map(|distance| team.after(distance)).collect(),
            parts: Parts::of_lengths(distances().map(|at| at.clamp(1, size - at) * part)),
        }
    }

    /// The root's place when every other rank is its child.
    fn star(team: &Team, part: usize) -> Self {
        let parts = Parts::of_lengths(vec![part; team.size()]);
        Self { parent: None, ranks: team.ranks.clone(), parts }
    }
}

impl<C: Comm> Call<'_, C> {
    pub(super) async fn gather(&mut self, root: usize, part: &Source, whole: &mut Span) {
        let (team, len) = (&self.circle.all, part.len());
        if self.round_pools(team.size(), len) {
            let pooled = self.pool(team.size() * len, team.me * len, part).await;
            if team.me == root && !self.has_failed() {
                whole.copy_from_slice(&pooled);
            }
        } else if !self.agreed().await {
        } else if self.circle.tuning.forwards(len, team.size()) {
            let branch = Branch::new(team, root, len);
            let mut below = self.scratch(branch.parts.total());
            self.gather_branch(&branch, part, &mut below).await;
            match branch.parent {
                Some(parent) => self.send_all(parent, &mut below).await,
                None if self.has_failed() => {}
                None => {
                    whole.copy_from_slice(&below);
                    whole.rotate_right(root * len);
                }
            }
        } else if team.me == root {
            self.gather_branch(&Branch::star(team, len), part, whole).await;
        } else {
            let sending = self.send(root, part.whole());
            self.sent(sending).await;
        }
    }

    async fn gather_branch(&mut self, branch: &Branch, own: &[u8], whole: &mut Span) {
        let (me, mut pieces) = (self.rank(), branch.parts.cut(whole));
        let mut arriving = Vec::new();
        for (index, &rank) in branch.ranks.iter().enumerate() {
            match rank == me {
                true => pieces[index].copy_from_slice(own),
                false => arriving.push((index, self.receive(rank, mem::take(&mut pieces[index])))),
            }
        }
        for (index, receiving) in arriving {
            pieces[index] = self.received(receiving).await;
        }
        *whole = self.rejoin(pieces);
    }

    pub(super) async fn scatter(&mut self, root: usize, whole: &Source, part: &mut Span) {
        let (team, len) = (&self.circle.all, part.len());
        if self.round_pools(team.size(), len) {
            let known = if team.me == root { &whole[..] } else { &[] };
            let pooled = self.pool(team.size() * len, 0, known).await;
            if !self.has_failed() {
                part.copy_from_slice(&pooled[team.me * len..][..len]);
            }
        } else if !self.agreed().await {
        } else if self.circle.tuning.forwards(len, team.size()) {
            let branch = Branch::new(team, root, len);
            let mut below = self.scratch(branch.parts.total());
            if let Some(parent) = branch.parent {
                self.receive_all(parent, &mut below).await;
            } else {
                below.copy_from_slice(whole);
                below.rotate_left(root * len);
            }
            self.scatter_branch(&branch, &Source::Shared(below.into()), part).await;
        } else if team.me == root {
            self.scatter_branch(&Branch::star(team, len), whole, part).await;
        } else {
            self.receive_all(root, part).await;
        }
    }

    async fn scatter_branch(&mut self, branch: &Branch, whole: &Source, own: &mut [u8]) {
        let mut leaving = Vec::new();
        for (index, &rank) in branch.ranks.iter().enumerate().rev() {
            if rank != self.rank() {
                leaving.push(self.send(rank, whole.slice(branch.parts.range(index))));
            } else if !self.has_failed() {
                own.copy_from_slice(&whole[branch.parts.range(index)]);
            }
        }
        for sending in leaving {
            self.sent(sending).await;
        }
    }

    /// Agrees, and returns at the root what every other rank sent, in their order.
    pub(in crate::collective) async fn gather_varying(
        &mut self,
        root: usize,
        part: Payload,
    ) -> Vec<Span> {
        self.agree().await;
        if self.rank() != root {
            let sending = self.send_any_length(root, part);
            self.sent(sending).await;
            return Vec::new();
        }
        let others = (0..self.size()).filter(|&rank| rank != root);
        let arriving: Vec<_> = others.map(|rank| self.receive_any_length(rank)).collect();
        let mut parts = Vec::new();
        for receiving in arriving {
            parts.push(self.received(receiving).await);
        }
        parts
    }

    /// Agrees, and returns this rank's part. Only the root has `parts`.
    pub(in crate::collective) async fn scatter_varying(
        &mut self,
        root: usize,
        mut parts: Vec<Span>,
    ) -> Span {
        self.agree().await;
        if self.rank() != root {
            let receiving = self.receive_any_length(root);
            return self.received(receiving).await;
        }
        let own = mem::take(&mut parts[root]);
        let others = parts.into_iter().enumerate().filter(|&(rank, _)| rank != root);
        let leaving: Vec<_> =
            others.map(|(rank, part)| self.send_any_length(rank, Payload::Owned(part))).collect();
        for sending in leaving {
            self.sent(sending).await;
        }
        own
    }
}
