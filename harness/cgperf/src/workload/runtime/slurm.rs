//! Slurm's job numbers, where the cgroup's name does not give them or perf_event's tree does not hold them.

use crate::error::Result;
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::workload::members::Members;
use crate::workload::shapes::{self, Shape};
use crate::workload::{Kind, Workload};

/// The v1 controllers in which Slurm makes job cgroups. perf_event is not among them.
pub(crate) const V1_CONTROLLERS: [&str; 5] = ["freezer", "cpuacct", "cpuset", "memory", "devices"];

/// The daemon that runs one step of a job.
#[derive(Debug)]
pub(crate) struct Step {
    pub pid: u32,
    pub title: String,
    job: String,
}

/// The job number in a title such as `slurmstepd: [7.batch]`.
pub(crate) fn parse_title(title: &str) -> Option<&str> {
    let step = title.strip_prefix("slurmstepd: [")?.strip_suffix(']')?;
    step.split('.').next().filter(|job| shapes::is_number(job))
}

pub(crate) fn steps(host: &Host) -> Vec<Step> {
    let step = |pid| {
        let title = host.title(pid)?;
        Some(Step { pid, job: parse_title(&title)?.to_owned(), title })
    };
    host.pids().into_iter().filter_map(step).collect()
}

/// The number of the job whose step daemon is in `cgroup`.
pub(crate) fn job_in(hierarchy: &Hierarchy, cgroup: &CgroupPath, steps: &[Step]) -> Option<String> {
    let listed = hierarchy.processes(cgroup).ok().flatten().unwrap_or_default();
    let inside =
        |pid| listed.contains(&pid) || matches!(hierarchy.cgroup_of(pid), Ok(Some(own)) if cgroup.contains(&own));
    steps.iter().find(|step| inside(step.pid)).map(|step| step.job.clone())
}

/// Adds the jobs that have a cgroup only in another v1 hierarchy.
pub(crate) fn add_v1_jobs(host: &Host, workloads: &mut Vec<Workload>) -> Result<()> {
    for controller in V1_CONTROLLERS {
        let Some(hierarchy) = host.hierarchy(controller)?.filter(|tree| !tree.is_v2()) else { continue };
        for cgroup in v1_cgroups(&hierarchy) {
            if let Some(Shape::Job { id }) = shapes::classify(&cgroup)
                && !workloads.iter().any(|known| known.kind == Kind::Slurm && known.id == id)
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
