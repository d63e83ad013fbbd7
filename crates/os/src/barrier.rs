//! What `membarrier` costs, and what stands in for it, since a seccomp filter may deny it at any time.

use std::sync::atomic::{Ordering, fence};
use std::thread;
use std::time::Duration;

/// About as many uses of a free mutex take as long as one `membarrier`.
pub(crate) const COST_IN_MUTEX_USES: u32 = 256;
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
