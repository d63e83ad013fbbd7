//! The command's own messages and exit statuses. The statuses are those of `timeout` and `env`.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// No rank failed, but one ended without joining the others.
pub(crate) const NEVER_STARTED: u8 = 1;
pub(crate) const TIMED_OUT: u8 = 124;
pub(crate) const OWN_FAILURE: u8 = 125;
pub(crate) const CANNOT_RUN: u8 = 126;
pub(crate) const NOT_FOUND: u8 = 127;

/// Writes one line to standard error.
pub(crate) fn say(message: impl Display) {
    say_to(io::stderr(), message);
}

/// Writes one line, in one piece so that other output cannot split it.
pub(crate) fn say_to(mut to: impl Write, message: impl Display) {
    // There is nowhere left to report a failure to report.
    let _ = to.write_all(format!("pinwire: {message}\n").as_bytes());
}

/// The status that a shell gives a process killed by `signal`.
pub(crate) fn killed_by(signal: i32) -> u8 {
    128 | signal as u8
}

/// The status that a shell gives a process that ended so.
pub(crate) fn code(status: ExitStatus) -> u8 {
    match status.signal() {
        Some(signal) => killed_by(signal),
        None => status.code().map_or(OWN_FAILURE, |code| code as u8),
    }
}

/// How a process ended, as the rest of a sentence about it.
pub(crate) fn ending(status: ExitStatus) -> String {
    match status.signal().map(|signal| (signal, signal_hook::low_level::signal_name(signal))) {
        Some((_, Some(name))) => format!("was killed by {name}"),
        Some((signal, None)) => format!("was killed by signal {signal}"),
        None => format!("exited with status {}", code(status)),
    }
}
