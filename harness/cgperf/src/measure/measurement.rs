//! Judges an interval's totals: which counts are known, which groups are valid, and what the metrics come to.

use super::binding::{Counts, Lack};
use super::tally::{OVERFLOW, Sums};
use super::{BoundMetric, Fault, Layout, Totals};
use crate::event::{MAX_EVENTS, Scope};
use crate::note::{Code, Note};
use crate::workload::elsewhere::Elsewhere;

/// After this long on the PMU in both modes, no working counter of cycles or instructions is still at 0.
const SURELY_BUSY_NS: u128 = 10_000_000;

/// A workload's own counts are what is left when its nested workloads' are taken out. They give ratios only from this
/// share of the nested time on, since the two are read a moment apart...
const MIN_OWN_PERCENT: u128 = 1;
/// ...and from this share on, where either is an estimate.
const MIN_OWN_PERCENT_IF_SCALED: u128 = 20;

/// On a hybrid processor, a metric speaks for a workload if it covers this share of its time.
const LEAST_COVERED: f64 = 0.95;

/// A row in one word. [`Row::ended`](crate::Row::ended) and [`Row::complete`](crate::Row::complete) tell more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// Everything was counted, or scaled from a share of the time.
    Ok,
    /// Nothing in the cgroup ran.
    Idle,
    /// It ran, but its events never got a counter.
    NotCounted,
    /// Some of it is missing from the counts.
    Partial,
    /// It ended, and everything up to its end was counted. An incomplete last row has one of the two statuses above.
    Gone,
}

impl Status {
    /// The status's name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Idle => "idle",
            Self::NotCounted => "not_counted",
            Self::Partial => "partial",
            Self::Gone => "gone",
        }
    }
}

/// What one interval of one workload comes to.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Measurement {
    pub status: Status,
    pub ended: bool,
    /// One for each name among the events.
    pub counts: Vec<Option<u64>>,
    /// Bit N is set if count N comes from a valid group.
    pub valid_counts: u32,
    /// One for each of the layout's metrics.
    pub metrics: Vec<Option<f64>>,
    /// One for each of the layout's kinds of core.
    pub by_kind: Vec<KindMeasurement>,
    pub running_ratio: Option<f64>,
    /// Time on CPUs.
    pub busy_ns: Option<u64>,
    /// The work that was done for it outside its cgroup.
    pub elsewhere: Option<Box<Elsewhere>>,
    /// First why it is incomplete, then why else a value is unknown, then what holds for many rows.
    pub notes: Vec<Note>,
    /// Where the first two of those end.
    incomplete_notes: usize,
    own_notes: usize,
}

/// What the time on one kind of core comes to.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct KindMeasurement {
    pub busy_ns: Option<u64>,
    pub metrics: Vec<Option<f64>>,
}

impl Default for Measurement {
    fn default() -> Self {
        Self {
            ended: false,
            status: Status::NotCounted,
            counts: Vec::new(),
            valid_counts: 0,
            metrics: Vec::new(),
            by_kind: Vec::new(),
            running_ratio: None,
            busy_ns: None,
            elsewhere: None,
            notes: Vec::new(),
            incomplete_notes: 0,
            own_notes: 0,
        }
    }
}

/// How far one group's counts can be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trust {
    /// Nothing was counted, although something may have run.
    Unknown,
    /// Something is missing from the counts, or wrongly in them.
    Incomplete,
    /// The counts are right to within an error that would swamp their ratios.
    CountsOnly,
    Valid,
}

/// One event in one group.
#[derive(Debug, Clone, Copy)]
struct Count {
    value: Option<u64>,
    trust: Trust,
}

const UNKNOWN: Count = Count { value: None, trust: Trust::Unknown };

/// The counts of some CPUs, each with how far it can be used.
struct Judged<'a> {
    layout: &'a Layout,
    sums: &'a Sums,
    counts: [Count; MAX_EVENTS],
    /// Bit N is set if the event at place N stayed at 0 when it cannot have.
    dead: u32,
}

impl<'a> Judged<'a> {
    fn new(layout: &'a Layout, sums: &'a Sums, faults: &[Fault]) -> Self {
        let mut counts = [UNKNOWN; MAX_EVENTS];
        for (group, times) in sums.groups.iter().enumerate() {
            let has_fault = faults.iter().any(|fault| fault.invalidates(group));
            let min_own_percent = if times.nested_was_scaled || times.running < times.enabled {
                MIN_OWN_PERCENT_IF_SCALED
            } else {
                MIN_OWN_PERCENT
            };
            // A group that was never enabled counted a true 0, unless readings are missing.
            let trust = if times.running == 0 && (times.own() > 0 || has_fault) {
                continue;
            } else if has_fault || times.was_starved() {
                Trust::Incomplete
            } else if times.own() * 100 < times.nested * min_own_percent {
                Trust::CountsOnly
            } else {
                Trust::Valid
            };
            for place in layout.events.groups[group].clone() {
                if sums.counts[place].is_some() && layout.events.list[place].scope(layout.allowed).is_some() {
                    counts[place] = Count { value: sums.counts[place], trust };
                }
            }
        }
        let mut judged = Self { layout, sums, counts, dead: 0 };
        let dead = (0..layout.events.list.len()).filter(|&place| judged.is_dead(place));
        judged.dead = dead.map(|place| 1 << place).sum();
        for place in (0..layout.events.list.len()).filter(|place| judged.dead >> place & 1 == 1) {
            judged.counts[place] = UNKNOWN;
        }
        judged
    }

