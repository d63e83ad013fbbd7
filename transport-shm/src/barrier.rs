//! Store-load fences, among them a pair that puts the whole cost on the side that runs seldom.

use std::sync::LazyLock;
use std::sync::atomic::{Ordering, compiler_fence, fence};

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

/// Has the kernel fence every running thread that may use [`light`]. Says whether it did.
pub(crate) fn heavy() -> bool {
    membarrier(MembarrierCommand::GlobalExpedited).is_ok()
}

/// Whether this process can take either side of the pair. An old kernel or a sandbox may refuse.
///
/// The first call waits some milliseconds for the kernel if the process already has threads.
pub(crate) fn is_asymmetric() -> bool {
    static IS_REGISTERED: LazyLock<bool> =
        LazyLock::new(|| membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok());
    *IS_REGISTERED
}
