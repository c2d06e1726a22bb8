//! Hugepages by cgroup, from the hugetlb controller or, where it is off, from a workload's processes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use serde::Serialize;

use super::{Hugepages, mappings};
use crate::error::Result;
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::{Hierarchy, keyed};
use crate::host::statistics::{NO_LIMIT_FROM, node_count};
use crate::note::Code;
use crate::workload::target::Subject;
use crate::workload::{self, Search, Workload};

/// The names of one size's files after `hugetlb.SIZE.`.
pub(crate) struct Files {
    usage: &'static str,
    reserved: &'static str,
    limit: &'static str,
    reserved_limit: &'static str,
}

const V2: Files = Files { usage: "current", reserved: "rsvd.current", limit: "max", reserved_limit: "rsvd.max" };
const V1: Files = Files {
    usage: "usage_in_bytes",
    reserved: "rsvd.usage_in_bytes",
    limit: "limit_in_bytes",
    reserved_limit: "rsvd.limit_in_bytes",
};
const V1_HITS: [&str; 2] = ["failcnt", "rsvd.failcnt"];
/// The units of a size in a file's name, each with its power of two.
const UNITS: [(&str, u32); 3] = [("KB", 10), ("MB", 20), ("GB", 30)];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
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
    pub transparent_bytes: Option<u64>,
}

/// One cgroup's use of one pool, its descendants' included.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct PoolUsage {
    pub size_bytes: u64,
    pub usage_bytes: Option<u64>,
    /// Everything that mappings have reserved, whether touched yet or not.
    pub reserved_bytes: Option<u64>,
    /// `None` also where there is no limit.
    pub limit_bytes: Option<u64>,
    pub reserved_limit_bytes: Option<u64>,
    pub limit_hits: Option<u64>,
    pub nodes: Option<BTreeMap<u32, u64>>,
}

impl PoolUsage {
    /// Whether it has use, or a limit that allows some.
    pub(crate) fn is_active(&self) -> bool {
        [self.usage_bytes, self.reserved_bytes, self.limit_bytes, self.reserved_limit_bytes, self.limit_hits]
            .iter()
            .any(|&figure| figure > Some(0))
    }

    fn is_notable(&self) -> bool {
        self.is_active() || self.limit_bytes.is_some() || self.reserved_limit_bytes.is_some()
    }
}

