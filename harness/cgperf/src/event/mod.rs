//! What to count, in perf's words: names, `{a,b}` groups, `:u` and `:k`.
//!
//! This file parses a list of events. `names` knows the kernel's generic events and `sysfs` those that a PMU describes.
//! `processor` has each known processor's own events. `plan` turns the list into perf attributes, once for each kind
//! of core. Nothing here opens a counter.

pub(crate) mod names;
pub(crate) mod plan;
pub(crate) mod processor;
pub(crate) mod sysfs;

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::host::processor::Processor;
use names::{CYCLES, Code, INSTRUCTIONS};

/// The most events in one run. A PMU has about eight counters, so more would mostly be estimates.
pub(crate) const MAX_EVENTS: usize = 32;

/// The processor modes in which an event counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    UserKernel,
    User,
    Kernel,
}

impl Scope {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::UserKernel => "user+kernel",
            Self::User => "user",
            Self::Kernel => "kernel",
        }
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        [Self::UserKernel, Self::User, Self::Kernel].into_iter().find(|scope| scope.as_str() == name)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Spec {
    /// One of the kernel's generic events, or a raw code.
    Code(Code),
    /// `pmu/terms/`, or a bare name that some PMU may define.
    Sysfs { pmu: Option<String>, terms: String },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Event {
    /// As it was typed, which is its key in the output.
    pub name: String,
    pub spec: Spec,
    /// The generic or raw event that it is, also where it is written as one PMU's.
    pub code: Option<Code>,
    /// From `:u` or `:k`.
    modifier: Option<Scope>,
}

impl Event {
    pub(crate) fn is(&self, code: Code) -> bool {
        self.code == Some(code)
    }

    /// The PMU that it names.
    pub(crate) fn pmu(&self) -> Option<&str> {
        match &self.spec {
            Spec::Sysfs { pmu, .. } => pmu.as_deref(),
            Spec::Code(_) => None,
        }
    }

    /// A generic or raw event, on one PMU or on all.
    pub(crate) fn of_code(code: Code, pmu: Option<&str>) -> Self {
        let body = names::name_of(code);
        let (name, spec) = match pmu {
            Some(pmu) => (format!("{pmu}/{body}/"), Spec::Sysfs { pmu: Some(pmu.to_owned()), terms: body }),
            None => (body, Spec::Code(code)),
        };
        Self { name, spec, code: Some(code), modifier: None }
    }

    /// An event that names no PMU, as that of one kind of core.
    pub(crate) fn on_pmu(&self, pmu: &str) -> Result<Self> {
        let (body, modifier) = self.name.split_once(':').unwrap_or((&self.name, ""));
        if self.is_software() { Ok(self.clone()) } else { Self::parse(&format!("{pmu}/{body}/{modifier}"), "") }
    }

    /// Whether it counts cache, TLB or branch misses, as a generic event or as one of the processor's own.
    pub(crate) fn counts_misses(&self, processor: &Processor) -> bool {
        let mut own = processor.kinds.iter().filter_map(processor::model_of).flat_map(|model| model.misses.all());
        self.code.is_some_and(|code| code.counts_misses() || own.any(|raw| names::raw(raw) == code))
    }

    /// Outside braces, the events that have the same key share a group.
    fn group_key(&self) -> Option<(Code, Option<String>)> {
        let leader = match (self.code?, &self.spec) {
            (CYCLES | INSTRUCTIONS, _) => CYCLES,
            _ if self.is_software() => names::TASK_CLOCK,
            (_, Spec::Sysfs { terms, .. }) if terms == "slots" || terms.starts_with("topdown-") => names::SLOTS,
            _ => return None,
        };
        Some((leader, self.pmu().map(str::to_owned)))
    }

    pub(crate) fn is_software(&self) -> bool {
        matches!(self.spec, Spec::Code(code) if code.kind == names::SOFTWARE)
    }

    pub(crate) fn is_clock(&self) -> bool {
        self.is(names::CPU_CLOCK) || self.is(names::TASK_CLOCK)
    }

    /// Its scope where at most `allowed` may be counted, or `None` if it cannot fire there.
    pub(crate) fn scope(&self, allowed: Scope) -> Option<Scope> {
        let scope = match (self.modifier.unwrap_or(Scope::UserKernel), allowed) {
            (Scope::UserKernel, scope) | (scope, Scope::UserKernel) => scope,
            (asked, allowed) => (asked == allowed).then_some(asked)?,
        };
        (scope != Scope::User || !names::KERNEL_ONLY.iter().any(|&code| self.is(code))).then_some(scope)
    }

    /// Parses one event; `inherited` is the modifier of its group.
    pub(crate) fn parse(text: &str, inherited: &str) -> Result<Self> {
        let (body, modifier, joint) = match text.rfind('/') {
            Some(slash) => (&text[..=slash], text[slash + 1..].trim_start_matches(':'), ""),
            None => text.split_once(':').map_or((text, "", ":"), |(body, modifier)| (body, modifier, ":")),
        };
        let (name, modifier) = match (modifier, inherited) {
            ("", "") => (text.to_owned(), ""),
            ("", inherited) => (format!("{body}{joint}{inherited}"), inherited),
            (own, _) => (text.to_owned(), own),
        };
        let modifier = match modifier.to_ascii_lowercase().as_str() {
            "" => None,
            "u" => Some(Scope::User),
            "k" => Some(Scope::Kernel),
            "uk" | "ku" => Some(Scope::UserKernel),
            other => return Err(refuse(text, &format!("{other:?} is not one of the modifiers u and k"))),
        };
        let is_word =
            |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let body = &body.to_ascii_lowercase();
        let spec = match (names::lookup(body), body.strip_suffix('/').and_then(|body| body.split_once('/'))) {
            (Some(code), _) => Spec::Code(code),
            (_, Some((pmu, terms))) if is_word(pmu) && terms.split([',', '=']).all(is_word) => {
                Spec::Sysfs { pmu: Some(pmu.to_owned()), terms: terms.to_owned() }
            }
            _ if is_word(body) => Spec::Sysfs { pmu: None, terms: body.clone() },
            _ => return Err(refuse(text, "it is neither a name nor of the form pmu/term=value/")),
        };
        let code = match &spec {
            Spec::Code(code) => Some(*code),
            Spec::Sysfs { terms, .. } => names::lookup_in_pmu(terms),
        };
        Ok(Self { name, spec, code, modifier })
    }
}

/// A list of events in groups. The events of a group are on the PMU at the same times, so their ratio is exact.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Events {
    /// Group by group, each leader first.
    pub(crate) list: Vec<Event>,
    pub(crate) groups: Vec<Range<usize>>,
    /// The place in `list` of the first event of each name. An event may stand in several groups.
    distinct: Vec<usize>,
    /// For each event of `list`, the place of its name in `distinct`.
    columns: Vec<usize>,
}

