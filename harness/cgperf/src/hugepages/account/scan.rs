//! Finds all that holds pool pages: mappings, open files, files in hugetlbfs mounts, and System V segments.
//!
//! Each of these is an inode of hugetlbfs, and is counted once, in however many ways it is found.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::balance::{Precision, Reservation, Share, Totals, sum};
use super::mapped::{Counter, Extent, View};
use super::processes::{PageTables, Processes, touched_bytes};
use crate::host::hugetlbfs::{self, Inode, Mount};
use crate::host::sysv::Segment;
use crate::host::{Host, process};
use crate::hugepages::mappings::{Mapping, Placement, parse_placements};
use crate::text::size;

/// What `maps` calls the file behind `MAP_ANONYMOUS | MAP_HUGETLB`.
const ANONYMOUS: &str = "/anon_hugepage (deleted)";

/// Far below the kernel's limit on a process's mappings.
const FILES_MAPPED_AT_ONCE: usize = 1024;

/// What the pages are in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Backing {
    Anonymous,
    /// A file that has no name in the mounts that are seen: a memfd, a deleted file, or one inside a container.
    Nameless(PathBuf),
    File(File),
    Segment {
        id: u64,
        uid: Option<u32>,
    },
    /// The part of a mount's `min_size` that its files have not taken.
    Mount(PathBuf),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct File {
    pub path: PathBuf,
    pub mount: PathBuf,
    pub inode: Inode,
}

/// Some pages of one pool.
#[derive(Debug, Clone)]
pub(super) struct Claim {
    pub page_size: u64,
    /// The oldest process that maps them, or else one that has their file open.
    pub pid: Option<u32>,
    pub backing: Backing,
    pub share: Share,
    /// No process uses them, for certain.
    pub is_abandoned: bool,
    device: Option<u64>,
}

#[derive(Debug, Default)]
pub(in crate::hugepages) struct Scan {
    pub(super) claims: Vec<Claim>,
    /// The processes whose mappings cannot be read.
    pub(in crate::hugepages) unreadable: BTreeSet<u32>,
    /// Why a holder may have been missed.
    pub(super) gaps: Vec<String>,
    /// The names in the mounts, whether they hold pages or not.
    pub(super) file_names: BTreeSet<PathBuf>,
}

/// Tells inodes apart. A segment's inode number is its id, which each IPC namespace gives out by itself.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    ipc_namespace: Option<Vec<u8>>,
    device: u64,
    inode: u64,
}

struct Scanner<'a> {
    host: &'a Host,
    pools: &'a BTreeMap<u64, Totals>,
    tables: PageTables<'a>,
    /// The files and segments that have no claim yet.
    files: BTreeMap<(u64, u64), File>,
    segments: BTreeMap<u64, Segment>,
    scan: Scan,
}

impl Scan {
    /// `pools` are those in use, and `page_sizes` all that the kernel has.
    pub(super) fn read(host: &Host, pools: &BTreeMap<u64, Totals>, page_sizes: &[u64]) -> Self {
        let Some(&smallest_page) = pools.keys().next() else { return Self::default() };
        let host = &host.unjournaled();
        let segments = host.tolerate(host.segments()).unwrap_or_default();
        let mut scanner = Scanner {
            host,
            pools,
            tables: PageTables::new(host),
            files: BTreeMap::new(),
            segments: segments.into_iter().map(|segment| (segment.id.into(), segment)).collect(),
            scan: Self::default(),
        };
        let mounts = host.hugetlbfs_mounts();
        scanner.list_files(&mounts);
        let processes = Processes::read(host, smallest_page);
        scanner.add_mapped(&processes);
        if host.is_live() && (!scanner.files.is_empty() || !scanner.explains_the_pools()) {
            scanner.add_open_files(&processes);
        }
        scanner.add_other_files(processes.lists_all && processes.unreadable.is_empty());
        scanner.place_abandoned_files();
        scanner.add_other_segments(page_sizes);
        scanner.add_minimum_sizes(&mounts);
        let mut scan = scanner.scan;
        scan.gaps.splice(0..0, process_gap(host, &processes));
        Self { unreadable: processes.unreadable, ..scan }
    }

