//! Finds out whether every rank has room, and how long this rank's parts are.

use pinwire_memory::{Span, bytes_of};

use super::{COUNT, Plan};
use crate::collective::call::{Call, Comm};
use crate::collective::deal::{Deal, Form};
use crate::collective::failure::Failure;
use crate::collective::parts::Source;
use crate::collective::signature::Kind;
use crate::{Error, ErrorKind};

impl<C: Comm> Call<'_, C> {
    /// Agrees, in a group whose round is not direct, and then is as [`Call::judge`].
    pub(super) async fn learn_lengths(
        &mut self,
        plan: &Plan<'_>,
        room: usize,
        lengths: &mut Vec<usize>,
    ) -> Option<()> {
        let (me, size) = (self.rank(), self.size());
        if matches!(plan.kind, Kind::Gather | Kind::AllGather) {
            // Two numbers give a whole row.
            let all = self.pool_numbers(&[plan.input as i64, room as i64]).await;
            let (len, room_at) = (|from: usize| all[2 * from], |to: usize| all[2 * to + 1]);
            let total = (0..size).map(len).fold(0, i64::saturating_add);
            let gathers = |to| plan.kind == Kind::AllGather || to == plan.root;
            let excess = |to| if gathers(to) { total.saturating_sub(room_at(to)) } else { 0 };
            self.check_room((0..size).map(|to| (to, excess(to))))?;
            return self.check_column(
                plan,
                |from| if gathers(me) { len(from) } else { 0 },
                room,
                lengths,
            );
        }
        let row: Vec<_> = (0..size).map(|rank| plan.entry(rank, me, room)).collect();
        if self.round_carries(Deal::to_all(Form::Whole, size * COUNT)) {
            let table = self.pool_numbers(&row).await;
            return self.judge(plan, |from, to| table[from * size + to], room, lengths);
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
        self.check_column(plan, |from| column[from], room, lengths)
    }

    /// Fills `lengths` with those of the parts for this rank, or else fails the call.
    #[inline(always)]
    pub(super) fn judge(
        &mut self,
        plan: &Plan<'_>,
        table: impl Fn(usize, usize) -> i64,
        room: usize,
        lengths: &mut Vec<usize>,
    ) -> Option<()> {
        let (me, size) = (self.rank(), self.size());
        let excess = |to| (0..size).map(|from| table(from, to)).fold(0, i64::saturating_add);
        self.check_room((0..size).map(|to| (to, excess(to))))?;
        self.check_column(plan, |from| table(from, me), room, lengths)
    }

    async fn pool_numbers(&mut self, own: &[i64]) -> Vec<i64> {
        let mut all = vec![0i64; own.len() * self.size()].into();
        self.pool(bytes_of(own), &mut all).await;
        all.into_vec()
    }

    /// Takes ranks with the bytes that their storage lacks, as every rank does.
    #[inline(always)]
    fn check_room(&mut self, excesses: impl IntoIterator<Item = (usize, i64)>) -> Option<()> {
        if let Some((rank, excess)) = excesses.into_iter().find(|&(_, excess)| excess > 0) {
            self.lack_room(rank, excess as usize / self.signature.element.size);
        }
        (!self.has_failed()).then_some(())
    }

    #[cold]
    fn lack_room(&mut self, rank: usize, count: usize) {
        let text = format_args!(
            "rank {rank}'s storage is too short: its parts need {count} more elements. Nothing was \
             written on any rank"
        );
        self.fail(Failure::Disagreement(Error::new(ErrorKind::ShortBuffer, text).about(rank)));
    }

    /// A faulty peer may have stated an impossible length.
    #[inline(always)]
    fn check_column(
        &mut self,
        plan: &Plan<'_>,
        stated: impl Fn(usize) -> i64,
        room: usize,
        lengths: &mut Vec<usize>,
    ) -> Option<()> {
        let (me, mut room) = (self.rank(), Some(room));
        for from in 0..self.size() {
            let len = if from == me { plan.part_for(me).len() } else { stated(from) as usize };
            room = room.and_then(|room| room.checked_sub(len)).filter(|_| self.is_whole(len));
            lengths.push(len);
        }
        self.believes(room.is_some()).then_some(())
    }
}