impl Events {
    /// Cycles and instructions.
    pub(crate) fn cpi() -> Self {
        Self::built_in("cycles,instructions")
    }

    /// What any host can count.
    pub(crate) fn software() -> Self {
        Self::built_in("task-clock,context-switches,cpu-migrations,page-faults")
    }

    fn built_in(text: &'static str) -> Self {
        text.parse().expect("a built-in event list is valid")
    }

    pub(crate) fn from_groups(groups: Vec<Vec<Event>>) -> Result<Self> {
        let total: usize = groups.iter().map(Vec::len).sum();
        if total > MAX_EVENTS {
            return Err(Error::usage(format!("{total} events are over the limit of {MAX_EVENTS}"))
                .with_fix("count them in several runs"));
        }
        let mut events = Self { list: Vec::new(), groups: Vec::new(), distinct: Vec::new(), columns: Vec::new() };
        for group in groups {
            let start = events.list.len();
            for event in group {
                if events.list[start..].iter().any(|earlier| earlier.name == event.name) {
                    return Err(named_twice(&event));
                }
                let column = events.names().position(|name| name == event.name);
                events.columns.push(column.unwrap_or(events.distinct.len()));
                if column.is_none() {
                    events.distinct.push(events.list.len());
                }
                events.list.push(event);
            }
            events.groups.push(start..events.list.len());
        }
        Ok(events)
    }

