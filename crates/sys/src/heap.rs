//! Settings of the C library's allocator.

/// Makes all threads allocate from one heap.
///
/// glibc gives each thread a heap of its own, and each heap keeps the most that it ever held.
/// Workers take turns, so they lose nothing by sharing one.
pub fn share_between_threads() {
    // SAFETY: this only sets a number in the allocator, under its own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
