//! Where sysfs and procfs describe memory: `meminfo` files, NUMA nodes and hugepage pools.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Host;
use super::cpus::{self, CpuSet};
use crate::error::{Error, Result};

pub(crate) const MEMINFO: &str = "/proc/meminfo";
pub(crate) const NODES: &str = "/sys/devices/system/node";
pub(crate) const POOLS: &str = "/sys/kernel/mm/hugepages";
pub(crate) const THP: &str = "/sys/kernel/mm/transparent_hugepage";

/// A `meminfo` file of the host or a node. A key is only parsed when asked for, so odd lines elsewhere do no harm.
#[derive(Debug, Default)]
pub(crate) struct Meminfo {
    shown: PathBuf,
    text: String,
}

impl Meminfo {
    pub(crate) fn new(shown: PathBuf, text: String) -> Self {
        Self { shown, text }
    }

    pub(crate) fn bytes(&self, key: &str) -> Result<Option<u64>> {
        self.value(key, "a size in kB", kilobytes)
    }

    pub(crate) fn pages(&self, key: &str) -> Result<Option<u64>> {
        self.value(key, "a number of pages", |text| text.parse().ok())
    }

    pub(crate) fn value(&self, key: &str, expected: &str, parse: impl Fn(&str) -> Option<u64>) -> Result<Option<u64>> {
        let found = self.text.lines().find_map(|line| {
            let (name, value) = line.split_once(':')?;
            (name.split_whitespace().last() == Some(key)).then_some(value.trim())
        });
        let malformed = |value| Error::malformed(self.shown.display(), &format!("{expected} after {key}"), value);
        found.map(|value| parse(value).ok_or_else(|| malformed(value))).transpose()
    }
}

/// Parses `2048 kB` or `2048kB` into bytes.
pub(crate) fn kilobytes(text: &str) -> Option<u64> {
    text.strip_suffix("kB")?.trim().parse::<u64>().ok()?.checked_mul(1024)
}

/// The word in brackets of a setting such as `always [madvise] never`.
pub(crate) fn selected(text: &str) -> Option<String> {
    Some(text.split_once('[')?.1.split_once(']')?.0.to_owned())
}

impl Host {
    /// A missing file reads as one with no keys.
    pub(crate) fn meminfo(&self, path: impl AsRef<Path>) -> Result<Meminfo> {
        let Some(text) = self.read(&path)? else { return Ok(Meminfo::default()) };
        let meminfo = Meminfo::new(self.shown(path), text);
        if !meminfo.text.contains(':') {
            return Err(Error::malformed(meminfo.shown.display(), "lines such as `MemTotal: 1024 kB`", &meminfo.text));
        }
        Ok(meminfo)
    }

    /// The folder of each NUMA node, by id.
    pub(crate) fn node_dirs(&self) -> Result<BTreeMap<u32, PathBuf>> {
        let parent = Path::new(if self.exists(NODES) { NODES } else { "/sys/bus/node/devices" });
        let node = |name: &String| Some((name.strip_prefix("node")?.parse().ok()?, parent.join(name)));
        Ok(self.names(parent)?.iter().filter_map(node).collect())
    }

    /// A node's CPUs, offline ones included.
    pub(crate) fn node_cpus(&self, node: &Path) -> Result<Option<CpuSet>> {
        match self.parse(node.join("cpulist"), cpus::LIST_EXPECTED, cpus::parse_list)? {
            None => self.parse(node.join("cpumap"), "a CPU mask such as 00ff,00000000", cpus::parse_mask),
            listed => Ok(listed),
        }
    }

    /// The folder of each pool in `parent`, by page size in bytes.
    pub(crate) fn pool_dirs(&self, parent: &Path) -> Result<BTreeMap<u64, PathBuf>> {
        let mut pools = BTreeMap::new();
        for name in self.names(parent)? {
            let Some(size) = name.strip_prefix("hugepages-") else { continue };
            let malformed = || Error::malformed(self.shown(parent).display(), "folders named hugepages-SIZEkB", &name);
            let size = self.tolerate(kilobytes(size).filter(|&bytes| bytes > 0).ok_or_else(malformed));
            pools.extend(size.map(|size| (size, parent.join(&name))));
        }
        Ok(pools)
    }
}
