//! The workloads that are being counted.
//!
//! An entry keeps its slot until the end of the interval in which it ended, so a slot that is noted during an interval
//! is good until then. Whatever refers to an entry for longer holds a [`Handle`].

use std::collections::HashMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use slab::Slab;

use crate::counter::Slot;
use crate::host::cgroup::CgroupPath;
use crate::measure::{Sample, Tally};
use crate::monitor::roster::{Admission, Listing};
use crate::report::account::Origin;
use crate::workload::target::Subject;

/// Rows that have no cgroup's id are numbered from here, far above any of those.
const FIRST_OTHER_ID: u64 = 1 << 63;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// Its counters are still to be opened. `is_covered` if they have counted it from its birth all the same.
    Newborn {
        is_covered: bool,
    },
    /// Its counters failed to open.
    Failed,
    CountedByCgroup,
    CountedByProcesses,
    /// Its last counts are read, and its last row is still to come.
    Ended,
}

/// Refers to one entry, and never to a later user of its slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Handle {
    serial: u64,
    slot: Slot,
}

pub(super) struct Entry {
    serial: u64,
    pub id: u64,
    pub subject: Arc<Subject>,
    rank: usize,
    pub listing: Listing,
    pub state: State,
    pub follows_processes: bool,
    pub origin: Origin,
    /// The nearest entry whose cgroup holds this one's.
    pub parent: Option<(Handle, CgroupPath)>,
    /// When its interval began.
    pub since: Duration,
    /// When its counters were last read, if that was not with all the others.
    pub read_at: Option<Duration>,
    /// When it was removed.
    pub end: Option<Duration>,
    /// Only while something happens to it, so that idle workloads take no memory for counts.
    pub tally: Option<Box<Tally>>,
    pub was_reported: bool,
}

impl Entry {
    pub(super) fn cgroup_id(&self) -> Option<u64> {
        (self.id < FIRST_OTHER_ID).then_some(self.id)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.tally.as_ref().is_none_or(|tally| tally.is_empty())
    }

    fn is_living_and_shown(&self) -> bool {
        self.end.is_none() && self.listing == Listing::Shown
    }
}

#[derive(Default)]
pub(super) struct Entries {
    slab: Slab<Entry>,
    /// The living entries.
    by_id: HashMap<u64, Slot>,
    by_path: HashMap<CgroupPath, Slot>,
    /// Every slot, in the order of the rows unless `is_unsorted`.
    order: Vec<Slot>,
    is_unsorted: bool,
    living_and_shown: usize,
    next_serial: u64,
}

impl Entries {
    pub(super) fn insert(&mut self, id: Option<u64>, admission: Admission, state: State, since: Duration) -> Slot {
        let Admission { subject, rank, listing } = admission;
        let (serial, slot) = (self.next_serial, self.slab.vacant_key());
        self.next_serial += 1;
        let holder = subject.cgroup.as_ref().and_then(|cgroup| self.holder_of(cgroup));
        let parent = holder.and_then(|holder| Some((self.handle(holder), self[holder].subject.cgroup.clone()?)));
        let follows_processes = state == State::CountedByProcesses;
        if let Some(id) = id {
            self.by_id.insert(id, slot);
        }
        if let Some(cgroup) = subject.cgroup.clone().filter(|_| id.is_some() || follows_processes) {
            self.by_path.insert(cgroup, slot);
        }
        self.living_and_shown += usize::from(listing == Listing::Shown);
        self.order.push(slot);
        self.is_unsorted = true;
        self.slab.insert(Entry {
            serial,
            id: id.unwrap_or(FIRST_OTHER_ID + serial),
            subject: Arc::new(subject),
            rank,
            listing,
            state,
            follows_processes,
            origin: if listing == Listing::OnceActive { Origin::Unknown } else { Origin::Created },
            parent,
            since,
            read_at: None,
            end: None,
            tally: None,
            was_reported: false,
        })
    }

    pub(super) fn add(&mut self, slot: Slot, sample: Sample<'_>) {
        let entry = &mut self.slab[slot];
        match sample {
            Sample::ReadAt(time) => entry.read_at = Some(time),
            sample => entry.tally.get_or_insert_default().add(sample),
        }
    }

    /// Notes that an entry's cgroup or processes are gone. Its last counts may still be to come.
    pub(super) fn mark_removed(&mut self, slot: Slot, at: Duration) {
        let entry = &mut self.slab[slot];
        if entry.end.is_some() {
            return;
        }
        self.living_and_shown -= usize::from(entry.is_living_and_shown());
        entry.end = Some(at);
        self.by_id.remove(&entry.id);
        if let Some(cgroup) = entry.subject.cgroup.as_ref().filter(|cgroup| self.by_path.get(cgroup) == Some(&slot)) {
            self.by_path.remove(cgroup);
        }
    }

