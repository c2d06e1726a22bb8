//! Watches workloads for a while, and gathers the facts that reports are made from. None of it takes privilege.
//!
//! A cgroup's own statistics are used wherever it has them: `place` finds which cgroups are the workload's own, and
//! `limits` which ones limit it. `threads` looks at its threads several times a second, which tells what no cgroup
//! file does and stands in for those that are missing. `neighbours` looks at everyone else's, only while it waits.
//! `life` follows one workload from its birth, and `sentinels` tell it of the end while the cgroup is still there.
//!
//! A figure of a cgroup that also holds other work is never passed off as the workload's.

mod hugetlb;
pub(crate) mod life;
mod limits;
mod memory;
mod neighbours;
mod observer;
mod oom;
mod pages;
mod place;
mod sentinels;
pub(crate) mod stored;
mod threads;

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use crate::host::Host;
use crate::report::facts::Facts;
use crate::workload::target::Subject;
use neighbours::Scanner;
use observer::Observer;
use place::{Machine, Who};

/// The pause between two looks at the threads is a tenth of the time so far, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Looks take at most one part in this many of a CPU: beside running workloads, and beside a command that is timed.
const THRIFT: u32 = 10;
const THRIFT_BESIDE_A_COMMAND: u32 = 200;
/// The rules need a few looks even where each is dear, so the first may take ten times that.
const FIRST_SAMPLES: u32 = 6;

/// Call [`Self::sample`] whenever [`Self::due`] has come, and once more at the end.
pub(crate) struct Watch {
    machine: Machine,
    observers: Vec<Observer>,
    scanner: Scanner,
    thrift: u32,
    started: (Instant, SystemTime),
    last_sample: Instant,
    due: Instant,
    samples: u32,
}

impl Watch {
    pub(crate) fn workloads(host: &Host, subjects: &[Subject]) -> Self {
        Self::new(host, subjects.iter().cloned().map(Who::Workload), THRIFT)
    }

    /// Watches the children that this process is about to start, and their descendants.
    /// `others` are the descendants that it has already.
    /// `subject` has the cgroup of their own that they will be in, if there is one.
    pub(crate) fn command(host: &Host, subject: &Subject, others: BTreeSet<u32>) -> Self {
        Self::new(host, [Who::Command { cgroup: subject.cgroup.clone(), others }], THRIFT_BESIDE_A_COMMAND)
    }

    fn new(host: &Host, workloads: impl IntoIterator<Item = Who>, thrift: u32) -> Self {
        let machine = Machine::read(host);
        let observers = workloads.into_iter().map(|who| Observer::new(&machine, who)).collect();
        let now = Instant::now();
        let (started, scanner) = ((now, SystemTime::now()), Scanner::default());
        Self { machine, observers, scanner, thrift, started, last_sample: now, due: now + SHORTEST_PAUSE, samples: 0 }
    }

    pub(crate) fn due(&self) -> Instant {
        self.due
    }

    pub(crate) fn sample(&mut self) {
        let cost = cpu_time_of(|| self.observers.iter_mut().for_each(|observer| observer.sample(&self.machine)));
        self.scanner.step(&self.machine, &mut self.observers, self.thrift);
        self.last_sample = Instant::now();
        self.samples += 1;
        // Uneven pauses keep the looks from falling in step with a workload's own rhythm.
        let unevenness = 0.75 + 0.5 * (f64::from(self.samples) * std::f64::consts::SQRT_2).fract();
        let thrift = if self.samples < FIRST_SAMPLES { self.thrift / 10 } else { self.thrift };
        let pause = (self.started.0.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).max(cost * thrift);
        self.due = self.last_sample + pause.mul_f64(unevenness);
    }

    /// For each workload, the facts up to the last sample.
    pub(crate) fn facts(&self) -> Vec<Facts> {
        let started = self.started.1.duration_since(SystemTime::UNIX_EPOCH).ok().map(|since| since.as_secs_f64());
        let mut facts: Vec<Facts> =
            self.observers.iter().map(|observer| Facts { started, ..observer.facts(&self.machine) }).collect();
        neighbours::name_workloads(&self.machine, &mut facts);
        facts
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.observers.iter().all(|observer| observer.has_ended)
    }

    /// Whether a command's processes were seen outside the cgroup that they were started in.
    pub(crate) fn has_left_its_cgroup(&self) -> bool {
        self.observers.iter().any(Observer::has_left_its_cgroup)
    }

    /// Whether `cpu_s`, the usage of a command's processes, may lack children that nobody waited for.
    pub(crate) fn may_miss_children(&self, cpu_s: f64) -> bool {
        self.observers.iter().any(|observer| observer.may_miss_children(cpu_s))
    }

    /// `was_killed` says that the command died of SIGKILL, or as a shell whose child did.
    pub(crate) fn note_command(&mut self, pid: u32, was_killed: bool) {
        self.observers.iter_mut().for_each(|observer| observer.oom.note_command(pid, was_killed));
    }
}

/// The CPU time that this thread has used.
pub(crate) fn own_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

fn cpu_time_of(work: impl FnOnce()) -> Duration {
    let before = own_cpu_time();
    work();
    own_cpu_time().saturating_sub(before)
}
