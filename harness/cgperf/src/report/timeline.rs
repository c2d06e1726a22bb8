//! How a workload's use went over time, in a bounded number of steps however long it lives.

use serde::{Deserialize, Serialize};

use super::counted::Ratio;
use crate::measure::Row;
use crate::measure::metric::CPI;

/// At this many steps, each two become one.
const MOST_STEPS: usize = 100;

/// The lists run side by side, with one value for each step.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Timeline {
    pub host: Option<String>,
    /// In seconds of Unix time.
    pub started: f64,
    /// When each step ends, in seconds from the start.
    pub end_s: Vec<f64>,
    pub cpus: Vec<Option<f64>>,
    pub cpi: Vec<Option<f64>>,
    /// The largest sample. A step without a sample has none.
    pub memory_bytes: Vec<Option<u64>>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Step {
    length_s: f64,
    /// The part of that for which the CPU time is known.
    counted_s: f64,
    cpu_s: f64,
    cpi: Ratio,
    memory_bytes: Option<u64>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Steps {
    steps: Vec<Step>,
    /// The last step takes more rows until it is this long.
    least_s: f64,
    /// The most memory since the last row.
    memory_bytes: Option<u64>,
}

impl Step {
    fn join(&mut self, later: &Self) {
        self.length_s += later.length_s;
        self.counted_s += later.counted_s;
        self.cpu_s += later.cpu_s;
        self.cpi.join(&later.cpi);
        self.memory_bytes = self.memory_bytes.max(later.memory_bytes);
    }

    fn cpus(&self) -> Option<f64> {
        Some(self.cpu_s / self.counted_s).filter(|cpus| cpus.is_finite() && self.counted_s >= self.length_s / 2.0)
    }
}

impl Steps {
    pub(crate) fn note_memory(&mut self, bytes: Option<u64>) {
        self.memory_bytes = self.memory_bytes.max(bytes);
    }

    pub(crate) fn add(&mut self, row: &Row) {
        let length_s = row.elapsed().as_secs_f64();
        let cpu_s = row.cpus().map(|cpus| cpus * length_s);
        let mut step = Step {
            length_s,
            counted_s: cpu_s.map_or(0.0, |_| length_s),
            cpu_s: cpu_s.unwrap_or(0.0),
            memory_bytes: self.memory_bytes.take(),
            ..Step::default()
        };
        let base = row.layout.metric(CPI).and_then(|place| row.metric_bases().nth(place)?);
        step.cpi.add(row.cpi(), base, cpu_s);
        self.push(step);
    }

    fn push(&mut self, step: Step) {
        match self.steps.last_mut().filter(|last| last.length_s < self.least_s) {
            Some(last) => last.join(&step),
            None => self.steps.push(step),
        }
        if self.steps.len() >= MOST_STEPS {
            let total_s: f64 = self.steps.iter().map(|step| step.length_s).sum();
            self.least_s = 2.0 * total_s / MOST_STEPS as f64;
            std::mem::take(&mut self.steps).into_iter().for_each(|step| self.push(step));
        }
    }

    /// Steps that begin after `elapsed_s` are left out.
    pub(crate) fn timeline(&self, host: Option<String>, started: f64, elapsed_s: f64) -> Timeline {
        let rounded = |value: f64| (value * 1e3).round() / 1e3;
        let (mut timeline, mut end_s) = (Timeline { host, started, ..Timeline::default() }, 0.0);
        for step in &self.steps {
            if end_s >= elapsed_s {
                break;
            }
            end_s += step.length_s;
            timeline.end_s.push(rounded(end_s));
            timeline.cpus.push(step.cpus().map(rounded));
            timeline.cpi.push(step.cpi.total(Some(step.cpu_s)).map(|(cpi, _)| rounded(cpi)));
            timeline.memory_bytes.push(step.memory_bytes);
        }
        timeline
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_life_keeps_few_even_steps_and_all_its_work() {
        let mut steps = Steps::default();
        for second in 0..100_000 {
            let cpu_s = if second < 50_000 { 4.0 } else { 0.0 };
            steps.push(Step { length_s: 1.0, counted_s: 1.0, cpu_s, ..Step::default() });
        }
        let timeline = steps.timeline(None, 0.0, f64::MAX);
        assert!((25..MOST_STEPS).contains(&timeline.end_s.len()), "{timeline:?}");
        assert_eq!(timeline.end_s.last(), Some(&100_000.0));
        assert_eq!(steps.steps.iter().map(|step| step.cpu_s).sum::<f64>(), 200_000.0);
        assert_eq!((timeline.cpus[0], timeline.cpus[timeline.cpus.len() - 1]), (Some(4.0), Some(0.0)));
        assert!(steps.steps.iter().all(|step| step.length_s <= 5_000.0));
    }
}
