//! When to sample, so that sampling stays within its share of a CPU.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::neighbours::Scanner;
use super::observer::Observer;
use super::place::Machine;

/// The rules need this many samples, however much each costs.
pub(super) const FEWEST_SAMPLES: u32 = 6;

/// The CPU time that this thread has used.
pub(crate) fn own_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

pub(super) fn cpu_time_of(work: impl FnOnce()) -> Duration {
    let before = own_cpu_time();
    work();
    own_cpu_time().saturating_sub(before)
}

/// For a short measurement: rounds in which every workload is sampled, followed by a scan for its neighbours.
pub(super) struct Rounds {
    /// Sampling takes at most one part in this many of a CPU.
    pause_per_cost: u32,
    scanner: Scanner,
    started: Instant,
    count: u32,
    pub due: Instant,
}

impl Rounds {
    /// The pause between two rounds is a tenth of the time so far, within these bounds.
    const SHORTEST_PAUSE: Duration = Duration::from_millis(60);
    const LONGEST_PAUSE: Duration = Duration::from_secs(2);

    pub(super) fn beside_workloads() -> Self {
        Self::new(10)
    }

    /// A command is being timed, and must not be slowed.
    pub(super) fn beside_a_command() -> Self {
        Self::new(200)
    }

    fn new(pause_per_cost: u32) -> Self {
        let started = Instant::now();
        Self { pause_per_cost, scanner: Scanner::default(), started, count: 0, due: started + Self::SHORTEST_PAUSE }
    }

    /// Ends a round in which sampling `observers` took `cost`.
    pub(super) fn finish(&mut self, machine: &Machine, observers: &mut [&mut Observer], cost: Duration) {
        self.scanner.step(machine, observers, self.pause_per_cost);
        self.count += 1;
        let pause_per_cost = if self.count < FEWEST_SAMPLES { self.pause_per_cost / 10 } else { self.pause_per_cost };
        let pause = (self.started.elapsed() / 10).clamp(Self::SHORTEST_PAUSE, Self::LONGEST_PAUSE);
        // Jitter keeps the samples from falling in step with a workload's own rhythm.
        let jitter = 0.75 + 0.5 * (f64::from(self.count) * std::f64::consts::SQRT_2).fract();
        self.due = Instant::now() + pause.max(cost * pause_per_cost).mul_f64(jitter);
    }
}

/// For a daemon: a token bucket that is charged with all of this thread's CPU time.
pub(super) struct CpuBudget {
    credit_s: f64,
    /// When it was last charged, and the thread's CPU time then.
    charged: (Instant, Duration),
}

impl CpuBudget {
    const SHARE_OF_A_CPU: f64 = 0.0006;
    const LARGEST_CREDIT_S: f64 = 0.1;
    const LARGEST_DEBT_S: f64 = 0.01;

    pub(super) fn new() -> Self {
        Self { credit_s: Self::LARGEST_CREDIT_S, charged: (Instant::now(), own_cpu_time()) }
    }

    /// When there will be credit for a sample.
    pub(super) fn next_credit(&mut self) -> Instant {
        let (now, used) = (Instant::now(), own_cpu_time());
        let (then, used_then) = std::mem::replace(&mut self.charged, (now, used));
        let earned_s = (now - then).as_secs_f64() * Self::SHARE_OF_A_CPU;
        let credit_s = (self.credit_s + earned_s).min(Self::LARGEST_CREDIT_S);
        self.credit_s = (credit_s - used.saturating_sub(used_then).as_secs_f64()).max(-Self::LARGEST_DEBT_S);
        now + Duration::from_secs_f64((-self.credit_s).max(0.0) / Self::SHARE_OF_A_CPU)
    }
}