    /// Whether a count of 0 is a failed measurement: one of instructions without cycles or the reverse, or one from a
    /// counter that has never been seen to count.
    fn is_dead(&self, place: usize) -> bool {
        let Self { layout, counts, .. } = self;
        if counts[place].value != Some(0) || counts[place].trust == Trust::CountsOnly {
            return false;
        }
        let times = self.sums.groups[layout.events.group_of(place)];
        let counted_ns = times.running.min(times.own());
        if layout.is_silent[place] {
            return counted_ns > 0;
        }
        let Some([cycles, instructions]) = layout.cpi_inputs() else { return false };
        let sees_everything = layout.events.list[cycles].scope(layout.allowed) == Some(Scope::UserKernel);
        let (was_busy, is_positive) = (counted_ns > SURELY_BUSY_NS, |place: usize| counts[place].value > Some(0));
        // A few cycles can pass without one instruction being retired.
        (place == cycles && (is_positive(instructions) || (sees_everything && was_busy)))
            || (place == instructions && was_busy && (is_positive(cycles) || sees_everything))
    }
}

impl Counts for Judged<'_> {
    fn count(&self, place: usize) -> f64 {
        match self.counts[place] {
            Count { value: Some(value), trust: Trust::Valid } => value as f64,
            _ => f64::NAN,
        }
    }

    fn nanoseconds(&self, place: usize) -> f64 {
        self.sums.groups[self.layout.events.group_of(place)].own() as f64
    }
}

/// A metric over all CPUs. `None` if it has no inputs.
fn work_out(metric: &BoundMetric, all: &Judged<'_>, kinds: &[Judged<'_>], busy_ns: f64) -> Option<Result<f64, Lack>> {
    let is_enough = |covered_ns: f64| covered_ns >= busy_ns * LEAST_COVERED;
    if let Some(inputs) = metric.inputs.as_ref().filter(|inputs| kinds.is_empty() || is_enough(inputs.nanoseconds(all)))
    {
        return Some(inputs.value(metric.definition, all));
    }
    let (mut sum, mut weights, mut covered_ns, mut lack) = (0.0, 0.0, 0.0, None);
    for (inputs, counts) in metric.by_kind.iter().zip(kinds) {
        let Some(inputs) = inputs else { continue };
        lack = lack.or(Some(Lack::OtherCores));
        match inputs.value(metric.definition, counts) {
            _ if inputs.nanoseconds(counts) == 0.0 => {}
            Ok(value) => {
                let weight = inputs.weight(metric.definition, counts);
                (sum, weights) = (sum + value * weight, weights + weight);
                covered_ns += inputs.nanoseconds(counts);
            }
            Err(why) => lack = Some(why),
        }
    }
    if weights > 0.0 && is_enough(covered_ns) { Some(Ok(sum / weights)) } else { lack.map(Err) }
}

impl Measurement {
    /// Call it after [`Self::set`]. The counts and ratios stay, since they are right for the cgroup.
    pub(crate) fn set_work_elsewhere(&mut self, elsewhere: Option<&Elsewhere>) {
        self.elsewhere = elsewhere.cloned().map(Box::new);
        let own_cpu_s = self.busy_ns.unwrap_or(0) as f64 / 1e9;
        let Some(note) = elsewhere.and_then(|elsewhere| elsewhere.note(own_cpu_s)) else { return };
        self.notes.insert(0, note);
        self.incomplete_notes += 1;
        self.own_notes += 1;
        if matches!(self.status, Status::Ok | Status::Idle | Status::Gone) {
            self.status = Status::Partial;
        }
    }

