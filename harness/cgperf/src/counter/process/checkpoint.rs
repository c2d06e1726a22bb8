//! A workload's running totals at one moment. Two of them make an [`Audit`] of the time between.

use std::time::{Duration, Instant};

use super::accounts::Charged;
use crate::host::process::ticks;
use crate::measure::{Accounted, Audit};

/// CPU time since counting began, by what became of it. [`Audit`] explains the fields that it shares.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Times {
    pub counted: Duration,
    pub uncounted: Duration,
    pub late: Duration,
    pub doubtful: Duration,
    pub departed: Duration,
    pub ended: Duration,
    /// Charged to the workload, but left out on purpose.
    pub daemons: Duration,
}

/// How stale the kernel's accounting can be.
#[derive(Debug, Clone, Copy)]
pub(super) struct Staleness {
    /// For each running thread.
    pub tick: Duration,
    pub cpus: u32,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Checkpoint {
    pub at: Instant,
    pub times: Times,
    /// The accounting just before the counters were read and just after, since this process may be preempted between.
    pub charged: Option<(Charged, Charged)>,
    /// The host's steal and interrupt time.
    pub stolen: Duration,
    /// Counted time that the accounting may not show yet.
    pub lag: Duration,
}

impl Checkpoint {
    /// Sets `lag`, given the checkpoint before this one.
    pub(super) fn following(self, previous: &Self, Staleness { tick, cpus }: Staleness) -> Self {
        let (Some((_, then)), Some((now, _))) = (previous.charged, self.charged) else { return self };
        let counted = self.times.counted - previous.times.counted;
        Self { lag: counted.saturating_sub(now.total.saturating_sub(then.total)).min(tick * cpus), ..self }
    }

    pub(super) fn audit_since(&self, start: &Self, Staleness { tick, cpus }: Staleness) -> Audit {
        let (now, then) = (self.times, start.times);
        let counted = now.counted - then.counted;
        let accounted = start.charged.zip(self.charged).map(|((first, second), (third, fourth))| {
            let busy_cpus = counted.div_duration_f64(self.at - start.at).ceil() as u32;
            let stale = start.lag.max(tick * busy_cpus.clamp(1, cpus));
            let excused = stale + second.rounding + (now.daemons - then.daemons);
            Accounted {
                at_least: third.total.saturating_sub(first.total.max(second.total) + excused),
                at_most: first.is_whole.then(|| fourth.total.saturating_sub(first.total) + tick * cpus),
                system: fourth.system.saturating_sub(first.system),
                // /proc/stat rounds down.
                stolen: self.stolen.saturating_sub(start.stolen)
                    + if self.stolen.is_zero() { ticks(0) } else { ticks(1) },
            }
        });
        Audit {
            counted,
            uncounted: now.uncounted - then.uncounted,
            late: now.late - then.late,
            doubtful: now.doubtful - then.doubtful,
            departed: now.departed - then.departed,
            ended: now.ended - then.ended,
            accounted,
        }
    }
}
