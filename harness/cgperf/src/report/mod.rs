//! Reports: what one workload used, what it waited for, and what to do about it.
//!
//! Everything here is pure. `observe` gathers the [`Facts`], `rules` turns them into findings and `advice` into
//! something to do. `counted` and `timeline` add up a workload's rows. `saved` reads reports back, `runs` and `merge`
//! make one of a job's several, and `compare` sets two series of them side by side.
//!
//! Unknown is `None`, never 0. A rule that lacks its facts is listed as unchecked, so no findings never means that
//! nobody looked.

pub(crate) mod account;
mod advice;
mod clocks;
pub(crate) mod compare;
pub(crate) mod counted;
pub(crate) mod facts;
pub(crate) mod lifetime;
pub(crate) mod merge;
pub(crate) mod nested;
mod overlap;
mod rules;
pub(crate) mod runs;
pub(crate) mod saved;
#[cfg(test)]
mod tests;
pub(crate) mod timeline;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::counter::probe::NO_PMU;
use crate::error::{Error, ErrorKind};
use crate::measure::Row;
use crate::measure::metric::CPI;
use crate::note::{Code, Note};
use crate::workload::target::Subject;
use account::Account;
use counted::Counted;
use facts::{Facts, Reservation};
use timeline::Timeline;

/// The version of a saved report.
pub(crate) const SCHEMA: u64 = 1;

/// The figures behind a finding, by name.
pub(crate) type Evidence = serde_json::Map<String, serde_json::Value>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    pub kind: Option<String>,
    pub id: Option<String>,
    pub name: Option<String>,
    pub user: Option<String>,
    pub cgroup: Option<String>,
    /// What tables call it.
    pub title: Option<String>,
    pub hosts: Vec<String>,
    pub processor: Option<String>,
    /// In seconds of Unix time.
    pub started: Option<f64>,
    pub elapsed_s: f64,
    pub exit: Option<Exit>,
    pub complete: Option<bool>,
    /// For a command: `cgroup`, `inherited` or `rusage`.
    pub method: Option<String>,
    pub cpu: Cpu,
    pub memory: Memory,
    pub waited: Waited,
    pub source: Option<String>,
    pub scope: Option<String>,
    pub counts: BTreeMap<String, Option<u64>>,
    pub running_ratio: Option<f64>,
    pub cpi: Option<f64>,
    pub metrics: BTreeMap<String, Option<f64>>,
    /// The count that each metric is a ratio to, by which reports are merged.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metric_bases: BTreeMap<String, f64>,
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
    pub notes: Vec<SavedNote>,
    // Only the recorder knows these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub life: Option<Life>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Job>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timelines: Vec<Timeline>,
    // Only a merged report has these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub per_host: Vec<HostSummary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing_hosts: Vec<String>,
    /// The share of the hosts' CPU time that is lost by not all being as busy as the busiest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imbalance: Option<f64>,
}

/// How much of one cgroup's life the recorder saw.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Life {
    /// The same for as long as the cgroup lives, and for no other.
    pub id: Option<String>,
    pub from_birth: bool,
    pub has_ended: bool,
}

/// What a Slurm job's environment says of it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Job {
    pub cluster: Option<String>,
    /// Such as `6_1`.
    pub array_task: Option<String>,
    pub restarts: Option<u32>,
    /// As Slurm writes the list.
    pub nodes: Option<String>,
    pub node_count: Option<u32>,
    /// Slurm's name for this report's host.
    pub node: Option<String>,
}

