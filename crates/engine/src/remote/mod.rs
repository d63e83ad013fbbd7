//! One-sided access to other ranks' windows.
//!
//! An `access` goes to the NIC where it can. Otherwise it travels as `frames`, which the owner's
//! engine will `serve` as they arrive, with no receive and no stored payload. `windows` keeps each
//! window open until every rank has let go of it. A rank that has mapped a window needs none of this.

mod access;
mod frames;
mod serve;
mod windows;

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use pinwire_memory::{Payload, RegionId};
use rustc_hash::FxHashMap;
use slab::Slab;

use self::access::Pending;
pub use self::access::{Path, Site};
pub use self::frames::RemoteFrame;
use self::serve::Duty;
use self::windows::Window;

/// Names an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessId(pub usize);

/// What an access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// Fills its data from the window. Even with no data, it ends only after all earlier accesses
    /// on its path have taken effect.
    Get,
    /// Copies its data, which is not empty, to the window.
    Put,
    /// Changes one word.
    Atomic(Atomic),
}

/// A change to one word, which yields the word's old value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Adds this, and wraps.
    Add(u64),
    /// Stores the second value if the word holds the first.
    Swap(u64, u64),
}

impl Atomic {
    /// Has the CPU make the change.
    #[inline]
    pub fn apply(self, word: &AtomicU64) -> u64 {
        // SeqCst: programs build locks from these, with any of a window's other accesses.
        match self {
            Self::Add(amount) => word.fetch_add(amount, SeqCst),
            Self::Swap(old, new) => {
                word.compare_exchange(old, new, SeqCst, SeqCst).unwrap_or_else(|found| found)
            }
        }
    }
}

/// How many of `len` bytes at `offset` go in a piece of at most `most`, which is a word or more. A
/// piece ends where a word does, so that no word is copied in two parts.
#[inline]
pub fn piece_len(offset: usize, len: usize, most: usize) -> usize {
    len.min((offset + most) / 8 * 8 - offset)
}

/// An access while a NIC has it.
#[derive(Debug)]
pub struct Access {
    /// The engine's name for it.
    pub id: AccessId,
    /// What to do.
    pub verb: Verb,
    /// The window.
    pub key: WindowKey,
    /// The first byte in the window.
    pub offset: usize,
    /// The source of a put, or the [`Payload::Owned`] destination of a get.
    pub data: Payload,
}

/// Tells a NIC where a window is. The engine carries it unread.
pub type WindowKey = [u64; 2];

/// A window's registration with a NIC.
pub struct Pinned {
    /// Opens this window, and no other memory.
    pub key: WindowKey,
    /// Whether the NIC can do [`Verb::Atomic`].
    pub has_atomics: bool,
    /// The key is void once this is dropped.
    pub registration: Box<dyn Send + Sync>,
}

impl fmt::Debug for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pinned").finish_non_exhaustive()
    }
}

/// An engine's windows and accesses.
#[derive(Debug, Default)]
pub(crate) struct Remote {
    windows: FxHashMap<RegionId, Window>,
    pub(crate) accesses: Slab<Pending>,
    /// A spent entry, kept because refilling one is quicker than moving one in and out.
    spare: Option<AccessId>,
    /// Counts the gets that could have been direct, and notes whether one of this round was not.
    gets: u8,
    has_missed: bool,
    /// Where a window's bytes are copied on their way out, since no slice of a window may exist.
    scratch: Vec<u8>,
}

/// The one-sided traffic with one peer.
#[derive(Debug, Default)]
pub(crate) struct Dealings {
    duties: VecDeque<Duty>,
    /// Accesses that have left. The owner answers them in this order.
    unanswered: VecDeque<AccessId>,
    at_nic: usize,
}

impl Dealings {
    /// Whether something must still come before a goodbye.
    pub(crate) fn is_busy(&self) -> bool {
        !self.duties.is_empty() || self.at_nic > 0
    }
}
