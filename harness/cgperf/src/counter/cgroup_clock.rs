//! Makes CPUs switch between cgroups once.
//!
//! Since Linux 6.12, a CPU that already has other counters starts a cgroup's clock only at its next switch between
//! cgroups. Until then a task that never yields is counted with no enabled time, and at the switch that time jumps.

use std::sync::mpsc;
use std::time::Duration;

use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_setaffinity};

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
