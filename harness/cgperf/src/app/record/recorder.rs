//! Decides when to count, look and save, within a budget of CPU time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::saver::Saver;
use super::subject::Recorded;
use crate::error::Result;
use crate::monitor::{Living, Monitor};
use crate::observe::life::Surroundings;
use crate::observe::own_cpu_time;

/// Regular looks wait while the recorder has used more than this share of a CPU. It may save up so much, and owe so
/// much after a burst of births.
const BUDGET: f64 = 0.0006;
const MOST_CREDIT_S: f64 = 0.1;
const MOST_DEBT_S: f64 = 0.01;
/// The pause between two readings of the counters is this many times what one costs, within these bounds.
const SWEEP_THRIFT: u32 = 5000;
const SHORTEST_SWEEP: Duration = Duration::from_secs(1);
const LONGEST_SWEEP: Duration = Duration::from_secs(60);

pub(super) struct Recorder<'a> {
    monitor: Monitor,
    around: Surroundings,
    hostname: String,
    saver: &'a Saver,
    /// By the id of their rows.
    recorded: HashMap<u64, Recorded>,
    count: u64,
    /// The monitor's, when its workloads were last taken in.
    turnover: u64,
    last_sweep: Instant,
    next_sweep: Instant,
    budget: Budget,
}

struct Budget {
    credit_s: f64,
    settled: (Instant, Duration),
}

impl Budget {
    /// When there will be credit for a look.
    fn next_credit(&mut self) -> Instant {
        let (now, used) = (Instant::now(), own_cpu_time());
        let (then, used_then) = std::mem::replace(&mut self.settled, (now, used));
        let earned_s = (now - then).as_secs_f64() * BUDGET;
        self.credit_s =
            ((self.credit_s + earned_s).min(MOST_CREDIT_S) - (used - used_then).as_secs_f64()).max(-MOST_DEBT_S);
        now + Duration::from_secs_f64((-self.credit_s).max(0.0) / BUDGET)
    }
}

impl<'a> Recorder<'a> {
    pub(super) fn new(monitor: Monitor, around: Surroundings, hostname: String, saver: &'a Saver) -> Self {
        let now = Instant::now();
        let mut recorder = Self {
            monitor,
            around,
            hostname,
            saver,
            recorded: HashMap::new(),
            count: 0,
            turnover: 0,
            last_sweep: now,
            next_sweep: now + SHORTEST_SWEEP,
            budget: Budget { credit_s: MOST_CREDIT_S, settled: (now, own_cpu_time()) },
        };
        recorder.take_in_births();
        recorder
    }

    /// Sleeps until something is due, and does it.
    pub(super) fn step(&mut self) -> Result<()> {
        let credit = self.budget.next_credit();
        let next = self.recorded.iter().filter_map(|(&id, recorded)| Some((recorded.next_look(credit)?, id))).min();
        let due = next.map_or(self.next_sweep, |((due, _), _)| due.min(self.next_sweep));
        self.monitor.wait(Some(due), self.around.fd())?;

        for id in self.around.alarms() {
            self.recorded.get_mut(&id).into_iter().for_each(|recorded| recorded.look_in_haste(&self.around));
        }
        if self.turnover != self.monitor.turnover() {
            self.take_in_births();
        }
        if let Some((_, id)) = next.filter(|((due, _), _)| *due <= Instant::now()) {
            self.recorded.get_mut(&id).into_iter().for_each(|recorded| recorded.look(&self.around));
        }
        // A job that fails at once must still get its owner.
        for (&id, recorded) in &mut self.recorded {
            if recorded.has_just_begun_work() {
                self.monitor.look_up_name(id);
            }
        }
        if self.next_sweep <= Instant::now() {
            self.sweep();
            self.save(Recorded::is_due);
            self.take_in_births();
        }
        Ok(())
    }

    /// Saves what is known of the workloads that still run.
    pub(super) fn finish(mut self) {
        self.sweep();
        self.save(|_| true);
    }

    fn take_in_births(&mut self) {
        self.turnover = self.monitor.turnover();
        let (mut living, count_before) = (0, self.count);
        for Living { id, subject, age, is_newborn } in self.monitor.living() {
            living += 1;
            let recorded = self.recorded.entry(id).or_insert_with(|| {
                self.count += 1;
                Recorded::new(self.count, subject, age)
            });
            recorded.watch(&self.around, id, is_newborn);
        }
        // One that has ended should not wait long for its last row, nor a new one for its first.
        if living < self.recorded.len() || self.count > count_before {
            self.next_sweep = self.next_sweep.min(self.last_sweep + SHORTEST_SWEEP);
        }
    }

    fn sweep(&mut self) {
        let before = own_cpu_time();
        let rows = self.monitor.sweep().map(|sweep| sweep.rows).unwrap_or_default();
        for row in rows {
            let recorded = self.recorded.entry(row.id).or_insert_with(|| {
                self.count += 1;
                Recorded::new(self.count, &row.subject, row.elapsed())
            });
            recorded.add(row);
        }
        let pause = ((own_cpu_time() - before) * SWEEP_THRIFT).clamp(SHORTEST_SWEEP, LONGEST_SWEEP);
        // A young workload's timeline needs short steps.
        let youngest = self.recorded.values().filter_map(Recorded::age).min().unwrap_or(Duration::MAX);
        self.last_sweep = Instant::now();
        self.next_sweep = self.last_sweep + pause.min(youngest / 4).max(SHORTEST_SWEEP);
    }

    /// Saves the reports of all that have ended, and of those others that are `wanted`.
    fn save(&mut self, wanted: impl Fn(&Recorded) -> bool) {
        for recorded in self.recorded.values_mut().filter(|recorded| recorded.has_ended || wanted(recorded)) {
            recorded.save(&self.around, &self.hostname, self.saver);
        }
        self.recorded.retain(|_, recorded| !recorded.has_ended);
    }
}
