//! Counts the pages of one file that processes map, each page once.
//!
//! Adding up `smaps` would not do: a process lists only the pages that it has touched itself, lists them whoever else
//! maps them, and knows nothing of those that a process touched before it ended.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::balance::{Precision, Reservation, Share, add_placement, part_of, sum};
use super::processes::{Mapper, PageTables};
use crate::host::Host;
use crate::hugepages::mappings::{Detail, Mapping, Placement};

/// The most processes whose `numa_maps` are read to place the pages of one file.
const MAX_WITNESSES: usize = 8;

/// One process's mapping.
pub(super) type View<'a> = (&'a Mapper, &'a Mapping);

/// What the kernel says of a file as a whole.
#[derive(Debug, Clone, Copy)]
pub(super) struct Extent {
    pub size_bytes: u64,
    pub used_bytes: u64,
}

pub(super) struct Counter<'a> {
    pub host: &'a Host,
    pub tables: &'a PageTables<'a>,
    pub page_size: u64,
    /// Whether it is worth reading `numa_maps`, which it is not while one node has all the used pages.
    pub asks_placement: bool,
}

fn by_process<'a, 'v>(views: &'a [View<'v>]) -> impl Iterator<Item = &'a [View<'v>]> {
    views.chunk_by(|(a, _), (b, _)| a.pid == b.pid)
}

/// Those of one process's views that do not overlap in the file.
fn disjoint<'v>(views: &[View<'v>]) -> Vec<View<'v>> {
    let mut views = views.to_vec();
    views.sort_by_key(|(_, mapping)| (mapping.offset, Reverse(mapping.length)));
    views.dedup_by(|(_, later), (_, earlier)| later.offset < earlier.end_offset());
    views
}

