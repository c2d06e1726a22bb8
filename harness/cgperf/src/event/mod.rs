//! What to count, in perf's words: names, `{a,b}` groups, `:u` and `:k`.
//!
//! This file parses a list of events. `names` knows the kernel's generic events and `sysfs` those that a PMU describes.
//! `plan` turns the list into perf attributes, once for each kind of core. Nothing here opens a counter.

pub(crate) mod names;
pub(crate) mod plan;
pub(crate) mod sysfs;

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use crate::error::{Error, Result};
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
    /// From `:u` or `:k`.
    modifier: Option<Scope>,
}

impl Event {
    pub(crate) fn is(&self, code: Code) -> bool {
        self.spec == Spec::Code(code)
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
        let modifier = match modifier {
            "" => None,
            "u" => Some(Scope::User),
            "k" => Some(Scope::Kernel),
            "uk" | "ku" => Some(Scope::UserKernel),
            other => return Err(refuse(text, &format!("{other:?} is not one of the modifiers u and k"))),
        };
        let is_word =
            |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let spec = match (names::lookup(body), body.strip_suffix('/').and_then(|body| body.split_once('/'))) {
            (Some(code), _) => Spec::Code(code),
            (_, Some((pmu, terms))) if is_word(pmu) && terms.split([',', '=']).all(is_word) => {
                Spec::Sysfs { pmu: Some(pmu.to_owned()), terms: terms.to_owned() }
            }
            _ if is_word(body) => Spec::Sysfs { pmu: None, terms: body.to_owned() },
            _ => return Err(refuse(text, "it is neither a name nor of the form pmu/term=value/")),
        };
        Ok(Self { name, spec, modifier })
    }
}

/// A list of events in groups. The events of a group are on the PMU at the same times, so their ratio is exact.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Events {
    /// Group by group, each leader first.
    pub(crate) list: Vec<Event>,
    pub(crate) groups: Vec<Range<usize>>,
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

    pub(crate) fn built_in(text: &'static str) -> Self {
        text.parse().expect("a built-in event list is valid")
    }

    pub(crate) fn from_groups(groups: Vec<Vec<Event>>) -> Result<Self> {
        let mut events = Self { list: Vec::new(), groups: Vec::new() };
        for group in groups {
            events.groups.push(events.list.len()..events.list.len() + group.len());
            events.list.extend(group);
        }
        if events.list.len() > MAX_EVENTS {
            return Err(Error::usage(format!("{} events are over the limit of {MAX_EVENTS}", events.list.len()))
                .with_fix("count them in several runs"));
        }
        let repeated = events
            .list
            .iter()
            .enumerate()
            .find(|(at, event)| events.list[..*at].iter().any(|earlier| earlier.name == event.name));
        match repeated {
            Some((_, event)) => Err(Error::usage(format!("event {} is named twice", event.name))
                .with_fix("name each event once; for a second copy, use an alias or add :uk")),
            None => Ok(events),
        }
    }

    /// The events' names, in the order of [`Row::counts`](crate::Row::counts).
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.list.iter().map(|event| event.name.as_str())
    }

    /// The place of the `instructions` that counts in the same scope as the event at `at`.
    pub(crate) fn instructions_for(&self, at: usize) -> Option<usize> {
        let scope = self.list[at].scope(Scope::UserKernel);
        self.list.iter().position(|other| other.is(INSTRUCTIONS) && other.scope(Scope::UserKernel) == scope)
    }

    /// The places of the cycles and instructions that give CPI.
    pub(crate) fn cpi_places(&self) -> Option<(usize, usize)> {
        (0..self.list.len())
            .filter(|&at| self.list[at].is(CYCLES))
            .find_map(|at| Some((at, self.instructions_for(at)?)))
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

    /// Outside braces, cycles and instructions share a group, software events share one, and any other has its own.
    fn from_str(text: &str) -> Result<Self> {
        let mut groups: Vec<Vec<Event>> = Vec::new();
        let (mut cpi_group, mut software_group) = (None, None);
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
            let next = groups.len();
            let group = match &event {
                event if event.is(CYCLES) || event.is(INSTRUCTIONS) => *cpi_group.get_or_insert(next),
                event if event.is_software() => *software_group.get_or_insert(next),
                _ => next,
            };
            groups.resize_with(next.max(group + 1), Vec::new);
            groups[group].push(event);
        }
        Self::from_groups(groups)
    }
}

impl fmt::Display for Events {
    /// Writes the list for perf's `-e`, with its groups spelled out.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = |range: &Range<usize>| match self.names().skip(range.start).take(range.len()).collect::<Vec<_>>()[..]
        {
            [alone] => alone.to_owned(),
            ref members => format!("{{{}}}", members.join(",")),
        };
        f.write_str(&self.groups.iter().map(group).collect::<Vec<_>>().join(","))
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
    fn braces_and_modifiers() {
        assert_eq!(
            grouped("{cycles,cpu/event=1,umask=2/}:u,instructions:k"),
            "{cycles:u,cpu/event=1,umask=2/u},instructions:k"
        );
        let events: Events = "cycles:u,instructions:k".parse().unwrap();
        assert_eq!((events.cpi_places(), events.scope_name(Scope::UserKernel)), (None, "mixed"));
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