    /// These events, and each group of `more` that none of their groups holds already.
    pub(crate) fn with_groups_of(&self, more: &Self) -> Result<Self> {
        let mut groups: Vec<Vec<Event>> = self.each_group().map(<[Event]>::to_vec).collect();
        for wanted in more.each_group() {
            if !groups.iter().any(|group| wanted.iter().all(|event| group.contains(event))) {
                groups.push(wanted.to_vec());
            }
        }
        Self::from_groups(groups)
    }

    pub(crate) fn each_group(&self) -> impl Iterator<Item = &[Event]> {
        self.groups.iter().map(|range| &self.list[range.clone()])
    }

    /// The events' names, each once, in the order of [`Row::counts`](crate::Row::counts).
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.distinct().map(|event| event.name.as_str())
    }

    /// The first event of each name.
    pub(crate) fn distinct(&self) -> impl ExactSizeIterator<Item = &Event> {
        self.distinct.iter().map(|&place| &self.list[place])
    }

    /// The place among the names of the event at `place`.
    pub(crate) fn column_of(&self, place: usize) -> usize {
        self.columns[place]
    }

    pub(crate) fn group_of(&self, place: usize) -> usize {
        self.groups.partition_point(|group| group.end <= place)
    }

    /// A group as perf's `-e` takes it.
    pub(crate) fn group_text(&self, group: usize) -> String {
        match &self.list[self.groups[group].clone()] {
            [alone] if self.list.iter().filter(|event| event.name == alone.name).count() == 1 => alone.name.clone(),
            members => format!("{{{}}}", members.iter().map(|event| &*event.name).collect::<Vec<_>>().join(",")),
        }
    }

    /// One word for the scope of all the events that can fire.
    pub(crate) fn scope_name(&self, allowed: Scope) -> &'static str {
        let mut scopes = self.list.iter().filter_map(|event| event.scope(allowed));
        let first = scopes.next().unwrap_or(if allowed == Scope::UserKernel { Scope::User } else { allowed });
        if scopes.all(|scope| scope == first) { first.as_str() } else { "mixed" }
    }
}

impl FromStr for Events {
    type Err = Error;

    /// Outside braces, cycles and instructions share a group, and so do software events, and Intel's `slots` and
    /// `topdown-` events. Any other has its own.
    fn from_str(text: &str) -> Result<Self> {
        let mut groups: Vec<Vec<Event>> = Vec::new();
        let mut outside_braces: Vec<String> = Vec::new();
        let mut shared_groups = HashMap::new();
        for item in split(text)? {
            if let Some((members, modifier)) = item.strip_prefix('{').and_then(|rest| rest.rsplit_once('}')) {
                if !modifier.is_empty() && !modifier.starts_with(':') {
                    return Err(refuse(item, "a comma is missing after the group"));
                }
                let parse = |member: &&str| Event::parse(member, modifier.trim_start_matches(':'));
                groups.push(split(members)?.iter().map(parse).collect::<Result<_>>()?);
                continue;
            }
            let event = Event::parse(item, "")?;
            if outside_braces.contains(&event.name) {
                return Err(named_twice(&event));
            }
            outside_braces.push(event.name.clone());
            let next = groups.len();
            let group = event.group_key().map_or(next, |key| *shared_groups.entry(key).or_insert(next));
            groups.resize_with(next.max(group + 1), Vec::new);
            let place = if event.is(names::SLOTS) { 0 } else { groups[group].len() };
            groups[group].insert(place, event);
        }
        Self::from_groups(groups)
    }
}

impl fmt::Display for Events {
    /// Writes the list for perf's `-e`, with its groups spelled out.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&(0..self.groups.len()).map(|group| self.group_text(group)).collect::<Vec<_>>().join(","))
    }
}

