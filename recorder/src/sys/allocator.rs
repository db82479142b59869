//! Making the C library's allocator give freed memory back. musl and bionic do so by themselves.

/// Returns free pages to the kernel.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and it takes the allocator's locks.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// From now on, a large block goes back to the kernel as soon as it is freed. Left alone, glibc stops
/// mapping blocks separately once it has freed one of that size, and then keeps them.
pub fn map_large_blocks_separately() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and it takes the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}
