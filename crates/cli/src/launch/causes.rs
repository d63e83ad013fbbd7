//! Puts a job's failures in the order of cause and effect.
//!
//! The rank that fails first is often the last to exit, since it unwinds and prints while the others
//! are already failing. So each rank reports before it ends its links, and names the ranks that it
//! knows to have failed, which covers one that was killed and could not report.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::process::ExitStatus;

use pinwire_bootstrap::Event;

pub(super) struct Causes {
    ranks: BTreeMap<u32, Rank>,
    /// Ranks that have begun to end and are yet to be judged, the earliest first.
    order: VecDeque<u32>,
}

#[derive(Default)]
struct Rank {
    /// How often it has called `init`.
    joins: u32,
    is_joining: bool,
    /// Whether it is in the order, or has been judged.
    is_placed: bool,
    status: Option<ExitStatus>,
}

/// A rank that waits in `init` for one that has ended.
pub(super) struct Stranded {
    pub(super) waiter: u32,
    pub(super) absentee: u32,
    pub(super) status: ExitStatus,
    /// Whether the absentee took part in an earlier job.
    pub(super) had_joined: bool,
}

impl Causes {
    pub(super) fn new(ranks: Range<u32>) -> Self {
        Self { ranks: ranks.map(|rank| (rank, Rank::default())).collect(), order: VecDeque::new() }
    }

    pub(super) fn hear(&mut self, number: u32, event: Event) {
        let Some(rank) = self.ranks.get_mut(&number).filter(|rank| rank.status.is_none()) else {
            return;
        };
        match event {
            Event::Joining => {
                (rank.joins, rank.is_joining) = (rank.joins.saturating_add(1), true);
                self.unplace(number);
            }
            Event::DoneJoining => rank.is_joining = false,
            Event::Ending(causes) => {
                causes
                    .into_iter()
                    .filter(|&cause| cause != number)
                    .for_each(|cause| self.place(cause));
                self.place(number);
            }
            Event::LetDown(cause) => {
                self.unplace(number);
                self.place(cause);
                self.place(number);
            }
        }
    }

    pub(super) fn exited(&mut self, number: u32, status: ExitStatus) {
        self.ranks.entry(number).or_default().status = Some(status);
        self.place(number);
    }

    /// Takes the failures that no running rank can have caused, or all of them.
    pub(super) fn take_failures(&mut self, all: bool) -> Vec<(u32, ExitStatus)> {
        let (mut failures, mut is_held) = (Vec::new(), false);
        self.order.retain(|number| {
            let status = self.ranks[number].status.filter(|_| all || !is_held);
            is_held |= status.is_none();
            failures
                .extend(status.filter(|status| !status.success()).map(|status| (*number, status)));
            status.is_none()
        });
        failures
    }

    /// Whether a failure waits for the status of a rank that began to end before it.
    pub(super) fn holds_a_failure(&self) -> bool {
        let mut statuses = self.order.iter().filter_map(|number| self.ranks[number].status);
        statuses.any(|status| !status.success())
    }

    pub(super) fn stranded(&self) -> Option<Stranded> {
        let ended = self
            .ranks
            .iter()
            .filter_map(|(&number, rank)| Some((number, rank.joins, rank.status?)));
        let (absentee, joins, status) = ended.min_by_key(|&(_, joins, _)| joins)?;
        let waits = |rank: &Rank| rank.is_joining && rank.status.is_none() && rank.joins > joins;
        let (&waiter, _) = self.ranks.iter().find(|(_, rank)| waits(rank))?;
        Some(Stranded { waiter, absentee, status, had_joined: joins > 0 })
    }

    /// Only the first sign of a rank's end counts. A rank of another host is not ours to judge.
    fn place(&mut self, number: u32) {
        if let Some(rank) = self.ranks.get_mut(&number).filter(|rank| !rank.is_placed) {
            rank.is_placed = true;
            self.order.push_back(number);
        }
    }

    fn unplace(&mut self, number: u32) {
        self.ranks.entry(number).or_default().is_placed = false;
        self.order.retain(|&placed| placed != number);
    }
}
