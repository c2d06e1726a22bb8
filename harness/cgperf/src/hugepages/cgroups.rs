//! Hugepages by cgroup, from the hugetlb controller or, where it is off, from a workload's processes.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::account::{Evidence, PoolAccount, Scan};
use super::controller::{self, PoolUsage};
use super::{Hugepages, inherited, members};
use crate::error::Result;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::{Hierarchy, keyed};
use crate::host::{Host, users};
use crate::note::Code;
use crate::workload::target::Subject;
use crate::workload::{self, Kind, Search, Workload};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum UsageSource {
    Controller,
    /// Summed from the mappings of the workload's processes.
    Process,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CgroupUsage {
    pub subject: Subject,
    /// `None` if nothing tells: the controller is off and the processes cannot be read.
    pub source: Option<UsageSource>,
    pub pools: Vec<PoolUsage>,
    pub transparent: TransparentUsage,
}

/// A cgroup's transparent hugepages, its descendants' included.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub(crate) struct TransparentUsage {
    #[serde(rename = "transparent_bytes")]
    pub anon_bytes: Option<u64>,
    #[serde(rename = "transparent_shmem_bytes")]
    pub shmem_bytes: Option<u64>,
    #[serde(rename = "transparent_file_bytes")]
    pub file_bytes: Option<u64>,
}

impl CgroupUsage {
    /// Whether a workload has transparent hugepages, or its processes hide whether it has.
    pub(crate) fn may_have_transparent(&self) -> bool {
        let TransparentUsage { anon_bytes, shmem_bytes, file_bytes } = self.transparent;
        let is_hidden = anon_bytes.is_none() && self.source == Some(UsageSource::Process);
        is_hidden || [anon_bytes, shmem_bytes, file_bytes].iter().any(|&bytes| bytes > Some(0))
    }

    /// Whether it has use or a limit, or nothing tells.
    fn may_use_pools(&self) -> bool {
        self.source.is_none() || self.pools.iter().any(|pool| pool.is_active() || pool.own_limit().is_some())
    }
}

/// Who uses the pools.
#[derive(Debug)]
pub(crate) struct Usage {
    /// Every cgroup with use or a limit, each with all below it. `None` if the host cannot say.
    pub cgroups: Option<Vec<CgroupUsage>>,
    /// Each page once.
    pub account: Vec<PoolAccount>,
}

pub(crate) fn read(host: &Host, hugepages: &Hugepages) -> Result<Usage> {
    let mut usage = read_usage(host, hugepages)?;
    let memory = host.hierarchy("memory")?;
    usage.cgroups.iter_mut().for_each(|usages| {
        usages.retain_mut(|usage| {
            let is_workload = usage.subject.workload.is_some();
            let uses_pools = usage.may_use_pools();
            if is_workload || uses_pools {
                usage.transparent = transparent(host, memory.as_ref(), usage);
            }
            uses_pools || (is_workload && usage.may_have_transparent())
        });
    });
    Ok(usage)
}

/// The same without transparent hugepages, whose figures cost the memory controller much work.
#[cfg(feature = "serve")]
pub(crate) fn read_pools(host: &Host, hugepages: &Hugepages) -> Result<Usage> {
    let mut usage = read_usage(host, hugepages)?;
    usage.cgroups.iter_mut().for_each(|usages| usages.retain(CgroupUsage::may_use_pools));
    Ok(usage)
}

/// Only the account, which needs no controller, and so does not warn of its lack.
pub(crate) fn read_account(host: &Host, hugepages: &Hugepages) -> Result<Vec<PoolAccount>> {
    Ok(gather(host, hugepages)?.0.account)
}

fn read_usage(host: &Host, hugepages: &Hugepages) -> Result<Usage> {
    let (usage, lack) = gather(host, hugepages)?;
    if let Some(lack) = lack {
        host.warn(Code::NoHugetlbController, lack);
    }
    Ok(usage)
}

/// The usage, and what a missing controller leaves unknown.
fn gather(host: &Host, hugepages: &Hugepages) -> Result<(Usage, Option<String>)> {
    let evidence = Evidence::gather(host, hugepages);
    let (cgroups, lack) = read_all(host, hugepages, &evidence.scan)?;
    Ok((Usage { account: evidence.into_account(host, cgroups.as_deref().unwrap_or_default()), cgroups }, lack))
}

