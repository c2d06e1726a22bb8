//! Starts a command as if nothing stood between it and its caller, passes signals on, and waits for it.
//!
//! Signals are blocked and read from a descriptor, so that no disposition changes: what the caller ignores, the command
//! ignores too. The unsafe code here is for what the standard library lacks: `clone3`, `wait4` and real-time signals.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid, Resource, Rlimit};

/// What a command and the descendants that have ended used.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Usage {
    pub user: Duration,
    pub system: Duration,
    pub faults: u64,
    pub major_faults: u64,
    /// Of the largest process.
    pub peak_bytes: u64,
}

pub(super) enum Refusal {
    /// No process could be made, or not in that cgroup.
    NoProcess(io::Error),
    /// The program could not be run.
    NoProgram(io::Error),
}

pub(super) struct Launcher {
    signals: SignalFd,
    /// What this process was given, and the command must get.
    mask: SigSet,
    on_child: SigHandler,
    descriptors: Rlimit,
    /// Whether a signal has asked for an end.
    pub is_told_to_stop: bool,
}

pub(super) struct Child {
    pub pid: Pid,
    pub usage: Usage,
    pub status: Option<ExitStatus>,
}

impl Launcher {
    pub(super) fn new() -> io::Result<Self> {
        let mut caught = SigSet::all();
        // These stop the command's whole process group, and a shell must see this process stop with it.
        [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU].into_iter().for_each(|signal| caught.remove(signal));
        let mask = caught.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: the default disposition runs no code. With SIGCHLD ignored, no child could be waited for.
        let on_child = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        // Orphans then become our children, so that they can still be found and their usage added.
        process::set_child_subreaper(Some(process::getpid()))?;
        let signals = SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { signals, mask, on_child, descriptors: process::getrlimit(Resource::Nofile), is_told_to_stop: false })
    }

    pub(super) fn spawn(&self, command: &mut Command, cgroup: Option<BorrowedFd<'_>>) -> Result<Child, Refusal> {
        let (mut news, mut tell_parent) = io::pipe().map_err(Refusal::NoProcess)?;
        let pid = fork(cgroup, || {
            let _ = tell_parent.write_all(b"!");
            let error = self.restore().err().unwrap_or_else(|| command.exec());
            let _ = tell_parent.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
        });
        let pid = pid.map_err(Refusal::NoProcess)?;
        drop(tell_parent);
        let mut said = Vec::new();
        let _ = news.read_to_end(&mut said);
        let refusal = match said[..] {
            [_] => return Ok(Child { pid, usage: Usage::default(), status: None }),
            [_, a, b, c, d] => Refusal::NoProgram(io::Error::from_raw_os_error(i32::from_ne_bytes([a, b, c, d]))),
            _ => Refusal::NoProcess(io::Error::other("it was killed before it began")),
        };
        let _ = process::waitpid(Some(pid), process::WaitOptions::empty());
        Err(refusal)
    }

    /// In the child: undoes what this process has done to itself.
    fn restore(&self) -> io::Result<()> {
        // SIGKILL cannot be passed on in any other way.
        process::set_parent_process_death_signal(Some(process::Signal::KILL))?;
        process::setrlimit(Resource::Nofile, self.descriptors)?;
        // SAFETY: `exec` leaves no handler, so this disposition is the default or "ignore".
        unsafe { signal(Signal::SIGCHLD, self.on_child) }?;
        Ok(self.mask.thread_set_mask()?)
    }

    /// Passes signals on until the command has ended or `deadline` has come. `others` are children that are not its.
    pub(super) fn wait(&mut self, child: &mut Child, others: &BTreeSet<u32>, deadline: Instant) {
        while child.status.is_none()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            let signals = self.signals.as_fd();
            let _ = poll(&mut [PollFd::new(&signals, PollFlags::IN)], left.try_into().ok().as_ref());
            while let Ok(Some(info)) = self.signals.read_signal() {
                self.pass_on(&info, child.pid);
            }
            child.reap(others);
        }
    }

    fn pass_on(&mut self, info: &libc::signalfd_siginfo, pid: Pid) {
        let (number, pid) = (info.ssi_signo as i32, pid.as_raw_pid());
        self.is_told_to_stop |= matches!(number, libc::SIGINT | libc::SIGTERM | libc::SIGHUP | libc::SIGQUIT);
        // A terminal signals its whole process group. But a hangup goes to the session's leader, which may be us.
        let is_from_terminal =
            info.ssi_code == libc::SI_KERNEL && matches!(number, libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH);
        let is_our_own = [pid.unsigned_abs(), std::process::id()].contains(&info.ssi_pid);
        if number != libc::SIGCHLD && !is_from_terminal && !is_our_own {
            // SAFETY: `kill` takes two numbers. The child has not been reaped, so the id is still its.
            unsafe { libc::kill(pid, number) };
        }
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        // What came too late for the command must not end us before the report.
        while let Ok(Some(_)) = self.signals.read_signal() {}
        let _ = self.mask.thread_set_mask();
    }
}

impl Child {
    fn reap(&mut self, others: &BTreeSet<u32>) {
        loop {
            // SAFETY: `rusage` is plain numbers, and both pointers are to locals.
            let (pid, status, used) = unsafe {
                let (mut status, mut used) = (0, std::mem::zeroed::<libc::rusage>());
                (libc::wait4(-1, &mut status, libc::WNOHANG, &mut used), status, used)
            };
            if pid <= 0 {
                return;
            }
            if pid == self.pid.as_raw_pid() {
                self.status = Some(ExitStatus::from_raw(status));
            }
            if !others.contains(&pid.unsigned_abs()) {
                self.usage.add(&used);
            }
        }
    }
}

impl Usage {
    fn add(&mut self, used: &libc::rusage) {
        let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        self.user += time(used.ru_utime);
        self.system += time(used.ru_stime);
        self.faults += (used.ru_minflt + used.ru_majflt) as u64;
        self.major_faults += used.ru_majflt as u64;
        self.peak_bytes = self.peak_bytes.max(used.ru_maxrss as u64 * 1024);
    }
}

/// Runs `in_child` in a copy of this process, which then exits. Only call it while this process has one thread.
///
/// A process that is born in its cgroup is counted from its start, and spares the host the lock that a move takes.
pub(super) fn fork(cgroup: Option<BorrowedFd<'_>>, in_child: impl FnOnce()) -> io::Result<Pid> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    // SAFETY: with one thread, no lock can be held in the copy. `arguments` is a `struct clone_args`, of which only
    // `flags`, `exit_signal` and `cgroup` are set, so the child runs on a copy of this stack as after `fork`.
    let pid = unsafe {
        match cgroup {
            None => libc::fork(),
            Some(folder) => {
                let mut arguments = [0_u64; 11];
                (arguments[0], arguments[4]) = (CLONE_INTO_CGROUP, libc::SIGCHLD as u64);
                arguments[10] = folder.as_raw_fd() as u64;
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
