//! Finds the processes that map pool pages.
//!
//! `maps` costs little, and is read of every process. `smaps` and `numa_maps` walk all of a process's page tables, so
//! they are read only on demand, and once.

use std::cell::{Cell, OnceCell};
use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::os::unix::fs::FileExt;

use crate::error::{Error, ErrorKind, Result};
use crate::host::memory::kilobytes;
use crate::host::{Host, process};
use crate::hugepages::mappings::{self, Detail, Mapping, Placement};

/// `smaps` takes about a kilobyte for each mapping.
const MAX_SMAPS_BYTES: u64 = 1 << 30;
/// The most reads of a page table entry for one account. Each takes about a microsecond.
const MAX_LOOKUPS: u64 = 1_000_000;

// Flags in `stat`.
const PF_FORKNOEXEC: u32 = 0x40;
const PF_KTHREAD: u32 = 0x20_0000;
/// The parent of the kernel's threads.
const KTHREADD: u32 = 2;

/// A process with hugetlb mappings.
#[derive(Debug)]
pub(super) struct Mapper {
    pub pid: u32,
    /// A thread that shows its memory, which a main thread that has ended does not.
    pub tid: u32,
    pub parent: Option<u32>,
    /// It has run no program since it was forked, so its mappings may be its parent's.
    pub is_forked: bool,
    started: u64,
    /// Of their details, only the page size is sure to be filled in.
    pub mappings: Vec<Mapping>,
    details: OnceCell<HashMap<u64, Detail>>,
    placements: OnceCell<HashMap<u64, Placement>>,
    touched: OnceCell<Option<u64>>,
}

#[derive(Debug, Default)]
pub(super) struct Processes {
    /// Oldest first.
    pub mappers: Vec<Mapper>,
    pub readable: Vec<u32>,
    /// Those whose mappings cannot be read.
    pub unreadable: BTreeSet<u32>,
    /// Whether `/proc` lists every process: there is no `hidepid`, and no PID namespace above ours.
    pub lists_all: bool,
}

impl Processes {
    /// `smallest_page` is the smallest size of a pool that is in use.
    pub(super) fn read(host: &Host, smallest_page: u64) -> Self {
        let lists_all = host.process_stat(KTHREADD).is_some_and(|stat| stat.flags & PF_KTHREAD != 0);
        let mut processes = Self { lists_all, ..Self::default() };
        let mut page_sizes = HashMap::new();
        for pid in host.pids() {
            let found = if host.is_live() {
                running_mapper(host, pid, smallest_page, &mut page_sizes)
            } else {
                copied_mapper(host, pid)
            };
            match found {
                Ok(mapper) => {
                    processes.readable.push(pid);
                    processes.mappers.extend(mapper);
                }
                Err(error) => {
                    if !matches!(error.kind(), ErrorKind::Denied | ErrorKind::NotFound) {
                        host.tolerate::<()>(Err(error));
                    }
                    processes.unreadable.insert(pid);
                }
            }
        }
        processes.mappers.sort_by_key(|mapper| (mapper.started, mapper.pid));
        processes
    }
}

/// `page_sizes` remembers for each device the size of its pages, or `None` if it is no hugetlbfs.
fn running_mapper(
    host: &Host,
    pid: u32,
    smallest_page: u64,
    page_sizes: &mut HashMap<u64, Option<u64>>,
) -> Result<Option<Mapper>> {
    let (mut tid, mut text) = (pid, read_text(host, pid, "maps")?.unwrap_or_default());
    if text.is_empty() {
        let mut others = host.threads(pid)?.into_iter().filter(|&tid| tid != pid);
        while text.is_empty()
            && let Some(other) = others.next()
        {
            (tid, text) = (other, read_text(host, other, "maps")?.unwrap_or_default());
        }
    }
    // hugetlbfs has no block device, so its major number is 0. Memory without a file has the device 00:00.
    let lines = text.lines().filter(|line| line.contains(" 00:") && !line.contains(" 00:00 "));
    let mut candidates = mappings::parse(lines).unwrap_or_default();
    candidates.retain(|it| it.address.is_multiple_of(smallest_page) && it.length.is_multiple_of(smallest_page));
    if candidates.is_empty() {
        return Ok(None);
    }
    let mut mapper = Mapper::new(host, pid, tid);
    for mut mapping in candidates {
        if !page_sizes.contains_key(&mapping.device)
            && let Some(detail) = mapper.detail(host, &mapping)
        {
            page_sizes.insert(mapping.device, detail.is_hugetlb().then_some(detail.page_size));
        }
        if let Some(&Some(page_size)) = page_sizes.get(&mapping.device) {
            mapping.detail.page_size = page_size;
            mapper.mappings.push(mapping);
        }
    }
    Ok(Some(mapper).filter(|mapper| !mapper.mappings.is_empty()))
}

fn copied_mapper(host: &Host, pid: u32) -> Result<Option<Mapper>> {
    let mappings = read_smaps(host, pid)?.ok_or_else(|| Error::not_found("the root has no smaps"))?;
    let mappings: Vec<Mapping> = mappings.into_iter().filter(|mapping| mapping.detail.is_hugetlb()).collect();
    Ok((!mappings.is_empty()).then(|| Mapper { mappings, ..Mapper::new(host, pid, pid) }))
}

