//! Runs a profiler in the loop.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use super::{Monitor, Wake, live};
use crate::error::Result;
use crate::host::Host;
use crate::profile::{Profiler, Request};
use crate::workload::selection::{self, Selection};
use crate::workload::target::Subject;

/// A loop that only profiles some targets.
pub(crate) struct Profiling {
    monitor: Monitor,
    host: Host,
    subjects: Vec<Subject>,
}

impl Profiling {
    pub(crate) fn start(host: &Host, selection: &Selection, request: &Request) -> Result<Self> {
        let subjects = selection::subjects(host, selection)?;
        let profiler = Some(Profiler::of_workloads(host, request, &subjects)?);
        let engine = Box::new(live::start_without_counters(&host.with_own_warnings()?, selection)?);
        Ok(Self { monitor: Monitor { engine, replay: None, statistics: None, profiler }, host: host.clone(), subjects })
    }

    /// Samples until `deadline`. Returns false if `interrupt` is readable first, or every target has ended.
    pub(crate) fn watch(&mut self, deadline: Instant, interrupt: BorrowedFd<'_>) -> Result<bool> {
        loop {
            if let Some(wake) = self.monitor.step(Some(deadline), interrupt)? {
                let has_ended = |subject: &Subject| subject.members().is_none_or(|members| members.ended(&self.host));
                return Ok(wake == Wake::Deadline && !self.subjects.iter().all(has_ended));
            }
        }
    }

    pub(crate) fn profiler(&mut self) -> &mut Profiler {
        self.monitor.profiler.as_mut().expect("it starts with one")
    }
}
