//! How a collective waits for the process's own engine.

use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use pinwire_engine::transport::Urgency;
use pinwire_engine::{Address, Engine, Filter, Op};
use pinwire_runtime::{Alarm, Driver, Fabric, Patience, Step};

use super::call::Comm;
use super::state::CollectiveState;
use super::transfer::BYTES;
use crate::explain::report_wait;

/// A receive with no request does not see a revocation, so even a rank that never sleeps makes a
/// request after this time.
const SPIN_AT_MOST: Duration = Duration::from_millis(2);

pub(super) struct Live<'a> {
    driver: &'a Driver<Fabric>,
    rank: usize,
    /// Whether a caller is there to block. If not, a wait leaves a waker with the engine.
    may_block: &'a AtomicBool,
    deadline: Option<Instant>,
    alarm: Option<Alarm>,
    /// A caller that takes over needs no waking.
    has_left_waker: bool,
    /// Left by a spin that found nothing, so that the wait that follows does not spin again.
    patience: Option<Patience>,
}

impl<'a> Live<'a> {
    #[inline]
    pub(super) fn new(
        driver: &'a Driver<Fabric>,
        state: &CollectiveState,
        may_block: &'a AtomicBool,
    ) -> Self {
        let deadline = state.timeout().and_then(|timeout| Instant::now().checked_add(timeout));
        Self {
            driver,
            rank: state.all.me,
            may_block,
            deadline,
            alarm: None,
            has_left_waker: false,
            patience: None,
        }
    }

    #[inline]
    fn may_block(&self) -> bool {
        // Relaxed: it changes only under the lock of the task that this runs in.
        self.may_block.load(Ordering::Relaxed)
    }

    #[inline]
    fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|time| time.saturating_duration_since(Instant::now()))
    }
}

impl Comm for Live<'_> {
    type Transport = Fabric;

    #[inline]
    fn with<R>(&self, action: impl FnOnce(&mut Engine<Fabric>) -> R) -> R {
        self.driver.with(action)
    }

    #[inline(always)]
    fn send_now(&self, to: &Address, bytes: &[u8]) -> bool {
        self.driver.send_now(to, bytes, Urgency::Now).is_some()
    }

    #[inline(always)]
    fn receive_now(&self, filter: &Filter, into: &mut [u8]) -> Option<usize> {
        let arrived = self.driver.receive_now(filter, BYTES, into, self.may_block());
        arrived.map(|arrived| arrived.envelope.len)
    }

    #[inline]
    fn spin<R>(&mut self, step: impl FnMut(&mut Engine<Fabric>) -> Step<R>) -> Option<R> {
        if !self.may_block() {
            return None;
        }
        let limit = self.time_left().map_or(SPIN_AT_MOST, |left| left.min(SPIN_AT_MOST));
        let mut patience = Patience::new(Some(limit));
        let result = self.driver.wait_briefly(&mut patience, step);
        if result.is_none() {
            patience.renew(self.time_left());
            self.patience = Some(patience);
        }
        result
    }

    fn poll_end(&mut self, op: Op, stall: &dyn Fn() -> String, cx: &Context<'_>) -> Poll<bool> {
        if self.may_block() {
            if std::mem::take(&mut self.has_left_waker) {
                drop(self.driver.with(|engine| engine.notices().take_waker(op)));
            }
            let mut patience =
                self.patience.take().unwrap_or_else(|| Patience::new(self.time_left()));
            let report = || report_wait(self.rank, self.driver.policy(), stall());
            let step = |engine: &mut Engine<Fabric>, _| {
                let has_moved = engine.advance(op);
                Step::of(engine.has_ended(op).then_some(()), has_moved)
            };
            return Poll::Ready(self.driver.wait(&mut patience, &report, step).is_some());
        }
        self.has_left_waker = true;
        // The waker that is replaced must be dropped outside the lock.
        let leave_waker = |engine: &mut Engine<Fabric>| {
            (!engine.has_ended(op)).then(|| engine.notices().set_waker(op, cx.waker().clone()))
        };
        match (self.driver.with(leave_waker), self.deadline) {
            (None, _) => return Poll::Ready(true),
            (_, Some(deadline)) if deadline <= Instant::now() => return Poll::Ready(false),
            (_, Some(deadline)) if self.alarm.is_none() => {
                self.alarm = Some(self.driver.set_alarm(deadline, cx.waker().clone()));
            }
            _ => {}
        }
        Poll::Pending
    }
}

impl Drop for Live<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(alarm) = self.alarm {
            self.driver.clear_alarm(alarm);
        }
    }
}
