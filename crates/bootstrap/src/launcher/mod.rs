//! Recognises what started this process.

mod layer;
mod nesting;
mod slurm;

use std::fmt;
use std::ops::RangeInclusive;

use socket2::Socket;

use self::layer::Kind;
use crate::settings::{Coordinator, MAX_RANKS};
use crate::shortage::Shortage;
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

/// A place in a job whose ranks meet at one of them, which is nearly always rank 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rendezvous {
    /// This process's rank.
    pub rank: u32,
    /// The number of ranks.
    pub size: u32,
    /// Where the ranks meet.
    pub coordinator: Coordinator,
    /// Whether this is the rank that listens there.
    pub is_chair: bool,
    /// The launcher's number for the job, or 0. It keeps apart jobs that share a secret and a port.
    pub job: u64,
}

impl Launcher {
    /// Of nested launchers, this is the innermost that started several processes.
    pub fn detect(settings: &Settings, environment: &Environment) -> Result<Self, Error> {
        let is_placed = settings.rank.is_some() || settings.size.is_some();
        if is_placed {
            let number = |name| environment.number(name).ok().flatten();
            let is_from_builder =
                (settings.rank, settings.size) != (number("PINWIRE_RANK"), number("PINWIRE_SIZE"));
            let launcher = manual(settings)?;
            // No launcher gives a place with no coordinator, so that too is the user's own choice.
            if is_from_builder || launcher == Self::None {
                return Ok(launcher);
            }
        }
        let Some(layer) = nesting::innermost(environment)? else {
            return if settings.coordinator.is_some() { manual(settings) } else { Ok(Self::None) };
        };
        // The coordinator of an outer job is not for an inner one.
        let coordinator = settings.coordinator.clone().filter(|_| !is_placed);
        let inner = Settings { coordinator, ..settings.clone() };
        match layer.kind {
            Kind::Manual => manual(settings),
            Kind::Torchrun => torchrun(&inner, environment).map(Self::Torchrun),
            Kind::Pmi => pmi(environment),
            Kind::Pmix => Ok(Self::Pmix),
            Kind::Slurm => slurm::step(&inner, environment).map(Self::Slurm),
            Kind::Other => Err(not_understood(layer.variables[0])),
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
        Some(coordinator) => Ok(Launcher::Manual(Rendezvous {
            rank,
            size,
            coordinator,
            is_chair: rank == 0,
            job: 0,
        })),
        None if size == 1 => Ok(Launcher::None),
        None => Err(missing("PINWIRE_COORDINATOR")),
    }
}

fn pmi(environment: &Environment) -> Result<Launcher, Error> {
    let (rank, size) = place(environment, "PMI_RANK", "PMI_SIZE")?;
    let descriptor = required(environment, "PMI_FD", "PMI_RANK")?;
    let socket = pinwire_os::descriptor::duplicate(descriptor.cast_signed()).map(Socket::from);
    match socket.and_then(|socket| socket.local_addr()) {
        Err(error) if environment.process().is_some() && Shortage::of(&error).is_none() => {
            if size == 1 {
                return Ok(Launcher::None);
            }
            Err(Error::Startup(format!(
                "PMI_FD {descriptor} does not lead to the launcher ({error}). A program that \
                 starts this one must keep that descriptor open: in Python, pass \
                 close_fds=False to subprocess. If this process is no rank of that job, set \
                 PINWIRE_RANK=0 and PINWIRE_SIZE=1 to run alone"
            )))
        }
        _ => Ok(Launcher::Pmi { rank, size, descriptor }),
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
    let mut coordinator = coordinator(settings, host, "torchrun", job);
    // torchrun itself listens on MASTER_PORT, which PINWIRE_PORTS may include.
    if matches!(coordinator, Coordinator::Network(_, port) if u64::from(port) == job) {
        coordinator = self::coordinator(settings, host, "torchrun", job + 1);
    }
    Ok(Rendezvous { rank, size, coordinator, is_chair: rank == 0, job })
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
            Coordinator::network(host.trim_matches(['[', ']']), port)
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

fn not_understood(variable: &str) -> Error {
    Error::Setting(format!(
        "{variable} is set, so a launcher started this process, but it offers neither PMI-1 on \
         PMI_FD nor PMIx. Set PINWIRE_RANK, PINWIRE_SIZE and PINWIRE_COORDINATOR from its \
         variables, or PINWIRE_RANK=0 and PINWIRE_SIZE=1 to run alone"
    ))
}
