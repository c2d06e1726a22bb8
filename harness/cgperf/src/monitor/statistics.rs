//! Keeps a statistics sampler in step with the workloads that the loop follows.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Monitor;
use crate::error::Result;
use crate::host::Host;
use crate::measure::Row;
use crate::observe::live::{LiveSampler, Pace};
use crate::observe::stored::StoredSampler;
use crate::observe::{Sampler, Started};
use crate::report::account::{Account, Origin, Progress};
use crate::workload::target::Subject;

/// Whose statistics are sampled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sampling {
    All(Pace),
    /// Only that of [`Monitor::sample_only`].
    OnRequest,
}

pub(super) struct Statistics {
    pub sampler: Box<dyn Sampler>,
    pub takes_all: bool,
    /// Those that have been started and not stopped, by the ids of their rows.
    sampled: BTreeMap<u64, (Arc<Subject>, Option<Progress>)>,
    /// The loop's, when its workloads were last taken in.
    turnover: Option<u64>,
}

impl Statistics {
    pub(super) fn open(host: &Host, sampling: Sampling) -> Result<Self> {
        let sampler: Box<dyn Sampler> = match sampling {
            _ if !host.has_live_counters() => Box::new(StoredSampler::load(host)?),
            Sampling::All(pace) => Box::new(LiveSampler::new(host, pace)?),
            Sampling::OnRequest => Box::new(LiveSampler::new(host, Pace::Intensive)?),
        };
        Ok(Self { sampler, takes_all: sampling != Sampling::OnRequest, sampled: BTreeMap::new(), turnover: None })
    }

    pub(super) fn start(&mut self, workload: &Started) {
        self.sampled.entry(workload.id).or_insert_with(|| {
            self.sampler.start(workload);
            (workload.subject.clone(), None)
        });
    }

    /// Starts those of the `living` that came during the interval's end. One that has also gone is listed without samples.
    pub(super) fn add_rows(&mut self, rows: &[Row], living: impl Iterator<Item = Started>) {
        let is_new = |row: &&Row| self.takes_all && !self.sampled.contains_key(&row.id);
        let new_rows: BTreeMap<u64, &Row> = rows.iter().filter(is_new).map(|row| (row.id, row)).collect();
        for workload in living.take_while(|_| !new_rows.is_empty()) {
            if let Some(row) = new_rows.get(&workload.id) {
                self.start(&Started { age: workload.age + row.elapsed(), ..workload });
            }
        }
        for row in rows {
            if self.takes_all || self.sampled.contains_key(&row.id) {
                self.sampled.insert(row.id, (row.subject.clone(), self.sampler.add_row(row)));
            }
        }
    }
}

/// Without [`Options::statistics`](super::Options), none of these knows anything.
impl Monitor {
    pub(super) fn start_sampling_new_workloads(&mut self) {
        let turnover = Some(self.engine.turnover());
        if let Some(statistics) = self.statistics.as_mut().filter(|it| it.takes_all && it.turnover != turnover) {
            statistics.turnover = turnover;
            self.engine.living().for_each(|workload| statistics.start(&workload));
        }
    }

    /// Samples the workload with this row from now on, unless it does already, and no other.
    pub(crate) fn sample_only(&mut self, id: Option<u64>) {
        let others = self.sampled().into_iter().filter(|(other, _)| Some(*other) != id);
        others.for_each(|(other, _)| self.stop_sampling(other));
        if let Some(workload) = self.engine.living().find(|workload| Some(workload.id) == id) {
            let workload = Started { origin: Origin::Preexisting, ..workload };
            self.statistics.iter_mut().for_each(|statistics| statistics.start(&workload));
        }
    }

    /// Each workload that is or was sampled, and has not been stopped, with the id of its rows.
    pub(crate) fn sampled(&self) -> Vec<(u64, Arc<Subject>)> {
        let sampled = self.statistics.iter().flat_map(|statistics| &statistics.sampled);
        sampled.map(|(&id, (subject, _))| (id, subject.clone())).collect()
    }

    /// The rows of the last interval.
    pub(crate) fn rows_with_progress(&self) -> impl Iterator<Item = (&Row, Option<Progress>)> {
        let progress = |row: &Row| self.statistics.as_ref()?.sampled.get(&row.id)?.1;
        self.engine.rows.iter().map(move |row| (row, progress(row)))
    }

    pub(crate) fn account(&mut self, id: u64) -> Account {
        let account = |it: &mut Statistics| Some(it.sampler.account(id, &it.sampled.get(&id)?.0));
        self.statistics.as_mut().and_then(account).unwrap_or_default()
    }

    pub(crate) fn stop_sampling(&mut self, id: u64) {
        if let Some(statistics) = &mut self.statistics {
            statistics.sampled.remove(&id);
            statistics.sampler.stop(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};
    use std::time::Duration;

    use super::*;
    use crate::measure::tests::{layout, row};

    /// Tells of each start, with the workload's age.
    struct Scripted(Sender<(u64, Duration)>);

    impl Sampler for Scripted {
        fn start(&mut self, workload: &Started) {
            self.0.send((workload.id, workload.age)).unwrap();
        }

        fn account(&mut self, _id: u64, _subject: &Subject) -> Account {
            Account::default()
        }
    }

    #[test]
    fn a_workload_that_is_first_seen_in_a_row_is_sampled_from_that_rows_start() {
        let (sender, starts) = channel();
        let sampler = Box::new(Scripted(sender));
        let mut statistics = Statistics { sampler, takes_all: true, sampled: BTreeMap::new(), turnover: None };
        let first = Row { id: 7, elapsed: Duration::from_millis(30), ..row(&layout("cycles"), "/a", &[], false) };
        let (subject, age, origin) = (first.subject.clone(), Duration::ZERO, Origin::Created);
        let living = Started { id: 7, cgroup_id: None, subject, age, origin, is_container_of_others: false };
        for _ in 0..2 {
            statistics.add_rows(std::slice::from_ref(&first), [living.clone()].into_iter());
        }
        assert_eq!(starts.try_iter().collect::<Vec<_>>(), [(7, first.elapsed)]);
    }
}
