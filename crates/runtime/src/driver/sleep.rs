//! Sleeping on the transports' descriptors, which one thread at a time may do.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::thread::{self, Thread};
use std::time::Duration;
use std::{io, mem};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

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

/// The threads that are asleep. It is kept under the engine's lock.
#[derive(Debug, Default)]
pub(super) struct Sleepers {
    sleeper: Option<Sleeper>,
    is_rung: bool,
    /// Parked until the sleeper has news or gets up.
    followers: Vec<Thread>,
}

impl Sleepers {
    #[inline]
    pub(super) fn any(&self) -> bool {
        self.sleeper.is_some() | !self.followers.is_empty()
    }

    pub(super) fn who(&self) -> Option<Sleeper> {
        self.sleeper
    }

    pub(super) fn lie_down(&mut self, who: Sleeper) {
        self.sleeper = Some(who);
    }

    pub(super) fn follow(&mut self) {
        self.followers.push(thread::current());
    }

    pub(super) fn stop_following(&mut self) {
        let me = thread::current().id();
        self.followers.retain(|follower| follower.id() != me);
    }

    pub(super) fn wake_followers(&mut self) {
        self.followers.drain(..).for_each(|follower| follower.unpark());
    }
}

/// What the sleeper sleeps on.
#[derive(Debug)]
pub(super) struct Bed {
    bell: OwnedFd,
    descriptors: Vec<OwnedFd>,
    late_descriptor: OnceLock<OwnedFd>,
}

impl Bed {
    pub(super) fn new(descriptors: Vec<OwnedFd>) -> io::Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { bell, descriptors, late_descriptor: OnceLock::new() })
    }

    pub(super) fn add(&self, descriptor: OwnedFd) {
        self.late_descriptor.get_or_init(|| descriptor);
    }

    pub(super) fn park(limit: Duration) {
        thread::park_timeout(limit.min(LONGEST_SLEEP));
    }

    pub(super) fn sleep(&self, limit: Duration) {
        let late = self.late_descriptor.get();
        let mut descriptors = self.descriptors.iter().chain(late);
        let mut watched: [_; MAX_DESCRIPTORS] = std::array::from_fn(|_| {
            let descriptor = descriptors.next().unwrap_or(&self.bell);
            PollFd::from_borrowed_fd(descriptor.as_fd(), PollFlags::IN)
        });
        let count = MAX_DESCRIPTORS.min(self.descriptors.len() + late.iter().len() + 1);
        // A signal or any other failure ends the sleep early, which every caller allows for.
        _ = poll(&mut watched[..count], Timespec::try_from(limit.min(LONGEST_SLEEP)).ok().as_ref());
    }

    /// Wakes the sleeper, if there is one.
    pub(super) fn ring(&self, sleepers: &mut Sleepers) {
        if sleepers.sleeper.is_some() && !sleepers.is_rung {
            sleepers.is_rung = rustix::io::write(&self.bell, &1u64.to_ne_bytes()).is_ok();
        }
    }

    pub(super) fn get_up(&self, sleepers: &mut Sleepers) {
        sleepers.sleeper = None;
        if mem::take(&mut sleepers.is_rung) {
            // It is non-blocking, and a failure would only cut the next sleep short.
            _ = rustix::io::read(&self.bell, &mut [0; 8]);
        }
    }
}
