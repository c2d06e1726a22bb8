//! Counts a selection of workloads, interval by interval.
//!
//! There is one loop, the `engine`, and it is handed its world: a `clock`, the changes of a cgroup `tree`, a `backend`
//! that opens counters, and a `roster` that says which cgroups get a row. `live` makes those from the running kernel
//! and `replay` from a recording, and the tests script them. The engine cannot tell which it has.
//!
//! A sampler of `statistics` can run in the same loop, and `diagnosis` makes reports of both. So can a profiler.
//!
//! A monitor keeps no thread. Between two sweeps it does nothing unless the program lets it wait.

mod backend;
mod clock;
pub(crate) mod command;
pub(crate) mod diagnosis;
mod engine;
mod follower;
mod live;
pub(crate) mod profiling;
pub(crate) mod replay;
mod roster;
mod statistics;
#[cfg(test)]
mod tests;
mod tree;
mod v1_jobs;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::counter::bpf::RingSize;
use crate::counter::choice::Request;
use crate::error::{Error, Result};
use crate::event::Events;
use crate::host::Host;
use crate::measure::{Layout, Source, Sweep};
use crate::observe::Started;
use crate::profile::Profiler;
use crate::workload::selection::Selection;
pub use backend::Backend;
use engine::Engine;
#[cfg(feature = "serve")]
pub(crate) use engine::length_of_search_in_a_pod;
use replay::Replay;
pub(crate) use statistics::Sampling;
use statistics::Statistics;

/// How to count. The default is cycles and instructions, or software events on a host without a PMU.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub(crate) request: Request,
    backend: Backend,
    /// Keep the readings for [`Monitor::take_recording`].
    pub(crate) record: bool,
    /// Replay a recording as one interval, from its first reading to its last.
    pub(crate) replay_whole: bool,
    /// Go on while a pod may still restart a container that is a target.
    pub(crate) await_restarts: bool,
    /// Follow whole lives: a row holds the work of the workloads inside it, a pod has one beside its containers, and a
    /// wait ends at each birth and end.
    pub(crate) whole_lives: bool,
    /// Take systemd's system services for workloads too.
    pub(crate) with_services: bool,
    pub(crate) ring_size: RingSize,
    pub(crate) statistics: Option<Sampling>,
}

impl Options {
    /// Counts exactly these events, or fails.
    pub fn events(mut self, events: Events) -> Self {
        self.request.events = Some(events);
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
    /// A workload was born or has ended, and the options ask to be told.
    Change,
}

/// Open counters for a selection, or a recording of them. Dropping it releases the PMU.
pub struct Monitor {
    engine: Box<Engine>,
    /// What it takes to play a recording again from its start.
    replay: Option<Replay>,
    statistics: Option<Statistics>,
    pub(crate) profiler: Option<Profiler>,
}

impl Monitor {
    /// Starts counting. Under a root with a recording, it replays that instead.
    pub fn start(host: &Host, selection: &Selection, options: &Options) -> Result<Self> {
        let mut monitor = if host.has_live_counters() {
            Self {
                engine: Box::new(live::start(host, selection, options)?),
                replay: None,
                statistics: None,
                profiler: None,
            }
        } else {
            Replay::load(host, selection, options)?.into_monitor()?
        };
        monitor.layout().warnings().for_each(|note| host.add_warning(note));
        if *selection == Selection::All {
            host.warn_of_workloads_without_cgroups(host.has_live_counters() && !options.record)?;
        }
        if let Some(sampling) = options.statistics {
            monitor.add_statistics(Statistics::open(host, sampling)?);
        }
        Ok(monitor)
    }

    fn add_statistics(&mut self, statistics: Statistics) {
        self.engine.has_statistics = statistics.takes_all;
        self.statistics = Some(statistics);
        self.start_sampling_new_workloads();
    }

    /// The events being counted.
    pub fn events(&self) -> &Events {
        &self.layout().events
    }

    /// Ends the interval that began at the start or at the last sweep, and begins the next.
    /// `None` once every named target is gone or the recording is over.
    pub fn sweep(&mut self) -> Option<Sweep<'_>> {
        self.start_sampling_new_workloads();
        let Sweep { time_s, since_start, length, .. } = self.engine.sweep()?;
        let rows = &self.engine.rows;
        self.statistics.iter_mut().for_each(|statistics| statistics.add_rows(rows, self.engine.living()));
        Some(Sweep { time_s, rows, since_start, length })
    }

