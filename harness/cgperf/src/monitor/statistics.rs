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

    /// A workload that came and went between two wake-ups has a row, and was never started.
    pub(super) fn add_rows(&mut self, rows: &[Row]) {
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
