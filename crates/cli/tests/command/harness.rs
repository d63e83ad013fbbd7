//! Starts the command and watches it, with a deadline on every wait.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

pub(crate) const PINWIRE: &str = env!("CARGO_BIN_EXE_pinwire");

/// Enough to fetch a kernel and boot three emulated guests on a busy machine.
const DEADLINE: Duration = Duration::from_secs(300);

/// `pinwire` with `arguments`, which are split at spaces, and none of the caller's settings.
pub(crate) fn pinwire(arguments: &str) -> Command {
    let mut command = Command::new(PINWIRE);
    command.args(arguments.split_whitespace()).stdin(Stdio::null());
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"PINWIRE_") {
            command.env_remove(name);
        }
    }
    command
}

/// `pinwire ARGUMENTS -- sh -c SCRIPT`.
pub(crate) fn shell(arguments: &str, script: &str) -> Command {
    let mut command = pinwire(arguments);
    command.args(["--", "sh", "-c", script]);
    command
}

pub(crate) fn input(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    file
}

#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn pid(text: &str) -> Pid {
    Pid::from_raw(text.trim().parse().unwrap()).unwrap()
}

/// The state letter and the parent of a process that exists.
fn stat(process: Pid) -> Option<(String, Option<Pid>)> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.as_raw_nonzero())).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    Some((fields.next()?.to_owned(), Pid::from_raw(fields.next()?.parse().ok()?)))
}

pub(crate) fn is_alive(process: Pid) -> bool {
    stat(process).is_some_and(|(state, _)| state != "Z")
}

#[track_caller]
pub(crate) fn assert_all_end(processes: &[Pid]) {
    assert!(!processes.is_empty());
    eventually("the processes end", || (!processes.iter().copied().any(is_alive)).then_some(()));
}

/// A command in progress, which is killed if the test fails first.
pub(crate) struct Running {
    child: Child,
    stdout: File,
    stderr: File,
}

pub(crate) fn start(command: &mut Command) -> Running {
    let stdout = tempfile::tempfile().unwrap();
    let mut running = start_writing_to(command, stdout.try_clone().unwrap());
    running.stdout = stdout;
    running
}

pub(crate) fn start_writing_to(command: &mut Command, stdout: impl Into<Stdio>) -> Running {
    let stderr = tempfile::tempfile().unwrap();
    let child = command.stdout(stdout).stderr(stderr.try_clone().unwrap()).spawn().unwrap();
    Running { child, stdout: input(&[]), stderr }
}

#[track_caller]
pub(crate) fn finish(command: &mut Command) -> Finished {
    start(command).finish()
}

impl Running {
    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub(crate) fn children(&self) -> Vec<Pid> {
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        let all = names.filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?));
        all.filter(|&one| stat(one).is_some_and(|(_, parent)| parent == Some(self.pid()))).collect()
    }

    /// Waits for `count` lines of standard output.
    #[track_caller]
    pub(crate) fn lines(&mut self, count: usize) -> Vec<String> {
        eventually("the command prints", || {
            let ended = self.child.try_wait().unwrap().is_some();
            let text = String::from_utf8(contents(&self.stdout)).unwrap();
            let enough = text.matches('\n').count() >= count;
            assert!(enough || !ended, "{}", String::from_utf8_lossy(&contents(&self.stderr)));
            enough.then(|| text.lines().map(str::to_owned).collect())
        })
    }

    #[track_caller]
    pub(crate) fn finish(mut self) -> Finished {
        let code = eventually("the command ends", || self.child.try_wait().unwrap()).code();
        Finished { code, stdout: contents(&self.stdout), stderr: contents(&self.stderr) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Reads without moving the offset, which the writer shares.
fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

pub(crate) struct Finished {
    code: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: Vec<u8>,
}

impl Finished {
    #[track_caller]
    pub(crate) fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.errors());
        self
    }

    #[track_caller]
    pub(crate) fn said(self, words: &str) -> Self {
        assert!(self.errors().contains(words), "no {words:?} in {:?}", self.errors());
        self
    }

    pub(crate) fn errors(&self) -> String {
        String::from_utf8_lossy(&self.stderr).into_owned()
    }

    pub(crate) fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = str::from_utf8(&self.stdout).unwrap().lines().collect();
        lines.sort_unstable();
        lines
    }
}
