//! Chooses how streams cross between two ranks, by what whole transfers take.
//!
//! The best way depends on the cores, the kernel, the size, and whether the bytes were just written. So
//! the receiver times each stream, keeps the cost of each method for each class of size, and tells the
//! sender the cheapest. Now and then it asks for another, less often the worse that one was.
//!
//! A method can win when both directions use it and lose when only one does. So a rank that puts a method
//! on trial uses it for its own streams too.
//!
//! Where ranks share cores, a transfer's time is mostly a wait for one, and tells nothing. Streams are
//! then staged, which alone lets a sender go on without its receiver.

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};

use crate::cells::Cells;

/// Class `c` has the lengths from `2^(c + SMALLEST)`, and the last has all the rest.
const SMALLEST: u32 = 11;
const CLASSES: usize = 16;
/// Below this the system call costs more than it saves.
const SHORTEST_OFFER: usize = 16 << 10;
/// A cost is the least of so many transfers in a row. The first finds the caches as another left them.
const TRIAL: usize = 3;
/// Trials take about one part in this many of the time.
const TRIALS_SHARE: u64 = 100;
/// How many transfers pass between trials. After a change they start at the first, and grow.
const FIRST_PAUSE: u64 = 32;
const PAUSES: std::ops::RangeInclusive<u64> = 64..=1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Method {
    /// Staging, through the caches. It wins between cores that share one.
    #[default]
    Cached,
    /// Staging, through main memory, which is nearer than a far core's cache.
    Uncached,
    /// One copy, by the kernel. It wins for bytes that the receiver's cache still has.
    Kernel,
}

const METHODS: [Method; 3] = [Method::Cached, Method::Uncached, Method::Kernel];

/// A method, and how to stage if it is the kernel's and fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Plan(u32);

impl Plan {
    const BITS: usize = 2;

    fn new(method: Method, staging: Method) -> Self {
        let staging = if method == Method::Kernel { staging } else { method };
        Self(u32::from(method == Method::Kernel) << 1 | u32::from(staging == Method::Uncached))
    }

    pub(crate) fn offers(self) -> bool {
        self.0 & 2 != 0
    }

    pub(crate) fn bypasses_cache(self) -> bool {
        self.0 & 1 != 0
    }

    fn method(self) -> Method {
        METHODS[(self.0 as usize & 3).min(2)]
    }
}

/// What the last record of a stream says of it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Transfer {
    /// By [`now`](crate::clock::now).
    pub(crate) started: u64,
    /// It saturates.
    pub(crate) len: u32,
    pub(crate) plan: Plan,
}

/// One link's choices.
#[derive(Debug)]
pub(crate) struct Chooser {
    /// The plan for each class. Relaxed: any value works.
    ours: Cells<8>,
    peers: Cells<8>,
    classes: Box<[Option<Class>; CLASSES]>,
    last_end: u64,
}

impl Chooser {
    /// This rank writes `ours`, and the peer `peers`.
    pub(crate) fn new(ours: Cells<8>, peers: Cells<8>) -> Self {
        Self { ours, peers, classes: Box::default(), last_end: 0 }
    }

    /// Begins a stream to the peer.
    pub(crate) fn begin(&mut self, len: usize, now: u64) -> Transfer {
        let index = class_of(len);
        let asked = Plan((self.peers.word(0).load(Relaxed) >> (index * Plan::BITS)) as u32 & 3);
        let plan = self.classes[index].as_mut().and_then(Class::join_trial).unwrap_or(asked);
        Transfer { started: now, len: len.try_into().unwrap_or(u32::MAX), plan }
    }

