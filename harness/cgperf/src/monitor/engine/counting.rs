//! Opens, reads and replaces the entries' counters.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::entries::State;
use crate::counter::{Counters, Slot, Trouble};
use crate::error::{Error, ErrorKind, Result};
use crate::measure::{Fault, Layout, Sample, Source};
use crate::monitor::backend::{Opened, Reason};
use crate::monitor::roster::{Admission, Listing};
use crate::note::Code;
use crate::workload::target::Subject;

impl Engine {
    /// Opens counters for the cgroups that are there at the start. Now, unlike later, a failure is the caller's.
    pub(in crate::monitor) fn open_counters(&mut self) -> Result<()> {
        let Some(opener) = &mut self.opener else { return Ok(()) };
        let opened = opener.open(self.entries.living_cgroups())?;
        self.install(opened);
        self.take_changes();
        for handle in std::mem::take(&mut self.newborn) {
            let Some(slot) = self.entries.resolve(handle) else { continue };
            match self.watch(slot) {
                Err(error) if error.kind() == ErrorKind::NotFound => self.mark_failed(slot, &error),
                watched => watched?,
            }
        }
        Ok(())
    }

    pub(in crate::monitor) fn set_process_counters(&mut self, counters: Box<dyn Counters>, layout: Layout) {
        self.processes = Some((counters, Arc::new(layout)));
    }

    /// Counts a workload through its processes.
    pub(in crate::monitor) fn follow_processes(&mut self, subject: Subject, rank: usize) -> Result<()> {
        let admission = Admission { subject, rank, listing: Listing::Shown };
        let slot = self.entries.insert(None, admission, State::CountedByProcesses, self.clock.now());
        self.note_job(slot);
        let (counters, _) = self.processes.as_mut().expect("the process counters are set first");
        counters.watch(slot, self.entries[slot].id, &self.entries[slot].subject)
    }

    pub(in crate::monitor) fn source(&self) -> Option<Source> {
        self.counters.as_ref().map(|counters| counters.source())
    }

    /// Throws away what has been counted so far, and returns the time.
    pub(super) fn take_baseline(&mut self) -> Duration {
        self.counters.iter_mut().for_each(|counters| counters.flush());
        // As at the end of an interval, the time is taken between the flush and the reads.
        let now = self.clock.now();
        let processes = self.processes.as_mut().map(|(counters, _)| counters);
        for counters in self.counters.iter_mut().chain(processes) {
            counters.drain(&mut |_, _| {});
            counters.read(&mut |_, _| {});
        }
        now
    }

    /// Takes in what the counters have gathered by themselves, and the last counts of what was removed.
    /// Returns the time up to which that goes.
    pub(super) fn gather(&mut self) -> Duration {
        let removed = std::mem::take(&mut self.removed);
        self.counters.iter_mut().for_each(|counters| counters.flush());
        let now = self.clock.now();
        if self.counters.as_ref().is_some_and(|counters| counters.flush_requests().is_some()) {
            // A cgroup that was born just before the flush must be watched before its counts are drained.
            // One that was removed just after it has more counts to come, and waits for the next.
            self.take_changes();
            self.watch_newborn();
        }
        if let Some(counters) = &mut self.counters {
            counters.drain(&mut |slot, sample| self.entries.add(slot, sample));
        }
        for handle in removed {
            let Some(slot) = self.entries.resolve(handle) else { continue };
            self.release(slot);
            self.entries.end(slot, now);
        }
        now
    }

    pub(super) fn read_everything(&mut self) -> Duration {
        let now = self.gather();
        let processes = self.processes.as_mut().map(|(counters, _)| counters);
        for counters in self.counters.iter_mut().chain(processes) {
            counters.read(&mut |slot, sample| self.entries.add(slot, sample));
        }
        now
    }

    pub(super) fn release(&mut self, slot: Slot) {
        let counters = match self.entries[slot].state {
            State::CountedByCgroup => self.counters.as_mut(),
            State::CountedByProcesses => self.processes.as_mut().map(|(counters, _)| counters),
            _ => None,
        };
        if let Some(counters) = counters {
            counters.release(slot, &mut |slot, sample| self.entries.add(slot, sample));
        }
    }

    pub(super) fn watch_newborn(&mut self) {
        if self.newborn.is_empty() {
            return;
        }
        self.improve_counters(Reason::MoreCgroups);
        for handle in std::mem::take(&mut self.newborn) {
            let Some(slot) = self.entries.resolve(handle) else { continue };
            let State::Newborn { is_covered } = self.entries[slot].state else { continue };
            match self.watch(slot) {
                Ok(()) if is_covered => {}
                Ok(()) => self.check_for_late_start(slot),
                Err(error) => {
                    self.has_missed_work = true;
                    self.mark_failed(slot, &error);
                }
            }
        }
    }

    /// Counters that start after a cgroup's birth have missed whatever the kernel has charged to it so far.
    fn check_for_late_start(&mut self, slot: Slot) {
        let (Some(tree), Some(cgroup)) = (&self.tree, &self.entries[slot].subject.cgroup) else { return };
        let sample = match tree.cpu_time(cgroup, self.entries[slot].id) {
            Some(Duration::ZERO) => return,
            Some(missed) => Sample::StartedLate(missed),
            None => {
                Sample::Fault(Fault::everywhere(Code::StartedLate, "it may have run before its counters were open"))
            }
        };
        self.entries.add(slot, sample);
        self.has_missed_work = true;
    }

