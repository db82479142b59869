//! Making the C library's allocator give freed memory back. musl and bionic do so by themselves.

/// Returns free pages to the kernel, now and whenever a large block is freed later. Left alone,
/// glibc stops mapping blocks separately once it has freed one of that size, and then keeps them.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: neither call takes a pointer, and both take the allocator's locks.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        libc::malloc_trim(0);
    }
}
