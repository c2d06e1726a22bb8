//! Adds intervals up into counters that never fall.
//!
//! An interval is added whole or not at all, so that any ratio of two counters covers the same time on both sides.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::exposition::{Exposition, Labels};
use super::koordlet::{self, Window};
use crate::event::Events;
use crate::host::cgroup::CgroupPath;
use crate::measure::Status;
use crate::monitor::Row;
use crate::workload::target::Subject;

/// How many ended cgroups keep their totals. One that returns then goes on from where it was: Prometheus notices a
/// reset only in a counter that is lower than at the last scrape, which may hold for cycles and not for instructions.
const REMEMBERED: usize = 1024;

const STATUSES: [Status; 5] = [Status::Ok, Status::Idle, Status::NotCounted, Status::Partial, Status::Gone];

struct Account {
    subject: Arc<Subject>,
    labels: Labels,
    /// In the order of the events. `None` until one has been counted.
    totals: Vec<Option<u64>>,
    counted: Duration,
    /// Whether the last interval was added.
    is_current: bool,
    running_ratio: Option<f64>,
    window: Option<Window>,
}

#[derive(Default)]
pub(super) struct Ledger {
    events: Vec<Labels>,
    cpi_places: Option<(usize, usize)>,
    keeps_windows: bool,
    /// The accounts of the last sweep, in its order.
    open: Vec<Account>,
    /// The others, each with the number of the sweep that closed it.
    closed: HashMap<Option<CgroupPath>, (u64, Account)>,
    sweeps: u64,
    /// Whether `open` is from before the counters were closed.
    is_paused: bool,
    intervals: [u64; STATUSES.len()],
}

impl Ledger {
    pub(super) fn new(keeps_windows: bool) -> Self {
        Self { keeps_windows, ..Self::default() }
    }

    pub(super) fn set_events(&mut self, events: &Events) {
        let names: Vec<Labels> = events.names().map(|name| Labels::new("event", name)).collect();
        if names != self.events {
            (self.events, self.cpi_places) = (names, events.cpi_places());
            self.open.clear();
            self.closed.clear();
        }
    }

    /// Hides every workload until the next sweep: a counter that stood still would read as a rate of 0.
    pub(super) fn pause(&mut self) {
        self.is_paused = true;
        self.open.iter_mut().for_each(|account| account.window = None);
    }

    pub(super) fn add(&mut self, rows: &[Row]) {
        self.sweeps += 1;
        self.is_paused = false;
        for (count, status) in self.intervals.iter_mut().zip(STATUSES) {
            *count += rows.iter().filter(|row| row.status() == status).count() as u64;
        }
        let living = || rows.iter().filter(|row| row.status() != Status::Gone);
        let is_same = |(account, row): (&Account, &Row)| Arc::ptr_eq(&account.subject, &row.subject);
        if self.open.len() != living().count() || !self.open.iter().zip(living()).all(is_same) {
            self.reorder(living());
        }
        for (account, row) in self.open.iter_mut().zip(living()) {
            account.add(row, self.cpi_places.filter(|_| self.keeps_windows));
        }
    }

    /// Makes `open` hold one account for each of `rows`.
    fn reorder<'a>(&mut self, rows: impl Iterator<Item = &'a Row>) {
        self.closed.extend(self.open.drain(..).map(|account| (account.subject.cgroup.clone(), (self.sweeps, account))));
        for row in rows {
            let mut account = match self.closed.remove(&row.subject.cgroup) {
                Some((_, account)) => account,
                None => Account::new(&row.subject, self.events.len()),
            };
            if account.subject != row.subject {
                account.labels = Labels::of(&row.subject);
            }
            account.subject = row.subject.clone();
            self.open.push(account);
        }
        self.closed.values_mut().for_each(|(_, account)| account.window = None);
        if self.closed.len() > 2 * REMEMBERED {
            let mut closed: Vec<_> = std::mem::take(&mut self.closed).into_iter().collect();
            closed.sort_unstable_by_key(|(_, (sweep, _))| std::cmp::Reverse(*sweep));
            self.closed.extend(closed.into_iter().take(REMEMBERED));
        }
    }

    pub(super) fn render(&self, page: &mut Exposition, koordlet_node: Option<&str>) {
        let shown = if self.is_paused { &[][..] } else { &self.open };
        page.gauge("cgperf_cpi_available", "1 if both cycles and instructions are among the events.")
            .set((!self.events.is_empty()).then_some(u8::from(self.cpi_places.is_some())));
        let mut family = page.counter("cgperf_intervals_total", "Intervals of all workloads, by status.");
        for (count, status) in self.intervals.iter().zip(STATUSES) {
            family.sample(&[&Labels::new("status", status.as_str())], Some(count));
        }

        let help =
            "Events in the intervals that were counted in full, scaled for multiplexing. Clocks count nanoseconds.";
        let mut family = page.counter("cgperf_events_total", help);
        for account in shown.iter().filter(|account| account.is_current) {
            for (event, total) in self.events.iter().zip(&account.totals) {
                family.sample(&[&account.labels, event], *total);
            }
        }
        let mut family = page.counter("cgperf_counted_seconds_total", "The time that cgperf_events_total covers.");
        for account in shown {
            family.sample(&[&account.labels], Some(account.counted.as_secs_f64()));
        }
        let help = "The share of the last interval's CPU time for which the least served group was on the PMU.";
        let mut family = page.gauge("cgperf_running_ratio", help);
        for account in shown {
            family.sample(&[&account.labels], account.running_ratio);
        }
        if let Some(node) = koordlet_node {
            let windows = shown.iter().filter_map(|account| Some((&*account.subject, account.window.as_ref()?)));
            koordlet::render(page, node, windows);
        }
    }
}