/// Splits at the commas that are outside braces and slashes.
fn split(text: &str) -> Result<Vec<&str>> {
    let (mut in_braces, mut in_slashes) = (false, false);
    let is_separator = |c| {
        match c {
            '{' | '}' => in_braces = c == '{',
            '/' => in_slashes = !in_slashes,
            _ => {}
        }
        c == ',' && !in_braces && !in_slashes
    };
    let items: Vec<&str> = text.split(is_separator).map(str::trim).collect();
    if in_braces || in_slashes {
        return Err(refuse(text, "a brace or a slash is not closed"));
    }
    if items.contains(&"") {
        return Err(refuse(text, "a name is missing"));
    }
    Ok(items)
}

fn named_twice(event: &Event) -> Error {
    Error::usage(format!("event {} is named twice", event.name))
        .with_fix("name it once in each group, as in {cycles,instructions},{cache-misses,instructions}")
}

fn refuse(text: &str, why: &str) -> Error {
    Error::usage(format!("cannot read the event {text:?}: {why}"))
        .with_fix("write events as perf does: cycles,instructions:u,{a,b},cpu/event=0x3c/")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grouped(text: &str) -> String {
        text.parse::<Events>().unwrap().to_string()
    }

    #[test]
    fn default_groups() {
        assert_eq!(
            grouped("cycles, cache-misses,task-clock,instructions,cs,r1a8"),
            "{cycles,instructions},cache-misses,{task-clock,cs},r1a8"
        );
    }

    #[test]
    fn each_pmu_has_its_own_default_groups_and_slots_leads() {
        assert_eq!(
            grouped(
                "cpu_core/cycles/,cpu_atom/cycles/,topdown-retiring,cpu_atom/instructions/,slots,cpu_core/instructions/"
            ),
            "{cpu_core/cycles/,cpu_core/instructions/},{cpu_atom/cycles/,cpu_atom/instructions/},{slots,topdown-retiring}"
        );
    }

    #[test]
    fn braces_and_modifiers() {
        assert_eq!(
            grouped("{cycles,cpu/event=1,umask=2/}:u,instructions:k"),
            "{cycles:u,cpu/event=1,umask=2/u},instructions:k"
        );
        let events: Events = "cycles:u,instructions:k".parse().unwrap();
        assert_eq!(events.scope_name(Scope::UserKernel), "mixed");
    }

    #[test]
    fn an_event_may_stand_in_several_groups_and_has_one_name() {
        let events: Events = "{cycles,instructions},{cache-misses,instructions}".parse().unwrap();
        assert_eq!(events.names().collect::<Vec<_>>(), ["cycles", "instructions", "cache-misses"]);
        assert_eq!([0, 1, 2, 3].map(|place| events.column_of(place)), [0, 1, 2, 1]);
    }

    #[test]
    fn names_may_be_in_any_letter_case() {
        for (typed, usual) in
            [("CYCLES:U", "cycles:u"), ("l1-DCACHE-Loads", "L1-dcache-loads"), ("MSR/TSC/", "msr/tsc/")]
        {
            let [typed, usual] = [typed, usual].map(|text| Event::parse(text, "").unwrap());
            assert_eq!((typed.spec, typed.modifier), (usual.spec, usual.modifier));
        }
    }

    #[test]
    fn events_that_cannot_fire_have_no_scope() {
        let scope = |text, allowed| Event::parse(text, "").unwrap().scope(allowed);
        assert_eq!(scope("context-switches", Scope::User), None);
        assert_eq!(scope("cs:u", Scope::UserKernel), None);
        assert_eq!(scope("cycles:k", Scope::User), None);
        assert_eq!(scope("page-faults", Scope::User), Some(Scope::User));
    }

    #[test]
    fn bad_lists_are_refused() {
        for text in
            ["", "a,,b", "{a,b", "{}", "{a,{b}}", "{a}b", "cycles:p", "cpu/event=1", "cpu//", "cycles,cycles", "a b"]
        {
            assert!(text.parse::<Events>().is_err(), "{text}");
        }
    }
}
