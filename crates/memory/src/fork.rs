//! Keeps what a forked child writes to an inherited buffer out of its parent's.
//!
//! A shared mapping stays shared across a fork. So the child at once replaces each one that holds
//! buffers with a copy-on-write mapping of the same file. That copies nothing.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem::{self, ManuallyDrop};
use std::os::fd::RawFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, ptr};

use libc::{
    MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MREMAP_FIXED, MREMAP_MAYMOVE, PROT_READ, PROT_WRITE,
};
use memmap2::{Mmap, MmapRaw};
use pinwire_os::fork::Handlers;

/// By address, with their lengths.
type Mappings = BTreeMap<usize, (usize, Replacement)>;

static MAPPINGS: Mutex<Mappings> = Mutex::new(BTreeMap::new());
static HANDLERS: Handlers = Handlers::new(Some(before), Some(in_parent), in_child);

thread_local! {
    /// Keeps the list whole while this thread forks.
    static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, Mappings>>>> = const { Cell::new(None) };
}

/// Where a child gets its private mapping.
pub(crate) enum Replacement {
    File(RawFd),
    /// One that was made in advance, of a file whose descriptor is not kept.
    Ready(Mmap),
    /// There was no room for that.
    None,
}

/// While this lives, a mapping is private in any child.
#[derive(Debug)]
pub(crate) struct PrivateOnFork(usize);

impl PrivateOnFork {
    /// # Safety
    ///
    /// `replacement` is of the whole file that `map` maps, and both `map` and any descriptor outlive
    /// the result.
    pub(crate) unsafe fn new(map: &MmapRaw, replacement: Replacement) -> io::Result<Self> {
        HANDLERS.register()?;
        let address = map.as_mut_ptr().expose_provenance();
        lock().insert(address, (map.len(), replacement));
        Ok(Self(address))
    }
}

impl Drop for PrivateOnFork {
    fn drop(&mut self) {
        lock().remove(&self.0);
    }
}

fn lock() -> MutexGuard<'static, Mappings> {
    MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before() {
    HELD.set(HELD.take().or_else(|| Some(ManuallyDrop::new(lock()))));
}

extern "C" fn in_parent() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let Some(mut held) = HELD.take().map(ManuallyDrop::into_inner) else { return };
    // They are private from now on, so a grandchild needs nothing done. The list is not dropped,
    // since the ready mappings move.
    let mappings = ManuallyDrop::new(mem::take(&mut *held));
    for (&address, (len, replacement)) in mappings.iter() {
        // SAFETY: the contract of `PrivateOnFork::new`, and the child has no other thread.
        unsafe { replace(address, *len, replacement) };
    }
}

/// # Safety
///
/// The range is a whole mapping of the replacement's file, which no other thread is using.
unsafe fn replace(address: usize, len: usize, replacement: &Replacement) {
    let start = ptr::with_exposed_provenance_mut(address);
    // SAFETY: the same bytes end up at the same addresses.
    unsafe {
        let private = match replacement {
            Replacement::File(file) => {
                libc::mmap(start, len, PROT_READ, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, *file, 0)
            }
            Replacement::Ready(map) => {
                let from = map.as_ptr().cast_mut().cast();
                libc::mremap(from, len, len, MREMAP_MAYMOVE | MREMAP_FIXED, start)
            }
            Replacement::None => libc::MAP_FAILED,
        };
        // A handler can report nothing. Failing all else, a write ends the child and spares the parent.
        libc::mprotect(
            start,
            len,
            if private == start { PROT_READ | PROT_WRITE } else { PROT_READ },
        );
    }
}
