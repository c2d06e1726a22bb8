//! Sums the hugepages that a set of processes maps, counting a page that they share once.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{BufRead, BufReader};

use super::Hugepages;
use super::controller::PoolUsage;
use super::segment::{self, View};
use crate::error::{Error, ErrorKind, Result};
use crate::host::memory::kilobytes;
use crate::host::statistics::node_count;
use crate::host::{Host, process};

/// `smaps` takes about a kilobyte for each mapping.
const MAX_SMAPS_BYTES: u64 = 1 << 30;
/// The most looks at page tables for one workload. Each takes about a microsecond.
const MAX_LOOKUPS: u64 = 2_000_000;
/// A process that shares a transparent hugepage of 2 MiB is spared at least this much of it in its proportional size.
const LEAST_SHARE_OF_A_HUGEPAGE: u64 = 1 << 20;

/// A page size, and the device, inode and name of a file.
type Object = (u64, String);

/// Pool bytes in mappings.
#[derive(Debug, Default)]
pub(crate) struct Mapped {
    /// The pages of private mappings that one process alone has, by page size.
    private: BTreeMap<u64, u64>,
    /// The pages of private mappings that a child has not yet copied: the most that any process has, by object and offset.
    copy_on_write: HashMap<(Object, u64), u64>,
    /// The shared mappings of each object.
    segments: HashMap<Object, Vec<View>>,
}

/// One entry of `smaps`.
#[derive(Default)]
struct Mapping {
    view: View,
    file: String,
    is_shared: bool,
    page_size: u64,
}

impl Mapping {
    /// From its first line: addresses, permissions, offset, device, inode and name.
    fn new(pid: u32, line: &str) -> Option<Self> {
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let mut words = line.split_whitespace();
        let (start, end) = words.next()?.split_once('-')?;
        let (address, is_shared, offset) = (hex(start)?, words.next()?.ends_with('s'), hex(words.next()?)?);
        let view = View { pid, address, offset, length: hex(end)?.checked_sub(address)?, ..View::default() };
        Some(Self { view, file: words.collect::<Vec<_>>().join(" "), is_shared, page_size: 0 })
    }
}

impl Mapped {
    /// Adds one process's `smaps`, or returns the line that is not understood.
    pub(crate) fn add(&mut self, pid: u32, smaps: impl Iterator<Item = String>) -> Result<(), String> {
        let mut mapping = Mapping::default();
        for line in smaps {
            let Some(key) = line.split_whitespace().next().and_then(|word| word.strip_suffix(':')) else {
                if let Some(next) = Mapping::new(pid, &line) {
                    self.add_mapping(std::mem::replace(&mut mapping, next));
                }
                continue;
            };
            let figure = match key {
                "KernelPageSize" => &mut mapping.page_size,
                "Private_Hugetlb" => &mut mapping.view.private,
                "Shared_Hugetlb" => &mut mapping.view.shared,
                _ => continue,
            };
            *figure = size_in(&line, key).ok_or_else(|| line.clone())?;
        }
        self.add_mapping(mapping);
        Ok(())
    }

    fn add_mapping(&mut self, Mapping { view, file, is_shared, page_size }: Mapping) {
        if view.private == 0 && view.shared == 0 {
            return;
        }
        if is_shared {
            return self.segments.entry((page_size, file)).or_default().push(view);
        }
        let sum = self.private.entry(page_size).or_default();
        *sum = sum.saturating_add(view.private);
        if view.shared > 0 {
            let most = self.copy_on_write.entry(((page_size, file), view.offset)).or_default();
            *most = view.shared.max(*most);
        }
    }

    fn copy_on_write_of(&self, size: u64) -> impl Iterator<Item = u64> {
        self.copy_on_write.iter().filter(move |(((page_size, _), _), _)| *page_size == size).map(|(_, &bytes)| bytes)
    }

    fn segments_of(&self, size: u64) -> impl Iterator<Item = &Vec<View>> {
        self.segments.iter().filter(move |((page_size, _), _)| *page_size == size).map(|(_, views)| views)
    }

    fn bytes(&self, host: &Host, size: u64, lookups_left: &mut u64) -> Option<u64> {
        let private = self.copy_on_write_of(size).chain(self.private.get(&size).copied()).map(Some);
        let shared = self.segments_of(size).map(|views| segment::touched(host, views, size, lookups_left));
        private.chain(shared).try_fold(0u64, |sum, bytes| sum.checked_add(bytes?))
    }

    fn has_shared_pages(&self, size: u64) -> bool {
        self.copy_on_write_of(size).next().is_some() || self.segments_of(size).any(|views| views.len() > 1)
    }

    fn sizes(&self) -> impl Iterator<Item = u64> {
        self.private.keys().copied().chain(self.segments.keys().map(|&(size, _)| size))
    }
}

fn size_in(text: &str, key: &str) -> Option<u64> {
    process::status_field(text, key).and_then(kilobytes)
}

