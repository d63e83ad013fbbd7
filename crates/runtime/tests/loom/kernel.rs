//! The bell, and a transport's descriptor that promises no more than `Frames::arm` does.

use loom::thread::ThreadId;
use real_std::cell::Cell;
use real_std::mem;

use self::os::fd::OwnedFd;
use crate::engine::Op;
use crate::primitives::Monitor;

#[derive(Default)]
struct Kernel {
    is_rung: bool,
    is_armed: bool,
    is_readable: bool,
    arrivals: Vec<Op>,
    failures: Vec<Op>,
    has_sent: bool,
}

loom::lazy_static! {
    static ref KERNEL: Monitor<Kernel> = Monitor::default();
}

thread_local! {
    /// Shared by all of a model's threads.
    static SLEEPER: Cell<Option<ThreadId>> = const { Cell::new(None) };
}

/// The thread that is in `poll`.
pub(crate) fn sleeper() -> Option<ThreadId> {
    SLEEPER.get()
}

/// Returns the transport's descriptor.
pub(crate) fn boot() -> OwnedFd {
    // Whichever thread made it would otherwise seem to precede the others' use.
    let _ = &*KERNEL;
    OwnedFd::Transport
}

pub(crate) fn deliver(op: Op) {
    KERNEL.change(|kernel| {
        kernel.arrivals.push(op);
        kernel.is_readable |= kernel.is_armed;
    });
}

/// The link that `op` needs dies, which only a check notices.
pub(crate) fn fail(op: Op) {
    KERNEL.change(|kernel| kernel.failures.push(op));
}

/// A poll, which takes the signal along with the arrivals.
pub(crate) fn exchange(sends: bool) -> Vec<Op> {
    KERNEL.change(|kernel| {
        kernel.has_sent |= sends;
        kernel.is_readable = false;
        mem::take(&mut kernel.arrivals)
    })
}

pub(crate) fn arm() -> bool {
    KERNEL.change(|kernel| {
        kernel.is_armed = kernel.arrivals.is_empty();
        kernel.is_armed
    })
}

/// Consumes the signal, and returns the failures.
pub(crate) fn check() -> Vec<Op> {
    KERNEL.change(|kernel| {
        (kernel.is_armed, kernel.is_readable) = (false, false);
        mem::take(&mut kernel.failures)
    })
}

pub(crate) fn wait_until_taken() {
    KERNEL.wait(|kernel| kernel.arrivals.is_empty());
}

pub(crate) fn wait_for_output() {
    KERNEL.wait(|kernel| kernel.has_sent);
}

pub(crate) mod os {
    pub(crate) mod fd {
        #[derive(Clone, Copy, Debug)]
        pub(crate) enum OwnedFd {
            Bell,
            Transport,
        }

        pub(crate) trait AsFd {
            fn as_fd(&self) -> OwnedFd;
        }

        impl AsFd for OwnedFd {
            fn as_fd(&self) -> OwnedFd {
                *self
            }
        }
    }
}

/// Both `std::io` and `rustix::io`. Only the bell is read and written.
pub(crate) mod io {
    pub(crate) use real_std::io::Result;

    use super::{KERNEL, OwnedFd};

    pub(crate) fn write(_: &OwnedFd, _: &[u8]) -> Result<()> {
        KERNEL.change(|kernel| kernel.is_rung = true);
        Ok(())
    }

    pub(crate) fn read(_: &OwnedFd, _: &mut [u8]) -> Result<()> {
        KERNEL.change(|kernel| kernel.is_rung = false);
        Ok(())
    }
}

pub(crate) mod event {
    pub(crate) use real_rustix::event::{EventfdFlags, PollFlags, Timespec};
    use real_std::time::Duration;

    use super::{KERNEL, Kernel, OwnedFd, SLEEPER, io};

    pub(crate) struct PollFd(OwnedFd);

    impl PollFd {
        pub(crate) fn from_borrowed_fd(descriptor: OwnedFd, _: PollFlags) -> Self {
            Self(descriptor)
        }
    }

    pub(crate) fn eventfd(_: u32, _: EventfdFlags) -> io::Result<OwnedFd> {
        Ok(OwnedFd::Bell)
    }

    pub(crate) fn poll(watched: &mut [PollFd], limit: Option<&Timespec>) -> io::Result<()> {
        let watched: Vec<_> = watched.iter().map(|watched| watched.0).collect();
        let is_ready = move |kernel: &Kernel| {
            watched.iter().any(|descriptor| match descriptor {
                OwnedFd::Bell => kernel.is_rung,
                OwnedFd::Transport => kernel.is_readable || !kernel.failures.is_empty(),
            })
        };
        let limit = limit.map_or(Duration::MAX, |&limit| limit.try_into().unwrap());
        let other = SLEEPER.replace(Some(loom::thread::current().id()));
        assert_eq!(other, None, "two threads sleep on the descriptors");
        KERNEL.wait_at_most(limit, is_ready, |_| SLEEPER.set(None));
        Ok(())
    }
}
