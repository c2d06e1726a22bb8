//! Slurm's job numbers, where the cgroup's name does not give them or perf_event's tree does not hold them.

use std::collections::HashSet;

use crate::error::Result;
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::workload::members::Members;
use crate::workload::shapes::{self, Shape};
use crate::workload::{Kind, Workload};

/// The v1 controllers in which Slurm makes job cgroups. perf_event is not among them.
const V1_CONTROLLERS: [&str; 5] = ["freezer", "cpuacct", "cpuset", "memory", "devices"];

/// The daemon that runs one step of a job.
#[derive(Debug)]
pub(crate) struct Step {
    pid: u32,
    cgroup: Option<CgroupPath>,
    job: String,
}

/// The job number in a title such as `slurmstepd: [7.batch]`.
pub(crate) fn parse_title(title: &str) -> Option<&str> {
    let step = title.strip_prefix("slurmstepd: [")?.strip_suffix(']')?;
    step.split('.').next().filter(|job| shapes::is_number(job))
}

pub(crate) fn steps(host: &Host, hierarchy: Option<&Hierarchy>) -> Vec<Step> {
    let step = |pid| {
        let title = host.title(pid)?;
        let job = parse_title(&title)?.to_owned();
        host.keep_process(pid, Some(&title));
        Some(Step { pid, cgroup: hierarchy.and_then(|tree| tree.cgroup_of(pid).ok()?), job })
    };
    host.pids().into_iter().filter_map(step).collect()
}

/// The number of the job whose step daemon is in `cgroup`.
pub(crate) fn job_in(hierarchy: &Hierarchy, cgroup: &CgroupPath, steps: &[Step]) -> Option<String> {
    let listed: HashSet<u32> = hierarchy.processes(cgroup).ok().flatten().into_iter().flatten().collect();
    let is_inside =
        |step: &&Step| listed.contains(&step.pid) || step.cgroup.as_ref().is_some_and(|own| cgroup.contains(own));
    steps.iter().find(is_inside).map(|step| step.job.clone())
}

/// Adds the jobs that have a cgroup only in another v1 hierarchy.
pub(crate) fn add_v1_jobs(host: &Host, workloads: &mut Vec<Workload>) -> Result<()> {
    let jobs = workloads.iter().filter(|known| known.kind == Kind::Slurm);
    let mut known: HashSet<String> = jobs.map(|job| job.id.clone()).collect();
    for controller in V1_CONTROLLERS {
        let Some(hierarchy) = host.hierarchy(controller)?.filter(|tree| !tree.is_v2()) else { continue };
        for cgroup in v1_cgroups(&hierarchy) {
            if let Some(Shape::Job { id }) = shapes::classify(&cgroup)
                && known.insert(id.clone())
            {
                workloads.push(Workload {
                    members: Some(Members::Cgroup { controller, cgroup }),
                    ..Workload::new(Kind::Slurm, id, None)
                });
            }
        }
    }
    Ok(())
}

/// The cgroups that Slurm made in a v1 hierarchy.
pub(crate) fn v1_cgroups(hierarchy: &Hierarchy) -> Vec<CgroupPath> {
    let tops = hierarchy.host().tolerate(hierarchy.children(&hierarchy.top)).unwrap_or_default();
    tops.iter().filter(|(top, _)| top.text().contains("slurm")).flat_map(|(top, _)| hierarchy.subtree(top)).collect()
}