    /// Learns from a stream that has come from the peer.
    pub(crate) fn learn(&mut self, transfer: Transfer, now: u64) {
        // Time that it spent behind an earlier stream is not its own.
        let started = transfer.started.max(std::mem::replace(&mut self.last_end, now));
        let cost =
            now.saturating_sub(started).saturating_mul(1 << 10) / u64::from(transfer.len | 1);
        let index = class_of(transfer.len as usize);
        let mut class = self.classes[index].take().unwrap_or_else(|| self.guess(index));
        // Its first costs change the guesses for other classes too.
        let before = (class.observed > 0).then_some((class.plan, class.costs.contains(&0)));
        class.observe(transfer.plan.method(), cost.max(1), index >= class_of(SHORTEST_OFFER));
        let has_changed = before != Some((class.plan, class.costs.contains(&0)));
        self.classes[index] = Some(class);
        if has_changed {
            self.publish();
        }
    }

    fn publish(&self) {
        let plan = |index: usize| match &self.classes[index] {
            Some(class) => class.plan,
            None => self.guess(index).plan,
        };
        let word = (0..CLASSES).map(|index| u64::from(plan(index).0) << (index * Plan::BITS)).sum();
        self.ours.word(0).store(word, Relaxed);
    }

    /// A class that has had no stream starts from what the nearest has found.
    fn guess(&self, index: usize) -> Class {
        let known = (0..).zip(&*self.classes).filter_map(|(at, class)| Some((at, class.as_ref()?)));
        let nearest = known.min_by_key(|(at, _): &(usize, _)| at.abs_diff(index));
        let mut class = Class::default();
        class.costs = nearest.map_or(class.costs, |(_, nearest)| nearest.costs);
        let staging = class.cheapest(&METHODS[..2]);
        let may_offer = index >= class_of(SHORTEST_OFFER) && class.costs[2] > 0;
        class.plan = Plan::new(class.cheapest(&METHODS[..2 + usize::from(may_offer)]), staging);
        class
    }
}

fn class_of(len: usize) -> usize {
    ((len | 1).ilog2().saturating_sub(SMALLEST) as usize).min(CLASSES - 1)
}

#[derive(Clone, Debug, Default)]
struct Class {
    /// For each method, the nanoseconds of a KiB, or zero until it has been tried.
    costs: [u64; 3],
    /// For each, what `observed` was when its cost was last taken.
    timed_at: [u64; 3],
    /// For each, how often it has lost a trial since the best method changed.
    losses: [u32; 3],
    observed: u64,
    /// The latest transfers, if they had one method.
    recent: [u64; TRIAL],
    run: (Method, usize),
    best: Method,
    plan: Plan,
    /// How many more of this rank's own streams follow a plan that is on trial.
    joins_left: usize,
}

impl Class {
    fn observe(&mut self, method: Method, cost: u64, may_offer: bool) {
        self.observed += 1;
        self.run = (method, if self.run.0 == method { self.run.1 + 1 } else { 1 });
        self.recent[self.run.1 % TRIAL] = cost;
        if self.run.1 >= TRIAL {
            self.costs[method as usize] = self.recent.into_iter().min().unwrap_or(cost);
            self.timed_at[method as usize] = self.observed;
            self.losses[method as usize] += u32::from(self.run.1 == TRIAL);
        }
        let methods = &METHODS[..2 + usize::from(may_offer)];
        let best = self.cheapest(methods);
        if std::mem::replace(&mut self.best, best) != best {
            self.losses = [0; 3];
        }
        let trial = methods.iter().copied().find(|&method| self.is_due(method));
        let plan = Plan::new(trial.unwrap_or(best), self.cheapest(&METHODS[..2]));
        if std::mem::replace(&mut self.plan, plan) != plan {
            self.joins_left = if trial.is_some() { 2 * TRIAL } else { 0 };
        }
    }

    fn cheapest(&self, methods: &[Method]) -> Method {
        methods
            .iter()
            .copied()
            .min_by_key(|&method| self.costs[method as usize])
            .unwrap_or_default()
    }

