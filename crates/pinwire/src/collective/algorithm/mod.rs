//! The algorithms, and the choice among them. Each begins with the agreement round.
//!
//! A choice rests only on what that round has shown to be the same on every rank.

mod all_gather;
mod all_reduce;
mod all_to_all;
mod broadcast;
mod fold;
mod gather;
mod hosts;
mod reduce;
mod scan;
mod shared;
mod varying;

use pinwire_memory::Span;

pub(super) use self::varying::check_limit;
use super::agreement::DIGEST;
use super::call::{Call, Comm};
use super::deal::{Deal, Flow, Fold, Form};
use super::disagreement::EVIDENCE;
use super::parts::{Parts, Source};
use super::signature::Kind;

/// The sizes, in bytes, at which one algorithm gives way to another.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tuning {
    /// The longest part that a direct round carries on one host.
    pub(super) dealt: usize,
    /// The most that any other round carries, where all ranks' parts ride side by side.
    pub(super) pooled: usize,
    /// The longest vector that such a round reduces, which on one host is `pooled` for each rank at
    /// most. It is also the longest part of a direct round between hosts.
    pub(super) reduced: usize,
    /// The longest part that is forwarded to save messages, in a group of `many` ranks or more.
    pub(super) forwarded: usize,
    pub(super) many: usize,
    /// The shortest part for which a ring's many steps are worth their even use of the links.
    pub(super) ring_part: usize,
    /// The unit of a pipeline, and of a reduction's scratch space, which should stay in the cache.
    pub(super) block: usize,
}

impl Tuning {
    pub(super) const DEFAULT: Self = Self {
        // With a digest, and the lengths of two ranks' parts, this fills a shared-memory frame.
        dealt: (8 << 10) + 16,
        pooled: 4 << 10,
        reduced: 64 << 10,
        forwarded: 256,
        many: 8,
        ring_part: 64 << 10,
        block: 512 << 10,
    };

    pub(super) fn longest_round(&self) -> usize {
        EVIDENCE.max(self.dealt.max(self.pooled).max(self.reduced) + DIGEST)
    }

    fn forwards(&self, part: usize, ranks: usize) -> bool {
        part <= self.forwarded && ranks >= self.many
    }
}

