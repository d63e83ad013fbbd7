//! How each rank's part is reached, and the checks that come before every access.

use std::any::type_name;
use std::fmt;

use pinwire_engine::{Fault, Path, PeerId, Site};
use pinwire_memory::Words;

use super::Window;
use crate::{Error, ErrorKind, Plain, Result};

/// One rank's part of a window.
pub(super) struct Part {
    pub(super) owner: PeerId,
    /// In elements.
    pub(super) len: usize,
    pub(super) copies: Route,
    pub(super) atomics: Route,
}

#[derive(Clone)]
pub(super) enum Route {
    /// The part is mapped here.
    Cpu(Words),
    Engine(Path),
}

impl Route {
    pub(super) fn is_same_kind(&self, other: &Self) -> bool {
        self.kind() == other.kind()
    }

    pub(super) fn is_frames(&self) -> bool {
        matches!(self, Self::Engine(Path::Frames(_)))
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::Cpu(_) => "cpu",
            Self::Engine(Path::Nic(..)) => "nic",
            Self::Engine(Path::Frames(_)) => "messages",
        }
    }
}

impl<T: Plain> Window<T> {
    #[inline]
    pub(super) fn part(&self, rank: usize) -> Result<&Part> {
        self.group.peer(rank).map(|_| &self.parts[rank])
    }

    /// `rank`'s part and the offset of `index` in bytes, if `len` elements there can be reached.
    #[inline]
    pub(super) fn locate(&self, rank: usize, index: usize, len: usize) -> Result<(&Part, usize)> {
        let part = self.part(rank)?;
        if index.checked_add(len).is_none_or(|end| end > part.len) {
            return Err(self.out_of_bounds(rank, index, len));
        }
        self.check_presence(part).map(|()| (part, index * size_of::<T>()))
    }

    /// A mapping outlives its owner, so the CPU would never notice a death by itself, nor a fork.
    #[inline]
    pub(super) fn check_presence(&self, part: &Part) -> Result<()> {
        let is_in_doubt = self.departures.any() | self.origin.is_elsewhere();
        if is_in_doubt { self.check_in_doubt(part) } else { Ok(()) }
    }

    /// A rank may spin on a word that a dead one was to change. Only the revocation can stop it.
    #[inline(never)]
    fn check_in_doubt(&self, part: &Part) -> Result<()> {
        self.group.check_origin()?;
        let fault = self.group.driver().with(|engine| match engine.departure(part.owner) {
            _ if engine.is_shrinking(self.group.context()) => Some(Fault::Shrinking),
            departure => departure.map(|how| Fault::Gone(part.owner, how.clone())),
        });
        fault.map_or(Ok(()), |fault| Err(self.group.explain(fault)))
    }

    #[inline]
    pub(super) fn site(&self, part: &Part, path: Path, offset: usize) -> Site {
        Site { window: self.id, owner: part.owner, path, offset }
    }

    #[cold]
    fn out_of_bounds(&self, rank: usize, index: usize, len: usize) -> Error {
        let (me, name, has) = (self.group.rank(), type_name::<T>(), self.parts[rank].len);
        let text = format_args!(
            "rank {me} reaches for {len} × {name} at index {index} of rank {rank}'s window, which \
             has {has}; stay within len_at({rank})"
        );
        Error::new(ErrorKind::OutOfBounds, text).about(rank)
    }
}

impl fmt::Debug for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (len, copies, atomics) = (self.len, self.copies.kind(), self.atomics.kind());
        write!(f, "{{ len: {len}, copies: {copies}, atomics: {atomics} }}")
    }
}
