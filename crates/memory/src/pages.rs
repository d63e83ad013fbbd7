//! Gives a region's free pages back to the system, unless a device has them.
//!
//! A device keeps the pages that it was given. Were one discarded, the process would get a new page
//! at that address, and the two would no longer see the same bytes.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::region::Region;

#[derive(Debug, Default)]
pub(crate) struct Pins {
    /// Outside the lock, which a forked child that drops a pin may never get.
    count: AtomicUsize,
    /// Held to add a pin, and to discard pages.
    lock: Mutex<()>,
}

impl Pins {
    fn lock(&self) -> MutexGuard<'_, ()> {
        self.lock.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A region that keeps all its pages. One must outlive every registration with a device.
#[derive(Debug)]
pub struct Pinned(Arc<Region>);

impl Pinned {
    /// Waits for any pages that are being discarded.
    pub fn new(region: &Arc<Region>) -> Self {
        let _no_discards = region.pins.lock();
        // Relaxed: the lock orders it.
        region.pins.count.fetch_add(1, Ordering::Relaxed);
        Self(region.clone())
    }
}

impl Clone for Pinned {
    fn clone(&self) -> Self {
        // Relaxed: the pin in hand already keeps the pages.
        self.0.pins.count.fetch_add(1, Ordering::Relaxed);
        Self(self.0.clone())
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // Release: pairs with `Region::unpinned`, so that pages go only after the device lets go.
        self.0.pins.count.fetch_sub(1, Ordering::Release);
    }
}

/// A region that nobody can pin while this lives.
pub(crate) struct Unpinned<'a> {
    region: &'a Region,
    _no_pins: MutexGuard<'a, ()>,
}

impl Region {
    pub(crate) fn unpinned(&self) -> Option<Unpinned<'_>> {
        let unpinned = Unpinned { region: self, _no_pins: self.pins.lock() };
        // Acquire: pairs with the drop of a pin.
        (self.pins.count.load(Ordering::Acquire) == 0).then_some(unpinned)
    }
}

impl Unpinned<'_> {
    /// Frees the whole pages among `bytes`, which then read as zero.
    ///
    /// # Safety
    ///
    /// The bytes lie in the region, and nobody owns them.
    pub(crate) unsafe fn discard(&self, bytes: Range<usize>) {
        // SAFETY: it only reads a value, which every system has.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let (start, end) = (bytes.start.next_multiple_of(page), bytes.end / page * page);
        let has_file = self.region.descriptor().is_some();
        let advice = if has_file { libc::MADV_REMOVE } else { libc::MADV_DONTNEED };
        if start < end {
            // SAFETY: the caller's promise. If the call is refused, the pages merely stay.
            unsafe {
                libc::madvise(self.region.base().add(start).as_ptr().cast(), end - start, advice)
            };
        }
    }
}
