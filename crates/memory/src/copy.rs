//! Copies that suit their case better than `memcpy` does.

use std::hint::black_box;
use std::ptr;

use crate::prefetch;

const LINE: usize = 64;
const PAGE: usize = 4096;
/// glibc copies anything longer with `rep movsb`. On AMD processors that is some twenty times
/// slower when the destination lies just past the source, modulo a page.
pub const LONGEST_VECTOR_COPY: usize = 2048;
const JUST_PAST: std::ops::Range<usize> = 1..256;

/// Copies, and meanwhile takes as many bytes at `wanted` from other cores' caches, for writing.
///
/// A line that is first read and then written otherwise makes two trips between the cores.
/// The address `wanted` is only a hint, and may be anywhere.
///
/// # Panics
///
/// If the lengths differ.
#[inline]
pub fn copy_claiming(to: &mut [u8], from: &[u8], wanted: usize) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2.
        return unsafe { with_avx2(to, from, wanted) };
    }
    portably(to, from, wanted);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn with_avx2(to: &mut [u8], from: &[u8], wanted: usize) {
    portably(to, from, wanted);
}

/// Takes on the instruction set of its caller.
#[inline(always)]
fn portably(to: &mut [u8], from: &[u8], wanted: usize) {
    // A store that straddles two lines is slow, so the loop starts on one.
    let head = to.as_ptr().align_offset(LINE).min(to.len());
    let ((to_head, to), (from_head, from)) = (to.split_at_mut(head), from.split_at(head));
    let ((to, to_tail), (from, from_tail)) = (to.as_chunks_mut::<LINE>(), from.as_chunks());
    assert_eq!(to.len(), from.len());
    to_head.copy_from_slice(from_head);
    for (index, (to, from)) in to.iter_mut().zip(from).enumerate() {
        prefetch::for_writing(ptr::without_provenance(wanted.wrapping_add(index * LINE)));
        *to = *from;
    }
    to_tail.copy_from_slice(from_tail);
}

/// As `copy_from_slice`, without its call for a few words and without its worst alignments.
#[inline(always)]
pub fn copy_bytes(to: &mut [u8], from: &[u8]) {
    match (from.first_chunk::<8>(), from.last_chunk::<8>()) {
        (Some(&first), Some(&last)) if from.len() <= 16 => {
            to.first_chunk_mut().into_iter().for_each(|to| *to = first);
            to.last_chunk_mut().into_iter().for_each(|to| *to = last);
        }
        _ if from.is_empty() => {}
        _ if from.len() <= LONGEST_VECTOR_COPY => to.copy_from_slice(from),
        _ => {
            assert_eq!(to.len(), from.len());
            // SAFETY: both slices have that length, and one is borrowed mutably.
            unsafe { copy_long(from.as_ptr(), to.as_mut_ptr(), from.len()) }
        }
    }
}

/// As [`ptr::copy_nonoverlapping`], without its worst alignments.
///
/// # Safety
///
/// As for that.
pub unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    let is_aliased = JUST_PAST.contains(&(to.addr().wrapping_sub(from.addr()) % PAGE));
    // Hidden from the optimiser, which would otherwise be free to join the steps up again.
    let step = black_box(if is_aliased { LONGEST_VECTOR_COPY } else { len.max(1) });
    for at in (0..len).step_by(step) {
        // SAFETY: the step ends within `len`.
        unsafe { ptr::copy_nonoverlapping(from.add(at), to.add(at), step.min(len - at)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_is_copied_at_every_alignment_and_nothing_beside_it_is_touched() {
        let from: Vec<u8> = (1..=200).collect();
        for (start, len) in (0..LINE).flat_map(|start| (0..=200).map(move |len| (start, len))) {
            let (mut to, mut expected) = ([0; 300], [0; 300]);
            copy_claiming(&mut to[start..][..len], &from[..len], 0);
            expected[start..][..len].copy_from_slice(&from[..len]);
            assert_eq!(to, expected, "{len} bytes at {start}");
        }
    }
}
