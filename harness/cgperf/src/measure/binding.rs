//! Ties a metric to the events of one run, for one kind of core, and works it out from their counts.

use super::metric::{Formula, Input, MAX_INPUTS, Metric, Style};
use crate::event::names::{self, Code, INSTRUCTIONS};
use crate::event::processor::{Method, Model, model_of};
use crate::event::{Event, Events, Scope};
use crate::host::processor::CoreKind;

/// A generic count of stalled cycles may pass that of cycles by this much, as they start a moment apart.
const STALL_TOLERANCE: f64 = 1.05;

/// Where a metric's counts are, by their places among the events.
#[derive(Debug, Clone)]
pub(crate) enum Inputs {
    Generic(Vec<usize>),
    Misses(Vec<Rate>),
    Share(&'static Method, Vec<Rate>),
}

/// One of the processor's own events, and the cycles, slots or instructions that it is set against.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rate {
    code: u64,
    place: usize,
    base: usize,
}

/// What a metric is worked out from.
pub(super) trait Counts {
    /// NaN unless it was validly counted.
    fn count(&self, place: usize) -> f64;
    /// The time on CPUs that the count stands for.
    fn nanoseconds(&self, place: usize) -> f64;
}

/// Why a metric has no value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Lack {
    /// The count at this place is not valid.
    Invalid(usize),
    Zero,
    Impossible,
    /// Too much of the work was on kinds of core for which it is not counted.
    OtherCores,
}

/// The events of a run, as one kind of core has them.
pub(super) struct Binder<'a> {
    events: &'a Events,
    allowed: Scope,
    model: Option<&'static Model>,
    /// Whose events count besides those that name no PMU. `None` for anyone's.
    pmu: Option<&'a str>,
    has_smt: Option<bool>,
}

impl<'a> Binder<'a> {
    /// For the only kind of core, or for one of several.
    pub(super) fn new(
        events: &'a Events,
        allowed: Scope,
        kind: &'a CoreKind,
        is_only: bool,
        has_smt: Option<bool>,
    ) -> Self {
        Self { events, allowed, model: model_of(kind), pmu: (!is_only).then(|| kind.pmu_name()), has_smt }
    }

    /// For the events that mean the same on every kind.
    pub(super) fn generic(events: &'a Events, allowed: Scope) -> Self {
        Self { events, allowed, model: None, pmu: Some(""), has_smt: None }
    }

    fn code_of(&self, event: &Event) -> Option<Code> {
        let is_ours = event.pmu().zip(self.pmu).is_none_or(|(named, ours)| named.eq_ignore_ascii_case(ours));
        let code = event.code.filter(|_| is_ours)?;
        let mut generic = self.model.iter().flat_map(|model| model.generic);
        Some(generic.find(|&&(_, raw)| names::raw(raw) == code).map_or(code, |&(generic, _)| generic))
    }

    /// A raw code may have been counted under its generic name.
    fn is(&self, place: usize, wanted: Code) -> bool {
        let event = &self.events.list[place];
        let mut generic = self.model.iter().flat_map(|model| model.generic);
        let wanted = generic.find(|&&(_, raw)| names::raw(raw) == wanted).map_or(wanted, |&(generic, _)| generic);
        self.code_of(event) == Some(wanted)
    }

    /// The place of an event in the scope of the one at `first`. Its own group is preferred: they are on the PMU at the
    /// same times, so their ratio is exact.
    fn beside(&self, first: usize, accepts: impl Fn(usize) -> bool) -> Option<usize> {
        let scope = |place: usize| self.events.list[place].scope(Scope::UserKernel);
        let mut candidates = self.events.groups[self.events.group_of(first)].clone().chain(0..self.events.list.len());
        candidates.find(|&place| accepts(place) && scope(place) == scope(first))
    }

    /// Every way in which a metric can be had, each with its name. Only one with `{}` in its name has several.
    pub(super) fn bind(&self, metric: &Metric) -> Vec<(String, Inputs)> {
        let own = match metric.formula {
            Formula::Generic { inputs, .. } => return self.bind_generic(metric, inputs),
            Formula::Misses(_, pick) => self.model.and_then(|model| {
                let codes = pick(&model.misses);
                let rates = self.rates(codes, INSTRUCTIONS);
                (!codes.is_empty() && rates.len() == codes.len()).then_some(Inputs::Misses(rates))
            }),
            Formula::Share(pick) => self.model.and_then(|model| {
                let rates = |method: &Method| self.rates(&method.events(), method.base);
                let has = |method: &Method, code| rates(method).iter().any(|rate| rate.code == code);
                let method = model.best_method(self.has_smt, has)?;
                (!pick(&method.dry_run(|code| has(method, code))).is_nan())
                    .then(|| Inputs::Share(method, rates(method)))
            }),
        };
        Vec::from_iter(own.map(|inputs| (metric.name.to_owned(), inputs)))
    }

