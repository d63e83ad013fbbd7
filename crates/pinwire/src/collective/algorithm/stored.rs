//! Gathers, scatters and all-to-all of varying lengths, into storage that the caller has.
//!
//! Each rank has a *row*: the length of its part for each rank, less its storage in its own place. All
//! parts fit if no column adds up to more than zero. Every rank learns whether that is so before any
//! writes, so that all fail or none does.

use std::mem;
use std::ops::Range;

use pinwire_memory::{Span, bytes_of, copy_bytes, elements_of};

use super::all_gather::COUNT;
use crate::collective::agreement::DIGEST;
use crate::collective::call::{Call, Comm};
use crate::collective::deal::{Deal, Form};
use crate::collective::failure::Failure;
use crate::collective::layout::MOST_DIRECT;
use crate::collective::parts::{Parts, Source};
use crate::collective::signature::Kind;
use crate::{Error, ErrorKind};

/// Which bytes of a rank's input go to whom.
#[derive(Clone, Copy)]
struct Plan<'a> {
    kind: Kind,
    root: usize,
    /// Cuts the input of a scatter or an all-to-all. It is absent on a rank that deals nothing.
    parts: Option<&'a Parts>,
    input: usize,
}

impl Plan<'_> {
    #[inline]
    fn part_for(&self, rank: usize) -> Range<usize> {
        match self.kind {
            Kind::Gather if rank != self.root => 0..0,
            Kind::Gather | Kind::AllGather => 0..self.input,
            _ => self.parts.map_or(0..0, |parts| parts.range(rank)),
        }
    }

    /// No slice is longer than `i64::MAX`.
    #[inline]
    fn entry(&self, rank: usize, me: usize, room: usize) -> i64 {
        self.part_for(rank).len() as i64 - if rank == me { room as i64 } else { 0 }
    }
}

