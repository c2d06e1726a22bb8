//! The BPF backend: one group of counters for each CPU, which `credit.bpf.c` credits to cgroups at each switch.
//!
//! The program counts every cgroup by its id, whether or not user space has heard of it, and `log` reads its records.
//! Watching a cgroup therefore takes no system call. The program also reports each cgroup that is made or removed, so
//! one that came and went between two readings still gets its name and all its counts.

mod log;
mod program;
mod shared;
mod tree_events;

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

pub(crate) use self::log::LogSize;
use self::log::{Bank, Record};
use super::cpus::{CpuWatch, DESCRIPTORS_PER_CPU};
use super::group::{OpenGroup, Words, reserve_descriptors};
use super::{Counters, Sink, Slot, Trouble};
use crate::error::{Error, Result};
use crate::event::plan::Plan;
use crate::event::{Events, MAX_EVENTS};
use crate::host::hierarchy::Hierarchy;
use crate::measure::{Fault, Sample, Source, TIMES};
use crate::note::Code;
use crate::workload::target::Subject;
use program::Program;
pub(crate) use tree_events::{RingSize, TreeEvents};

/// Why the backend did not open.
#[derive(Debug)]
pub(crate) enum Failure {
    /// BPF cannot be used here, and perf_event may work all the same.
    Unusable(Error),
    /// The counters themselves were refused, as they would be for any backend.
    Counters(Error),
}

impl Failure {
    pub(crate) fn into_error(self) -> Error {
        match self {
            Self::Unusable(error) | Self::Counters(error) => error,
        }
    }
}

struct CpuGroup {
    number: usize,
    counters: OpenGroup,
    /// How long it had been off the PMU at the last look. Kept only where the program cannot tell.
    waited_ns: u64,
}

struct Cpu {
    id: u32,
    groups: Vec<CpuGroup>,
    /// What the last flush set aside, until it is drained.
    flushed: Option<Flushed>,
}

enum Flushed {
    Bank(Bank),
    Failed,
}

pub(crate) struct BpfCounters {
    program: Program,
    cpu_watch: CpuWatch,
    cpus: Vec<Cpu>,
    /// The length of each group's reading. A record holds them one after another.
    group_words: Vec<usize>,
    /// For each of those words, whether it counts events such as page faults, which do not grow with time.
    is_sporadic: Vec<bool>,
    slots: HashMap<u64, Slot>,
    /// The id in each slot.
    ids: Vec<u64>,
    trouble: Option<Trouble>,
}

impl BpfCounters {
    /// `size` chooses the size of each CPU's log, given the number of CPUs.
    pub(crate) fn new(
        hierarchy: &Hierarchy,
        events: &Events,
        plan: &Plan,
        size: impl FnOnce(usize) -> LogSize,
        ring_size: RingSize,
    ) -> Result<(Self, TreeEvents), Failure> {
        if !hierarchy.is_v2() {
            return Err(program::unusable("perf_event is on cgroup v1"));
        }
        let cpu_watch = CpuWatch::new(hierarchy.host()).map_err(Failure::Counters)?;
        let (cpu_count, per_cpu) = (cpu_watch.cpus.len(), events.list.len() + DESCRIPTORS_PER_CPU);
        reserve_descriptors(cpu_count * per_cpu + MAX_EVENTS, || {
            format!("{cpu_count} CPUs x {per_cpu}, {MAX_EVENTS} maps")
        })
        .map_err(Failure::Counters)?;
        let cpu_ids = cpu_watch.cpus.last().map_or(0, |&last| last + 1);
        let (mut program, tree_events) = Program::load(events, cpu_ids, size(cpu_count), ring_size)?;

        let mut cpus = Vec::new();
        for &id in &cpu_watch.cpus {
            let mut groups = Vec::new();
            for (number, attributes) in plan.groups_on(id).map_err(Failure::Counters)? {
                let counters = OpenGroup::open(attributes, |builder| {
                    builder.any_pid().one_cpu(id as usize);
                })
                .map_err(|refusal| Failure::Counters(refusal.explain(None)))?;
                for (event, descriptor) in events.groups[number].clone().zip(counters.descriptors()) {
                    program.set_counter(event, id, descriptor.as_fd())?;
                }
                groups.push(CpuGroup { number, counters, waited_ns: 0 });
            }
            cpus.push(Cpu { id, groups, flushed: None });
        }
        program.attach()?;

        let group_words = events.groups.iter().map(|group| TIMES + group.len()).collect();
        let mut is_sporadic = Vec::new();
        for group in events.each_group() {
            is_sporadic.extend([false; TIMES]);
            is_sporadic.extend(group.iter().map(|event| event.is_software() && !event.is_clock()));
        }
        let mut this = Self {
            program,
            cpu_watch,
            cpus,
            group_words,
            is_sporadic,
            slots: HashMap::new(),
            ids: Vec::new(),
            trouble: None,
        };
        this.check_that_it_counts()?;
        Ok((this, tree_events))
    }

    pub(crate) fn cannot_scale(&self) -> bool {
        self.trouble == Some(Trouble::CannotScale)
    }

    /// The first flush starts each CPU's first turn. The second shows whether the program can read the counters.
    fn check_that_it_counts(&mut self) -> Result<(), Failure> {
        self.flush();
        self.drain(&mut |_, _| {});
        self.flush();
        for cpu in &self.cpus {
            let mut has_failed = true;
            if let Some(Flushed::Bank(bank)) = cpu.flushed {
                has_failed = self.program.log.records(bank).any(|record| record.read_failed());
            }
            if has_failed {
                return Err(program::unusable("its program cannot read the counters"));
            }
        }
        self.drain(&mut |_, _| {});
        Ok(())
    }

