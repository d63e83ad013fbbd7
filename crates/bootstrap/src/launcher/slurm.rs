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
    // A host file or the topology can place ranks in another order than the list's.
    if rank == 0 && host.is_some() && settings.coordinator.is_none() && number("SLURM_NODEID")? != 0
    {
        return Err(Error::Setting(format!(
            "the ranks look for rank 0 on {first}, the step's first node, but Slurm put it on \
             another. Use --mpi=pmix or --mpi=pmi2, or set PINWIRE_COORDINATOR to a port of \
             rank 0's node"
        )));
    }
    // Slurm 26.05 prints the step as a signed number, which is -6 in `salloc`'s shell.
    let step = match environment.text("SLURM_STEP_ID").map(str::parse::<i32>) {
        Some(Ok(signed)) => signed.cast_unsigned().into(),
        _ => number("SLURM_STEP_ID")?,
    };
    // A prime above the steps of any job keeps those of nearby jobs on different ports.
    let job = number("SLURM_JOB_ID")? * 1_000_003 + step;
    Ok(Rendezvous { rank, size, coordinator: coordinator(settings, host, "slurm", job), job })
}

/// Whether the PMIx variables are those of an outer step, such as the shell that started this one.
pub(super) fn inherits_pmix(environment: &Environment) -> bool {
    let steps = pmix_step(environment).zip(environment.text("SLURM_STEP_ID"));
    steps.is_some_and(|(theirs, ours)| theirs != ours)
}

pub(super) fn is_only_pmix_task(environment: &Environment) -> bool {
    pmix_step(environment).is_some() && environment.text("SLURM_STEP_NUM_TASKS") == Some("1")
}

/// Slurm names a namespace `slurm.pmix.JOB.STEP`.
fn pmix_step(environment: &Environment) -> Option<&str> {
    let name = environment.text("PMIX_NAMESPACE")?.strip_prefix("slurm.pmix.")?;
    Some(name.split_once('.')?.1)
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