impl<C: Comm> Call<'_, C> {
    /// Lays the parts for this rank side by side in `storage`, and returns how many elements each rank
    /// sent. `parts` has been checked.
    pub(in crate::collective) async fn run_stored(
        &mut self,
        input: &Source,
        parts: Option<&Parts>,
        storage: &mut Span,
    ) -> Vec<usize> {
        let (kind, root) = (self.signature.kind, self.signature.root.unwrap_or(0));
        let plan = Plan { kind, root, parts, input: input.len() };
        let mut lengths = match self.state.is_direct {
            true => self.store_directly(plan, input, storage).await,
            false => Box::pin(self.store_after_round(plan, input, storage)).await,
        };
        if kind == Kind::Gather && self.rank() != root {
            lengths.clear();
        }
        lengths.iter_mut().for_each(|len| *len /= self.signature.element.size);
        lengths
    }

    /// One message to each rank has this rank's row, then the part if that is short, and the digest.
    async fn store_directly(
        &mut self,
        plan: Plan<'_>,
        input: &Source,
        storage: &mut Span,
    ) -> Vec<usize> {
        let (me, size, digest) = (self.rank(), self.size(), self.digest().to_le_bytes());
        let (head, longest) = (size * COUNT, self.longest_dealt());
        let riding = |len: usize| if head + len <= longest { len } else { 0 };
        let (mut room, stride) = self.room_for(size, longest.max(head));
        let (slots, mut table) = (room.bytes(), [[0; MOST_DIRECT]; MOST_DIRECT]);
        (0..size).for_each(|rank| table[me][rank] = plan.entry(rank, me, storage.len()));
        let ours = &mut slots[me * stride..][..stride];
        copy_bytes(&mut ours[..head], bytes_of(&table[me][..size]));
        for to in (me + 1..size).chain(0..me) {
            let part = &input[plan.part_for(to)];
            let end = head + riding(part.len());
            copy_bytes(&mut ours[head..end], &part[..end - head]);
            ours[end..end + DIGEST].copy_from_slice(&digest);
            self.post(to, &ours[..end + DIGEST]);
        }

        let mut agrees = true;
        for from in (0..size).filter(|&from| from != me) {
            let slot = &mut slots[from * stride..][..stride];
            let len = self.collect_at_most(from, slot).await.unwrap_or(0);
            table[from][..size].copy_from_slice(elements_of(&slot[..head]));
            let stated = head + riding(table[from][me].max(0) as usize) + DIGEST;
            agrees &= len == stated && slot[..len].ends_with(&digest);
        }
        if !agrees && !self.has_failed() {
            Box::pin(self.find_disagreement()).await;
        }
        let Some(lengths) = self.judge(plan, |from, to| table[from][to], storage.len()) else {
            return Vec::new();
        };

        let mut start = 0;
        for (from, &len) in lengths.iter().enumerate() {
            let rode =
                if from == me { &input[plan.part_for(me)] } else { &slots[from * stride + head..] };
            copy_bytes(&mut storage[start..][..riding(len)], &rode[..riding(len)]);
            start += len;
        }
        let is_left = |len| riding(len) < len;
        if (0..size).any(|rank| is_left(lengths[rank]) || is_left(plan.part_for(rank).len())) {
            Box::pin(self.move_parts(plan, input, &lengths, storage, is_left)).await;
        }
        lengths
    }

    async fn store_after_round(
        &mut self,
        plan: Plan<'_>,
        input: &Source,
        storage: &mut Span,
    ) -> Vec<usize> {
        let Some(lengths) = self.learn_lengths(plan, storage.len()).await else {
            return Vec::new();
        };
        if plan.kind == Kind::AllGather {
            let parts = Parts::of_lengths(lengths.iter().copied());
            let rest = storage.split_off(parts.total());
            self.all_gather(&parts, input, storage).await;
            *storage = self.rejoin([mem::take(storage), rest]);
        } else {
            self.move_parts(plan, input, &lengths, storage, |len| len > 0).await;
        }
        lengths
    }

    /// Agrees, and returns the length of each rank's part for this one if every rank has room.
    async fn learn_lengths(&mut self, plan: Plan<'_>, room: usize) -> Option<Vec<usize>> {
        let (me, size) = (self.rank(), self.size());
        if matches!(plan.kind, Kind::Gather | Kind::AllGather) {
            // Two numbers give a whole row.
            let all = self.pool_numbers(&[plan.input as i64, room as i64]).await;
            let (len, room_at) = (|from: usize| all[2 * from], |to: usize| all[2 * to + 1]);
            let total = (0..size).map(len).fold(0, i64::saturating_add);
            let gathers = |to| plan.kind == Kind::AllGather || to == plan.root;
            let excess = |to| if gathers(to) { total.saturating_sub(room_at(to)) } else { 0 };
            self.check_room((0..size).map(|to| (to, excess(to))))?;
            return self.check_column(plan, |from| if gathers(me) { len(from) } else { 0 }, room);
        }
        let row: Vec<_> = (0..size).map(|rank| plan.entry(rank, me, room)).collect();
        if self.round_carries(Deal::to_all(Form::Whole, size * COUNT)) {
            let table = self.pool_numbers(&row).await;
            return self.judge(plan, |from, to| table[from * size + to], room);
        }
        // The table would grow with the square of the size, so each rank gets only its own column.
        let (row, mut column) = (Source::Shared(Span::from(row).into()), vec![0i64; size].into());
        self.agree().await.then_some(())?;
        self.all_to_all_in(&self.state.all, &self.one_each(COUNT), &row, &mut column).await;
        let column: Vec<i64> = column.into_vec();
        let excess = column.iter().copied().fold(0, i64::saturating_add);
        let mut worst = [excess.max(0).to_be_bytes(), (!(me as u64)).to_be_bytes()];
        let keep_greater = &mut |ours: &mut [u8], theirs: &[u8]| {
            if *theirs > *ours {
                ours.copy_from_slice(theirs);
            }
        };
        self.carry(worst.as_flattened_mut(), keep_greater).await;
        self.check_room([(!u64::from_be_bytes(worst[1]) as usize, i64::from_be_bytes(worst[0]))])?;
        self.check_column(plan, |from| column[from], room)
    }

    async fn pool_numbers(&mut self, own: &[i64]) -> Vec<i64> {
        let mut all = vec![0i64; own.len() * self.size()].into();
        self.pool(bytes_of(own), &mut all).await;
        all.into_vec()
    }

    /// Returns the lengths for this rank, if all ranks have room.
    #[inline]
    fn judge(
        &mut self,
        plan: Plan<'_>,
        table: impl Fn(usize, usize) -> i64,
        room: usize,
    ) -> Option<Vec<usize>> {
        let (me, size) = (self.rank(), self.size());
        let excess = |to| (0..size).map(|from| table(from, to)).fold(0, i64::saturating_add);
        self.check_room((0..size).map(|to| (to, excess(to))))?;
        self.check_column(plan, |from| table(from, me), room)
    }

    /// Takes ranks with the bytes that their storage lacks, as every rank does, and says whether to go on.
    #[inline]
    fn check_room(&mut self, excesses: impl IntoIterator<Item = (usize, i64)>) -> Option<()> {
        if let Some((rank, excess)) = excesses.into_iter().find(|&(_, excess)| excess > 0) {
            let count = excess as usize / self.signature.element.size;
            let text = format_args!(
                "rank {rank}'s storage is too short: its parts need {count} more elements. Nothing \
                 was written on any rank"
            );
            self.fail(Failure::Disagreement(Error::new(ErrorKind::ShortBuffer, text).about(rank)));
        }
        (!self.has_failed()).then_some(())
    }

    /// The lengths that peers have stated for this rank, unless a faulty one has made them impossible.
    #[inline]
    fn check_column(
        &mut self,
        plan: Plan<'_>,
        stated: impl Fn(usize) -> i64,
        room: usize,
    ) -> Option<Vec<usize>> {
        let me = self.rank();
        let len = |from| if from == me { plan.part_for(me).len() } else { stated(from) as usize };
        let lengths: Vec<_> = (0..self.size()).map(len).collect();
        let take = |room: usize, &len| room.checked_sub(len).filter(|_| self.is_whole(len));
        let are_possible = lengths.iter().try_fold(room, take).is_some();
        self.believes(are_possible).then_some(lengths)
    }

    /// Sends and receives the parts whose lengths `moves` accepts.
    async fn move_parts(
        &mut self,
        plan: Plan<'_>,
        input: &Source,
        lengths: &[usize],
        storage: &mut Span,
        moves: impl Fn(usize) -> bool,
    ) {
        let parts = Parts::of_lengths(lengths.iter().copied());
        let rest = storage.split_off(parts.total());
        let mut pieces = parts.cut(storage);
        let part_for = |to| Some(plan.part_for(to)).filter(|part| moves(part.len()));
        let own = &input[part_for(self.rank()).unwrap_or(0..0)];
        let send = |call: &mut Self, to| part_for(to).map(|part| call.send(to, input.slice(part)));
        let receive = |call: &mut Self, from, piece: &mut Span| {
            moves(piece.len()).then(|| call.receive(from, mem::take(piece)))
        };
        self.pairwise(&self.state.all, &mut pieces, own, send, receive).await;
        *storage = self.rejoin(pieces.into_iter().chain([rest]));
    }
}
