//! Fetches a cache line from another core before it is needed.

/// Takes the line for this core alone. A hint, which touches nothing and cannot fault.
#[inline]
pub fn for_writing(address: *const u8) {
    // SAFETY: a prefetch has no effect that a program can see, whatever the address. Processors
    // older than the instruction ignore it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// As [`for_writing`], but leaves the other core a copy.
#[inline]
pub fn for_reading(address: *const u8) {
    // SAFETY: as above.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}
