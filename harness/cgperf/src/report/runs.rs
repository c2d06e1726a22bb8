//! Tells which reports are parts of the same run. A job's number is not enough: Slurm requeues jobs, and reuses numbers.

use std::collections::{HashMap, HashSet};

use super::Report;
use crate::workload::job::is_job_kind;

/// A job's part on another host may begin this long after the others have ended, as clocks differ.
pub(crate) const LONGEST_GAP_S: f64 = 300.0;

#[derive(Default)]
struct Run {
    parts: Vec<Report>,
    hosts: HashSet<Vec<String>>,
    end: f64,
}

impl Run {
    fn add(&mut self, part: Report) {
        self.end = self.end.max(part.ended());
        self.hosts.insert(part.hosts.clone());
        self.parts.push(part);
    }

    /// Whether a part of another cgroup belongs to this run of a job.
    fn takes(&self, part: &Report) -> bool {
        let agrees = |other: &Report| {
            let jobs = part.job.as_ref().zip(other.job.as_ref());
            other.per_host.is_empty() && jobs.is_none_or(|(job, other)| job.may_be(other))
        };
        let first_described = self.parts.iter().find(|other| other.job.as_ref().is_some_and(|job| job.nodes.is_some()));
        if !part.per_host.is_empty() || !agrees(first_described.unwrap_or(&self.parts[0])) {
            return false;
        }
        if !self.hosts.contains(&part.hosts) {
            return start(part) <= self.end + LONGEST_GAP_S;
        }
        // Between two steps a node may have no cgroup for the job, which then lives on elsewhere.
        let is_after = |other: &Report| other.hosts != part.hosts || other.ended() <= start(part);
        part.life.is_some() && start(part) < self.end && self.parts.iter().all(is_after)
    }
}

/// What the parts so far say of one cgroup.
struct Cgroup {
    run: usize,
    end: f64,
    has_ended: bool,
}

/// A cgroup's id, or where it was gone before that could be read, its host and path.
#[derive(PartialEq, Eq, Hash)]
enum CgroupKey {
    Id(String),
    Path(Vec<String>, Option<String>),
}

fn cgroup_key(part: &Report) -> Option<CgroupKey> {
    let id = part.life.as_ref()?.id.clone();
    Some(id.map_or_else(|| CgroupKey::Path(part.hosts.clone(), part.cgroup.clone()), CgroupKey::Id))
}

fn start(part: &Report) -> f64 {
    part.started.unwrap_or(0.0)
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
    // Of two copies of one part, the one that was saved later comes first, and stays.
    parts.sort_by(|a, b| {
        start(a).total_cmp(&start(b)).then(a.hosts.cmp(&b.hosts)).then(b.ended().total_cmp(&a.ended()))
    });
    let counted_from = |part: &Report| part.timelines.first().map(|timeline| timeline.started);
    parts.dedup_by(|a, b| {
        a.started.is_some() && (a.started, &a.hosts, counted_from(a)) == (b.started, &b.hosts, counted_from(b))
    });

    let (mut runs, mut cgroups) = (Vec::<Run>::new(), HashMap::<CgroupKey, Cgroup>::new());
    // The runs of a job that are recent enough to take more parts.
    let mut recent: Vec<usize> = Vec::new();
    for part in parts {
        recent.retain(|&run| start(&part) <= runs[run].end + LONGEST_GAP_S);
        let key = cgroup_key(&part);
        // A cgroup that emptied and filled again has begun another run.
        let same_cgroup = key.as_ref().and_then(|key| cgroups.get(key));
        let same_cgroup = same_cgroup.filter(|cgroup| !cgroup.has_ended || start(&part) < cgroup.end);
        let same_job = || recent.iter().copied().rfind(|&run| runs[run].takes(&part));
        let run = same_cgroup.map(|cgroup| cgroup.run).or_else(same_job).unwrap_or(runs.len());
        let mut cgroup = Cgroup {
            run,
            end: part.ended(),
            has_ended: part.life.as_ref().is_some_and(|life| life.has_ended || life.id.is_none()),
        };
        if let Some(earlier) = same_cgroup {
            (cgroup.end, cgroup.has_ended) = (cgroup.end.max(earlier.end), cgroup.has_ended || earlier.has_ended);
        }
        cgroups.extend(key.map(|key| (key, cgroup)));
        if run == runs.len() {
            runs.push(Run::default());
        }
        if part.kind.as_deref().is_some_and(is_job_kind) && !recent.contains(&run) {
            recent.push(run);
        }
        runs[run].add(part);
    }
    runs.into_iter().map(|run| run.parts).collect()
}
