//! Rows: the results that the library returns and that every output shows.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::metric::CPI;
use super::{Layout, Measurement, Status};
use crate::host::cgroup::CgroupPath;
use crate::note::Note;
use crate::workload::Workload;
use crate::workload::target::Subject;

/// Where a row's readings come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// perf_event groups on the cgroup.
    Perf,
    /// perf_event groups on each CPU, credited by BPF.
    Bpf,
    /// perf_event groups on the workload's threads.
    Process,
    /// A recording.
    Replay,
}

impl Source {
    /// The source's name in JSON.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Perf => "perf",
            Self::Bpf => "bpf",
            Self::Process => "process",
            Self::Replay => "replay",
        }
    }
}

/// One target's result for one interval.
#[derive(Debug, Clone)]
pub struct Row {
    /// The same for as long as the target lives. A cgroup that is made again under its old name gets a new one.
    pub(crate) id: u64,
    pub(crate) subject: Arc<Subject>,
    pub(crate) parent: Option<CgroupPath>,
    pub(crate) source: Source,
    pub(crate) layout: Arc<Layout>,
    pub(crate) elapsed: Duration,
    /// `None` if nothing happened to it at all.
    pub(crate) measurement: Option<Box<Measurement>>,
}

impl Row {
    pub(crate) fn measurement(&self) -> &Measurement {
        self.measurement.as_deref().unwrap_or(&self.layout.idle)
    }

    /// The cgroup that was counted; `None` for a workload that has none.
    pub fn cgroup(&self) -> Option<&CgroupPath> {
        self.subject.cgroup.as_ref()
    }

    /// The workload, if the cgroup is one's.
    pub fn workload(&self) -> Option<&Workload> {
        self.subject.workload.as_ref()
    }

    /// The cgroup of the nearest other row that holds this one.
    ///
    /// Under [`Selection::All`](crate::Selection::All) that row leaves this one's work out. A named target includes it.
    pub(crate) fn parent(&self) -> Option<&CgroupPath> {
        self.parent.as_ref()
    }

    /// Where the readings came from.
    pub(crate) fn source(&self) -> Source {
        self.source
    }

    /// The processor modes that were counted: `user+kernel`, `user`, `kernel` or `mixed`.
    pub fn scope(&self) -> &'static str {
        self.layout.scope
    }

    /// How long it was counted for: the interval, or less if the workload began or ended in it.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// The row in one word.
    pub fn status(&self) -> Status {
        self.measurement().status
    }

    /// Whether the workload ended in this interval, which makes this its last row.
    pub fn ended(&self) -> bool {
        self.measurement().ended
    }

    /// Whether nothing that it did in the interval is known to be missing from the counts, or wrongly in them.
    pub fn complete(&self) -> bool {
        self.measurement().why_incomplete().is_empty()
    }

    /// The time on CPUs, if the row is complete.
    pub(crate) fn cpu_s(&self) -> Option<f64> {
        self.measurement().busy_ns.filter(|_| self.complete()).map(|busy_ns| busy_ns as f64 / 1e9)
    }

    /// Why the row is incomplete, or why a value in it is unknown.
    pub fn notes(&self) -> &[Note] {
        &self.measurement().notes
    }

    /// Scaled counts in the order of [`Events::names`](crate::Events::names); `None` where unknown.
    pub fn counts(&self) -> &[Option<u64>] {
        &self.measurement().counts
    }

    /// The share of its enabled time for which the least served group was on the PMU.
    pub fn running_ratio(&self) -> Option<f64> {
        self.measurement().running_ratio
    }

    /// Each metric by name, such as `cpi` or `cache-misses/ki`. It has a value if its own events were validly counted.
    pub fn metrics(&self) -> impl Iterator<Item = (&str, Option<f64>)> {
        let names = self.layout.metrics.iter().map(|metric| metric.name.as_str());
        names.zip(self.measurement().metrics.iter().copied())
    }

    /// For each metric, the count or the nanoseconds that it is a ratio to.
    pub(crate) fn metric_bases(&self) -> impl Iterator<Item = Option<f64>> {
        self.layout.metrics.iter().map(|metric| {
            let inputs =
                metric.inputs.iter().chain(metric.by_kind.iter().flatten().filter(|_| metric.inputs.is_none()));
            let places = inputs.filter_map(|inputs| inputs.base(metric.definition));
            let columns: BTreeSet<usize> = places.map(|place| self.layout.events.column_of(place)).collect();
            if columns.is_empty() {
                return self.measurement().busy_ns.map(|busy_ns| busy_ns as f64);
            }
            columns.into_iter().map(|column| Some(self.counts()[column]? as f64)).sum()
        })
    }

    /// Cycles per instruction, if both were validly counted.
    pub fn cpi(&self) -> Option<f64> {
        self.measurement().metrics[self.layout.metric(CPI)?]
    }

    /// How many CPUs it kept busy, on average.
    pub fn cpus(&self) -> Option<f64> {
        self.cpus_of(self.measurement().busy_ns)
    }

    pub(crate) fn cpus_of(&self, busy_ns: Option<u64>) -> Option<f64> {
        let busy = Duration::from_nanos(busy_ns?);
        (!self.elapsed.is_zero()).then(|| busy.div_duration_f64(self.elapsed))
    }
}

/// The rows of one interval.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Sweep<'a> {
    /// The end of the interval, in seconds of Unix time.
    pub time_s: f64,
    /// One for each target, gone ones included once.
    pub rows: &'a [Row],
    /// From the start of counting to the end of the interval.
    pub(crate) since_start: Duration,
    /// The length of the interval.
    pub(crate) length: Duration,
}
