//! Writes a recording.
//!
//! It is written from the same tallies as the rows are, so a replay gives the rows of the live run by construction.
//! Its readings run on from 0 at a cgroup's start, also where the counters behind them were replaced.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::{FORMAT, Header, Line};
use crate::counter::Slot;
use crate::event::Scope;
use crate::host::cgroup::CgroupPath;
use crate::measure::{Choice, Fault, Layout, TIMES, Tally};

/// One cgroup's interval.
pub(crate) struct Interval<'a> {
    pub slot: Slot,
    pub cgroup: &'a CgroupPath,
    pub start: Duration,
    pub end: Duration,
    pub ended: bool,
    pub tally: &'a Tally,
    pub faults: &'a [Fault],
}

#[derive(Default)]
struct Cumulative {
    /// By CPU and group.
    words: BTreeMap<(u32, usize), Vec<u64>>,
    last_ns: u64,
}

pub(crate) struct Recorder {
    /// Lines that wait to be written, so that a file gets whole intervals.
    lines: Vec<u8>,
    /// The time at which `t_ns` is 0.
    origin: Duration,
    cpus_and_groups: Vec<(u32, usize)>,
    cgroups: HashMap<Slot, Cumulative>,
    /// When each path last had a cgroup removed. Its successor's lines must come later.
    ended_ns: HashMap<CgroupPath, u64>,
}

impl Recorder {
    pub(crate) fn new(choice: &Choice, origin: Duration, started_s: f64) -> Self {
        let (events, mut lines) = (&choice.events, Vec::new());
        let header = Header {
            format: FORMAT,
            events: events.list.iter().map(|event| event.name.clone()).collect(),
            scope: Some(Scope::UserKernel.as_str().to_owned()),
            groups: Some(events.groups.iter().map(|group| group.len()).collect()),
            started_s: Some(started_s),
            escaped_paths: true,
            metrics: choice.topics.iter().map(|&topic| topic.to_owned()).collect(),
            silent: Some(choice.silent.clone()),
            units: choice.units.clone(),
        };
        push(&mut lines, &header);
        Self { lines, origin, cpus_and_groups: Vec::new(), cgroups: HashMap::new(), ended_ns: HashMap::new() }
    }

    /// Says what each cgroup gets a line for, whether or not it ran there.
    pub(crate) fn set_cpus_and_groups(&mut self, cpus_and_groups: Vec<(u32, usize)>) {
        self.cpus_and_groups = cpus_and_groups;
    }

    pub(crate) fn add(&mut self, layout: &Layout, interval: Interval<'_>) {
        let Interval { slot, cgroup, ended, tally, faults, .. } = interval;
        let t_ns = |time: Duration| time.saturating_sub(self.origin).as_nanos() as u64;
        let cumulative = self.cgroups.entry(slot).or_insert_with(|| {
            let free_from = self.ended_ns.remove(cgroup).map_or(0, |ended_ns| ended_ns + 1);
            Cumulative { last_ns: t_ns(interval.start).max(free_from), ..Cumulative::default() }
        });
        let text = cgroup.text();
        let line = |t_ns| Line { t_ns, cgroup: (&*text).into(), ..Line::default() };
        let reading = |t_ns, (cpu, group): (u32, usize), words: &[u64]| Line {
            cpu: Some(cpu),
            group: (group > 0).then_some(group),
            enabled_ns: Some(words[0]),
            running_ns: Some(words[1]),
            values: Some(words[TIMES..].to_vec()),
            ..line(t_ns)
        };

        let counted = tally.sums(layout).map(|(cpu, group, _)| (cpu, group));
        for counter in self.cpus_and_groups.iter().copied().chain(counted) {
            cumulative.words.entry(counter).or_insert_with(|| {
                let zeros = vec![0; TIMES + layout.events.groups[counter.1].len()];
                push(&mut self.lines, &reading(cumulative.last_ns, counter, &zeros));
                zeros
            });
        }
        for (cpu, group, words) in tally.sums(layout) {
            for (sum, word) in cumulative.words.entry((cpu, group)).or_default().iter_mut().zip(words) {
                *sum = sum.wrapping_add(*word);
            }
        }
        let end_ns = t_ns(interval.end).max(cumulative.last_ns + 1);
        cumulative.last_ns = end_ns;
        for (&counter, words) in &cumulative.words {
            push(&mut self.lines, &reading(end_ns, counter, words));
        }
        for Fault { group, note } in faults {
            let (error, code) = (Some(note.message().into()), Some(note.code().into()));
            push(&mut self.lines, &Line { group: *group, error, code, ..line(end_ns) });
        }
        if ended {
            push(&mut self.lines, &Line { gone: Some(true), ..line(end_ns) });
            self.cgroups.remove(&slot);
            self.ended_ns.insert(cgroup.clone(), end_ns);
        }
    }

    /// The lines since the last call.
    pub(crate) fn take_lines(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.lines)
    }
}

fn push(lines: &mut Vec<u8>, line: &impl serde::Serialize) {
    serde_json::to_writer(&mut *lines, line).expect("plain data can be written to memory");
    lines.push(b'\n');
}
