//! Store-load fences, among them a pair that puts the whole cost on the side that runs seldom.

use std::sync::atomic::{Ordering, compiler_fence, fence};

use pinwire_os::barrier::outwait_stores;
use rustix::thread::{MembarrierCommand, membarrier};

/// Orders earlier stores before later loads, against another `full`.
#[inline]
pub(crate) fn full() {
    fence(Ordering::SeqCst);
}

/// As [`full`], but free, and only against [`heavy`].
#[inline]
pub(crate) fn light() {
    compiler_fence(Ordering::SeqCst);
}

/// Orders the stores of every running thread that may use [`light`]. Returns `false` if the kernel
/// refused, so that this had to wait for them instead.
pub(crate) fn heavy() -> bool {
    membarrier(MembarrierCommand::GlobalExpedited).inspect_err(|_| outwait_stores()).is_ok()
}

/// Whether this process can take either side of the pair. An old kernel or a sandbox may refuse.
///
/// The first call waits some milliseconds for the kernel if the process already has threads.
pub(crate) fn is_asymmetric() -> bool {
    membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok()
}
