//! What every row of a run has in common, worked out once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::binding::{Binder, Inputs};
use super::metric::{self, CPI, FREQUENCY, Formula, METRICS, Metric, TOP_DOWN, Topic};
use super::{Measurement, Tally, Totals, reading};
use crate::event::names::{self, RAW};
use crate::event::processor::{Method, Model, model_of};
use crate::event::{Event, Events, Scope};
use crate::host::processor::Processor;
use crate::note::{Code, Note};

/// What a run counts, on what, and what for.
#[derive(Debug, Clone)]
pub(crate) struct Choice {
    pub events: Events,
    /// The events that were asked for by name, and not for a metric's sake.
    pub named: Vec<String>,
    pub processor: Processor,
    /// What `-M` asked for. A metric of these that cannot be had is unknown.
    pub topics: Vec<Topic>,
    /// What the command would like too. A metric of these that cannot be had is left out.
    pub optional_topics: Vec<Topic>,
    /// Why some of a topic's events could not be had.
    pub obstacles: BTreeMap<Topic, String>,
    /// Why there will be no CPI, if the events had to be software events.
    pub shortfall: Option<Note>,
    /// The counters of misses that have never been seen to count, so that their 0 means nothing.
    pub silent: Vec<String>,
    pub units: BTreeMap<String, Unit>,
}

/// What sysfs says that an event's counts stand for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unit {
    pub scale: f64,
    pub unit: Option<String>,
}

impl From<Events> for Choice {
    fn from(events: Events) -> Self {
        Self {
            named: events.names().map(str::to_owned).collect(),
            events,
            processor: Processor::default(),
            topics: Vec::new(),
            optional_topics: Vec::new(),
            obstacles: BTreeMap::new(),
            shortfall: None,
            silent: Vec::new(),
            units: BTreeMap::new(),
        }
    }
}

/// A metric, tied to the events of one run.
#[derive(Debug, Clone)]
pub(crate) struct BoundMetric {
    pub name: String,
    pub heading: String,
    pub definition: &'static Metric,
    /// Its inputs, where they mean the same on every CPU.
    pub inputs: Option<Inputs>,
    /// On a hybrid processor, its inputs for each kind of core.
    pub by_kind: Vec<Option<Inputs>>,
    /// Whether it is only listed to say that this processor does not have it. Tables leave it out.
    pub is_not_offered: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Layout {
    pub events: Events,
    pub metrics: Vec<BoundMetric>,
    /// One word for the processor modes that are counted.
    pub scope: &'static str,
    /// The most that may be counted.
    pub(super) allowed: Scope,
    pub choice: Choice,
    /// For each event of each group, whether it is one of the silent ones, and the scale of its counts.
    pub(super) is_silent: Vec<bool>,
    pub(super) scales: Vec<f64>,
    /// Why some values are unknown in every row.
    pub standing_notes: Vec<Note>,
    /// The result of an interval in which nothing ran, which most rows of a large host share.
    pub(super) idle: Measurement,
}

impl Layout {
    pub(crate) fn new(choice: Choice, allowed: Scope) -> Self {
        Self::with_table(METRICS, choice, allowed)
    }

    pub(crate) fn with_table(table: &'static [Metric], choice: Choice, allowed: Scope) -> Self {
        let events = choice.events.clone();
        let mut standing_notes = Vec::from_iter(choice.shortfall.clone());
        let unavailable = events.distinct().filter(|event| event.scope(allowed).is_none());
        let unavailable: Vec<&str> = unavailable.map(|event| event.name.as_str()).collect();
        if !unavailable.is_empty() {
            let message = format!("unavailable in user mode: {}", unavailable.join(", "));
            standing_notes.push(Note::new(Code::UserModeOnly, message));
        }
        let mut metrics = choice.bind(table, allowed);
        for &topic in &choice.topics {
            choice.add_missing(table, topic, allowed, &mut metrics, &mut standing_notes);
        }
        let place_in_table =
            |metric: &BoundMetric| table.iter().position(|entry| std::ptr::eq(entry, metric.definition));
        metrics.sort_by_key(place_in_table);

        let scale = |name: &String| choice.units.get(name).map_or(1.0, |unit| unit.scale);
        let mut layout = Self {
            scope: events.scope_name(allowed),
            is_silent: events.list.iter().map(|event| choice.silent.contains(&event.name)).collect(),
            scales: events.list.iter().map(|event| scale(&event.name)).collect(),
            events,
            metrics,
            allowed,
            choice,
            standing_notes,
            idle: Measurement::default(),
        };
        let (mut totals, mut idle) = (Totals::default(), Measurement::default());
        totals.set(&layout, &Tally::default());
        idle.set(&layout, &totals, false);
        layout.idle = idle;
        layout
    }

    /// The place of a metric among [`Self::metrics`].
    pub(crate) fn metric(&self, name: &str) -> Option<usize> {
        self.metrics.iter().position(|metric| metric.name == name)
    }

