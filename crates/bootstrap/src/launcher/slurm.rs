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
    // A host file, the topology or a heterogeneous step can put rank 0 on another node.
    let is_chair = match environment.text("SLURMD_NODENAME") {
        Some(node) if host.is_some() && settings.coordinator.is_none() => {
            node == first && number("SLURM_LOCALID")? == 0
        }
        _ => rank == 0,
    };
    // Slurm 26.05 prints the step as a signed number, which is -6 in `salloc`'s shell.
    let step = match environment.text("SLURM_STEP_ID").map(str::parse::<i32>) {
        Some(Ok(signed)) => signed.cast_unsigned().into(),
        _ => number("SLURM_STEP_ID")?,
    };
    // A prime above the steps of any job keeps those of nearby jobs on different ports.
    let job = number("SLURM_JOB_ID")? * 1_000_003 + step;
    let coordinator = coordinator(settings, host, "slurm", job);
    Ok(Rendezvous { rank, size, coordinator, is_chair, job })
}

/// Whether `JOB.STEP` is this step, and not an outer one such as the shell that started it.
pub(super) fn is_this_step(environment: &Environment, name: &str) -> bool {
    let Some((job, step)) = name.split_once('.') else { return false };
    // Each component of a heterogeneous job has an id of its own.
    let mut jobs = environment.iter().filter(|(variable, _)| variable.starts_with("SLURM_JOB_ID"));
    jobs.any(|(_, id)| id == job) && environment.text("SLURM_STEP_ID").is_none_or(|id| id == step)
}

pub(super) fn is_only_pmix_task(environment: &Environment) -> bool {
    pmix_step(environment).is_some() && environment.text("SLURM_STEP_NUM_TASKS") == Some("1")
}

/// Slurm names a namespace `slurm.pmix.JOB.STEP`.
pub(super) fn pmix_step(environment: &Environment) -> Option<&str> {
    environment.text("PMIX_NAMESPACE")?.strip_prefix("slurm.pmix.")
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
