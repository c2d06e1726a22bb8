//! Adds each workload's rows up, and decides when to read the counters and when to save.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::recorded::Recorded;
use super::saver::Saver;
use crate::error::Result;
use crate::host::unix_time_s;
use crate::monitor::{Monitor, Wake};
use crate::observe::pacing::own_cpu_time;
use crate::report::account::Origin;
use crate::report::lifetime::Totals;
use crate::workload::target::Subject;

/// An interval is this many times as long as reading it takes, within these bounds.
const INTERVAL_PER_COST: u32 = 5000;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Recorder<'a> {
    monitor: Monitor,
    hostname: String,
    saver: &'a Saver,
    workloads: Workloads,
    interval_start: Instant,
    interval_end: Instant,
}

#[derive(Default)]
struct Workloads {
    /// By the id of their rows.
    by_id: HashMap<u64, Recorded>,
    count: u64,
}

impl Workloads {
    /// `age` is how long a new one has run.
    fn get_or_add(&mut self, id: u64, subject: &Arc<Subject>, age: Duration, origin: Origin) -> &mut Recorded {
        self.by_id.entry(id).or_insert_with(|| {
            self.count += 1;
            Recorded::new(self.count, Totals::new(subject, unix_time_s() - age.as_secs_f64(), origin))
        })
    }
}

impl<'a> Recorder<'a> {
    pub(super) fn new(monitor: Monitor, hostname: String, saver: &'a Saver) -> Self {
        let (workloads, now) = (Workloads::default(), Instant::now());
        let mut recorder =
            Self { monitor, hostname, saver, workloads, interval_start: now, interval_end: now + SHORTEST_INTERVAL };
        recorder.take_in_workloads();
        recorder
    }

    /// Sleeps until something is due or `interrupt` is readable, and does what is due.
    pub(super) fn step(&mut self, interrupt: BorrowedFd<'_>) -> Result<()> {
        if self.monitor.wait(Some(self.interval_end), interrupt)? == Wake::Deadline {
            self.end_interval();
            self.save(Recorded::is_due);
        }
        self.take_in_workloads();
        Ok(())
    }

    /// Saves what is known of the workloads that still run.
    pub(super) fn finish(mut self) {
        self.end_interval();
        self.save(|_| true);
    }

    fn take_in_workloads(&mut self) {
        let (mut living, count_before) = (0, self.workloads.count);
        for workload in self.monitor.living() {
            living += 1;
            self.workloads.get_or_add(workload.id, &workload.subject, workload.age, workload.origin);
        }
        // One that has ended should not wait long for its last row, nor a new one for its first.
        if living < self.workloads.by_id.len() || self.workloads.count > count_before {
            self.interval_end = self.interval_end.min(self.interval_start + SHORTEST_INTERVAL);
        }
    }

    fn end_interval(&mut self) {
        let before = own_cpu_time();
        self.monitor.sweep();
        for (row, progress) in self.monitor.rows_with_progress() {
            let recorded = self.workloads.get_or_add(row.id, &row.subject, row.elapsed(), Origin::Created);
            recorded.totals.add(row, progress);
        }
        let length = ((own_cpu_time() - before) * INTERVAL_PER_COST).min(LONGEST_INTERVAL);
        // A young workload's timeline needs short steps.
        let from_start = self.workloads.by_id.values().map(|it| &it.totals).filter(|totals| totals.is_from_start());
        let youngest = from_start.map(|totals| totals.elapsed).min().unwrap_or(Duration::MAX);
        self.interval_start = Instant::now();
        self.interval_end = self.interval_start + length.min(youngest / 4).max(SHORTEST_INTERVAL);
    }

    /// Saves the reports of all that have ended, and of those others that are `wanted`.
    fn save(&mut self, wanted: impl Fn(&Recorded) -> bool) {
        self.workloads.by_id.retain(|&id, recorded| {
            if recorded.totals.has_ended || wanted(recorded) {
                recorded.save(self.monitor.account(id), &self.hostname, self.saver);
            }
            if recorded.totals.has_ended {
                self.monitor.stop_sampling(id);
            }
            !recorded.totals.has_ended
        });
    }
}
