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

/// Keeps khugepaged from filling what was given back with transparent hugepages. Children would inherit this, so it is
/// only for commands that start none.
pub(crate) fn use_small_pages() {
    if let Err(error) = rustix::thread::disable_transparent_huge_pages(true) {
        log::debug!("transparent hugepages stay on: {error}");
    }
}