    /// The used bytes of each pool that count for `pids`, with their nodes. Either is `None` if it is not known.
    pub(in crate::hugepages) fn held_by(
        &self,
        pids: &BTreeSet<u32>,
    ) -> BTreeMap<u64, (Option<u64>, Option<Placement>)> {
        let mut shares: BTreeMap<u64, Share> = BTreeMap::new();
        for claim in self.claims.iter().filter(|claim| claim.pid.is_some_and(|pid| pids.contains(&pid))) {
            shares
                .entry(claim.page_size)
                .and_modify(|sum| sum.add(&claim.share))
                .or_insert_with(|| claim.share.clone());
        }
        let figures = |share: Share| {
            let used = Some(share.used).filter(|_| share.precision != Precision::Partial);
            (used, (used.is_some() && share.unplaced() == 0).then_some(share.nodes))
        };
        shares.into_iter().map(|(page_size, share)| (page_size, figures(share))).collect()
    }
}

impl Scanner<'_> {
    fn list_files(&mut self, mounts: &[Mount]) {
        for mount in mounts.iter().filter(|mount| self.pools.contains_key(&mount.page_size)) {
            let (files, failures) = mount.files();
            self.scan.gaps.extend(failures.first().map(|error| error.cause().to_owned()));
            for (path, inode) in files {
                self.scan.file_names.insert(path.clone());
                if inode.size_bytes > 0 || inode.used_bytes > 0 {
                    self.files.entry((inode.device, inode.number)).or_insert(File {
                        path,
                        mount: mount.point.clone(),
                        inode,
                    });
                }
            }
        }
    }

    fn add(
        &mut self,
        page_size: u64,
        device: Option<u64>,
        pid: Option<u32>,
        backing: Backing,
        mut share: Share,
    ) -> &mut Claim {
        if let Some(node) = self.only_node(page_size).filter(|_| share.used > 0) {
            share.nodes = Placement::from([(node, share.used)]);
        }
        self.scan.claims.push(Claim { page_size, pid, backing, share, is_abandoned: false, device });
        self.scan.claims.last_mut().expect("one was just added")
    }

    /// The node that has all the used pages of a pool.
    fn only_node(&self, page_size: u64) -> Option<u32> {
        let nodes = self.pools.get(&page_size)?.nodes.as_ref()?;
        nodes.keys().next().copied().filter(|_| nodes.len() == 1)
    }

    fn shares(&self, page_size: u64) -> impl Iterator<Item = &Share> {
        self.scan.claims.iter().filter(move |claim| claim.page_size == page_size).map(|claim| &claim.share)
    }

    fn explains_the_pools(&self) -> bool {
        self.pools.iter().all(|(&page_size, totals)| {
            let reserved = sum(self.shares(page_size).filter_map(|share| share.reservation.known()));
            sum(self.shares(page_size).map(|share| share.used)) == totals.used && totals.reserved == Some(reserved)
        })
    }

    fn segment_extent(&self, segment: &Segment, page_size: u64) -> Extent {
        let pool_used = self.pools.get(&page_size).map_or(0, |totals| totals.used);
        let unclaimed = pool_used.saturating_sub(sum(self.shares(page_size).map(|share| share.used)));
        let used_bytes = segment.used_bytes(page_size, rustix::param::page_size() as u64, unclaimed);
        Extent { size_bytes: segment.size_bytes, used_bytes }
    }

    fn add_mapped(&mut self, processes: &Processes) {
        let mut inodes: BTreeMap<Key, Vec<View<'_>>> = BTreeMap::new();
        for mapper in &processes.mappers {
            let namespace = std::cell::LazyCell::new(|| self.host.link_target(&process::file(mapper.tid, "ns"), "ipc"));
            for mapping in &mapper.mappings {
                let ipc_namespace = is_segment(mapping).then(|| namespace.clone().unwrap_or_default());
                let key = Key { ipc_namespace, device: mapping.device, inode: mapping.inode };
                inodes.entry(key).or_default().push((mapper, mapping));
            }
        }
        // Segments sort last, and so are measured against what the others leave.
        for (key, views) in inodes {
            self.add_inode(&key, views);
        }
    }

    /// `views` are all the mappings of one inode, oldest process first.
    fn add_inode(&mut self, key: &Key, views: Vec<View<'_>>) {
        let (host, (mapper, mapping)) = (self.host, views[0]);
        let page_size = mapping.detail.page_size;
        let is_own_segment =
            key.ipc_namespace.is_some() && (!host.is_live() || host.shares_namespace(mapper.tid, "ipc"));
        let segment = is_own_segment.then(|| self.segments.remove(&key.inode)).flatten();
        let file = self.files.remove(&(key.device, key.inode));
        let behind_mapping =
            || host.is_live().then(|| host.mapped_inode(mapper.tid, mapping.address, mapping.length))?;
        let inode = file.as_ref().map(|file| file.inode).or_else(behind_mapping);
        let extent = inode.map(|Inode { size_bytes, used_bytes, .. }| Extent { size_bytes, used_bytes });
        let extent = extent.or_else(|| Some(self.segment_extent(&segment?, page_size)));
        let backing = match file {
            Some(file) => Backing::File(file),
            None if key.ipc_namespace.is_some() => Backing::Segment { id: key.inode, uid: segment.map(|it| it.uid) },
            None if mapping.name == ANONYMOUS => Backing::Anonymous,
            None => Backing::Nameless(mapping.name.clone().into()),
        };

        let is_anonymous = backing == Backing::Anonymous;
        let counter =
            Counter { host, tables: &self.tables, page_size, asks_placement: self.only_node(page_size).is_none() };
        let (shared, private): (Vec<View<'_>>, Vec<View<'_>>) = views.into_iter().partition(|(_, it)| it.is_shared);
        let in_file = counter.shared(&shared, extent, is_anonymous);
        let mut shares = counter.private(&private, in_file.used > 0, is_anonymous);
        if !shared.is_empty() || !is_anonymous {
            shares.push((shared.first().map_or(mapper.pid, |(oldest, _)| oldest.pid), in_file));
        }
        for (pid, share) in shares {
            self.add(page_size, Some(key.device), Some(pid), backing.clone(), share);
        }
    }

    fn add_open_files(&mut self, processes: &Processes) {
        let mappings = processes.mappers.iter().flat_map(|mapper| &mapper.mappings).filter(|it| !is_segment(it));
        let mut counted: BTreeSet<(u64, u64)> = mappings.map(|mapping| (mapping.device, mapping.inode)).collect();
        let page_sizes: Vec<u64> = self.pools.keys().copied().collect();
        for (pid, name, inode) in self.host.open_hugetlbfs_files(&processes.readable, &page_sizes) {
            if counted.insert((inode.device, inode.number)) {
                let backing =
                    self.files.remove(&(inode.device, inode.number)).map_or(Backing::Nameless(name), Backing::File);
                let share = unmapped(inode.size_bytes, inode.used_bytes, inode.page_size);
                self.add(inode.page_size, Some(inode.device), Some(pid), backing, share);
            }
        }
    }

    fn add_other_files(&mut self, has_seen_every_process: bool) {
        for file in std::mem::take(&mut self.files).into_values() {
            let Inode { device, page_size, size_bytes, used_bytes, .. } = file.inode;
            let share = unmapped(size_bytes, used_bytes, page_size);
            self.add(page_size, Some(device), None, Backing::File(file), share).is_abandoned = has_seen_every_process;
        }
    }

    /// Only a mapping shows the node of a page, and these files have none but ours.
    fn place_abandoned_files(&mut self) {
        let is_unplaced = |claim: &&mut Claim| claim.is_abandoned && claim.share.unplaced() > 0;
        let mut claims: Vec<&mut Claim> = self.scan.claims.iter_mut().filter(is_unplaced).collect();
        for batch in claims.chunks_mut(FILES_MAPPED_AT_ONCE) {
            let map = |claim: &&mut Claim| match &claim.backing {
                Backing::File(file) => hugetlbfs::map_whole(&self.host.absolute(&file.path), &file.inode),
                _ => None,
            };
            let mapped: Vec<_> = batch.iter().map(map).collect();
            let numa_maps = std::fs::read("/proc/self/numa_maps").unwrap_or_default();
            let mut placements = parse_placements(&String::from_utf8_lossy(&numa_maps));
            for (claim, mapping) in batch.iter_mut().zip(&mapped) {
                let placement = mapping.as_ref().and_then(|mapping| placements.remove(&(mapping.as_ptr() as u64)));
                claim.share.nodes = placement.unwrap_or_default();
            }
        }
    }

    fn add_other_segments(&mut self, page_sizes: &[u64]) {
        let smallest_page = self.pools.keys().next().copied().unwrap_or(u64::MAX);
        let mut unknown: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
        for segment in std::mem::take(&mut self.segments).into_values().filter(|it| !it.has_small_pages(smallest_page))
        {
            match self.host.segment_page_size(segment.id, page_sizes) {
                Ok(Some(page_size)) => {
                    let Extent { size_bytes, used_bytes } = self.segment_extent(&segment, page_size);
                    let backing = Backing::Segment { id: segment.id.into(), uid: Some(segment.uid) };
                    let mut share = unmapped(size_bytes, used_bytes, page_size);
                    // Even one that was made with SHM_NORESERVE is reserved whole when it is first attached.
                    if segment.was_attached {
                        share.reservation = Reservation::Expected(share.reservation.most());
                    }
                    self.add(page_size, None, None, backing, share).is_abandoned = segment.attachments == 0;
                }
                Ok(None) => {}
                Err(why) => unknown.entry(why).or_default().push(segment.id),
            }
        }
        for (why, ids) in unknown {
            self.scan.gaps.push(format!("System V segment {} may have pool pages: {why}", crate::error::listing(ids)));
        }
    }

    fn add_minimum_sizes(&mut self, mounts: &[Mount]) {
        let mut devices = BTreeSet::new();
        for mount in mounts.iter().filter(|mount| devices.insert(mount.device)) {
            let Some(minimum) = mount.min_bytes else { continue };
            let shares = || self.scan.claims.iter().filter(|it| it.device == Some(mount.device)).map(|it| &it.share);
            let taken = sum(shares().map(|share| share.used.saturating_add(share.reservation.most())));
            let reservation = match shares().all(|share| share.reservation.known().is_some()) {
                true => Reservation::Expected(minimum.saturating_sub(taken)),
                false => Reservation::AtMost(minimum.saturating_sub(taken)),
            };
            let share = Share { used: 0, precision: Precision::Exact, reservation, nodes: Placement::new() };
            self.add(mount.page_size, None, None, Backing::Mount(mount.point.clone()), share);
        }
    }
}

