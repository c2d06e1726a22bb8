//! The process's own memory.

/// Gives back what was freed in small pieces, which glibc would keep for the life of the process.
#[allow(unsafe_code, reason = "the allocator has no safe interface")]
pub(crate) fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only releases memory that is already free.
    unsafe {
        libc::malloc_trim(0);
    }
}
