//! The figures that a cgroup's own files do not give: the limits above it and, on cgroup v1, the hits below it.

use std::collections::HashMap;

use super::cgroups::CgroupUsage;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::workload::runtime::kubernetes::PodLogs;

/// Fills in each pool's effective limit. Of equal limits, the nearest counts.
pub(super) fn add_effective_limits(usages: &mut [CgroupUsage]) {
    // `None` stands for a limit that could not be read.
    let mut limits: HashMap<(CgroupPath, u64), Option<u64>> = HashMap::new();
    for usage in usages.iter() {
        let Some(cgroup) = &usage.subject.cgroup else { continue };
        for pool in usage.pools.iter().filter(|pool| pool.has_unknown_limit || pool.own_limit().is_some()) {
            limits.insert((cgroup.clone(), pool.size_bytes), pool.own_limit().filter(|_| !pool.has_unknown_limit));
        }
    }
    if limits.is_empty() {
        return;
    }
    for usage in usages {
        let Some(cgroup) = &usage.subject.cgroup else { continue };
        for pool in &mut usage.pools {
            let above = cgroup.and_ancestors().filter_map(|above| limits.get_key_value(&(above, pool.size_bytes)));
            let known: Option<Vec<_>> = above.map(|((above, _), &limit)| Some((limit?, above))).collect();
            pool.has_unknown_limit = known.is_none();
            if let Some((bytes, above)) = known.into_iter().flatten().min_by_key(|&(bytes, _)| bytes) {
                (pool.effective_limit_bytes, pool.effective_limit_cgroup) = (Some(bytes), Some(above.clone()));
            }
        }
    }
}

/// Adds each v1 cgroup's hits to its ancestors', as v2 does by itself. A parent comes before its children in `usages`.
pub(super) fn add_hits_below(usages: &mut [CgroupUsage]) {
    let mut from_children: HashMap<(CgroupPath, u64), Option<u64>> = HashMap::new();
    let add = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
    for usage in usages.iter_mut().rev() {
        let Some(cgroup) = &usage.subject.cgroup else { continue };
        for pool in &mut usage.pools {
            if let Some(below) = from_children.remove(&(cgroup.clone(), pool.size_bytes)) {
                pool.limit_hits = add(pool.limit_hits, below);
            }
            if let Some(parent) = cgroup.parent() {
                let sum = from_children.entry((parent, pool.size_bytes)).or_insert(Some(0));
                *sum = add(*sum, pool.limit_hits);
            }
        }
    }
}

/// On v1 a container's hits go with its cgroup, so "none" is not known of a pod that has lost a container.
pub(super) fn doubt_hits_of_pods_that_lost_containers(tree: &Hierarchy, usages: &mut [CgroupUsage]) {
    let mut containers: HashMap<String, Vec<String>> = HashMap::new();
    for workload in usages.iter().filter_map(|usage| usage.subject.workload.as_ref()) {
        if let Some(uid) = workload.pod_uid.clone().filter(|_| !workload.is_pod()) {
            containers.entry(uid).or_default().push(workload.id.clone());
        }
    }
    let logs = std::cell::LazyCell::new(|| PodLogs::read(tree.host()));
    for usage in usages {
        let Some(pod) = usage.subject.workload.as_ref().filter(|workload| workload.is_pod()) else { continue };
        let has_lost_one = match containers.get(&pod.id) {
            Some(living) => logs.container_ids(pod).any(|logged| !living.iter().any(|id| id.starts_with(logged))),
            None => true,
        };
        for pool in usage.pools.iter_mut().filter(|pool| has_lost_one && pool.limit_hits == Some(0)) {
            pool.limit_hits = None;
        }
    }
}
