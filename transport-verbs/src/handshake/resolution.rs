//! Connects a queue pair, though its peer's address may be slow to resolve.
//!
//! On RoCE the kernel asks for the peer's MAC address and gives up after a second. That is often too soon
//! while a large job's ranks all ask at once.

use std::collections::HashSet;
use std::net::Ipv6Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use crate::device::{QueuePair, Route};
use crate::error::Error;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// A path that does not exist looks the same, and its link is waiting to use TCP. Nothing
/// interrupts the wait, so it is no longer than the probe's.
const LONGEST: Duration = Duration::from_secs(5);

/// Remembers the addresses that never resolved, so that only the first link to each waits.
#[derive(Clone, Default)]
pub(crate) struct Resolver(Arc<Mutex<HashSet<Option<Ipv6Addr>>>>);

impl Resolver {
    pub(super) fn connect(
        &self,
        qp: &impl QueuePair,
        route: &Route,
        link_timeout: Duration,
    ) -> Result<(), Error> {
        let (deadline, mut pause) = (Instant::now() + link_timeout.min(LONGEST), FIRST_PAUSE);
        loop {
            match qp.connect(route) {
                Err(error) if error.raw_os_error() == Some(Errno::TIMEDOUT.raw_os_error()) => {
                    let left = deadline.saturating_duration_since(Instant::now());
                    if left.is_zero() || self.unresolved().contains(&route.gid) {
                        self.unresolved().insert(route.gid);
                        return Err(error);
                    }
                    thread::sleep(pause.min(left));
                    pause *= 2;
                }
                outcome => return outcome.inspect(|()| _ = self.unresolved().remove(&route.gid)),
            }
        }
    }

    fn unresolved(&self) -> MutexGuard<'_, HashSet<Option<Ipv6Addr>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
