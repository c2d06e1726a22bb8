//! Chooses what a run counts: the events that were named, and for each topic the groups that really work here.

use std::collections::BTreeMap;

use super::probe;
use super::trial::{self, Outcome};
use crate::error::Result;
use crate::event::names::{self, Code, INSTRUCTIONS};
use crate::event::plan::{self, Binding, Plan};
use crate::event::processor::{Method, Model, Needs, model_of};
use crate::event::{Event, Events, MAX_EVENTS, Scope, Spec, sysfs};
use crate::host::Host;
use crate::measure::metric::{self, METRICS, TOP_DOWN, Topic};
use crate::measure::{Choice, Unit};
use crate::note::{self, Note};

/// Any PMU that has top-down events has room for a group of this size, also beside the NMI watchdog.
const UNTRIED_GROUP_SIZE: usize = 4;

/// What a command asks for.
#[derive(Debug, Clone, Default)]
pub(crate) struct Request {
    /// `None` for cycles and instructions.
    pub events: Option<Events>,
    /// A metric of these that cannot be had is unknown.
    pub topics: Vec<Topic>,
    /// Counted beside the default events, where the host can.
    pub optional_topics: Vec<Topic>,
}

/// Tries a group on the kind of core at a place.
type Trial<'a> = &'a dyn Fn(usize, &[Event]) -> Outcome;

/// `may_use_bpf` rules out Intel's metrics register, which is slow to read at each switch.
pub(crate) fn choose(host: &Host, request: &Request, may_use_bpf: bool) -> Result<Choice> {
    let mut choice = request.choice(Events::cpi());
    if request.events.is_none() && probe::lacks_pmu(host) {
        let message = format_args!("no CPI: {}; counting software events", probe::NO_PMU);
        let shortfall = Some(Note::new(note::Code::NoPmu, message));
        return Ok(Choice { shortfall, ..request.choice(Events::software()) });
    }
    if choice.topics.is_empty() && choice.events.list.iter().all(Event::is_software) {
        return Ok(choice);
    }
    let processor = host.processor();
    choice.processor = processor.clone();
    let trial = |place: usize, group: &[Event]| trial::run(host, place, &processor.kinds[place], group);
    let mut choice = Planner { host, choice, trial: &trial, may_use_bpf }.plan()?;
    // Without this, work on the cores that count none of the events would read as idle.
    if Plan::new(host, &choice.events, Scope::UserKernel, Binding::Cpu)?.has_gaps() {
        choice.events = choice.events.with_groups_of(&"task-clock".parse()?)?;
    }
    choice.units = units(host, &choice.events)?;
    Ok(choice)
}

impl Request {
    /// Before any event is added for a topic.
    pub(crate) fn choice(&self, default: Events) -> Choice {
        let optional_topics = if self.events.is_none() { self.optional_topics.clone() } else { Vec::new() };
        Choice { topics: self.topics.clone(), optional_topics, ..Choice::from(self.events.clone().unwrap_or(default)) }
    }
}

pub(super) struct Planner<'a> {
    pub host: &'a Host,
    pub choice: Choice,
    pub trial: Trial<'a>,
    pub may_use_bpf: bool,
}

/// Some events, dealt out to groups that run.
#[derive(Default)]
struct Packing {
    groups: Vec<Vec<Event>>,
    counted: Vec<u64>,
    /// Each event that was left out, and why.
    left_out: Vec<(u64, String)>,
}

