//! Makes a use after free visible: a late reader sees poison, and a late writer is caught.

use std::ptr::NonNull;
use std::slice;

use crate::loan::abort;

const POISON: u64 = 0xDBDB_DBDB_DBDB_DBDB;

/// # Safety
///
/// The bytes are a block or a slot that no span refers to.
pub(crate) unsafe fn fill(start: NonNull<u8>, size: usize) {
    // SAFETY: the caller's promise, and either is aligned to a line.
    unsafe { slice::from_raw_parts_mut(start.cast().as_ptr(), size / 8) }.fill(POISON);
}

/// # Safety
///
/// As [`fill`].
pub(crate) unsafe fn check(start: NonNull<u8>, size: usize) {
    // SAFETY: as above.
    let words: &[u64] = unsafe { slice::from_raw_parts(start.cast().as_ptr(), size / 8) };
    if let Some(index) = words.iter().position(|&word| word != POISON && word != 0) {
        abort(&format!("byte {} of a free block was overwritten", index * 8));
    }
}
