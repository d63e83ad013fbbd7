use std::net::TcpListener;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use std::{panic, process, thread};

use pinwire_bootstrap::settings::Overrides;
use pinwire_bootstrap::{Environment, Error, Job, Launcher, Meeting, Settings};

pub(crate) const DEADLINE: Duration = Duration::from_secs(60);

/// Parses `A=1;B=2`.
pub(crate) fn environment(variables: &str) -> Environment {
    variables.split(';').filter_map(|variable| variable.split_once('=')).collect()
}

pub(crate) fn settings(variables: &str) -> Result<Settings, Error> {
    Settings::read(&Overrides::new(), &environment(variables))
}

pub(crate) fn detect(variables: &str) -> Result<Launcher, Error> {
    Launcher::detect(&settings(variables)?, &environment(variables))
}

/// Joins as a process with these variables would.
pub(crate) fn join(variables: &str) -> Result<Job, Error> {
    let settings = settings(variables)?;
    Job::join(Meeting::through(&detect(variables)?, &settings)?, &settings)
}

pub(crate) fn by_hand(rank: u32, size: u32, coordinator: &str, secret: &str) -> String {
    format!(
        "PINWIRE_RANK={rank};PINWIRE_SIZE={size};PINWIRE_COORDINATOR={coordinator};PINWIRE_SECRET={secret}"
    )
}

/// A coordinator that no other test has.
pub(crate) fn unique_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("@pinwire-test-{}-{}", process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A free port, on a loopback address of this process's own so that it stays free.
pub(crate) fn unique_port() -> String {
    let [_, a, b, c] = process::id().to_be_bytes();
    let listener = TcpListener::bind((format!("127.{}.{b}.{c}", a + 1), 0)).unwrap();
    listener.local_addr().unwrap().to_string()
}

/// Starts `work` now. The closure that is returned waits for it, until the deadline.
pub(crate) fn start<R: Send + 'static>(
    work: impl FnOnce() -> R + Send + 'static,
) -> impl FnOnce() -> R {
    let (done, result) = channel();
    let thread = thread::spawn(move || drop(done.send(work())));
    move || match result.recv_timeout(DEADLINE) {
        Ok(result) => result,
        Err(RecvTimeoutError::Timeout) => panic!("still running after {DEADLINE:?}"),
        Err(RecvTimeoutError::Disconnected) => panic::resume_unwind(thread.join().unwrap_err()),
    }
}

pub(crate) fn join_all(ranks: impl IntoIterator<Item = String>) -> Vec<Result<Job, Error>> {
    let ranks: Vec<_> =
        ranks.into_iter().map(|variables| start(move || join(&variables))).collect();
    ranks.into_iter().map(|finish| finish()).collect()
}

#[track_caller]
pub(crate) fn assert_fails<T>(outcome: Result<T, Error>, phrases: &[&str]) {
    let Err(error) = outcome else { panic!("expected an error with {phrases:?}") };
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "no {phrase:?} in: {error}");
    }
}
