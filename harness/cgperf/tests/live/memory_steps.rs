//! Steps of `workload`'s jobs that shape their memory and their children.
#![allow(unsafe_code, reason = "they make the system calls under test")]

use std::sync::Mutex;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};

use crate::workload;

/// The address and the length of what `hold` has mapped.
static HELD: Mutex<(usize, usize)> = Mutex::new((0, 0));

const PLAIN_BYTES: usize = 160 << 20;

fn fill(advice: Advice) {
    let (address, length) = *HELD.lock().unwrap();
    // SAFETY: the mapping is never removed, and nothing refers into it.
    unsafe {
        madvise(address as *mut _, length, Advice::LinuxDontNeed).unwrap();
        madvise(address as *mut _, length, advice).unwrap();
        (address as *mut u8).write_bytes(1, length);
    }
}

pub(crate) fn run(name: &str, argument: &str) {
    match name {
        // This many MiB, on small pages.
        "hold" => {
            let (length, access) = (argument.parse::<usize>().unwrap() << 20, ProtFlags::READ | ProtFlags::WRITE);
            // SAFETY: without an address, a new mapping replaces nothing.
            let start = unsafe { mmap_anonymous(std::ptr::null_mut(), length, access, MapFlags::PRIVATE) };
            *HELD.lock().unwrap() = (start.unwrap() as usize, length);
            fill(Advice::LinuxNoHugepage);
        }
        // A file in this directory, or without one private memory, on whatever pages the host gives.
        "hold-plain" => {
            let mut mapping = if argument.is_empty() {
                memmap2::MmapMut::map_anon(PLAIN_BYTES)
            } else {
                let file = tempfile::tempfile_in(argument).unwrap();
                file.set_len(PLAIN_BYTES as u64).unwrap();
                // SAFETY: the file has no name, so nothing else changes it.
                unsafe { memmap2::MmapMut::map_mut(&file) }
            }
            .unwrap();
            mapping.iter_mut().step_by(rustix::param::page_size()).for_each(|byte| *byte = 1);
            std::mem::forget(mapping);
        }
        // Gives back all but a few pages of each MiB that it holds, which leaves no block for a hugepage there.
        "fragment" => {
            let (address, length) = *HELD.lock().unwrap();
            for start in (address..address + length).step_by(1 << 20) {
                // SAFETY: the range lies in the mapping, into which nothing refers.
                unsafe { madvise(start as *mut _, 15 << 16, Advice::LinuxDontNeed) }.unwrap();
            }
        }
        "remap-huge" => fill(Advice::LinuxHugepage),
        "disable-hugepages" => rustix::thread::disable_transparent_huge_pages(true).unwrap(),
        "nap" => std::thread::sleep(std::time::Duration::from_millis(500)),
        "reread" => {
            std::fs::write(argument, "").unwrap();
            let mut file = std::fs::File::options().write(true).open(argument).unwrap();
            std::io::copy(&mut std::io::Read::take(std::io::repeat(1), 48 << 20), &mut file).unwrap();
            loop {
                std::io::copy(&mut std::fs::File::open(argument).unwrap(), &mut std::io::sink()).unwrap();
            }
        }
        "unwaited" => {
            let (handler, flags) = match argument {
                "ignore" => (SigHandler::SigIgn, SaFlags::empty()),
                _ => (SigHandler::SigDfl, SaFlags::SA_NOCLDWAIT),
            };
            // SAFETY: neither disposition runs any code.
            unsafe { sigaction(Signal::SIGCHLD, &SigAction::new(handler, flags, SigSet::empty())) }.unwrap();
            workload::command(None, "burn+burn").status().unwrap_err();
        }
        "share-address-space" => {
            extern "C" fn sleep(_: *mut libc::c_void) -> libc::c_int {
                // SAFETY: both take plain numbers.
                unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) + libc::pause() }
            }
            let stack = Vec::leak(vec![0_u128; 4096]).as_mut_ptr_range().end;
            // SAFETY: the child only sleeps, on a stack of its own.
            let pid = unsafe { libc::clone(sleep, stack.cast(), libc::CLONE_VM | libc::SIGCHLD, std::ptr::null_mut()) };
            assert!(pid > 0);
        }
        _ => panic!("no step {name}"),
    }
}
