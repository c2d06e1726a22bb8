//! A sleeping process beside the command, which reports the signals that it gets.
//!
//! The kernel does not say whether a signal was sent to one process, to its process group, or to every process of a
//! job. Nobody aims at a witness, so a signal that it got too was sent to many.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, setpgid, waitpid};

use super::process::{fork, release_pipes};

/// A witness that takes longer than this to answer is given up.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// A signal's number, and the process id of its sender.
pub(super) type Sending = (i32, u32);
/// Ends a witness's answer.
const CAUGHT_UP: Sending = (0, 0);

/// Whether a witness shares the process group of this process and its command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Group {
    Ours,
    ItsOwn,
}

pub(super) struct Witness {
    pid: Pid,
    /// `None` once it has ended, or has failed to answer.
    socket: Option<UnixStream>,
    /// What it has got, and when that was learnt.
    heard: Vec<(Sending, Instant)>,
}

impl Witness {
    /// `signals` must cover every signal, all of which must be blocked. `cgroup` is the one that `command` will start in.
    pub(super) fn start(
        signals: &SignalFd,
        group: Group,
        command: &Command,
        cgroup: Option<BorrowedFd<'_>>,
    ) -> io::Result<Self> {
        let (ours, its) = UnixStream::pair()?;
        let pid = fork(cgroup, || {
            release_pipes(|fd, _| fd != its.as_raw_fd());
            if group == Group::ItsOwn {
                let _ = setpgid(None, None);
            }
            let _ = take_name_of(command);
            let _ = report_signals(signals, &its);
        })?;
        drop(its);
        let mut witness = Self { pid, socket: Some(ours), heard: Vec::new() };
        witness.catch_up();
        Ok(witness)
    }

    /// Readable when [`Self::listen`] has something to take in.
    pub(super) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
    }

    /// Takes in what it has reported so far.
    pub(super) fn listen(&mut self) {
        while self.receive(Duration::ZERO).is_some() {}
    }

    /// Returns once it has reported every signal that was sent to it before now.
    pub(super) fn catch_up(&mut self) {
        self.listen();
        let Some(socket) = &mut self.socket else { return };
        // It may have been stopped with the whole group, and not continued with this process.
        let _ = kill_process(self.pid, Signal::CONT);
        let _ = socket.write_all(b"?");
        loop {
            match self.receive(ANSWER_TIMEOUT) {
                Some(CAUGHT_UP) => return,
                Some(_) => {}
                None => return self.end(),
            }
        }
    }

    fn receive(&mut self, timeout: Duration) -> Option<Sending> {
        let socket = self.socket.as_mut()?;
        if poll(&mut [PollFd::new(socket, PollFlags::IN)], timeout.try_into().ok().as_ref()) == Ok(0) {
            return None;
        }
        let mut record = [0; 8];
        if socket.read_exact(&mut record).is_err() {
            self.socket = None;
            return None;
        }
        let record = u64::from_ne_bytes(record);
        let sending = ((record >> 32) as i32, record as u32);
        self.heard.push((sending, Instant::now()));
        Some(sending)
    }

    /// Real-time signals are queued, so each report stands for one. The others merge, so one stands for many.
    pub(super) fn has_heard(&mut self, sending: Sending) -> bool {
        let place = self.heard.iter().position(|(heard, _)| *heard == sending);
        if let Some(place) = place.filter(|_| sending.0 >= libc::SIGRTMIN()) {
            self.heard.remove(place);
        }
        place.is_some()
    }

    pub(super) fn forget_before(&mut self, time: Instant) {
        self.heard.retain(|(_, learnt)| *learnt >= time);
    }

    fn end(&mut self) {
        // While its socket is open it has not been reaped, so the id is still its.
        if self.socket.take().is_some() {
            let _ = kill_process(self.pid, Signal::KILL);
            let _ = waitpid(Some(self.pid), WaitOptions::empty());
        }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.listen();
        self.end();
    }
}

/// In the witness: makes `pkill` and `killall` pick it just when they pick the command, and not for cgperf's name.
fn take_name_of(command: &Command) -> io::Result<()> {
    rustix::thread::set_name(c"signal-witness")?;
    let stat = procfs::process::Process::myself().and_then(|process| process.stat()).map_err(io::Error::other)?;
    let (Some(start), Some(end)) = (stat.arg_start, stat.arg_end) else { return Ok(()) };
    let mut title = b"witness".to_vec();
    for word in [command.get_program()].into_iter().chain(command.get_args()) {
        title.push(0);
        title.extend(word.as_bytes());
    }
    // The last byte stays 0.
    title.resize(end.saturating_sub(start + 1) as usize, 0);
    File::options().write(true).open("/proc/self/mem")?.write_all_at(&title, start)
}

/// In the witness: returns when the socket closes.
fn report_signals(signals: &SignalFd, mut socket: &UnixStream) -> io::Result<()> {
    let record = |(signal, sender): Sending| ((signal as u64) << 32 | u64::from(sender)).to_ne_bytes();
    loop {
        let mut ready = [PollFd::new(socket, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
        let _ = poll(&mut ready, None);
        let is_asked = !ready[0].revents().is_empty();
        while let Some(info) = signals.read_signal()? {
            socket.write_all(&record((info.ssi_signo as i32, info.ssi_pid)))?;
        }
        if is_asked {
            socket.read_exact(&mut [0])?;
            socket.write_all(&record(CAUGHT_UP))?;
        }
    }
}
