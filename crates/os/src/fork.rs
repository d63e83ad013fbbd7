//! Tells a forked child from the process that made a value.

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

/// Grows in each child. Relaxed: a child has one thread when it writes, and no other process sees it.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made. Unlike a process id, it is checked with no system call.
#[derive(Clone, Copy, Debug)]
pub struct Origin(u32);

impl Origin {
    /// This process.
    pub fn here() -> io::Result<Self> {
        static WATCH: LazyLock<i32> = LazyLock::new(|| {
            // SAFETY: the handler only adds to an atomic, which is allowed straight after a fork.
            unsafe { libc::pthread_atfork(None, None, Some(count)) }
        });
        match *WATCH {
            0 => Ok(Self(FORKS.load(Ordering::Relaxed))),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }

    /// Whether the caller is a forked copy, which shares the original's descriptors and mappings
    /// but has none of its other threads.
    #[inline]
    pub fn is_elsewhere(self) -> bool {
        FORKS.load(Ordering::Relaxed) != self.0
    }
}

extern "C" fn count() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}