fn read_smaps(host: &Host, pid: u32) -> Result<Option<Vec<Mapping>>> {
    let malformed = |line| Error::malformed(host.shown(process::file(pid, "smaps")).display(), "a size in kB", line);
    let text = read_text(host, pid, "smaps")?;
    text.as_deref().map(|text| mappings::parse(text.lines()).map_err(malformed)).transpose()
}

fn read_text(host: &Host, pid: u32, name: &str) -> Result<Option<String>> {
    let Some(file) = host.open_file(&process::file(pid, name), MAX_SMAPS_BYTES)? else { return Ok(None) };
    let mut bytes = Vec::with_capacity(8192);
    // A read fails when the process ends.
    let is_whole = file.take(MAX_SMAPS_BYTES).read_to_end(&mut bytes).is_ok();
    Ok(is_whole.then(|| String::from_utf8_lossy(&bytes).into_owned()))
}

/// The pool pages in a process's page tables, which anyone may read.
pub(in crate::hugepages) fn touched_bytes(host: &Host, pid: u32) -> Option<u64> {
    process::status_field(&host.status(pid)?, "HugetlbPages").and_then(kilobytes)
}

impl Mapper {
    fn new(host: &Host, pid: u32, tid: u32) -> Self {
        let stat = host.process_stat(pid);
        Self {
            pid,
            tid,
            parent: stat.as_ref().map(|stat| stat.ppid.unsigned_abs()),
            is_forked: stat.as_ref().is_none_or(|stat| stat.flags & PF_FORKNOEXEC != 0),
            started: stat.map_or(0, |stat| stat.starttime),
            mappings: Vec::new(),
            details: OnceCell::new(),
            placements: OnceCell::new(),
            touched: OnceCell::new(),
        }
    }

    /// `None` if the mapping has gone.
    pub(super) fn detail(&self, host: &Host, mapping: &Mapping) -> Option<Detail> {
        if !host.is_live() {
            return Some(mapping.detail);
        }
        let read = || host.known(read_smaps(host, self.tid)).into_iter().flatten().map(|it| (it.address, it.detail));
        self.details.get_or_init(|| read().collect()).get(&mapping.address).copied()
    }

    pub(super) fn placement(&self, host: &Host, mapping: &Mapping) -> Option<&Placement> {
        let read =
            || mappings::parse_placements(&host.known(read_text(host, self.tid, "numa_maps")).unwrap_or_default());
        self.placements.get_or_init(read).get(&mapping.address)
    }

    pub(super) fn touched_bytes(&self, host: &Host) -> Option<u64> {
        *self.touched.get_or_init(|| touched_bytes(host, self.tid))
    }
}

/// A page that is present in a process's page table.
#[derive(Debug, Clone, Copy)]
pub(super) struct Page {
    /// Its place in the file.
    pub offset: u64,
    /// Its physical page number, which only root is told.
    pub frame: Option<u64>,
    /// It is the file's own page, and no private copy.
    pub is_in_file: bool,
    /// No other process maps it.
    pub is_exclusive: bool,
}

/// Reads `pagemap`, within a budget.
pub(super) struct PageTables<'a> {
    host: &'a Host,
    lookups_left: Cell<u64>,
}

impl<'a> PageTables<'a> {
    pub(super) fn new(host: &'a Host) -> Self {
        Self { host, lookups_left: Cell::new(if host.is_live() { MAX_LOOKUPS } else { 0 }) }
    }

    pub(super) fn can_afford(&self, lookups: u64) -> bool {
        lookups <= self.lookups_left.get()
    }

    /// The present pages of a mapping, among those whose offset `is_wanted`. `None` past the budget.
    pub(super) fn pages(
        &self,
        mapper: &Mapper,
        mapping: &Mapping,
        is_wanted: impl Fn(u64) -> bool,
    ) -> Option<Vec<Page>> {
        const PRESENT: u64 = 1 << 63;
        const FILE: u64 = 1 << 61;
        const EXCLUSIVE: u64 = 1 << 56;
        const FRAME: u64 = (1 << 55) - 1;
        let (small_page, page_size) = (rustix::param::page_size() as u64, mapping.detail.page_size);
        self.lookups_left.set(self.lookups_left.get().checked_sub(1)?);
        let mut pages = Vec::new();
        let Some(pagemap) = self.host.open_file(&process::file(mapper.tid, "pagemap"), u64::MAX).ok()? else {
            return Some(pages);
        };
        for start in (0..mapping.length / page_size).map(|page| page * page_size) {
            let offset = mapping.offset + start;
            if !is_wanted(offset) {
                continue;
            }
            self.lookups_left.set(self.lookups_left.get().checked_sub(1)?);
            let mut entry = [0; size_of::<u64>()];
            // Nothing is read from a process that has ended.
            if pagemap.read_exact_at(&mut entry, (mapping.address + start) / small_page * 8).is_err() {
                break;
            }
            let entry = u64::from_ne_bytes(entry);
            if entry & PRESENT != 0 {
                let frame = Some(entry & FRAME).filter(|&frame| frame != 0);
                pages.push(Page { offset, frame, is_in_file: entry & FILE != 0, is_exclusive: entry & EXCLUSIVE != 0 });
            }
        }
        Some(pages)
    }
}
