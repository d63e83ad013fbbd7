//! Collects the ranks' reports for a supervisor that sleeps on signals.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{iter, mem, thread};

use anyhow::{Context, Result};
use pinwire_bootstrap::{Environment, Event, Reports};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Signal, getpid, kill_process};

pub(super) struct Inbox {
    reports: Reports,
    /// Locked while the socket is read, which keeps the reports in order.
    collected: Mutex<Vec<(u32, Event)>>,
}

impl Inbox {
    /// Starts a thread that raises `SIGCHLD` whenever reports have come.
    pub(super) fn open() -> Result<Arc<Self>> {
        let reports =
            Reports::open(&Environment::current()).context("cannot listen to the ranks")?;
        let inbox = Arc::new(Self { reports, collected: Mutex::default() });
        let shared = inbox.clone();
        let watch = move || {
            let mut socket = [PollFd::new(&shared.reports, PollFlags::IN)];
            while retry_on_intr(|| poll(&mut socket, None)).is_ok() {
                drop(shared.collect());
                // A process may always signal itself.
                let _ = kill_process(getpid(), Signal::CHILD);
            }
        };
        thread::Builder::new().spawn(watch).context("cannot start a thread for reports")?;
        Ok(inbox)
    }

    /// Every report that has been sent by now.
    pub(super) fn take(&self) -> Vec<(u32, Event)> {
        mem::take(&mut self.collect())
    }

    fn collect(&self) -> MutexGuard<'_, Vec<(u32, Event)>> {
        let mut collected = self.collected.lock().unwrap_or_else(PoisonError::into_inner);
        collected.extend(iter::from_fn(|| self.reports.take()));
        collected
    }
}
