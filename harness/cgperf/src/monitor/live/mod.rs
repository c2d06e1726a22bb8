//! Live counting: takes each target through its baseline, its intervals and its end.

mod start;
mod upkeep;

use std::sync::Arc;
use std::time::Instant;

use super::backend::{Backend, Counters};
use super::follow::Follower;
use super::{Row, Source, Sweep, unix_time_s};
use crate::counter::recording::write::Tape;
use crate::counter::threads::ThreadCounters;
use crate::counter::{Reading, Slot};
use crate::event::{Events, Scope};
use crate::host::Host;
use crate::host::hierarchy::Hierarchy;
use crate::measure::{Layout, Status, Tally};
use crate::workload::target::Subject;

enum Feed {
    /// A cgroup, with the inode that tells it from a successor. It has no slot while it cannot be opened.
    Cgroup {
        inode: u64,
        slot: Option<Slot>,
    },
    Threads(Box<ThreadCounters>),
    /// Its last readings are taken, and its last row is still to come.
    Ended(Instant),
}

struct Entry {
    feed: Feed,
    layout: Arc<Layout>,
    tally: Tally,
    /// When its interval began.
    since: Instant,
}

pub(super) struct Live {
    host: Host,
    pub events: Events,
    layout: Arc<Layout>,
    backend: Backend,
    /// These three are `None` where only processes are followed; `counters` also while they cannot be reopened.
    hierarchy: Option<Hierarchy>,
    follower: Option<Follower>,
    counters: Option<Counters>,
    /// Each entry's row is at the same place in `rows`.
    entries: Vec<Entry>,
    rows: Vec<Row>,
    next_id: u64,
    started: Instant,
    schedule: upkeep::Schedule,
    pub tape: Option<Tape>,
}

impl Live {
    pub(super) fn sweep(&mut self) -> Option<Sweep<'_>> {
        self.drop_reported_ends();
        if self.entries.is_empty() && self.is_finished() {
            return None;
        }
        let time_s = unix_time_s();
        let now = self.read(0..self.entries.len());
        self.check_cpus();
        self.follow_host();
        let mut reported = 0;
        for (entry, row) in self.entries.iter_mut().zip(&mut self.rows) {
            // Those that have just been found come last, and have no interval yet.
            if entry.since > now {
                break;
            }
            if let Feed::Threads(threads) = &mut entry.feed
                && threads.misses_processes(&self.host)
            {
                entry.tally.mark_incomplete();
            }
            let end = if let Feed::Ended(end) = entry.feed { Some(end) } else { None };
            entry.tally.close(&entry.layout, end.is_some(), &mut row.measurement);
            row.elapsed = end.unwrap_or(now) - entry.since;
            entry.since = now;
            reported += 1;
        }
        Some(Sweep { time_s, rows: &self.rows[..reported] })
    }

    fn drop_reported_ends(&mut self) {
        if self.rows.iter().any(|row| row.status() == Status::Gone) {
            let mut rows = self.rows.iter();
            self.entries.retain(|_| rows.next().is_some_and(|row| row.status() != Status::Gone));
            self.rows.retain(|row| row.status() != Status::Gone);
            self.entries.shrink_to(2 * self.entries.len());
            self.rows.shrink_to(2 * self.rows.len());
        }
    }

    /// Takes one round of readings for the entries at `places`, and returns its time.
    fn read(&mut self, places: impl IntoIterator<Item = usize>) -> Instant {
        let is_whole = self.counters.as_mut().is_none_or(|counters| counters.inner.flush());
        let now = Instant::now();
        let t_ns = self.t_ns(now);
        for at in (0..self.entries.len()).take_while(|_| !is_whole) {
            if matches!(self.entries[at].feed, Feed::Cgroup { .. }) && self.entries[at].tally.has_baseline() {
                self.mark_incomplete(at, t_ns, "BPF missed switches between cgroups");
            }
        }
        for at in places {
            let Entry { feed, layout, tally, .. } = &mut self.entries[at];
            let mut tape = self.tape.as_mut().zip(self.rows[at].cgroup());
            let mut sink = |reading: Reading<'_>| {
                tally.observe(layout, reading);
                if let Some((tape, cgroup)) = &mut tape {
                    tape.reading(t_ns, cgroup, reading);
                }
            };
            match (&*feed, &self.counters) {
                (Feed::Cgroup { slot: Some(slot), .. }, Some(counters)) => counters.inner.read(*slot, &mut sink),
                (Feed::Cgroup { .. }, _) => {
                    self.mark_incomplete(at, t_ns, "the cgroup could not be opened");
                    continue;
                }
                (Feed::Threads(threads), _) => threads.read(&mut sink),
                (Feed::Ended(_), _) => continue,
            }
            tally.end_round();
        }
        now
    }

    fn mark_incomplete(&mut self, at: usize, t_ns: u64, why: &str) {
        self.entries[at].tally.mark_incomplete();
        if let Some((tape, cgroup)) = self.tape.as_mut().zip(self.rows[at].cgroup()) {
            tape.error(t_ns, cgroup, why);
        }
    }

    fn t_ns(&self, at: Instant) -> u64 {
        (at - self.started).as_nanos() as u64
    }

    /// Adds an entry. It needs a baseline before its first sweep.
    fn push(&mut self, subject: Subject, feed: Feed) {
        let (source, allowed, layout) = match &feed {
            Feed::Threads(threads) => {
                (Source::Process, threads.scope, Arc::new(Layout::new(&self.events, threads.scope)))
            }
            _ => (
                self.counters.as_ref().map_or(Source::Perf, |counters| counters.source),
                Scope::UserKernel,
                self.layout.clone(),
            ),
        };
        self.rows.push(Row::new(self.next_id, subject, source, self.events.scope_name(allowed)));
        self.entries.push(Entry { feed, tally: Tally::new(&layout), layout, since: Instant::now() });
        self.next_id += 1;
    }

    /// Begins the first interval of every entry from `first` on.
    fn take_baselines(&mut self, first: usize) {
        if first < self.entries.len() {
            let now = self.read(first..self.entries.len());
            self.entries[first..].iter_mut().for_each(|entry| entry.since = now);
        }
    }

    /// Takes the last readings of the entries at `places`, and frees their counters.
    fn end(&mut self, places: &[usize]) {
        if places.is_empty() {
            return;
        }
        let now = self.read(places.iter().copied());
        let t_ns = self.t_ns(now);
        for &at in places {
            let feed = std::mem::replace(&mut self.entries[at].feed, Feed::Ended(now));
            if let (Feed::Cgroup { slot: Some(slot), .. }, Some(counters)) = (feed, &mut self.counters) {
                counters.release(slot);
            }
            if let Some((tape, cgroup)) = self.tape.as_mut().zip(self.rows[at].cgroup()) {
                tape.gone(t_ns, cgroup);
            }
        }
    }
}
