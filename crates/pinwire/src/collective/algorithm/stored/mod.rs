//! Gathers, scatters and all-to-all of varying lengths, into storage that the caller has.
//!
//! Each rank has a *row*: the length of its part for each rank, less its storage in its own place. All
//! parts fit if no column adds up to more than zero. Every rank learns whether that is so before any
//! writes, so that all fail or none does.

mod direct;
mod room;

use std::mem;
use std::ops::Range;

use pinwire_memory::{Span, copy_bytes};

use self::direct::Round;
use super::all_gather::COUNT;
use crate::collective::call::{Call, Comm};
use crate::collective::parts::{Parts, Source};
use crate::collective::signature::{Kind, Signature};

/// Which bytes of a rank's input go to whom.
pub(in crate::collective) struct Plan<'a> {
    kind: Kind,
    root: usize,
    /// Cuts the input of a scatter or an all-to-all. It has no parts on a rank that deals nothing.
    parts: &'a Parts,
    input: usize,
}

impl<'a> Plan<'a> {
    /// `parts` has been checked.
    #[inline(always)]
    pub(in crate::collective) fn new(
        signature: &Signature,
        parts: &'a Parts,
        input: usize,
    ) -> Self {
        Self { kind: signature.kind, root: signature.root.unwrap_or(0), parts, input }
    }

    #[inline(always)]
    fn part_for(&self, rank: usize) -> Range<usize> {
        match self.kind {
            Kind::Gather if rank != self.root => 0..0,
            Kind::Gather | Kind::AllGather => 0..self.input,
            _ if self.parts.count() == 0 => 0..0,
            _ => self.parts.range(rank),
        }
    }

    /// No slice is longer than `i64::MAX`.
    #[inline(always)]
    fn entry(&self, rank: usize, me: usize, room: usize) -> i64 {
        self.part_for(rank).len() as i64 - if rank == me { room as i64 } else { 0 }
    }
}

/// What is left of a call after [`Call::begin_storing`].
pub(in crate::collective) enum Rest {
    All,
    Round(Round),
    LongParts,
}

impl<C: Comm> Call<'_, C> {
    /// Lays the parts for this rank side by side in `storage`, and returns how many elements each has.
    pub(in crate::collective) async fn store(
        &mut self,
        input: &Source,
        parts: &Parts,
        storage: &mut Span,
    ) -> Vec<usize> {
        let (plan, mut lengths) = (Plan::new(self.signature, parts, input.len()), Vec::new());
        if let Some(rest) = self.begin_storing(&plan, input, storage, &mut lengths) {
            self.resume_storing(rest, &plan, input, storage, &mut lengths).await;
        }
        self.count_elements(&mut lengths);
        lengths
    }

    /// The part of [`Call::store`] that awaits nothing, which is all of a short call if ranks are prompt.
    #[inline(always)]
    pub(in crate::collective) fn begin_storing(
        &mut self,
        plan: &Plan<'_>,
        input: &[u8],
        storage: &mut [u8],
        lengths: &mut Vec<usize>,
    ) -> Option<Rest> {
        if !self.state.is_direct {
            return Some(Rest::All);
        }
        let mut round = self.open_rows(plan, input, storage.len());
        // This is allocated while the messages travel.
        *lengths = Vec::with_capacity(self.size());
        if !self.hear_rows(&mut round) {
            return Some(Rest::Round(round));
        }
        self.store_riders(&mut round, (plan, input), storage, lengths).then_some(Rest::LongParts)
    }

    pub(in crate::collective) async fn resume_storing(
        &mut self,
        rest: Rest,
        plan: &Plan<'_>,
        input: &Source,
        storage: &mut Span,
        lengths: &mut Vec<usize>,
    ) {
        match rest {
            Rest::All => {
                return Box::pin(self.store_after_round(plan, input, storage, lengths)).await;
            }
            Rest::Round(mut round) => {
                Box::pin(self.hear_out_rows(&mut round)).await;
                if !self.store_riders(&mut round, (plan, input), storage, lengths) {
                    return;
                }
            }
            Rest::LongParts => {}
        }
        self.move_parts(plan, input, lengths, storage, self.longest_rider()).await;
    }

    /// Turns lengths in bytes into what the call returns.
    #[inline(always)]
    pub(in crate::collective) fn count_elements(&self, lengths: &mut Vec<usize>) {
        let Signature { kind, root, element, .. } = *self.signature;
        if kind == Kind::Gather && root != Some(self.rank()) {
            lengths.clear();
        }
        lengths.iter_mut().for_each(|len| *len /= element.size);
    }

    async fn store_after_round(
        &mut self,
        plan: &Plan<'_>,
        input: &Source,
        storage: &mut Span,
        lengths: &mut Vec<usize>,
    ) {
        if self.learn_lengths(plan, storage.len(), lengths).await.is_none() {
            return;
        }
        let parts = Parts::of_lengths(lengths.iter().copied());
        if plan.kind == Kind::AllGather {
            let rest = storage.split_off(parts.total());
            self.all_gather(&parts, input, storage).await;
            *storage = self.rejoin([mem::take(storage), rest]);
            return;
        }
        // A part that fits a frame needs no request at either end.
        let (team, frame) = (&self.state.all, self.state.tuning.pooled);
        let is_short = |len| (1..=frame).contains(&len);
        for to in (1..team.size()).map(|distance| team.after(distance)) {
            if is_short(plan.part_for(to).len()) {
                self.post(to, &input[plan.part_for(to)]);
            }
        }
        self.move_parts(plan, input, lengths, storage, frame).await;
        for from in (0..team.size()).map(|distance| team.before(distance)) {
            let into = &mut storage[parts.range(from)];
            if is_short(into.len()) && from == team.me {
                copy_bytes(into, &input[plan.part_for(from)]);
            } else if is_short(into.len()) {
                let is_whole = self.collect(from, into).await;
                self.believes(is_whole);
            }
        }
    }

    /// Sends and receives the parts that are longer than `short`.
    async fn move_parts(
        &mut self,
        plan: &Plan<'_>,
        input: &Source,
        lengths: &[usize],
        storage: &mut Span,
        short: usize,
    ) {
        let (parts, is_long) = (Parts::of_lengths(lengths.iter().copied()), |len| len > short);
        let part_for = |to| Some(plan.part_for(to)).filter(|part| is_long(part.len()));
        let rest = storage.split_off(parts.total());
        let mut pieces = parts.cut(storage);
        let own = &input[part_for(self.rank()).unwrap_or(0..0)];
        let send = |call: &mut Self, to| part_for(to).map(|part| call.send(to, input.slice(part)));
        let receive = |call: &mut Self, from, piece: &mut Span| {
            is_long(piece.len()).then(|| call.receive(from, mem::take(piece)))
        };
        self.pairwise(&self.state.all, &mut pieces, own, send, receive).await;
        *storage = self.rejoin(pieces.into_iter().chain([rest]));
    }
}
