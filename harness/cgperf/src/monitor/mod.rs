//! Counts a selection of workloads, interval by interval.
//!
//! There is one loop, the `engine`, and it is handed its world: a `clock`, the changes of a cgroup `tree`, a `backend`
//! that opens counters, and a `roster` that says which cgroups get a row. `live` makes those from the running kernel
//! and `replay` from a recording, and the tests script them. The engine cannot tell which it has.
//!
//! A monitor keeps no thread. Between two sweeps it does nothing unless the program lets it wait.

mod backend;
mod clock;
pub(crate) mod command;
mod engine;
mod follower;
mod live;
pub(crate) mod replay;
mod roster;
#[cfg(test)]
mod tests;
mod tree;
mod v1_jobs;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::counter::bpf::RingSize;
use crate::counter::choice::Request;
use crate::error::{Error, Result};
use crate::event::Events;
use crate::host::Host;
use crate::measure::{Layout, Source, Sweep};
use crate::workload::selection::Selection;
use crate::workload::target::Subject;
pub use backend::Backend;
use engine::Engine;
#[cfg(feature = "serve")]
pub(crate) use engine::length_of_search_in_a_pod;
use replay::Replay;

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

/// A workload between two sweeps.
pub(crate) struct Living<'a> {
    /// That of its rows.
    pub id: u64,
    pub subject: &'a Arc<Subject>,
    /// The length of its next row so far.
    pub age: Duration,
    /// Whether its cgroup was made after counting began, and for it.
    pub is_newborn: bool,
}

/// Open counters for a selection, or a recording of them. Dropping it releases the PMU.
pub struct Monitor {
    engine: Box<Engine>,
    /// What it takes to play a recording again from its start.
    replay: Option<Replay>,
}

impl Monitor {
    /// Starts counting. Under a root with a recording, it replays that instead.
    pub fn start(host: &Host, selection: &Selection, options: &Options) -> Result<Self> {
        let monitor = if host.has_live_counters() {
            Self { engine: Box::new(live::start(host, selection, options)?), replay: None }
        } else {
            Replay::load(host, selection, options)?.into_monitor()?
        };
        monitor.layout().warnings().for_each(|note| host.add_warning(note));
        if *selection == Selection::All {
            host.warn_of_workloads_without_cgroups(host.has_live_counters() && !options.record)?;
        }
        Ok(monitor)
    }

    /// The events being counted.
    pub fn events(&self) -> &Events {
        &self.layout().events
    }

    /// Ends the interval that began at the start or at the last sweep, and begins the next.
    /// `None` once every named target is gone or the recording is over.
    pub fn sweep(&mut self) -> Option<Sweep<'_>> {
        self.engine.sweep()
    }

    pub(crate) fn layout(&self) -> &Arc<Layout> {
        &self.engine.layout
    }

    /// Where the counts of cgroups come from. `None` if there are no such counters.
    pub(crate) fn source(&self) -> Option<Source> {
        self.engine.source()
    }

    /// The workloads that will get a row and have not ended.
    pub(crate) fn living(&self) -> impl Iterator<Item = Living<'_>> {
        self.engine.living()
    }

    /// Looks for the name of a row's workload at once, if it has none yet.
    pub(crate) fn look_up_name(&mut self, id: u64) {
        self.engine.look_up_name(id);
    }

    /// Grows with each birth and end.
    pub(crate) fn turnover(&self) -> u64 {
        self.engine.turnover()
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

    /// Sleeps until `deadline` or until `interrupt` is readable, following cgroups as they come and go.
    pub(crate) fn wait(&mut self, deadline: Option<Instant>, interrupt: BorrowedFd<'_>) -> Result<Wake> {
        let turnover = self.turnover();
        while !self.engine.is_finished() {
            let (descriptors @ [flush_requests, ..], longest_sleep) = self.engine.wakeups();
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let timeout = [left, longest_sleep].into_iter().flatten().min();
            let mut fds = vec![PollFd::from_borrowed_fd(interrupt, PollFlags::IN)];
            fds.extend(descriptors.into_iter().flatten().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
            match poll(&mut fds, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref()) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(errno) => return Err(Error::system("wait", errno)),
            }
            let is_flush_requested = flush_requests.is_some() && !fds[1].revents().is_empty();
            if !fds[0].revents().is_empty() {
                return Ok(Wake::Interrupt);
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(Wake::Deadline);
            }
            self.engine.keep_up(is_flush_requested);
            if self.engine.follows_whole_lives() && self.turnover() != turnover {
                return Ok(Wake::Change);
            }
        }
        Ok(Wake::Finished)
    }
}
