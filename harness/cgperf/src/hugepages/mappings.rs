//! Sums the hugepages that a set of processes maps, counting a page that they share once.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{BufRead, BufReader};

use super::Hugepages;
use super::cgroups::PoolUsage;
use crate::error::{Error, ErrorKind, Result};
use crate::host::memory::kilobytes;
use crate::host::statistics::node_count;
use crate::host::{Host, process};

/// `smaps` takes about a kilobyte for each mapping.
const MAX_SMAPS_BYTES: u64 = 1 << 30;

/// Pool bytes in mappings, by page size.
#[derive(Debug, Default)]
pub(crate) struct Mapped {
    /// Pages that one process alone maps.
    private: BTreeMap<u64, u64>,
    /// For each size and mapped object, the most that any one process maps of its shared pages.
    shared: HashMap<(u64, String), u64>,
}

impl Mapped {
    /// Adds one process's `smaps`, or returns the line that is not understood.
    pub(crate) fn add(&mut self, smaps: impl Iterator<Item = String>) -> Result<(), String> {
        let (mut object, mut page_size) = (String::new(), 0);
        for line in smaps {
            let mut words = line.split_whitespace();
            let Some(key) = words.next().and_then(|word| word.strip_suffix(':')) else {
                // A mapping's first line: addresses, permissions, then offset, device and inode.
                object = words.skip(1).take(3).collect::<Vec<_>>().join(" ");
                continue;
            };
            let bytes = || process::status_field(&line, key).and_then(kilobytes).ok_or_else(|| line.clone());
            match key {
                "KernelPageSize" => page_size = bytes()?,
                "Private_Hugetlb" if bytes()? > 0 => {
                    let sum = self.private.entry(page_size).or_default();
                    *sum = sum.saturating_add(bytes()?);
                }
                "Shared_Hugetlb" if bytes()? > 0 => {
                    let most = self.shared.entry((page_size, object.clone())).or_default();
                    *most = bytes()?.max(*most);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn shared_bytes(&self, size: u64) -> u64 {
        self.shared
            .iter()
            .filter(|((page_size, _), _)| *page_size == size)
            .fold(0, |sum, (_, bytes)| sum.saturating_add(*bytes))
    }
}

/// Each pool's use by `pids`, and their transparent hugepages. `None` if the host does not show their mappings.
pub(super) fn sum(
    host: &Host,
    pids: &BTreeSet<u32>,
    hugepages: &Hugepages,
) -> Result<Option<(Vec<PoolUsage>, Option<u64>)>> {
    let mut mapped = Mapped::default();
    let mut by_node: Option<BTreeMap<(u64, u32), u64>> = Some(BTreeMap::new());
    let mut transparent = Some(0u64);
    let mut has_pages = false;
    for &pid in pids {
        let status = host.status(pid);
        if status.is_none() && host.is_live() {
            continue;
        }
        let rollup = host.read(process::file(pid, "smaps_rollup")).ok().flatten();
        let anon = rollup.and_then(|text| process::status_field(&text, "AnonHugePages").and_then(kilobytes));
        transparent = transparent.zip(anon).map(|(sum, anon)| sum.saturating_add(anon));
        // Anyone may read `status`, and it spares most processes the costly walk behind `smaps`.
        let total =
            status.as_deref().and_then(|status| process::status_field(status, "HugetlbPages")).and_then(kilobytes);
        if total == Some(0) {
            continue;
        }
        let path = process::file(pid, "smaps");
        match host.open_file(&path, MAX_SMAPS_BYTES)? {
            Some(smaps) => {
                let lines = BufReader::new(smaps)
                    .split(b'\n')
                    .map_while(std::io::Result::ok)
                    .map(|line| String::from_utf8_lossy(&line).into_owned());
                mapped
                    .add(lines)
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
            read => read?,
        };
        by_node = by_node.zip(placement).and_then(|(mut sums, text)| add_placement(&mut sums, &text).map(|()| sums));
    }
    let sizes: BTreeSet<u64> =
        hugepages.pools.iter().map(|pool| pool.size_bytes).chain(mapped.private.keys().copied()).collect();
    let pool = |size_bytes| {
        let shared = mapped.shared_bytes(size_bytes);
        // `numa_maps` does not say which pages two processes share.
        let nodes = by_node.as_ref().filter(|_| shared == 0).map(|sums| {
            sums.iter().filter(|((size, _), _)| *size == size_bytes).map(|(&(_, node), &bytes)| (node, bytes)).collect()
        });
        let usage_bytes = Some(shared.saturating_add(mapped.private.get(&size_bytes).copied().unwrap_or(0)));
        PoolUsage { size_bytes, usage_bytes, nodes, ..PoolUsage::default() }
    };
    Ok(Some((sizes.into_iter().map(pool).collect(), transparent)))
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
