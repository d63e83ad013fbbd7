//! Descriptors that a process inherited, and knows only by number.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

/// A new descriptor for whatever `number` refers to, which stays open.
pub fn duplicate(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers, and a number that is not open is an error.
    match unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        new => Ok(unsafe { OwnedFd::from_raw_fd(new) }),
    }
}