/// The transparent hugepages in the private memory of `pids`. `None` if two of them may share some, as after a fork.
fn transparent(host: &Host, pids: &[(u32, Option<u64>)]) -> Option<u64> {
    let (mut sum, mut sharers) = (0u64, 0);
    for &(pid, _) in pids {
        let Ok(Some(rollup)) = host.read(process::file(pid, "smaps_rollup")) else {
            if host.is_live() && host.has_ended(pid) {
                continue;
            }
            return None;
        };
        let huge = size_in(&rollup, "AnonHugePages")?;
        let shared = match size_in(&rollup, "Anonymous").zip(size_in(&rollup, "Pss_Anon")) {
            Some((whole, proportional)) => whole.saturating_sub(proportional),
            None => size_in(&rollup, "Shared_Dirty").unwrap_or(0),
        };
        sharers += u32::from(huge > 0 && shared >= LEAST_SHARE_OF_A_HUGEPAGE);
        sum = sum.saturating_add(huge);
    }
    (sharers < 2).then_some(sum)
}

/// For each process, an id that shows its memory, and the pool bytes in its `status`. `None` if any is hidden from us.
fn visible(host: &Host, pids: &BTreeSet<u32>) -> Option<Vec<(u32, Option<u64>)>> {
    let pool_bytes = |id| host.status(id).map(|status| size_in(&status, "HugetlbPages"));
    let mut found = Vec::new();
    for &pid in pids {
        match pool_bytes(pid) {
            // A process in another PID namespace is listed as 0.
            None if pid == 0 || (host.is_live() && process::cpu_time(pid).is_some()) => return None,
            None if host.is_live() => {}
            // A main thread that has ended shows no memory, but the others still do.
            Some(None) if host.is_live() => {
                let threads = host.threads(pid).unwrap_or_default();
                let living = threads.into_iter().find_map(|tid| Some((tid, Some(pool_bytes(tid)??))));
                found.push(living.unwrap_or((pid, None)));
            }
            bytes => found.push((pid, bytes.flatten())),
        }
    }
    Some(found)
}

/// Each pool's use by `pids`, and their transparent hugepages. `None` if the host does not show their mappings.
pub(super) fn sum(
    host: &Host,
    pids: &BTreeSet<u32>,
    hugepages: &Hugepages,
) -> Result<Option<(Vec<PoolUsage>, Option<u64>)>> {
    let Some(processes) = visible(host, pids) else { return Ok(None) };
    let mut mapped = Mapped::default();
    let mut by_node: Option<BTreeMap<(u64, u32), u64>> = Some(BTreeMap::new());
    let mut has_pages = false;
    // Anyone may read `status`, and it spares most processes the costly walk behind `smaps`.
    for &(pid, total) in processes.iter().filter(|(_, total)| *total != Some(0)) {
        let path = process::file(pid, "smaps");
        match host.open_file(&path, MAX_SMAPS_BYTES)? {
            Some(smaps) => {
                let lines = BufReader::new(smaps)
                    .split(b'\n')
                    .map_while(std::io::Result::ok)
                    .map(|line| String::from_utf8_lossy(&line).into_owned());
                mapped
                    .add(pid, lines)
                    .map_err(|line| Error::malformed(host.shown(&path).display(), "a size in kB", &line))?;
            }
            None if host.is_live() => continue,
            // A dump without `smaps`: one process's total is still right if only one pool has pages.
            None => match (total, &hugepages.pools.iter().filter(|pool| pool.total > 0).collect::<Vec<_>>()[..]) {
                (Some(total), [only]) if !has_pages => drop(mapped.private.insert(only.size_bytes, total)),
                _ => return Ok(None),
            },
        }
        has_pages = true;
        let placement = match host.read(process::file(pid, "numa_maps")) {
            Err(error) if error.kind() == ErrorKind::Limit => None,
            read => host.known(read),
        };
        by_node = by_node.zip(placement).and_then(|(mut sums, text)| add_placement(&mut sums, &text).map(|()| sums));
    }
    let sizes: BTreeSet<u64> = hugepages.pools.iter().map(|pool| pool.size_bytes).chain(mapped.sizes()).collect();
    let mut lookups_left = MAX_LOOKUPS;
    let pool = |size_bytes| {
        // `numa_maps` does not say which pages two processes share.
        let nodes = by_node.as_ref().filter(|_| !mapped.has_shared_pages(size_bytes)).map(|sums| {
            sums.iter().filter(|((size, _), _)| *size == size_bytes).map(|(&(_, node), &bytes)| (node, bytes)).collect()
        });
        let usage_bytes = mapped.bytes(host, size_bytes, &mut lookups_left);
        PoolUsage { size_bytes, usage_bytes, nodes, has_bad_file: usage_bytes.is_none(), ..PoolUsage::default() }
    };
    Ok(Some((sizes.into_iter().map(pool).collect(), transparent(host, &processes))))
}

/// Adds the `huge` lines of `numa_maps` to bytes by page size and node.
fn add_placement(sums: &mut BTreeMap<(u64, u32), u64>, numa_maps: &str) -> Option<()> {
    for line in numa_maps.lines().filter(|line| line.split(' ').any(|word| word == "huge")) {
        for (node, pages) in line.split(' ').filter_map(node_count) {
            let size = line
                .split(' ')
                .find_map(|word| word.strip_prefix("kernelpagesize_kB=")?.parse::<u64>().ok()?.checked_mul(1024))?;
            let sum = sums.entry((size, node)).or_default();
            *sum = sum.checked_add(pages.checked_mul(size)?)?;
        }
    }
    Some(())
}
