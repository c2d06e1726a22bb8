//! The state that cgperf was started with, which a command must get back.
//!
//! Rust's runtime ignores SIGPIPE and reopens closed standard descriptors before `main`, so [`remember`] runs before it.
//! The system calls are made directly, since the C library hides two real-time signals and changes them with its first thread.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The kernel's `struct sigaction`, whose first word is the handler.
type Action = [usize; 4];
const SIGNALS: std::ops::RangeInclusive<i32> = 1..=64;

#[derive(Clone, Copy)]
pub(crate) struct Inherited {
    /// Sets of signals, in which signal 1 is the lowest bit.
    ignored: u64,
    blocked: u64,
    descriptors: Rlimit,
}

/// Saves the state of this process. Not part of the library's API.
pub extern "C" fn remember() {
    Inherited::get();
    // Each closed standard descriptor gets a placeholder, which the runtime leaves alone and `exec` closes again.
    while let Ok(null) = rustix::fs::open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
        && null.as_raw_fd() <= libc::STDERR_FILENO
    {
        let _ = null.into_raw_fd();
    }
}

impl Inherited {
    pub(crate) fn get() -> Self {
        static STATE: OnceLock<Inherited> = OnceLock::new();
        *STATE.get_or_init(Self::read)
    }

    fn read() -> Self {
        let (mut ignored, mut blocked) = (0, 0_u64);
        for signal in SIGNALS {
            let mut action = Action::default();
            // SAFETY: it only writes one `struct sigaction` into `action`.
            unsafe {
                libc::syscall(libc::SYS_rt_sigaction, signal, null::<Action>(), &raw mut action, size_of::<u64>())
            };
            ignored |= u64::from(action[0] == libc::SIG_IGN) << (signal - 1);
        }
        // SAFETY: it only writes one set of signals into `blocked`.
        unsafe {
            libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, null::<u64>(), &raw mut blocked, size_of::<u64>())
        };
        Self { ignored, blocked, descriptors: getrlimit(Resource::Nofile) }
    }

    pub(crate) fn ignores(&self, signal: i32) -> bool {
        self.ignored >> (signal - 1) & 1 == 1
    }

    /// For a child, just before its `exec`.
    pub(super) fn restore(&self) -> io::Result<()> {
        setrlimit(Resource::Nofile, self.descriptors)?;
        for signal in SIGNALS {
            set_ignored(signal, self.ignores(signal));
        }
        set_blocked(self.blocked);
        Ok(())
    }
}

/// Has a signal ignored, or gives it its default action.
pub(super) fn set_ignored(signal: i32, is_ignored: bool) {
    let action: Action = [if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0];
    // SAFETY: neither disposition runs any code. The kernel refuses SIGKILL and SIGSTOP, which need no change.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &raw const action, null_mut::<Action>(), size_of::<u64>()) };
}

/// Blocks exactly these signals in the calling thread.
pub(super) fn set_blocked(signals: u64) {
    // SAFETY: it only reads one set of signals.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            libc::SIG_SETMASK,
            &raw const signals,
            null_mut::<u64>(),
            size_of::<u64>(),
        )
    };
}
