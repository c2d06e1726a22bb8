//! The host's hugepage pools, by size and by NUMA node.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;

use super::{MAX_BYTES, Transparent};
use crate::error::{Error, Result, listing};
use crate::host::Host;
use crate::host::cpus::CpuSet;
use crate::host::memory::{MEMINFO, Meminfo, NODES, POOLS};
use crate::note::Code;
use crate::text;

/// The host's pools, and their split across nodes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Hugepages {
    /// One for each page size, smallest first.
    pub pools: Vec<Pool>,
    /// In order of id.
    pub nodes: Vec<Node>,
    /// Transparent hugepages, which come from ordinary memory and from no pool.
    pub(crate) transparent: Transparent,
    /// The page sizes of the pools that are left out of `pools`, because their totals cannot be read.
    pub unknown_sizes: Vec<u64>,
}

/// The host-wide pool of one page size.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pool {
    /// The size of a page.
    pub size_bytes: u64,
    /// All pages, surplus ones included.
    pub total: u64,
    /// Pages that have not been touched, reserved ones included.
    pub free: Option<u64>,
    /// Free pages that are promised to a mapping.
    pub reserved: Option<u64>,
    /// Pages that overcommit added.
    pub surplus: Option<u64>,
    /// Free less reserved: what a new mapping can have without overcommit.
    pub available: Option<u64>,
    /// The most surplus pages that the pool may take from ordinary memory.
    pub overcommit: Option<u64>,
}

/// One NUMA node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Node {
    /// The kernel's number for it.
    pub id: u32,
    /// Its online CPUs.
    pub cpus: Option<BTreeSet<u32>>,
    /// All its memory.
    pub memory_bytes: Option<u64>,
    /// Its memory less every pool.
    pub memory_without_hugepages_bytes: Option<u64>,
    /// Its share of each pool. Reservations belong to no node.
    pub pools: Vec<NodePool>,
    /// Its free memory and page cache, from which overcommit can take pages.
    #[serde(skip)]
    pub(crate) spare_bytes: Option<u64>,
}

/// A node's share of one pool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NodePool {
    /// The size of a page.
    pub size_bytes: u64,
    /// All pages, surplus ones included.
    pub total: u64,
    /// Pages that have not been touched.
    pub free: Option<u64>,
    /// Pages that overcommit added.
    pub surplus: Option<u64>,
}

impl Pool {
    /// The pages that overcommit may still add, on any node.
    pub(crate) fn growth(&self) -> Option<u64> {
        match self.overcommit? {
            0 => Some(0),
            most => Some(most.saturating_sub(self.surplus?)),
        }
    }
}

impl Node {
    pub(crate) fn pool(&self, size_bytes: u64) -> Option<&NodePool> {
        self.pools.iter().find(|pool| pool.size_bytes == size_bytes)
    }
}

/// A pool's pages on the host or on a node.
#[derive(Debug, Clone, Copy, Default)]
struct Counts {
    total: Option<u64>,
    free: Option<u64>,
    surplus: Option<u64>,
}

/// By page size.
type Pools = BTreeMap<u64, Counts>;

impl Host {
    /// Reads every hugepage pool, host-wide and by node.
    ///
    /// A figure that is malformed or impossible is unknown, with a warning.
    pub fn hugepages(&self) -> Result<Hugepages> {
        let mut hugepages = self.hugepages_without_settings()?;
        hugepages.transparent.read_settings(self);
        Ok(hugepages)
    }

