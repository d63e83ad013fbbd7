//! The rules of matching at one rank, written for plainness.
//!
//! - A message goes to the earliest receive that accepts it, and a receive takes the earliest message.
//! - A wrong type or a short buffer fails the receive, and leaves the message.
//! - A receive can be cancelled until it is matched. Dropping it puts its message back in its place.
//! - A receive whose message is withdrawn waits again in its place, unless a later receive has taken a
//!   message that it accepts. Then it fails.
//! - Waiting for a rank that has gone is an error. Receives from any rank report each loss once.
//! - Dropping such a receive unseen puts its loss back, unless it had matched a lost message.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use pinwire_engine::{Context, Envelope, Filter, PeerId, Target};

use super::ledger::LetterId;

/// Receives and messages are numbered in the order that they come.
pub(super) type Turn = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    Message(Turn),
    WrongType(Turn),
    TooShort(Turn),
    OverLimit(Turn),
    Withdrawn,
    Gone(PeerId),
    AllGone,
    Cancelled,
    Closed,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Message {
    pub(super) letter: LetterId,
    pub(super) source: PeerId,
    pub(super) envelope: Envelope,
    /// How a receive of its bytes ends. Absent while they are on their way.
    pub(super) fate: Option<Outcome>,
    pub(super) is_gift: bool,
}

#[derive(Clone, Copy, Debug)]
struct Receive {
    filter: Option<Filter>,
    target: Target,
    room: usize,
    stage: Stage,
    is_overtaken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Posted,
    Matched(Turn),
    Ended(Outcome),
}

#[derive(Debug, Default)]
pub(super) struct Model {
    pub(super) messages: Vec<Message>,
    pub(super) waiting: BTreeSet<Turn>,
    pub(super) is_leaving: bool,
    pub(super) departed: BTreeSet<PeerId>,
    /// Those of `departed` that said no goodbye.
    lost: BTreeSet<PeerId>,
    receives: Vec<Receive>,
    /// The other ranks, who are in every group.
    others: BTreeSet<PeerId>,
    unreported: BTreeMap<u64, VecDeque<PeerId>>,
    receive_limit: usize,
}

fn accepts(filter: Filter, message: &Message) -> bool {
    filter.context == message.envelope.context
        && filter.source.is_none_or(|source| source == message.source)
        && filter.tag.is_none_or(|tag| tag == message.envelope.tag)
}

impl Model {
    pub(super) fn new(others: BTreeSet<PeerId>, groups: &[Context], receive_limit: usize) -> Self {
        let unreported = groups.iter().map(|group| (group.0, VecDeque::new())).collect();
        Self { others, unreported, receive_limit, ..Self::default() }
    }

    /// How a receive has ended, if it has.
    pub(super) fn outcome(&self, receive: Turn) -> Option<Outcome> {
        match self.receives[receive].stage {
            Stage::Posted => None,
            Stage::Matched(message) => self.messages[message].fate,
            Stage::Ended(outcome) => Some(outcome),
        }
    }

    pub(super) fn is_posted(&self, receive: Turn) -> bool {
        self.receives[receive].stage == Stage::Posted
    }

    pub(super) fn is_matched(&self, message: Turn) -> bool {
        self.receives.iter().any(|receive| receive.stage == Stage::Matched(message))
    }

    pub(super) fn waits_for(&self, peer: PeerId) -> bool {
        self.posted().iter().any(|(_, filter)| filter.source.is_none_or(|source| source == peer))
    }

    pub(super) fn first_for(&self, filter: Filter) -> Option<Turn> {
        self.waiting.iter().copied().find(|&message| accepts(filter, &self.messages[message]))
    }

    pub(super) fn post(&mut self, filter: Filter, target: Target, room: usize) -> Turn {
        self.receives.push(Receive {
            filter: Some(filter),
            target,
            room,
            stage: Stage::Posted,
            is_overtaken: false,
        });
        self.seek(self.receives.len() - 1, filter);
        self.receives.len() - 1
    }

    /// Also says whether the receive took the message.
    pub(super) fn receive_claimed(
        &mut self,
        message: Turn,
        target: Target,
        room: usize,
    ) -> (Turn, bool) {
        self.receives.push(Receive {
            filter: None,
            target,
            room,
            stage: Stage::Posted,
            is_overtaken: false,
        });
        (self.receives.len() - 1, self.pair(message, self.receives.len() - 1))
    }

    /// Says whether it was in time.
    pub(super) fn cancel(&mut self, receive: Turn) -> bool {
        let in_time = self.is_posted(receive);
        if in_time {
            self.receives[receive].stage = Stage::Ended(Outcome::Cancelled);
        }
        in_time
    }

    pub(super) fn abandon(&mut self, receive: Turn) {
        let (outcome, Receive { filter, target, stage, .. }) =
            (self.outcome(receive), self.receives[receive]);
        self.receives[receive].stage = Stage::Ended(Outcome::Cancelled);
        match (stage, outcome) {
            (Stage::Matched(message), None | Some(Outcome::Message(_))) => {
                self.messages[message].is_gift = false;
                self.offer(message);
            }
            (_, Some(Outcome::Message(message))) if matches!(target, Target::Claim) => {
                self.offer(message)
            }
            (Stage::Ended(Outcome::Gone(peer)), _) if self.lost.contains(&peer) => {
                if let Some(Filter { context, source: None, .. }) = filter {
                    self.unreported.entry(context.0).or_default().push_front(peer);
                    self.fail_the_hopeless();
                }
            }
            _ => {}
        }
    }

