//! Recognises what started this process.

mod slurm;

use std::fmt;
use std::ops::RangeInclusive;

use crate::settings::{Coordinator, MAX_RANKS};
use crate::{Environment, Error, Settings};

/// What started this process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Launcher {
    /// Nothing did, so it is a group of one.
    None,
    /// `pinwire run`, a container scheduler or a person, through `PINWIRE_RANK` and its kin.
    Manual(Rendezvous),
    /// `torchrun`, or anything that sets its variables.
    Torchrun(Rendezvous),
    /// MPICH's `mpiexec`, or `srun --mpi=pmi2`.
    Pmi {
        /// This process's rank.
        rank: u32,
        /// The number of ranks.
        size: u32,
        /// The inherited socket that leads to the launcher.
        descriptor: u32,
    },
    /// Open MPI's `mpirun`, or `srun --mpi=pmix`.
    Pmix,
    /// `srun` with no MPI plugin.
    Slurm(Rendezvous),
}

/// A place in a job whose ranks meet at rank 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rendezvous {
    /// This process's rank.
    pub rank: u32,
    /// The number of ranks.
    pub size: u32,
    /// Where rank 0 listens.
    pub coordinator: Coordinator,
    /// The launcher's number for the job, or 0. It keeps apart jobs that share a secret and a port.
    pub job: u64,
}

/// Variables in which launchers give the job's size.
const SIZES: [&str; 6] = [
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "JSM_NAMESPACE_SIZE",
    "FLUX_JOB_SIZE",
    "WORLD_SIZE",
];
/// Variables that only a launcher sets.
const SIGNS: [&str; 5] = ["PMI_PORT", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE", "PMI_FD"];

impl Launcher {
    /// Nested launchers inherit each other's variables, so the usual innermost is tried first.
    pub fn detect(settings: &Settings, environment: &Environment) -> Result<Self, Error> {
        let has = |name| environment.has(name);
        if settings.rank.is_some() || settings.size.is_some() {
            manual(settings)
        } else if has("RANK") && has("WORLD_SIZE") {
            let place = torchrun(settings, environment)?;
            // Images and schedulers set these two for a whole container, whatever is started in it.
            if place.size == 1 && !has("TORCHELASTIC_RUN_ID") {
                let rivals = SIZES.into_iter().chain(["SLURM_STEP_NUM_TASKS"]);
                refuse_to_split(environment, "RANK and WORLD_SIZE", rivals)?;
            }
            Ok(Self::Torchrun(place))
        } else if has("PMI_FD") && has("PMI_RANK") {
            let (rank, size) = place(environment, "PMI_RANK", "PMI_SIZE")?;
            if size == 1 {
                refuse_to_split(environment, "PMI_FD, PMI_RANK and PMI_SIZE", SIZES)?;
            }
            Ok(Self::Pmi { rank, size, descriptor: required(environment, "PMI_FD", "PMI_RANK")? })
        } else if has("PMIX_NAMESPACE") && has("PMIX_RANK") && !slurm::inherits_pmix(environment) {
            Ok(Self::Pmix)
        } else if has("SLURM_STEP_NUM_TASKS") {
            let step = slurm::step(settings, environment)?;
            refuse_other_sizes(environment, step.size)?;
            Ok(Self::Slurm(step))
        } else if let Some(sign) = SIGNS.into_iter().find(|name| has(name)) {
            Err(not_understood(sign))
        } else if settings.coordinator.is_some() {
            manual(settings)
        } else {
            refuse_other_sizes(environment, 1).map(|()| Self::None)
        }
    }

    /// Whether no launcher expects more of this process: there is none, or it is the only task of
    /// one, as in a shell from `srun --pty`.
    pub fn is_idle(&self, environment: &Environment) -> bool {
        match self {
            Self::None => true,
            Self::Torchrun(place) | Self::Slurm(place) => place.size == 1,
            Self::Pmi { size, .. } => *size == 1,
            Self::Pmix => slurm::is_only_pmix_task(environment),
            Self::Manual(_) => false,
        }
    }
}

impl fmt::Display for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Manual(_) => "PINWIRE_RANK",
            Self::Torchrun(_) => "torchrun",
            Self::Pmi { .. } => "PMI-1",
            Self::Pmix => "PMIx",
            Self::Slurm(_) => "srun",
        })
    }
}