/// Every cgroup with use or a limit, or `None` if the host cannot say.
pub(crate) fn read(host: &Host, hugepages: &Hugepages) -> Result<Option<Vec<CgroupUsage>>> {
    let hierarchy = host.hierarchy("hugetlb")?;
    let cgroups = hierarchy.as_ref().map(|tree| tree.subtree(&tree.top)).unwrap_or_default();
    let mut workloads = host.workloads()?;
    if hierarchy.as_ref().is_some_and(|tree| !tree.is_v2()) {
        // A v1 hugetlb tree may hold workloads that perf_event's does not.
        let mut others = workload::in_cgroups(host, hierarchy.as_ref(), &cgroups, Search::ForNames);
        let known_cgroups: HashSet<_> = workloads.iter().map(|known| &known.cgroup).collect();
        others.retain(|other| !known_cgroups.contains(&other.cgroup));
        let found: HashSet<_> = others.iter().map(|other| (other.kind, &other.id)).collect();
        workloads.retain(|known| known.cgroup.is_some() || !found.contains(&(known.kind, &known.id)));
        workloads.extend(others);
    }
    let (with_cgroup, without_cgroup): (Vec<_>, Vec<_>) =
        workloads.into_iter().partition(|workload| workload.cgroup.is_some());
    let mut owners: HashMap<CgroupPath, Workload> =
        with_cgroup.into_iter().filter_map(|workload| Some((workload.cgroup.clone()?, workload))).collect();

    let memory = host.hierarchy("memory")?;
    let (mut usages, mut has_controller) = (Vec::new(), false);
    for (hierarchy, cgroup) in hierarchy.iter().flat_map(|tree| cgroups.iter().map(move |cgroup| (tree, cgroup))) {
        let pools = host.tolerate(controller_pools(hierarchy, cgroup));
        if pools.as_ref().is_some_and(Vec::is_empty) {
            continue;
        }
        has_controller = true;
        let subject = Subject { workload: owners.remove(cgroup), cgroup: Some(cgroup.clone()) };
        let source = pools.is_some().then_some(UsageSource::Controller);
        usages.push(usage(memory.as_ref(), subject, source, pools.unwrap_or_else(|| unknown_pools(hugepages)), None));
    }

    let mut uncontrolled: Vec<Workload> = owners.into_values().collect();
    uncontrolled.sort_by(|a, b| a.cgroup.cmp(&b.cgroup));
    if !host.is_live() && !hierarchy.as_ref().is_some_and(|tree| tree.exists(&tree.top)) {
        host.warn(
            Code::NoHugetlbController,
            "the root has no cgroup tree with the hugetlb controller, so use by cgroup is unknown",
        );
    } else if !has_controller || !uncontrolled.is_empty() {
        host.warn(Code::NoHugetlbController, format!(
            "the hugetlb controller is off{}, so use is summed from processes where they can be read, and limits are unknown; \
             to turn it on, add +hugetlb to cgroup.subtree_control from the top down",
            if has_controller { " for some workloads" } else { "" }
        ));
    }
    for workload in uncontrolled.into_iter().chain(without_cgroup) {
        let subject = Subject::from(workload);
        let pids = subject.members().and_then(|members| host.tolerate(members.pids(host))?);
        let summed = pids.and_then(|pids| host.tolerate(mappings::sum(host, &pids, hugepages))?);
        let source = summed.is_some().then_some(UsageSource::Process);
        let (pools, transparent) = summed.unwrap_or_else(|| (unknown_pools(hugepages), None));
        usages.push(usage(memory.as_ref(), subject, source, pools, transparent));
    }

    let is_known = has_controller || !usages.is_empty();
    usages.retain(|usage| {
        let uses_transparent = usage.subject.workload.is_some() && usage.transparent_bytes > Some(0);
        usage.source.is_none() || uses_transparent || usage.pools.iter().any(PoolUsage::is_notable)
    });
    Ok(is_known.then_some(usages))
}

fn usage(
    memory: Option<&Hierarchy>,
    subject: Subject,
    source: Option<UsageSource>,
    pools: Vec<PoolUsage>,
    summed: Option<u64>,
) -> CgroupUsage {
    let from_controller = || {
        let memory = memory?;
        let stat = memory.host().read(memory.dir(subject.cgroup.as_ref()?).ok()?.join("memory.stat")).ok()??;
        keyed(&stat, transparent_key(memory))
    };
    let is_shown = subject.workload.is_some() || pools.iter().any(PoolUsage::is_notable);
    let transparent_bytes = is_shown.then(from_controller).flatten().or(summed);
    CgroupUsage { subject, source, pools, transparent_bytes }
}

/// The line of `memory.stat` that gives private transparent hugepages.
fn transparent_key(memory: &Hierarchy) -> &'static str {
    if memory.is_v2() { "anon_thp" } else { "total_rss_huge" }
}

fn unknown_pools(hugepages: &Hugepages) -> Vec<PoolUsage> {
    hugepages.pools.iter().map(|pool| PoolUsage { size_bytes: pool.size_bytes, ..PoolUsage::default() }).collect()
}

/// Splits `hugetlb.2MB.max` into the size in bytes, `2MB` and `max`.
pub(crate) fn split_name(file: &str) -> Option<(u64, &str, &str)> {
    let (size, name) = file.strip_prefix("hugetlb.")?.split_once('.')?;
    let (number, shift) = UNITS.into_iter().find_map(|(unit, shift)| Some((size.strip_suffix(unit)?, shift)))?;
    Some((number.parse::<u64>().ok()?.checked_mul(1 << shift)?, size, name))
}

