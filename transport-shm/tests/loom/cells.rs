//! Stands in for shared memory with heap cells whose every access `loom` sees.

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::sync::atomic::AtomicU64;

const LINE: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Cells<const SIZE: usize>(Arc<Memory<SIZE>>);

#[derive(Debug)]
struct Memory<const SIZE: usize> {
    words: Vec<AtomicU64>,
    bytes: UnsafeCell<[u8; SIZE]>,
    /// Touched with each word's bytes, so that a race on them fails the model.
    accesses: Vec<loom::cell::UnsafeCell<()>>,
}

// SAFETY: `loom` runs one thread at a time, and stops at the first race.
unsafe impl<const SIZE: usize> Send for Memory<SIZE> {}
// SAFETY: as above.
unsafe impl<const SIZE: usize> Sync for Memory<SIZE> {}

impl<const SIZE: usize> Cells<SIZE> {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Memory {
            words: (0..SIZE / 8).map(|_| AtomicU64::new(0)).collect(),
            bytes: UnsafeCell::new([0; SIZE]),
            accesses: (0..SIZE / 8).map(|_| loom::cell::UnsafeCell::new(())).collect(),
        }))
    }

    pub(crate) fn claim(&self, _: usize) {}

    pub(crate) fn fetch(&self, _: usize) {}

    pub(crate) unsafe fn write_words(&self, offset: usize, words: &[u64; 4]) {
        // SAFETY: the caller's promise is the same.
        unsafe { self.write(offset, bytemuck::bytes_of(words)) }
    }

    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        &self.0.words[offset / 8]
    }

    pub(crate) unsafe fn write(&self, offset: usize, bytes: &[u8]) {
        self.accesses(offset, bytes.len()).iter().for_each(|word| word.with_mut(|_| ()));
        // SAFETY: no race was found, so nothing else is using these bytes.
        unsafe { self.address(offset).copy_from(bytes.as_ptr(), bytes.len()) };
        // A long payload covers the words that hold stamps on other laps.
        for (at, word) in (offset..).step_by(8).zip(bytes.chunks_exact(8)) {
            if at.is_multiple_of(LINE) {
                self.word(at).store(bytemuck::pod_read_unaligned(word), Relaxed);
            }
        }
    }

    pub(crate) unsafe fn read(&self, offset: usize, len: usize) -> &[u8] {
        self.accesses(offset, len).iter().for_each(|word| word.with(|_| ()));
        // SAFETY: no race was found, so nothing is writing these bytes.
        unsafe { std::slice::from_raw_parts(self.address(offset), len) }
    }

    /// Panics if they are out of bounds.
    fn accesses(&self, offset: usize, len: usize) -> &[loom::cell::UnsafeCell<()>] {
        &self.0.accesses[offset / 8..(offset + len).div_ceil(8)]
    }

    fn address(&self, offset: usize) -> *mut u8 {
        self.0.bytes.get().cast::<u8>().wrapping_add(offset)
    }
}
