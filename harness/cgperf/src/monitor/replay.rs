//! Sets the loop up on a recording, which plays the clock, the cgroup tree and the counters.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::backend::{Opened, Opener};
use super::clock::{Clock, Step};
use super::engine::{Ending, Engine, Parts};
use super::roster::{Roster, Rule};
use super::tree::{Change, Tree};
use super::{Monitor, Options};
use crate::counter::recording::read::Recording;
use crate::counter::recording::replay::ReplayCounters;
use crate::counter::recording::timeline::{Playhead, Timeline};
use crate::error::{Error, Result, Topic, listing};
use crate::host::cgroup::CgroupPath;
use crate::host::{Host, RECORDING};
use crate::measure::Layout;
use crate::workload::selection::{self, Selection};
use crate::workload::target::Subject;
use crate::workload::{self, Search, Workload};

/// A recording whose readings share one time must not be replayed in a busy loop.
const MIN_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) struct Replay {
    host: Host,
    timeline: Arc<Timeline>,
    layout: Layout,
    rule: Rule,
    workloads: Vec<Workload>,
}

impl Replay {
    pub(super) fn load(host: &Host, selection: &Selection, options: &Options) -> Result<Self> {
        Self::new(host, Recording::load(host)?, selection, options)
    }

    pub(crate) fn new(host: &Host, mut recording: Recording, selection: &Selection, options: &Options) -> Result<Self> {
        let choice = recording.choose(host, &options.request)?;
        let recorded = recording.cgroups.clone();
        let recorded: BTreeSet<&CgroupPath> = recorded.iter().collect();
        let workloads = workloads_of(host, &recorded)?;
        let (rule, cgroups) = select(host, selection, &recorded, &workloads)?;
        let layout = Layout::new(choice, recording.scope);
        let timeline = Timeline::new(recording, &cgroups, options.replay_whole);
        if timeline.interval_ends.is_empty() {
            let cause = format!("{} holds no interval: counts need two readings", host.shown(RECORDING).display());
            return Err(Error::not_found(cause).about(Topic::Captures).with_fix("capture for longer"));
        }
        Ok(Self { host: host.clone(), timeline: Arc::new(timeline), layout, rule, workloads })
    }

    pub(crate) fn into_monitor(self) -> Result<Monitor> {
        Ok(Monitor { engine: Box::new(self.start()?), replay: Some(self), statistics: None, profiler: None })
    }

    /// An engine at the start of the recording.
    pub(super) fn start(&self) -> Result<Engine> {
        let playhead = Playhead::new(self.timeline.clone());
        let tree = RecordedTree { playhead: playhead.clone(), reported: None };
        let mut engine = Engine::new(Parts {
            host: self.host.clone(),
            layout: self.layout.clone(),
            clock: Box::new(playhead.clone()),
            roster: Roster::new(self.rule.clone(), &self.host, self.workloads.clone()),
            cgroups: Some((Box::new(tree), Box::new(playhead))),
            ending: Ending::ClockStops,
        });
        engine.open_counters()?;
        engine.start(false);
        Ok(engine)
    }
}

impl Clock for Playhead {
    fn now(&self) -> Duration {
        self.step().map_or(self.timeline.start_time(), |step| self.timeline.time_of(step))
    }

    fn unix_time_s(&self) -> f64 {
        self.timeline.recording.started_s + self.now().as_nanos() as f64 / 1e9
    }

    fn advance(&mut self) -> Step {
        match self.next_interval_end() {
            None => Step::Over,
            Some(end) if self.take_step() == end => Step::IntervalEnd,
            Some(_) => Step::Within,
        }
    }

    fn next_interval(&self) -> Option<Duration> {
        Some((self.timeline.time_of(self.next_interval_end()?) - self.now()).max(MIN_INTERVAL))
    }
}

impl Opener for Playhead {
    fn open(&mut self, _cgroups: usize) -> Result<Opened> {
        Ok(Opened { counters: Box::new(ReplayCounters::new(self.clone())), notifier: None })
    }
}

/// A cgroup is created at its first line, and removed at the one that says it is gone.
struct RecordedTree {
    playhead: Playhead,
    /// The last step whose changes were given.
    reported: Option<usize>,
}

impl Tree for RecordedTree {
    fn changes(&mut self, _now: Duration) -> Vec<Change> {
        let Some(step) = self.playhead.step().filter(|&step| Some(step) != self.reported) else { return Vec::new() };
        self.reported = Some(step);
        let mut changes = Vec::new();
        for &(place, round) in self.playhead.timeline.rounds_at(step) {
            let life = &self.playhead.timeline.lives[place];
            let (id, time) = (place as u64, life.rounds[round].time);
            if round == 0 {
                changes.push(Change::Created { id, cgroup: life.cgroup.clone(), counted_from: Some(time) });
            }
            if life.is_gone && round + 1 == life.rounds.len() {
                changes.push(Change::Removed { id, at: time });
            }
        }
        changes
    }
}

/// The host's workloads, and those that came and went during the recording and so have no folder.
fn workloads_of(host: &Host, recorded: &BTreeSet<&CgroupPath>) -> Result<Vec<Workload>> {
    let mut workloads = host.workloads()?;
    let listed: BTreeSet<&CgroupPath> = workloads.iter().filter_map(|workload| workload.cgroup.as_ref()).collect();
    let unlisted = workload::in_cgroups(host, None, recorded.difference(&listed).copied(), Search::ForNames);
    workloads.extend(unlisted);
    Ok(workloads)
}

/// The rule for a selection, and the recorded cgroups that it may take.
fn select<'a>(
    host: &Host,
    selection: &Selection,
    recorded: &BTreeSet<&'a CgroupPath>,
    workloads: &[Workload],
) -> Result<(Rule, Vec<&'a CgroupPath>)> {
    let owners: HashMap<&CgroupPath, &Workload> =
        workloads.iter().filter_map(|workload| Some((workload.cgroup.as_ref()?, workload))).collect();
    let missing = |what: String| {
        let title =
            |cgroup: &&CgroupPath| owners.get(cgroup).map_or_else(|| cgroup.to_string(), |owner| owner.target());
        Error::not_found(format!("the recording holds no {what}; candidates: {}", listing(recorded.iter().map(title))))
            .about(Topic::Captures)
            .with_fix("name one of those, or capture again")
    };
    let mut cgroups: Vec<&CgroupPath> = recorded.iter().copied().collect();
    match selection {
        Selection::Targets(targets) => {
            let subjects = selection::resolve(host, targets, workloads)?;
            let mut wanted = BTreeSet::new();
            for (target, Subject { cgroup, .. }) in &subjects {
                match cgroup {
                    Some(cgroup) if recorded.contains(cgroup) => wanted.insert(cgroup),
                    Some(_) => return Err(missing(format!("readings of {target}"))),
                    None => return Err(missing(format!("readings of {target}, which has no cgroup of its own"))),
                };
            }
            cgroups.retain(|cgroup| wanted.contains(cgroup));
            Ok((Rule::named(&subjects), cgroups))
        }
        Selection::All => {
            cgroups.retain(|cgroup| owners.contains_key(cgroup));
            if cgroups.is_empty() { Err(missing("workload".to_owned())) } else { Ok((Rule::All, cgroups)) }
        }
        Selection::Under(target) => {
            let parent = selection::parent(host, target, workloads)?;
            cgroups.retain(|cgroup| cgroup.is_child_of(&parent));
            if cgroups.is_empty() {
                Err(missing(format!("child of {parent}")))
            } else {
                Ok((Rule::Under(parent), cgroups))
            }
        }
    }
}
