//! Runs a command once, by the best method that is allowed, and makes its report.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Instant;

use super::cgroup::OwnCgroup;
use super::child::{Launcher, Refusal, Usage};
use crate::error::{Error, ErrorKind, Result};
use crate::host::Host;
use crate::measure::Source;
use crate::monitor::Options;
use crate::monitor::command::CommandCounters;
use crate::note::{Code, Note};
use crate::observe::Watch;
use crate::report::facts::{Facts, Pressure, Reservation};
use crate::report::{Exit, Report};
use crate::workload::target::Subject;

/// Programs that have a daemon start the work, so that it is no descendant of theirs.
const LAUNCHERS: [&str; 6] = ["srun", "sbatch", "docker", "kubectl", "systemd-run", "ssh"];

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
}

impl Runner {
    /// `host` must be this machine.
    pub(in crate::app) fn new(host: &Host, options: Options) -> Result<Self> {
        let launcher = Launcher::new().map_err(|error| Error::system("catch signals", error))?;
        Ok(Self { host: host.clone(), options, launcher })
    }

    pub(in crate::app) fn is_told_to_stop(&self) -> bool {
        self.launcher.is_told_to_stop
    }

    /// `name` is what the report calls the command.
    pub(in crate::app) fn run(&mut self, command: &mut Command, name: &str) -> Result<Report, Failure> {
        match OwnCgroup::make(&self.host) {
            Ok(cgroup) => match self.run_in(Some(&cgroup), command, name)? {
                Ok(report) => return Ok(report),
                Err(error) => log::debug!("cannot start the command in a cgroup of its own: {error}"),
            },
            Err(error) => log::debug!("no cgroup of its own: {}", error.cause()),
        }
        self.run_in(None, command, name)?.map_err(|error| Error::system("start a process", error).into())
    }

    /// The inner error says that no process could be made, so that the command has not begun.
    fn run_in(
        &mut self,
        cgroup: Option<&(OwnCgroup, File)>,
        command: &mut Command,
        name: &str,
    ) -> Result<io::Result<Report>, Failure> {
        let subject = Subject { cgroup: cgroup.map(|(cgroup, _)| cgroup.path.clone()), workload: None };
        let counters = match CommandCounters::open(&self.host, &self.options, &subject) {
            Err(error) if error.kind() == ErrorKind::Usage => return Err(error.into()),
            opened => opened,
        };
        let others = self.host.descendants(std::process::id(), &Default::default());
        let mut watch = Watch::command(&self.host, &subject, others.clone());

        let start = Instant::now();
        let mut child = match self.launcher.spawn(command, cgroup.map(|(_, folder)| folder.as_fd())) {
            Ok(child) => child,
            Err(Refusal::NoProcess(error)) => return Ok(Err(error)),
            Err(Refusal::NoProgram(error)) => return Err(Failure::NoProgram(error)),
        };
        let (status, elapsed) = loop {
            self.launcher.wait(&mut child, &others, watch.due());
            match child.status {
                Some(status) => break (status, start.elapsed()),
                None => watch.sample(),
            }
        };
        let row = counters.map(|counters| counters.finish(elapsed, child.usage.user, child.usage.system));
        watch.sample();

        let mut facts = Facts { elapsed_s: elapsed.as_secs_f64(), ..watch.facts().remove(0) };
        let has_left = watch.has_left_its_cgroup() || (cgroup.is_some() && is_missing_work(&facts, &child.usage));
        add_usage(
            &mut facts,
            &child.usage,
            cgroup.is_some() && !has_left,
            self.host.peak_resident_bytes(std::process::id()),
        );
        add_oom_kills(&mut facts, watch.shared_oom_kills(), status);
        let program = Path::new(command.get_program()).file_name().unwrap_or_default();
        let launcher = LAUNCHERS.into_iter().find(|launcher| OsStr::new(launcher) == program);
        if launcher.is_some() {
            facts.reservation = Reservation::None;
        }

        let mut report = Report {
            kind: Some("command".to_owned()),
            id: Some(child.pid.to_string()),
            name: Some(name.to_owned()),
            title: Some(name.to_owned()),
            user: std::env::var("LOGNAME").or_else(|_| std::env::var("USER")).ok(),
            exit: Some(Exit { code: status.code(), signal: status.signal() }),
            method: Some(method(cgroup.is_some(), row.is_ok()).to_owned()),
            ..Report::new(&subject, &facts, row.as_ref())
        };
        if has_left {
            note_departure(&mut report, row.is_ok_and(|row| row.source() == Source::Perf));
        }
        if let Some(launcher) = launcher {
            let message = format!("{launcher} has a daemon start the work, which is not in this report");
            report.mark_incomplete(&Note::new(Code::WorkElsewhere, message));
        }
        let left = self.host.descendants(std::process::id(), &others).len();
        if left > 0 {
            report.mark_incomplete(&Note::new(Code::LeftRunning, format!("it left {left} of its processes running")));
        }
        Ok(Ok(report))
    }
}

