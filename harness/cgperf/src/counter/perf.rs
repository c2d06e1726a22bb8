//! The perf_event backend: the kernel keeps one group for each cgroup and CPU.

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use super::cgroup_clock::{self, Clock, TrueTimes};
use super::cpus::{CpuWatch, DESCRIPTORS_PER_CPU};
use super::group::{OpenGroup, Words, reserve_descriptors};
use super::{Counters, Sink, Slot, Trouble};
use crate::error::{Error, Result};
use crate::event::plan::{Attribute, Group, Plan, plain};
use crate::event::{Scope, names};
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::measure::{Differences, Reading, Sample, Source, TIMES};
use crate::workload::target::Subject;

/// A group as it is opened on one CPU.
struct Placement {
    cpu: u32,
    group: usize,
    attributes: Group,
    /// How many of those were asked for. A reference clock may follow them.
    events: usize,
    reference_clock: Option<usize>,
}

struct CgroupCounters {
    cgroup: CgroupPath,
    id: u64,
    /// One for each placement.
    groups: Vec<(OpenGroup, Clock, TrueTimes)>,
    differences: Differences,
}

pub(crate) struct PerfCounters {
    hierarchy: Hierarchy,
    cpus: CpuWatch,
    placements: Vec<Placement>,
    slots: Vec<Option<CgroupCounters>>,
    watched: usize,
    /// The kernel takes tens of milliseconds to turn on its scheduler hooks for the first counter that needs them.
    /// This one, which is never enabled, spares a cgroup that is born later that wait.
    _scheduler_hooks: Option<perf_event::Counter>,
}

impl PerfCounters {
    /// Fails unless there is room for this many cgroups.
    pub(crate) fn new(hierarchy: &Hierarchy, plan: &Plan, cgroups: usize) -> Result<Self> {
        let cpus = CpuWatch::new(hierarchy.host())?;
        let may_run_ahead = cgroup_clock::may_run_ahead(hierarchy.host());
        let mut placements = Vec::new();
        for &cpu in &cpus.cpus {
            for (group, attributes) in plan.groups_on(cpu)? {
                let (events, mut attributes) = (attributes.len(), attributes.clone());
                let reference_clock = may_run_ahead.then(|| cgroup_clock::add_reference_clock(&mut attributes));
                placements.push(Placement { cpu, group, attributes, events, reference_clock });
            }
        }
        let counters = Self {
            hierarchy: hierarchy.clone(),
            cpus,
            placements,
            slots: Vec::new(),
            watched: 0,
            _scheduler_hooks: plain(names::DUMMY, Scope::User).build().ok(),
        };
        counters.reserve(cgroups)?;
        // With nothing to count yet, the top cgroup shows whether the events will open.
        if cgroups == 0
            && let Some(top) = hierarchy.open(&hierarchy.top)?
        {
            counters.open_groups(&top)?;
        }
        Ok(counters)
    }

    pub(crate) fn cpu_count(&self) -> usize {
        self.cpus.cpus.len()
    }

    fn reserve(&self, cgroups: usize) -> Result<()> {
        let each: usize = self.placements.iter().map(|placement| placement.attributes.len()).sum();
        let cpus = self.cpu_count();
        reserve_descriptors(cgroups * each + cpus * DESCRIPTORS_PER_CPU, || {
            format!("{cgroups} cgroups x {cpus} CPUs x {} events, two more for each CPU", each.div_ceil(cpus))
        })
    }

    fn open_groups(&self, dir: &File) -> Result<Vec<OpenGroup>> {
        let open = |Placement { cpu, attributes, .. }: &Placement| {
            OpenGroup::open(attributes, |builder| {
                builder.observe_cgroup(dir).one_cpu(*cpu as usize);
            })
            .map_err(|refusal| refusal.explain(Some((dir, *cpu))))
        };
        self.placements.iter().map(open).collect()
    }
}

