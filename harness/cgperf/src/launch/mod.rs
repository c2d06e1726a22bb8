//! Starts a command as if nothing stood between it and its caller, waits for it, and ends as it did.
//!
//! `inherited` keeps what the command must get back, `relay` passes signals on, `terminal` keeps the command in the
//! foreground, and `cgroup` gives it a cgroup. This process blocks every signal and reads them from a descriptor.

pub(crate) mod cgroup;
pub(crate) mod inherited;
mod process;
mod relay;
mod terminal;
mod witness;

use std::collections::BTreeSet;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{DumpableBehavior, Pid, WaitOptions, getpid, waitpid};

use inherited::{Inherited, set_blocked, set_ignored};
pub(crate) use process::Usage;
pub(crate) use relay::Relay;
use relay::STOP_SIGNALS;
use terminal::Terminal;

/// The signals with which people and supervisors end a program.
const END_SIGNALS: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];

/// A command that stops within this time of Ctrl-Z has stopped for it. Any other stop, such as a debugger's, may end
/// without a signal to this process, so it must not stop this process.
const TIME_TO_STOP: Duration = Duration::from_secs(5);

pub(crate) enum Refusal {
    /// No process could be made, or not in that cgroup.
    NoProcess(io::Error),
    /// The program could not be run.
    NoProgram(io::Error),
}

/// While it lives, signals are kept for the commands that it starts. Make it before any thread.
pub(crate) struct Launcher {
    signals: SignalFd,
    /// Whether a signal has asked for an end. One that the caller ignores, as `nohup` does, asks for nothing.
    is_told_to_end: bool,
    /// When the first SIGTERM came.
    pub terminated: Option<Instant>,
    /// When a signal such as Ctrl-Z last asked for a stop.
    told_to_stop: Option<Instant>,
}

pub(crate) struct Child {
    pub pid: Pid,
    /// Of the processes that have ended, if it was given [`Self::adopt_orphans`].
    pub usage: Usage,
    pub status: Option<ExitStatus>,
    /// Whether it was ever seen to ignore SIGCHLD, so that `usage` lacks its children.
    pub ignores_children: bool,
    stopped_by: Option<i32>,
    /// With orphans adopted: the children of this process that are not the command's.
    others: Option<BTreeSet<u32>>,
    relay: Relay,
    terminal: Option<Terminal>,
}

impl Launcher {
    pub(crate) fn new() -> io::Result<Self> {
        Inherited::get();
        let all = SigSet::all();
        all.thread_block()?;
        // With SIGCHLD ignored, no child could be waited for.
        set_ignored(libc::SIGCHLD, false);
        let signals = SignalFd::with_flags(&all, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { signals, is_told_to_end: false, terminated: None, told_to_stop: None })
    }

    pub(crate) fn is_told_to_end(&self) -> bool {
        self.is_told_to_end
    }

    /// Starts the processes that [`Self::spawn`] needs beside `command`. Counters that open later leave their start out.
    pub(crate) fn prepare(&self, command: &Command, cgroup: Option<BorrowedFd<'_>>) -> Relay {
        Relay::start(&self.signals, command, cgroup)
    }

    pub(crate) fn spawn(
        &self,
        command: &mut Command,
        cgroup: Option<BorrowedFd<'_>>,
        mut relay: Relay,
    ) -> Result<Child, Refusal> {
        let (mut news, mut tell_parent) = io::pipe().map_err(Refusal::NoProcess)?;
        relay.forget_witnessed();
        let pid = process::fork(cgroup, || {
            let _ = tell_parent.write_all(b"!");
            let error = become_command(command);
            let _ = tell_parent.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
        });
        let pid = pid.map_err(Refusal::NoProcess)?;
        drop(tell_parent);
        let mut said = Vec::new();
        let _ = news.read_to_end(&mut said);
        let refusal = match said[..] {
            [_] => {
                return Ok(Child {
                    pid,
                    usage: Usage::default(),
                    status: None,
                    ignores_children: false,
                    stopped_by: None,
                    others: None,
                    relay,
                    terminal: Terminal::open(pid.as_raw_pid()),
                });
            }
            [_, a, b, c, d] => Refusal::NoProgram(io::Error::from_raw_os_error(i32::from_ne_bytes([a, b, c, d]))),
            _ => Refusal::NoProcess(io::Error::other("it was killed before it began")),
        };
        let _ = waitpid(Some(pid), WaitOptions::empty());
        Err(refusal)
    }

