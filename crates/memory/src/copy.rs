//! Copies that suit their case better than `memcpy` does.

use std::ptr;

use crate::prefetch;

const LINE: usize = 64;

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

/// As `copy_from_slice`, but spares the commonest short messages the call to `memcpy`.
#[inline(always)]
pub fn copy_short(to: &mut [u8], from: &[u8]) {
    match (from.first_chunk::<8>(), from.last_chunk::<8>()) {
        (Some(&first), Some(&last)) if from.len() <= 16 => {
            to.first_chunk_mut().into_iter().for_each(|to| *to = first);
            to.last_chunk_mut().into_iter().for_each(|to| *to = last);
        }
        _ if from.is_empty() => {}
        _ => to.copy_from_slice(from),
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