/// A cgroup's pools; none if the controller is off there or the cgroup has gone.
pub(crate) fn controller_pools(hierarchy: &Hierarchy, cgroup: &CgroupPath) -> Result<Vec<PoolUsage>> {
    let (host, dir) = (hierarchy.host(), hierarchy.dir(cgroup)?);
    let names = host.names(&dir)?;
    let sizes: BTreeMap<u64, &str> =
        names.iter().filter_map(|file| split_name(file)).map(|(bytes, size, _)| (bytes, size)).collect();
    sizes.into_iter().map(|(bytes, size)| pool(host, &dir, hierarchy.is_v2(), bytes, size)).collect()
}

/// One pool of a cgroup, if the controller is on there. It does not list the folder, which may hold thousands of cgroups.
pub(crate) fn controller_pool(hierarchy: &Hierarchy, cgroup: &CgroupPath, size_bytes: u64) -> Option<PoolUsage> {
    let (unit, shift) = UNITS.into_iter().rfind(|(_, shift)| size_bytes >> shift > 0)?;
    let size = format!("{}{unit}", size_bytes >> shift);
    let pool = pool(hierarchy.host(), &hierarchy.dir(cgroup).ok()?, hierarchy.is_v2(), size_bytes, &size).ok()?;
    pool.usage_bytes.is_some().then_some(pool)
}

fn pool(host: &Host, dir: &Path, is_v2: bool, size_bytes: u64, size: &str) -> Result<PoolUsage> {
    let files = if is_v2 { V2 } else { V1 };
    let path = |name: &str| dir.join(format!("hugetlb.{size}.{name}"));
    let limit = |name| Ok(host.parse(path(name), "a number of bytes, or max", parse_limit)?.flatten());
    let limit_hits = if is_v2 {
        host.parse(path("events"), "a line such as `max 0`", |text| keyed(text, "max"))?
    } else {
        // v2 counts refused reservations among its hits too.
        let [faults, reservations] = V1_HITS.map(|name| host.number(path(name)));
        let reservations = reservations?.unwrap_or(0);
        faults?.map(|faults| faults.saturating_add(reservations))
    };
    let usage_bytes = host.number(path(files.usage))?;
    Ok(PoolUsage {
        size_bytes,
        usage_bytes,
        reserved_bytes: host.number(path(files.reserved))?,
        limit_bytes: limit(files.limit)?,
        reserved_limit_bytes: limit(files.reserved_limit)?,
        limit_hits,
        nodes: host.parse(path("numa_stat"), "a line such as `total=0 N0=0`", parse_numa_stat)?,
    })
}

fn parse_limit(text: &str) -> Option<Option<u64>> {
    if text == "max" {
        Some(None)
    } else {
        text.parse().ok().map(|bytes| Some(bytes).filter(|&bytes| bytes < NO_LIMIT_FROM))
    }
}

/// Bytes by node, descendants included: v1 gives those on a second line.
pub(crate) fn parse_numa_stat(text: &str) -> Option<BTreeMap<u32, u64>> {
    let starting = |start| text.lines().find(|line| line.starts_with(start));
    let line = starting("hierarchical_total=").or_else(|| starting("total="))?;
    line.split_whitespace().skip(1).map(node_count).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::testing;

    #[test]
    fn a_pool_is_found_by_its_size_as_by_listing() {
        let (_dir, host) = testing::host(&[
            ("proc/self/mountinfo", "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw"),
            ("sys/fs/cgroup/cgroup.controllers", "hugetlb"),
            ("sys/fs/cgroup/a/hugetlb.64KB.current", "65536"),
            ("sys/fs/cgroup/a/hugetlb.512MB.current", "0"),
            ("sys/fs/cgroup/a/hugetlb.16GB.current", "0"),
        ]);
        let (tree, cgroup) = (host.hierarchy("hugetlb").unwrap().unwrap(), CgroupPath::from_text("/a").unwrap());
        let sizes = [64 << 10, 2 << 20, 512 << 20, 16 << 30];
        let found: Vec<_> = sizes.into_iter().filter_map(|size| controller_pool(&tree, &cgroup, size)).collect();
        assert_eq!(found.len(), 3);
        assert_eq!(found, controller_pools(&tree, &cgroup).unwrap());
    }
}
