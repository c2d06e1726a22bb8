//! Which cgroups to count.

use std::collections::HashMap;

use crate::error::{Error, Result, listing};
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::workload::Workload;
use crate::workload::target::{Subject, Target};

/// What a [`Monitor`](super::Monitor) counts.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection {
    /// These, until they are gone.
    Targets(Vec<Target>),
    /// Each workload that holds no other, as they come and go.
    All,
    /// Each direct child of this target's cgroup, as they come and go.
    Under(Target),
}

/// The subjects of some targets, each once, with the target that first named it.
pub(super) fn resolve<'t>(
    host: &Host,
    targets: &'t [Target],
    workloads: &[Workload],
) -> Result<Vec<(&'t Target, Subject)>> {
    let mut subjects: Vec<(&Target, Subject)> = Vec::new();
    for target in targets {
        for subject in target.resolve(host, workloads)? {
            if subject.cgroup.as_ref().is_some_and(CgroupPath::is_root) {
                host.advise("cgroup / holds everything here; on a host that includes idle time");
            }
            if subjects.iter().all(|(_, earlier)| *earlier != subject) {
                subjects.push((target, subject));
            }
        }
    }
    Ok(subjects)
}

/// The cgroup whose children are counted.
pub(super) fn parent(host: &Host, target: &Target, workloads: &[Workload]) -> Result<CgroupPath> {
    match &target.resolve(host, workloads)?[..] {
        [Subject { cgroup: Some(cgroup), .. }] => Ok(cgroup.clone()),
        _ => Err(Error::not_found(format!("{target} is not one cgroup, so nothing is under it"))
            .with_fix("name it as a target, without --under")),
    }
}

/// Gives each cgroup its workload's name, where it has one.
pub(super) fn named(cgroups: impl IntoIterator<Item = CgroupPath>, workloads: Vec<Workload>) -> Vec<Subject> {
    let mut owners: HashMap<CgroupPath, Workload> =
        workloads.into_iter().filter_map(|workload| Some((workload.cgroup.clone()?, workload))).collect();
    cgroups.into_iter().map(|cgroup| Subject { workload: owners.remove(&cgroup), cgroup: Some(cgroup) }).collect()
}

/// Names the workloads that counting by cgroup passes over.
pub(super) fn advise_strays(host: &Host) -> Result<()> {
    let without_cgroup: Vec<String> =
        host.workloads()?.iter().filter(|workload| workload.cgroup.is_none()).map(Workload::target).collect();
    if !without_cgroup.is_empty() {
        host.advise(format!("left out for want of a cgroup, unless named as targets: {}", listing(without_cgroup)));
    }
    Ok(())
}
