//! Tells which reports are parts of the same run. A job's number is not enough: Slurm requeues jobs, and reuses numbers.

use std::collections::{HashMap, HashSet};

use super::Report;
use crate::workload::Kind;

/// A job's part on another host may begin this long after the others have ended, as clocks differ.
pub(crate) const LONGEST_GAP_S: f64 = 300.0;

#[derive(Default)]
struct Run {
    parts: Vec<Report>,
    hosts: HashSet<Vec<String>>,
    /// The cgroups that lived on after their part was saved.
    lives: HashSet<String>,
    end: f64,
}

impl Run {
    fn add(&mut self, part: Report) {
        self.end = self.end.max(part.ended());
        self.hosts.insert(part.hosts.clone());
        match part.life.as_ref().and_then(|life| Some((life.id.clone()?, life.has_ended))) {
            Some((id, true)) => _ = self.lives.remove(&id),
            Some((id, false)) => _ = self.lives.insert(id),
            None => {}
        }
        self.parts.push(part);
    }

    fn takes(&self, part: &Report) -> bool {
        if part.life_id().is_some_and(|life| self.lives.contains(life)) {
            return true;
        }
        let agrees = |other: &Report| {
            let jobs = part.job.as_ref().zip(other.job.as_ref());
            other.per_host.is_empty() && jobs.is_none_or(|(job, other)| job.may_be(other))
        };
        let first_described = self.parts.iter().find(|other| other.job.as_ref().is_some_and(|job| job.nodes.is_some()));
        if part.kind.as_deref() != Some(Kind::Slurm.as_str())
            || !part.per_host.is_empty()
            || !agrees(first_described.unwrap_or(&self.parts[0]))
        {
            return false;
        }
        let started = part.started.unwrap_or(0.0);
        if !self.hosts.contains(&part.hosts) {
            return started <= self.end + LONGEST_GAP_S;
        }
        // Between two steps a node may have no cgroup for the job, which then lives on elsewhere.
        let is_after = |other: &Report| other.hosts != part.hosts || other.ended() <= started;
        part.life.is_some() && started < self.end && self.parts.iter().all(is_after)
    }
}

/// The parts of each run, oldest first. The runs of different workloads keep the order in which they first appear.
pub(crate) fn split(reports: Vec<Report>) -> Vec<Vec<Report>> {
    let (mut workloads, mut places): (Vec<Vec<Report>>, HashMap<_, usize>) = Default::default();
    for report in reports {
        let key = report.kind.clone().zip(report.id.clone());
        let place = key.map_or(workloads.len(), |key| *places.entry(key).or_insert(workloads.len()));
        workloads.resize_with(workloads.len().max(place + 1), Vec::new);
        workloads[place].push(report);
    }
    workloads.into_iter().flat_map(runs_of_one).collect()
}

fn runs_of_one(mut parts: Vec<Report>) -> Vec<Vec<Report>> {
    let start = |part: &Report| part.started.unwrap_or(0.0);
    // Of two copies of one part, the one that was saved later comes first, and stays.
    parts.sort_by(|a, b| {
        start(a).total_cmp(&start(b)).then(a.hosts.cmp(&b.hosts)).then(b.ended().total_cmp(&a.ended()))
    });
    parts.dedup_by(|a, b| a.started.is_some() && (a.started, &a.hosts) == (b.started, &b.hosts));
    let mut runs: Vec<Run> = Vec::new();
    for part in parts {
        let place = runs.iter().rposition(|run| run.takes(&part)).unwrap_or(runs.len());
        runs.resize_with(runs.len().max(place + 1), Run::default);
        runs[place].add(part);
    }
    runs.into_iter().map(|run| run.parts).collect()
}
