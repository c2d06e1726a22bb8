//! Pure arithmetic: from cumulative readings to scaled counts, a status and CPI.

use crate::event::{Events, Scope};

/// One group's state in one lane: a CPU, or a thread where threads are followed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Reading<'a> {
    pub lane: u32,
    pub group: usize,
    /// Time enabled, time running, then each event's value. `None` if the read failed.
    pub words: Option<&'a [u64]>,
}

/// The words of a reading that come before its values.
pub(crate) const TIMES: usize = 2;

/// A row is partial when CPUs that never counted hold more than this share of its enabled time.
const MAX_UNCOUNTED_PERCENT: u128 = 1;

/// After this long on the PMU in both modes, no working counter of cycles or instructions is still at 0.
const SURELY_BUSY_NS: u128 = 10_000_000;

/// How far a row can be trusted.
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
    /// It ended. The counts are those up to its end.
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

/// What one interval comes to.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Measurement {
    pub status: Status,
    pub counts: Vec<Option<u64>>,
    pub running_ratio: Option<f64>,
    pub cpi: Option<f64>,
    /// Time on CPUs: a cgroup's events are only enabled while it runs.
    pub busy_ns: Option<u64>,
}

impl Default for Measurement {
    fn default() -> Self {
        Self { status: Status::NotCounted, counts: Vec::new(), running_ratio: None, cpi: None, busy_ns: None }
    }
}

/// What the arithmetic needs to know about the events, worked out once.
#[derive(Debug, Clone)]
pub(crate) struct Layout {
    groups: Vec<std::ops::Range<usize>>,
    /// Whether each event can fire in the scope being counted.
    available: Vec<bool>,
    /// The places of cycles and instructions.
    cpi: Option<(usize, usize)>,
    cpi_sees_everything: bool,
}

