//! Reports: what one workload used, what it waited for, and what to do about it.
//!
//! Everything here is pure. `observe` gathers the [`Facts`], `rules` turns them into findings and `advice` into
//! something to do, `saved` reads reports back, and `compare` sets two series of them side by side.
//!
//! Unknown is `None`, never 0. A rule that lacks its facts is listed as unchecked, so no findings never means that
//! nobody looked.

mod advice;
pub(crate) mod compare;
pub(crate) mod facts;
mod rules;
pub(crate) mod saved;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::measure::Row;
use crate::note::{Code, Note};
use crate::workload::target::Subject;
use facts::Facts;

/// The version of a saved report. Later releases must go on reading it.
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
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
    pub notes: Vec<SavedNote>,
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
    pub user_s: Option<f64>,
    pub system_s: Option<f64>,
    /// Summed over CPUs, for the quota that took the most.
    pub throttled_s: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Memory {
    pub peak_bytes: Option<u64>,
    /// If not, the true peak may be higher.
    pub peak_is_exact: Option<bool>,
    pub limit_bytes: Option<u64>,
    pub oom_kills: Option<u64>,
    pub huge_share: Option<f64>,
    pub remote_share: Option<f64>,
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

/// A [`Note`] whose code may be a later release's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SavedNote {
    pub code: String,
    pub message: String,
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

impl Report {
    /// `counts` is the workload's row, or why there is none.
    pub(crate) fn new(subject: &Subject, facts: &Facts, counts: Result<&Row, &Error>) -> Self {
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
                user_s: facts.work.user_s,
                system_s: facts.work.system_s,
                throttled_s: facts.throttled_s(),
            },
            memory: Memory {
                peak_bytes: facts.memory.peak_bytes,
                peak_is_exact: facts.memory.peak_bytes.map(|_| facts.memory.peak_is_exact),
                limit_bytes: facts.memory.tightest_limit().map(|limit| limit.bytes),
                oom_kills: facts.memory.oom_kills,
                huge_share: facts.huge_share(),
                remote_share: facts.memory.remote_share(),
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
            Ok(row) => report.add_counts(row),
            Err(error) => {
                report.add_note(&Note::new(Code::NoCounters, error.cause().lines().next().unwrap_or_default()))
            }
        }
        if facts.has_ended {
            report.mark_incomplete(&Note::new(Code::EndedEarly, "it ended, and its last moments are missing"));
        }
        (report.findings, report.unchecked) = rules::check(facts, &report.metrics);
        report
    }

    fn add_counts(&mut self, row: &Row) {
        self.complete = Some(row.complete());
        self.source = Some(row.source().as_str().to_owned());
        self.scope = Some(row.scope().to_owned());
        let counts =
            row.layout.events.distinct().zip(row.counts()).filter(|(event, _)| !row.layout.is_auxiliary(event));
        self.counts = counts.map(|(event, count)| (event.name.clone(), *count)).collect();
        (self.cpi, self.running_ratio) = (row.cpi(), row.running_ratio());
        self.metrics = row.metrics().map(|(name, value)| (name.to_owned(), value)).collect();
        row.notes().iter().for_each(|note| self.add_note(note));
    }

    /// For counts that miss some of the work. The findings that rest on its metrics still hold for the rest.
    pub(crate) fn leave_out_counts(&mut self) {
        self.counts.values_mut().for_each(|count| *count = None);
        self.metrics.values_mut().for_each(|value| *value = None);
        self.cpi = None;
    }

    pub(crate) fn add_note(&mut self, note: &Note) {
        self.notes.push(SavedNote { code: note.code().to_owned(), message: note.message().to_owned() });
    }

    /// Says why some of the workload's work is missing from the report.
    pub(crate) fn mark_incomplete(&mut self, why: &Note) {
        self.complete = Some(false);
        self.add_note(why);
    }

    pub(crate) fn cpu_s(&self) -> Option<f64> {
        Some(self.cpu.user_s? + self.cpu.system_s?)
    }

    /// Whether it is a command's, which did not end with status 0.
    pub(crate) fn has_failed(&self) -> bool {
        self.exit.is_some_and(|exit| exit.code != Some(0))
    }
}
