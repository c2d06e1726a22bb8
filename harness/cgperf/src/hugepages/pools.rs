//! The host's hugepage pools, by size and by NUMA node.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;

use crate::error::{Error, ErrorKind, Result, listing};
use crate::host::Host;
use crate::host::cpus::CpuSet;
use crate::host::memory::{MEMINFO, Meminfo, NODES, POOLS, THP_MODE};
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
    pub transparent: Transparent,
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
    /// Free less reserved: what a new mapping can have.
    pub available: Option<u64>,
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

/// The host's use of transparent hugepages.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Transparent {
    /// `always`, `madvise` or `never`.
    pub mode: Option<String>,
    /// In private memory.
    pub anon_bytes: Option<u64>,
    /// In shared memory and tmpfs.
    pub shmem_bytes: Option<u64>,
    /// In the page cache.
    pub file_bytes: Option<u64>,
}

impl Node {
    pub(crate) fn pool(&self, size_bytes: u64) -> Option<&NodePool> {
        self.pools.iter().find(|pool| pool.size_bytes == size_bytes)
    }
}

type Pools = BTreeMap<u64, NodePool>;

impl Host {
    /// Reads every hugepage pool, host-wide and by node.
    pub fn hugepages(&self) -> Result<Hugepages> {
        let meminfo = self.meminfo(MEMINFO)?;
        let default_size = meminfo.bytes("Hugepagesize")?.filter(|&size| size > 0);
        let online = self.online_cpus()?;
        let node = |(id, dir): (u32, std::path::PathBuf)| self.node(id, &dir, default_size, online.as_ref());
        let mut nodes = self.node_dirs()?.into_iter().map(node).collect::<Result<Vec<_>>>()?;
        let pools = self.host_pools(&meminfo, default_size, &nodes)?;

        if nodes.is_empty() && self.is_live() && self.exists("/sys/devices/system") {
            // A kernel built without NUMA has one node and no folder for it.
            let share = |pool: &Pool| NodePool {
                size_bytes: pool.size_bytes,
                total: pool.total,
                free: pool.free,
                surplus: pool.surplus,
            };
            let (memory_bytes, pools) = (meminfo.bytes("MemTotal")?, pools.iter().map(share).collect());
            nodes.push(Node { id: 0, cpus: online, memory_bytes, memory_without_hugepages_bytes: memory_bytes, pools });
        } else if nodes.is_empty() {
            if pools.is_empty() && !self.exists(MEMINFO) {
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
        if pools.is_empty() {
            self.warn(
                Code::NoHugepages,
                format!("this host has no hugepage pools: {} is missing or empty", self.shown(POOLS).display()),
            );
        }
        let hidden = self.has_unlisted_sizes(&meminfo, &pools)?;
        self.subtract_pools(&mut nodes, &pools, hidden)?;
        Ok(Hugepages { pools, nodes, transparent: self.transparent(&meminfo)? })
    }

    fn node(&self, id: u32, dir: &Path, default_size: Option<u64>, online: Option<&CpuSet>) -> Result<Node> {
        let meminfo = self.meminfo(dir.join("meminfo"))?;
        let memory_bytes = meminfo.bytes("MemTotal")?;
        let mut pools = self.pools_in(&dir.join("hugepages"))?;
        if memory_bytes != Some(0) {
            add_default_pool(&mut pools, &meminfo, default_size)?;
        }
        let cpus = self.node_cpus(dir)?.map(|cpus| online.map(|online| &cpus & online).unwrap_or(cpus));
        // Pages of unknown size take an unknown part of the memory.
        if pools.is_empty() && meminfo.pages("HugePages_Total")? > Some(0) {
            self.warn(
                Code::FileMissing,
                format!(
                    "node {id} has hugepages of a size that neither sysfs nor {} gives",
                    self.shown(MEMINFO).display()
                ),
            );
            return Ok(Node { id, cpus, memory_bytes, memory_without_hugepages_bytes: None, pools: Vec::new() });
        }
        Ok(Node {
            id,
            cpus,
            memory_bytes,
            memory_without_hugepages_bytes: memory_bytes,
            pools: pools.into_values().collect(),
        })
    }

    fn pools_in(&self, parent: &Path) -> Result<Pools> {
        let mut pools = Pools::new();
        for (size_bytes, dir) in self.pool_dirs(parent)? {
            let pages = |file| self.pages(&dir.join(file), size_bytes);
            let total = pages("nr_hugepages")?.ok_or_else(|| {
                Error::not_found(format!("{} is missing", self.shown(dir.join("nr_hugepages")).display()))
                    .with_fix("copy the pool's folder whole")
            })?;
            pools.insert(
                size_bytes,
                NodePool { size_bytes, total, free: pages("free_hugepages")?, surplus: pages("surplus_hugepages")? },
            );
        }
        Ok(pools)
    }

    /// A count of pages whose size in bytes is sure to fit in any sum that is made of it.
    fn pages(&self, path: &Path, size_bytes: u64) -> Result<Option<u64>> {
        self.parse(path, "a whole number of pages that fits in a machine", |text| {
            text.parse().ok().filter(|&pages| is_sane(pages, size_bytes))
        })
    }

    /// Each size from the best source there is: sysfs, then `meminfo` for the default size, then the sum of the nodes.
    fn host_pools(&self, meminfo: &Meminfo, default_size: Option<u64>, nodes: &[Node]) -> Result<Vec<Pool>> {
        let mut pools = self.pools_in(Path::new(POOLS))?;
        add_default_pool(&mut pools, meminfo, default_size)?;
        for size_bytes in nodes.iter().flat_map(|node| &node.pools).map(|pool| pool.size_bytes) {
            let shares = || nodes.iter().filter_map(|node| node.pool(size_bytes));
            pools.entry(size_bytes).or_insert_with(|| NodePool {
                size_bytes,
                total: shares().map(|pool| pool.total).sum(),
                free: shares().map(|pool| pool.free).sum(),
                surplus: shares().map(|pool| pool.surplus).sum(),
            });
        }
        let pool = |NodePool { size_bytes, total, free, surplus }| {
            let file = Path::new(POOLS).join(format!("hugepages-{}kB/resv_hugepages", size_bytes / 1024));
            let reserved = match self.pages(&file, size_bytes)? {
                None if default_size == Some(size_bytes) => meminfo.pages("HugePages_Rsvd")?,
                listed => listed,
            };
            if reserved.is_none() {
                self.warn(
                    Code::FileMissing,
                    format!("{} is missing, so reserved and available pages are unknown", self.shown(file).display()),
                );
            }
            let available = free.zip(reserved).map(|(free, reserved)| free.saturating_sub(reserved));
            Ok(Pool { size_bytes, total, free, reserved, surplus, available })
        };
        pools.into_values().map(pool).collect()
    }

    /// Whether `meminfo` knows of pool memory that no listed size accounts for.
    fn has_unlisted_sizes(&self, meminfo: &Meminfo, pools: &[Pool]) -> Result<bool> {
        let listed: u128 = pools.iter().map(|pool| u128::from(pool.total * pool.size_bytes)).sum();
        let hidden = !self.exists(POOLS) && meminfo.bytes("Hugetlb")?.is_some_and(|all| u128::from(all) > listed);
        if hidden {
            self.warn(
                Code::FileMissing,
                format!(
                    "meminfo counts hugepages of other sizes, which only {} would show",
                    self.shown(POOLS).display()
                ),
            );
        }
        Ok(hidden)
    }

    /// Takes the pools off each node's memory, which stays unknown where the node may hold pages that it does not list.
    fn subtract_pools(&self, nodes: &mut [Node], pools: &[Pool], hidden: bool) -> Result<()> {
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
            let rest = node
                .pools
                .iter()
                .try_fold(memory, |rest, pool| rest.checked_sub(pool.total * pool.size_bytes))
                .ok_or_else(|| {
                    let place = self.shown(NODES).join(format!("node{}", node.id));
                    Error::new(
                        ErrorKind::Malformed,
                        format!(
                            "{}: expected pools that fit in MemTotal, {memory} bytes, found larger ones",
                            place.display()
                        ),
                    )
                    .with_fix("copy the node's meminfo and hugepages folder again, at the same time")
                })?;
            node.memory_without_hugepages_bytes = (memory == 0 || !(hidden || unknown.is_some())).then_some(rest);
        }
        Ok(())
    }

    fn transparent(&self, meminfo: &Meminfo) -> Result<Transparent> {
        let selected = |text: &str| Some(text.split_once('[')?.1.split_once(']')?.0.to_owned());
        Ok(Transparent {
            mode: self
                .tolerate(self.parse(
                    THP_MODE,
                    "modes with one in brackets, such as `always [madvise] never`",
                    selected,
                ))
                .flatten(),
            anon_bytes: meminfo.bytes("AnonHugePages")?,
            shmem_bytes: meminfo.bytes("ShmemHugePages")?,
            file_bytes: meminfo.bytes("FileHugePages")?,
        })
    }
}

/// Under 4 PiB, which leaves room to add up thousands of pools.
fn is_sane(pages: u64, size_bytes: u64) -> bool {
    pages.checked_mul(size_bytes).is_some_and(|bytes| bytes < 1 << 52)
}

/// `meminfo` describes the default size only, and stands in where sysfs lacks it.
fn add_default_pool(pools: &mut Pools, meminfo: &Meminfo, default_size: Option<u64>) -> Result<()> {
    if let Some(size_bytes) = default_size.filter(|size| !pools.contains_key(size)) {
        let pages = |key| {
            meminfo.value(key, "a number of pages that fits in a machine", |text| {
                text.parse().ok().filter(|&pages| is_sane(pages, size_bytes))
            })
        };
        if let Some(total) = pages("HugePages_Total")? {
            pools.insert(
                size_bytes,
                NodePool { size_bytes, total, free: pages("HugePages_Free")?, surplus: pages("HugePages_Surp")? },
            );
        }
    }
    Ok(())
}
