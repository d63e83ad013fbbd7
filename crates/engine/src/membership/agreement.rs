//! How the survivors of a group agree on who they are.
//!
//! This is single-decree Paxos whose ballot is the leader's rank. Each member follows the lowest
//! rank that it has not lost, so its ballot only rises. The leader gathers reports, proposes the
//! latest plan that anyone recalls or else a new one, gathers acceptances, and decides. It waits for
//! every member that it has not lost, and they must be a quorum: a strict majority, or all but ranks
//! whose exit is certain. Members may therefore differ about who is lost, and still never decide
//! differently.
//!
//! A member that has finished goes on answering calls, so none waits for one that has returned. It
//! stops once the leader says that all have learned the plan.

use std::collections::BTreeSet;
use std::mem;

use crate::wire::Word;

/// What the survivors agreed on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The old ranks that the new group leaves out.
    pub missing: BTreeSet<usize>,
    /// How many of the old group's collectives every survivor completed.
    pub completed: u64,
}

/// How an agreement ended for one member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// This plan holds. It may leave out the member itself.
    Agreed(Plan),
    /// Too few were in reach, while these ranks may still be running.
    Outnumbered(Vec<usize>),
}

/// What one member knows of another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    #[default]
    Present,
    /// Its link has ended, or it has closed the group. An exit does that, but so does a peer that has
    /// gone on without this one.
    Unexplained,
    /// It cannot be reached, and may be running.
    Unreachable,
    /// It will take no further part, anywhere.
    Out,
}

#[derive(Debug, Default)]
struct Member {
    standing: Standing,
    has_called: bool,
    has_resigned: bool,
    has_accepted: bool,
    has_learned: bool,
    report: Option<u64>,
    /// The first part of the plan that it is sending.
    missing: BTreeSet<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Agreement {
    me: usize,
    members: Vec<Member>,
    /// The last leader that was called, and the last that was sent a report.
    called: Option<usize>,
    reported: Option<usize>,
    /// The plan of the highest leader that this member has heard of, with that leader.
    accepted: Option<(u64, Plan)>,
    has_proposed: bool,
    lacks_quorum: bool,
    verdict: Option<Verdict>,
    is_known_to_all: bool,
    outbox: Vec<(usize, Word)>,
}

impl Agreement {
    pub(super) fn new(me: usize, size: usize) -> Self {
        Self { me, members: (0..size).map(|_| Member::default()).collect(), ..Self::default() }
    }

    pub(super) fn verdict(&self) -> Option<&Verdict> {
        self.verdict.as_ref()
    }

    pub(super) fn lacks_quorum(&self) -> bool {
        self.lacks_quorum
    }

    /// Whether any member may still need an answer from this one.
    pub(super) fn is_needed(&self) -> bool {
        !self.is_known_to_all && !self.others().is_empty()
    }

    /// The words to send, each with the rank that it is for.
    pub(super) fn take_words(&mut self) -> Vec<(usize, Word)> {
        mem::take(&mut self.outbox)
    }

    /// Returns `false` if this member has entered before.
    pub(super) fn enter(&mut self, completed: u64) -> bool {
        let report = &mut self.members[self.me].report;
        let is_first = report.is_none();
        report.get_or_insert(completed);
        is_first
    }

    pub(super) fn lose(&mut self, rank: usize, standing: Standing) {
        if rank != self.me {
            self.members[rank].standing = self.members[rank].standing.max(standing);
        }
    }

    pub(super) fn hear(&mut self, from: usize, word: Word) {
        let (size, is_leader) = (self.members.len(), from == self.leader());
        let member = &mut self.members[from];
        // A former leader is lost, so this also keeps the promise made to a later one.
        if member.standing != Standing::Present || from == self.me {
            return;
        }
        let mut plan = |completed| Plan { missing: mem::take(&mut member.missing), completed };
        match word {
            Word::Resign => (member.standing, member.has_resigned) = (Standing::Out, true),
            Word::Closed if self.verdict.is_none() => member.standing = Standing::Unexplained,
            Word::Call if self.verdict.is_some() => self.answer(from),
            Word::Learned => member.has_learned = true,
            Word::Forget => self.is_known_to_all = self.verdict.is_some(),
            _ if self.verdict.is_some() => {}
            Word::Call => member.has_called = true,
            Word::Missing(rank) => {
                member.missing.extend(usize::try_from(rank).ok().filter(|&rank| rank < size));
            }
            Word::Recall(completed, leader) => {
                let plan = plan(completed);
                self.recall(leader, plan);
            }
            Word::Report(completed) => member.report = Some(completed),
            Word::Propose(completed) if is_leader => {
                let plan = plan(completed);
                self.recall(from as u64, plan);
                self.outbox.push((from, Word::Accept));
            }
            Word::Propose(_) | Word::Closed => {}
            Word::Accept => member.has_accepted = true,
            Word::Decided(completed) => {
                let plan = plan(completed);
                self.finish(Verdict::Agreed(plan));
                self.outbox.push((from, Word::Learned));
            }
        }
    }