impl Layout {
    pub(crate) fn new(events: &Events, allowed: Scope) -> Self {
        let cpi = events.cpi_places();
        Self {
            groups: events.groups.clone(),
            available: events.list.iter().map(|event| event.scope(allowed).is_some()).collect(),
            cpi,
            cpi_sees_everything: cpi
                .is_some_and(|(cycles, _)| events.list[cycles].scope(allowed) == Some(Scope::UserKernel)),
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct GroupSums {
    enabled: u128,
    running: u128,
    /// Enabled time in lanes where the group never ran.
    uncounted: u128,
    /// Whether any lane gave a difference.
    read: bool,
}

#[derive(Debug, Clone, Copy)]
struct Cell {
    lane: u32,
    group: u8,
    /// Whether `last` holds a reading.
    known: bool,
    /// Whether that reading is no sound start for a difference: it is from an earlier round, or had no time.
    stale: bool,
    /// Whether this round has read it.
    seen: bool,
    /// Its place in `last`.
    start: u32,
}

/// Turns one target's rounds of readings into measurements. The first round is the baseline, and says which lanes to expect.
#[derive(Debug, Clone)]
pub(crate) struct Tally {
    cells: Vec<Cell>,
    last: Vec<u64>,
    /// Where the next reading's cell is likely to be.
    cursor: usize,
    has_baseline: bool,
    groups: Vec<GroupSums>,
    /// `None` once a sum has overflowed.
    scaled: Vec<Option<u64>>,
    incomplete: bool,
}

impl Tally {
    pub(crate) fn new(layout: &Layout) -> Self {
        Self {
            cells: Vec::new(),
            last: Vec::new(),
            cursor: 0,
            has_baseline: false,
            groups: vec![GroupSums::default(); layout.groups.len()],
            scaled: vec![Some(0); layout.available.len()],
            incomplete: false,
        }
    }

    /// Scales the difference from the lane's last reading by the lane's own times, and adds it to the interval.
    pub(crate) fn observe(&mut self, layout: &Layout, reading: Reading<'_>) {
        let events = layout.groups[reading.group].clone();
        let at = self.find_cell(reading, TIMES + events.len());
        let cell = &mut self.cells[at];
        cell.seen = true;
        let Some(now) = reading.words else {
            cell.stale = true;
            self.incomplete = true;
            return;
        };
        let last = &mut self.last[cell.start as usize..][..now.len()];
        // Counts without time mean that the kernel has not started the cgroup's clock, which will then jump.
        let is_untimed = now[0] == last[0] && now[TIMES..] > last[TIMES..];
        if cell.known && now.iter().zip(&*last).all(|(now, last)| now >= last) {
            let sums = &mut self.groups[reading.group];
            let (enabled, running) = (now[0] - last[0], now[1] - last[1]);
            let running = running.min(enabled);
            sums.read = true;
            sums.enabled += u128::from(enabled);
            sums.running += u128::from(running);
            if running == 0 && enabled > 0 {
                sums.uncounted += u128::from(enabled);
            } else {
                for (sum, (now, last)) in self.scaled[events].iter_mut().zip(now.iter().zip(&*last).skip(TIMES)) {
                    *sum =
                        sum.zip(scale(now - last, enabled, running)).and_then(|(sum, scaled)| sum.checked_add(scaled));
                    self.incomplete |= sum.is_none();
                }
            }
            // A difference that spans several rounds belongs to none of them alone.
            self.incomplete |= cell.stale || is_untimed;
        } else {
            // A counter that is new, or that ran backwards, starts over from here.
            self.incomplete |= self.has_baseline;
        }
        last.copy_from_slice(now);
        (cell.known, cell.stale) = (true, is_untimed);
    }

    fn find_cell(&mut self, Reading { lane, group, .. }: Reading<'_>, words: usize) -> usize {
        let key = (lane, group as u8);
        let is_next = self.cells.get(self.cursor).is_some_and(|cell| (cell.lane, cell.group) == key);
        let found = if is_next {
            Ok(self.cursor)
        } else {
            self.cells.binary_search_by_key(&key, |cell| (cell.lane, cell.group))
        };
        let at = found.unwrap_or_else(|at| {
            self.cells.insert(
                at,
                Cell { lane, group: key.1, known: false, stale: false, seen: false, start: self.last.len() as u32 },
            );
            self.last.resize(self.last.len() + words, 0);
            at
        });
        self.cursor = at + 1;
        at
    }

    /// Ends a round of readings. An expected lane that was not read makes the interval partial.
    pub(crate) fn end_round(&mut self) {
        for cell in &mut self.cells {
            let missed = !std::mem::take(&mut cell.seen);
            cell.stale |= missed;
            self.incomplete |= missed;
        }
        self.cursor = 0;
        self.has_baseline = true;
    }

    /// Makes the next round a baseline, for when the counters have been replaced. The interval's sums stay.
    pub(crate) fn forget_counters(&mut self) {
        self.cells.clear();
        self.last.clear();
        self.has_baseline = false;
    }

    pub(crate) fn mark_incomplete(&mut self) {
        self.incomplete = true;
    }

    pub(crate) fn has_baseline(&self) -> bool {
        self.has_baseline
    }

    pub(crate) fn is_incomplete(&self) -> bool {
        self.incomplete
    }

    /// Ends the interval, writing its result into `out` without allocating.
    pub(crate) fn close(&mut self, layout: &Layout, gone: bool, out: &mut Measurement) {
        let enabled = self.groups.iter().map(|group| group.enabled).max().unwrap_or(0);
        let complete = !self.incomplete && self.groups.iter().any(|group| group.read);
        out.counts.clear();
        for (sums, events) in self.groups.iter().zip(&layout.groups) {
            // A group that was never enabled counted a true 0, unless readings are missing.
            let known = sums.running > 0 || (sums.enabled == 0 && sums.read && complete);
            out.counts.extend(events.clone().map(|at| self.scaled[at].filter(|_| known && layout.available[at])));
        }
        let broken = self.withhold_dead_counters(layout, &mut out.counts);
        let uncounted = self
            .groups
            .iter()
            .any(|group| !group.read || group.uncounted * 100 > group.enabled * MAX_UNCOUNTED_PERCENT);
        out.status = match () {
            () if gone => Status::Gone,
            () if !complete => Status::Partial,
            () if enabled == 0 => Status::Idle,
            () if self.groups.iter().all(|group| group.running == 0) => Status::NotCounted,
            () if uncounted || broken => Status::Partial,
            () => Status::Ok,
        };
        let ratios = self
            .groups
            .iter()
            .filter(|group| group.enabled > 0)
            .map(|group| group.running as f64 / group.enabled as f64);
        out.running_ratio = ratios.reduce(f64::min);
        out.busy_ns = u64::try_from(enabled).ok().filter(|_| complete);
        out.cpi = layout.cpi.filter(|_| out.status == Status::Ok).and_then(|(cycles, instructions)| {
            let nonzero = |at: usize| out.counts[at].filter(|&count| count > 0);
            Some(nonzero(cycles)? as f64 / nonzero(instructions)? as f64)
        });
        self.groups.fill(GroupSums::default());
        self.scaled.fill(Some(0));
        self.incomplete = false;
    }

    /// Instructions without cycles, or the reverse, is a failed measurement and not a count of 0.
    fn withhold_dead_counters(&self, layout: &Layout, counts: &mut [Option<u64>]) -> bool {
        let Some((cycles, instructions)) = layout.cpi else { return false };
        let ran = |at| {
            layout
                .groups
                .iter()
                .zip(&self.groups)
                .any(|(events, sums)| events.contains(&at) && sums.running > SURELY_BUSY_NS)
        };
        let dead = [(cycles, instructions), (instructions, cycles)].map(|(this, other)| {
            let alive = counts[other] > Some(0) && (this == cycles || ran(this));
            (counts[this] == Some(0) && (alive || (layout.cpi_sees_everything && ran(this)))).then_some(this)
        });
        dead.iter().flatten().map(|&at| counts[at] = None).count() > 0
    }
}

/// Estimates a count over the whole enabled time, to the nearest event. `None` if it overflows.
pub(crate) fn scale(count: u64, enabled: u64, running: u64) -> Option<u64> {
    if running >= enabled {
        return Some(count);
    }
    let (count, enabled, running) = (u128::from(count), u128::from(enabled), u128::from(running));
    (count * enabled + running / 2).checked_div(running)?.try_into().ok()
}

/// Misses for each thousand instructions.
pub(crate) fn per_thousand(measurement: &Measurement, (misses, instructions): (usize, usize)) -> Option<f64> {
    let instructions =
        measurement.counts[instructions].filter(|&count| count > 0 && measurement.status == Status::Ok)?;
    Some(measurement.counts[misses]? as f64 * 1000.0 / instructions as f64)
}
