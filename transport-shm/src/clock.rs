//! The clock that all of a host's processes share.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// In nanoseconds.
pub(crate) fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub(crate) fn is_older(time: u64, limit: Duration) -> bool {
    u128::from(now().wrapping_sub(time)) > limit.as_nanos()
}