impl Job {
    /// Whether nothing that both know sets them apart.
    fn may_be(&self, other: &Self) -> bool {
        fn agree<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
            one.is_none() || other.is_none() || one == other
        }
        agree(&self.cluster, &other.cluster)
            && agree(&self.restarts, &other.restarts)
            && agree(&self.nodes, &other.nodes)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HostSummary {
    pub host: String,
    pub elapsed_s: f64,
    pub complete: Option<bool>,
    /// Over the whole job's time.
    pub cpus_used: Option<f64>,
    pub cpus_allocated: Option<f64>,
    pub cpi: Option<f64>,
    pub peak_bytes: Option<u64>,
    pub oom_kills: Option<u64>,
    pub findings: Vec<String>,
}

impl HostSummary {
    /// The share of its CPUs that was in use.
    pub(crate) fn load(&self) -> Option<f64> {
        Some(self.cpus_used? / self.cpus_allocated?).filter(|load| load.is_finite())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Exit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cpu {
    /// In CPUs.
    pub used: Option<f64>,
    pub allocated: Option<f64>,
    /// Where some of the reserved CPUs are threads of one physical core.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cores_allocated: Option<f64>,
    pub user_s: Option<f64>,
    pub system_s: Option<f64>,
    /// Summed over CPUs, for the quota that took the most.
    pub throttled_s: Option<f64>,
    /// Whether the allocated CPUs were set aside for it, so that nobody else had what it left.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reserved: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Memory {
    pub peak_bytes: Option<u64>,
    /// If not, the true peak may be higher.
    pub peak_is_exact: Option<bool>,
    /// The most that was seen beside page cache. The true figure may be higher.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needed_bytes: Option<u64>,
    pub limit_bytes: Option<u64>,
    pub oom_kills: Option<u64>,
    pub huge_share: Option<f64>,
    pub remote_share: Option<f64>,
    /// What those two are shares of: its private and shared memory at its largest, and its pool pages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub working_bytes: Option<u64>,
}

/// Shares of the time for which some thread waited.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Waited {
    /// For any reason, the quota included.
    pub cpu: Option<f64>,
    pub memory: Option<f64>,
    pub io: Option<f64>,
    pub quota: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Finding {
    pub id: String,
    pub summary: String,
    /// The share of the time that it cost, where that can be estimated.
    pub cost: Option<f64>,
    pub evidence: Evidence,
    pub advice: String,
    pub suspects: Vec<Suspect>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Suspect {
    pub cgroup: Option<String>,
    pub name: Option<String>,
    pub evidence: Evidence,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Unchecked {
    pub id: String,
    pub why: String,
}

/// A [`Note`] whose code may be unknown to this program.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SavedNote {
    pub code: String,
    pub message: String,
}

impl Finding {
    /// The costliest first, and last those whose cost is unknown.
    fn by_cost(&self, other: &Self) -> std::cmp::Ordering {
        other.cost.unwrap_or(-1.0).total_cmp(&self.cost.unwrap_or(-1.0))
    }
}

impl Exit {
    pub(crate) fn describe(self) -> String {
        match self.signal {
            Some(signal) => {
                signal_hook::low_level::signal_name(signal).map_or(format!("signal {signal}"), str::to_owned)
            }
            None => format!("status {}", crate::text::or_unknown(self.code, |code| code.to_string())),
        }
    }
}

/// A denial alone would send the reader to ask for a permission that brings no CPI on a host without a PMU.
fn why_uncounted(error: &Error, facts: &Facts) -> Note {
    let cause = error.cause().lines().next().unwrap_or_default();
    if error.kind() == ErrorKind::Denied && facts.lacks_pmu {
        Note::new(Code::NoCounters, format!("{NO_PMU}, and {cause}"))
    } else {
        Note::new(Code::NoCounters, cause)
    }
}

impl Report {
    /// `counts` is the workload's row, or why there is none.
    pub(crate) fn new(subject: &Subject, facts: &Facts, counts: Result<&Row, &Error>) -> Self {
        Self::with_counts(subject, facts, counts.map(Counted::from))
    }

    /// For one row of a workload, and the statistics of the same time.
    pub(crate) fn of_interval(subject: &Subject, account: Account, counts: Result<&Row, &Error>) -> Self {
        let Account { mut facts, why_timeless, .. } = account;
        if let (Some(_), Ok(row)) = (&why_timeless, counts) {
            facts.elapsed_s = row.elapsed().as_secs_f64();
            facts.work.cpu_s = row.cpus().map(|cpus| cpus * facts.elapsed_s);
        }
        let mut report = Self::new(subject, &facts, counts);
        match why_timeless {
            Some(why) if why.code == Code::EndedEarly => report.mark_incomplete(&why),
            Some(why) => report.add_note(&why),
            None => {}
        }
        report
    }

    pub(crate) fn with_counts(subject: &Subject, facts: &Facts, counts: Result<Counted, &Error>) -> Self {
        let facts = &*facts.with_all_children(counts.as_ref().ok().and_then(|counted| counted.cpu_s));
        let workload = subject.workload.as_ref();
        let mut report = Self {
            kind: workload.map(|workload| workload.kind.as_str().to_owned()),
            id: workload.map(|workload| workload.id.clone()),
            name: workload.and_then(|workload| workload.name.clone()),
            user: workload.and_then(|workload| workload.user.clone()),
            cgroup: subject.cgroup.as_ref().map(ToString::to_string),
            title: Some(subject.title()),
            hosts: Vec::from_iter(facts.hostname.clone()),
            processor: facts.processor.clone(),
            started: facts.started,
            elapsed_s: facts.elapsed_s,
            complete: Some(true),
            cpu: Cpu {
                used: facts.cpus_used(),
                allocated: facts.cpus_allocated(),
                cores_allocated: facts.cores_allocated(),
                user_s: facts.work.user_s,
                system_s: facts.work.system_s,
                throttled_s: facts.throttled_s(),
                is_reserved: facts.reservation != Reservation::None,
            },
            memory: Memory {
                peak_bytes: facts.memory.peak(),
                peak_is_exact: facts.memory.peak().map(|_| facts.memory.peak_is_exact),
                needed_bytes: facts.memory.needed_bytes,
                limit_bytes: facts.memory.tightest_limit().map(|limit| limit.bytes),
                oom_kills: facts.memory.oom_kills,
                huge_share: facts.huge_share(),
                remote_share: facts.memory.remote_share(),
                working_bytes: facts.working_bytes(),
            },
            waited: Waited {
                cpu: facts.waited_for_cpu(),
                memory: facts.share(facts.pressure.memory.some_s),
                io: facts.waited_for_io(),
                quota: facts.waited_for_quota(),
            },
            ..Self::default()
        };
        match counts {
            Ok(counted) => report.add_counts(counted),
            Err(error) => report.add_note(&why_uncounted(error, facts)),
        }
        if facts.may_miss_children && facts.work.cpu_s.is_none() {
            let why = "its CPU time is unknown: it does not wait for all its children, and no counters followed them";
            report.mark_incomplete(&Note::new(Code::ProcessMissed, why));
        }
        if facts.has_ended {
            report.mark_incomplete(&Note::new(Code::EndedEarly, "it ended, and its last moments are missing"));
        }
        (report.findings, report.unchecked) = rules::check(facts, &report.metrics);
        report.withdraw_idle_cpus();
        report
    }

    fn add_counts(&mut self, counted: Counted) {
        self.complete = Some(counted.complete);
        (self.source, self.scope) = (Some(counted.source.to_owned()), Some(counted.scope.to_owned()));
        (self.cpi, self.running_ratio) = (counted.metrics.get(CPI).copied().flatten(), counted.running_ratio);
        (self.counts, self.metrics, self.metric_bases) = (counted.counts, counted.metrics, counted.metric_bases);
        counted.notes.iter().for_each(|note| self.add_note(note));
    }

    /// For counts that miss some of the work. The findings that rest on its metrics still hold for the rest.
    pub(crate) fn leave_out_counts(&mut self) {
        self.counts.values_mut().for_each(|count| *count = None);
        self.metrics.values_mut().for_each(|value| *value = None);
        self.metric_bases.clear();
        self.cpi = None;
    }

    pub(crate) fn add_note(&mut self, note: &Note) {
        self.notes.push(SavedNote { code: note.code().to_owned(), message: note.message().to_owned() });
    }

    /// Says why some of the workload's work is missing from the report.
    pub(crate) fn mark_incomplete(&mut self, why: &Note) {
        self.complete = Some(false);
        self.add_note(why);
        self.withdraw_idle_cpus();
    }

    fn has_note(&self, code: Code) -> bool {
        self.notes.iter().any(|note| note.code == code.as_str())
    }

    pub(crate) fn has_work_elsewhere(&self) -> bool {
        self.has_note(Code::WorkElsewhere)
    }

    /// CPUs that look idle may be busy with the work that the report lacks.
    fn withdraw_idle_cpus(&mut self) {
        if self.has_work_elsewhere() {
            self.withdraw("idle-cpus", "some of its work is done outside its cgroup");
        }
    }

    /// Lists a finding as not checked instead.
    fn withdraw(&mut self, id: &str, why: &str) {
        if let Some(place) = self.findings.iter().position(|finding| finding.id == id) {
            self.unchecked.push(Unchecked { id: self.findings.remove(place).id, why: why.to_owned() });
        }
    }

    pub(crate) fn cpu_s(&self) -> Option<f64> {
        Some(self.cpu.user_s? + self.cpu.system_s?)
    }

    /// The CPU time, also where its split is unknown.
    pub(crate) fn used_s(&self) -> Option<f64> {
        Some(self.cpu.used? * self.elapsed_s)
    }

    /// The CPU time that was set aside for it, and that it did not use. One busy thread is full use of a core.
    pub(crate) fn wasted_s(&self) -> Option<f64> {
        let has_all_its_work = !self.has_work_elsewhere() && !self.has_note(Code::InnerLeftOut);
        let allocated = self.cpu.allocated.filter(|_| self.cpu.is_reserved && has_all_its_work)?;
        let idle = allocated - self.cpu.used? * self.cpu.cores_allocated.map_or(1.0, |cores| allocated / cores);
        Some(idle.max(0.0) * self.elapsed_s)
    }

    /// In seconds of Unix time.
    pub(crate) fn ended(&self) -> f64 {
        self.started.unwrap_or(0.0) + self.elapsed_s
    }

    fn life_id(&self) -> Option<&str> {
        self.life.as_ref()?.id.as_deref()
    }

    fn is_whole_life(&self) -> bool {
        self.life.as_ref().is_some_and(|life| life.from_birth && life.has_ended)
    }

    /// Whether it is a command's, which did not end with status 0.
    pub(crate) fn has_failed(&self) -> bool {
        self.exit.is_some_and(|exit| exit.code != Some(0))
    }
}