impl Counter<'_> {
    fn detail(&self, (mapper, mapping): View<'_>) -> Detail {
        mapper.detail(self.host, mapping).unwrap_or_default()
    }

    /// The pages in the file itself, from its shared `views`, oldest process first.
    pub(super) fn shared(&self, views: &[View<'_>], extent: Option<Extent>, is_anonymous: bool) -> Share {
        let mapped_size = views.iter().map(|(_, mapping)| mapping.end_offset()).max().unwrap_or(0);
        let size = extent.map_or(mapped_size, |extent| extent.size_bytes.next_multiple_of(self.page_size));
        let (used, precision) = match extent {
            Some(extent) => (extent.used_bytes, Precision::Exact),
            None if self.host.is_live() => self.in_page_tables(views, size),
            None => self.in_copied_smaps(views),
        };
        // A shared mapping reserves its range of the file, and the reservation stays with the file.
        let length = |views: &Vec<View<'_>>| sum(views.iter().map(|(_, mapping)| mapping.length));
        let widest = by_process(views).map(disjoint).min_by_key(|views| Reverse(length(views))).unwrap_or_default();
        let reserving = widest.iter().filter(|&&view| !self.detail(view).is_unreserved);
        let reserved_range = sum(reserving.map(|(_, mapping)| mapping.length));
        let untouched = size.saturating_sub(used);
        let reservation = match reserved_range {
            0 if is_anonymous => Reservation::Expected(0),
            range if range >= size && precision == Precision::Exact => Reservation::Expected(untouched),
            _ => Reservation::AtMost(untouched),
        };
        Share { used, precision, reservation, nodes: self.place_shared(views, used) }
    }

    fn in_page_tables(&self, views: &[View<'_>], size: u64) -> (u64, Precision) {
        let mut present: HashSet<u64> = HashSet::new();
        let bytes = |present: &HashSet<u64>| present.len() as u64 * self.page_size;
        for &(mapper, mapping) in views.iter().filter(|(mapper, _)| mapper.touched_bytes(self.host) != Some(0)) {
            let Some(pages) = self.tables.pages(mapper, mapping, |offset| !present.contains(&offset)) else {
                return (bytes(&present), Precision::Partial);
            };
            present.extend(pages.iter().map(|page| page.offset));
            if bytes(&present) == size {
                return (size, Precision::Exact);
            }
        }
        (bytes(&present), Precision::MappedOnly)
    }

    /// A copy has no page tables. It is trusted where one process has all that any has.
    fn in_copied_smaps(&self, views: &[View<'_>]) -> (u64, Precision) {
        let mappings = || views.iter().map(|&(_, mapping)| mapping);
        let Some(largest) = mappings().max_by_key(|mapping| mapping.detail.touched()) else {
            return (0, Precision::MappedOnly);
        };
        let is_full = largest.detail.touched() == largest.length;
        let is_inside = |other: &Mapping| largest.offset <= other.offset && other.end_offset() <= largest.end_offset();
        let agrees = |other: &Mapping| (other.offset, other.detail.shared) == (largest.offset, largest.detail.shared);
        let precision = if is_full && mappings().all(is_inside) {
            Precision::Exact
        } else if mappings().all(agrees) && mappings().filter(|mapping| mapping.detail.private > 0).count() <= 1 {
            Precision::MappedOnly
        } else {
            Precision::Partial
        };
        (largest.detail.touched(), precision)
    }

    /// Each process proves that a node has at least as many of the file's pages as it maps there.
    fn place_shared(&self, views: &[View<'_>], used: u64) -> Placement {
        let mut proved = Placement::new();
        if !self.asks_placement || used == 0 {
            return proved;
        }
        let mut witnesses: Vec<&[View<'_>]> = by_process(views).collect();
        witnesses.sort_by_key(|views| Reverse(views[0].0.touched_bytes(self.host)));
        for views in witnesses.into_iter().take(MAX_WITNESSES) {
            for (node, bytes) in self.placement(&disjoint(views)) {
                let most = proved.entry(node).or_default();
                *most = bytes.max(*most);
            }
            if proved.values().sum::<u64>() >= used {
                break;
            }
        }
        proved
    }

    fn placement(&self, views: &[View<'_>]) -> Placement {
        let mut nodes = Placement::new();
        for &(mapper, mapping) in views.iter().filter(|_| self.asks_placement) {
            add_placement(&mut nodes, mapper.placement(self.host, mapping).unwrap_or(&Placement::new()));
        }
        nodes
    }

    /// The private copies of each process, from the private `views`, oldest process first. A page that a child has not
    /// yet copied counts for the oldest process that has it.
    pub(super) fn private(&self, views: &[View<'_>], file_has_pages: bool, is_anonymous: bool) -> Vec<(u32, Share)> {
        let processes: Vec<&[View<'_>]> = by_process(views).collect();
        let lookups = sum(views.iter().map(|(_, mapping)| 1 + mapping.length / self.page_size));
        let may_overlap = processes.len() > 1 || file_has_pages;
        let counted = (may_overlap && self.tables.can_afford(lookups)).then(|| self.copies_in_page_tables(&processes));
        let counted = counted.flatten().unwrap_or_else(|| self.copies_in_smaps(&processes, file_has_pages));

        let addresses: HashSet<(u32, u64)> = views.iter().map(|(mapper, it)| (mapper.pid, it.address)).collect();
        let share = |(place, (views, copies)): (usize, (&&[View<'_>], Copies))| {
            let (mapper, mapping) = views[0];
            // A private reservation belongs to the process that made the mapping. A child inherits none of it.
            let parent_has_it = mapper.parent.is_some_and(|parent| addresses.contains(&(parent, mapping.address)));
            let is_inherited = mapper.is_forked && (parent_has_it || (is_anonymous && place > 0));
            let length = sum(views.iter().map(|(_, mapping)| mapping.length));
            let untouched = length.saturating_sub(copies.present);
            let reservation = if is_inherited || self.detail(views[0]).is_unreserved {
                Reservation::Expected(0)
            } else if mapper.is_forked || copies.precision == Precision::Partial {
                Reservation::AtMost(untouched)
            } else {
                Reservation::Expected(untouched)
            };
            let nodes = if copies.own > 0 { part_of(&self.placement(views), copies.own) } else { Placement::new() };
            (mapper.pid, Share { used: copies.own, precision: copies.precision, reservation, nodes })
        };
        processes.iter().zip(counted).enumerate().map(share).collect()
    }

    fn copies_in_page_tables(&self, processes: &[&[View<'_>]]) -> Option<Vec<Copies>> {
        let mut seen = HashSet::new();
        let mut count = |views: &[View<'_>]| {
            let mut copies = Copies { own: 0, present: 0, precision: Precision::Exact };
            for &(mapper, mapping) in views {
                for page in self.tables.pages(mapper, mapping, |_| true)?.iter().filter(|page| !page.is_in_file) {
                    copies.present += self.page_size;
                    let is_told_apart = page.frame.is_some() || page.is_exclusive;
                    if (page.frame.is_none() && page.is_exclusive) || seen.insert((page.offset, page.frame)) {
                        copies.own += self.page_size;
                    } else if !is_told_apart {
                        copies.precision = Precision::MappedOnly;
                    }
                }
            }
            Some(copies)
        };
        processes.iter().map(|views| count(views)).collect()
    }

    fn copies_in_smaps(&self, processes: &[&[View<'_>]], file_has_pages: bool) -> Vec<Copies> {
        let mut most_shared: u64 = 0;
        let mut count = |views: &[View<'_>]| {
            let total = |bytes: fn(Detail) -> u64| sum(views.iter().map(|&view| bytes(self.detail(view))));
            let (private, shared) = (total(|detail| detail.private), total(|detail| detail.shared));
            if file_has_pages {
                // `smaps` does not tell the file's pages from copies of them.
                return Copies { own: 0, present: 0, precision: Precision::Partial };
            }
            let precision = if shared > 0 && most_shared > 0 { Precision::MappedOnly } else { Precision::Exact };
            let own = private.saturating_add(shared.saturating_sub(most_shared));
            most_shared = most_shared.max(shared);
            Copies { own, present: private.saturating_add(shared), precision }
        };
        processes.iter().map(|views| count(views)).collect()
    }
}

/// The bytes of private pages in one process's mappings of a file.
struct Copies {
    /// Those that no older process has.
    own: u64,
    present: u64,
    precision: Precision,
}
