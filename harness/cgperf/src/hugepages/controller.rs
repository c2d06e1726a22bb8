//! One cgroup's files of the hugetlb controller.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::MAX_BYTES;
use crate::error::Result;
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::{Hierarchy, keyed};
use crate::host::statistics::{NO_LIMIT_FROM, node_count};

/// The names of one size's files after `hugetlb.SIZE.`.
struct Files {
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
    /// A v1 cgroup's own files leave out its descendants' hits.
    pub limit_hits: Option<u64>,
    pub nodes: Option<BTreeMap<u32, u64>>,
    /// The lowest limit of either kind, on this cgroup or above it.
    pub effective_limit_bytes: Option<u64>,
    /// The cgroup that has that limit.
    pub effective_limit_cgroup: Option<CgroupPath>,
    /// A limit's file could not be read, so that `None` does not mean that there is no limit.
    #[serde(skip)]
    pub has_unknown_limit: bool,
    /// Any file could not be read.
    #[serde(skip)]
    pub has_bad_file: bool,
}

impl PoolUsage {
    /// Whether it has or may have use, or has a limit of its own that allows some.
    pub(crate) fn is_active(&self) -> bool {
        let figures =
            [self.usage_bytes, self.reserved_bytes, self.limit_bytes, self.reserved_limit_bytes, self.limit_hits];
        self.has_bad_file || figures.iter().any(|&figure| figure > Some(0))
    }

    pub(crate) fn own_limit(&self) -> Option<u64> {
        self.limit_bytes.into_iter().chain(self.reserved_limit_bytes).min()
    }
}

/// Splits `hugetlb.2MB.max` into the size in bytes, `2MB` and `max`.
pub(crate) fn split_name(file: &str) -> Option<(u64, &str, &str)> {
    let (size, name) = file.strip_prefix("hugetlb.")?.split_once('.')?;
    let (number, shift) = UNITS.into_iter().find_map(|(unit, shift)| Some((size.strip_suffix(unit)?, shift)))?;
    Some((number.parse::<u64>().ok()?.checked_mul(1 << shift)?, size, name))
}

/// A cgroup's pools; none if the controller is off there or the cgroup has gone.
///
/// `known_sizes` spares the listing of a folder of dozens of files.
pub(crate) fn pools(
    hierarchy: &Hierarchy,
    cgroup: &CgroupPath,
    known_sizes: Option<&BTreeSet<u64>>,
) -> Result<Vec<PoolUsage>> {
    let (host, dir) = (hierarchy.host(), hierarchy.dir(cgroup)?);
    let mut sizes = BTreeMap::new();
    if let Some(known_sizes) = known_sizes {
        let usage = if hierarchy.is_v2() { V2.usage } else { V1.usage };
        for (bytes, size) in known_sizes.iter().filter_map(|&bytes| Some((bytes, size_name(bytes)?))) {
            if host.try_exists(&dir.join(format!("hugetlb.{size}.{usage}")))? {
                sizes.insert(bytes, size);
            }
        }
    } else {
        let files = host.names(&dir)?;
        sizes.extend(files.iter().filter_map(|file| split_name(file)).map(|(bytes, size, _)| (bytes, size.to_owned())));
    }
    let pools: Vec<_> = sizes.iter().map(|(&bytes, size)| read(host, &dir, hierarchy.is_v2(), bytes, size)).collect();
    let has_gone = pools.iter().any(|pool| pool.limit_hits.is_none()) && !hierarchy.exists(cgroup);
    Ok(if has_gone { Vec::new() } else { pools })
}

/// A size as it stands in a file's name, such as `2MB`.
fn size_name(bytes: u64) -> Option<String> {
    let (unit, shift) = UNITS.into_iter().rfind(|(_, shift)| bytes >> shift > 0)?;
    Some(format!("{}{unit}", bytes >> shift))
}

/// One pool of a cgroup, if the controller is on there. It does not list the folder, which may hold thousands of cgroups.
pub(crate) fn pool(hierarchy: &Hierarchy, cgroup: &CgroupPath, size_bytes: u64) -> Option<PoolUsage> {
    let pool =
        read(hierarchy.host(), &hierarchy.dir(cgroup).ok()?, hierarchy.is_v2(), size_bytes, &size_name(size_bytes)?);
    (pool.usage_bytes.is_some() || pool.has_bad_file).then_some(pool)
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Limit {
    Use,
    Reservations,
}

/// The file that sets one of a cgroup's limits.
pub(super) fn limit_file(tree: &Hierarchy, cgroup: &CgroupPath, size_bytes: u64, limit: Limit) -> Option<PathBuf> {
    let files = if tree.is_v2() { V2 } else { V1 };
    let name = match limit {
        Limit::Use => files.limit,
        Limit::Reservations => files.reserved_limit,
    };
    Some(tree.dir(cgroup).ok()?.join(format!("hugetlb.{}.{name}", size_name(size_bytes)?)))
}

fn read(host: &Host, dir: &Path, is_v2: bool, size_bytes: u64, size: &str) -> PoolUsage {
    let files = if is_v2 { V2 } else { V1 };
    let path = |name: &str| dir.join(format!("hugetlb.{size}.{name}"));
    let [usage, reserved] = [files.usage, files.reserved]
        .map(|name| host.parse(path(name), "a whole number of bytes that fits in a machine", parse_bytes));
    let [limit, reserved_limit] = [files.limit, files.reserved_limit]
        .map(|name| host.parse(path(name), "a number of bytes, or max", parse_limit).map(Option::flatten));
    let hits = if is_v2 {
        host.parse(path("events"), "a line such as `max 0`", |text| keyed(text, "max"))
    } else {
        // v2 counts refused reservations among its hits too.
        let [faults, reservations] = V1_HITS.map(|name| host.number(path(name)));
        reservations.and_then(|reservations| Ok(faults?.map(|faults| faults.saturating_add(reservations.unwrap_or(0)))))
    };
    PoolUsage {
        size_bytes,
        has_unknown_limit: limit.is_err() || reserved_limit.is_err(),
        has_bad_file: [&usage, &reserved, &limit, &reserved_limit, &hits].iter().any(|figure| figure.is_err()),
        usage_bytes: host.known(usage),
        reserved_bytes: host.known(reserved),
        limit_bytes: host.known(limit),
        reserved_limit_bytes: host.known(reserved_limit),
        limit_hits: host.known(hits),
        nodes: host.known(host.parse(path("numa_stat"), "a line such as `total=0 N0=0`", parse_numa_stat)),
        effective_limit_bytes: None,
        effective_limit_cgroup: None,
    }
}

fn parse_bytes(text: &str) -> Option<u64> {
    text.parse().ok().filter(|&bytes| bytes < MAX_BYTES)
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
    line.split_whitespace().skip(1).map(|word| node_count(word).filter(|&(_, bytes)| bytes < MAX_BYTES)).collect()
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
        let found: Vec<_> = sizes.into_iter().filter_map(|size| pool(&tree, &cgroup, size)).collect();
        assert_eq!(found.len(), 3);
        assert_eq!(found, pools(&tree, &cgroup, None).unwrap());
        assert_eq!(found, pools(&tree, &cgroup, Some(&sizes.into())).unwrap());
    }
}