    /// Takes whatever steps have become possible.
    pub(super) fn advance(&mut self) {
        if self.verdict.is_some() {
            return self.release_if_all_know();
        }
        let leader = self.leader();
        if self.called.replace(leader) != Some(leader) {
            let callees = if leader == self.me { self.others() } else { vec![leader] };
            self.outbox.extend(callees.into_iter().map(|rank| (rank, Word::Call)));
        }
        let Some(completed) = self.members[self.me].report else { return };
        if leader == self.me {
            self.lead();
        } else if self.reported.replace(leader) != Some(leader) {
            if let Some((proposer, plan)) = self.accepted.clone() {
                self.send(leader, &plan, |completed| Word::Recall(completed, proposer));
            }
            self.outbox.push((leader, Word::Report(completed)));
        }
    }

    /// Ends this member's part, unless it has ended.
    pub(super) fn resign(&mut self) {
        if self.verdict.is_none() {
            self.finish(Verdict::Outnumbered(self.doubtful().collect()));
        }
    }

    /// Ranks that the agreed plan counts on, but that gave up before they heard of it.
    pub(super) fn deserters(&self) -> Vec<usize> {
        let Some(Verdict::Agreed(plan)) = &self.verdict else { return Vec::new() };
        let resigned = (0..self.members.len()).filter(|&rank| self.members[rank].has_resigned);
        resigned.filter(|rank| !plan.missing.contains(rank)).collect()
    }

    /// The members that this one has not lost.
    fn others(&self) -> Vec<usize> {
        (0..self.members.len()).filter(|&rank| rank != self.me && self.is_present(rank)).collect()
    }

    fn release_if_all_know(&mut self) {
        let Some(Verdict::Agreed(plan)) = &self.verdict else { return };
        let all_know = self.members.iter().enumerate().all(|(rank, member)| {
            let has_exited = member.standing == Standing::Out && !member.has_resigned;
            let is_left_out = plan.missing.contains(&rank) && member.standing != Standing::Present;
            rank == self.me || member.has_learned || has_exited || is_left_out
        });
        if all_know && !mem::replace(&mut self.is_known_to_all, true) {
            self.outbox.extend(self.others().into_iter().map(|rank| (rank, Word::Forget)));
        }
    }

    fn lead(&mut self) {
        let others = self.others();
        let all = |test: fn(&Member) -> bool| others.iter().all(|&rank| test(&self.members[rank]));
        let (have_reported, have_accepted) =
            (all(|member| member.report.is_some()), all(|member| member.has_accepted));
        if !have_reported {
            return;
        }
        let is_majority = 2 * (others.len() + 1) > self.members.len();
        self.lacks_quorum = !is_majority && self.doubtful().next().is_some();
        if self.lacks_quorum {
            // Word of an exit may yet come for a rank whose link merely ended.
            if self.members.iter().any(|member| member.standing == Standing::Unreachable) {
                self.resign();
            }
            return;
        }
        let plan = self.accepted.take().map_or_else(|| self.new_plan(), |(_, plan)| plan);
        if !mem::replace(&mut self.has_proposed, true) {
            others.iter().for_each(|&rank| self.send(rank, &plan, Word::Propose));
        }
        match have_accepted {
            true => self.finish(Verdict::Agreed(plan)),
            false => self.accepted = Some((self.me as u64, plan)),
        }
    }

    fn new_plan(&self) -> Plan {
        let (present, missing): (BTreeSet<_>, _) =
            (0..self.members.len()).partition(|&rank| self.is_present(rank));
        let reports = present.into_iter().filter_map(|rank| self.members[rank].report);
        Plan { missing, completed: reports.min().unwrap_or(0) }
    }

    fn recall(&mut self, leader: u64, plan: Plan) {
        if self.accepted.as_ref().is_none_or(|(latest, _)| *latest < leader) {
            self.accepted = Some((leader, plan));
        }
    }

    fn finish(&mut self, verdict: Verdict) {
        // A plan may count on a member that resigns, so those that never called must hear too.
        let tells_all = matches!(verdict, Verdict::Outnumbered(_)) && self.leader() == self.me;
        (self.verdict, self.lacks_quorum) = (Some(verdict), false);
        for rank in self.others() {
            if tells_all || self.members[rank].has_called {
                self.answer(rank);
            }
        }
    }

    fn answer(&mut self, to: usize) {
        match self.verdict.clone() {
            Some(Verdict::Agreed(plan)) => self.send(to, &plan, Word::Decided),
            _ => self.outbox.push((to, Word::Resign)),
        }
    }

    fn send(&mut self, to: usize, plan: &Plan, word: impl Fn(u64) -> Word) {
        self.outbox.extend(plan.missing.iter().map(|&rank| (to, Word::Missing(rank as u64))));
        self.outbox.push((to, word(plan.completed)));
    }

    fn leader(&self) -> usize {
        (0..self.me).find(|&rank| self.is_present(rank)).unwrap_or(self.me)
    }

    fn is_present(&self, rank: usize) -> bool {
        self.members[rank].standing == Standing::Present
    }

    /// The lost members that may still be running.
    fn doubtful(&self) -> impl Iterator<Item = usize> {
        let is_doubtful = |standing| !matches!(standing, Standing::Present | Standing::Out);
        (0..self.members.len()).filter(move |&rank| is_doubtful(self.members[rank].standing))
    }
}
