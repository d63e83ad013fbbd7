//! What the Rust programs that `scripts/compare` times have in common. Internal to `pinwire`.

#![forbid(unsafe_code)]

use std::env;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_setaffinity};

/// Keeps this thread to the first or the second of the cores that every entrant gets.
pub fn pin(index: usize) -> Result<()> {
    let list = env::var("COMPARE_CORES").context("COMPARE_CORES")?;
    let mut cores = CpuSet::new();
    cores.set(list.split(',').nth(index).context("COMPARE_CORES is not A,B")?.parse()?);
    Ok(sched_setaffinity(None, &cores)?)
}

/// Warms up, and returns the nanoseconds of a round in a loop of about `seconds`.
///
/// `run` does some rounds, and gives every rank the same time for them, in seconds.
pub fn time_round(seconds: f64, mut run: impl FnMut(u64) -> Result<f64>) -> Result<f64> {
    run(1)?;
    let mut rounds = 1;
    loop {
        let took = run(rounds)?;
        if took >= seconds / 8.0 {
            let rounds = (rounds as f64 * seconds / took) as u64 + 1;
            return Ok(1e9 * run(rounds)? / rounds as f64);
        }
        rounds *= 2;
    }
}
