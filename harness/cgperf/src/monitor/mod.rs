//! Counts a selection of workloads, interval by interval, live or from a recording.

mod backend;
mod follow;
mod live;
mod replay;
mod selection;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::counter::recording::write::Tape;
use crate::error::{Error, Result};
use crate::event::{Events, Scope};
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::measure::{Measurement, Status};
use crate::workload::Workload;
use crate::workload::target::Subject;
pub use backend::Backend;
use live::Live;
use replay::Replay;
pub use selection::Selection;

/// Where a row's readings come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// perf_event groups on the cgroup.
    Perf,
    /// perf_event groups on each CPU, credited by BPF.
    Bpf,
    /// perf_event groups on the workload's threads.
    Process,
    /// A recording.
    Replay,
}

impl Source {
    /// The source's name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Perf => "perf",
            Self::Bpf => "bpf",
            Self::Process => "process",
            Self::Replay => "replay",
        }
    }
}

/// One target's result for one interval.
#[derive(Debug, Clone)]
pub struct Row {
    /// The same for as long as the target lives. A cgroup that is made again under its old name gets a new one.
    pub(crate) id: u64,
    pub(crate) subject: Arc<Subject>,
    pub(crate) source: Source,
    pub(crate) scope: &'static str,
    pub(crate) elapsed: Duration,
    pub(crate) measurement: Measurement,
}

impl Row {
    fn new(id: u64, subject: Subject, source: Source, scope: &'static str) -> Self {
        Self {
            id,
            subject: Arc::new(subject),
            source,
            scope,
            elapsed: Duration::ZERO,
            measurement: Measurement::default(),
        }
    }

    /// The cgroup that was counted; `None` for a workload that has none.
    pub fn cgroup(&self) -> Option<&CgroupPath> {
        self.subject.cgroup.as_ref()
    }

    /// The workload, if the cgroup is one's.
    pub fn workload(&self) -> Option<&Workload> {
        self.subject.workload.as_ref()
    }

    /// Where the readings came from.
    pub fn source(&self) -> Source {
        self.source
    }

    /// The processor modes that were counted: `user+kernel`, `user`, `kernel` or `mixed`.
    pub fn scope(&self) -> &'static str {
        self.scope
    }

    /// The length of the interval.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// How far the counts can be trusted.
    pub fn status(&self) -> Status {
        self.measurement.status
    }

    /// Scaled counts in the order of [`Events::names`]; `None` where unknown.
    pub fn counts(&self) -> &[Option<u64>] {
        &self.measurement.counts
    }

    /// The share of its enabled time for which the least served group was on the PMU.
    pub fn running_ratio(&self) -> Option<f64> {
        self.measurement.running_ratio
    }

    /// Cycles per instruction, if the status is [`Status::Ok`] and both were counted.
    pub fn cpi(&self) -> Option<f64> {
        self.measurement.cpi
    }

    /// How many CPUs it kept busy, on average.
    pub fn cpus(&self) -> Option<f64> {
        let busy = Duration::from_nanos(self.measurement.busy_ns?);
        (!self.elapsed.is_zero()).then(|| busy.div_duration_f64(self.elapsed))
    }
}

/// The rows of one interval.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Sweep<'a> {
    /// The end of the interval, in seconds of Unix time.
    pub time_s: f64,
    /// One for each target, gone ones included once.
    pub rows: &'a [Row],
}

/// How to count. The default is cycles and instructions, or software events on a host without a PMU.
#[derive(Debug, Clone, Default)]
pub struct Options {
    events: Option<Events>,
    backend: Backend,
    /// Events to count instead of the default, where the host can count them all.
    pub(crate) preferred: Option<Events>,
    /// Keep the raw readings for [`Monitor::tape`].
    pub(crate) record: bool,
    /// Replay a recording as one interval, from its first reading to its last.
    pub(crate) replay_whole: bool,
}

