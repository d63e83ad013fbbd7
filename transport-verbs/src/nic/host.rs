//! What the kernel says about this process.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities, sched_getcpu};

use crate::device::LockedMemory;

/// How much memory this process may pin, and has.
pub fn locked_memory() -> LockedMemory {
    let limit = getrlimit(Resource::Memlock).current.and_then(|limit| limit.try_into().ok());
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let pinned = status.lines().find_map(|line| leading_number(line.strip_prefix("VmPin:")?));
    LockedMemory {
        limit: limit.filter(|_| !is_exempt()),
        used: pinned.unwrap_or(0) as usize * 1024,
    }
}

/// The capability lifts the limit only in the first user namespace, which maps every id.
fn is_exempt() -> bool {
    let map = fs::read_to_string("/proc/self/uid_map");
    map.map_or(true, |map| map.split_whitespace().eq(["0", "0", "4294967295"]))
        && capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
}

/// The node of the core that this thread is on.
pub(super) fn numa_node() -> Option<u32> {
    let entries = fs::read_dir(format!("/sys/devices/system/cpu/cpu{}", sched_getcpu())).ok()?;
    entries
        .flatten()
        .find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())
}

/// The number that a file starts with, unless it is negative.
pub(super) fn number_in(file: &Path) -> Option<u32> {
    leading_number(&fs::read_to_string(file).ok()?)
}

fn leading_number(text: &str) -> Option<u32> {
    text.trim_start().split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}
