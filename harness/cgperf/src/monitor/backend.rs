//! Chooses how cgroups are counted, at the start and again when the host has changed.

use crate::counter::bpf::{BpfCounters, Failure, LogSize, RingSize};
use crate::counter::perf::PerfCounters;
use crate::counter::{Counters, Sink, Slot, Trouble};
use crate::error::{Error, ErrorKind, Result};
use crate::event::plan::{Binding, Plan};
use crate::event::{Events, Scope};
use crate::host::hierarchy::Hierarchy;
use crate::host::notify::Notifier;
use crate::measure::Source;
use crate::note::Code;
use crate::workload::target::Subject;

/// From this many groups, one for each cgroup and CPU, BPF soon earns back its slower start.
const BPF_FROM_GROUPS: usize = 256;
/// A few cgroups on many CPUs are cheap enough, and perf_event leaves the PMU to others while they sleep.
const BPF_FROM_CGROUPS: usize = 17;

const CANNOT_SCALE: &str = "the counters are multiplexed, and this kernel does not let BPF scale them";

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

pub(super) struct Opened {
    pub counters: Box<dyn Counters>,
    /// News of the cgroup tree, where the counters bring their own.
    pub notifier: Option<Box<dyn Notifier>>,
}

/// Why other counters might serve better than those that are open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    MoreCgroups,
    /// A new cgroup's work was missed, or its counters found no room.
    MissedWork,
    Trouble(Trouble),
}

pub(super) trait Opener: Send {
    fn open(&mut self, cgroups: usize) -> Result<Opened>;

    /// Counters to take over from those of `current`, if better ones can be had.
    fn improve(&mut self, _current: Source, _cgroups: usize, _reason: Reason) -> Option<Opened> {
        None
    }
}

/// For a user who may not count.
pub(super) struct NoCounters;

impl Opener for NoCounters {
    fn open(&mut self, _cgroups: usize) -> Result<Opened> {
        Ok(Opened { counters: Box::new(Self), notifier: None })
    }
}

impl Counters for NoCounters {
    fn source(&self) -> Source {
        Source::Perf
    }

    fn watch(&mut self, _slot: Slot, _id: u64, _subject: &Subject) -> Result<()> {
        Ok(())
    }

    fn release(&mut self, _slot: Slot, _sink: Sink<'_>) {}
}

/// Opens the running kernel's counters.
pub(super) struct KernelOpener {
    hierarchy: Hierarchy,
    events: Events,
    backend: Backend,
    cpus: usize,
    log_size: LogSize,
    /// Whether `auto` has found BPF of no use here.
    is_bpf_ruled_out: bool,
    /// Whether `auto` tries BPF from the start, so as not to miss the first short job.
    pub prefers_bpf: bool,
    pub ring_size: RingSize,
}

impl KernelOpener {
    pub(super) fn new(hierarchy: &Hierarchy, events: &Events, backend: Backend) -> Result<Self> {
        let cpus = hierarchy.host().require_online_cpus()?.len();
        let (hierarchy, events) = (hierarchy.clone(), events.clone());
        Ok(Self {
            hierarchy,
            events,
            backend,
            cpus,
            log_size: LogSize::SMALLEST,
            is_bpf_ruled_out: false,
            prefers_bpf: false,
            ring_size: RingSize::default(),
        })
    }

    /// Made anew each time, since a PMU's list of CPUs changes with hotplug.
    fn plan(&self) -> Result<Plan> {
        Plan::new(self.hierarchy.host(), &self.events, Scope::UserKernel, Binding::Cpu)
    }

    fn open_perf(&mut self, cgroups: usize) -> Result<Opened> {
        log::debug!("opening perf_event counters for {cgroups} cgroups");
        let counters = PerfCounters::new(&self.hierarchy, &self.plan()?, cgroups)?;
        self.cpus = counters.cpu_count();
        Ok(Opened { counters: Box::new(counters), notifier: None })
    }

    fn open_bpf(&mut self, cgroups: usize) -> Result<Opened, Failure> {
        log::debug!("opening BPF counters for {cgroups} cgroups");
        let plan = self.plan().map_err(Failure::Counters)?;
        let size = |cpus| {
            self.log_size = self.log_size.max(LogSize::for_host(cgroups, cpus));
            self.log_size
        };
        let (counters, tree_events) = BpfCounters::new(&self.hierarchy, &self.events, &plan, size, self.ring_size)?;
        if self.backend == Backend::Auto && counters.cannot_scale() {
            return Err(Failure::Unusable(Error::unsupported(CANNOT_SCALE)));
        }
        Ok(Opened { counters: Box::new(counters), notifier: Some(Box::new(tree_events)) })
    }

    /// For `auto`, which goes on with perf_event if this fails.
    fn try_bpf(&mut self, cgroups: usize) -> Option<Opened> {
        if self.is_bpf_ruled_out {
            return None;
        }
        match self.open_bpf(cgroups) {
            Ok(opened) => return Some(opened),
            Err(Failure::Unusable(error)) => self.rule_out_bpf(error.cause()),
            // perf_event will report the same.
            Err(Failure::Counters(_)) => self.is_bpf_ruled_out = true,
        }
        None
    }

    fn rule_out_bpf(&mut self, why: &str) {
        self.is_bpf_ruled_out = true;
        self.hierarchy.host().warn(Code::BpfRefused, format_args!("{why}; counting with perf_event instead"));
    }

    fn is_large(&self, cgroups: usize) -> bool {
        cgroups >= BPF_FROM_CGROUPS && cgroups * self.cpus >= BPF_FROM_GROUPS
    }
}

impl Opener for KernelOpener {
    fn open(&mut self, cgroups: usize) -> Result<Opened> {
        match self.backend {
            Backend::Perf => self.open_perf(cgroups),
            Backend::Bpf => self.open_bpf(cgroups).map_err(Failure::into_error),
            Backend::Auto if self.prefers_bpf || self.is_large(cgroups) => match self.try_bpf(cgroups) {
                Some(opened) => Ok(opened),
                None => self.open_perf(cgroups),
            },
            Backend::Auto => match self.open_perf(cgroups) {
                Err(no_room) if no_room.kind() == ErrorKind::Limit => {
                    self.open_bpf(cgroups).map_err(|failure| no_room.with_detail(failure.into_error().cause()))
                }
                opened => opened,
            },
        }
    }

    fn improve(&mut self, current: Source, cgroups: usize, reason: Reason) -> Option<Opened> {
        let may_move_to_bpf = self.backend == Backend::Auto && current == Source::Perf;
        match reason {
            Reason::MoreCgroups if may_move_to_bpf && self.is_large(cgroups) => self.try_bpf(cgroups),
            Reason::MissedWork if may_move_to_bpf => self.try_bpf(cgroups),
            Reason::Trouble(Trouble::LogFull) => {
                self.log_size = self.log_size.grown()?;
                let opened = self.open_bpf(cgroups).map_err(Failure::into_error);
                self.hierarchy.host().tolerate(opened)
            }
            Reason::Trouble(Trouble::CannotScale) if self.backend == Backend::Auto && !self.is_bpf_ruled_out => {
                self.rule_out_bpf(CANNOT_SCALE);
                let opened = self.open_perf(cgroups);
                self.hierarchy.host().tolerate(opened)
            }
            _ => None,
        }
    }
}
