//! Time as the exporter tells it, and for how long what has ended is still shown.

use std::time::Duration;

/// A workload that has ended is shown to this many scrapes, so that each of a pair of servers sees its last counts...
pub(super) const SCRAPES_AFTER_END: u64 = 3;
/// ...or for this long, if they do not come.
pub(super) const MAX_LINGER: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Moment {
    pub sweeps: u64,
    /// Those that have begun.
    pub scrapes: u64,
    /// The sum of all intervals.
    pub time: Duration,
}

impl Moment {
    /// Whether the scrape that is under way shows what ended at `end`.
    pub(super) fn still_shows(self, end: Self) -> bool {
        self.scrapes - end.scrapes <= SCRAPES_AFTER_END && self.time - end.time < MAX_LINGER
    }

    pub(super) fn at_next_scrape(self) -> Self {
        Self { scrapes: self.scrapes + 1, ..self }
    }
}
