//! What is compared, and the targets.

use anyhow::{Result, bail};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fabric {
    Shm,
    Tcp,
    Verbs,
}

pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) fabric: Fabric,
    /// The loop, as the programs in `bench/loops` name it.
    pub(crate) work: &'static str,
    pub(crate) sizes: &'static [usize],
    pub(crate) ranks: usize,
    /// The most that pinwire's time may be, as a multiple of the best peer's.
    pub(crate) target: f64,
    /// The loop of `floors.c` that no library can beat.
    pub(crate) floor: Option<&'static str>,
    /// The loop that two ranks of pinwire run as the only peer, to show what a burden costs.
    pub(crate) unburdened: Option<&'static str>,
}

/// Every power of two from 8 B to 64 MiB.
const SWEEP: [usize; 24] = {
    let (mut sizes, mut index) = ([0; 24], 0);
    while index < sizes.len() {
        sizes[index] = 8 << index;
        index += 1;
    }
    sizes
};
const CACHE_LINE: Option<&str> = Some("cache-line");

const fn shm(name: &'static str, work: &'static str, sizes: &'static [usize], target: f64) -> Row {
    Row { name, fabric: Fabric::Shm, work, sizes, ranks: 2, target, floor: None, unburdened: None }
}

const fn tcp(name: &'static str, work: &'static str, sizes: &'static [usize], target: f64) -> Row {
    Row { fabric: Fabric::Tcp, ..shm(name, work, sizes, target) }
}

pub(crate) const HOST_ROWS: &[Row] = &[
    Row { floor: CACHE_LINE, ..shm("shm-8", "pingpong", &[8], 0.65) },
    shm("shm-1k", "pingpong", &[KIB], 0.8),
    shm("shm-64k", "pingpong", &[64 * KIB], 1.0),
    shm("shm-1m", "pingpong", &[MIB], 0.6),
    shm("shm-give", "hand-over", &[MIB], 0.5),
    shm("shm-rewritten", "rewritten", &[64 * KIB, MIB], 1.0),
    shm("shm-stream", "stream", &[8], 0.33),
    Row { floor: Some("socket"), ..tcp("tcp-8", "pingpong", &[8], 0.9) },
    tcp("tcp-1m", "pingpong", &[MIB], 1.0),
    tcp("tcp-backlog", "backlog", &[8], 0.2),
    tcp("tcp-lone", "lone", &[8], 1.0),
    Row { floor: CACHE_LINE, ..shm("barrier", "barrier", &[8], 0.6) },
    Row { ranks: 8, ..shm("crowded-barrier", "barrier", &[8], 0.8) },
    Row { floor: CACHE_LINE, ..shm("allreduce-8", "allreduce", &[8], 0.5) },
    shm("allreduce-1m", "allreduce", &[MIB], 0.65),
    shm("allreduce-bufs", "allreduce-bufs", &[MIB], 0.45),
    Row { ranks: 32, ..shm("start", "start", &[8], 0.1) },
    shm("jacobi", "jacobi", &[96 * 8], 1.0),
    Row { ranks: 64, unburdened: Some("among-idle"), ..shm("idle-shm", "among-idle", &[8], 1.2) },
    Row { ranks: 64, unburdened: Some("among-idle"), ..tcp("idle-tcp", "among-idle", &[8], 1.2) },
    Row { unburdened: Some("pingpong"), ..shm("unmatched", "among-unmatched", &[8], 1.2) },
    shm("sweep-shm", "pingpong", &SWEEP, 1.0),
    tcp("sweep-tcp", "pingpong", &SWEEP, 1.0),
];

pub(crate) const SOFT_ROCE_ROWS: &[Row] = &[
    Row { fabric: Fabric::Verbs, ..shm("verbs-8", "pingpong", &[8], 1.0) },
    Row { fabric: Fabric::Verbs, ..shm("verbs-1m", "backlog", &[MIB], 1.0) },
    Row { fabric: Fabric::Verbs, ..shm("verbs-get", "get", &[8], 1.15) },
];

/// Whether `wanted` is `name`, or its first words, in any case.
pub(crate) fn selects(wanted: &str, name: &str) -> bool {
    let rest = name.strip_prefix(&wanted.trim().to_lowercase());
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}

/// Refuses a selection that matches none of `names`.
pub(crate) fn check_selection(wanted: &[String], names: &[&str], what: &str) -> Result<()> {
    match wanted.iter().find(|wanted| !names.iter().any(|name| selects(wanted, name))) {
        Some(unknown) => bail!("there is no {what} {unknown:?}; choose from {}", names.join(", ")),
        None => Ok(()),
    }
}

pub(crate) fn is_selected(wanted: &[String], name: &str) -> bool {
    wanted.is_empty() || wanted.iter().any(|wanted| selects(wanted, name))
}

#[cfg(test)]
mod tests {
    use super::selects;

    #[test]
    fn a_selection_matches_whole_words_from_the_start() {
        assert!(selects("shm", "shm-1k") && selects(" SHM-1K", "shm-1k"));
        assert!(!selects("shm-1", "shm-1k") && !selects("shm", "sweep-shm"));
    }
}
