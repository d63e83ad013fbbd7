//! Finds and kills everything that a job started, even what left its process group or session.

use std::fs;

use anyhow::{Context, Result};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, waitpid,
};

/// The processes that descend from this one, and were started after it asked.
pub(super) struct Descendants {
    /// Children from before, such as those of a shell that replaced itself with us.
    strangers: Vec<Pid>,
}

impl Descendants {
    /// Makes orphaned descendants our children instead of init's, so that none gets away.
    pub(super) fn adopt() -> Result<Self> {
        set_child_subreaper(Some(getpid())).context("cannot adopt orphaned processes")?;
        Ok(Self { strangers: children()? })
    }

    /// Kills them a generation at a time: each death makes the next generation our children.
    ///
    /// Only children are signalled, and their ids cannot be reused until we have waited for them.
    pub(super) fn kill_all(&self) -> Result<()> {
        loop {
            let mut killed = children()?;
            // One that has changed its user is beyond our reach, and waiting for it would hang.
            killed.retain(|&pid| {
                !self.strangers.contains(&pid) && kill_process(pid, Signal::KILL).is_ok()
            });
            if killed.is_empty() {
                return Ok(());
            }
            for pid in killed {
                waitpid(Some(pid), WaitOptions::empty())
                    .context("cannot wait for a killed process")?;
            }
        }
    }
}

fn children() -> Result<Vec<Pid>> {
    let me = std::process::id();
    // The main thread starts every child and inherits every orphan.
    if let Ok(list) = fs::read_to_string(format!("/proc/self/task/{me}/children")) {
        return Ok(list.split_whitespace().filter_map(parse_pid).collect());
    }
    // Not every kernel is built with that file.
    let processes = fs::read_dir("/proc").context("cannot list the processes in /proc")?;
    let pids = processes.filter_map(|entry| parse_pid(entry.ok()?.file_name().to_str()?));
    Ok(pids.filter(|&pid| parent_of(pid) == Some(me)).collect())
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}

fn parent_of(pid: Pid) -> Option<u32> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    // The fields are "pid (name) state parent", and the name may hold any byte.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()
}
