//! Samples the children that this process starts, and their descendants.

use std::collections::BTreeSet;
use std::time::Instant;

use super::neighbours::NeighbourNames;
use super::observer::Observer;
use super::pacing::{Rounds, cpu_time_of};
use super::place::{Machine, Who};
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::report::facts::Facts;

/// Call [`Self::sample`] whenever [`Self::due`] has come, and once more at the end.
pub(crate) struct CommandSampler {
    machine: Machine,
    observer: Observer,
    rounds: Rounds,
}

impl CommandSampler {
    /// `cgroup` is the one of its own that the command will start in. `others` are the descendants that are not its.
    pub(crate) fn new(host: &Host, cgroup: Option<CgroupPath>, others: BTreeSet<u32>) -> Self {
        let machine = Machine::read(host);
        let observer = Observer::new(&machine, Who::Command { cgroup, others });
        Self { machine, observer, rounds: Rounds::beside_a_command() }
    }

    pub(crate) fn due(&self) -> Instant {
        self.rounds.due
    }

    pub(crate) fn sample(&mut self) {
        let cost = cpu_time_of(|| self.observer.sample(&self.machine));
        self.rounds.finish(&self.machine, &mut [&mut self.observer], cost);
    }

    /// Up to the last sample.
    pub(crate) fn facts(&self) -> Facts {
        let mut facts = self.observer.facts(&self.machine);
        NeighbourNames::default().apply(&self.machine, &mut facts.neighbours);
        facts
    }

    /// Whether its processes were seen outside the cgroup that they were started in.
    pub(crate) fn has_left_its_cgroup(&self) -> bool {
        self.observer.has_left_its_cgroup()
    }

    /// Whether `cpu_s`, the usage of its processes, may lack children that nobody waited for.
    pub(crate) fn may_miss_children(&self, cpu_s: f64) -> bool {
        self.observer.may_miss_children(cpu_s)
    }

    /// `was_killed` says that the command died of SIGKILL, or as a shell whose child did.
    pub(crate) fn note_command(&mut self, pid: u32, was_killed: bool, peak_bytes: u64) {
        self.observer.oom.note_command(pid, was_killed, peak_bytes);
    }
}
