//! `memcpy`, without its call for a few words and without its worst alignments.

use std::ptr::copy_nonoverlapping;

use pinwire_memory::{LONGEST_VECTOR_COPY, copy_long};

pub(crate) const LINE: usize = 64;
pub(crate) const PAGE: usize = 4096;

/// # Safety
///
/// As for [`copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: every part lies within the `len` bytes that the caller vouches for.
    unsafe {
        match len {
            0 => {}
            8..=24 => {
                for at in [0, (len - 8).min(8), len - 8] {
                    copy_nonoverlapping(from.add(at), to.add(at), 8);
                }
            }
            1..=LONGEST_VECTOR_COPY => copy_nonoverlapping(from, to, len),
            _ => copy_long(from, to, len),
        }
    }
}

/// As [`copy`], but sends the bytes to memory and keeps none in a cache. `to` should start a line.
///
/// # Safety
///
/// As for [`copy_nonoverlapping`].
pub(crate) unsafe fn copy_past_cache(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every part lies within the `len` bytes, and the streaming stores are aligned. They are
    // fenced before anything else can see or touch them.
    unsafe {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        let whole_lines = if to.addr().is_multiple_of(LINE) { len - len % LINE } else { 0 };
        copy(from.add(whole_lines), to.add(whole_lines), len - whole_lines);
        for line in (0..whole_lines).step_by(LINE) {
            for at in [0, 16, 32, 48].map(|at| line + at) {
                _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
            }
        }
        _mm_sfence();
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the caller vouches for it.
    unsafe {
        copy(from, to, len);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_given_bytes_are_copied_at_every_length_and_distance() {
        let source: Vec<u8> = (0..5000).map(|index| (index % 251 + 1) as u8).collect();
        for len in (0..=33).chain([2048, 2049, 4096, 5000]) {
            let mut target = vec![0; len + PAGE];
            for (at, copy) in (0..PAGE).flat_map(|at| [copy, copy_past_cache].map(|way| (at, way)))
            {
                // SAFETY: both vectors hold `len` bytes from there.
                unsafe { copy(source.as_ptr(), target[at..].as_mut_ptr(), len) };
                assert_eq!(target[at..at + len], source[..len]);
                target[at..at + len].fill(0);
            }
            assert!(target.iter().all(|&byte| byte == 0), "a copy of {len} bytes overran");
        }
    }
}