    /// The same without the dozens of settings of transparent hugepages, for those who look often.
    pub(crate) fn hugepages_without_settings(&self) -> Result<Hugepages> {
        let meminfo = self.meminfo(MEMINFO);
        if !self.exists(POOLS) {
            // Then nothing else says whether there are pools.
            let only_source = meminfo.as_ref().map_err(Error::clone)?;
            if only_source.bytes("Hugepagesize")?.is_none() && only_source.pages("HugePages_Total")? > Some(0) {
                return Err(Error::malformed(self.shown(MEMINFO).display(), "the pages' size after Hugepagesize", ""));
            }
        }
        let meminfo = self.tolerate(meminfo).unwrap_or_default();
        let default_size = self.known(meminfo.bytes("Hugepagesize")).filter(|&size| size > 0);
        let online = self.known(self.online_cpus());
        let node = |(id, dir): (u32, std::path::PathBuf)| self.node(id, &dir, default_size, online.as_ref());
        let (mut nodes, shares): (Vec<Node>, Vec<Pools>) = self.node_dirs()?.into_iter().map(node).unzip();

        let (mut pools, mut unknown_sizes) = (Vec::new(), Vec::new());
        for (size_bytes, counts) in self.host_counts(&meminfo, default_size, &shares)? {
            let meminfo = (default_size == Some(size_bytes)).then_some(&meminfo);
            match self.pool(size_bytes, counts, meminfo) {
                Some(pool) => pools.push(pool),
                None => unknown_sizes.push(size_bytes),
            }
        }
        let has_no_pool = pools.is_empty() && unknown_sizes.is_empty();

        if nodes.is_empty() && self.is_live() && self.exists("/sys/devices/system") {
            nodes.push(self.only_node(&meminfo, online, &pools));
        } else if nodes.is_empty() {
            if has_no_pool && !self.exists(MEMINFO) {
                let looked_for = listing([MEMINFO, POOLS, NODES].map(|path| self.shown(path).display().to_string()));
                return Err(Error::not_found(format!(
                    "the root says nothing about memory: it has none of {looked_for}"
                ))
                .with_fix("give --root the folder that holds the host's proc/ and sys/"));
            }
            self.warn(
                Code::FileMissing,
                format!("{} lists no node, so there is no split by NUMA node", self.shown(NODES).display()),
            );
        }
        if has_no_pool {
            self.warn(
                Code::NoHugepages,
                format!("this host has no hugepage pools: {} is missing or empty", self.shown(POOLS).display()),
            );
        }
        let hidden = self.has_unlisted_sizes(&meminfo, &pools) || !unknown_sizes.is_empty();
        self.subtract_pools(&mut nodes, &pools, hidden);
        Ok(Hugepages { pools, nodes, transparent: Transparent::in_use(self, &meminfo), unknown_sizes })
    }

    /// A kernel built without NUMA has one node and no folder for it.
    fn only_node(&self, meminfo: &Meminfo, cpus: Option<CpuSet>, pools: &[Pool]) -> Node {
        let share =
            |&Pool { size_bytes, total, free, surplus, .. }: &Pool| NodePool { size_bytes, total, free, surplus };
        let memory_bytes = self.known(meminfo.bytes("MemTotal"));
        Node {
            id: 0,
            cpus,
            memory_bytes,
            memory_without_hugepages_bytes: memory_bytes,
            pools: pools.iter().map(share).collect(),
            spare_bytes: self.spare_bytes(meminfo),
        }
    }

    /// A node with its memory still whole, and its share of each pool, even one whose total is unknown.
    fn node(&self, id: u32, dir: &Path, default_size: Option<u64>, online: Option<&CpuSet>) -> (Node, Pools) {
        let meminfo = self.tolerate(self.meminfo(dir.join("meminfo"))).unwrap_or_default();
        let memory_bytes = self.known(meminfo.bytes("MemTotal"));
        let listed = self.tolerate(self.counts_in(&dir.join("hugepages")));
        let mut is_complete = listed.is_some();
        let mut shares = listed.unwrap_or_default();
        if memory_bytes != Some(0) {
            self.add_default_pool(&mut shares, &meminfo, default_size);
        }
        // Pages of unknown size take an unknown part of the memory.
        if shares.is_empty() && self.known(meminfo.pages("HugePages_Total")) > Some(0) {
            let meminfo = self.shown(MEMINFO);
            self.warn(
                Code::FileMissing,
                format!("node {id} has hugepages of a size that neither sysfs nor {} gives", meminfo.display()),
            );
            is_complete = false;
        }
        let mut pools = Vec::new();
        for (&size_bytes, counts) in &mut shares {
            let place = format!("node {id}'s share of the {} pool", text::size(size_bytes));
            *counts = self.possible(*counts, &place);
            match *counts {
                Counts { total: Some(total), free, surplus } => {
                    pools.push(NodePool { size_bytes, total, free, surplus })
                }
                _ => is_complete = false,
            }
        }
        let node = Node {
            id,
            cpus: self.known(self.node_cpus(dir)).map(|cpus| online.map(|online| &cpus & online).unwrap_or(cpus)),
            memory_bytes,
            memory_without_hugepages_bytes: memory_bytes.filter(|_| is_complete),
            pools,
            spare_bytes: self.spare_bytes(&meminfo),
        };
        (node, shares)
    }

