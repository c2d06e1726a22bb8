//! Chooses how to count cgroups, and keeps track of the slots in use.

use std::fs::File;

use super::Source;
use crate::counter::bpf::BpfCounters;
use crate::counter::hotplug::CpuWatch;
use crate::counter::perf::PerfCounters;
use crate::counter::{CgroupCounters, Slot};
use crate::error::Result;
use crate::event::plan::{Binding, Plan};
use crate::event::{Events, Scope};
use crate::host::hierarchy::Hierarchy;

/// From this many groups, one for each cgroup and CPU, BPF soon earns back its slower start.
const BPF_FROM_GROUPS: usize = 256;

/// How cgroups are counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Backend {
    /// BPF for many cgroups where the kernel allows it, otherwise perf_event
    #[default]
    Auto,
    /// perf_event: one group of descriptors for each cgroup and CPU
    Perf,
    /// BPF: one group for each CPU, however many cgroups there are
    Bpf,
}

/// One backend's counters, on the CPUs that were online when they were opened.
pub(super) struct Counters {
    pub source: Source,
    pub inner: Box<dyn CgroupCounters>,
    pub cpus: CpuWatch,
    /// Whether more cgroups would be a reason to try BPF.
    may_upgrade: bool,
    free: Vec<Slot>,
    slots: usize,
}

impl Counters {
    pub(super) fn open(hierarchy: &Hierarchy, events: &Events, backend: Backend, cgroups: usize) -> Result<Self> {
        let host = hierarchy.host();
        let plan = Plan::new(host, events, Scope::UserKernel, Binding::Cpu)?;
        let cpus = CpuWatch::new(host)?;
        let perf = || {
            PerfCounters::new(&plan, &cpus.cpus, cgroups)
                .map(|perf| (Source::Perf, Box::new(perf) as Box<dyn CgroupCounters>))
        };
        let bpf = || {
            BpfCounters::new(hierarchy, events, &plan, &cpus.cpus, cgroups).map(|bpf| (Source::Bpf, Box::new(bpf) as _))
        };
        let is_large = is_large(cgroups, &cpus);
        let (source, inner) = match backend {
            Backend::Perf => perf()?,
            Backend::Bpf => bpf()?,
            Backend::Auto if is_large => bpf().or_else(|why| {
                // Any other failure, such as an unknown event, is perf_event's to report.
                if why.cause().starts_with(crate::counter::bpf::UNUSABLE) {
                    host.advise(format!("{}; counting with perf_event instead", why.cause()));
                }
                perf()
            })?,
            Backend::Auto => {
                perf().or_else(|no_room| bpf().map_err(|why| no_room.and(format_args!("; {}", why.cause()))))?
            }
        };
        let may_upgrade = backend == Backend::Auto && source == Source::Perf && !is_large;
        Ok(Self { source, inner, cpus, may_upgrade, free: Vec::new(), slots: 0 })
    }

    /// Whether opening anew would serve this many cgroups better.
    pub(super) fn is_outgrown_by(&self, cgroups: usize) -> bool {
        let can_change = self.may_upgrade || self.source == Source::Bpf;
        (self.may_upgrade && is_large(cgroups, &self.cpus)) || (can_change && !self.inner.has_room_for(cgroups))
    }

    pub(super) fn watch(&mut self, dir: &File) -> Result<Slot> {
        let slot = self.free.last().copied().unwrap_or(self.slots);
        self.inner.watch(slot, dir)?;
        if self.free.pop().is_none() {
            self.slots += 1;
        }
        Ok(slot)
    }

    pub(super) fn release(&mut self, slot: Slot) {
        self.inner.release(slot);
        self.free.push(slot);
    }
}

fn is_large(cgroups: usize, cpus: &CpuWatch) -> bool {
    // A few cgroups on many CPUs are cheap enough, and perf_event leaves the PMU to others while they sleep.
    cgroups > 16 && cgroups * cpus.cpus.len() >= BPF_FROM_GROUPS
}