impl<C: Comm> Call<'_, C> {
    /// Carries out a call of fixed lengths, which have been checked.
    #[inline]
    pub(super) async fn run(&mut self, input: &Source, data: &mut Span, fold: &mut Fold<'_>) {
        let (deal, reduces) = (self.deal_of_call(), self.signature.operation.is_some());
        if !self.round_carries(deal) || self.signature.kind == Kind::ReduceScatter {
            // The box keeps the state of the long algorithms out of the short ones' way.
            return Box::pin(self.run_long(input, data, fold)).await;
        }
        let is_in_place = reduces || self.signature.kind == Kind::Broadcast;
        match self.deal(deal, if is_in_place { data } else { input }, fold).await {
            Some(hand) if reduces => hand.fold(data, fold),
            Some(hand) if deal.len > 0 => hand.spread(data),
            _ => {}
        }
    }

    /// The call as data for the round to carry.
    #[inline]
    fn deal_of_call(&self) -> Deal {
        let (root, len) = (self.signature.root.unwrap_or(0), self.signature.part());
        let (flow, form) = match self.signature.kind {
            Kind::Barrier | Kind::Duplicate | Kind::Sync => return Deal::to_all(Form::Operand, 0),
            Kind::Broadcast => (Flow::From(root), Form::Whole),
            Kind::Scatter => (Flow::From(root), Form::Split),
            Kind::Gather => (Flow::To(root), Form::Whole),
            Kind::Reduce => (Flow::To(root), Form::Operand),
            Kind::AllReduce | Kind::ReduceScatter => (Flow::All, Form::Operand),
            Kind::Scan => (Flow::EarlierAndOwn, Form::Whole),
            Kind::ExclusiveScan => (Flow::Earlier, Form::Whole),
            Kind::AllToAll => (Flow::All, Form::Split),
            Kind::AllGather | Kind::Split | Kind::Window | Kind::WindowRoutes => {
                (Flow::All, Form::Whole)
            }
        };
        Deal { flow, form, len }
    }

    async fn run_long(&mut self, input: &Source, data: &mut Span, fold: &mut Fold<'_>) {
        let root = self.signature.root.unwrap_or(0);
        let learns_from_round =
            matches!(self.signature.kind, Kind::AllReduce | Kind::ReduceScatter);
        if !learns_from_round && !self.agree().await {
            return;
        }
        match self.signature.kind {
            Kind::AllReduce => self.all_reduce(data, fold).await,
            Kind::ReduceScatter => self.reduce_scatter(input, data, fold).await,
            Kind::Barrier | Kind::Duplicate | Kind::Sync => {}
            Kind::Broadcast => self.broadcast(root, data).await,
            Kind::Reduce => self.reduce(root, data, fold).await,
            Kind::Scan => self.scan(data, fold, false).await,
            Kind::ExclusiveScan => self.scan(data, fold, true).await,
            Kind::Gather => self.gather(root, input, data).await,
            Kind::AllGather | Kind::Split | Kind::Window | Kind::WindowRoutes => {
                self.all_gather(&self.one_each(input.len()), input, data).await
            }
            Kind::Scatter => self.scatter(root, input, data).await,
            Kind::AllToAll => self.all_to_all(input, data).await,
        }
    }

    /// Whether the round has room for this.
    #[inline]
    fn round_carries(&self, deal: Deal) -> bool {
        let (Tuning { dealt, pooled, reduced, .. }, size) = (self.state.tuning, self.size());
        let layout = self.state.layout(true);
        if self.state.is_direct {
            let longest = if layout.is_one_host() { dealt } else { reduced };
            // Each rank would reduce all that the others do, where a longer way shares the work.
            let repeats = self.signature.operation.is_some() && !matches!(deal.flow, Flow::To(_));
            return deal.len <= longest && (!repeats || deal.len * (size - 1) <= 2 * longest);
        }
        if deal.form != Form::Operand {
            return deal.dealers(size).len().saturating_mul(deal.row(size)) <= pooled;
        }
        let keeps_order = std::ptr::eq(self.state.layout(self.signature.is_commutative()), layout);
        let is_short = if deal.flow == Flow::All {
            self.is_short_vector(deal.len)
        } else {
            deal.len <= pooled
        };
        deal.len == 0 || keeps_order && is_short
    }

    /// Whether a round in which ranks speak for others is the best way to all-reduce this many bytes.
    fn is_short_vector(&self, len: usize) -> bool {
        let Tuning { pooled, reduced, .. } = self.state.tuning;
        let is_one_host = self.state.layout(true).is_one_host();
        !self.state.is_direct && len <= reduced && (len <= pooled * self.size() || !is_one_host)
    }

    /// After an agreement, all-reduces a short vector whose operands the round would take out of order.
    async fn reduce_in_order(&mut self, data: &mut [u8], fold: &mut Fold<'_>) {
        let (moves, deal) =
            (&self.state.layout(false).moves, Deal::to_all(Form::Operand, data.len()));
        let hand = self.relay(moves, deal, data, fold).await;
        hand.into_iter().for_each(|hand| hand.fold(data, fold));
    }

    fn blocks(&self, len: usize) -> Parts {
        Parts::blocks(len, self.signature.element.size, self.state.tuning.block)
    }

    /// A part of `len` bytes for each rank.
    fn one_each(&self, len: usize) -> Parts {
        Parts::of_lengths(std::iter::repeat_n(len, self.size()))
    }

    fn even(&self, len: usize, count: usize) -> Parts {
        Parts::even(len, self.signature.element.size, count)
    }
}
