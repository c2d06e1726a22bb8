//! What jobs need beyond other workloads: on cgroup v1 they are followed through their processes, and on either
//! version a job may end and leave its cgroup behind.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use super::Engine;
use super::entries::{Handle, State};
use crate::counter::{Counters, Slot};
use crate::host::cgroup::CgroupPath;
use crate::measure::{Fault, Layout, Sample};
use crate::monitor::roster::{Admission, Listing};
use crate::monitor::v1_jobs::{JobNews, V1Jobs};
use crate::note::Code;
use crate::workload::Workload;
use crate::workload::job::{self, v1};
use crate::workload::target::Subject;

#[derive(Default)]
pub(super) struct Jobs {
    /// Each job's entry, and whether anything has run in it.
    living: Vec<(Handle, bool)>,
    finder: Option<V1Jobs>,
    /// They wait here for the first job, since a loop that has them wakes several times a second.
    unused_counters: Option<(Box<dyn Counters>, Layout)>,
    /// The entries of the jobs that the finder has found, by number.
    found: HashMap<String, Handle>,
    /// Those whose processes could not be followed. They are tried again after each interval.
    refused: Vec<Workload>,
}

impl Jobs {
    pub(super) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.finder.as_ref()?.fd()
    }
}

impl Engine {
    /// Counts the jobs that `finder` finds, now and later.
    pub(in crate::monitor) fn follow_v1_jobs(&mut self, finder: V1Jobs, counters: Box<dyn Counters>, layout: Layout) {
        (self.jobs.finder, self.jobs.unused_counters) = (Some(finder), Some((counters, layout)));
        self.take_job_news();
    }

    /// Takes note of a new entry, if it is a job's.
    pub(super) fn note_job(&mut self, slot: Slot) {
        if self.entries[slot].subject.workload.as_ref().is_some_and(|workload| workload.is_job()) {
            self.jobs.living.push((self.entries.handle(slot), false));
        }
    }

    pub(super) fn take_job_news(&mut self) {
        for news in self.jobs.finder.as_mut().map(V1Jobs::news).unwrap_or_default() {
            match news {
                JobNews::Started(job) => {
                    // A requeued job can be back before its old cgroup was seen to go.
                    if let Some(earlier) = self.found_job(&job.id) {
                        self.mark_removed(earlier, self.clock.now());
                    }
                    self.jobs.refused.retain(|earlier| earlier.id != job.id);
                    let may_be_left_behind = self.started.is_none();
                    self.add_v1_job(*job, may_be_left_behind);
                }
                JobNews::Step(number) => {
                    if let Some(slot) = self.found_job(&number) {
                        self.queue_for_name(slot, self.clock.now());
                    }
                }
            }
        }
    }

    fn found_job(&self, number: &str) -> Option<Slot> {
        self.entries.resolve(*self.jobs.found.get(number)?)
    }

    fn add_v1_job(&mut self, job: Workload, may_be_left_behind: bool) {
        if let Some((counters, layout)) = self.jobs.unused_counters.take() {
            layout.warnings().for_each(|note| self.host.add_warning(note));
            self.set_process_counters(counters, layout);
        }
        let Some((counters, _)) = &mut self.processes else { return };
        let (job, now) = (v1::described(&self.host, job), self.clock.now());
        let subject = Subject::from(job.clone());
        let is_left_behind = may_be_left_behind && job::is_empty(&self.host, &subject);
        let listing = if is_left_behind { Listing::OnceActive } else { Listing::Shown };
        let slot = self.entries.insert(None, Admission { subject, rank: 0, listing }, State::CountedByProcesses, now);
        if let Err(error) = counters.watch(slot, self.entries[slot].id, &self.entries[slot].subject) {
            self.entries.end(slot, now);
            self.entries.hide(slot);
            if !is_left_behind {
                let why = error.cause();
                self.host.warn(
                    Code::NotOpened,
                    format_args!("{} is not counted, and will be tried again: {why}", job.target()),
                );
            }
            return self.jobs.refused.push(job);
        }
        if self.started.is_some() && !is_left_behind {
            match v1::cpu_time_so_far(&self.host, &job) {
                Some(Duration::ZERO) => {}
                Some(missed) => self.entries.add(slot, Sample::StartedLate(missed)),
                None => {
                    let fault = Fault::everywhere(Code::StartedLate, "it may have run before its counters were open");
                    self.entries.add(slot, Sample::Fault(fault));
                }
            }
        }
        self.jobs.found.insert(job.id, self.entries.handle(slot));
        self.note_job(slot);
        self.queue_for_name(slot, now);
    }

    /// Ends each job that has run and has no process left. Returns their entries' ids and subjects.
    ///
    /// Only a job that was idle for the whole interval is looked into, so that running jobs cost nothing.
    pub(super) fn end_finished_jobs(&mut self, now: Duration) -> Vec<(u64, Subject)> {
        let (mut living, mut finished) = (std::mem::take(&mut self.jobs.living), Vec::new());
        living.retain_mut(|(handle, has_run)| {
            let Some(slot) = self.entries.resolve(*handle) else { return false };
            let entry = &self.entries[slot];
            *has_run |= !entry.is_idle();
            // Without an owner it has had no task, and may be just beginning.
            let has_had_task = *has_run && entry.subject.workload.as_ref().is_some_and(|job| job.uid.is_some());
            if entry.end.is_none() && entry.is_idle() && has_had_task && self.has_no_process(slot) {
                finished.push((entry.id, Subject::clone(&entry.subject)));
                self.release(slot);
                self.entries.end(slot, now);
            }
            true
        });
        self.jobs.living = living;
        finished
    }

    fn has_no_process(&self, slot: Slot) -> bool {
        let entry = &self.entries[slot];
        match (&entry.subject.cgroup, &self.tree) {
            (Some(cgroup), Some(tree)) if !entry.follows_processes => tree.is_empty(cgroup),
            _ => job::is_empty(&self.host, &entry.subject),
        }
    }

    /// Watches the cgroups that finished jobs have left behind, which a requeued job uses again, and tries again the
    /// jobs that could not be followed.
    pub(super) fn await_jobs(&mut self, finished: Vec<(u64, Subject)>, now: Duration) {
        self.jobs.found.retain(|_, handle| self.entries.resolve(*handle).is_some());
        let mut jobs = std::mem::take(&mut self.jobs.refused);
        if self.roster.is_open_ended() {
            for (id, subject) in finished {
                match subject.cgroup {
                    Some(cgroup) => self.await_requeue(id, &cgroup, now),
                    None => jobs.extend(subject.workload),
                }
            }
        }
        for job in jobs {
            if job.members.as_ref().is_some_and(|members| !members.ended(&self.host)) {
                self.add_v1_job(Workload { job: None, ..job }, true);
            }
        }
    }

    fn await_requeue(&mut self, id: u64, cgroup: &CgroupPath, now: Duration) {
        let Some(admission) = self.roster.admit(Some(id), cgroup) else { return };
        let admission = Admission { listing: Listing::OnceActive, ..admission };
        let slot = self.entries.insert(Some(id), admission, State::Newborn { is_covered: true }, now);
        self.newborn.push(self.entries.handle(slot));
        self.note_job(slot);
    }
}
