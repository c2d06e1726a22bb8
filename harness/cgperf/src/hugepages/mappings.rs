//! A process's mappings, as `maps`, `smaps` and `numa_maps` describe them.

use std::collections::{BTreeMap, HashMap};

use crate::host::memory::kilobytes;
use crate::host::statistics::node_count;

/// Bytes by NUMA node.
pub(crate) type Placement = BTreeMap<u32, u64>;

/// One mapping of a file. All sizes are bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Mapping {
    pub address: u64,
    pub length: u64,
    /// Its place in the file.
    pub offset: u64,
    pub is_shared: bool,
    pub device: u64,
    pub inode: u64,
    pub name: String,
    /// What `smaps` adds to `maps`.
    pub detail: Detail,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Detail {
    pub page_size: u64,
    /// Pool pages that no other process maps. A page under a shared page table counts here in every process.
    pub private: u64,
    pub shared: u64,
    has_hugetlb_flag: bool,
    /// It was made with `MAP_NORESERVE`.
    pub is_unreserved: bool,
}

impl Detail {
    pub(crate) fn touched(&self) -> u64 {
        self.private.saturating_add(self.shared)
    }

    pub(crate) fn is_hugetlb(&self) -> bool {
        self.page_size > 0 && (self.has_hugetlb_flag || self.touched() > 0)
    }
}

impl Mapping {
    /// From a line of addresses, permissions, offset, device, inode and name.
    fn new(line: &str) -> Option<Self> {
        let hex = |text: &str| u64::from_str_radix(text, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let (permissions, offset, (major, minor)) = (fields.next()?, fields.next()?, fields.next()?.split_once(':')?);
        let address = hex(start)?;
        Some(Self {
            address,
            length: hex(end)?.checked_sub(address)?,
            offset: hex(offset)?,
            is_shared: permissions.ends_with('s'),
            device: rustix::fs::makedev(hex(major)?.try_into().ok()?, hex(minor)?.try_into().ok()?),
            inode: fields.next()?.parse().ok()?,
            name: fields.next().unwrap_or_default().trim().to_owned(),
            detail: Detail::default(),
        })
    }

    pub(crate) fn end_offset(&self) -> u64 {
        self.offset.saturating_add(self.length)
    }
}

/// The mappings in `maps` or `smaps`, or the line that is not understood.
pub(crate) fn parse<'a>(lines: impl Iterator<Item = &'a str>) -> Result<Vec<Mapping>, &'a str> {
    let mut mappings: Vec<Mapping> = Vec::new();
    for line in lines {
        let Some((key, value)) = line.split_once(':').filter(|(key, _)| !key.contains(' ')) else {
            mappings.extend(Mapping::new(line));
            continue;
        };
        let Some(Mapping { detail, .. }) = mappings.last_mut() else { continue };
        let bytes = || kilobytes(value.trim()).filter(|&bytes| bytes < super::MAX_BYTES).ok_or(line);
        match key {
            "KernelPageSize" => detail.page_size = bytes()?,
            "Private_Hugetlb" => detail.private = bytes()?,
            "Shared_Hugetlb" => detail.shared = bytes()?,
            "VmFlags" => {
                detail.has_hugetlb_flag = value.split_whitespace().any(|flag| flag == "ht");
                detail.is_unreserved = value.split_whitespace().any(|flag| flag == "nr");
            }
            _ => {}
        }
    }
    Ok(mappings)
}

/// Where the pages of each hugetlb mapping in `numa_maps` are, by its address.
pub(crate) fn parse_placements(numa_maps: &str) -> HashMap<u64, Placement> {
    let placement = |line: &str| {
        let words = || line.split(' ');
        let address = u64::from_str_radix(words().next()?, 16).ok()?;
        let page_size = words().find_map(|word| word.strip_prefix("kernelpagesize_kB=")?.parse::<u64>().ok())?;
        let bytes = |pages: u64| pages.checked_mul(page_size)?.checked_mul(1024).filter(|&it| it < super::MAX_BYTES);
        let nodes = words().filter_map(node_count).map(|(node, pages)| Some((node, bytes(pages)?)));
        Some((address, nodes.collect::<Option<Placement>>()?))
    };
    numa_maps.lines().filter(|line| line.split(' ').any(|word| word == "huge")).filter_map(placement).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reservation_is_hugetlb_and_device_memory_with_large_pages_is_not() {
        let smaps = "40000000-40400000 rw-p 00200000 00:0f 7      /a: b (deleted)\nKernelPageSize: 2048 kB\nVmFlags: rd ht nr\n\
                     50000000-50400000 rw-s 00000000 00:05 9 /dev/dax0.0\nKernelPageSize: 2048 kB\nVmFlags: rd hg\n";
        let [reserved, dax] = parse(smaps.lines()).unwrap().try_into().unwrap();
        assert_eq!((reserved.name.as_str(), reserved.end_offset(), reserved.inode), ("/a: b (deleted)", 6 << 20, 7));
        assert!(reserved.detail.is_hugetlb() && reserved.detail.is_unreserved && !reserved.is_shared);
        assert!(!dax.detail.is_hugetlb() && dax.is_shared);
        assert_eq!(parse(["0-1 rw-p 0 0:0 0", "Shared_Hugetlb: lots"].into_iter()), Err("Shared_Hugetlb: lots"));
    }
}
