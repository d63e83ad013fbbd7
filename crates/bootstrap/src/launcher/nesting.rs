//! Chooses among nested launchers, which inherit each other's variables.
//!
//! A process's ancestors show the order: an inner launcher has the outer one's variables in its own
//! environment. They show nothing where a daemon starts the process, as under `srun`, or where a
//! container hides them. Variables that disagree are then an error.

use super::layer::{Kind, Layer};
use super::slurm;
use crate::{Environment, Error};

/// The launcher whose job this process belongs to, if any.
pub(super) fn innermost(environment: &Environment) -> Result<Option<Layer>, Error> {
    let mut layers = Layer::all(environment);
    let ancestors = if layers.len() > 1 { environment.ancestors() } else { Vec::new() };
    let step = layers.iter().find(|layer| layer.kind == Kind::Slurm);
    let step_has_others = step.is_some_and(Layer::has_others);
    let nest = Nest { environment, ancestors, step_has_others };
    layers.retain(|layer| !nest.is_stale(layer));
    let Some(first) = layers.first().map(|layer| layer.size) else { return Ok(None) };

    let mut chosen = layers.remove(0);
    // A launcher of one process multiplies nothing, so the job around it is the one to join.
    layers.retain(|layer| layer.size != Some(1) && !(layer.size == first && nest.may_copy(layer)));
    layers.sort_by_key(|layer| nest.age(layer));
    if layers.first().is_some_and(|inner| nest.age(inner) < nest.age(&chosen)) {
        chosen = layers.remove(0);
    }
    let is_rival = |other: &Layer| {
        nest.age(other) == nest.age(&chosen) && other.has_others() && nest.clash(&chosen, other)
    };
    match layers.iter().position(is_rival) {
        None => Ok(Some(chosen)),
        Some(index) if chosen.kind == Kind::Slurm => Ok(Some(layers.remove(index))),
        Some(index) => Err(nest.explain(&chosen, &layers[index])),
    }
}

struct Nest<'a> {
    environment: &'a Environment,
    /// The parent comes first.
    ancestors: Vec<Environment>,
    step_has_others: bool,
}

impl Nest<'_> {
    /// Through how many ancestors the variables have come down unchanged.
    fn age(&self, layer: &Layer) -> usize {
        let has_them = |ancestor: &&Environment| {
            layer.variables.iter().all(|name| ancestor.text(name) == self.environment.text(name))
        };
        self.ancestors.iter().take_while(has_them).count()
    }

    /// Whether Slurm's task had the variables already, so that no launcher within it set them.
    fn came_with_step(&self, layer: &Layer) -> bool {
        let task = self.environment.number("SLURM_TASK_PID").ok().flatten();
        let mut holders = [self.environment].into_iter().chain(&self.ancestors[..self.age(layer)]);
        self.environment.has("SLURM_STEP_NUM_TASKS")
            && task.is_some()
            && holders.any(|holder| holder.process() == task)
    }

    /// Whether `srun` has only passed the variables on, and they lead to no job.
    fn is_stale(&self, layer: &Layer) -> bool {
        let environment = self.environment;
        let is_own = |step| slurm::is_this_step(environment, step);
        let is_handed_to_all = self.step_has_others && self.came_with_step(layer);
        match layer.kind {
            Kind::Manual | Kind::Slurm => false,
            Kind::Torchrun => {
                let ways = ["MASTER_ADDR", "LOCAL_WORLD_SIZE", "PINWIRE_COORDINATOR"];
                is_handed_to_all && !ways.into_iter().any(|name| environment.has(name))
            }
            Kind::Pmi => match environment.text("PMI_JOBID") {
                Some(step) => self.came_with_step(layer) && !is_own(step),
                None => is_handed_to_all,
            },
            Kind::Pmix => match slurm::pmix_step(environment) {
                Some(step) => environment.has("SLURM_JOB_ID") && !is_own(step),
                None => is_handed_to_all,
            },
            Kind::Other => is_handed_to_all,
        }
    }

    /// Scripts copy a launcher's numbers into such variables, for libraries that read them.
    fn may_copy(&self, layer: &Layer) -> bool {
        match layer.kind {
            Kind::Torchrun => !self.environment.has("TORCHELASTIC_RUN_ID"),
            Kind::Other => layer.size.is_some(),
            _ => false,
        }
    }

    /// Whether following `chosen` may split or multiply the job of `other`, which may be within it.
    fn clash(&self, chosen: &Layer, other: &Layer) -> bool {
        match chosen.kind {
            _ if chosen.size == Some(1) => true,
            // A script may number a launcher's processes as it likes, but `pinwire run` is no script.
            Kind::Manual => self.environment.text("PINWIRE_COORDINATOR").is_some_and(is_of_run),
            Kind::Torchrun => {
                other.kind == Kind::Slurm
                    && self.came_with_step(chosen)
                    && (chosen.rank, chosen.size) != (other.rank, other.size)
            }
            Kind::Slurm => other.size.is_some(),
            Kind::Pmi | Kind::Pmix | Kind::Other => false,
        }
    }

    fn explain(&self, chosen: &Layer, other: &Layer) -> Error {
        let job = if chosen.size == Some(1) { "a job of one rank" } else { "one job" };
        let [ours, theirs] = [chosen, other].map(|layer| layer.describe(self.environment));
        Error::Setting(format!(
            "the variables of two launchers disagree: {ours} describe {job}, but another is \
             described by {theirs}. Unset the former to join the latter, or set only \
             PINWIRE_RANK=0 and PINWIRE_SIZE=1 to run alone"
        ))
    }
}

/// `pinwire run` names its coordinator by 16 random bytes.
fn is_of_run(coordinator: &str) -> bool {
    let name = coordinator.strip_prefix("@pinwire-");
    name.is_some_and(|name| hex::decode_to_slice(name, &mut [0; 16]).is_ok())
}
