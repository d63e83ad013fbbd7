//! Sleeping until one of several descriptors is ready or a time has come.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// What to wake for.
#[derive(Default)]
pub(crate) struct Watch<'fd> {
    descriptors: Vec<PollFd<'fd>>,
    deadline: Option<Instant>,
}

/// The descriptors that were ready, in ascending order.
#[derive(Default)]
pub(crate) struct Ready(Vec<RawFd>);

impl<'fd> Watch<'fd> {
    pub(crate) fn readable(&mut self, fd: &'fd impl AsFd) {
        self.descriptors.push(PollFd::new(fd, PollFlags::IN));
    }

    pub(crate) fn writable(&mut self, fd: &'fd impl AsFd) {
        self.descriptors.push(PollFd::new(fd, PollFlags::OUT));
    }

    pub(crate) fn until(&mut self, time: Instant) {
        self.deadline = Some(self.deadline.map_or(time, |deadline| deadline.min(time)));
    }

    /// May return early with nothing ready.
    pub(crate) fn wait(mut self) -> io::Result<Ready> {
        let timeout = self.deadline.map(|time| time.saturating_duration_since(Instant::now()));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        match poll(&mut self.descriptors, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let ready = self.descriptors.iter().filter(|entry| !entry.revents().is_empty());
        let mut ready: Vec<_> = ready.map(|entry| entry.as_fd().as_raw_fd()).collect();
        ready.sort_unstable();
        Ok(Ready(ready))
    }
}

impl Ready {
    pub(crate) fn has(&self, fd: &impl AsFd) -> bool {
        self.0.binary_search(&fd.as_fd().as_raw_fd()).is_ok()
    }
}