impl Planner<'_> {
    pub(super) fn plan(mut self) -> Result<Choice> {
        self.confine_named_groups()?;
        self.find_silent_events();
        let mut topics = metric::topics();
        topics.retain(|topic| self.choice.topics.contains(topic) || self.choice.optional_topics.contains(topic));
        for &topic in &topics {
            if self.choice.needs_generic_events(topic) {
                self.add_generic_groups(topic);
            }
        }
        for place in 0..self.choice.processor.kinds.len() {
            let Some(model) = model_of(&self.choice.processor.kinds[place]) else { continue };
            if topics.contains(&TOP_DOWN) {
                self.add_top_down(place, model);
            }
            self.add_misses(place, model, &topics);
        }
        Ok(self.choice)
    }

    fn places(&self) -> std::ops::Range<usize> {
        0..self.choice.processor.kinds.len()
    }

    fn pmu_name(&self, place: usize) -> &str {
        self.choice.processor.kinds[place].pmu_name()
    }

    /// A group that some kinds of core refuse is counted on the others, under names that say so.
    fn confine_named_groups(&mut self) -> Result<()> {
        if !self.choice.processor.is_hybrid() {
            return Ok(());
        }
        let mut groups = Vec::new();
        for (number, group) in self.choice.events.each_group().enumerate() {
            let is_generic = group.iter().all(|event| event.pmu().is_none()) && !group.iter().all(Event::is_software);
            let has_it = |&place: &usize| is_generic && (self.trial)(place, group) != Outcome::Refused;
            let pmus: Vec<&str> = self.places().filter(has_it).map(|place| self.pmu_name(place)).collect();
            if pmus.is_empty() || pmus.len() == self.places().len() {
                groups.push(group.to_vec());
                continue;
            }
            let message = format!("{} is counted only on {}", self.choice.events.group_text(number), pmus.join(", "));
            self.host.warn(note::Code::OtherCores, message);
            for pmu in pmus {
                groups.push(group.iter().map(|event| event.on_pmu(pmu)).collect::<Result<_>>()?);
            }
        }
        self.choice.events = Events::from_groups(groups)?;
        self.choice.named = self.choice.events.names().map(str::to_owned).collect();
        Ok(())
    }

    fn find_silent_events(&mut self) {
        for event in self.choice.events.distinct().filter(|event| event.counts_misses(&self.choice.processor)) {
            let mut outcomes = self.places().map(|place| (self.trial)(place, std::slice::from_ref(event)));
            if !outcomes.any(|outcome| matches!(outcome, Outcome::Counted(counts) if counts[0] > 0)) {
                self.choice.silent.push(event.name.clone());
            }
        }
    }

    fn add_generic_groups(&mut self, topic: Topic) {
        for (_, events) in metric::generic_groups(METRICS, topic) {
            match self.places().find_map(|place| fault_of(&events.list, &(self.trial)(place, &events.list), false)) {
                Some(why) => self.note_obstacle(topic, why),
                None => self.add_groups(&[topic], vec![events.list]),
            }
        }
    }

    fn add_top_down(&mut self, place: usize, model: &Model) {
        let pmu = self.choice.processor.kinds[place].pmu.as_ref();
        let has_register =
            !self.may_use_bpf && pmu.is_some_and(|pmu| sysfs::defines(self.host, pmu, "topdown-fe-bound"));
        let is_usable = |method: &&Method| {
            method.suits(self.choice.processor.has_smt) && (method.needs != Needs::MetricsRegister || has_register)
        };
        let mut best: Option<(usize, Packing)> = None;
        for method in model.top_down.iter().filter(is_usable) {
            let packing = self.pack(place, method.base, &method.events(), method.rare);
            let known = method.dry_run(|code| packing.counted.contains(&code)).known();
            let is_whole = packing.left_out.is_empty();
            if best.as_ref().is_none_or(|(most, _)| known > *most) {
                best = Some((known, packing));
            }
            if is_whole {
                break;
            }
        }
        let Some((known, packing)) = best else { return };
        packing.left_out.into_iter().for_each(|(_, why)| self.note_obstacle(TOP_DOWN, why));
        if known > 0 {
            self.add_groups(&[TOP_DOWN], packing.groups);
        }
    }

    /// The topics share their groups, so that fewer take turns.
    fn add_misses(&mut self, place: usize, model: &Model, topics: &[Topic]) {
        let codes: Vec<u64> = topics.iter().flat_map(|topic| metric::miss_events(model, topic)).collect();
        let packing = self.pack(place, INSTRUCTIONS, &codes, &[]);
        for (code, why) in packing.left_out {
            let topic = topics.iter().find(|topic| metric::miss_events(model, topic).any(|of_topic| of_topic == code));
            self.note_obstacle(topic.expect("the code came from a topic"), why);
        }
        self.add_groups(topics, packing.groups);
    }

    /// Fills one group after another, each led by `base`, for as long as it still runs.
    fn pack(&self, place: usize, base: Code, codes: &[u64], rare: &[u64]) -> Packing {
        let event = |code| Event::of_code(code, self.choice.processor.is_hybrid().then(|| self.pmu_name(place)));
        let mut packing = Packing::default();
        for &code in codes {
            let (is_rare, member) = (rare.contains(&code), event(names::raw(code)));
            let joined = packing.groups.last().map(|group| [&group[..], std::slice::from_ref(&member)].concat());
            let tried = joined.map(|group| ((self.trial)(place, &group), group));
            let fitting = tried.filter(|(outcome, group)| match outcome {
                Outcome::Counted(_) => true,
                Outcome::Untried => group.len() <= UNTRIED_GROUP_SIZE,
                Outcome::NeverRan | Outcome::Refused => false,
            });
            let has_joined = fitting.is_some();
            let (outcome, group) = fitting.unwrap_or_else(|| {
                let group = vec![event(base), member];
                ((self.trial)(place, &group), group)
            });
            match fault_of(&group, &outcome, is_rare) {
                Some(why) => packing.left_out.push((code, why)),
                None => {
                    packing.groups.truncate(packing.groups.len() - usize::from(has_joined));
                    packing.groups.push(group);
                    packing.counted.push(code);
                }
            }
        }
        packing
    }

    fn add_groups(&mut self, topics: &[Topic], groups: Vec<Vec<Event>>) {
        match Events::from_groups(groups).and_then(|more| self.choice.events.with_groups_of(&more)) {
            Ok(events) => self.choice.events = events,
            Err(_) => {
                let why = format!("it would take more than {MAX_EVENTS} events; ask for fewer metrics at once");
                topics.iter().for_each(|topic| self.note_obstacle(topic, why.clone()));
            }
        }
    }

    /// The first of a topic's obstacles speaks for the others.
    fn note_obstacle(&mut self, topic: Topic, why: String) {
        self.choice.obstacles.entry(topic).or_insert(why);
    }
}

