//! A workload's pool pages, against its limits and against what the pools have left.

use std::collections::BTreeSet;

use super::place::{Machine, Place};
use crate::hugepages::controller::{self, PoolUsage};
use crate::report::facts::Hugetlb;

pub(super) struct HugetlbWatch {
    /// The nearest cgroup that has the controller.
    place: Option<Place>,
    /// If that cgroup is shared: its pools at the start, since only new hits can be the workload's.
    shared_baseline: Option<Vec<PoolUsage>>,
}

fn pools(machine: &Machine, Place { tree, cgroup }: &Place) -> Vec<PoolUsage> {
    machine.hugepage_sizes.iter().filter_map(|&size_bytes| controller::pool(tree, cgroup, size_bytes)).collect()
}

impl HugetlbWatch {
    pub(super) fn new(machine: &Machine, enclosing: Option<Place>, is_own: bool) -> Self {
        let Some(Place { tree, cgroup }) = enclosing else { return Self { place: None, shared_baseline: None } };
        for (level, cgroup) in cgroup.and_ancestors().enumerate() {
            let place = Place { tree: tree.clone(), cgroup };
            let pools = pools(machine, &place);
            if !pools.is_empty() {
                return Self { place: Some(place), shared_baseline: (!is_own || level > 0).then_some(pools) };
            }
        }
        Self { place: None, shared_baseline: None }
    }

    /// `nodes` are the NUMA nodes that the workload may use, or none if that is unknown.
    pub(super) fn facts(&self, machine: &Machine, nodes: &BTreeSet<u32>) -> Option<Vec<Hugetlb>> {
        // Without the controller nothing limits it, and nothing is promised to it.
        let Some(place) = &self.place else { return machine.host.is_live().then(Vec::new) };
        let now = pools(machine, place);
        if now.is_empty() {
            return None;
        }
        let mut found = Vec::new();
        for pool in now {
            let hits = pool.limit_hits.unwrap_or(0);
            let mut facts = Hugetlb { size_bytes: pool.size_bytes, limit_hits: hits, ..Hugetlb::default() };
            if let Some(baseline) = &self.shared_baseline {
                let before = baseline.iter().find(|before| before.size_bytes == pool.size_bytes);
                facts.limit_hits = hits.saturating_sub(before.and_then(|before| before.limit_hits).unwrap_or(0));
                if facts.limit_hits == 0 {
                    continue;
                }
            } else {
                facts.limit_hits += hits_below(place, pool.size_bytes);
                if facts.limit_hits == 0 && !pool.is_active() {
                    continue;
                }
                (facts.usage_bytes, facts.reserved_bytes) = (pool.usage_bytes, pool.reserved_bytes);
            }
            facts.limit_bytes =
                tightest_limit(place, pool.size_bytes, pool.limit_bytes.is_some() || facts.limit_hits > 0);
            add_supply(machine, nodes, &mut facts);
            found.push(facts);
        }
        Some(found)
    }
}

/// v2 counts its descendants' hits by itself.
fn hits_below(Place { tree, cgroup }: &Place, size_bytes: u64) -> u64 {
    let below = if tree.is_v2() { Vec::new() } else { tree.subtree(cgroup) };
    let hits = |cgroup| controller::pool(tree, &cgroup, size_bytes)?.limit_hits;
    below.into_iter().skip(1).filter_map(hits).sum()
}

/// An ancestor's limit is shared, and promises the workload nothing. So it only `matters` below a limit or after a hit.
fn tightest_limit(Place { tree, cgroup }: &Place, size_bytes: u64, matters: bool) -> Option<u64> {
    let limit = |cgroup| controller::pool(tree, &cgroup, size_bytes)?.own_limit();
    matters.then(|| cgroup.and_ancestors().filter_map(limit).min()).flatten()
}

fn add_supply(machine: &Machine, nodes: &BTreeSet<u32>, facts: &mut Hugetlb) {
    let (host, size_bytes) = (&machine.host, facts.size_bytes);
    let Some(hugepages) = host.tolerate(host.hugepages_without_settings()) else { return };
    let Some(pool) = hugepages.pools.iter().find(|pool| pool.size_bytes == size_bytes) else { return };
    let growth = pool.growth().unwrap_or(0);
    let in_bytes = |pages: Option<u64>| Some(pages?.saturating_add(growth).saturating_mul(size_bytes));

    let local = hugepages.nodes.iter().filter(|node| nodes.contains(&node.id));
    let local = local.flat_map(|node| &node.pools).filter(|pool| pool.size_bytes == size_bytes);
    let local: Option<Vec<u64>> = local.map(|pool| pool.free).collect();
    let local_free = local.filter(|free| !free.is_empty()).map(|free| free.iter().sum());
    (facts.available_bytes, facts.local_free_bytes) = (in_bytes(pool.available), in_bytes(local_free.or(pool.free)));
}
