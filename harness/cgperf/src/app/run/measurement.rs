//! Makes a command's report from its counters, its cgroup, samples of its threads, and the usage of its processes.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use crate::error::{ErrorKind, Result};
use crate::host::cgroup::CgroupPath;
use crate::host::{Host, process};
use crate::launch::{Child, Usage};
use crate::measure::{Row, Source};
use crate::monitor::Options;
use crate::monitor::command::CommandCounters;
use crate::note::{Code, Note};
use crate::observe::command::CommandSampler;
use crate::report::facts::{Facts, Pressure, Reservation, clearly_exceeds};
use crate::report::{Exit, Report};
use crate::workload::target::Subject;

/// Programs that have a daemon start the work, so that it is no descendant of theirs.
const LAUNCHERS: [&str; 6] = ["srun", "sbatch", "docker", "kubectl", "systemd-run", "ssh"];
/// Samples that saw under half of the peak, by more than this, have missed most of the memory.
const START_UP_BYTES: u64 = 16 << 20;

pub(super) struct Measurement {
    host: Host,
    name: String,
    launcher: Option<&'static str>,
    subject: Subject,
    counters: Result<CommandCounters>,
    pub sampler: CommandSampler,
    /// The descendants of this process that are not the command's.
    pub others: BTreeSet<u32>,
    stolen_at_start: Duration,
    start: Instant,
}

impl Measurement {
    /// Call it just before `command` starts in `cgroup`.
    pub(super) fn start(
        host: &Host,
        options: &Options,
        cgroup: Option<CgroupPath>,
        command: &Command,
        name: &str,
    ) -> Result<Self> {
        let subject = Subject { cgroup, workload: None };
        let counters = match CommandCounters::open(host, options, &subject) {
            Err(error) if error.kind() == ErrorKind::Usage => return Err(error),
            opened => opened,
        };
        let others = host.descendants(std::process::id(), &BTreeSet::new());
        let program = Path::new(command.get_program()).file_name().unwrap_or_default();
        Ok(Self {
            host: host.clone(),
            name: name.to_owned(),
            launcher: LAUNCHERS.into_iter().find(|launcher| *launcher == program),
            sampler: CommandSampler::new(host, subject.cgroup.clone(), others.clone()),
            subject,
            counters,
            others,
            stolen_at_start: host.stolen_time(),
            start: Instant::now(),
        })
    }

    /// The report up to now.
    pub(super) fn report(&mut self, child: &Child) -> Report {
        let elapsed = self.start.elapsed();
        let running = self.host.descendants(std::process::id(), &self.others);
        let mut usage = child.usage;
        running.iter().filter_map(|&pid| usage_so_far(&self.host, pid)).for_each(|more| usage.add(more));
        let row = self.counters.as_mut().map(|counters| counters.row(elapsed, usage.user, usage.system));
        let row = row.map_err(|error| error.clone());
        let was_killed =
            |status: ExitStatus| status.signal() == Some(libc::SIGKILL) || status.code() == Some(128 + libc::SIGKILL);
        self.sampler.note_command(
            child.pid.as_raw_pid() as u32,
            child.status.is_some_and(was_killed),
            usage.peak_bytes,
        );
        self.sampler.sample();

        let mut facts = Facts { elapsed_s: elapsed.as_secs_f64(), ..self.sampler.facts() };
        let has_cgroup = self.subject.cgroup.is_some();
        let is_missing_work = facts.work.cpu_s.is_none_or(|cpu_s| clearly_exceeds(usage.cpu_s(), cpu_s));
        let has_left = has_cgroup && (self.sampler.has_left_its_cgroup() || is_missing_work);
        if has_cgroup && !has_left {
            add_faults(&mut facts, &usage);
        } else {
            take_work_from(&usage, &mut facts);
            facts.may_miss_children = child.ignores_children || self.has_missed_children(&usage, row.as_ref().ok());
        }
        add_peak(&mut facts, &usage, self.host.peak_resident_bytes(std::process::id()));
        if self.launcher.is_some() {
            facts.reservation = Reservation::None;
        }

        let mut report = Report {
            kind: Some("command".to_owned()),
            id: Some(child.pid.to_string()),
            name: Some(self.name.clone()),
            title: Some(self.name.clone()),
            user: std::env::var("LOGNAME").or_else(|_| std::env::var("USER")).ok(),
            exit: child.status.map(|status| Exit { code: status.code(), signal: status.signal() }),
            method: Some(method(has_cgroup, row.is_ok()).to_owned()),
            ..Report::new(&self.subject, &facts, row.as_ref())
        };
        if has_left {
            note_departure(&mut report, row.is_ok_and(|row| row.source() == Source::Perf));
        }
        if let Some(launcher) = self.launcher {
            let message = format!("{launcher} has a daemon start the work, which is not in this report");
            report.mark_incomplete(&Note::new(Code::WorkElsewhere, message));
        }
        if child.status.is_some() && !running.is_empty() {
            let message = format!("it left {} of its processes running", running.len());
            report.mark_incomplete(&Note::new(Code::LeftRunning, message));
        }
        report
    }