    fn bind_generic(&self, metric: &Metric, inputs: &[Input]) -> Vec<(String, Inputs)> {
        let accepts = |input: &Input, place: usize| match input {
            Input::Event(code) => self.is(place, *code),
            Input::Misses => self.code_of(&self.events.list[place]).is_some_and(Code::counts_misses),
            Input::Time => self.events.list[place].scope(self.allowed) == Some(Scope::UserKernel),
        };
        let mut ways: Vec<(String, Vec<usize>)> = Vec::new();
        for first in (0..self.events.list.len()).filter(|&first| accepts(&inputs[0], first)) {
            let others = inputs[1..].iter().map(|input| self.beside(first, |place| accepts(input, place)));
            let Some(places) = [Some(first)].into_iter().chain(others).collect::<Option<Vec<usize>>>() else {
                continue;
            };
            ways.push((metric.name.replace("{}", &self.events.list[first].name), places));
        }
        let spans_groups = |places: &[usize]| {
            places.iter().any(|&place| self.events.group_of(place) != self.events.group_of(places[0]))
        };
        let mut bound: Vec<(String, Inputs)> = Vec::new();
        for (name, _) in &ways {
            let best = ways.iter().filter(|(other, _)| other == name).min_by_key(|(_, places)| spans_groups(places));
            if let Some((_, places)) = best.filter(|_| bound.iter().all(|(known, _)| known != name)) {
                bound.push((name.clone(), Inputs::Generic(places.clone())));
            }
        }
        bound
    }

    /// Those of `codes` that are counted, all in one scope.
    fn rates(&self, codes: &[u64], base: Code) -> Vec<Rate> {
        let mut rates: Vec<Rate> = Vec::new();
        for &code in codes {
            let is_wanted = |place: usize| self.is(place, names::raw(code));
            let place = match rates.first() {
                Some(first) => self.beside(first.place, is_wanted),
                None => (0..self.events.list.len()).find(|&place| is_wanted(place)),
            };
            let base = place.and_then(|place| self.beside(place, |place| self.is(place, base)));
            rates.extend(place.zip(base).map(|(place, base)| Rate { code, place, base }));
        }
        rates
    }
}

impl Inputs {
    pub(crate) fn places(&self) -> Vec<usize> {
        match self {
            Self::Generic(places) => places.clone(),
            Self::Misses(rates) | Self::Share(_, rates) => {
                rates.iter().flat_map(|rate| [rate.place, rate.base]).collect()
            }
        }
    }

    pub(super) fn value(&self, metric: &Metric, counts: &impl Counts) -> Result<f64, Lack> {
        let of = |rate: &Rate| counts.count(rate.place) / counts.count(rate.base);
        let value = match (self, &metric.formula) {
            (Self::Generic(places), Formula::Generic { inputs, value, .. }) => {
                let mut values = [0.0; MAX_INPUTS];
                for ((value, input), &place) in values.iter_mut().zip(*inputs).zip(places) {
                    *value =
                        if matches!(input, Input::Time) { counts.nanoseconds(places[0]) } else { counts.count(place) };
                }
                let values = &values[..places.len()];
                if values.iter().any(|value| value.is_nan()) { f64::NAN } else { value(values) }
            }
            (Self::Misses(rates), _) => 1000.0 * rates.iter().map(of).sum::<f64>(),
            (Self::Share(method, rates), Formula::Share(pick)) => {
                let rate = |code| rates.iter().find(|rate| rate.code == code).map_or(f64::NAN, of);
                pick(&method.shares(&rate).ok_or(Lack::Impossible)?)
            }
            _ => unreachable!("inputs are bound from their metric's formula"),
        };
        if value.is_finite() {
            return match metric.style {
                Style::Percent if value > STALL_TOLERANCE => Err(Lack::Impossible),
                Style::Percent => Ok(value.clamp(0.0, 1.0)),
                Style::Decimals(_) => Ok(value),
            };
        }
        let places = self.places();
        Err(match places.iter().find(|&&place| counts.count(place).is_nan()) {
            Some(&place) => Lack::Invalid(place),
            None if places.iter().any(|&place| counts.count(place) == 0.0) => Lack::Zero,
            None => Lack::Impossible,
        })
    }

    /// The time on CPUs for which all its events were there.
    pub(super) fn nanoseconds(&self, counts: &impl Counts) -> f64 {
        self.places().into_iter().map(|place| counts.nanoseconds(place)).fold(f64::INFINITY, f64::min)
    }

    /// The place of the count that the metric is a ratio to. `None` if that is time.
    pub(super) fn base(&self, metric: &Metric) -> Option<usize> {
        match (self, &metric.formula) {
            (Self::Generic(_), Formula::Generic { inputs: [.., Input::Time], .. }) => None,
            (Self::Generic(places), _) => places.last().copied(),
            (Self::Misses(rates) | Self::Share(_, rates), _) => Some(rates.first()?.base),
        }
    }

    /// How much one kind of core's value counts among the others': a ratio by its denominator, a share by its time.
    pub(super) fn weight(&self, metric: &Metric, counts: &impl Counts) -> f64 {
        match (self, &metric.formula) {
            (Self::Generic(places), Formula::Generic { inputs: [.., Input::Event(_)], .. }) => {
                counts.count(places[places.len() - 1])
            }
            (Self::Misses(rates), _) => counts.count(rates[0].base),
            _ => self.nanoseconds(counts),
        }
    }
}