/// Every workload, and every cgroup that has the controller; and what its lack leaves unknown.
fn read_all(host: &Host, hugepages: &Hugepages, scan: &Scan) -> Result<(Option<Vec<CgroupUsage>>, Option<String>)> {
    let hierarchy = host.hierarchy("hugetlb")?;
    let cgroups = hierarchy.as_ref().map(|tree| tree.subtree(&tree.top)).unwrap_or_default();
    let (with_cgroup, without_cgroup): (Vec<_>, Vec<_>) =
        workloads(host, hierarchy.as_ref(), &cgroups)?.into_iter().partition(|workload| workload.cgroup.is_some());
    let mut owners: HashMap<CgroupPath, Workload> =
        with_cgroup.into_iter().filter_map(|workload| Some((workload.cgroup.clone()?, workload))).collect();

    // A running kernel has the same sizes in every cgroup. Only a copy's folders need listing.
    let sizes: BTreeSet<u64> = hugepages.pools.iter().map(|pool| pool.size_bytes).collect();
    let known_sizes = (host.is_live() && !sizes.is_empty() && hugepages.unknown_sizes.is_empty()).then_some(&sizes);
    let (mut usages, mut has_controller) = (Vec::new(), false);
    for (hierarchy, cgroup) in hierarchy.iter().flat_map(|tree| cgroups.iter().map(move |cgroup| (tree, cgroup))) {
        let pools = host.tolerate(controller::pools(hierarchy, cgroup, known_sizes));
        if pools.as_ref().is_some_and(Vec::is_empty) {
            continue;
        }
        has_controller = true;
        let tells = |pool: &PoolUsage| !pool.has_bad_file || pool.usage_bytes.or(pool.limit_hits).is_some();
        usages.push(CgroupUsage {
            subject: Subject { workload: owners.remove(cgroup), cgroup: Some(cgroup.clone()) },
            source: pools.iter().flatten().any(tells).then_some(UsageSource::Controller),
            pools: pools.unwrap_or_else(|| unknown_pools(hugepages)),
            transparent: TransparentUsage::default(),
        });
    }
    let v1_tree = hierarchy.as_ref().filter(|tree| !tree.is_v2());
    if let Some(tree) = v1_tree {
        inherited::add_hits_below(&mut usages);
        inherited::doubt_hits_of_pods_that_lost_containers(tree, &mut usages);
    }
    let controlled = usages.len();

    let mut uncontrolled: Vec<Workload> = owners.into_values().collect();
    if let Some(tree) = hierarchy.as_ref().filter(|tree| has_controller && tree.is_v2()) {
        let is_passing = |cgroup: &CgroupPath| came_or_went(tree, &cgroups, cgroup, known_sizes);
        uncontrolled.retain(|workload| !workload.cgroup.as_ref().is_some_and(is_passing));
    }
    uncontrolled.sort_by(|a, b| a.cgroup.cmp(&b.cgroup));
    // kubelet turns the controller on by itself, a moment after a pod's cgroup is made.
    let some_lack_it = uncontrolled.iter().any(|workload| workload.kind != Kind::Kubernetes);
    let lack = if !host.is_live() && !hierarchy.as_ref().is_some_and(|tree| tree.exists(&tree.top)) {
        Some("the root has no cgroup tree with the hugetlb controller, so use by cgroup is unknown".to_owned())
    } else {
        (!has_controller || some_lack_it).then(|| format!(
            "the hugetlb controller is off{}, so use is summed from processes where they can be read, and limits are unknown; \
             to turn it on, add +hugetlb to cgroup.subtree_control from the top down",
            if has_controller { " for some workloads" } else { "" }
        ))
    };
    usages
        .extend(uncontrolled.into_iter().chain(without_cgroup).map(|workload| summed(host, hugepages, scan, workload)));
    // On v1 the others' paths are those of another hierarchy, where these limits do not hold.
    let limited = if v1_tree.is_some() { controlled } else { usages.len() };
    inherited::add_effective_limits(&mut usages[..limited]);

    Ok(((has_controller || !usages.is_empty()).then_some(usages), lack))
}