/// Inherited counters follow a command out of its cgroup. The cgroup's own miss an unknown part of its work.
fn note_departure(report: &mut Report, was_counted_by_cgroup: bool) {
    const MOVED: &str = "it moved to another cgroup, so its waits come from its threads";
    report.notes.retain(|note| note.code != Code::LeftCgroup.as_str());
    if !was_counted_by_cgroup {
        return report.add_note(&Note::new(Code::LeftCgroup, MOVED));
    }
    report.leave_out_counts();
    report.mark_incomplete(&Note::new(Code::LeftCgroup, format_args!("{MOVED}, and its counts are left out")));
}

fn method(has_cgroup: bool, has_counters: bool) -> &'static str {
    match (has_cgroup, has_counters) {
        (true, _) => "cgroup",
        (false, true) => "inherited",
        (false, false) => "rusage",
    }
}

/// Whether its processes used clearly more CPU than its cgroup did. The two accounts differ by a little.
fn is_missing_work(facts: &Facts, usage: &Usage) -> bool {
    facts.work.cpu_s.is_none_or(|cpu_s| (usage.user + usage.system).as_secs_f64() > cpu_s * 1.05 + 0.02)
}

/// Takes from `usage` what the cgroup cannot tell, or everything unless it had a cgroup that `is_whole`.
fn add_usage(facts: &mut Facts, usage: &Usage, is_whole: bool, own_peak_bytes: Option<u64>) {
    let (work, memory) = (&mut facts.work, &mut facts.memory);
    if !is_whole {
        (work.user_s, work.system_s) = (Some(usage.user.as_secs_f64()), Some(usage.system.as_secs_f64()));
        work.cpu_s = Some((usage.user + usage.system).as_secs_f64());
        facts.pressure = Pressure::default();
        memory.peak_is_exact = false;
    }
    (work.faults, work.major_faults) = (Some(usage.faults as f64), Some(usage.major_faults as f64));
    // A child begins as a copy of this process, whose size `exec` does not take out of its peak.
    let peak_bytes = Some(usage.peak_bytes).filter(|&bytes| Some(bytes) > own_peak_bytes);
    if !memory.peak_is_exact {
        memory.peak_bytes = memory.peak_bytes.max(peak_bytes);
    }
    let page_size = rustix::param::page_size() as u64;
    memory.gained_pages = memory.gained_pages.max(peak_bytes.map(|bytes| bytes / page_size));
}

/// A kill in a shared memory cgroup is the command's if it died of SIGKILL, or as a shell whose child did.
fn add_oom_kills(facts: &mut Facts, shared_kills: Option<u64>, status: ExitStatus) {
    let was_killed = status.signal() == Some(libc::SIGKILL) || status.code() == Some(128 + libc::SIGKILL);
    if let Some(kills) = shared_kills.filter(|&kills| kills == 0 || was_killed) {
        (facts.memory.oom_kills, facts.memory.recent_oom_kills) = (Some(kills), kills);
    }
}
