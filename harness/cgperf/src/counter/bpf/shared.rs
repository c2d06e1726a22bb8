//! A BPF array of words, mapped into this process so that reading it takes no system call.

use std::ffi::c_void;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub(super) struct SharedWords {
    start: *mut c_void,
    words: usize,
}

// SAFETY: the mapping belongs to no thread, and is only reached through atomics.
#[allow(unsafe_code)]
unsafe impl Send for SharedWords {}
// SAFETY: as above.
#[allow(unsafe_code)]
unsafe impl Sync for SharedWords {}

#[allow(unsafe_code)]
impl SharedWords {
    /// The kernel refuses to map more than the array holds.
    pub(super) fn map(array: impl AsFd, words: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let start =
            unsafe { mmap(std::ptr::null_mut(), words * size_of::<u64>(), access, MapFlags::SHARED, array, 0) }?;
        Ok(Self { start, words })
    }

    pub(super) fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, holds this many words and lives as long as `self`.
        // Atomics allow the kernel to write it meanwhile.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.words) }
    }
}

#[allow(unsafe_code)]
impl Drop for SharedWords {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.start, self.words * size_of::<u64>()) };
    }
}