    fn watch(&mut self, slot: Slot) -> Result<()> {
        let entry = &mut self.entries[slot];
        if entry.state != State::Ended {
            let closed = || Error::new(ErrorKind::Io, "the counters could not be opened again");
            self.counters.as_mut().ok_or_else(closed)?.watch(slot, entry.id, &entry.subject)?;
            entry.state = State::CountedByCgroup;
        }
        Ok(())
    }

    fn mark_failed(&mut self, slot: Slot, error: &Error) {
        log::debug!("cannot count {}: {}", self.entries[slot].subject.title(), error.cause());
        if error.kind() == ErrorKind::Limit {
            let fix = error.fix().unwrap_or("count fewer cgroups");
            self.host
                .warn(Code::NotOpened, format_args!("some cgroups are not counted, and will be tried again; {fix}"));
        }
        self.entries[slot].state = State::Failed;
        self.entries.add(slot, Sample::Fault(Fault::everywhere(Code::NotOpened, error.cause())));
        self.failed.push(self.entries.handle(slot));
    }

    /// At the start of an interval, tries again whatever failed to open.
    pub(super) fn retry_counters(&mut self) {
        if self.counters.is_none() {
            self.reopen();
        }
        self.watch_newborn();
        for handle in std::mem::take(&mut self.failed) {
            if let Some(slot) = self.entries.resolve(handle).filter(|&slot| self.entries[slot].state == State::Failed) {
                self.watch_or_mark_failed(slot);
            }
        }
    }

    fn watch_or_mark_failed(&mut self, slot: Slot) {
        if let Err(error) = self.watch(slot) {
            self.mark_failed(slot, &error);
        }
    }

    /// Replaces counters that have met with trouble. Returns whether that read them again, which takes time.
    pub(super) fn handle_trouble(&mut self) -> bool {
        match self.counters.as_mut().and_then(|counters| counters.trouble()) {
            None => self.improve_if_work_was_missed(),
            Some(Trouble::Hotplug) => {
                self.host.warn(Code::CpuHotplug, "a CPU went offline or came online, so that interval is partial");
                let fault = Fault::everywhere(Code::CpuHotplug, "a CPU went offline or came online");
                let counted = self.entries.slots_in(State::CountedByCgroup);
                // The old counters go first, since there may be no descriptors for both.
                self.counters = None;
                self.reopen();
                for slot in counted {
                    self.entries.add(slot, Sample::Fault(fault.clone()));
                    self.watch_or_mark_failed(slot);
                }
                self.counters.iter_mut().for_each(|counters| discard_counts(counters.as_mut()));
                true
            }
            Some(trouble) => self.improve_counters(Reason::Trouble(trouble)),
        }
    }

    fn reopen(&mut self) {
        let Some(opener) = &mut self.opener else { return };
        match opener.open(self.entries.living_cgroups()) {
            Ok(opened) => self.install(opened),
            Err(error) => {
                self.host.warn(Code::NotOpened, format_args!("{}; trying again after each interval", error.cause()));
                self.tree.iter_mut().for_each(|tree| tree.listen(None));
            }
        }
    }

    pub(super) fn improve_if_work_was_missed(&mut self) -> bool {
        std::mem::take(&mut self.has_missed_work) && self.improve_counters(Reason::MissedWork)
    }

    /// Moves to better counters, if there are any. The old ones count until the new ones do, so nothing is lost.
    fn improve_counters(&mut self, reason: Reason) -> bool {
        let (Some(current), Some(opener)) = (self.source(), &mut self.opener) else { return false };
        let Some(mut opened) = opener.improve(current, self.entries.living_cgroups(), reason) else { return false };
        log::debug!("moving from {current:?} to {:?} counters: {reason:?}", opened.counters.source());
        let counted = self.entries.slots_in(State::CountedByCgroup);
        let mut failures = Vec::new();
        for slot in counted {
            let entry = &self.entries[slot];
            if let Err(error) = opened.counters.watch(slot, entry.id, &entry.subject) {
                failures.push((slot, error));
            }
        }
        discard_counts(opened.counters.as_mut());
        if let Some(mut old) = self.counters.take() {
            let sink = &mut |slot: Slot, sample: Sample<'_>| self.entries.add(slot, sample);
            old.flush();
            old.drain(sink);
            old.read(sink);
        }
        self.install(opened);
        for (slot, error) in failures {
            if self.entries[slot].end.is_none() {
                self.mark_failed(slot, &error);
            }
        }
        true
    }

    /// Counts with new counters, and has the tree take its news from them.
    fn install(&mut self, Opened { counters, notifier }: Opened) {
        // First, since a change may end an entry that they watch already, which they must then release.
        self.counters = Some(counters);
        // What the old notifier still holds would be lost with it, and the new counters were not there for it.
        if self.started.is_some() {
            self.take_changes();
        }
        for &handle in &self.newborn {
            let Some(slot) = self.entries.resolve(handle) else { continue };
            if let State::Newborn { is_covered } = &mut self.entries[slot].state {
                *is_covered = false;
            }
        }
        if let Some(tree) = &mut self.tree {
            tree.listen(notifier);
        }
    }
}

fn discard_counts(counters: &mut dyn Counters) {
    counters.flush();
    counters.drain(&mut |_, _| {});
    counters.read(&mut |_, _| {});
}