    /// Every metric but CPI, which has a place of its own in each output, with its place among all of them.
    pub(crate) fn metrics_after_cpi(&self) -> impl Iterator<Item = (usize, &BoundMetric)> {
        self.metrics.iter().enumerate().filter(|(_, metric)| metric.name != CPI)
    }

    /// The places among the events of the cycles and instructions that give CPI on every CPU.
    pub(crate) fn cpi_inputs(&self) -> Option<[usize; 2]> {
        match self.metrics[self.metric(CPI)?].inputs.as_ref()? {
            Inputs::Generic(places) => places[..].try_into().ok(),
            _ => None,
        }
    }

    /// Every metric that a table has a column for, but CPI.
    pub(crate) fn shown_metrics(&self) -> impl Iterator<Item = (usize, &BoundMetric)> {
        self.metrics_after_cpi().filter(|(_, metric)| !metric.is_not_offered)
    }

    /// Whether an event is counted only to work metrics out from, and means little to a reader.
    pub(crate) fn is_auxiliary(&self, event: &Event) -> bool {
        let is_plain = event.pmu().is_none() && event.code.is_some_and(|code| code.kind != RAW);
        let mut inputs = self.metrics.iter().flat_map(BoundMetric::places);
        !is_plain && !self.choice.named.contains(&event.name) && inputs.any(|place| self.events.list[place] == *event)
    }

    /// The unit that sysfs gives for an event's counts.
    pub(crate) fn unit(&self, event: &Event) -> Option<&str> {
        self.choice.units.get(&event.name)?.unit.as_deref()
    }

    /// The standing notes that a user should be told at once.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = Note> {
        self.standing_notes.iter().filter(|note| note.code != Code::NotOffered).cloned()
    }

    /// The names of the PMUs of a hybrid processor's kinds of core. Empty on any other.
    pub(crate) fn kinds(&self) -> Vec<&str> {
        let processor = &self.choice.processor;
        processor.kinds.iter().filter(|_| processor.is_hybrid()).map(|kind| kind.pmu_name()).collect()
    }

    /// The place among [`Self::kinds`] of the one on which a reading was taken.
    pub(super) fn kind_of(&self, cpu_or_thread: u32) -> Option<usize> {
        let mut pmus = self.choice.processor.kinds.iter().map(|kind| kind.pmu.as_ref());
        let has_cpu = |cpus: Option<&crate::host::cpus::CpuSet>| cpus.is_some_and(|cpus| cpus.contains(&cpu_or_thread));
        reading::kind_of_thread(cpu_or_thread)
            .or_else(|| pmus.position(|pmu| has_cpu(pmu.and_then(|pmu| pmu.cpus.as_ref()))))
    }
}

impl BoundMetric {
    pub(crate) fn places(&self) -> Vec<usize> {
        self.by_kind.iter().chain([&self.inputs]).flatten().flat_map(Inputs::places).collect()
    }

    /// One definition gives the generic miss rates of several topics, so those go by their events.
    pub(crate) fn belongs_to(&self, topic: Topic) -> bool {
        let generic = metric::generic_groups(std::slice::from_ref(self.definition), topic);
        let mut names = generic.iter().map(|(definition, events)| definition.name.replace("{}", &events.list[0].name));
        self.definition.topics() == [topic] || names.any(|name| name == self.name)
    }

    fn unbound(definition: &'static Metric, name: String, kinds: usize) -> Self {
        let heading = if definition.heading == definition.name { name.clone() } else { definition.heading.to_owned() };
        Self { name, heading, definition, inputs: None, by_kind: vec![None; kinds], is_not_offered: false }
    }
}

