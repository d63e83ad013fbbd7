//! How a caller waits: it spins, then yields, then sleeps.

use std::time::{Duration, Instant};
use std::{hint, thread};

use super::sleep::Sleeper;
use super::{Driver, Guard, Shared, Spin, State};
use crate::Engine;
use crate::transport::Transport;

/// The clock is read after this many polls, so a message that comes promptly never pays for it.
const POLLS_PER_LOOK: u32 = 128;
/// Both are counted from the last poll that did any work.
const SPIN_FOR: Duration = Duration::from_micros(100);
const YIELD_UNTIL: Duration = Duration::from_millis(1);
const CHECK_EVERY: Duration = Duration::from_millis(1);

/// What one look at the engine found.
#[derive(Clone, Copy, Debug)]
pub enum Step<R> {
    /// The wait is over.
    Ready(R),
    /// It is not. The flag says whether the engine did any work.
    Pending(bool),
}

/// The timing of one blocking call, which may wait more than once.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    timeout: Option<Duration>,
    times: Option<Times>,
    is_reported: bool,
}

#[derive(Clone, Copy, Debug)]
struct Times {
    started: Instant,
    last_work: Instant,
    last_check: Instant,
}

impl Patience {
    /// The timeout starts at the first look at the clock, which is within microseconds.
    #[inline]
    pub fn new(timeout: Option<Duration>) -> Self {
        Self { timeout, times: None, is_reported: false }
    }

    /// Replaces the timeout with one that starts now.
    pub fn renew(&mut self, timeout: Option<Duration>) {
        let waited = self.times.map_or(Duration::ZERO, |times| times.started.elapsed());
        self.timeout = timeout.map(|timeout| timeout.saturating_add(waited));
    }
}

/// The polls between two looks at the clock.
struct Spell {
    polls_left: u32,
    has_worked: bool,
    is_long: bool,
}

/// What a waiter does next.
enum Pace {
    Spin,
    Yield,
    Sleep(Duration),
    Report,
    GiveUp,
}

impl<T: Transport> Driver<T> {
    /// Calls `step`, which polls, until it is ready. Returns `None` when the timeout has passed.
    ///
    /// `step` is told when the wait has stopped being brief. `report` is called once, outside the
    /// lock, if the wait lasts long.
    #[inline(always)]
    pub fn wait<R>(
        &self,
        patience: &mut Patience,
        report: &dyn Fn(),
        step: impl FnMut(&mut Engine<T>, bool) -> Step<R>,
    ) -> Option<R> {
        self.0.wait(patience, Some(report), step)
    }

    /// As [`Driver::wait`], but also returns `None` where that would sleep or report.
    #[inline(always)]
    pub fn wait_briefly<R>(
        &self,
        patience: &mut Patience,
        mut step: impl FnMut(&mut Engine<T>) -> Step<R>,
    ) -> Option<R> {
        self.0.wait(patience, None, |engine, _| step(engine))
    }
}

impl<T: Transport> Shared<T> {
    #[inline(always)]
    fn wait<R>(
        &self,
        patience: &mut Patience,
        report: Option<&dyn Fn()>,
        mut step: impl FnMut(&mut Engine<T>, bool) -> Step<R>,
    ) -> Option<R> {
        let mut state = self.lock();
        let polls_left = if self.policy.spin == Spin::Never { 1 } else { POLLS_PER_LOOK };
        let mut spell = Spell { polls_left, has_worked: false, is_long: false };
        loop {
            match step(&mut state.engine, spell.is_long) {
                Step::Ready(result) => {
                    self.unlock(state);
                    return Some(result);
                }
                Step::Pending(moved) => spell.has_worked |= moved,
            }
            spell.polls_left -= 1;
            if spell.polls_left == 0 || self.must_pause(&state) {
                state = self.pause(state, &mut spell, patience, report)?;
            } else {
                hint::spin_loop();
            }
        }
    }

    #[inline]
    fn must_pause(&self, state: &State<T>) -> bool {
        self.state.is_contended() || state.has_callouts()
    }

    /// Comes between two spells of polling. Returns `None`, unlocked, if the wait is over.
    #[cold]
    fn pause<'a>(
        &'a self,
        mut state: Guard<'a, T>,
        spell: &mut Spell,
        patience: &mut Patience,
        report: Option<&dyn Fn()>,
    ) -> Option<Guard<'a, T>> {
        let pace = self.pace(&mut state, patience, spell.has_worked);
        let (was_long, spins) = (spell.is_long, matches!(pace, Pace::Spin));
        *spell = Spell {
            polls_left: if spins { POLLS_PER_LOOK } else { 1 },
            has_worked: false,
            is_long: was_long || !spins || self.policy.spin == Spin::Always,
        };
        Some(match (pace, report) {
            (Pace::GiveUp, _) | (Pace::Sleep(_) | Pace::Report, None) => {
                self.unlock(state);
                return None;
            }
            (Pace::Report, Some(report)) => {
                patience.is_reported = true;
                self.unlocked(state, report)
            }
            (Pace::Spin, _) if !self.must_pause(&state) && !state.has_unsaid_news() => state,
            (Pace::Sleep(limit), _) if was_long && !state.has_unsaid_news() => {
                self.sleep(state, Sleeper::Caller, limit)
            }
            _ => self.unlocked(state, &thread::yield_now),
        })
    }

    #[cold]
    fn unlocked<'a>(&'a self, state: Guard<'a, T>, action: &dyn Fn()) -> Guard<'a, T> {
        self.unlock(state);
        action();
        self.lock_last()
    }

    /// Takes the lock behind any thread that already wants it, which a bare mutex would not do.
    pub(super) fn lock_last(&self) -> Guard<'_, T> {
        for _ in 0..POLLS_PER_LOOK {
            if !self.state.is_contended() {
                break;
            }
            thread::yield_now();
        }
        self.lock()
    }

    #[inline(never)]
    fn pace(&self, state: &mut Guard<'_, T>, patience: &mut Patience, has_worked: bool) -> Pace {
        let now = Instant::now();
        let times =
            patience.times.get_or_insert(Times { started: now, last_work: now, last_check: now });
        if has_worked {
            times.last_work = now;
        }
        let (waited, idle) = (now - times.started, now - times.last_work);
        let until = |limit: Duration| limit.saturating_sub(waited);
        let until_timeout = patience.timeout.map_or(Duration::MAX, until);
        let until_report =
            if patience.is_reported { Duration::MAX } else { until(self.policy.stall_after) };
        if until_timeout.is_zero() {
            return Pace::GiveUp;
        }
        if until_report.is_zero() {
            return Pace::Report;
        }
        // Sleep comes first, and ends in a check: on a crowded core, one is due after every yield.
        if idle >= YIELD_UNTIL && self.policy.spin != Spin::Always {
            return Pace::Sleep(until_timeout.min(until_report));
        }
        if now - times.last_check >= CHECK_EVERY {
            times.last_check = now;
            state.check();
        }
        match self.policy.spin {
            Spin::Always => Pace::Spin,
            Spin::Briefly if idle < SPIN_FOR => Pace::Spin,
            _ => Pace::Yield,
        }
    }
}

impl<T> State<T> {
    /// Whether other threads or wakers are yet to hear of something.
    pub(super) fn has_unsaid_news(&self) -> bool {
        self.engine.core.notices.has_news && self.has_listeners() || self.has_callouts()
    }
}
