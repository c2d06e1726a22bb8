//! Shares the terminal with a command that makes a process group of its own, as `timeout` does.
//!
//! Started alone by a shell, that command would lead the job's group already, and so would stay in the foreground.
//! Here it leaves the group that this process leads, and the terminal has to follow it. Nothing tells a parent that a
//! child has changed its group, so that is polled.

use std::collections::BTreeSet;
use std::fs::File;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpgid, getpgrp, getpid, tcgetpgrp, tcsetpgrp};

use super::process::send;
use crate::host::Host;

/// A command makes its group as it starts, so the pause between checks grows with its age, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// The controlling terminal. Dropping it takes back what was lent.
pub(super) struct Terminal {
    file: File,
    command: Pid,
    started: Instant,
    /// Whether the rest of this job uses it too, as a pager in the pipeline does. Then it goes to whoever waits for it.
    is_shared: bool,
}

impl Terminal {
    /// `None` unless this process has a terminal and leads its group.
    pub(super) fn open(command: i32) -> Option<Self> {
        let file = (getpgrp() == getpid()).then(|| File::open("/dev/tty").ok())??;
        Some(Self { file, command: Pid::from_raw(command), started: Instant::now(), is_shared: false })
    }

    /// When [`Self::follow_command`] should be called.
    pub(super) fn due(&self) -> Instant {
        Instant::now() + (self.started.elapsed() / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    pub(super) fn is_lent(&self) -> bool {
        tcgetpgrp(&self.file) == Ok(self.command)
    }

    pub(super) fn follow_command(&self) {
        let has_left = getpgid(Some(self.command)) == Ok(self.command);
        if has_left && tcgetpgrp(&self.file) == Ok(getpgrp()) && (!self.is_shared || self.command_waits()) {
            self.give_to(self.command);
        }
    }

    /// For when a process of this group was stopped for using the terminal. Returns whether it has it now.
    pub(super) fn share(&mut self) -> bool {
        let was_lent = self.is_lent();
        if was_lent {
            self.is_shared = true;
            self.give_to(getpgrp());
        }
        was_lent
    }

    fn command_waits(&self) -> bool {
        let (Ok(host), command) = (Host::open("/"), self.command.as_raw()) else { return false };
        let processes = host.descendants(command as u32, &BTreeSet::new()).into_iter().chain([command as u32]);
        processes.filter_map(|pid| host.process_stat(pid)).any(|stat| stat.pgrp == command && stat.state == 'T')
    }

    /// As a shell's `fg` does.
    fn give_to(&self, group: Pid) {
        if tcsetpgrp(&self.file, group).is_ok() {
            send(-group.as_raw(), libc::SIGCONT, None);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.is_lent() {
            self.give_to(getpgrp());
        }
    }
}
