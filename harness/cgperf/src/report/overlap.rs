//! Chooses among a host's parts that cover the same time, as those of two recorders do. No work may count twice.

use super::Report;

/// Two parts may share this much of the shorter one's time, and still be added.
pub(super) const TOLERANCE: f64 = 0.01;

/// In seconds of Unix time.
#[derive(Clone, Copy)]
pub(super) struct Period {
    start: f64,
    end: f64,
}

impl Period {
    /// What a part's figures from the kernel cover.
    pub(super) fn of_statistics(part: &Report) -> Self {
        Self { start: part.started.unwrap_or(0.0), end: part.ended() }
    }

    /// What its counts and its timeline cover, which is less if the recorder found the workload running.
    pub(super) fn of_counts(part: &Report) -> Self {
        let whole = Self::of_statistics(part);
        Self {
            start: part.timelines.first().map_or(whole.start, |timeline| timeline.started.max(whole.start)),
            ..whole
        }
    }

    pub(super) fn length(self) -> f64 {
        self.end - self.start
    }

    fn overlaps(self, other: Self) -> bool {
        let shared = self.end.min(other.end) - self.start.max(other.start);
        shared > TOLERANCE * self.length().min(other.length())
    }
}

/// Parts that do not overlap, in their order. One that covers a whole lifetime wins, and then the longest.
pub(super) fn disjoint(parts: &[Report], period: fn(&Report) -> Period) -> Vec<Report> {
    let rank = |part: &Report| (part.is_whole_life(), part.is_whole_life() && part.complete == Some(true));
    let mut by_rank: Vec<(usize, &Report)> = parts.iter().enumerate().collect();
    by_rank.sort_by(|(_, a), (_, b)| rank(b).cmp(&rank(a)).then(period(b).length().total_cmp(&period(a).length())));
    let mut chosen: Vec<(usize, &Report)> = Vec::new();
    for (place, part) in by_rank {
        if !chosen.iter().any(|(_, other)| period(other).overlaps(period(part))) {
            chosen.push((place, part));
        }
    }
    chosen.sort_by_key(|(place, _)| *place);
    chosen.into_iter().map(|(_, part)| part.clone()).collect()
}