    /// Notes that no more counts will come.
    pub(super) fn end(&mut self, slot: Slot, at: Duration) {
        self.mark_removed(slot, at);
        self.slab[slot].state = State::Ended;
    }

    /// Gives an entry rows from now on. `rank` replaces its own.
    pub(super) fn show(&mut self, slot: Slot, rank: Option<usize>) {
        let entry = &mut self.slab[slot];
        self.living_and_shown += usize::from(entry.end.is_none() && entry.listing != Listing::Shown);
        entry.listing = Listing::Shown;
        if let Some(rank) = rank {
            (entry.rank, self.is_unsorted) = (rank, true);
        }
    }

    /// Keeps an entry that has ended from getting a last row.
    pub(super) fn hide(&mut self, slot: Slot) {
        debug_assert_eq!(self.slab[slot].state, State::Ended);
        self.slab[slot].listing = Listing::Never;
    }

    /// Every slot, in the order of the rows. Give it back with [`Self::drop_ended`].
    pub(super) fn take_order(&mut self) -> Vec<Slot> {
        let mut order = std::mem::take(&mut self.order);
        if std::mem::take(&mut self.is_unsorted) {
            // Nearly all of it is sorted already, which this sort makes use of.
            order.sort_by_key(|&slot| {
                let entry = &self.slab[slot];
                (entry.rank, &entry.subject.cgroup, entry.serial)
            });
        }
        order
    }

    pub(super) fn drop_ended(&mut self, mut order: Vec<Slot>, any_ended: bool) {
        if any_ended {
            order.retain(|&slot| self.slab[slot].state != State::Ended);
            self.slab.retain(|_, entry| entry.state != State::Ended);
        }
        self.order = order;
    }

    /// Also for a row that has no cgroup.
    pub(super) fn slot_of_row(&self, id: u64) -> Option<Slot> {
        self.with_id(id).or_else(|| self.slab.iter().find(|(_, entry)| entry.id == id).map(|(slot, _)| slot))
    }

    pub(super) fn with_id(&self, id: u64) -> Option<Slot> {
        self.by_id.get(&id).copied()
    }

    /// The living entry whose cgroup is the nearest ancestor of `cgroup`.
    pub(super) fn holder_of(&self, cgroup: &CgroupPath) -> Option<Slot> {
        let mut ancestors = std::iter::successors(cgroup.parent(), CgroupPath::parent);
        ancestors.find_map(|ancestor| {
            self.by_path.get(&ancestor).copied().filter(|&slot| self.slab[slot].listing != Listing::OnceClaimed)
        })
    }

    /// As [`Self::holder_of`], but also one that no target has claimed yet.
    pub(super) fn nearest_above(&self, cgroup: &CgroupPath) -> Option<Slot> {
        std::iter::successors(cgroup.parent(), CgroupPath::parent).find_map(|above| self.by_path.get(&above).copied())
    }

    pub(super) fn handle(&self, slot: Slot) -> Handle {
        Handle { serial: self.slab[slot].serial, slot }
    }

    pub(super) fn resolve(&self, Handle { serial, slot }: Handle) -> Option<Slot> {
        self.slab.get(slot).is_some_and(|entry| entry.serial == serial).then_some(slot)
    }

    /// The number of cgroups that need counters.
    pub(super) fn living_cgroups(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn living_and_shown(&self) -> usize {
        self.living_and_shown
    }

    pub(super) fn living(&self) -> impl Iterator<Item = &Entry> {
        self.slab.iter().map(|(_, entry)| entry).filter(|entry| entry.is_living_and_shown())
    }

    /// How many entries have begun, and how many of them have ended.
    pub(super) fn turnover(&self) -> u64 {
        2 * self.next_serial - self.living_and_shown as u64
    }

    pub(super) fn any_shown(&self) -> bool {
        self.slab.iter().any(|(_, entry)| entry.listing == Listing::Shown)
    }

    pub(super) fn awaiting_activity(&self) -> Vec<Slot> {
        self.slab.iter().filter(|(_, entry)| entry.listing == Listing::OnceActive).map(|(slot, _)| slot).collect()
    }

    pub(super) fn slots_in(&self, state: State) -> Vec<Slot> {
        self.slab.iter().filter(|(_, entry)| entry.state == state).map(|(slot, _)| slot).collect()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.slab.iter_mut().map(|(_, entry)| entry)
    }
}

impl Index<Slot> for Entries {
    type Output = Entry;

    fn index(&self, slot: Slot) -> &Entry {
        &self.slab[slot]
    }
}

impl IndexMut<Slot> for Entries {
    fn index_mut(&mut self, slot: Slot) -> &mut Entry {
        &mut self.slab[slot]
    }
}