    fn spare_bytes(&self, meminfo: &Meminfo) -> Option<u64> {
        let cache = ["Active(file)", "Inactive(file)"].into_iter().filter_map(|key| self.known(meminfo.bytes(key)));
        Some(cache.fold(self.known(meminfo.bytes("MemFree"))?, u64::saturating_add))
    }

    fn counts_in(&self, parent: &Path) -> Result<Pools> {
        let counts = |(size_bytes, dir): (u64, std::path::PathBuf)| {
            let [total, free, surplus] = ["nr_hugepages", "free_hugepages", "surplus_hugepages"]
                .map(|file| self.pages(&dir.join(file), size_bytes));
            if let Ok(None) = total {
                self.warn(Code::FileMissing, format!("{} is missing", self.shown(dir.join("nr_hugepages")).display()));
            }
            (size_bytes, Counts { total: self.known(total), free: self.known(free), surplus: self.known(surplus) })
        };
        Ok(self.pool_dirs(parent)?.into_iter().map(counts).collect())
    }

    /// A count of pages whose size in bytes is sure to fit in any sum that is made of it.
    fn pages(&self, path: &Path, size_bytes: u64) -> Result<Option<u64>> {
        self.parse(path, "a whole number of pages that fits in a machine", |text| parse_pages(text, size_bytes))
    }

    fn pages_in_meminfo(&self, meminfo: &Meminfo, key: &str, size_bytes: u64) -> Option<u64> {
        self.known(meminfo.value(key, "a number of pages that fits in a machine", |text| parse_pages(text, size_bytes)))
    }

    /// `meminfo` describes the default size only, and stands in where sysfs does not give its total.
    fn add_default_pool(&self, pools: &mut Pools, meminfo: &Meminfo, default_size: Option<u64>) {
        let Some(size_bytes) = default_size else { return };
        let pages = |key| self.pages_in_meminfo(meminfo, key, size_bytes);
        let is_listed = pools.get(&size_bytes).is_some_and(|counts| counts.total.is_some());
        // A total that is there and malformed still shows that there is such a pool.
        if !is_listed && !matches!(meminfo.pages("HugePages_Total"), Ok(None)) {
            let [total, free, surplus] = ["HugePages_Total", "HugePages_Free", "HugePages_Surp"].map(pages);
            pools.insert(size_bytes, Counts { total, free, surplus });
        }
    }

    /// Each size from the best source there is: sysfs, then `meminfo` for the default size, then the sum of the nodes.
    fn host_counts(&self, meminfo: &Meminfo, default_size: Option<u64>, nodes: &[Pools]) -> Result<Pools> {
        let mut pools = self.counts_in(Path::new(POOLS))?;
        self.add_default_pool(&mut pools, meminfo, default_size);
        for &size_bytes in nodes.iter().flat_map(Pools::keys) {
            let shares = || nodes.iter().filter_map(|node| node.get(&size_bytes));
            let counts = pools.entry(size_bytes).or_default();
            if counts.total.is_none() {
                *counts = Counts {
                    total: shares().map(|share| share.total).sum(),
                    free: shares().map(|share| share.free).sum(),
                    surplus: shares().map(|share| share.surplus).sum(),
                };
            }
        }
        Ok(pools)
    }

