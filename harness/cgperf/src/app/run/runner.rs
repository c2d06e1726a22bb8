//! Runs a command once, by the best method that is allowed.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::Command;

use super::interim::InterimSchedule;
use super::measurement::Measurement;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::launch::cgroup::OwnCgroup;
use crate::launch::{self, Launcher, Refusal};
use crate::monitor::Options;
use crate::note::{Code, Note};
use crate::report::Report;

pub(in crate::app) enum Failure {
    /// The program could not be run.
    NoProgram(io::Error),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// While it lives, signals are kept for the commands that it runs.
pub(in crate::app) struct Runner {
    host: Host,
    options: Options,
    launcher: Launcher,
    interim: InterimSchedule,
}

/// One run of a command.
pub(super) struct Run<'a> {
    pub command: &'a mut Command,
    /// What the report calls it.
    pub name: &'a str,
    /// Whether no later run needs the caller's input and output.
    pub is_last: bool,
    /// Gets a report of the run so far, when this process may be killed before the command ends.
    pub on_interim: &'a mut dyn FnMut(&Report),
}

impl Runner {
    /// `host` must be this machine.
    pub(in crate::app) fn new(host: &Host, options: Options) -> Result<Self> {
        let launcher = Launcher::new().map_err(|error| Error::system("catch signals", error))?;
        launch::become_subreaper().map_err(|error| Error::system("adopt orphans", error))?;
        Ok(Self { host: host.clone(), options, launcher, interim: InterimSchedule::new() })
    }

    pub(in crate::app) fn is_told_to_stop(&self) -> bool {
        self.launcher.is_told_to_end()
    }

    /// One of several runs, whose report is of use only if it ends.
    pub(in crate::app) fn run(&mut self, command: &mut Command, name: &str) -> Result<Report, Failure> {
        self.perform(&mut Run { command, name, is_last: false, on_interim: &mut |_| {} })
    }

    pub(super) fn perform(&mut self, run: &mut Run<'_>) -> Result<Report, Failure> {
        match OwnCgroup::make(&self.host) {
            Ok(cgroup) => match self.perform_in(Some(&cgroup), run)? {
                Ok(report) => return Ok(report),
                Err(error) => log::debug!("cannot start the command in a cgroup of its own: {error}"),
            },
            Err(error) => log::debug!("no cgroup of its own: {}", error.cause()),
        }
        self.perform_in(None, run)?.map_err(|error| Error::system("start a process", error).into())
    }

    /// The inner error says that no process could be made, so that the command has not begun.
    fn perform_in(
        &mut self,
        cgroup: Option<&(OwnCgroup, File)>,
        run: &mut Run<'_>,
    ) -> Result<io::Result<Report>, Failure> {
        let directory = cgroup.map(|(_, directory)| directory.as_fd());
        let relay = self.launcher.prepare(run.command, directory);
        let cgroup = cgroup.map(|(cgroup, _)| cgroup.path.clone());
        let mut measurement = Measurement::start(&self.host, &self.options, cgroup, run.command, run.name)?;
        let mut child = match self.launcher.spawn(run.command, directory, relay) {
            Ok(child) => child,
            Err(Refusal::NoProcess(error)) => return Ok(Err(error)),
            Err(Refusal::NoProgram(error)) => return Err(Failure::NoProgram(error)),
        };
        child.adopt_orphans(measurement.others.clone());
        if run.is_last {
            self.launcher.release_callers_pipes();
        }
        loop {
            let sample_due = measurement.sampler.due();
            let due = self.interim.due(self.launcher.terminated).map_or(sample_due, |due| due.min(sample_due));
            self.launcher.wait(&mut child, Some(due));
            if child.status.is_some() {
                return Ok(Ok(measurement.report(&child)));
            }
            match self.interim.take_reason(self.launcher.terminated) {
                Some(reason) => {
                    let mut report = measurement.report(&child);
                    let message = format!("{reason}, and is still running; this is the report so far");
                    report.mark_incomplete(&Note::new(Code::StillRunning, message));
                    (run.on_interim)(&report);
                }
                None => measurement.sampler.sample(),
            }
        }
    }
}