/// Why a group is of no use, going by its first event and its last, which may stay at 0 if it `is_rare`.
fn fault_of(group: &[Event], outcome: &Outcome, is_rare: bool) -> Option<String> {
    let text = || group.iter().map(|event| event.name.as_str()).collect::<Vec<_>>().join(" with ");
    match outcome {
        Outcome::Untried => None,
        Outcome::Refused => Some(format!("the kernel refuses to count {}", text())),
        Outcome::NeverRan => Some(format!("too few counters are free to count {}", text())),
        Outcome::Counted(counts) => {
            let mut judged = [0].into_iter().chain((!is_rare).then_some(group.len() - 1));
            let dead = &group[judged.find(|&place| counts[place] == 0)?].name;
            Some(format!("{dead} stays at 0 under a load that must move it, as when a hypervisor hides it"))
        }
    }
}

fn units(host: &Host, events: &Events) -> Result<BTreeMap<String, Unit>> {
    let mut units = BTreeMap::new();
    for event in events.distinct() {
        let Spec::Sysfs { pmu: named, terms } = &event.spec else { continue };
        let pmus = host.pmus()?;
        let pmu = match named {
            Some(name) => pmus.iter().find(|pmu| pmu.name.eq_ignore_ascii_case(name)),
            None => plan::definer(host, &pmus, None, terms).ok(),
        };
        if let Some((scale, unit)) = pmu.map(|pmu| sysfs::scale_and_unit(host, pmu, terms)).transpose()?.flatten() {
            units.insert(event.name.clone(), Unit { scale, unit });
        }
    }
    Ok(units)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::pmu::Pmu;
    use crate::host::processor::{CoreKind, Identity, Processor};

    const ZEN_4: Identity = Identity::Amd { family: 0x19, model: 0x11 };
    const SAPPHIRE_RAPIDS: Identity = Identity::Intel { family: 6, model: 0x8f };

    /// The plan for top-down on a PMU that shows the metrics register.
    fn plan(identity: Identity, may_use_bpf: bool, trial: impl Fn(&[Event]) -> Outcome) -> Choice {
        let root = tempfile::tempdir().unwrap();
        let events = root.path().join("sys/bus/event_source/devices/cpu/events");
        std::fs::create_dir_all(&events).unwrap();
        std::fs::write(events.join("topdown-fe-bound"), "event=0x00,umask=0x82\n").unwrap();
        let kinds = vec![CoreKind { identity, pmu: Some(Pmu { name: "cpu".to_owned(), kind: 4, cpus: None }) }];
        let mut choice = Request { topics: vec![TOP_DOWN], ..Request::default() }.choice(Events::cpi());
        choice.processor = Processor { kinds, ..Processor::default() };
        let host = &Host::open(root.path()).unwrap();
        Planner { host, choice, trial: &|_, group| trial(group), may_use_bpf }.plan().unwrap()
    }

    fn with_free_counters(free: usize) -> impl Fn(&[Event]) -> Outcome {
        move |group| if group.len() > free { Outcome::NeverRan } else { Outcome::Counted(vec![1; group.len()]) }
    }

    #[test]
    fn groups_fit_the_counters_that_are_free() {
        let sizes =
            |free| Vec::from_iter(plan(ZEN_4, false, with_free_counters(free)).events.each_group().map(<[_]>::len));
        assert_eq!([sizes(6), sizes(5), sizes(2), sizes(1)], [vec![2, 6, 3], vec![2, 5, 4], vec![2; 8], vec![2]]);
        assert!(plan(ZEN_4, false, with_free_counters(1)).obstacles[TOP_DOWN].contains("too few counters"));
    }

    #[test]
    fn the_register_is_used_where_it_works_and_is_cheap() {
        let leader = |choice: Choice| choice.events.list[2].name.clone();
        let without_register =
            |group: &[Event]| Outcome::Counted(vec![u64::from(!group[0].is(names::SLOTS)); group.len()]);
        assert_eq!(leader(plan(SAPPHIRE_RAPIDS, false, with_free_counters(8))), "r400");
        assert_eq!(leader(plan(SAPPHIRE_RAPIDS, true, with_free_counters(8))), "r1a4");
        assert_eq!(leader(plan(SAPPHIRE_RAPIDS, false, without_register)), "r1a4");
    }

    #[test]
    fn an_event_that_stays_at_0_is_left_out_unless_it_may() {
        let dead = |name: &'static str| {
            move |group: &[Event]| Outcome::Counted(group.iter().map(|event| u64::from(event.name != name)).collect())
        };
        let choice = plan(ZEN_4, false, dead("r2d6"));
        assert!(
            choice.events.names().all(|name| name != "r2d6") && choice.obstacles[TOP_DOWN].contains("r2d6 stays at 0")
        );
        assert!(plan(ZEN_4, false, dead("r1000060a0")).obstacles.is_empty());
    }
}
