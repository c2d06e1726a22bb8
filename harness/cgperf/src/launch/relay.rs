//! Passes on the signals that were meant for the command and did not reach it, and no others.
//!
//! A signal to this process alone was meant for the command. One to the process group, or to every process of a job or
//! a service, has reached the command too. Each is held for a moment, and [witnesses](super::witness) tell them apart.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signalfd::{SignalFd, siginfo};
// A group whose leader is outside this PID namespace has the id 0, which rustix cannot hold.
use nix::unistd::{getpgid, getpgrp, getpid};
use rustix::process::{Pid, getppid};

use super::process::send;
use super::witness::{Group, Witness};

/// Slurm and systemd signal one process after another. They get this long to reach the witnesses.
const HOLD: Duration = Duration::from_millis(100);

pub(super) const STOP_SIGNALS: [i32; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

pub(crate) struct Relay {
    /// Each with the time at which it came.
    held: VecDeque<(siginfo, Instant)>,
    in_group: Option<Witness>,
    /// Only a leader of its process group needs this one: see [`Self::pass_on`].
    outside_group: Option<Witness>,
}

impl Relay {
    /// Where no more processes may be started, the command gets the last one, and every signal is passed on.
    pub(super) fn start(signals: &SignalFd, command: &Command, cgroup: Option<BorrowedFd<'_>>) -> Self {
        let start = |group| {
            let started = Witness::start(signals, group, command, cgroup);
            started.inspect_err(|error| log::debug!("no witness of signals: {error}")).ok()
        };
        let outside_group = if getpgrp() == getpid() { start(Group::ItsOwn) } else { None };
        Self { held: VecDeque::new(), in_group: start(Group::Ours), outside_group }
    }

    fn witnesses(&mut self) -> impl Iterator<Item = &mut Witness> {
        self.in_group.iter_mut().chain(&mut self.outside_group)
    }

    /// What came before the command started cannot have reached it.
    pub(super) fn forget_witnessed(&mut self) {
        for witness in self.witnesses() {
            witness.catch_up();
            witness.forget_before(Instant::now());
        }
    }

    /// [`Self::pass_on_due`] should be called when one of these is readable, and at [`Self::due`].
    pub(super) fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.in_group.iter().chain(&self.outside_group).filter_map(Witness::fd)
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.held.front().map(|(_, came)| *came + HOLD)
    }

    pub(super) fn hold(&mut self, info: siginfo) {
        // As in the kernel's queue, a stop and a continue cancel each other.
        let cancelled: &[i32] = match info.ssi_signo as i32 {
            libc::SIGCONT => &STOP_SIGNALS,
            signal if STOP_SIGNALS.contains(&signal) => &[libc::SIGCONT],
            _ => &[],
        };
        self.held.retain(|(held, _)| !cancelled.contains(&(held.ssi_signo as i32)));
        self.held.push_back((info, Instant::now()));
    }

    pub(super) fn pass_on_due(&mut self, command: Pid) {
        let now = Instant::now();
        // A witness may have got a signal a little before this process did.
        let oldest = self.held.front().map_or(now, |(_, came)| *came);
        let is_due = self.due().is_some_and(|due| due <= now);
        for witness in self.witnesses() {
            witness.forget_before(oldest.checked_sub(HOLD).unwrap_or(oldest));
            if is_due { witness.catch_up() } else { witness.listen() }
        }
        while let Some((info, _)) = self.held.pop_front_if(|(_, came)| *came + HOLD <= now) {
            self.pass_on(&info, Some(command));
        }
    }

    /// For when the command has ended, and only what it sent to its parent is still to be passed on.
    pub(super) fn finish(&mut self, command: Pid) {
        self.held.retain(|(info, _)| info.ssi_pid as i32 == command.as_raw_pid());
        if !self.held.is_empty() {
            self.witnesses().for_each(Witness::catch_up);
        }
        while let Some((info, _)) = self.held.pop_front() {
            self.pass_on(&info, None);
        }
    }

    /// `command` is `None` once it has ended, and then it was the sender.
    fn pass_on(&mut self, info: &siginfo, command: Option<Pid>) {
        let (signal, sender) = (info.ssi_signo as i32, info.ssi_pid);
        let heard = |witness: &mut Option<Witness>| witness.as_mut().map(|witness| witness.has_heard((signal, sender)));
        let target = match (heard(&mut self.in_group), heard(&mut self.outside_group)) {
            // It went to every process.
            (_, Some(true)) => None,
            // It went to the process group. Alone, the command would have led that group, and so would have stayed in
            // it where it has now made one of its own, as `timeout` does.
            (Some(true), Some(false)) => {
                let group =
                    command.and_then(|command| getpgid(Some(nix::unistd::Pid::from_raw(command.as_raw_pid()))).ok());
                group.filter(|&group| group != getpgrp()).map(|group| -group.as_raw())
            }
            (Some(true), None) => None,
            _ => match command {
                Some(command) if command.as_raw_pid() != sender as i32 => Some(command.as_raw_pid()),
                _ => getppid().map(Pid::as_raw_pid),
            },
        };
        if let Some(target) = target {
            send(target, signal, (info.ssi_code == libc::SI_QUEUE && target > 0).then_some(info.ssi_ptr));
        }
    }
}