impl Choice {
    fn models(&self) -> impl Iterator<Item = Option<&'static Model>> {
        self.processor.kinds.iter().map(model_of)
    }

    /// Whether generic events must stand in for a topic on some kind of core.
    pub(crate) fn needs_generic_events(&self, topic: Topic) -> bool {
        self.models().any(|model| !metric::has_own_events(model, topic))
    }

    /// Every metric of `table` that is wanted, and whose inputs are among the events.
    fn bind(&self, table: &'static [Metric], allowed: Scope) -> Vec<BoundMetric> {
        let Self { events, processor, .. } = self;
        let is_hybrid = processor.is_hybrid();
        let of_kind = |kind| Binder::new(events, allowed, kind, !is_hybrid, processor.has_smt);
        let everywhere = if is_hybrid { Binder::generic(events, allowed) } else { of_kind(&processor.kinds[0]) };
        let kinds: Vec<Binder<'_>> = processor.kinds.iter().filter(|_| is_hybrid).map(of_kind).collect();
        let mut metrics: Vec<BoundMetric> = Vec::new();
        for definition in table.iter().filter(|definition| self.wants(definition)) {
            for (kind, binder) in [(None, &everywhere)].into_iter().chain((0..).map(Some).zip(&kinds)) {
                for (name, inputs) in binder.bind(definition) {
                    let place = metrics.iter().position(|metric| metric.name == name).unwrap_or_else(|| {
                        metrics.push(BoundMetric::unbound(definition, name, kinds.len()));
                        metrics.len() - 1
                    });
                    match kind {
                        Some(kind) => metrics[place].by_kind[kind] = Some(inputs),
                        None => metrics[place].inputs = Some(inputs),
                    }
                }
            }
        }
        metrics
    }

    fn wants(&self, metric: &Metric) -> bool {
        let is_asked = |topic: Topic| self.topics.contains(&topic) || self.optional_topics.contains(&topic);
        match metric.formula {
            Formula::Generic { is_automatic: true, .. } => true,
            Formula::Generic { .. } => {
                metric.topics().into_iter().any(|topic| is_asked(topic) && self.needs_generic_events(topic))
            }
            _ => metric.topics().into_iter().any(is_asked),
        }
    }

    /// Lists the metrics of a topic that cannot be had, and says why.
    fn add_missing(
        &self,
        table: &'static [Metric],
        topic: Topic,
        allowed: Scope,
        metrics: &mut Vec<BoundMetric>,
        notes: &mut Vec<Note>,
    ) {
        let mut wanted: Vec<(&'static Metric, String, bool)> = Vec::new();
        let is_generic = |metric: &&Metric| matches!(metric.formula, Formula::Generic { .. });
        for own in table.iter().filter(|metric| !is_generic(metric) && metric.topics() == [topic]) {
            let is_offered = self.models().flatten().any(|model| own.is_offered_by(model));
            wanted.push((own, own.name.to_owned(), is_offered));
        }
        let has_own_metrics = !wanted.is_empty();
        if self.needs_generic_events(topic) {
            for (definition, group) in metric::generic_groups(table, topic) {
                let names = Binder::generic(&group, Scope::UserKernel).bind(definition).into_iter();
                wanted.extend(names.map(|(name, _)| (definition, name, true)));
            }
        }
        wanted.retain(|(_, name, _)| metrics.iter().all(|known| known.name != *name));

        let names = |offered: bool| {
            let names = wanted.iter().filter(|(.., is_offered)| *is_offered == offered);
            Some(names.map(|(_, name, _)| name.as_str()).collect::<Vec<_>>().join(", "))
                .filter(|names| !names.is_empty())
        };
        if self.shortfall.is_some() {
            notes.push(Note::new(Code::EventsMissing, format!("-M {topic} takes hardware counters")));
        } else if has_own_metrics && self.needs_generic_events(topic) {
            notes.push(Note::new(
                Code::GenericEvents,
                format!("for -M {topic} there are only generic events: {}", self.why_generic()),
            ));
        } else if let Some(names) = names(false) {
            notes.push(Note::new(Code::NotOffered, format!("this processor cannot tell {names}")));
        }
        if let Some(names) = names(true).filter(|_| self.shortfall.is_none()) {
            notes.push(Note::new(Code::EventsMissing, format!("unknown: {names}; {}", self.obstacle(topic, allowed))));
        }
        let kinds = if self.processor.is_hybrid() { self.processor.kinds.len() } else { 0 };
        for (definition, name, is_offered) in wanted {
            metrics.push(BoundMetric { is_not_offered: !is_offered, ..BoundMetric::unbound(definition, name, kinds) });
        }
    }

    fn why_generic(&self) -> String {
        match (self.models().collect::<Option<Vec<_>>>(), &self.processor.name) {
            (Some(models), _) => format!("{} has no top-down counters", models[0].name),
            (None, Some(name)) => format!("cgperf has no table for {name}"),
            (None, None) => "the root does not say which processor this is".to_owned(),
        }
    }

    fn obstacle(&self, topic: Topic, allowed: Scope) -> String {
        let depends_on_smt =
            |model: &Model| !model.top_down.is_empty() && !model.top_down.iter().any(|method| method.suits(None));
        match self.obstacles.get(topic) {
            Some(obstacle) => obstacle.clone(),
            None if topic == FREQUENCY && self.events.scope_name(allowed) != Scope::UserKernel.as_str() => {
                "it takes the cycles of user and kernel mode together".to_owned()
            }
            None if topic == TOP_DOWN
                && self.processor.has_smt.is_none()
                && self.models().flatten().any(depends_on_smt) =>
            {
                "the formulas depend on sys/devices/system/cpu/smt/active, which is missing".to_owned()
            }
            None => match self.own_events(topic) {
                names if names.is_empty() => "the events are not among those that were counted".to_owned(),
                names => format!("here that takes {}, and not all were counted", names.join(", ")),
            },
        }
    }

    /// The processor's own events for a topic, by its best method.
    fn own_events(&self, topic: Topic) -> Vec<String> {
        let mut codes = Vec::new();
        for model in self.models().flatten() {
            let method = model.top_down.iter().find(|method| topic == TOP_DOWN && method.suits(self.processor.has_smt));
            codes.extend(method.map(|method| method.base));
            let own = method.map(Method::events).into_iter().flatten().chain(metric::miss_events(model, topic));
            codes.extend(own.map(names::raw));
        }
        codes.into_iter().map(names::name_of).collect()
    }
}