    fn report(&self, cpu: u32, record: Record<'_>, unscaled: &[usize], sink: Sink<'_>) {
        if record.is_cut_short() {
            return self.spoil_all(Code::TooDeep, "a cgroup ran that is nested too deeply to tell whose it is", sink);
        }
        for id in record.cgroups() {
            let Some(&slot) = self.slots.get(&id) else { continue };
            let mut counts = record.counts();
            for (group, &length) in self.group_words.iter().enumerate() {
                let mut words: Words = [0; _];
                words.iter_mut().take(length).zip(&mut counts).for_each(|(word, count)| *word = count);
                if words[..length].iter().any(|&word| word != 0) {
                    sink(slot, Sample::Counted { cpu_or_thread: cpu, group, words: &words[..length] });
                }
            }
            for &group in unscaled {
                let message = "its counters were multiplexed, and this kernel does not tell BPF for how long they ran";
                sink(slot, Sample::Fault(Fault::in_group(group, Code::ScalingUnknown, message)));
            }
            if record.read_failed() {
                sink(slot, Sample::Fault(Fault::everywhere(Code::ReadFailed, "BPF could not read a counter")));
            }
            if record.switch_missed() || (record.switch_inferred() && !self.is_within_tolerance(record)) {
                let message = "the kernel hid a switch between it and another cgroup, so their counts may be mixed";
                sink(slot, Sample::Fault(Fault::everywhere(Code::SwitchMissed, message)));
            } else if record.misplaced_ns() > 0 {
                sink(slot, Sample::Misplaced(Duration::from_nanos(record.misplaced_ns())));
            }
        }
    }

    /// Whether a record's misplaced time bounds the error of each of its counts to 1%.
    fn is_within_tolerance(&self, record: Record<'_>) -> bool {
        let enabled_ns = record.counts().next().unwrap_or(0);
        let has_sporadic_counts =
            record.counts().zip(&self.is_sporadic).any(|(count, &is_sporadic)| is_sporadic && count > 0);
        record.misplaced_ns() <= enabled_ns / 100 && !has_sporadic_counts
    }

    /// For a loss that could have been any cgroup's.
    fn spoil_all(&self, code: Code, message: &str, sink: Sink<'_>) {
        let fault = Fault::everywhere(code, message);
        for &slot in self.slots.values() {
            sink(slot, Sample::Fault(fault.clone()));
        }
    }
}

impl Cpu {
    /// The groups that have been off the PMU since the last call.
    fn multiplexed_groups(&mut self) -> Vec<usize> {
        let mut multiplexed = Vec::new();
        let mut words: Words = [0; _];
        for group in &mut self.groups {
            let waited_ns = group.counters.read(&mut words).map(|words| words[0].saturating_sub(words[1]));
            // A read fails after hotplug, which is reported as such.
            if let Some(waited_ns) = waited_ns.filter(|&waited_ns| waited_ns > group.waited_ns) {
                group.waited_ns = waited_ns;
                multiplexed.push(group.number);
            }
        }
        multiplexed
    }
}

impl Counters for BpfCounters {
    fn source(&self) -> Source {
        Source::Bpf
    }

    fn watch(&mut self, slot: Slot, id: u64, _subject: &Subject) -> Result<()> {
        if slot >= self.ids.len() {
            self.ids.resize(slot + 1, 0);
        }
        self.ids[slot] = id;
        self.slots.insert(id, slot);
        Ok(())
    }

    fn release(&mut self, slot: Slot, _sink: Sink<'_>) {
        if let Some(id) = self.ids.get(slot)
            && self.slots.get(id) == Some(&slot)
        {
            self.slots.remove(id);
        }
    }

    fn flush(&mut self) {
        self.program.take_flush_requests();
        for cpu in &mut self.cpus {
            cpu.flushed = Some(self.program.flush(cpu.id).map_or(Flushed::Failed, Flushed::Bank));
        }
        self.program.log.forget_moves();
    }

    fn drain(&mut self, sink: Sink<'_>) {
        for place in 0..self.cpus.len() {
            let cpu = &mut self.cpus[place];
            let bank = match cpu.flushed.take() {
                Some(Flushed::Bank(bank)) => bank,
                Some(Flushed::Failed) => {
                    self.spoil_all(Code::ReadFailed, "BPF could not be run on one of the CPUs", sink);
                    continue;
                }
                None => continue,
            };
            let unscaled = if self.program.has_times { Vec::new() } else { cpu.multiplexed_groups() };
            let cpu = cpu.id;
            for record in self.program.log.records(bank) {
                self.report(cpu, record, &unscaled, sink);
            }
            self.program.log.clear(bank);
            if bank.overflowed {
                self.spoil_all(Code::BpfLogFull, "more cgroups ran on one CPU than BPF's log holds", sink);
                self.trouble = Some(Trouble::LogFull);
            }
            if !unscaled.is_empty() {
                self.trouble = Some(Trouble::CannotScale);
            }
        }
    }

    fn flush_requests(&self) -> Option<BorrowedFd<'_>> {
        Some(self.program.flush_requests())
    }

    fn trouble(&mut self) -> Option<Trouble> {
        if self.cpu_watch.changed() { Some(Trouble::Hotplug) } else { self.trouble.take() }
    }

    fn cpus_and_groups(&self) -> Vec<(u32, usize)> {
        self.cpus.iter().flat_map(|cpu| cpu.groups.iter().map(|group| (cpu.id, group.number))).collect()
    }
}
