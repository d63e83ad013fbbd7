//! Finds and runs the host's programs.

use std::env;
use std::path::{self, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use pinwire_os::process::ChildSetup;
use rustix::fs::{Access, access};
use rustix::process::Signal;

use crate::report;

/// The path of `program`, which Debian ships in `package`.
pub(super) fn find(program: &str, package: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    // An ordinary user's PATH lacks the directories of `modprobe` and `rdma`.
    env::split_paths(&path)
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .filter_map(|directory| path::absolute(directory.join(program)).ok())
        .find(|file| file.is_file() && access(file, Access::EXEC_OK).is_ok())
        .with_context(|| format!("soft-roce needs {program}: install Debian's package {package}"))
}

/// A command for `program` that does not outlive the thread that starts it.
pub(super) fn command(program: impl Into<PathBuf>) -> Command {
    let mut command = Command::new(program.into());
    command.stdin(Stdio::null()).env("LC_ALL", "C").signal_when_orphaned(Signal::KILL.as_raw());
    command
}

/// Runs `command` and returns its output, or an error with what it said.
pub(super) fn output(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} {}: {}",
        report::ending(output.status),
        said.trim()
    );
    Ok(output.stdout)
}

/// As [`output`], for a command that prints text.
pub(super) fn text(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&output(command)?).into_owned())
}
