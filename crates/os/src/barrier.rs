//! What stands in for `membarrier`, which a seccomp filter may deny at any time.

use std::sync::atomic::{Ordering, fence};
use std::thread;
use std::time::Duration;

/// A core holds a store back for microseconds at most, and not at all once its thread is switched
/// out.
const LONGEST_STORE_DELAY: Duration = Duration::from_millis(20);

/// Waits until the stores that other threads have made so far can be seen. This orders as much as
/// `membarrier` does, but is so slow that the caller must arrange not to need it again.
#[cold]
pub fn outwait_stores() {
    fence(Ordering::SeqCst);
    thread::sleep(LONGEST_STORE_DELAY);
    fence(Ordering::SeqCst);
}