impl Account {
    fn new(subject: &Arc<Subject>, events: usize) -> Self {
        Self {
            subject: subject.clone(),
            labels: Labels::of(subject),
            totals: vec![None; events],
            counted: Duration::ZERO,
            is_current: false,
            running_ratio: None,
            window: None,
        }
    }

    /// `window_places` are those of cycles and instructions, if a window of them is wanted.
    fn add(&mut self, row: &Row, window_places: Option<(usize, usize)>) {
        self.running_ratio = row.running_ratio();
        self.is_current = matches!(row.status(), Status::Ok | Status::Idle);
        if self.is_current {
            self.counted += row.elapsed();
            for (total, count) in self.totals.iter_mut().zip(row.counts()) {
                *total = count.map(|count| total.unwrap_or(0).saturating_add(count)).or(*total);
            }
        }
        if let Some((cycles, instructions)) = window_places {
            let counts = row.counts()[cycles].zip(row.counts()[instructions]).filter(|_| self.is_current);
            self.window.get_or_insert_default().add(row.elapsed(), counts.map(Into::into));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::Measurement;
    use crate::monitor::Source;

    fn row(cgroup: &str, status: Status, counts: [u64; 2]) -> Row {
        Row {
            id: 0,
            subject: Arc::new(Subject { cgroup: CgroupPath::new(cgroup), workload: None }),
            source: Source::Replay,
            scope: "user+kernel",
            elapsed: Duration::from_secs(1),
            measurement: Measurement { status, counts: counts.map(Some).into(), ..Measurement::default() },
        }
    }

    fn ledger() -> Ledger {
        let mut ledger = Ledger::new(false);
        ledger.set_events(&Events::cpi());
        ledger
    }

    /// Cycles, instructions and counted seconds, as far as they are shown.
    fn shown(ledger: &Ledger) -> Vec<u64> {
        let mut page = Exposition::default();
        ledger.render(&mut page, None);
        let samples = page.0.lines().filter(|line| line.contains("{cgroup="));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    }

    #[test]
    fn a_doubtful_interval_adds_nothing_and_shows_no_count() {
        for status in [Status::Partial, Status::NotCounted] {
            let mut ledger = ledger();
            ledger.add(&[row("/a", Status::Ok, [30, 20])]);
            ledger.add(&[row("/a", status, [900, 1])]);
            assert_eq!(shown(&ledger), [1]);
            ledger.add(&[row("/a", Status::Idle, [0, 0])]);
            assert_eq!(shown(&ledger), [30, 20, 2]);
        }
    }

    #[test]
    fn totals_survive_a_pause_and_a_new_cgroup_of_the_same_name() {
        let mut ledger = ledger();
        ledger.add(&[row("/a", Status::Ok, [30, 20])]);
        ledger.pause();
        assert!(shown(&ledger).is_empty());
        ledger.add(&[row("/a", Status::Gone, [7, 7]), row("/a", Status::Ok, [3, 2])]);
        assert_eq!(shown(&ledger), [33, 22, 2]);
        ledger.add(&[row("/a", Status::Gone, [7, 7])]);
        assert!(shown(&ledger).is_empty());
        ledger.add(&[row("/a", Status::Ok, [3, 2])]);
        assert_eq!(shown(&ledger), [36, 24, 3]);
    }

    #[test]
    fn ended_cgroups_are_forgotten_oldest_first() {
        let mut ledger = ledger();
        for sweep in 0..100 {
            let rows: Vec<Row> = (0..100).map(|n| row(&format!("/{sweep}/{n}"), Status::Ok, [3, 2])).collect();
            ledger.add(&rows);
            assert!(ledger.closed.len() <= 2 * REMEMBERED);
        }
        ledger.add(&[row("/0/0", Status::Ok, [3, 2]), row("/95/0", Status::Ok, [3, 2])]);
        assert_eq!(shown(&ledger), [3, 2, 6, 4, 1, 2]);
    }
}