/// The kernel names a segment's file after its key.
fn is_segment(mapping: &Mapping) -> bool {
    let key = mapping.name.strip_prefix("/SYSV").and_then(|rest| rest.strip_suffix(" (deleted)"));
    key.is_some_and(|key| key.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// A file keeps what its mappings reserved after they have gone, and has reserved nothing if it never had any.
fn unmapped(size_bytes: u64, used: u64, page_size: u64) -> Share {
    let reservation = Reservation::AtMost(size_bytes.next_multiple_of(page_size).saturating_sub(used));
    Share { used, precision: Precision::Exact, reservation, nodes: Placement::new() }
}

fn process_gap(host: &Host, processes: &Processes) -> Option<String> {
    if !host.is_live() {
        let is_whole = processes.unreadable.is_empty() && !processes.readable.is_empty();
        let lacking = if is_whole { "hugetlbfs files" } else { "processes' mappings and hugetlbfs files" };
        return Some(format!(
            "this copy of the host lacks {lacking}; a new `cgperf capture`, as root, has the account"
        ));
    }
    if !processes.lists_all {
        return Some("/proc does not list every process; run this as root, outside any container".to_owned());
    }
    if processes.unreadable.is_empty() {
        return None;
    }
    let largest = processes.unreadable.iter().filter_map(|&pid| Some((touched_bytes(host, pid)?, pid))).max();
    let example = largest.filter(|&(bytes, _)| bytes > 0).map(|(bytes, pid)| {
        let name = host.process_stat(pid).map(|stat| stat.comm).unwrap_or_default();
        format!(", such as {name} (pid {pid}), which maps {} of pool pages", size(bytes))
    });
    let obstacle = match process::own_user() {
        0 => "the lack of CAP_SYS_PTRACE, or a security module, hides the mappings of some processes",
        _ => "it takes root to read the mappings of other users' processes",
    };
    Some(format!("{obstacle}{}", example.unwrap_or_default()))
}