    pub(crate) fn layout(&self) -> &Arc<Layout> {
        &self.engine.layout
    }

    /// Where the counts of cgroups come from. `None` if there are no such counters.
    pub(crate) fn source(&self) -> Option<Source> {
        self.engine.source()
    }

    /// The workloads that will get a row and have not ended.
    pub(crate) fn living(&self) -> impl Iterator<Item = Started> {
        self.engine.living()
    }

    /// How long to wait for the next sweep: `wanted`, unless a recording has its own pace. That plays in a loop.
    pub(crate) fn next_interval(&mut self, wanted: Duration) -> Result<Duration> {
        if let Some(replay) = self.replay.as_ref().filter(|_| self.engine.clock.next_interval().is_none()) {
            *self.engine = replay.start()?;
        }
        Ok(self.engine.clock.next_interval().unwrap_or(wanted))
    }

    /// The lines of the recording that have not been taken yet.
    pub(crate) fn take_recording(&mut self) -> Vec<u8> {
        self.engine.recorder.as_mut().map(|recorder| recorder.take_lines()).unwrap_or_default()
    }

    /// Sleeps until `deadline` or until `interrupt` is readable, following cgroups as they come and go and sampling them.
    pub(crate) fn wait(&mut self, deadline: Option<Instant>, interrupt: BorrowedFd<'_>) -> Result<Wake> {
        let turnover = self.engine.turnover();
        while !self.engine.is_finished() {
            if let Some(wake) = self.step(deadline, interrupt)? {
                return Ok(wake);
            }
            if self.engine.follows_whole_lives() && self.engine.turnover() != turnover {
                return Ok(Wake::Change);
            }
        }
        Ok(Wake::Finished)
    }

    /// Sleeps until something is due, and does it. Returns why the wait is over, if it is.
    fn step(&mut self, deadline: Option<Instant>, interrupt: BorrowedFd<'_>) -> Result<Option<Wake>> {
        self.start_sampling_new_workloads();
        let (engine_fds @ [flush_requests, ..], longest_sleep) = self.engine.wakeups();
        let engine_due = longest_sleep.map(|sleep| Instant::now() + sleep);
        let (sampler_fd, sampler_due) = self.statistics.as_mut().map_or((None, None), |it| it.sampler.wakeup());
        let profiler_due = self.profiler.as_ref().and_then(Profiler::due);
        let due = [deadline, engine_due, sampler_due, profiler_due].into_iter().flatten().min();
        let timeout = due.and_then(|due| Timespec::try_from(due.saturating_duration_since(Instant::now())).ok());
        let fds = [Some(interrupt), sampler_fd].into_iter().chain(engine_fds).flatten();
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        match poll(&mut fds, timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(errno) => return Err(Error::system("wait", errno)),
        }
        let is_ready = |wanted: Option<BorrowedFd<'_>>| {
            let is_wanted = |fd: &PollFd<'_>| wanted.is_some_and(|wanted| wanted.as_raw_fd() == fd.as_fd().as_raw_fd());
            fds.iter().any(|fd| is_wanted(fd) && !fd.revents().is_empty())
        };
        let has_come = |time: Option<Instant>| time.is_some_and(|time| Instant::now() >= time);
        let (is_interrupted, is_flush_requested) = (is_ready(Some(interrupt)), is_ready(flush_requests));
        let is_engine_due = has_come(engine_due) || engine_fds.into_iter().any(is_ready);

        // First, since the cgroup of a workload that has just ended is about to be removed.
        if (has_come(sampler_due) || is_ready(sampler_fd))
            && let Some(statistics) = &mut self.statistics
        {
            // A job that fails at once must still get its owner.
            statistics.sampler.sample().into_iter().for_each(|id| self.engine.look_up_name(id));
        }
        self.profiler.iter_mut().filter(|_| has_come(profiler_due)).for_each(Profiler::sample);
        if is_interrupted {
            return Ok(Some(Wake::Interrupt));
        }
        if has_come(deadline) {
            return Ok(Some(Wake::Deadline));
        }
        if is_engine_due {
            self.engine.keep_up(is_flush_requested);
            self.start_sampling_new_workloads();
        }
        Ok(None)
    }
}
