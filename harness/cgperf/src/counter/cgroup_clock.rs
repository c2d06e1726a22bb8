//! Works round two faults of the clock that the kernel keeps for each cgroup and CPU, which gives the enabled time.
//!
//! Since Linux 6.12, a CPU that already has other counters starts a cgroup's clock only at its next switch between
//! cgroups. Until then a task that never yields is counted with no enabled time, and at the switch that time jumps.
//!
//! And if a CPU's last cgroup counter is closed while a cgroup runs there, that cgroup's clock may be left running
//! until it next leaves the CPU. To whoever counts it later, its absence then looks like time spent off the PMU.

use std::sync::mpsc;
use std::time::Duration;

use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_setaffinity};

use super::group::{OpenGroup, Words};

/// A real-time task may never give way. The arithmetic marks its rows partial instead.
const PATIENCE: Duration = Duration::from_millis(50);

/// Runs a short-lived thread on each of `cpus` that this process may use.
pub(super) fn force_cgroup_switch(cpus: impl IntoIterator<Item = u32>) {
    let Ok(home) = sched_getaffinity(None) else { return };
    let ((call, calls), (answer, answers)) = (mpsc::channel(), mpsc::channel());
    let echo = move || while answer.send(gettid()).is_ok() && calls.recv() == Ok(()) {};
    let Ok(thread) = std::thread::Builder::new().spawn(echo) else { return };
    let Ok(visitor) = answers.recv() else { return };
    for cpu in cpus.into_iter().map(|cpu| cpu as usize).filter(|&cpu| cpu < CpuSet::MAX_CPU) {
        let mut there = CpuSet::new();
        there.set(cpu);
        if sched_setaffinity(Some(visitor), &there).is_ok()
            && call.send(()).is_ok()
            && answers.recv_timeout(PATIENCE).is_err()
        {
            let _ = sched_setaffinity(Some(visitor), &home);
            let _ = answers.recv();
        }
    }
    let _ = sched_setaffinity(Some(visitor), &home);
    drop(call);
    let _ = thread.join();
}

/// What is known of the clock behind one group.
#[derive(Debug, Default)]
pub(super) enum Clock {
    #[default]
    Unproven,
    /// It runs although the cgroup does not. The witness is a software counter, which runs just when the cgroup does.
    Runaway { witness: OpenGroup },
    /// It is right from now on, and ahead by this much.
    Sound { excess_ns: u64 },
}

impl Clock {
    /// The true enabled time, given both times of a reading.
    pub(super) fn correct(
        &mut self,
        enabled: u64,
        running: u64,
        open_witness: impl FnOnce() -> Option<OpenGroup>,
    ) -> u64 {
        let times = |witness: &OpenGroup| {
            let mut words: Words = [0; _];
            witness.read(&mut words).map_or((0, 0), |words| (words[0], words[1]))
        };
        if matches!(self, Self::Unproven) && running > 0 {
            *self = Self::Sound { excess_ns: 0 };
        } else if matches!(self, Self::Unproven)
            && enabled > 0
            && let Some(witness) = open_witness()
        {
            let is_runaway = matches!([times(&witness), times(&witness)], [(before, 0), (after, 0)] if after > before);
            *self = if is_runaway { Self::Runaway { witness } } else { Self::Sound { excess_ns: 0 } };
        }
        match self {
            Self::Unproven => enabled,
            Self::Sound { excess_ns } => enabled.saturating_sub(*excess_ns),
            Self::Runaway { witness } => {
                let ran_ns = times(witness).1.max(running).min(enabled);
                if ran_ns > 0 {
                    *self = Self::Sound { excess_ns: enabled - ran_ns };
                }
                ran_ns
            }
        }
    }
}
