//! The variables that each launcher leaves in a process's environment.

use super::slurm;
use crate::Environment;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Manual,
    Torchrun,
    Pmi,
    Pmix,
    Slurm,
    /// One through which ranks cannot meet.
    Other,
}

/// What one launcher says of this process.
pub(super) struct Layer {
    pub(super) kind: Kind,
    pub(super) variables: &'static [&'static str],
    pub(super) rank: Option<u32>,
    pub(super) size: Option<u32>,
}

/// Variables in which launchers give the job's size.
static SIZES: [&str; 6] = [
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "JSM_NAMESPACE_SIZE",
    "FLUX_JOB_SIZE",
    "WORLD_SIZE",
];
/// Variables in which launchers give a rank from 0.
static RANKS: [&str; 3] = ["PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE"];

impl Layer {
    /// Those in `environment`, with the usual innermost first.
    pub(super) fn all(environment: &Environment) -> Vec<Self> {
        let has = |name| environment.has(name);
        let number = |name| environment.number(name).ok().flatten();
        let mut all = Vec::new();
        let mut add = |kind, variables, rank, size| all.push(Self { kind, variables, rank, size });
        if has("PINWIRE_RANK") && has("PINWIRE_SIZE") {
            let variables = &["PINWIRE_RANK", "PINWIRE_SIZE", "PINWIRE_COORDINATOR"][..];
            add(Kind::Manual, variables, number("PINWIRE_RANK"), number("PINWIRE_SIZE"));
        }
        if has("RANK") && has("WORLD_SIZE") {
            add(Kind::Torchrun, &["RANK", "WORLD_SIZE"], number("RANK"), number("WORLD_SIZE"));
        }
        if has("PMI_FD") && has("PMI_RANK") {
            let variables = &["PMI_FD", "PMI_RANK", "PMI_SIZE"];
            add(Kind::Pmi, variables, number("PMI_RANK"), number("PMI_SIZE"));
        }
        if has("PMIX_NAMESPACE") && has("PMIX_RANK") {
            let (variables, size): (&[_], _) = match slurm::pmix_step(environment) {
                None if has("OMPI_COMM_WORLD_SIZE") => {
                    (&["PMIX_NAMESPACE", "PMIX_RANK", "OMPI_COMM_WORLD_SIZE"], number(SIZES[0]))
                }
                step => {
                    (&["PMIX_NAMESPACE", "PMIX_RANK"], step.and(number("SLURM_STEP_NUM_TASKS")))
                }
            };
            add(Kind::Pmix, variables, number("PMIX_RANK"), size);
        }
        if has("SLURM_STEP_NUM_TASKS") {
            let variables = &["SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID", "SLURM_JOB_ID"];
            add(Kind::Slurm, variables, number("SLURM_PROCID"), number("SLURM_STEP_NUM_TASKS"));
        }
        let is_claimed = |name| all.iter().any(|layer: &Self| layer.variables.contains(name));
        let others: Vec<_> =
            Self::others(environment).filter(|other| !is_claimed(&other.variables[0])).collect();
        all.extend(others);
        all
    }

    fn others(environment: &Environment) -> impl Iterator<Item = Self> {
        let number = |name| environment.number(name).ok().flatten();
        let other = |name, rank, size| Self {
            kind: Kind::Other,
            variables: std::slice::from_ref(name),
            rank,
            size,
        };
        // A PBS job's script is its task 1. OpenPBS numbers the later ones in hexadecimal.
        let pbs_task = environment.text("PBS_TASKNUM").map(|it| u32::from_str_radix(it, 16));
        let signs = [
            (&"PMI_PORT", true),
            (&"PMI_FD", true),
            (&"LSF_PM_TASKID", number("LSB_DJOB_NUMPROC") != Some(1)),
            (&"PBS_TASKNUM", matches!(pbs_task, Some(Ok(2..)))),
        ];
        let signs = signs.into_iter().filter(|(_, counts)| *counts);
        let signs = signs.map(move |(name, _)| other(name, None, None));
        let ranks = RANKS.iter().map(move |name| other(name, number(name), None));
        let sizes = SIZES.iter().map(move |name| other(name, None, number(name)));
        let sizes = sizes.filter(|layer| layer.size.is_some_and(|size| size != 1));
        signs.chain(ranks).chain(sizes).filter(|layer| environment.has(layer.variables[0]))
    }

    /// Whether the launcher has started other processes too, as far as its variables tell.
    pub(super) fn has_others(&self) -> bool {
        self.size.map_or(self.rank != Some(0), |size| size > 1)
    }

    /// "RANK=0, WORLD_SIZE=1".
    pub(super) fn describe(&self, environment: &Environment) -> String {
        let show = |name| Some(format!("{name}={}", environment.text(name)?));
        self.variables.iter().copied().filter_map(show).collect::<Vec<_>>().join(", ")
    }
}