impl Options {
    /// Counts exactly these events, or fails.
    pub fn events(mut self, events: Events) -> Self {
        self.events = Some(events);
        self
    }

    /// Chooses how cgroups are counted.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = backend;
        self
    }
}

/// Why [`Monitor::wait`] returned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wake {
    Deadline,
    Interrupt,
    /// Every named target is gone.
    Finished,
}

/// Open counters for a selection, or a recording of them. Dropping it releases the PMU.
pub struct Monitor(Engine);

enum Engine {
    Live(Box<Live>),
    Replay(Box<Replay>),
}

impl Monitor {
    /// Starts counting. Under a root with a recording, it replays that instead.
    pub fn start(host: &Host, selection: &Selection, options: &Options) -> Result<Self> {
        let monitor = Self(if host.is_live() && !host.has_recording() {
            Engine::Live(Box::new(Live::start(host, selection, options)?))
        } else {
            Engine::Replay(Box::new(Replay::start(host, selection, options)?))
        });
        if *selection == Selection::All {
            selection::advise_strays(host)?;
        }
        Ok(monitor)
    }

    /// The events being counted.
    pub fn events(&self) -> &Events {
        match &self.0 {
            Engine::Live(live) => &live.events,
            Engine::Replay(replay) => replay.events(),
        }
    }

    /// Ends the interval that began at the start or at the last sweep, and begins the next.
    /// `None` once every named target is gone or the recording is over.
    pub fn sweep(&mut self) -> Option<Sweep<'_>> {
        match &mut self.0 {
            Engine::Live(live) => live.sweep(),
            Engine::Replay(replay) => replay.sweep(),
        }
    }

    pub(crate) fn is_replay(&self) -> bool {
        matches!(self.0, Engine::Replay(_))
    }

    /// For a recording, the length of its next interval; at its end it starts over, so that it plays in a loop.
    pub(crate) fn looping_pace(&mut self) -> Option<Duration> {
        match &mut self.0 {
            Engine::Live(_) => None,
            Engine::Replay(replay) => Some(replay.looping_pace()),
        }
    }

    /// The raw readings that have not been taken yet.
    pub(crate) fn tape(&mut self) -> Option<&mut Tape> {
        match &mut self.0 {
            Engine::Live(live) => live.tape.as_mut(),
            Engine::Replay(_) => None,
        }
    }

    /// Sleeps until `deadline` or until `interrupt` is readable, following cgroups as they come and go.
    pub(crate) fn wait(&mut self, deadline: Option<Instant>, interrupt: BorrowedFd<'_>) -> Result<Wake> {
        loop {
            let (changes, due) = match &mut self.0 {
                Engine::Live(live) => {
                    live.tend();
                    if live.is_finished() {
                        return Ok(Wake::Finished);
                    }
                    live.next_chore()
                }
                Engine::Replay(_) => (None, None),
            };
            let timeout =
                [deadline, due].into_iter().flatten().min().map(|at| at.saturating_duration_since(Instant::now()));
            let mut fds: Vec<_> = [Some(interrupt), changes]
                .into_iter()
                .flatten()
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
                .collect();
            match poll(&mut fds, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref()) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(errno) => return Err(Error::system("wait", errno)),
            }
            if !fds[0].revents().is_empty() {
                return Ok(Wake::Interrupt);
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(Wake::Deadline);
            }
        }
    }
}

fn unix_time_s() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0.0, |since| since.as_micros() as f64 / 1e6)
}

/// Says which events will be unknown because they cannot fire where `allowed` is the most that is counted.
fn advise_unavailable(host: &Host, events: &Events, allowed: Scope) {
    let names: Vec<&str> =
        events.list.iter().filter(|event| event.scope(allowed).is_none()).map(|event| event.name.as_str()).collect();
    if !names.is_empty() {
        host.advise(format!("unavailable in user mode: {}", names.join(", ")));
    }
}
