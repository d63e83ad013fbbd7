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
use super::agreement::{DIGEST, EVIDENCE, Fold};
use super::call::{Call, Comm};
use super::parts::{Parts, Source};
use super::signature::Kind;

/// The sizes, in bytes, at which one algorithm gives way to another.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tuning {
    /// The most that the agreement round carries, where all ranks' parts ride side by side.
    pub(super) pooled: usize,
    /// The longest vector that the round reduces. On one host it is `pooled` for each rank at most.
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
        // Two of these and a digest fill a shared-memory frame.
        pooled: 2044,
        reduced: 32 << 10,
        forwarded: 256,
        many: 8,
        ring_part: 64 << 10,
        block: 512 << 10,
    };

    pub(super) fn longest_round(&self) -> usize {
        EVIDENCE.max(self.pooled.max(self.reduced) + DIGEST)
    }

    fn forwards(&self, part: usize, ranks: usize) -> bool {
        part <= self.forwarded && ranks >= self.many
    }
}

impl<C: Comm> Call<'_, C> {
    /// Carries out a call of fixed lengths, which have been checked.
    #[inline]
    pub(super) async fn run(&mut self, input: &Source, data: &mut Span, fold: &mut Fold<'_>) {
        let is_carried = match self.signature.kind {
            Kind::Barrier | Kind::Duplicate | Kind::Sync => true,
            Kind::AllReduce => self.round_reduces(data.len()),
            _ => false,
        };
        match is_carried {
            true => self.carry(data, fold).await,
            // The box keeps the state of the long algorithms out of the short ones' way.
            false => Box::pin(self.run_long(input, data, fold)).await,
        }
    }

    async fn run_long(&mut self, input: &Source, data: &mut Span, fold: &mut Fold<'_>) {
        let root = self.signature.root.unwrap_or(0);
        match self.signature.kind {
            Kind::Barrier | Kind::Duplicate | Kind::Sync => self.agree().await,
            Kind::Broadcast => self.broadcast(root, data).await,
            Kind::Reduce => self.reduce(root, data, fold).await,
            Kind::AllReduce => self.all_reduce(data, fold).await,
            Kind::ReduceScatter => self.reduce_scatter(input, data, fold).await,
            Kind::Scan => self.scan(data, fold, false).await,
            Kind::ExclusiveScan => self.scan(data, fold, true).await,
            Kind::Gather => self.gather(root, input, data).await,
            Kind::AllGather | Kind::Split | Kind::Window | Kind::WindowRoutes => {
                self.all_gather(input, data).await
            }
            Kind::Scatter => self.scatter(root, input, data).await,
            Kind::AllToAll => self.all_to_all(input, data).await,
        }
    }

    /// Runs the agreement round, and says whether to go on.
    async fn agreed(&mut self) -> bool {
        self.agree().await;
        !self.has_failed()
    }

    /// Whether the round has room for this many parts of this many bytes.
    fn round_pools(&self, parts: usize, part: usize) -> bool {
        parts.saturating_mul(part) <= self.state.tuning.pooled
    }

    /// Whether the round, with its own order of operands, reduces this many bytes.
    #[inline]
    fn round_reduces(&self, len: usize) -> bool {
        let keeps_order = std::ptr::eq(
            self.state.layout(self.signature.is_commutative()),
            self.state.layout(true),
        );
        keeps_order && self.is_short_vector(len)
    }

    #[inline]
    fn is_short_vector(&self, len: usize) -> bool {
        let Tuning { pooled, reduced, .. } = self.state.tuning;
        len <= reduced && (len <= pooled * self.size() || !self.state.layout(true).is_one_host())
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
