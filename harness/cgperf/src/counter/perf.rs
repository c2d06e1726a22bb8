//! The perf_event backend: the kernel keeps one group for each cgroup and CPU.

use std::fs::File;

use super::group::{OpenGroup, Words, reserve_descriptors};
use super::{CgroupCounters, Reading, Sink, Slot, cgroup_clock};
use crate::error::Result;
use crate::event::plan::{Group, Plan};
use crate::host::cpus::CpuSet;

pub(crate) struct PerfCounters {
    /// What every cgroup gets: a CPU, a group's number and its attributes.
    lanes: Vec<(u32, usize, Group)>,
    /// For each slot, one open group for each of `lanes`.
    slots: Vec<Vec<OpenGroup>>,
    cpus: CpuSet,
    /// The number of slots in use.
    watched: usize,
}

impl PerfCounters {
    pub(crate) fn new(plan: &Plan, cpus: &CpuSet, cgroups: usize) -> Result<Self> {
        let mut lanes = Vec::new();
        for &cpu in cpus {
            lanes.extend(plan.groups_on(cpu)?.map(|(number, group)| (cpu, number, group.clone())));
        }
        let counters = Self { lanes, slots: Vec::new(), cpus: cpus.clone(), watched: 0 };
        counters.reserve(cgroups)?;
        Ok(counters)
    }

    fn reserve(&self, cgroups: usize) -> Result<()> {
        let each: usize = self.lanes.iter().map(|(.., group)| group.len()).sum();
        let cpus = self.cpus.len();
        // The hotplug watch has one more on each CPU.
        reserve_descriptors(cgroups * each + cpus, || {
            format!("{cgroups} cgroups x {0} CPUs x {1} events, one more for each CPU", cpus, each.div_ceil(cpus))
        })
    }
}

impl CgroupCounters for PerfCounters {
    fn has_room_for(&self, cgroups: usize) -> bool {
        self.reserve(cgroups).is_ok()
    }

    fn watch(&mut self, slot: Slot, dir: &File) -> Result<()> {
        if slot >= self.slots.len() {
            self.reserve(slot + 1)?;
            self.slots.resize_with(slot + 1, Vec::new);
        }
        let open = |(cpu, _, group): &(u32, usize, Group)| {
            OpenGroup::open(group, |builder| {
                builder.observe_cgroup(dir).one_cpu(*cpu as usize);
            })
            .map_err(|refusal| refusal.explain(Some((dir, *cpu))))
        };
        self.slots[slot] = self.lanes.iter().map(open).collect::<Result<_>>()?;
        self.watched += 1;
        // While any cgroup is counted, the kernel keeps the clocks of all.
        if self.watched == 1 {
            cgroup_clock::force_cgroup_switch(self.cpus.iter().copied());
        }
        Ok(())
    }

    fn release(&mut self, slot: Slot) {
        self.slots[slot] = Vec::new();
        self.watched -= 1;
    }

    fn read(&self, slot: Slot, sink: Sink<'_>) {
        let mut words: Words = [0; _];
        for (&(lane, group, _), open) in self.lanes.iter().zip(&self.slots[slot]) {
            sink(Reading { lane, group, words: open.read(&mut words) });
        }
    }
}
