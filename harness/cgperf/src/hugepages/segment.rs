//! How much of one shared segment or hugetlbfs file a set of processes has touched.
//!
//! `smaps` cannot say. Each process lists only the pages that it has touched itself, and a page under a shared page table
//! is "private" to every process that uses the table. So the pages are told apart by their place in the file.

use std::collections::HashSet;
use std::os::unix::fs::FileExt;

use crate::host::{Host, process};

const PAGEMAP_ENTRY_BYTES: u64 = 8;
const PAGEMAP_PRESENT: u64 = 1 << 63;

/// One process's mapping of the segment. All sizes are bytes.
#[derive(Debug, Clone, Default)]
pub(super) struct View {
    pub pid: u32,
    pub address: u64,
    /// Its place in the file.
    pub offset: u64,
    pub length: u64,
    pub private: u64,
    pub shared: u64,
}

impl View {
    fn touched(&self) -> u64 {
        self.private.saturating_add(self.shared)
    }

    fn covers(&self, other: &Self) -> bool {
        let end = |view: &Self| view.offset.saturating_add(view.length);
        self.touched() == self.length && self.offset <= other.offset && end(self) >= end(other)
    }
}

/// The bytes that any of `views` has touched, or `None` if that cannot be told in `lookups_left` looks at a page table.
pub(super) fn touched(host: &Host, views: &[View], page_size: u64, lookups_left: &mut u64) -> Option<u64> {
    let largest = views.iter().max_by_key(|view| view.touched())?;
    if views.len() == 1 || views.iter().all(|view| largest.covers(view)) {
        return Some(largest.touched());
    }
    if host.is_live() {
        return from_page_tables(host, views, page_size, lookups_left);
    }
    // A dump has no page tables. It is trusted where all share the same amount, and only one has more.
    let agrees = |view: &View| (view.offset, view.shared) == (largest.offset, largest.shared);
    let with_private_pages = views.iter().filter(|view| view.private > 0).count();
    (views.iter().all(agrees) && with_private_pages <= 1).then(|| largest.touched())
}

fn from_page_tables(host: &Host, views: &[View], page_size: u64, lookups_left: &mut u64) -> Option<u64> {
    let small_page = rustix::param::page_size() as u64;
    let mut present: HashSet<u64> = HashSet::new();
    for view in views {
        let Some(pagemap) = host.open_file(&process::file(view.pid, "pagemap"), u64::MAX).ok()? else { continue };
        for page in 0..view.length.checked_div(page_size)? {
            let place = view.offset / page_size + page;
            if present.contains(&place) {
                continue;
            }
            *lookups_left = lookups_left.checked_sub(1)?;
            let mut entry = [0; PAGEMAP_ENTRY_BYTES as usize];
            let address = view.address + page * page_size;
            // Nothing is read from a process that has ended.
            if pagemap.read_exact_at(&mut entry, address / small_page * PAGEMAP_ENTRY_BYTES).is_err() {
                break;
            }
            if u64::from_ne_bytes(entry) & PAGEMAP_PRESENT != 0 {
                present.insert(place);
            }
        }
    }
    Some(present.len() as u64 * page_size)
}