    /// Passes signals on until the command has ended, `deadline` has come, or a signal asks for an end.
    pub(crate) fn wait(&mut self, child: &mut Child, deadline: Option<Instant>) {
        while child.status.is_none() {
            let wake =
                [deadline, child.relay.due(), child.terminal.as_ref().map(Terminal::due)].into_iter().flatten().min();
            let timeout = wake.and_then(|wake| wake.saturating_duration_since(Instant::now()).try_into().ok());
            let mut ready: Vec<_> = child.relay.fds().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            ready.push(PollFd::new(&self.signals, PollFlags::IN));
            let _ = poll(&mut ready, timeout.as_ref());

            let mut is_told_to_end = self.take_signals(child);
            child.reap();
            if let Some(status) = child.status {
                // Ctrl-C has reached only the group that has the terminal.
                let had_terminal = child.terminal.take().is_some_and(|terminal| terminal.is_lent());
                self.is_told_to_end |= had_terminal && matches!(status.signal(), Some(libc::SIGINT | libc::SIGQUIT));
                is_told_to_end |= self.take_signals(child);
                child.relay.finish(child.pid);
            } else {
                child.relay.pass_on_due(child.pid);
                self.stop_with(child);
                child.terminal.iter().for_each(Terminal::follow_command);
            }
            if is_told_to_end || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return;
            }
        }
    }

    /// Returns whether any of them asks for an end.
    fn take_signals(&mut self, child: &mut Child) -> bool {
        let mut is_told_to_end = false;
        while let Ok(Some(info)) = self.signals.read_signal() {
            let signal = info.ssi_signo as i32;
            let wants_terminal = matches!(signal, libc::SIGTTIN | libc::SIGTTOU) && info.ssi_code == libc::SI_KERNEL;
            if is_about_this_process(&info) || (wants_terminal && child.terminal.as_mut().is_some_and(Terminal::share))
            {
                continue;
            }
            if END_SIGNALS.iter().any(|&end| end as i32 == signal) && !Inherited::get().ignores(signal) {
                is_told_to_end = true;
            }
            match signal {
                libc::SIGTERM => self.terminated = self.terminated.or(Some(Instant::now())),
                libc::SIGCONT => self.told_to_stop = None,
                _ if STOP_SIGNALS.contains(&signal) => self.told_to_stop = Some(Instant::now()),
                _ => {}
            }
            child.relay.hold(info);
        }
        self.is_told_to_end |= is_told_to_end;
        is_told_to_end
    }

    /// A shell watches this process, and must see it stop when the command does.
    fn stop_with(&mut self, child: &mut Child) {
        let Some(signal) = child.stopped_by.and_then(|signal| Signal::try_from(signal).ok()) else { return };
        let only = SigSet::from(signal);
        if signal == Signal::SIGTSTP && child.terminal.as_ref().is_some_and(Terminal::is_lent) {
            // Ctrl-Z has reached only the group that has the terminal.
            process::send(0, libc::SIGTSTP, None);
        } else if self.told_to_stop.take().is_some_and(|told| told.elapsed() < TIME_TO_STOP) {
            let _ = nix::sys::signal::raise(signal);
        } else {
            return;
        }
        child.stopped_by = None;
        let _ = only.thread_unblock();
        let _ = only.thread_block();
    }

    /// Once the last command has started, only it should hold the caller's pipes open. Standard error is still needed.
    pub(crate) fn release_callers_pipes(&self) {
        process::release_pipes(|fd, is_inherited| is_inherited && fd != libc::STDERR_FILENO);
    }
}

impl Drop for Launcher {
    /// What came too late for the command must not end this process before its report. Only a new request to end may.
    fn drop(&mut self) {
        while let Ok(Some(_)) = self.signals.read_signal() {}
        let _ = SigSet::from_iter(END_SIGNALS).thread_unblock();
    }
}

/// News of a child, and what this process has brought on itself, such as SIGPIPE or its own limit on CPU time.
fn is_about_this_process(info: &siginfo) -> bool {
    let is_from_kernel = info.ssi_code > 0;
    match info.ssi_signo as i32 {
        libc::SIGCHLD | libc::SIGXCPU if is_from_kernel => true,
        _ => info.ssi_pid == std::process::id(),
    }
}

/// In the child. It returns only on failure.
#[allow(unsafe_code, reason = "`exec` resets SIGPIPE, and only a hook runs after that")]
fn become_command(command: &mut Command) -> io::Error {
    let inherited = Inherited::get();
    let restore = move || {
        // SIGKILL cannot be passed on in any other way.
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        inherited.restore()
    };
    // SAFETY: the hook only makes system calls.
    unsafe { command.pre_exec(restore) }.exec()
}

/// Runs a helper program after `delay`, unless this process has ended by then, and returns its output to come.
/// Call it while a [`Launcher`] lives, so that the helper ignores the signals that are meant for the command.
pub(crate) fn start_helper_later(helper: &mut Command, delay: Duration) -> io::Result<PipeReader> {
    let (output, writer) = io::pipe()?;
    process::fork(None, || {
        process::release_pipes(|fd, _| fd != writer.as_raw_fd());
        if rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL)).is_ok() {
            std::thread::sleep(delay);
            let _ = helper.stdin(Stdio::null()).stdout(writer).stderr(Stdio::null()).exec();
        }
    })?;
    Ok(output)
}

/// Makes orphans children of this process, so that they can still be found and their usage added.
pub(crate) fn become_subreaper() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(getpid()))?)
}

impl Child {
    /// From now on every child of this process is reaped, and all but `others` count towards the usage.
    pub(crate) fn adopt_orphans(&mut self, others: BTreeSet<u32>) {
        self.others = Some(others);
    }

    fn reap(&mut self) {
        let stat = procfs::process::Process::new(self.pid.as_raw_pid()).and_then(|process| process.stat());
        self.ignores_children |= stat.is_ok_and(|stat| crate::host::process::ignores_children(&stat));
        while let Some((pid, status, usage)) = process::next_change(self.others.is_none().then_some(self.pid)) {
            let has_ended = status.code().is_some() || status.signal().is_some();
            if pid == self.pid {
                (self.status, self.stopped_by) = (has_ended.then_some(status), status.stopped_signal());
            }
            if has_ended && self.others.as_ref().is_some_and(|others| !others.contains(&(pid.as_raw_pid() as u32))) {
                self.usage.add(usage);
            }
        }
    }
}

/// Ends this process by the signal that ended the command, or else gives the command's exit code.
pub(crate) fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(1) as u8) };
    // A core of this process could overwrite the command's.
    let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    set_ignored(signal, false);
    set_blocked(!(1 << (signal - 1)));
    process::send(getpid().as_raw_pid(), signal, None);
    // The first process of a container cannot signal itself.
    ExitCode::from(128 + signal as u8)
}