    fn is_due(&self, method: Method) -> bool {
        let (cost, least) = (self.costs[method as usize], self.costs[self.best as usize]);
        if least == 0 || method == self.best {
            return cost == 0;
        }
        let affordable = (cost - least).saturating_mul(TRIAL as u64 * TRIALS_SHARE) / least;
        let pause = affordable.clamp(*PAUSES.start(), *PAUSES.end());
        let pause = pause.min(FIRST_PAUSE << (2 * self.losses[method as usize].min(4)));
        self.observed - self.timed_at[method as usize] >= pause
    }

    fn join_trial(&mut self) -> Option<Plan> {
        self.joins_left = self.joins_left.checked_sub(1)?;
        Some(self.plan)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use pinwire_memory::Region;

    use super::*;

    const LEN: usize = 1 << 20;

    /// Two ranks, and a clock.
    struct Link([Chooser; 2], u64);

    impl Link {
        fn new() -> Self {
            let region = Arc::new(Region::create(4096).unwrap());
            let word = |index: usize| Cells::new(&region, 8 * index);
            Self([0, 1].map(|rank| Chooser::new(word(rank), word(1 - rank))), 0)
        }

        /// Sends `count` streams one way, and says how many took the method that `costs` makes best.
        fn stream(&mut self, len: usize, count: usize, costs: [u64; 3]) -> usize {
            let is_best = |_: &usize| {
                let transfer = self.0[0].begin(len, self.1);
                let cost = costs[transfer.plan.method() as usize];
                self.1 += cost * 1000;
                self.0[1].learn(transfer, self.1);
                Some(cost) == costs.into_iter().min()
            };
            (0..count).filter(is_best).count()
        }
    }

    #[test]
    fn the_cheapest_method_is_found_soon_and_found_again_when_costs_change() {
        let mut link = Link::new();
        for costs in [[200, 90, 120], [40, 90, 120], [200, 90, 60], [200, 90, 300]] {
            link.stream(LEN, 1100, costs);
            assert!(link.stream(LEN, 1000, costs) >= 950, "{costs:?}");
        }
        let mut link = Link::new();
        link.stream(LEN, 3 * TRIAL, [200, 120, 90]);
        assert_eq!(link.stream(LEN, 9, [200, 120, 90]), 9);
    }

    #[test]
    fn a_new_size_starts_with_its_neighbours_method_but_a_short_one_is_never_offered() {
        let mut link = Link::new();
        link.stream(LEN, 3 * TRIAL, [200, 120, 90]);
        assert_eq!(link.stream(16 * LEN, 1, [200, 120, 90]), 1);
        assert_eq!(link.stream(SHORTEST_OFFER - 1, 2000, [200, 120, 1]), 0);
    }

    #[test]
    fn a_method_that_wins_only_if_both_directions_use_it_is_found() {
        let Link(mut ranks, mut now) = Link::new();
        let mut exchange = |together: u64| {
            let transfers = ranks.each_mut().map(|rank| rank.begin(LEN, now));
            let methods = transfers.map(|transfer| transfer.plan.method());
            now += 1000
                * match methods {
                    [Method::Kernel, Method::Kernel] => together,
                    [Method::Uncached, Method::Uncached] => 170,
                    _ => 300,
                };
            (0..2).for_each(|rank| ranks[rank].learn(transfers[1 - rank], now));
            methods == [Method::Kernel; 2]
        };
        assert!((0..1000).filter(|_| exchange(400)).count() < 50);
        assert!((0..2000).filter(|_| exchange(120)).count() > 1400);
    }

    #[test]
    fn whatever_a_peer_says_of_a_transfer_is_harmless() {
        let Link([mut chooser, _], _) = Link::new();
        for (started, len, plan, now) in [(u64::MAX, 0, u32::MAX, 0), (0, u32::MAX, 7, u64::MAX)] {
            (0..10).for_each(|_| chooser.learn(Transfer { started, len, plan: Plan(plan) }, now));
        }
        assert!(chooser.begin(usize::MAX, 0).plan.0 < 4);
    }
}
