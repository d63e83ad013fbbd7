//! Divides the cores that the launcher may use among its ranks.

use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity};

/// An equal share of the allowed cores for each of `ranks`, or none when they do not fit.
pub(super) fn shares(ranks: usize) -> Vec<Vec<usize>> {
    // Pinning is only an optimisation, so a host that will not tell its cores goes without.
    let Ok(allowed) = sched_getaffinity(None) else { return Vec::new() };
    let mut cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    // The threads of one core are often numbered far apart, and should go to the same rank.
    cores.sort_by_cached_key(|&core| {
        (topology(core, "physical_package_id"), topology(core, "core_id"))
    });
    divide(&cores, ranks)
}

fn topology(core: usize, name: &str) -> Option<u32> {
    let path = format!("/sys/devices/system/cpu/cpu{core}/topology/{name}");
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn divide(cores: &[usize], ranks: usize) -> Vec<Vec<usize>> {
    let each = cores.len().checked_div(ranks).unwrap_or(0);
    if each == 0 {
        return Vec::new();
    }
    // Spreading the shares leaves the spare cores between them, not all on the last socket.
    (0..ranks).map(|rank| cores[rank * cores.len() / ranks..][..each].to_vec()).collect()
}

#[cfg(test)]
mod tests {
    use super::divide;

    #[test]
    fn shares_are_equal_and_never_overlap() {
        let cores: Vec<usize> = (0..48).collect();
        for ranks in 1..=cores.len() {
            let shares = divide(&cores, ranks);
            assert_eq!(shares.len(), ranks);
            assert!(shares.iter().all(|share| share.len() == cores.len() / ranks));
            assert!(shares.concat().is_sorted_by(|a, b| a < b));
        }
    }

    #[test]
    fn ranks_that_outnumber_the_cores_get_no_share() {
        assert!(divide(&[4, 5], 3).is_empty());
    }
}
