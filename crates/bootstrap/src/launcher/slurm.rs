//! A step of plain `srun`, whose ranks meet on its first node.

use super::{Rendezvous, absent, coordinator, place};
use crate::{Environment, Error, Settings};

pub(super) fn step(settings: &Settings, environment: &Environment) -> Result<Rendezvous, Error> {
    let (rank, size) = place(environment, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")?;
    let nodes = environment.text("SLURM_STEP_NODELIST");
    let nodes = nodes.ok_or_else(|| absent("SLURM_STEP_NODELIST", "SLURM_STEP_NUM_TASKS"))?;
    let first = first_node(nodes);
    let host = (first != nodes.replace(['[', ']'], "")).then_some(first.as_str());
    let number = |name| environment.number(name).map(|number| u64::from(number.unwrap_or(0)));
    // A prime keeps the steps of nearby jobs on different ports.
    let job = number("SLURM_JOB_ID")? * 1009 + number("SLURM_STEP_ID")?;
    Ok(Rendezvous { rank, size, coordinator: coordinator(settings, host, "slurm", job) })
}

/// The first name in a list such as `rack[1-2]n[07,09-12],login`.
fn first_node(nodes: &str) -> String {
    let mut name = String::new();
    let mut rest = nodes;
    loop {
        let (plain, tail) = rest.split_at(rest.find([',', '[']).unwrap_or(rest.len()));
        name.push_str(plain);
        let Some((ranges, tail)) = tail.strip_prefix('[').and_then(|tail| tail.split_once(']'))
        else {
            return name;
        };
        name.extend(ranges.split([',', '-']).next());
        rest = tail;
    }
}
