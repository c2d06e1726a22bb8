//! Holds the time that per-thread counters ran against the kernel's CPU accounting, to find work that they missed.
//!
//! The two never agree exactly, and the audit allows for each reason:
//!
//! - The accounting of a running thread is up to one scheduler tick old.
//! - Counters stop for a part of each context switch, and before the kernel frees an ending process's memory. That is
//!   system time, and comes to a third of the counted time in a loop of `fork` and `exit`.
//! - Counters keep running during steal time and interrupts, which the accounting may leave out.
//!
//! Time that is known to be one uncounted process's needs no such allowance, so it is held to a tighter limit.

use std::time::Duration;

/// Work that is known to be missing, or wrongly counted, is tolerated up to this share of the counted time...
const KNOWN_SHARE: f64 = 0.01;
/// ...and always up to this much, so that a daemon that wakes for a moment does not invalidate an idle row.
const NEGLIGIBLE: Duration = Duration::from_millis(1);
/// The share by which counters and accounting may differ for no known reason.
const UNEXPLAINED_SHARE: f64 = 0.05;
/// The most system time, as a share of the counted time, that is put down to switches and exits.
const OVERHEAD_SHARE: f64 = 0.5;

/// CPU times over one stretch of time.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Audit {
    /// For how long the counters ran.
    pub counted: Duration,
    /// Certainly not counted.
    pub uncounted: Duration,
    /// Used by processes before they got counters, though perhaps also before they joined.
    pub late: Duration,
    /// Used by threads that may or may not have inherited counters.
    pub doubtful: Duration,
    /// Used by counted processes that have left, though perhaps before they did.
    pub departed: Duration,
    /// Used in their whole lives by the processes that ended. Freeing their memory took less than filling it did.
    pub ended: Duration,
    /// `None` if the kernel's accounting could not be read.
    pub accounted: Option<Accounted>,
}

/// What the kernel charged to the workload.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Accounted {
    pub at_least: Duration,
    /// `None` if the accounting itself may miss some work.
    pub at_most: Option<Duration>,
    pub system: Duration,
    /// Steal and interrupt time on the whole host.
    pub stolen: Duration,
}

impl Audit {
    /// The CPU time that is missing from the counts, if it is enough to matter.
    pub(crate) fn missing(&self) -> Option<Duration> {
        let Some(accounted) = self.accounted else {
            return self.if_it_matters(self.uncounted + self.late);
        };
        let shortfall = self.shortfall();
        let overhead = accounted.system.min((self.counted + self.ended).mul_f64(OVERHEAD_SHARE));
        if shortfall > (overhead + self.counted.mul_f64(UNEXPLAINED_SHARE)).max(NEGLIGIBLE) {
            return Some(self.uncounted + shortfall);
        }
        // Steal time makes the counted time too long, which can hide as much of a shortfall.
        let surely_counted = self.counted.saturating_sub(accounted.stolen);
        let room = accounted.at_least.saturating_sub(surely_counted + self.uncounted);
        self.if_it_matters(self.uncounted + self.late.min(room) + self.doubtful.min(shortfall))
    }

    /// The CPU time that was counted outside the workload, if it is enough to matter.
    pub(crate) fn extra(&self) -> Option<Duration> {
        let Some(Accounted { at_most: Some(at_most), stolen, .. }) = self.accounted else {
            return self.if_it_matters(self.departed);
        };
        let excess = self.counted.saturating_sub(at_most);
        // A hypervisor that takes more than it leaves is less likely than a process that left.
        if excess > stolen.min(at_most) + self.counted.mul_f64(UNEXPLAINED_SHARE) {
            return Some(excess);
        }
        self.if_it_matters(self.departed.min(excess))
    }

    /// Adds counted time for which there is no accounting, and which is taken to be right.
    pub(crate) fn extend_unaudited(&mut self, counted: Duration) {
        self.counted += counted;
        if let Some(accounted) = &mut self.accounted {
            accounted.at_least += counted;
            accounted.at_most = accounted.at_most.map(|at_most| at_most + counted);
        }
    }

    /// Whether some thread may lack counters, even if the row can stand.
    pub(crate) fn is_suspicious(&self) -> bool {
        self.if_it_matters(self.shortfall()).is_some()
    }

    /// Accounted time that was neither counted nor is known to be uncounted.
    fn shortfall(&self) -> Duration {
        self.accounted.map_or(Duration::ZERO, |it| it.at_least.saturating_sub(self.counted + self.uncounted))
    }

    fn if_it_matters(&self, time: Duration) -> Option<Duration> {
        (time > self.counted.mul_f64(KNOWN_SHARE).max(NEGLIGIBLE)).then_some(time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(milliseconds: u64) -> Duration {
        Duration::from_millis(milliseconds)
    }

    fn audit(counted: u64, accounted: u64, system: u64, stolen: u64) -> Audit {
        let (total, system, stolen) = (ms(accounted), ms(system), ms(stolen));
        let accounted = Some(Accounted { at_least: total, at_most: Some(total), system, stolen });
        Audit { counted: ms(counted), accounted, ..Audit::default() }
    }

    #[test]
    fn a_gap_is_found_in_either_mode() {
        assert_eq!(audit(4, 2005, 0, 0).missing(), Some(ms(2001)));
        assert_eq!(audit(4, 2005, 2000, 0).missing(), Some(ms(2001)));
        assert_eq!(audit(1000, 1060, 0, 500).missing(), Some(ms(60)));
    }

    #[test]
    fn exits_and_steal_time_are_no_gap() {
        for audit in [audit(388, 529, 473, 0), audit(604, 508, 22, 100), audit(0, 0, 0, 0)] {
            assert_eq!((audit.missing(), audit.extra()), (None, None), "{audit:?}");
        }
    }

    #[test]
    fn the_end_of_a_large_process_excuses_only_system_time() {
        assert_eq!(Audit { ended: ms(9000), ..audit(5, 700, 700, 0) }.missing(), None);
        assert_eq!(Audit { ended: ms(9000), ..audit(5, 700, 100, 0) }.missing(), Some(ms(695)));
    }

    #[test]
    fn steal_time_does_not_hide_a_known_process() {
        let masked = audit(1100, 1030, 0, 100);
        assert_eq!(Audit { uncounted: ms(30), ..masked }.missing(), Some(ms(30)));
        assert_eq!(Audit { late: ms(30), ..masked }.missing(), Some(ms(30)));
        assert_eq!(Audit { uncounted: ms(9), ..masked }.missing(), None);
    }

    #[test]
    fn the_accounting_settles_a_doubt() {
        assert_eq!(Audit { doubtful: ms(200), late: ms(900), ..audit(1000, 1000, 0, 0) }.missing(), None);
        assert_eq!(Audit { doubtful: ms(200), ..audit(1000, 1200, 1100, 0) }.missing(), Some(ms(200)));
        assert_eq!(Audit { departed: ms(200), ..audit(1000, 1000, 0, 0) }.extra(), None);
        assert_eq!(Audit { departed: ms(200), ..audit(1000, 970, 0, 100) }.extra(), Some(ms(30)));
    }

    #[test]
    fn work_outside_the_cgroup_is_found() {
        assert_eq!(audit(1000, 700, 0, 100).extra(), Some(ms(300)));
        assert_eq!(Audit { counted: ms(1000), departed: ms(20), ..Audit::default() }.extra(), Some(ms(20)));
    }
}