    /// Replaces this measurement with that of `totals`, reusing its memory.
    pub(crate) fn set(&mut self, layout: &Layout, totals: &Totals, ended: bool) {
        self.notes.clear();
        for fault in &totals.faults {
            if self.notes.iter().all(|note| note.code != fault.note.code) {
                self.notes.push(fault.note.clone());
            }
        }
        let all = Judged::new(layout, &totals.all, &totals.faults);
        let kinds: Vec<Judged<'_>> =
            totals.by_kind.iter().map(|sums| Judged::new(layout, sums, &totals.faults)).collect();
        let counts = &all.counts[..layout.events.list.len()];
        self.note_what_is_missing(&all);
        // Every note so far is about something that is missing.
        self.incomplete_notes = self.notes.len();
        let is_complete = self.notes.is_empty();

        let busy_ns = totals.busy_ns();
        let is_idle = is_complete && busy_ns == 0 && counts.iter().all(|count| count.value.unwrap_or(0) == 0);
        let never_ran = totals.faults.is_empty() && totals.all.groups.iter().all(|times| times.running == 0);
        self.ended = ended;
        self.status = if ended && is_complete {
            Status::Gone
        } else if is_idle {
            Status::Idle
        } else if is_complete {
            Status::Ok
        } else if never_ran {
            Status::NotCounted
        } else {
            Status::Partial
        };
        let if_known = |busy_ns: u128| u64::try_from(busy_ns).ok().filter(|_| totals.faults.is_empty());
        self.busy_ns = if_known(busy_ns);
        let ran = totals.all.groups.iter().filter(|times| times.own() > 0);
        self.running_ratio = ran.map(|times| times.running as f64 / times.enabled as f64).reduce(f64::min);
        self.choose_counts(layout, counts);
        self.work_out_metrics(&all, &kinds, busy_ns, is_idle);
        self.by_kind.clear();
        for (kind, counts) in kinds.iter().enumerate() {
            let value = |metric: &BoundMetric| metric.by_kind[kind].as_ref()?.value(metric.definition, counts).ok();
            let metrics = layout.metrics.iter().map(value).collect();
            self.by_kind.push(KindMeasurement { busy_ns: if_known(counts.sums.busy_ns()), metrics });
        }
        self.own_notes = if is_idle { 0 } else { self.notes.len() };
        self.notes.extend_from_slice(&layout.standing_notes);
    }

    /// Empty if it is complete.
    pub(crate) fn why_incomplete(&self) -> &[Note] {
        &self.notes[..self.incomplete_notes]
    }

    /// The notes that neither its status nor the run's warnings tell already.
    pub(crate) fn own_notes(&self) -> &[Note] {
        &self.notes[..self.own_notes]
    }

    fn note_what_is_missing(&mut self, all: &Judged<'_>) {
        let events = &all.layout.events;
        for (group, times) in all.sums.groups.iter().enumerate().filter(|(_, times)| times.was_starved()) {
            let (share, events) = ((times.unscheduled * 100 / times.own()).min(100), events.group_text(group));
            let how = if times.unscheduled + times.running > times.enabled { "hardly" } else { "never" };
            let message = format!("{events} {how} got a counter on the CPUs where it spent {share}% of its time");
            self.notes.push(Note::new(Code::NotScheduled, message));
        }
        if all.sums.counts.contains(&None) {
            self.note_once(Code::CountOverflow, OVERFLOW);
        }
        for (_, event) in events.list.iter().enumerate().filter(|(place, _)| all.dead >> place & 1 == 1) {
            self.notes.push(Note::new(Code::DeadCounter, format!("{} stayed at 0 while the workload ran", event.name)));
        }
    }

    /// An event that stands in several groups is reported once, from the first of the most trusted.
    fn choose_counts(&mut self, layout: &Layout, counts: &[Count]) {
        let mut chosen = [UNKNOWN; MAX_EVENTS];
        for (place, count) in counts.iter().enumerate() {
            let best = &mut chosen[layout.events.column_of(place)];
            if count.trust > best.trust {
                let (scale, scaled) =
                    (layout.scales[place], |value| (value as f64 * layout.scales[place]).round() as u64);
                *best = Count { value: if scale == 1.0 { count.value } else { count.value.map(scaled) }, ..*count };
            }
        }
        self.counts.clear();
        self.valid_counts = 0;
        for (column, count) in chosen[..layout.events.names().len()].iter().enumerate() {
            self.counts.push(count.value);
            self.valid_counts |= u32::from(count.trust >= Trust::CountsOnly) << column;
        }
    }

    fn work_out_metrics(&mut self, all: &Judged<'_>, kinds: &[Judged<'_>], busy_ns: u128, is_idle: bool) {
        self.metrics.clear();
        for metric in &all.layout.metrics {
            let result = work_out(metric, all, kinds, busy_ns as f64);
            self.metrics.push(result.and_then(Result::ok).filter(|_| !is_idle));
            let is_own_work_small =
                |place: usize| kinds.iter().chain([all]).any(|of| of.counts[place].trust == Trust::CountsOnly);
            let (code, message) = match result {
                Some(_) if is_idle => (Code::Idle, "nothing ran"),
                Some(Err(Lack::Invalid(place))) if is_own_work_small(place) => {
                    (Code::OwnWorkTooSmall, "nearly all the work in its cgroup was that of workloads inside it")
                }
                // Where the count is invalid on all CPUs together too, the row says why already.
                Some(Err(Lack::Invalid(place))) if all.counts[place].trust == Trust::Valid => {
                    (Code::OtherCores, "too little was counted on one of the kinds of core")
                }
                Some(Err(Lack::Zero)) => (Code::ZeroCount, "a count that a metric needs is 0"),
                Some(Err(Lack::Impossible)) => (
                    Code::ImpossibleShares,
                    "the counts give shares that cannot be, as when the work changes between multiplexing slots",
                ),
                Some(Err(Lack::OtherCores)) => {
                    (Code::OtherCores, "some of its work was on a kind of core for which a metric is not counted")
                }
                _ => continue,
            };
            self.note_once(code, message);
        }
    }

    fn note_once(&mut self, code: Code, message: &str) {
        if self.notes.iter().all(|note| note.code != code) {
            self.notes.push(Note::new(code, message));
        }
    }
}
