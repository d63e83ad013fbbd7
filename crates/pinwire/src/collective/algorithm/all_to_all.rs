//! All-to-all. Short parts go by way of the hosts' leaders and by Bruck's algorithm, and long ones
//! straight from each rank to each.

use std::mem;

use pinwire_memory::Span;

use crate::collective::call::{Call, Comm};
use crate::collective::layout::{Layout, Team, powers_below};
use crate::collective::parts::{Few, Parts, Source};
use crate::collective::transfer::{Receiving, Sending};

/// How many ranks are sent to at once. More would only crowd the links.
const AT_ONCE: usize = 8;

impl<C: Comm> Call<'_, C> {
    pub(super) async fn all_to_all(&mut self, outgoing: &Source, incoming: &mut Span) {
        let (len, layout) = (self.signature.part(), self.state.layout(true));
        if self.state.tuning.forwards(len, self.size()) && layout.has_two_levels() {
            self.all_to_all_by_leaders(layout, outgoing, incoming).await;
        } else {
            self.all_to_all_in(&self.state.all, &self.one_each(len), outgoing, incoming).await;
        }
    }

    /// A leader has a table with a row for each rank of its host, and a column for each of the group.
    async fn all_to_all_by_leaders(
        &mut self,
        layout: &Layout,
        outgoing: &[u8],
        incoming: &mut [u8],
    ) {
        let (len, rows) = (self.signature.part(), layout.on_host(&self.one_each(outgoing.len())));
        let cell = |row: usize, column: usize| {
            let start = rows.start(row) + column * len;
            start..start + len
        };
        let mut table = self.gather_by_tree(&layout.host, 0, &rows, outgoing).await;
        if let Some((leaders, _)) = layout.leaders(0) {
            // What one host has for another is ordered by receiver, and then by sender.
            let blocks = layout.by_host(&self.one_each(rows.count() * len));
            let (mut leaving, mut arrived) = (Vec::new(), self.scratch(table.len()));
            for &to in layout.hosts.iter().flatten() {
                (0..rows.count()).for_each(|row| leaving.extend_from_slice(&table[cell(row, to)]));
            }
            let leaving = Source::Shared(Span::from(leaving).into());
            self.all_to_all_in(&leaders, &blocks, &leaving, &mut arrived).await;
            let mut parts = arrived.chunks(len);
            for host in &layout.hosts {
                for row in 0..rows.count() {
                    for (&from, part) in host.iter().zip(&mut parts) {
                        table[cell(row, from)].copy_from_slice(part);
                    }
                }
            }
        }
        self.scatter_by_tree(&layout.host, 0, &rows, table, incoming).await;
    }

    /// `parts` cuts both buffers, into one for each member.
    pub(super) async fn all_to_all_in(
        &mut self,
        team: &Team,
        parts: &Parts,
        outgoing: &Source,
        incoming: &mut Span,
    ) {
        // Leaders' parts are equal on all of them or on none, so all take the same way.
        if parts.are_equal() && self.state.tuning.forwards(parts.range(0).len(), team.size()) {
            return self.all_to_all_by_bruck(team, parts, outgoing, incoming).await;
        }
        let mut pieces = parts.cut(incoming);
        let send = |call: &mut Self, to: usize| {
            Some(call.send(team.ranks[to], outgoing.slice(parts.range(to))))
        };
        self.pairwise(team, &mut pieces, &outgoing[parts.range(team.me)], send, Self::fill).await;
        *incoming = self.rejoin(pieces);
    }

    /// `send` is given an index in the team and `receive` a rank, and either may skip it. `own` is copied to the start of this
    /// rank's piece while the first messages travel.
    pub(super) async fn pairwise(
        &mut self,
        team: &Team,
        incoming: &mut [Span],
        own: &[u8],
        mut send: impl FnMut(&mut Self, usize) -> Option<Sending>,
        receive: impl Fn(&mut Self, usize, &mut Span) -> Option<Receiving>,
    ) {
        for first in (1..team.size().max(2)).step_by(AT_ONCE) {
            let distances = first..team.size().min(first + AT_ONCE);
            let arriving: Few<_> = (distances.clone().map(|distance| team.before(distance)))
                .filter_map(|from| {
                    Some((from, receive(self, team.ranks[from], &mut incoming[from])?))
                })
                .collect();
            let leaving: Few<_> =
                distances.filter_map(|distance| send(self, team.after(distance))).collect();
            if first == 1 {
                self.copy(&mut incoming[team.me][..own.len()], own).await;
            }
            for (from, receiving) in arriving {
                incoming[from] = self.received(receiving).await;
            }
            for sending in leaving {
                self.sent(sending).await;
            }
        }
    }

    /// The usual receive of [`Call::pairwise`].
    pub(super) fn fill(&mut self, from: usize, piece: &mut Span) -> Option<Receiving> {
        Some(self.receive(from, mem::take(piece)))
    }

    /// A part that has `d` places to go moves once for each bit of `d`.
    async fn all_to_all_by_bruck(
        &mut self,
        team: &Team,
        parts: &Parts,
        outgoing: &[u8],
        incoming: &mut [u8],
    ) {
        let mut held = outgoing.to_vec();
        held.rotate_left(parts.start(team.me));
        for bit in powers_below(team.size()) {
            let moving = || (0..team.size()).filter(move |d| d & bit != 0).map(|d| parts.range(d));
            let packed = moving().map(|part| &held[part]).collect::<Vec<_>>().concat();
            let mut pieces = [self.scratch(packed.len()), packed.into()];
            let (to, from) = (team.ranks[team.after(bit)], team.ranks[team.before(bit)]);
            self.shift(&mut pieces, Some((to, 1)), Some((from, 0))).await;
            for (part, arrived) in moving().zip(pieces[0].chunks(parts.range(0).len())) {
                held[part].copy_from_slice(arrived);
            }
        }
        for distance in (0..team.size()).filter(|_| !self.has_failed()) {
            incoming[parts.range(team.before(distance))]
                .copy_from_slice(&held[parts.range(distance)]);
        }
    }
}
