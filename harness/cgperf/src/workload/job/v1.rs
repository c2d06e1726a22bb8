//! Jobs on cgroup v1, where they have cgroups in other trees than perf_event's.

use std::collections::HashSet;
use std::time::Duration;

use super::reader::{JobReader, job_of_daemon};
use crate::error::Result;
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::host::users::BRIEF_WAIT;
use crate::workload::members::Members;
use crate::workload::{self, Workload};

const CONTROLLERS: [&str; 5] = ["freezer", "cpuacct", "cpuset", "memory", "devices"];

/// The trees in which a scheduler may make jobs' cgroups.
pub(crate) fn trees(host: &Host) -> Result<Vec<Hierarchy>> {
    let mut trees = Vec::new();
    for controller in CONTROLLERS {
        trees.extend(host.hierarchy(controller)?.filter(|tree| !tree.is_v2()));
    }
    Ok(trees)
}

/// Whether a cgroup may be a job's, or lie on the way to one.
pub(crate) fn leads_to_jobs(cgroup: &CgroupPath) -> bool {
    cgroup.text().split('/').any(|name| super::schedulers().any(|scheduler| scheduler.may_hold_jobs(name)))
}

/// The jobs that have a cgroup in a tree, each with that cgroup and no names.
pub(in crate::workload) fn jobs_in(tree: &Hierarchy) -> Vec<Workload> {
    let tops = tree.host().tolerate(tree.children(&tree.top)).unwrap_or_default();
    let cgroups = tops.iter().filter(|(top, _)| leads_to_jobs(top)).flat_map(|(top, _)| tree.subtree(top));
    cgroups.filter_map(|cgroup| workload::identify(&cgroup)).filter(Workload::is_job).collect()
}

/// The same job, for when its cgroup is in `tree` and not in perf_event's.
pub(crate) fn in_tree(tree: &Hierarchy, mut job: Workload) -> Workload {
    job.members = job.cgroup.take().map(|cgroup| Members::Cgroup { controller: tree.controller, cgroup });
    job
}

/// Adds the running jobs that `workloads` lacks.
pub(in crate::workload) fn add_jobs(host: &Host, workloads: &mut Vec<Workload>) -> Result<()> {
    let jobs = workloads.iter().filter(|known| known.is_job());
    let mut known: HashSet<_> = jobs.map(|job| (job.kind, job.id.clone())).collect();
    let mut reader = JobReader::default();
    for tree in trees(host)? {
        for mut job in jobs_in(&tree) {
            let (key, Some(cgroup)) = ((job.kind, job.id.clone()), job.cgroup.clone()) else { continue };
            if !known.contains(&key) && !tree.is_empty(&cgroup) {
                reader.describe(&tree, &cgroup, &mut job);
                workloads.push(in_tree(&tree, job));
                known.insert(key);
            }
        }
    }
    Ok(())
}

/// A job, with what can be known about it by now.
pub(crate) fn described(host: &Host, mut job: Workload) -> Workload {
    if let Some((tree, cgroup)) = job.members.as_ref().and_then(|members| members.home(host)) {
        JobReader::default().describe(&tree, &cgroup, &mut job);
        workload::name_owners(host, std::slice::from_mut(&mut job), BRIEF_WAIT);
    }
    job
}

/// The CPU time that a job's tasks have used. `None` if they may have used some, and no controller tells.
pub(crate) fn cpu_time_so_far(host: &Host, job: &Workload) -> Option<Duration> {
    let ((tree, cgroup), scheduler) = (job.members.as_ref()?.home(host)?, job.kind.scheduler()?);
    tree.cpu_usage_us(&cgroup).map(Duration::from_micros).or_else(|| {
        let pids = tree.processes(&cgroup).ok().flatten().unwrap_or_default();
        pids.into_iter().all(|pid| job_of_daemon(host, scheduler, pid).is_some()).then_some(Duration::ZERO)
    })
}
