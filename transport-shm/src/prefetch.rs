//! Takes a cache line from another core before it is written.

/// A hint, which touches nothing and cannot fault.
#[inline]
pub(crate) fn for_writing(address: *const u8) {
    // SAFETY: a prefetch has no effect that a program can see, whatever the address. Processors
    // older than the instruction ignore it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}
