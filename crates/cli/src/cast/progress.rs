//! One line on the terminal, which is wiped at the end.

use std::fs::{File, OpenOptions};
use std::io::Write;

pub(super) struct Progress {
    terminal: Option<File>,
    total: u64,
    percent: Option<u64>,
}

impl Progress {
    /// A launcher puts a pipe in place of standard error, so this goes to the terminal itself.
    pub(super) fn new(is_shown: bool, total: u64) -> Self {
        let open = || OpenOptions::new().write(true).open("/dev/tty").ok();
        Self { terminal: is_shown.then(open).flatten(), total, percent: None }
    }

    pub(super) fn show(&mut self, done: u64) {
        let percent = done.saturating_mul(100) / self.total.max(1);
        if self.percent.replace(percent) != Some(percent) {
            let (done, total) = (done >> 20, self.total >> 20);
            self.draw(&format!("pinwire: sent {done} of {total} MiB ({percent}%)"));
        }
    }

    fn draw(&mut self, line: &str) {
        // A terminal that has gone is no reason to stop copying.
        self.terminal.take_if(|terminal| write!(terminal, "\r\x1b[K{line}").is_err());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.percent.is_some() {
            self.draw("");
        }
    }
}
