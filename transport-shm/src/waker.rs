//! The transport's one descriptor, and waking it from within the process.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use pinwire_engine::transport::PeerId;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};

use crate::signal::Doorbell;
use crate::socket::Listener;

/// No peer's id is this large.
const NUDGE: u64 = u64::MAX;
const EVENTS: usize = 64;

#[derive(Debug)]
pub(crate) struct Waker {
    pub(crate) doorbell: Doorbell,
    epoll: OwnedFd,
    nudges: OwnedFd,
}

impl Waker {
    pub(crate) fn new(doorbell: Doorbell) -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let nudges = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(&epoll, &nudges, EventData::new_u64(NUDGE), EventFlags::IN)?;
        Ok(Self { doorbell, epoll, nudges })
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    pub(crate) fn watch(&self, peer: PeerId, listener: &Listener) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, &listener.0, EventData::new_u64(peer.0.into()), EventFlags::IN)?)
    }

    /// Closing is not enough, since a lease may keep the socket open.
    pub(crate) fn unwatch(&self, listener: &Listener) {
        // It fails only if `watch` did.
        let _ = epoll::delete(&self.epoll, &listener.0);
    }

    /// Makes the descriptor readable, if it is armed.
    pub(crate) fn nudge(&self) {
        if self.doorbell.is_asleep() {
            // It fails only if the count is full, and so readable.
            let _ = rustix::io::write(&self.nudges, &1_u64.to_ne_bytes());
        }
    }

    /// Names the peers whose sockets are readable, or `all` if the kernel will not say. Any signal
    /// ends the sleep that was armed.
    pub(crate) fn consume(
        &self,
        all: impl Iterator<Item = PeerId>,
        mut listen_to: impl FnMut(PeerId),
    ) {
        let mut space = [MaybeUninit::uninit(); EVENTS];
        let take_nudges = || _ = rustix::io::read(&self.nudges, &mut [0; 8]);
        // Whatever is left for lack of space stays for the next call.
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()))
        else {
            self.doorbell.set_asleep(false);
            take_nudges();
            return all.for_each(listen_to);
        };
        if !events.is_empty() {
            self.doorbell.set_asleep(false);
        }
        for event in events {
            match u32::try_from(event.data.u64()) {
                Ok(peer) => listen_to(PeerId(peer)),
                Err(_) => take_nudges(),
            }
        }
    }
}
