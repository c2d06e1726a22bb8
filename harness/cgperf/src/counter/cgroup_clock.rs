//! Works round three faults of the clock that the kernel keeps for each cgroup and CPU, which gives the enabled time.
//!
//! Since Linux 6.12, a CPU that already has other counters starts a cgroup's clock only at its next switch between
//! cgroups. Until then a task that never yields is counted with no enabled time, and at the switch that time jumps.
//!
//! If a CPU's last cgroup counter is closed while a cgroup runs there, that cgroup's clock may be left running
//! until it next leaves the CPU. To whoever counts it later, its absence then looks like time spent off the PMU.
//!
//! And on Linux 7.3 the clock runs ahead at each switch to a task that has counters of its own. The running time does
//! too, so counts are still scaled rightly, but CPUs and frequencies are wrong. A clock event in the group is not affected.

use std::sync::mpsc;
use std::time::Duration;

use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_setaffinity};

use super::group::{OpenGroup, Words};
use crate::event::plan::{Attribute, Group, plain};
use crate::event::{Scope, names};
use crate::host::Host;
use crate::measure::TIMES;

/// The last kernel whose clock is known not to run ahead.
const LAST_KERNEL_ON_TIME: (u32, u32) = (6, 12);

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

pub(super) fn may_run_ahead(host: &Host) -> bool {
    host.kernel_version().is_none_or(|version| version > LAST_KERNEL_ON_TIME)
}

/// Gives `group` a clock event unless it has one, and returns its place.
pub(super) fn add_reference_clock(group: &mut Group) -> usize {
    let is_task_clock = |attribute: &Attribute| {
        let attrs = attribute.builder.attrs();
        (attrs.type_, attrs.config) == (names::TASK_CLOCK.kind, names::TASK_CLOCK.config)
    };
    group.iter().position(is_task_clock).unwrap_or_else(|| {
        let mut builder = plain(names::TASK_CLOCK, Scope::User);
        builder.enabled(true);
        group.push(Attribute { name: "task-clock".to_owned(), is_on_core: false, builder });
        group.len() - 1
    })
}

/// A group's two times as its clock event tells them.
#[derive(Debug, Default)]
pub(super) struct TrueTimes {
    /// The kernel's enabled and running time at the last reading.
    last: [u64; TIMES],
    enabled: u64,
    running: u64,
}

impl TrueTimes {
    /// The clock event counts just while its group runs. The enabled time is changed in the same ratio as the running time.
    pub(super) fn correct(&mut self, times: [u64; TIMES], clock_ns: u64) -> [u64; TIMES] {
        let [enabled, running] = [0, 1].map(|place| times[place].saturating_sub(self.last[place]));
        let ran = clock_ns.saturating_sub(self.running);
        let waited = enabled.saturating_sub(running);
        let waited = (u128::from(waited) * u128::from(ran)).checked_div(running.into()).map_or(waited, |it| it as u64);
        *self = Self { last: times, enabled: self.enabled + ran + waited, running: clock_ns };
        [self.enabled, self.running]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_that_ran_ahead_are_set_back_and_keep_their_ratio() {
        let mut times = TrueTimes::default();
        assert_eq!(times.correct([100, 100], 100), [100, 100]);
        assert_eq!(times.correct([6100, 3100], 600), [1100, 600]);
        // A group that did not run has only the kernel's word for how long it waited.
        assert_eq!(times.correct([6150, 3100], 600), [1150, 600]);
    }
}
