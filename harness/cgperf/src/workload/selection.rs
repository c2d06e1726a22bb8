//! What to count, and how a selection's targets are resolved on a host.

use std::collections::HashSet;

use super::Workload;
use super::target::{Directory, Subject, Target};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::note::Code;

/// What a [`Monitor`](crate::Monitor) counts.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection {
    /// These, until they are all gone. One that comes back before then is counted again.
    Targets(Vec<Target>),
    /// Every workload, as they come and go: a pod by its containers, and any other without those nested in it.
    All,
    /// Each direct child of this target's cgroup, as they come and go.
    Under(Target),
}

/// The subjects of some targets, each once, with the target that first named it.
pub(crate) fn resolve<'t>(
    host: &Host,
    targets: &'t [Target],
    workloads: &[Workload],
) -> Result<Vec<(&'t Target, Subject)>> {
    let directory = Directory::new(workloads);
    let mut subjects = Vec::new();
    let mut seen = HashSet::new();
    for target in targets {
        for subject in target.resolve(host, &directory)? {
            if subject.cgroup.as_ref().is_some_and(CgroupPath::is_root) {
                host.warn(Code::RootCgroup, "cgroup / holds everything here; on a host that includes idle time");
            }
            let workload = subject.workload.as_ref().map(|workload| (workload.kind, workload.id.clone()));
            if seen.insert((subject.cgroup.clone(), workload)) {
                subjects.push((target, subject));
            }
        }
    }
    Ok(subjects)
}

/// The cgroup whose children are counted.
pub(crate) fn parent(host: &Host, target: &Target, workloads: &[Workload]) -> Result<CgroupPath> {
    match &target.resolve(host, &Directory::new(workloads))?[..] {
        [Subject { cgroup: Some(cgroup), .. }] => Ok(cgroup.clone()),
        _ => Err(Error::not_found(format!("{target} is not one cgroup, so nothing is under it"))
            .with_fix("name it as a target, without --under")),
    }
}
