//! The helper thread, which drives the engine when no caller does.
//!
//! While callers poll, it only looks in now and then. Once a look finds that none has, or a future
//! is waiting, it polls and sleeps on the descriptors as a caller would.

use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{mem, thread};

use super::sleep::Sleeper;
use super::{Guard, Shared};
use crate::transport::Transport;

/// A spinning helper checks the transport after this many polls.
const POLLS_PER_CHECK: u32 = 1024;
const LOOKS_BEFORE_INSISTING: u32 = 4;

/// How long the helper stays away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Nap {
    /// It is awake, or has been called, or sleeps on the descriptors.
    None,
    /// Callers have been leaving work unfinished.
    Short,
    /// They have not. The first one that does calls the helper.
    Long,
}

impl Nap {
    fn length(self) -> Duration {
        Duration::from_millis(if self == Self::Long { 100 } else { 2 })
    }
}

impl<T: Transport> Shared<T> {
    pub(super) fn help(&self) {
        // The fast way in is for the program's thread.
        pinwire_os::lock::decline_favour();
        self.helper.get_or_init(thread::current);
        let mut state = self.lock();
        let mut polls = 0u32;
        while !state.is_stopped {
            state.nap = Nap::None;
            let until_alarm = state.sound_alarms();
            let callers_poll = mem::take(&mut state.engine.core.notices.was_polled);
            let is_wanted = !callers_poll || state.has_idle_tasks() || self.policy.helper_spins;
            if !is_wanted || state.sleeper.is_some() {
                // Callers that only ever test or try do not check, and would never see a death.
                state.check();
                state = self.nap(state, until_alarm);
                continue;
            }
            let moved = state.engine.poll();
            polls = polls.wrapping_add(1);
            if polls.is_multiple_of(POLLS_PER_CHECK) {
                state.check();
            }
            state.engine.core.notices.was_polled = false;
            state = if moved || state.has_unsaid_news() || self.policy.helper_spins {
                self.unlock(state);
                self.lock_last()
            } else {
                self.sleep(state, Sleeper::Helper, until_alarm)
            };
        }
    }

    fn nap<'a>(&'a self, mut state: Guard<'a, T>, limit: Duration) -> Guard<'a, T> {
        // The last check may have ended requests.
        if state.has_unsaid_news() {
            state.engine.core.notices.was_polled = true;
            self.unlock(state);
            return self.lock();
        }
        let is_busy = state.engine.has_output() || state.engine.core.unfinished > 0;
        let is_covered = state.sleeper.is_some() && !self.policy.helper_spins;
        let is_needed_soon = (mem::take(&mut state.was_busy) || is_busy) && !is_covered;
        let nap = if is_needed_soon || self.policy.helper_spins { Nap::Short } else { Nap::Long };
        state.nap = nap;
        drop(state);
        for _ in 0..LOOKS_BEFORE_INSISTING {
            thread::park_timeout(nap.length().min(limit));
            // Relaxed: `unpark` orders this after the store in `call_helper`.
            if self.helper_is_called.swap(false, Ordering::Relaxed) || limit != Duration::MAX {
                break;
            }
            // A held lock means that a caller is there, and waiting for it would slow that caller.
            if let Some(state) = self.state.lock_if_free() {
                return state;
            }
        }
        self.lock()
    }

    pub(super) fn call_helper(&self) {
        self.helper_is_called.store(true, Ordering::Relaxed);
        // A helper that has not introduced itself has yet to take the lock for the first time.
        if let Some(helper) = self.helper.get() {
            helper.unpark();
        }
    }
}
