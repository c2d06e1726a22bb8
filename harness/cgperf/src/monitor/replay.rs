//! Plays a recording through the same arithmetic as live counters.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use super::{Options, Row, Selection, Source, Sweep, advise_unavailable, selection};
use crate::counter::recording::read::{Record, Recording, SWEEP_GAP_NS};
use crate::error::{Error, Result, listing};
use crate::event::Events;
use crate::host::cgroup::CgroupPath;
use crate::host::{Host, RECORDING};
use crate::measure::{Layout, Tally};
use crate::workload::target::Subject;
use crate::workload::{self, Search};

/// One life of one cgroup: from its first reading until it is gone.
struct Life {
    /// Its place among the selected subjects.
    subject: usize,
    /// Its records, as indices, in each sweep that has any.
    rounds: BTreeMap<usize, Vec<usize>>,
    gone: bool,
}

/// A life that is being played.
struct Playing {
    tally: Tally,
    /// When its interval began, and when it was last read.
    since_ns: u64,
    read_ns: u64,
}

pub(super) struct Replay {
    recording: Recording,
    layout: Layout,
    subjects: Vec<Subject>,
    lives: Vec<Life>,
    playing: HashMap<usize, Playing>,
    /// The sweeps at which intervals end, and how many of them have been played.
    stops: Vec<usize>,
    played: usize,
    whole: bool,
    rows: Vec<Row>,
}

impl Replay {
    pub(super) fn start(host: &Host, selection: &Selection, options: &Options) -> Result<Self> {
        let mut recording = Recording::load(host)?;
        if let Some(wanted) = &options.events {
            recording.keep_only(wanted)?;
        }
        let subjects = select(host, selection, &recording.cgroups)?;
        let lives = lives(&recording, &subjects);
        let stops = stops(&recording, &lives, options.replay_whole);
        if stops.is_empty() {
            return Err(Error::not_found(format!(
                "{} holds no interval: counts need two readings",
                host.shown(RECORDING).display()
            ))
            .with_fix("capture for longer"));
        }
        advise_unavailable(host, &recording.events, recording.scope);
        let layout = Layout::new(&recording.events, recording.scope);
        Ok(Self {
            recording,
            layout,
            subjects,
            lives,
            playing: HashMap::new(),
            stops,
            played: 0,
            whole: options.replay_whole,
            rows: Vec::new(),
        })
    }

    pub(super) fn events(&self) -> &Events {
        &self.recording.events
    }

    fn time_ns(&self, sweep: usize) -> u64 {
        self.recording.records[self.recording.sweeps[sweep].end - 1].t_ns
    }

    pub(super) fn looping_pace(&mut self) -> Duration {
        if self.played == self.stops.len() {
            self.played = 0;
            self.playing.clear();
        }
        let from = self.played.checked_sub(1).map_or(0, |last| self.stops[last]);
        Duration::from_nanos(self.time_ns(self.stops[self.played]) - self.time_ns(from))
    }

    pub(super) fn sweep(&mut self) -> Option<Sweep<'_>> {
        let stop = *self.stops.get(self.played)?;
        let from = self.played.checked_sub(1).map_or(0, |last| self.stops[last] + 1);
        self.played += 1;
        self.rows.clear();
        for at in 0..self.lives.len() {
            let row = self.play(at, from, stop);
            self.rows.extend(row);
        }
        Some(Sweep { time_s: self.recording.started_s + self.time_ns(stop) as f64 / 1e9, rows: &self.rows })
    }

    /// Plays one life over the sweeps `from..=stop`.
    fn play(&mut self, at: usize, from: usize, stop: usize) -> Option<Row> {
        let stop_ns = self.time_ns(stop);
        let (life, recording, layout) = (&self.lives[at], &self.recording, &self.layout);
        let (&born, &last) = (life.rounds.first_key_value()?.0, life.rounds.last_key_value()?.0);
        let mut rounds =
            life.rounds.range(from..=stop).map(|(_, round)| round.iter().map(|&record| &recording.records[record]));
        if born > stop || (last < from && (life.gone || recording.cut_off)) {
            return None;
        }
        if born >= from {
            let mut playing = Playing { tally: Tally::new(layout), since_ns: 0, read_ns: 0 };
            playing.round(recording, layout, rounds.next()?);
            playing.since_ns = playing.read_ns;
            self.playing.insert(at, playing);
        }
        let playing = self.playing.get_mut(&at)?;
        let gone = life.gone && last <= stop;
        let rounds: Vec<_> = rounds.collect();
        if rounds.is_empty() && !gone && born >= from && (born == stop || recording.cut_off || !self.whole) {
            return None;
        }
        // Differences run from the first reading to the last; those between only matter if they show a fault.
        let mut between = self.whole.then(|| Playing { tally: playing.tally.clone(), ..*playing });
        let last_read =
            rounds.iter().rposition(|round| round.clone().any(|record| recording.reading(record).is_some()));
        for (number, round) in rounds.into_iter().enumerate() {
            if let Some(between) = &mut between {
                between.round(recording, layout, round.clone());
            }
            if between.is_none() || Some(number) >= last_read {
                playing.round(recording, layout, round);
            }
        }
        // A cgroup whose readings just stop is neither idle nor complete.
        let fell_silent = !gone && !recording.cut_off && last < stop && stop_ns - playing.read_ns > SWEEP_GAP_NS;
        if fell_silent || between.is_some_and(|between| between.tally.is_incomplete()) {
            playing.tally.mark_incomplete();
        }
        let mut row = Row::new(
            at as u64,
            self.subjects[life.subject].clone(),
            Source::Replay,
            recording.events.scope_name(recording.scope),
        );
        playing.tally.close(layout, gone, &mut row.measurement);
        row.elapsed = Duration::from_nanos(playing.read_ns - playing.since_ns);
        playing.since_ns = playing.read_ns;
        Some(row)
    }
}

