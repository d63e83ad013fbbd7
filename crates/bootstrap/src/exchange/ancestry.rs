//! Finds out that a process has inherited the variables of one that is already a rank.
//!
//! A rank binds a socket whose name stands for its process and its place, and a descendant tries
//! that name for each of its ancestors. A mere wrapper, such as a shell, has no such socket.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::os::unix::process::parent_id;
use std::{fmt, fs, io, iter, process};

use crate::{Environment, Error, Settings};

/// What tells one launcher's rank from another. The secret keeps other users from guessing the name.
const VARIABLES: [&str; 9] = [
    "PINWIRE_SECRET",
    "PMI_FD",
    "PMI_RANK",
    "PMIX_NAMESPACE",
    "PMIX_RANK",
    "SLURM_STEP_ID",
    "SLURM_PROCID",
    "MASTER_PORT",
    "RANK",
];

/// A place in a job, as this process's settings and variables describe it.
pub struct Place(String);

/// An ancestor that holds the same place.
#[derive(Clone, Copy)]
pub(super) struct Holder(u32);

impl Place {
    /// The place that a process with these settings and variables would take.
    pub fn of(settings: &Settings, environment: &Environment) -> Self {
        let variables = VARIABLES.map(|name| environment.text(name));
        Self(format!("{:?}", (settings.rank, &settings.coordinator, variables)))
    }

    /// Adds to a failure to start that an ancestor holds this place, if one does.
    pub fn explain(&self, error: Error) -> Error {
        match (error, self.holder()) {
            (error, Some(holder)) => error.adding(holder),
            (error, _) => error,
        }
    }

    /// The place is held for as long as the socket is open.
    pub(super) fn take(&self) -> io::Result<UnixDatagram> {
        // The name is in use if this process has an earlier group open, which then does as well.
        UnixDatagram::bind_addr(&self.name_for(process::id())?).or_else(|_| UnixDatagram::unbound())
    }

    pub(super) fn holder(&self) -> Option<Holder> {
        ancestors().find(|&id| self.name_for(id).is_ok_and(|name| is_bound(&name))).map(Holder)
    }

    fn name_for(&self, process: u32) -> io::Result<SocketAddr> {
        let digest = blake3::hash(format!("{process} {}", self.0).as_bytes());
        SocketAddr::from_abstract_name(format!("pinwire-rank-{}", &digest.to_hex()[..32]))
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "This process's parent or an earlier ancestor (pid {}) is already a rank, and has passed \
             its variables on. To run a rank's child alone, give it PINWIRE_RANK=0 and PINWIRE_SIZE=1",
            self.0
        )
    }
}

pub(super) fn is_bound(name: &SocketAddr) -> bool {
    UnixDatagram::unbound().and_then(|probe| probe.connect_addr(name)).is_ok()
}

fn ancestors() -> impl Iterator<Item = u32> {
    /// Ids that were reused meanwhile could make a cycle.
    const DEEPEST: usize = 32;
    let parent_of = |process: &u32| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    iter::successors(Some(parent_id()), parent_of).take(DEEPEST)
}
