//! A window on memory that another process uses at the same time.

use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use pinwire_memory::Region;

use crate::copy::{copy, copy_past_cache};

/// `SIZE` bytes of a region. Offsets are in bytes, and one that is out of bounds panics.
#[derive(Clone, Debug)]
pub(crate) struct Cells<const SIZE: usize> {
    start: NonNull<u8>,
    _region: Arc<Region>,
}

// SAFETY: the mapping lives as long as the window, and its safe methods are atomic.
unsafe impl<const SIZE: usize> Send for Cells<SIZE> {}
// SAFETY: as above.
unsafe impl<const SIZE: usize> Sync for Cells<SIZE> {}

impl<const SIZE: usize> Cells<SIZE> {
    pub(crate) fn new(region: &Arc<Region>, offset: usize) -> Self {
        assert!(offset.is_multiple_of(size_of::<u64>()) && offset + SIZE <= region.size());
        // SAFETY: the offset is inside the mapping.
        Self { start: unsafe { region.base().add(offset) }, _region: region.clone() }
    }

    #[inline]
    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(size_of::<u64>()));
        // SAFETY: the word is mapped and aligned, and whoever reads or writes it as plain bytes
        // has promised that nothing else uses it meanwhile.
        unsafe { AtomicU64::from_ptr(self.address(offset, size_of::<u64>()).cast()) }
    }

    /// Hints that the line at `offset` is about to be written.
    #[inline]
    pub(crate) fn claim(&self, offset: usize) {
        pinwire_memory::prefetch::for_writing(self.start.as_ptr().wrapping_add(offset));
    }

    /// Hints that the line at `offset` is about to be read.
    #[inline]
    pub(crate) fn fetch(&self, offset: usize) {
        pinwire_memory::prefetch::for_reading(self.start.as_ptr().wrapping_add(offset));
    }

    /// # Safety
    ///
    /// Nothing else reads or writes the destination during the call.
    #[inline(always)]
    pub(crate) unsafe fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: the destination is mapped, and the caller vouches that it is ours.
        unsafe { copy(bytes.as_ptr(), self.address(offset, bytes.len()), bytes.len()) }
    }

    /// As [`Cells::write`], but leaves the bytes in memory and in no cache.
    ///
    /// # Safety
    ///
    /// As for [`Cells::write`].
    pub(crate) unsafe fn write_past_cache(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: as in `write`.
        unsafe { copy_past_cache(bytes.as_ptr(), self.address(offset, bytes.len()), bytes.len()) }
    }

    /// As [`Cells::write`], a word at a time. A wider load of words that were just stored would wait
    /// for every earlier store, those to the other core included.
    ///
    /// # Safety
    ///
    /// As for [`Cells::write`], and `offset` is a multiple of eight.
    #[inline]
    pub(crate) unsafe fn write_words<const N: usize>(&self, offset: usize, words: &[u64; N]) {
        let to = self.address(offset, size_of_val(words)).cast::<u64>();
        for (index, &word) in words.iter().enumerate() {
            // SAFETY: the word is mapped and aligned, and the caller vouches that it is ours.
            unsafe { to.add(index).write_volatile(word) }
        }
    }

    /// # Safety
    ///
    /// Nothing writes these bytes while they are borrowed.
    #[inline]
    pub(crate) unsafe fn read(&self, offset: usize, len: usize) -> &[u8] {
        // SAFETY: the bytes are mapped, and the caller vouches that they are still.
        unsafe { slice::from_raw_parts(self.address(offset, len), len) }
    }

    #[inline]
    fn address(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(len <= SIZE && offset <= SIZE - len);
        self.start.as_ptr().wrapping_add(offset)
    }
}
