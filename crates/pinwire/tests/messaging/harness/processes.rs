//! Ranks as processes: copies of this program, each of which runs only the test that started it.

use std::ffi::OsStr;
use std::process::{self, Command, Output, Stdio};
use std::{env, thread};

use pinwire::Group;

use super::Job;

/// Reaches this program even for a user who may not enter its directory.
pub(crate) const THIS_PROGRAM: &str = "/proc/self/exe";

pub(crate) fn is_rank() -> bool {
    env::var_os("PINWIRE_RANK").is_some()
}

impl Job {
    /// Runs `body` in `count` processes that must succeed, and returns their standard error.
    pub(crate) fn processes(&self, count: usize, body: impl FnOnce(Group)) -> Vec<String> {
        self.become_rank(body);
        self.launch((0..count).map(|_| self.rerun(THIS_PROGRAM))).iter().map(succeeded).collect()
    }

    /// In a process that was started as a rank, runs `body` and exits.
    pub(crate) fn become_rank(&self, body: impl FnOnce(Group)) {
        if is_rank() {
            body(self.checked(self.builder.clone().init().unwrap()));
            process::exit(0);
        }
    }

    /// The arguments that make this program run this test.
    pub(crate) fn arguments(&self) -> [&str; 5] {
        ["--exact", self.name, "--include-ignored", "--nocapture", "--test-threads=1"]
    }

    pub(crate) fn rerun(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.args(self.arguments());
        command
    }

    /// Runs the commands as the ranks of one job. Each ends by its own deadline.
    pub(crate) fn launch(&self, ranks: impl IntoIterator<Item = Command>) -> Vec<Output> {
        let ranks: Vec<_> = ranks.into_iter().collect();
        let (size, id, secret) = (ranks.len(), fastrand::u64(..), fastrand::u128(..));
        let run = |(rank, mut command): (usize, Command)| {
            command
                .env("PINWIRE_RANK", rank.to_string())
                .env("PINWIRE_SIZE", size.to_string())
                .env("PINWIRE_COORDINATOR", format!("@pinwire-test-{}-{id:x}", process::id()))
                .env("PINWIRE_SECRET", format!("{secret:032x}"))
                .env("PINWIRE_TRANSPORT", self.transport.to_string())
                .stdin(Stdio::null());
            thread::spawn(move || command.output().unwrap())
        };
        let running: Vec<_> = ranks.into_iter().enumerate().map(run).collect();
        let outputs: Vec<_> = running.into_iter().map(|rank| rank.join().unwrap()).collect();
        // The test runner shows this only after a failure.
        for (rank, output) in outputs.iter().enumerate() {
            eprintln!(
                "rank {rank}, {}:\n{}",
                output.status,
                String::from_utf8_lossy(&output.stderr)
            );
        }
        outputs
    }
}

/// The standard error of a process that must have succeeded.
#[track_caller]
pub(crate) fn succeeded(output: &Output) -> String {
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{}: {errors}", output.status);
    let ran_nothing = String::from_utf8_lossy(&output.stdout).contains("running 0 tests");
    assert!(!ran_nothing, "the process did not find its test");
    errors
}
