//! Background jobs: which command started each, and how it ended.
//!
//! A job may fail long after its command has returned, so jobs are judged when their shell ends. One that the
//! page waits for by name has given its status to that `wait`, which is judged like any other command.

use std::time::Instant;

use crate::run::failures::is_stopped;
use crate::run::marks::{Event, Mark};

/// A command of the page that may have started jobs.
pub(crate) struct Launch {
    pub line: usize,
    pub text: String,
    /// The channel that its jobs print to.
    pub channel: Option<usize>,
    /// Each job's process, and its status once that is known.
    jobs: Vec<(u32, Option<u8>)>,
}

#[derive(Default)]
pub(crate) struct Jobs {
    pub launches: Vec<Launch>,
    pub waited: Vec<u8>,
    pub last_start: Option<Instant>,
}

impl Jobs {
    /// Takes in the marks of a command, or of the harness's own code.
    pub(crate) fn note(&mut self, line: usize, text: &str, channel: Option<usize>, marks: &[Mark]) {
        if channel.is_some() || marks.iter().any(|mark| matches!(mark.event, Event::JobStarted(_))) {
            self.launches.push(Launch { line, text: text.to_owned(), channel, jobs: Vec::new() });
            self.last_start = Some(Instant::now());
        }
        for mark in marks {
            match (&mark.event, self.launches.last_mut()) {
                (&Event::JobStarted(pid), Some(launch)) => launch.jobs.push((pid, None)),
                (&Event::JobEnded(pid, status), _) => self.note_end(pid, status),
                _ => {}
            }
        }
    }

    fn note_end(&mut self, pid: u32, status: u8) {
        let mut jobs = self.launches.iter_mut().rev().flat_map(|launch| &mut launch.jobs);
        if let Some((_, known)) = jobs.find(|(other, _)| *other == pid) {
            *known = Some(status);
        }
    }

    pub(crate) fn are_running(&self) -> bool {
        self.launches.iter().flat_map(|launch| &launch.jobs).any(|(_, status)| status.is_none())
    }
}

impl Launch {
    /// The status of each of its jobs that failed, and whether one of `waited` accounts for it, which is then
    /// used up. `marks` are those of its channel, where a subshell reports jobs of its own.
    pub(crate) fn failed_jobs(&self, marks: &[Mark], waited: &mut Vec<u8>) -> Vec<(u8, bool)> {
        let of_subshells = marks.iter().filter_map(|mark| match mark.event {
            Event::JobEnded(pid, status) if self.jobs.iter().all(|job| job.0 != pid || job.1.is_none()) => Some(status),
            _ => None,
        });
        let statuses = self.jobs.iter().filter_map(|(_, status)| *status).chain(of_subshells);
        let mut take = |status| waited.iter().position(|&other| other == status).map(|at| waited.swap_remove(at));
        statuses
            .filter(|&status| status != 0 && !is_stopped(status))
            .map(|status| (status, take(status).is_some()))
            .collect()
    }
}