/// The workloads of perf_event's tree, and on v1 those that only the hugetlb tree holds. `cgroups` are that tree's.
fn workloads(host: &Host, hierarchy: Option<&Hierarchy>, cgroups: &[CgroupPath]) -> Result<Vec<Workload>> {
    let perf_tree = host.hierarchy("perf_event")?;
    let is_one_tree = hierarchy.is_some_and(Hierarchy::is_v2) && perf_tree.as_ref().is_some_and(Hierarchy::is_v2);
    let mut workloads = if is_one_tree { host.workloads_among(cgroups)? } else { host.workloads()? };
    if hierarchy.is_some_and(|tree| !tree.is_v2()) {
        let mut others = workload::in_cgroups(host, hierarchy, cgroups, Search::ForNames);
        let known_cgroups: HashSet<_> = workloads.iter().map(|known| &known.cgroup).collect();
        others.retain(|other| !known_cgroups.contains(&other.cgroup));
        let found: HashSet<_> = others.iter().map(|other| (other.kind, &other.id)).collect();
        workloads.retain(|known| known.cgroup.is_some() || !found.contains(&(known.kind, &known.id)));
        workloads.extend(others);
    }
    workload::name_owners(host, &mut workloads, users::BRIEF_WAIT);
    Ok(workloads)
}

/// Whether `cgroup` gave no pools only because it was made or removed after `listed` was read.
fn came_or_went(
    tree: &Hierarchy,
    listed: &[CgroupPath],
    cgroup: &CgroupPath,
    known_sizes: Option<&BTreeSet<u64>>,
) -> bool {
    if tree.exists(cgroup) {
        controller::pools(tree, cgroup, known_sizes).is_ok_and(|pools| !pools.is_empty())
    } else {
        listed.contains(cgroup)
    }
}

/// A workload's use by its processes' mappings.
fn summed(host: &Host, hugepages: &Hugepages, scan: &Scan, workload: Workload) -> CgroupUsage {
    let subject = Subject::from(workload);
    let pools = members::pids(host, &subject).and_then(|pids| members::pools(host, &pids, hugepages, scan));
    let source = pools.is_some().then_some(UsageSource::Process);
    let pools = pools.unwrap_or_else(|| unknown_pools(hugepages));
    CgroupUsage { subject, source, pools, transparent: TransparentUsage::default() }
}

fn transparent(host: &Host, memory: Option<&Hierarchy>, usage: &CgroupUsage) -> TransparentUsage {
    let charged = memory.zip(usage.subject.cgroup.as_ref()).and_then(|(memory, it)| charged_transparent(memory, it));
    let charged = charged.unwrap_or_default();
    if charged.anon_bytes.is_some() || usage.source != Some(UsageSource::Process) {
        return charged;
    }
    let anon_bytes = members::pids(host, &usage.subject).and_then(|pids| members::transparent(host, &pids));
    TransparentUsage { anon_bytes, ..charged }
}

/// From the memory controller. On v1 it gives only those in private memory.
fn charged_transparent(memory: &Hierarchy, cgroup: &CgroupPath) -> Option<TransparentUsage> {
    let stat = memory.host().read(memory.dir(cgroup).ok()?.join("memory.stat")).ok()??;
    let bytes = |key| keyed(&stat, key).filter(|&bytes| bytes < super::MAX_BYTES);
    Some(TransparentUsage {
        anon_bytes: bytes(if memory.is_v2() { "anon_thp" } else { "total_rss_huge" }),
        shmem_bytes: bytes("shmem_thp"),
        file_bytes: bytes("file_thp"),
    })
}

fn unknown_pools(hugepages: &Hugepages) -> Vec<PoolUsage> {
    hugepages.pools.iter().map(|pool| PoolUsage { size_bytes: pool.size_bytes, ..PoolUsage::default() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::testing;

    #[test]
    fn only_a_cgroup_that_stays_without_pools_lacks_the_controller() {
        let (_dir, host) = testing::host(&[
            ("proc/self/mountinfo", "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw"),
            ("sys/fs/cgroup/cgroup.controllers", "hugetlb"),
            ("sys/fs/cgroup/born/hugetlb.2MB.current", "0"),
            ("sys/fs/cgroup/bare/cgroup.procs", ""),
        ]);
        let tree = host.hierarchy("hugetlb").unwrap().unwrap();
        let path = |text: &str| CgroupPath::from_text(text).unwrap();
        let listed = ["/bare", "/removed"].map(path);
        for known_sizes in [None, Some(&BTreeSet::from([2 << 20]))] {
            let answer = |name| came_or_went(&tree, &listed, &path(name), known_sizes);
            assert_eq!(["/born", "/removed", "/bare", "/unseen"].map(answer), [true, true, false, false]);
        }
    }
}
