//! Memory that other processes and a NIC may write at any time.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};
use std::{io, slice};

use crate::Region;

const WORD: usize = size_of::<u64>();

/// A region that the CPU reaches only through `AtomicU64`. Clones share it.
#[derive(Clone, Debug)]
pub struct Words(Arc<Region>);

impl Words {
    /// At least `len` zeroed bytes, and at least one word, in a region of their own.
    pub fn create(len: usize) -> io::Result<Self> {
        let size = len.max(1).checked_next_multiple_of(WORD).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self(Arc::new(Region::create(size)?)))
    }

    /// A peer's words.
    ///
    /// # Safety
    ///
    /// The region's owner made it with [`Words::create`], so no span lies in it.
    pub unsafe fn adopt(region: Arc<Region>) -> Self {
        Self(region)
    }

    /// The region, to register or to pass to a peer.
    pub fn region(&self) -> &Arc<Region> {
        &self.0
    }

    /// Tells whoever shared the region to let go of it.
    pub fn retire(&self) {
        self.0.retire();
    }

    /// All the words.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the region is mapped and page-aligned, and is reached in no other way.
        unsafe { slice::from_raw_parts(self.0.base().cast().as_ptr(), self.0.size() / WORD) }
    }

    /// Whether `len` bytes at `offset` lie inside.
    pub fn holds(&self, offset: usize, len: usize) -> bool {
        offset.checked_add(len).is_some_and(|end| end <= size_of_val(self.words()))
    }

    /// Copies bytes out, a word at a time. Panics unless it [holds](Self::holds) them.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        let (head, rest) = into.split_at_mut(head_len(offset, into.len()));
        let (body, tail) = rest.as_chunks_mut::<WORD>();
        let read_part = |offset: usize, part: &mut [u8]| {
            if !part.is_empty() {
                let word = self.words()[offset / WORD].load(Relaxed).to_ne_bytes();
                part.copy_from_slice(&word[within_word(offset, part.len())]);
            }
        };
        read_part(offset, head);
        let (start, count) = (offset + head.len(), body.len());
        for (bytes, word) in body.iter_mut().zip(&self.words()[start / WORD..][..count]) {
            *bytes = word.load(Relaxed).to_ne_bytes();
        }
        read_part(start + count * WORD, tail);
        // Acquire: pairs with the fence in `write`, so a reader of a flag sees what came before it.
        fence(Acquire);
    }

    /// Copies bytes in, a word at a time. Panics unless it [holds](Self::holds) them.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // Release: pairs with the fence in `read`.
        fence(Release);
        let (head, rest) = bytes.split_at(head_len(offset, bytes.len()));
        let (body, tail) = rest.as_chunks::<WORD>();
        self.write_part(offset, head);
        let start = offset + head.len();
        for (bytes, word) in body.iter().zip(&self.words()[start / WORD..][..body.len()]) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
        self.write_part(start + size_of_val(body), tail);
    }

    /// Keeps the rest of the word, which another rank may be writing.
    #[inline]
    fn write_part(&self, offset: usize, part: &[u8]) {
        if part.is_empty() {
            return;
        }
        let merge = |word: u64| {
            let mut bytes = word.to_ne_bytes();
            bytes[within_word(offset, part.len())].copy_from_slice(part);
            Some(u64::from_ne_bytes(bytes))
        };
        _ = self.words()[offset / WORD].fetch_update(Relaxed, Relaxed, merge);
    }
}

/// How many of `len` bytes at `offset` come before the first whole word.
#[inline]
fn head_len(offset: usize, len: usize) -> usize {
    (offset.wrapping_neg() % WORD).min(len)
}

#[inline]
fn within_word(offset: usize, len: usize) -> Range<usize> {
    offset % WORD..offset % WORD + len
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_run_of_bytes_is_copied_exactly_and_spares_its_neighbours() {
        let (words, mut model) = (Words::create(29).unwrap(), [0u8; 32]);
        for (offset, end) in (0..=32).flat_map(|start| (start..=32).map(move |end| (start, end))) {
            model[offset..end].iter_mut().zip(1..).for_each(|(byte, step)| {
                *byte = byte.wrapping_add(step);
            });
            words.write(offset, &model[offset..end]);
            let (mut part, mut whole) = (vec![0; end - offset], [0; 32]);
            words.read(offset, &mut part);
            words.read(0, &mut whole);
            assert_eq!((&part[..], whole), (&model[offset..end], model));
        }
        assert!(words.holds(32, 0) && !words.holds(32, 1) && !words.holds(usize::MAX, 2));
    }
}
