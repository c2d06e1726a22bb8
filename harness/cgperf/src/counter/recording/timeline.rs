//! Puts a recording's lines in the order of a run: which cgroups live when, and where intervals end.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::read::{Record, Recording};
use crate::host::cgroup::CgroupPath;

/// One life of one cgroup, from its first line until it is gone. Its place among the lives is its id.
#[derive(Debug)]
pub(crate) struct Life {
    pub cgroup: CgroupPath,
    /// Never empty.
    pub rounds: Vec<Round>,
    pub is_gone: bool,
}

/// The lines of one life at one step.
#[derive(Debug)]
pub(crate) struct Round {
    pub step: usize,
    /// The time of the last of them.
    pub time: Duration,
    records: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct Timeline {
    pub recording: Recording,
    pub lives: Vec<Life>,
    /// For each step, the lives that have a round there, with that round's number.
    steps: Vec<Vec<(usize, usize)>>,
    /// The steps at which an interval ends, in order.
    pub interval_ends: Vec<usize>,
    /// Whether the recording is played as one interval.
    pub is_whole: bool,
}

impl Timeline {
    /// Takes only `cgroups`, which are in order of their paths.
    pub(crate) fn new(recording: Recording, cgroups: &[&CgroupPath], is_whole: bool) -> Self {
        let lives = find_lives(&recording, cgroups);
        let mut steps = vec![Vec::new(); recording.sweeps.len()];
        for (id, life) in lives.iter().enumerate() {
            for (number, round) in life.rounds.iter().enumerate() {
                steps[round.step].push((id, number));
            }
        }
        let interval_ends = find_interval_ends(&recording, &lives, is_whole);
        Self { recording, lives, steps, interval_ends, is_whole }
    }

    pub(crate) fn rounds_at(&self, step: usize) -> &[(usize, usize)] {
        &self.steps[step]
    }

    pub(crate) fn time_of(&self, step: usize) -> Duration {
        Duration::from_nanos(self.recording.records[self.recording.sweeps[step].end - 1].t_ns)
    }

    pub(crate) fn start_time(&self) -> Duration {
        Duration::from_nanos(self.recording.records.first().map_or(0, |record| record.t_ns))
    }
}

impl Round {
    pub(super) fn records<'a>(&'a self, recording: &'a Recording) -> impl Iterator<Item = &'a Record> {
        self.records.iter().map(|&record| &recording.records[record])
    }

    fn readings(&self, recording: &Recording) -> usize {
        self.records(recording).filter(|record| recording.reading(record).is_some()).count()
    }
}

/// A position in a timeline, which its clock moves and which its tree and its counters follow.
#[derive(Debug, Clone)]
pub(crate) struct Playhead {
    pub timeline: Arc<Timeline>,
    steps_taken: Arc<AtomicUsize>,
}

impl Playhead {
    pub(crate) fn new(timeline: Arc<Timeline>) -> Self {
        Self { timeline, steps_taken: Arc::default() }
    }

    /// `None` before the first step.
    pub(crate) fn step(&self) -> Option<usize> {
        self.steps_taken.load(Relaxed).checked_sub(1)
    }

    /// Moves on, and returns the new step.
    pub(crate) fn take_step(&self) -> usize {
        self.steps_taken.fetch_add(1, Relaxed)
    }

    /// The step at which the next interval ends.
    pub(crate) fn next_interval_end(&self) -> Option<usize> {
        let ends = &self.timeline.interval_ends;
        ends.get(ends.partition_point(|&end| Some(end) <= self.step())).copied()
    }
}

fn find_lives(recording: &Recording, cgroups: &[&CgroupPath]) -> Vec<Life> {
    let places: HashMap<&CgroupPath, usize> = cgroups.iter().copied().zip(0..).collect();
    let places: Vec<Option<usize>> = recording.cgroups.iter().map(|cgroup| places.get(cgroup).copied()).collect();
    let mut lives_by_cgroup: Vec<Vec<Life>> = cgroups.iter().map(|_| Vec::new()).collect();
    for (step, records) in recording.sweeps.iter().enumerate() {
        for number in records.clone() {
            let record = &recording.records[number];
            if let Some(place) = places[record.cgroup] {
                add_record(&mut lives_by_cgroup[place], cgroups[place], step, number, record);
            }
        }
    }
    let mut lives: Vec<Life> = lives_by_cgroup.into_iter().flatten().collect();
    for life in lives.iter_mut().filter(|life| recording.cut_off && !life.is_gone) {
        // The cut may have taken some of the last round's CPUs with it.
        let expected = life.rounds[0].readings(recording);
        life.rounds.pop_if(|last| last.readings(recording) < expected);
    }
    lives
}

/// Adds a line to the latest of a cgroup's lives, or begins a new life with it.
fn add_record(lives: &mut Vec<Life>, cgroup: &CgroupPath, step: usize, number: usize, record: &Record) {
    let time = Duration::from_nanos(record.t_ns);
    let round = || Round { step, time, records: vec![number] };
    let new_life = || Life { cgroup: cgroup.clone(), rounds: vec![round()], is_gone: record.gone };
    let Some(life) = lives.last_mut() else { return lives.push(new_life()) };
    let last = life.rounds.last_mut().expect("a life has a round");
    if life.is_gone && last.time != time {
        // `gone` may be said once for each CPU, or again at later times. Any other line is a new cgroup's.
        if !record.gone {
            lives.push(new_life());
        }
        return;
    }
    life.is_gone |= record.gone;
    if last.step == step {
        last.time = time;
        last.records.push(number);
    } else {
        life.rounds.push(round());
    }
}

/// An interval ends where a cgroup is read again and goes on living, and at the last step that tells anything.
/// The other steps only note a cgroup that came or went in between.
fn find_interval_ends(recording: &Recording, lives: &[Life], is_whole: bool) -> Vec<usize> {
    let mut ends = Vec::new();
    let mut last_step = None;
    for life in lives {
        if life.rounds.len() > 1 || life.is_gone {
            last_step = last_step.max(life.rounds.last().map(|round| round.step));
        }
        if !is_whole {
            let living = &life.rounds[..life.rounds.len() - usize::from(life.is_gone)];
            ends.extend(living.iter().skip(1).filter(|round| round.readings(recording) > 0).map(|round| round.step));
        }
    }
    ends.extend(last_step);
    ends.sort_unstable();
    ends.dedup();
    ends
}
