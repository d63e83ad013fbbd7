//! Wakes futures at their deadlines, so that they need no runtime's timer.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::{Driver, State};
use crate::transport::Transport;

/// Names a wake-up that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Alarm(Instant, u64);

#[derive(Debug, Default)]
pub(super) struct Alarms {
    wakers: BTreeMap<Alarm, Waker>,
    count: u64,
}

impl<T: Transport> Driver<T> {
    /// Has the helper thread wake `waker` at `time`.
    pub fn set_alarm(&self, time: Instant, waker: Waker) -> Alarm {
        let mut state = self.0.lock();
        state.alarms.count += 1;
        let alarm = Alarm(time, state.alarms.count);
        state.alarms.wakers.insert(alarm, waker);
        if state.alarms.wakers.first_key_value().is_some_and(|(first, _)| *first == alarm) {
            self.0.ring(&mut state);
            self.0.call_helper();
        }
        alarm
    }

    /// Does nothing if the alarm has gone off.
    pub fn clear_alarm(&self, alarm: Alarm) {
        let waker = self.0.lock().alarms.wakers.remove(&alarm);
        drop(waker);
    }
}

impl<T> State<T> {
    /// Queues the wakers that are due, and returns the time until the next is.
    pub(super) fn sound_alarms(&mut self) -> Duration {
        while let Some(first) = self.alarms.wakers.first_entry() {
            match first.key().0.checked_duration_since(Instant::now()) {
                Some(left) if !left.is_zero() => return left,
                _ => self.engine.core.notices.wakers.push(first.remove()),
            }
        }
        Duration::MAX
    }
}