fn manual(settings: &Settings) -> Result<Launcher, Error> {
    let missing = |name| {
        Error::Setting(format!(
            "{name} is not set: a rank that is started by hand needs PINWIRE_RANK, PINWIRE_SIZE \
             and PINWIRE_COORDINATOR"
        ))
    };
    let rank = settings.rank.ok_or_else(|| missing("PINWIRE_RANK"))?;
    let size = settings.size.ok_or_else(|| missing("PINWIRE_SIZE"))?;
    check_place(("PINWIRE_RANK", rank), ("PINWIRE_SIZE", size))?;
    match settings.coordinator.clone() {
        Some(coordinator) => Ok(Launcher::Manual(Rendezvous { rank, size, coordinator, job: 0 })),
        None if size == 1 => Ok(Launcher::None),
        None => Err(missing("PINWIRE_COORDINATOR")),
    }
}

fn torchrun(settings: &Settings, environment: &Environment) -> Result<Rendezvous, Error> {
    let (rank, size) = place(environment, "RANK", "WORLD_SIZE")?;
    let job = environment.number("MASTER_PORT")?.unwrap_or_default().into();
    let host = if size == 1 || environment.number("LOCAL_WORLD_SIZE")? == Some(size) {
        None
    } else {
        let host = environment.text("MASTER_ADDR").or(settings.coordinator.as_ref().map(|_| ""));
        Some(host.ok_or_else(|| absent("MASTER_ADDR", "WORLD_SIZE"))?)
    };
    Ok(Rendezvous { rank, size, coordinator: coordinator(settings, host, "torchrun", job), job })
}

/// Where the ranks of launcher's job number `job` meet. `host` is absent if there is only this one.
fn coordinator(settings: &Settings, host: Option<&str>, launcher: &str, job: u64) -> Coordinator {
    // These lie below both the kernel's ephemeral ports and torchrun's own.
    const PORTS: RangeInclusive<u16> = 20_000..=28_999;
    settings.coordinator.clone().unwrap_or_else(|| match host {
        None => Coordinator::Local(format!("pinwire-{launcher}-{job}")),
        Some(host) => {
            let ports = settings.ports.clone().unwrap_or(PORTS);
            let port = ports.start() + (job % ports.len() as u64) as u16;
            let host = host.trim_matches(['[', ']']).to_lowercase();
            Coordinator::Network(host, port)
        }
    })
}

fn place(environment: &Environment, rank: &str, size: &str) -> Result<(u32, u32), Error> {
    let place = (required(environment, rank, size)?, required(environment, size, rank)?);
    check_place((rank, place.0), (size, place.1)).map(|()| place)
}

/// Each number comes with the name of its source.
pub(crate) fn check_place(
    (rank_name, rank): (&str, u32),
    (size_name, size): (&str, u32),
) -> Result<(), Error> {
    if !(1..=MAX_RANKS).contains(&size) {
        Err(Error::Setting(format!("{size_name} is {size}: a job has 1 to {MAX_RANKS} ranks")))
    } else if rank >= size {
        let last = size - 1;
        Err(Error::Setting(format!(
            "{rank_name} is {rank}, but {size_name} is {size}: ranks run from 0 to {last}"
        )))
    } else {
        Ok(())
    }
}

fn required(environment: &Environment, name: &str, because: &str) -> Result<u32, Error> {
    environment.number(name)?.ok_or_else(|| absent(name, because))
}

fn absent(name: &str, because: &str) -> Error {
    Error::Setting(format!("{because} is set but {name} is not: set both, or neither"))
}

fn refuse_other_sizes(environment: &Environment, size: u32) -> Result<(), Error> {
    let differs =
        |name: &&str| matches!(environment.number(name), Ok(Some(other)) if other != size);
    SIZES.into_iter().find(differs).map_or(Ok(()), |name| Err(not_understood(name)))
}

/// The variables of a job of one, which `ours` names, may be left over from around a larger job.
fn refuse_to_split(
    environment: &Environment,
    ours: &str,
    sizes: impl IntoIterator<Item = &'static str>,
) -> Result<(), Error> {
    let is_larger = |name: &&str| matches!(environment.number(name), Ok(Some(2..)));
    sizes.into_iter().find(is_larger).map_or(Ok(()), |larger| {
        Err(Error::Setting(format!(
            "{ours} describe a job of one rank, but {larger} describes a larger one. Unset \
             the former to join that job, or set PINWIRE_RANK=0 and PINWIRE_SIZE=1 to run alone"
        )))
    })
}

fn not_understood(variable: &str) -> Error {
    Error::Setting(format!(
        "{variable} is set, so a launcher started this process, but it offers neither PMI-1 on \
         PMI_FD nor PMIx. Set PINWIRE_RANK, PINWIRE_SIZE and PINWIRE_COORDINATOR from its \
         variables, or PINWIRE_RANK=0 and PINWIRE_SIZE=1 to run alone"
    ))
}