    /// Takes a message that has arrived or is put back.
    pub(super) fn offer(&mut self, message: Turn) {
        if self.is_leaving || self.messages[message].fate == Some(Outcome::Withdrawn) {
            return;
        }
        for (receive, filter) in self.posted() {
            if accepts(filter, &self.messages[message]) && self.pair(message, receive) {
                return;
            }
        }
        self.waiting.insert(message);
    }

    pub(super) fn withdraw(&mut self, message: Turn) {
        self.messages[message].fate = Some(Outcome::Withdrawn);
        self.waiting.remove(&message);
        let holder =
            self.receives.iter().position(|receive| receive.stage == Stage::Matched(message));
        let holder = holder.filter(|&turn| !self.receives[turn].is_overtaken);
        if let Some((receive, Some(filter))) = holder.map(|turn| (turn, self.receives[turn].filter))
        {
            self.receives[receive].stage = Stage::Posted;
            self.seek(receive, filter);
        }
    }

    /// No more messages will come from `peer`. Unless it said goodbye, that is a loss.
    pub(super) fn depart(&mut self, peer: PeerId, is_loss: bool) {
        if !self.departed.insert(peer) {
            return;
        }
        self.lost.extend(is_loss.then_some(peer));
        if is_loss && self.others.contains(&peer) {
            self.unreported.values_mut().for_each(|losses| losses.push_back(peer));
        }
        self.fail_the_hopeless();
    }

    /// No more bytes will come from `peer`.
    pub(super) fn disconnect(&mut self, peer: PeerId) {
        self.depart(peer, true);
        for message in self.messages.iter_mut().filter(|message| message.source == peer) {
            message.fate.get_or_insert(Outcome::Gone(peer));
        }
    }

    pub(super) fn leave(&mut self) {
        self.is_leaving = true;
        self.waiting.clear();
        self.fail_the_hopeless();
    }

    fn posted(&self) -> Vec<(Turn, Filter)> {
        let posted = (0..self.receives.len()).filter(|&receive| self.is_posted(receive));
        posted.filter_map(|receive| Some((receive, self.receives[receive].filter?))).collect()
    }

    fn seek(&mut self, receive: Turn, filter: Filter) {
        if let Some(message) = self.first_for(filter) {
            self.pair(message, receive);
        } else {
            self.fail_if_hopeless(receive, filter);
        }
    }

    fn fail_the_hopeless(&mut self) {
        self.posted()
            .into_iter()
            .for_each(|(receive, filter)| self.fail_if_hopeless(receive, filter));
    }

    fn fail_if_hopeless(&mut self, receive: Turn, filter: Filter) {
        let failure = match filter.source {
            _ if self.is_leaving => Some(Outcome::Closed),
            Some(source) => self.departed.contains(&source).then_some(Outcome::Gone(source)),
            None => {
                let loss = self.unreported.get_mut(&filter.context.0).and_then(VecDeque::pop_front);
                let is_alone = self.others.is_subset(&self.departed);
                loss.map(Outcome::Gone).or(is_alone.then_some(Outcome::AllGone))
            }
        };
        self.receives[receive].stage = failure.map_or(Stage::Posted, Stage::Ended);
    }

    /// Says whether the receive took the message.
    fn pair(&mut self, turn: Turn, receive: Turn) -> bool {
        let Receive { target, room, .. } = self.receives[receive];
        let Message { envelope, fate, is_gift, .. } = self.messages[turn];
        let is_lost = !matches!(fate, None | Some(Outcome::Message(_)));
        let is_over_limit = envelope.len > self.receive_limit;
        let refusal = |outcome: fn(Turn) -> Outcome| (Stage::Ended(outcome(turn)), false);
        let (stage, takes) = match target {
            Target::Probe => (Stage::Ended(Outcome::Message(turn)), false),
            Target::Claim => (Stage::Ended(Outcome::Message(turn)), true),
            _ if is_lost => (Stage::Matched(turn), true),
            Target::Given(element) | Target::Heap(element) | Target::Pool(element)
                if element.fingerprint != envelope.fingerprint =>
            {
                refusal(Outcome::WrongType)
            }
            Target::Given(_) if envelope.len > room => refusal(Outcome::TooShort),
            Target::Heap(_) if is_over_limit => refusal(Outcome::OverLimit),
            Target::Pool(_) if is_over_limit && !is_gift => refusal(Outcome::OverLimit),
            _ => (Stage::Matched(turn), true),
        };
        self.receives[receive].stage = stage;
        self.receives[receive].is_overtaken = false;
        if takes {
            for earlier in &mut self.receives[..receive] {
                earlier.is_overtaken |=
                    earlier.filter.is_some_and(|it| accepts(it, &self.messages[turn]));
            }
            self.waiting.remove(&turn);
        }
        takes
    }
}
