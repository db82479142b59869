//! Prefetching into the L2 cache, which can have more misses outstanding than L1.

const CACHE_LINE: usize = 64;

pub fn prefetch(bytes: &[u8]) {
    bytes.iter().step_by(CACHE_LINE).for_each(|byte| prefetch_line(byte));
}

/// `address` need not be valid.
pub(super) fn prefetch_line(address: *const u8) {
    // SAFETY: a prefetch is a hint, which changes no register and no memory, and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht1 [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}
