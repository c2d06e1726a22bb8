//! A pool's holders by the hugetlb controller, which anyone may read. It charges a page to the cgroup that touched it.

use std::collections::BTreeMap;

use super::balance::{Precision, Reservation, Share, sum};
use crate::host::cgroup::CgroupPath;
use crate::hugepages::cgroups::{CgroupUsage, UsageSource};
use crate::hugepages::controller::PoolUsage;

/// What each cgroup has beyond its children. One whose figures do not add up is left out.
pub(super) fn own_shares(usages: &[CgroupUsage], page_size: u64) -> Vec<(&CgroupPath, Share)> {
    let mut pools: BTreeMap<&CgroupPath, &PoolUsage> = BTreeMap::new();
    let mut children: BTreeMap<CgroupPath, Vec<&PoolUsage>> = BTreeMap::new();
    for usage in usages.iter().filter(|usage| usage.source == Some(UsageSource::Controller)) {
        let pool = usage.pools.iter().find(|pool| pool.size_bytes == page_size && pool.is_active());
        // The root of a v1 tree is charged with all that no other cgroup is, which names nobody.
        if let Some((cgroup, pool)) = usage.subject.cgroup.as_ref().zip(pool)
            && let Some(parent) = cgroup.parent()
        {
            pools.insert(cgroup, pool);
            children.entry(parent).or_default().push(pool);
        }
    }
    let below = |cgroup: &CgroupPath| children.get(cgroup).map_or(&[][..], Vec::as_slice);
    pools.into_iter().filter_map(|(cgroup, pool)| Some((cgroup, own_share(pool, below(cgroup))?))).collect()
}

fn own_share(pool: &PoolUsage, children: &[&PoolUsage]) -> Option<Share> {
    let own = |figure: &dyn Fn(&PoolUsage) -> Option<u64>| {
        figure(pool)?.checked_sub(sum(children.iter().map(|child| figure(child)).collect::<Option<Vec<u64>>>()?))
    };
    let used = own(&|pool| pool.usage_bytes)?;
    // The controller's reservations include the touched pages, even those that another cgroup touched.
    let untouched =
        own(&|pool| pool.reserved_bytes).map_or(crate::hugepages::MAX_BYTES, |all| all.saturating_sub(used));
    let on_node = |&node: &u32| Some((node, own(&|pool| pool.nodes.as_ref()?.get(&node).copied())?));
    let mut nodes: BTreeMap<u32, u64> = pool.nodes.iter().flat_map(BTreeMap::keys).filter_map(on_node).collect();
    let adds_up = sum(nodes.values().copied()) == used;
    nodes.retain(|_, bytes| adds_up && *bytes > 0);
    Some(Share { used, precision: Precision::Exact, reservation: Reservation::AtMost(untouched), nodes })
}
