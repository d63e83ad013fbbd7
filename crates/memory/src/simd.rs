//! Runs loops with the widest vector instructions that the CPU has.

/// Replaces each element of `left` with `combine` of it and its fellow in `right`.
///
/// The choice of instructions changes no result, since no operation is fused or reordered.
#[inline]
pub fn combine_into<T: Copy>(left: &mut [T], right: &[T], combine: impl FnMut(T, T) -> T) {
    #[cfg(target_arch = "x86_64")]
    if size_of_val(left) >= 64 && is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2.
        return unsafe { with_avx2(left, right, combine) };
    }
    portably(left, right, combine);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn with_avx2<T: Copy>(left: &mut [T], right: &[T], combine: impl FnMut(T, T) -> T) {
    portably(left, right, combine);
}

/// Takes on the instruction set of its caller.
#[inline(always)]
fn portably<T: Copy>(left: &mut [T], right: &[T], mut combine: impl FnMut(T, T) -> T) {
    for (left, &right) in left.iter_mut().zip(right) {
        *left = combine(*left, right);
    }
}
