//! The system calls for processes that the standard library lacks: `clone3`, `wait4`, and signals of any number.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::Pid;

/// What processes used, together with the children that they waited for.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Usage {
    pub user: Duration,
    pub system: Duration,
    pub faults: u64,
    pub major_faults: u64,
    /// Of the largest process.
    pub peak_bytes: u64,
}

impl Usage {
    pub(crate) fn add(&mut self, other: Self) {
        self.user += other.user;
        self.system += other.system;
        self.faults += other.faults;
        self.major_faults += other.major_faults;
        self.peak_bytes = self.peak_bytes.max(other.peak_bytes);
    }

    pub(crate) fn cpu_s(&self) -> f64 {
        (self.user + self.system).as_secs_f64()
    }
}

/// The next child that has ended, stopped or continued, if any has. `only` narrows that to one child.
pub(super) fn next_change(only: Option<Pid>) -> Option<(Pid, ExitStatus, Usage)> {
    let options = libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED;
    // SAFETY: `rusage` is plain numbers, and both pointers are to locals.
    let (pid, status, used) = unsafe {
        let (mut status, mut used) = (0, std::mem::zeroed::<libc::rusage>());
        (libc::wait4(only.map_or(-1, Pid::as_raw_pid), &mut status, options, &mut used), status, used)
    };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let usage = Usage {
        user: time(used.ru_utime),
        system: time(used.ru_stime),
        faults: (used.ru_minflt + used.ru_majflt) as u64,
        major_faults: used.ru_majflt as u64,
        peak_bytes: used.ru_maxrss as u64 * 1024,
    };
    Some((Pid::from_raw(pid.max(0))?, ExitStatus::from_raw(status), usage))
}

/// As `kill`, so a negative `target` is a process group. With a `value`, as `sigqueue`.
pub(super) fn send(target: i32, signal: i32, value: Option<u64>) {
    // SAFETY: both take plain numbers. The kernel hands the value on without following it.
    unsafe {
        match value {
            Some(value) => libc::sigqueue(target, signal, libc::sigval { sival_ptr: value as *mut libc::c_void }),
            None => libc::kill(target, signal),
        }
    };
}

/// Lets go of the pipes and sockets that `is_unused` picks, so that their other ends see them close when the command
/// closes them. It is asked with each descriptor, and whether that survives `exec`.
///
/// Files stay open, since closing one would release a lock that the caller took for the command.
pub(super) fn release_pipes(is_unused: impl Fn(RawFd, bool) -> bool) {
    let (Ok(null), Ok(entries)) =
        (File::options().read(true).write(true).open("/dev/null"), std::fs::read_dir("/proc/self/fd"))
    else {
        return;
    };
    for entry in entries.flatten() {
        let is_pipe = entry.path().metadata().is_ok_and(|it| it.file_type().is_fifo() || it.file_type().is_socket());
        let Some(fd) = entry.file_name().to_str().and_then(|name| name.parse().ok()).filter(|_| is_pipe) else {
            continue;
        };
        // SAFETY: the descriptor stays open, on /dev/null, so whatever owns it can still use and close it.
        unsafe {
            if is_unused(fd, libc::fcntl(fd, libc::F_GETFD) & libc::FD_CLOEXEC == 0) {
                libc::dup3(null.as_raw_fd(), fd, libc::O_CLOEXEC);
            }
        }
    }
}

/// Runs `in_child` in a copy of this process, which then exits. With a `cgroup`, this process must have one thread.
///
/// A process that starts in its cgroup is counted from its start, and spares the host the lock that a move takes.
pub(super) fn fork(cgroup: Option<BorrowedFd<'_>>, in_child: impl FnOnce()) -> io::Result<Pid> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    // SAFETY: the copies take no lock but the allocator's, which `fork` keeps usable and which is free with one thread.
    // `arguments` is a `struct clone_args`, of which only `flags`, `exit_signal` and `cgroup` are set, so the child runs
    // on a copy of this stack as after `fork`.
    let pid = unsafe {
        match cgroup {
            None => libc::fork(),
            Some(directory) => {
                let mut arguments = [0_u64; 11];
                (arguments[0], arguments[4]) = (CLONE_INTO_CGROUP, libc::SIGCHLD as u64);
                arguments[10] = directory.as_raw_fd() as u64;
                libc::syscall(libc::SYS_clone3, &raw mut arguments, size_of_val(&arguments)) as i32
            }
        }
    };
    match pid {
        0 => {
            in_child();
            // SAFETY: it ends the copy without running the parent's destructors or flushing its buffers.
            unsafe { libc::_exit(127) }
        }
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(Pid::from_raw(pid).expect("a child's id is positive")),
    }
}