    /// `meminfo` is given for the size that it describes.
    fn pool(&self, size_bytes: u64, counts: Counts, meminfo: Option<&Meminfo>) -> Option<Pool> {
        let place = format!("the {} pool", text::size(size_bytes));
        let Counts { total, free, surplus } = self.possible(counts, &place);
        let dir = Path::new(POOLS).join(format!("hugepages-{}kB", size_bytes / 1024));
        let file = dir.join("resv_hugepages");
        let reserved = self.tolerate(self.pages(&file, size_bytes)).and_then(|listed| {
            let reserved = listed.or_else(|| self.pages_in_meminfo(meminfo?, "HugePages_Rsvd", size_bytes));
            if reserved.is_none() {
                self.warn(
                    Code::FileMissing,
                    format!("{} is missing, so reserved and available pages are unknown", self.shown(&file).display()),
                );
            }
            reserved
        });
        let reserved = self.within(total, reserved, "reserved", &place);
        let available = free.zip(reserved).map(|(free, reserved)| free.saturating_sub(reserved));
        // This is a ceiling, and is often set far above what the machine has.
        let overcommit = self.known(self.number(dir.join("nr_overcommit_hugepages")));
        Some(Pool { size_bytes, total: total?, free, reserved, surplus, available, overcommit })
    }

    fn possible(&self, Counts { total, free, surplus }: Counts, place: &str) -> Counts {
        Counts {
            total,
            free: self.within(total, free, "free", place),
            surplus: self.within(total, surplus, "surplus", place),
        }
    }

    /// Some of a pool's pages, unless they are more than all of them.
    fn within(&self, total: Option<u64>, pages: Option<u64>, kind: &str, place: &str) -> Option<u64> {
        if total.is_some() && pages > total {
            self.warn(Code::Malformed, format!("{place} has more {kind} pages than pages, so they are unknown"));
            return None;
        }
        pages
    }

    /// Whether `meminfo` knows of pool memory that no listed size accounts for.
    fn has_unlisted_sizes(&self, meminfo: &Meminfo, pools: &[Pool]) -> bool {
        let listed: u128 = pools.iter().map(|pool| u128::from(pool.total * pool.size_bytes)).sum();
        let hidden =
            !self.exists(POOLS) && self.known(meminfo.bytes("Hugetlb")).is_some_and(|all| u128::from(all) > listed);
        if hidden {
            self.warn(
                Code::FileMissing,
                format!(
                    "meminfo counts hugepages of other sizes, which only {} would show",
                    self.shown(POOLS).display()
                ),
            );
        }
        hidden
    }

    /// Takes the pools off each node's memory, which stays unknown where the node may hold pages that it does not list.
    fn subtract_pools(&self, nodes: &mut [Node], pools: &[Pool], hidden: bool) {
        let placed = |pool: &Pool| {
            nodes.iter().filter_map(|node| node.pool(pool.size_bytes)).map(|share| share.total).sum::<u64>()
        };
        let unplaced: Vec<u64> =
            pools.iter().filter(|pool| placed(pool) < pool.total).map(|pool| pool.size_bytes).collect();
        for node in nodes {
            let Some(memory) = node.memory_without_hugepages_bytes else { continue };
            let unknown = unplaced.iter().find(|&&size| node.pool(size).is_none());
            if let (Some(&size), true) = (unknown, memory > 0) {
                self.warn(
                    Code::FileMissing,
                    format!("node {} does not list its share of the {} pool", node.id, text::size(size)),
                );
            }
            let rest = node.pools.iter().try_fold(memory, |rest, pool| rest.checked_sub(pool.total * pool.size_bytes));
            if rest.is_none() {
                let place = self.shown(NODES).join(format!("node{}", node.id));
                self.warn(
                    Code::Malformed,
                    format!(
                        "{}: expected pools that fit in MemTotal, {memory} bytes, found larger ones",
                        place.display()
                    ),
                );
            }
            node.memory_without_hugepages_bytes = rest.filter(|_| memory == 0 || !(hidden || unknown.is_some()));
        }
    }
}

fn parse_pages(text: &str, size_bytes: u64) -> Option<u64> {
    text.parse().ok().filter(|pages: &u64| pages.checked_mul(size_bytes).is_some_and(|bytes| bytes < MAX_BYTES))
}