    /// Whether there are signs of children that nobody waited for, whose time is therefore not in `usage`.
    fn has_missed_children(&self, usage: &Usage, row: Option<&Row>) -> bool {
        // Counters go on during steal time and interrupts, which the kernel may not charge to anyone.
        let stolen_s = self.host.stolen_time().saturating_sub(self.stolen_at_start).as_secs_f64().min(usage.cpu_s());
        let counted_s = row.and_then(Row::cpu_s).unwrap_or(0.0);
        clearly_exceeds(counted_s - stolen_s, usage.cpu_s()) || self.sampler.may_miss_children(usage.cpu_s())
    }
}

fn usage_so_far(host: &Host, pid: u32) -> Option<Usage> {
    let stat = host.process_stat(pid)?;
    Some(Usage {
        user: process::ticks(stat.utime + stat.cutime.unsigned_abs()),
        system: process::ticks(stat.stime + stat.cstime.unsigned_abs()),
        faults: stat.minflt + stat.cminflt + stat.majflt + stat.cmajflt,
        major_faults: stat.majflt + stat.cmajflt,
        peak_bytes: host.peak_resident_bytes(pid).unwrap_or(0),
    })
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

/// For a command that has no cgroup with all of its work.
fn take_work_from(usage: &Usage, facts: &mut Facts) {
    let work = &mut facts.work;
    (work.user_s, work.system_s) = (Some(usage.user.as_secs_f64()), Some(usage.system.as_secs_f64()));
    work.cpu_s = Some(usage.cpu_s());
    facts.pressure = Pressure::default();
    facts.memory.peak_is_exact = false;
    add_faults(facts, usage);
}

/// They are unknown if `usage` lacks some of the processes.
fn add_faults(facts: &mut Facts, usage: &Usage) {
    let is_whole = !facts.work.cpu_s.is_some_and(|cpu_s| clearly_exceeds(cpu_s, usage.cpu_s()));
    facts.work.faults = is_whole.then_some(usage.faults as f64);
    facts.work.major_faults = is_whole.then_some(usage.major_faults as f64);
}

fn add_peak(facts: &mut Facts, usage: &Usage, own_peak_bytes: Option<u64>) {
    // A child begins as a copy of this process, whose size `exec` does not take out of its peak.
    let Some(peak_bytes) = Some(usage.peak_bytes).filter(|&bytes| Some(bytes) > own_peak_bytes) else { return };
    let memory = &mut facts.memory;
    if !memory.peak_is_exact {
        if peak_bytes > 2 * memory.peak_bytes.unwrap_or(0) + START_UP_BYTES {
            memory.forget_pages();
        }
        memory.peak_bytes = memory.peak_bytes.max(Some(peak_bytes));
    }
    memory.gained_pages = memory.gained_pages.max(Some(peak_bytes / rustix::param::page_size() as u64));
}