impl Playing {
    fn round<'a>(&mut self, recording: &Recording, layout: &Layout, records: impl Iterator<Item = &'a Record>) {
        let mut any_reading = false;
        for record in records {
            self.read_ns = record.t_ns;
            if record.failed {
                self.tally.mark_incomplete();
            }
            if let Some(reading) = recording.reading(record) {
                self.tally.observe(layout, reading);
                any_reading = true;
            }
        }
        if any_reading {
            self.tally.end_round();
        }
    }
}

fn lives(recording: &Recording, subjects: &[Subject]) -> Vec<Life> {
    let places: HashMap<&CgroupPath, usize> =
        subjects.iter().enumerate().filter_map(|(at, subject)| Some((subject.cgroup.as_ref()?, at))).collect();
    let selected: Vec<Option<usize>> = recording.cgroups.iter().map(|cgroup| places.get(cgroup).copied()).collect();
    let mut by_subject: Vec<Vec<Life>> = subjects.iter().map(|_| Vec::new()).collect();
    for (sweep, records) in recording.sweeps.iter().enumerate() {
        for at in records.clone() {
            let record = &recording.records[at];
            let Some(subject) = selected[record.cgroup] else { continue };
            let lives = &mut by_subject[subject];
            // `gone` may be said once for each CPU, or again at later times. Any other line is a new cgroup's.
            match lives.last() {
                Some(life) if life.gone && record.gone && !life.rounds.contains_key(&sweep) => continue,
                Some(life)
                    if !life.gone
                        || life
                            .rounds
                            .values()
                            .flatten()
                            .last()
                            .is_some_and(|&last| recording.records[last].t_ns == record.t_ns) => {}
                _ => lives.push(Life { subject, rounds: BTreeMap::new(), gone: false }),
            }
            if let Some(life) = lives.last_mut() {
                life.rounds.entry(sweep).or_default().push(at);
                life.gone |= record.gone;
            }
        }
    }
    let mut lives: Vec<Life> = by_subject.into_iter().flatten().collect();
    for life in lives.iter_mut().filter(|life| recording.cut_off && !life.gone) {
        // The cut may have taken some of the last sweep's CPUs with it.
        let readings = |round: &Vec<usize>| {
            round.iter().filter(|&&at| recording.reading(&recording.records[at]).is_some()).count()
        };
        if life.rounds.values().next_back().map(readings) < life.rounds.values().next().map(readings) {
            life.rounds.pop_last();
        }
    }
    lives
}

/// The sweeps that end an interval: those that read a cgroup again which goes on living, and the last.
/// The others only note a cgroup that came or went in between.
fn stops(recording: &Recording, lives: &[Life], whole: bool) -> Vec<usize> {
    let mut stops = BTreeSet::new();
    let mut last = None;
    for life in lives {
        let has_reading = |round: &[usize]| round.iter().any(|&at| recording.reading(&recording.records[at]).is_some());
        let later = life.rounds.iter().skip(1).take(life.rounds.len().saturating_sub(1 + usize::from(life.gone)));
        stops.extend(later.filter(|(_, round)| !whole && has_reading(round)).map(|(&sweep, _)| sweep));
        last = last.max(life.rounds.keys().next_back().copied().filter(|_| life.rounds.len() > 1 || life.gone));
    }
    stops.extend(last);
    stops.into_iter().collect()
}

fn select(host: &Host, selection: &Selection, recorded: &[CgroupPath]) -> Result<Vec<Subject>> {
    let recorded: BTreeSet<&CgroupPath> = recorded.iter().collect();
    let mut workloads = host.workloads()?;
    // A cgroup that came and went during the recording has no folder.
    let listed: BTreeSet<&CgroupPath> = workloads.iter().filter_map(|workload| workload.cgroup.as_ref()).collect();
    let unlisted = workload::in_cgroups(host, None, recorded.difference(&listed).copied(), Search::ForNames);
    workloads.extend(unlisted);
    let is_recorded = |cgroup: &Option<CgroupPath>| cgroup.as_ref().is_some_and(|cgroup| recorded.contains(cgroup));
    let missing = |what: String, workloads| {
        let titles = selection::named(recorded.iter().copied().cloned(), workloads);
        Error::not_found(format!(
            "the recording holds no {what}; candidates: {}",
            listing(titles.iter().map(Subject::title))
        ))
        .with_fix("name one of those, or capture again")
    };
    match selection {
        Selection::Targets(targets) => {
            let subjects = selection::resolve(host, targets, &workloads)?;
            match subjects.iter().find(|(_, subject)| !is_recorded(&subject.cgroup)) {
                Some((target, Subject { cgroup: None, .. })) => {
                    Err(missing(format!("readings of {target}, which has no cgroup of its own"), workloads))
                }
                Some((target, _)) => Err(missing(format!("readings of {target}"), workloads)),
                None => Ok(subjects.into_iter().map(|(_, subject)| subject).collect()),
            }
        }
        Selection::All => {
            workloads.retain(|workload| is_recorded(&workload.cgroup));
            if workloads.is_empty() {
                return Err(missing("workload".to_owned(), workloads));
            }
            Ok(workload::leaves(workloads).into_iter().map(Subject::from).collect())
        }
        Selection::Under(target) => {
            let parent = selection::parent(host, target, &workloads)?;
            let children: Vec<CgroupPath> =
                recorded.iter().filter(|cgroup| cgroup.parent().as_ref() == Some(&parent)).copied().cloned().collect();
            if children.is_empty() {
                return Err(missing(format!("child of {parent}"), workloads));
            }
            Ok(selection::named(children, workloads))
        }
    }
}
