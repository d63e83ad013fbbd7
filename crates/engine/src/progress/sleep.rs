//! Sleeps until the engine has something to do.

use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Guard, Shared, State};
use crate::transport::Transport;

/// Even an idle engine is checked this often, so that it lets go of memory that was freed.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// The bell and one descriptor for each kind of transport, with room to spare.
const MAX_DESCRIPTORS: usize = 8;

/// Who sleeps on the descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sleeper {
    Caller,
    Helper,
}

impl<T: Transport> Shared<T> {
    /// Sleeps for at most `limit`. The caller has just polled in vain, and left nothing unsaid.
    pub(super) fn sleep<'a>(
        &'a self,
        mut state: Guard<'a, T>,
        who: Sleeper,
        limit: Duration,
    ) -> Guard<'a, T> {
        let limit = limit.min(LONGEST_SLEEP);
        if state.sleeper.is_some() {
            let me = thread::current();
            state.followers.push(me.clone());
            drop(state);
            thread::park_timeout(limit);
            state = self.lock();
            state.followers.retain(|follower| follower.id() != me.id());
            return state;
        }
        if state.engine.transport.arm() {
            state.sleeper = Some(who);
            drop(state);
            self.sleep_on_descriptors(limit);
            state = self.lock();
            state.sleeper = None;
            if std::mem::take(&mut state.bell_is_rung) {
                // It is non-blocking, and a failure would only cut the next sleep short.
                let _ = rustix::io::read(&self.bell, &mut [0; 8]);
            }
        }
        state.engine.check();
        // One of them must take over, should this thread not come back.
        state.wake_followers();
        state
    }

    fn sleep_on_descriptors(&self, limit: Duration) {
        let late = self.late_descriptor.get();
        let mut descriptors = self.descriptors.iter().chain(late);
        let mut watched: [_; MAX_DESCRIPTORS] = std::array::from_fn(|_| {
            let descriptor = descriptors.next().unwrap_or(&self.bell);
            PollFd::from_borrowed_fd(descriptor.as_fd(), PollFlags::IN)
        });
        let count = MAX_DESCRIPTORS.min(self.descriptors.len() + late.iter().len() + 1);
        // A signal or any other failure ends the sleep early, which every caller allows for.
        let _ = poll(&mut watched[..count], Timespec::try_from(limit).ok().as_ref());
    }

    /// Wakes the sleeper, if there is one.
    pub(super) fn ring(&self, state: &mut State<T>) {
        if state.sleeper.is_some() && !state.bell_is_rung {
            state.bell_is_rung = rustix::io::write(&self.bell, &1u64.to_ne_bytes()).is_ok();
        }
    }
}

impl<T: Transport> State<T> {
    pub(super) fn wake_followers(&mut self) {
        self.followers.drain(..).for_each(|follower| follower.unpark());
    }

    /// Checks the transport, unless that would take the signal that a sleeper is waiting for.
    pub(super) fn check(&mut self) {
        if self.sleeper.is_none() {
            self.engine.check();
        }
    }
}
