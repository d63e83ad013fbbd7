//! A descriptor in reserve, since the kernel drops one that arrives when there is no room for it.

use std::os::fd::OwnedFd;

use rustix::event::{EventfdFlags, eventfd};

#[derive(Debug, Default)]
pub(crate) struct Spare(Option<OwnedFd>);

impl Spare {
    /// Takes up a place in the table of descriptors, unless it has one or none is free.
    pub(crate) fn reserve(&mut self) {
        self.0 = self.0.take().or_else(|| eventfd(0, EventfdFlags::CLOEXEC).ok());
    }

    pub(crate) fn release(&mut self) {
        self.0 = None;
    }
}
