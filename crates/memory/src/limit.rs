//! The limits that can keep a process from making or mapping a region.

use std::{error, fmt, io};

use memmap2::MmapMut;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// A limit that was reached. Its text names the fix, and its number can be sent to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// `ulimit -n`
    OpenFiles = 1,
    /// `ulimit -f`
    FileSize,
    /// `ulimit -v`
    AddressSpace,
    /// `vm.max_map_count`
    Mappings,
}

impl Limit {
    /// The limit that `error` was made from.
    pub fn behind(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }

    /// Undoes `as u64`.
    pub fn from_number(number: u64) -> Option<Self> {
        let all = [Self::OpenFiles, Self::FileSize, Self::AddressSpace, Self::Mappings];
        all.into_iter().find(|&limit| limit as u64 == number)
    }

    /// Replaces the error of a call that opens or maps a file with the limit that it stands for.
    pub(crate) fn blame(error: impl Into<io::Error>) -> io::Error {
        let error = error.into();
        match Errno::from_io_error(&error) {
            Some(Errno::MFILE) => Self::OpenFiles.into(),
            // The kernel has one error for both, but only the count keeps out a single page.
            Some(Errno::NOMEM)
                if getrlimit(Resource::As).current.is_some() && MmapMut::map_anon(1).is_ok() =>
            {
                Self::AddressSpace.into()
            }
            Some(Errno::NOMEM) => Self::Mappings.into(),
            _ => error,
        }
    }
}

impl From<Limit> for io::Error {
    fn from(limit: Limit) -> Self {
        Self::new(io::ErrorKind::OutOfMemory, limit)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, fix) = match self {
            Self::OpenFiles => ("open files", "ulimit -n"),
            Self::FileSize => ("file size", "ulimit -f"),
            Self::AddressSpace => ("address space", "ulimit -v"),
            Self::Mappings => ("mappings", "the sysctl vm.max_map_count"),
        };
        write!(f, "the memory would take the process past its limit on {what}; raise {fix}")
    }
}

impl error::Error for Limit {}