/// The cgroup's folder, unless it is gone or another cgroup's by now.
fn open_folder(hierarchy: &Hierarchy, cgroup: &CgroupPath, id: u64) -> Result<File> {
    let dir = hierarchy.open(cgroup)?.filter(|dir| dir.metadata().is_ok_and(|dir| dir.ino() == id));
    dir.ok_or_else(|| Error::not_found(format!("cgroup {cgroup} was removed before it could be counted")))
}

fn open_witness(dir: &File, cpu: u32) -> Option<OpenGroup> {
    let dummy = Attribute { name: "dummy".to_owned(), is_on_core: false, builder: plain(names::DUMMY, Scope::User) };
    OpenGroup::open(&[dummy], |builder| _ = builder.observe_cgroup(dir).one_cpu(cpu as usize)).ok()
}

impl CgroupCounters {
    fn read(&mut self, hierarchy: &Hierarchy, placements: &[Placement], mut emit: impl FnMut(Sample<'_>)) {
        let mut words: Words = [0; _];
        for (placement, (open, clock, true_times)) in placements.iter().zip(&mut self.groups) {
            let was_read = open.read(&mut words).is_some();
            if was_read {
                let witness = || open_witness(&open_folder(hierarchy, &self.cgroup, self.id).ok()?, placement.cpu);
                words[0] = clock.correct(words[0], words[1], witness);
                if let Some(place) = placement.reference_clock {
                    [words[0], words[1]] = true_times.correct([words[0], words[1]], words[TIMES + place]);
                }
            }
            let length = TIMES + placement.events;
            let words = was_read.then(|| &words[..length]);
            let reading = Reading { cpu_or_thread: placement.cpu, group: placement.group, words };
            self.differences.observe(reading, length, &mut emit);
        }
        self.differences.end_round(emit);
    }
}

impl Counters for PerfCounters {
    fn source(&self) -> Source {
        Source::Perf
    }

    fn watch(&mut self, slot: Slot, id: u64, subject: &Subject) -> Result<()> {
        let cgroup = subject.cgroup.as_ref().expect("only subjects with a cgroup are counted by cgroup");
        self.reserve(self.watched + 1)?;
        let groups = match self.open_groups(&open_folder(&self.hierarchy, cgroup, id)?) {
            Ok(groups) => groups,
            // The kernel's answer for a cgroup that has just been removed is also that for other faults.
            Err(error) => return Err(open_folder(&self.hierarchy, cgroup, id).err().unwrap_or(error)),
        };
        self.watched += 1;
        // While any cgroup is counted, the kernel keeps the clocks of all.
        if self.watched == 1 {
            cgroup_clock::force_cgroup_switch(self.cpus.cpus.iter().copied());
        }
        let groups = groups.into_iter().map(|group| (group, Clock::default(), TrueTimes::default())).collect();
        let mut counters = CgroupCounters { cgroup: cgroup.clone(), id, groups, differences: Differences::default() };
        // A read that fails here spoils the next difference, and is reported with that.
        counters.read(&self.hierarchy, &self.placements, |_| {});
        if slot >= self.slots.len() {
            self.slots.resize_with(slot + 1, || None);
        }
        self.slots[slot] = Some(counters);
        Ok(())
    }

    fn release(&mut self, slot: Slot, sink: Sink<'_>) {
        if let Some(mut counters) = self.slots.get_mut(slot).and_then(Option::take) {
            counters.read(&self.hierarchy, &self.placements, |sample| sink(slot, sample));
            self.watched -= 1;
        }
    }

    fn read(&mut self, sink: Sink<'_>) {
        for (slot, counters) in self.slots.iter_mut().enumerate() {
            if let Some(counters) = counters {
                counters.read(&self.hierarchy, &self.placements, |sample| sink(slot, sample));
            }
        }
    }

    fn trouble(&mut self) -> Option<Trouble> {
        self.cpus.changed().then_some(Trouble::Hotplug)
    }

    fn cpus_and_groups(&self) -> Vec<(u32, usize)> {
        self.placements.iter().map(|placement| (placement.cpu, placement.group)).collect()
    }
}
