//! What to count, and how a selection's targets are resolved on a host.

use std::collections::{BTreeSet, HashSet};

use super::target::{Directory, Subject, Target};
use super::{Search, Workload};
use crate::error::{Error, Result, listing};
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::users::FULL_WAIT;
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
        for subject in target.resolve(host, &directory).map_err(|error| host.mention_hidepid(error))? {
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

/// What a selection stands for at this moment. Unlike a [`Monitor`](crate::Monitor), it includes workloads that have no
/// cgroup.
pub(crate) fn subjects(host: &Host, selection: &Selection) -> Result<Vec<Subject>> {
    match selection {
        Selection::Targets(targets) => {
            let subjects = resolve(host, targets, &workloads_for(host, targets)?)?;
            let mut cgroups = subjects.iter().filter_map(|(_, subject)| subject.cgroup.as_ref());
            cgroups.try_for_each(|cgroup| require_cgroup(host, cgroup))?;
            Ok(subjects.into_iter().map(|(_, subject)| subject).collect())
        }
        Selection::All => {
            let mut workloads = host.workloads()?;
            let containers = workloads.iter().filter(|workload| !workload.is_pod());
            let pods_with_containers: HashSet<String> = containers.filter_map(|inner| inner.pod_uid.clone()).collect();
            workloads.retain(|workload| !(workload.is_pod() && pods_with_containers.contains(&workload.id)));
            // Podman can nest two cgroups for one container; the outer comes first.
            workloads.dedup_by(|inner, outer| inner.is_same_as(outer));
            Ok(workloads.into_iter().map(Subject::from).collect())
        }
        Selection::Under(target) => {
            let parent = parent(host, target, &workloads_for(host, std::slice::from_ref(target))?)?;
            require_cgroup(host, &parent)?;
            let tree = host.perf_hierarchy()?;
            let children: Vec<CgroupPath> = tree.children(&parent)?.into_iter().map(|(child, _)| child).collect();
            let mut workloads = super::in_cgroups(host, Some(&tree), &children, Search::ForNames);
            super::name_owners(host, &mut workloads, FULL_WAIT);
            let directory = Directory::new(&workloads);
            Ok(children.into_iter().map(|child| directory.subject_at(child)).collect())
        }
    }
}

/// The workloads that `targets` can name. Paths need only their own cgroups read, which spares a walk.
pub(crate) fn workloads_for(host: &Host, targets: &[Target]) -> Result<Vec<Workload>> {
    let cgroup_of = |target: &Target| target.cgroup(host).map_err(|error| host.mention_hidepid(error));
    let Some(cgroups) = targets.iter().map(cgroup_of).collect::<Result<Option<Vec<_>>>>()? else {
        return host.workloads();
    };
    let mut workloads = super::in_cgroups(host, host.hierarchy("perf_event")?.as_ref(), &cgroups, Search::ForNames);
    super::name_owners(host, &mut workloads, FULL_WAIT);
    Ok(workloads)
}

pub(crate) fn require_cgroup(host: &Host, cgroup: &CgroupPath) -> Result<()> {
    let hierarchy = host.perf_hierarchy()?;
    if hierarchy.open(cgroup)?.is_some() {
        return Ok(());
    }
    let nearest = std::iter::successors(cgroup.parent(), CgroupPath::parent)
        .find(|above| hierarchy.exists(above))
        .unwrap_or(hierarchy.top.clone());
    let children = hierarchy.children(&nearest).unwrap_or_default();
    let cause = format!(
        "there is no cgroup {cgroup} under {}; candidates: {}",
        host.shown(&hierarchy.mount.point).display(),
        listing(children.iter().map(|(child, _)| child))
    );
    let meant = with_prefix(host, cgroup);
    let fix = if meant.is_empty() {
        "take a name from `cgperf ls`, or the path from /proc/PID/cgroup".to_owned()
    } else {
        format!("a bare word is a cgroup's path, so write {}", listing(meant))
    };
    Err(Error::not_found(cause).with_fix(fix))
}

/// The targets that were perhaps meant, if `cgroup` is a workload's name or a PID without its prefix.
fn with_prefix(host: &Host, cgroup: &CgroupPath) -> BTreeSet<String> {
    if cgroup.depth() != 1 {
        return BTreeSet::new();
    }
    let path = cgroup.text();
    let word = path.trim_start_matches('/');
    let mut named = host.workloads().unwrap_or_default();
    named.retain(|workload| workload.id == word || workload.name.as_deref() == Some(word));
    let process = word.parse::<u32>().ok().filter(|pid| host.exists(format!("/proc/{pid}")));
    named.iter().map(Workload::target).chain(process.map(|pid| format!("pid:{pid}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::testing;

    #[test]
    fn a_name_without_its_prefix_gets_the_whole_target() {
        let (_dir, host) = testing::host(&[
            ("proc/self/mountinfo", "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw"),
            ("sys/fs/cgroup/system.slice/slurmstepd.scope/job_7/step_0/cgroup.procs", "7\n"),
            ("proc/7/cgroup", "0::/system.slice/slurmstepd.scope/job_7/step_0\n"),
        ]);
        let refusal = |word: &str| require_cgroup(&host, &CgroupPath::from_text(word).unwrap()).unwrap_err();
        assert_eq!(refusal("/7").fix(), Some("a bare word is a cgroup's path, so write job:7, pid:7"));
        for word in ["/8", "/system.slice/7"] {
            assert!(refusal(word).fix().unwrap().starts_with("take a name from `cgperf ls`"));
        }
    }
}
