//! Compares two series of runs.
//!
//! The change is that of the mean. Its 95% interval is Welch's, on a logarithmic scale, with the fewest degrees of
//! freedom that Welch's formula can give and a point to spare. That errs towards "undecided", which suits timings:
//! they are few and skewed.

use std::collections::BTreeSet;

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use super::{Exit, Report};
use crate::error::listing;
use crate::note::{Code, Note};

/// That of a 96% interval for normal noise, so that it holds 95% for other noise too.
const QUANTILE: f64 = 0.98;
/// A smaller peak is seen in some runs and missed in others.
const LEAST_SAMPLED_PEAK: u64 = 32 << 20;
/// No measurement is finer than this, and rounding must not make equal sides differ.
const RESOLUTION: f64 = 1e-9;

#[derive(Debug, Serialize)]
pub(crate) struct Comparison {
    pub measures: Vec<Measure>,
    pub runs: [usize; 2],
    /// Why the two sides may not be comparable.
    #[serde(skip)]
    pub doubts: Vec<Note>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Measure {
    pub name: String,
    /// The means. `None` unless every run of that side has a value.
    pub a: Option<f64>,
    pub b: Option<f64>,
    /// From A to B, as a share of A, with the ends of its interval.
    pub change: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub verdict: Verdict,
}

/// What B is, against A.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Verdict {
    Lower,
    Higher,
    Undecided,
}

pub(crate) fn compare(a: &[Report], b: &[Report]) -> Comparison {
    let all = || a.iter().chain(b);
    let measure = |name: &str, value: &dyn Fn(&Report) -> Option<f64>| {
        let values = |side: &[Report]| side.iter().map(value).collect::<Option<Vec<f64>>>();
        Measure::new(name, values(a).as_deref(), values(b).as_deref())
    };
    // Counts of different modes are different things.
    let scopes: BTreeSet<&str> = all().filter_map(|report| report.scope.as_deref()).collect();
    let counted = |report: &Report| scopes.len() <= 1 && report.complete != Some(false);

    let mut measures = vec![
        measure("elapsed_s", &|report| Some(report.elapsed_s)),
        measure("cpu_s", &Report::cpu_s),
        measure("cpi", &|report| report.cpi.filter(|_| scopes.len() <= 1)),
    ];
    let mut others = vec![measure("peak_bytes", &|report| {
        let memory = &report.memory;
        let peak =
            memory.peak_bytes.filter(|&bytes| memory.peak_is_exact != Some(false) || bytes >= LEAST_SAMPLED_PEAK);
        peak.map(|bytes| bytes as f64)
    })];
    // cpu_s speaks for the clocks.
    for name in a[0].counts.keys().filter(|name| !name.contains("-clock")) {
        others.push(measure(name, &|report| Some((*report.counts.get(name).filter(|_| counted(report))?)? as f64)));
    }
    for name in a[0].metrics.keys().filter(|name| *name != "cpi") {
        others.push(measure(name, &|report| *report.metrics.get(name).filter(|_| scopes.len() <= 1)?));
    }
    measures.extend(others.into_iter().filter(|measure| measure.change.is_some()));
    // A run that crashed is no faster, and nor is one of which a part was not measured.
    let is_incomplete = all().any(|report| report.complete == Some(false));
    if is_incomplete || endings(a).union(&endings(b)).count() > 1 {
        for measure in &mut measures {
            (measure.low, measure.high, measure.verdict) = (None, None, Verdict::Undecided);
            measure.change = measure.change.filter(|_| !is_incomplete);
        }
    }
    Comparison { measures, runs: [a.len(), b.len()], doubts: doubts(a, b, &scopes) }
}

/// The different ways in which runs ended.
fn endings(side: &[Report]) -> BTreeSet<String> {
    side.iter().filter_map(|report| report.exit).map(Exit::describe).collect()
}

fn doubts(a: &[Report], b: &[Report], scopes: &BTreeSet<&str>) -> Vec<Note> {
    let all = || a.iter().chain(b);
    let mut doubts = Vec::new();
    let mut doubt = |code, message: String| doubts.push(Note::new(code, message));
    let [on_a, on_b] =
        [a, b].map(|side| side.iter().filter_map(|report| report.processor.as_deref()).collect::<BTreeSet<_>>());
    if on_a.union(&on_b).count() > 1 {
        let message = format!("the runs were on different processors: A on {}; B on {}", listing(on_a), listing(on_b));
        doubt(Code::DifferentProcessors, message);
    }
    if scopes.len() > 1 {
        doubt(Code::UnlikeRuns, format!("counts are left out, since their scopes differ: {}", listing(scopes)));
    }
    if all().any(Report::has_failed) {
        let message = format!("runs failed: A's ended with {}; B's with {}", listing(endings(a)), listing(endings(b)));
        doubt(Code::UnlikeRuns, message);
    }
    for (side, reports) in [("A", a), ("B", b)] {
        let titles: BTreeSet<&str> = reports.iter().filter_map(|report| report.title.as_deref()).collect();
        if titles.len() > 1 {
            doubt(Code::UnlikeRuns, format!("{side} mixes runs of different things: {}", listing(titles)));
        }
    }
    let incomplete: Vec<&Report> = all().filter(|report| report.complete == Some(false)).collect();
    if !incomplete.is_empty() {
        let (count, total) = (incomplete.len(), a.len() + b.len());
        let codes: BTreeSet<&String> = incomplete.iter().flat_map(|run| &run.notes).map(|note| &note.code).collect();
        let message = format!("{count} of the {total} runs were not measured in full, so there is no verdict");
        doubt(Code::UnlikeRuns, format!("{message}; their notes: {}", listing(codes)));
    }
    if a.len().min(b.len()) < 2 {
        doubt(Code::TooFewRuns, "one run cannot show how much runs vary; repeat them with -r 10".to_owned());
    }
    doubts
}

impl Measure {
    pub(super) fn new(name: &str, a: Option<&[f64]>, b: Option<&[f64]>) -> Self {
        let (mean_a, mean_b) = (a.map(Statistics::mean), b.map(Statistics::mean));
        let ratio = mean_a.zip(mean_b).map(|(a, b)| b / a).filter(|ratio| ratio.is_finite());
        let margin = a.zip(b).and_then(|(a, b)| log_margin(a, b));
        let end = |sign: f64| Some(ratio? * (sign * margin?).exp() - 1.0).filter(|end| end.is_finite());
        let (low, high) = (end(-1.0), end(1.0));
        let verdict = match low.zip(high) {
            Some((low, _)) if low > 0.0 => Verdict::Higher,
            Some((_, high)) if high < 0.0 => Verdict::Lower,
            _ => Verdict::Undecided,
        };
        Self { name: name.to_owned(), a: mean_a, b: mean_b, change: ratio.map(|ratio| ratio - 1.0), low, high, verdict }
    }
}

/// Half the width of the interval for the logarithm of the ratio of the means.
fn log_margin(a: &[f64], b: &[f64]) -> Option<f64> {
    let relative_variance = |side: &[f64]| side.variance() / side.len() as f64 / side.mean().powi(2);
    let t = StudentsT::new(0.0, 1.0, a.len().min(b.len()) as f64 - 1.0).ok()?.inverse_cdf(QUANTILE);
    Some(t * (relative_variance(a) + relative_variance(b)).sqrt() + RESOLUTION)
}
