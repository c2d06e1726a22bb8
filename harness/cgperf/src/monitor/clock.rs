//! The loop's sense of time. The system's clock runs by itself; a recording's moves when it is asked to.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Where a step of a clock has led.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// To something that happened within the interval.
    Within,
    IntervalEnd,
    /// Nowhere: there is no more time.
    Over,
}

pub(super) trait Clock: Send {
    /// Time from some fixed point. The tree's and the counters' times are from the same point.
    fn now(&self) -> Duration;

    /// [`Self::now`] in seconds of Unix time.
    fn unix_time_s(&self) -> f64;

    /// Moves towards the end of the interval, which a sweep has asked for.
    fn advance(&mut self) -> Step {
        Step::IntervalEnd
    }

    /// The length of the next interval, if that is not the caller's to choose. `None` also when time is over.
    fn next_interval(&self) -> Option<Duration> {
        None
    }
}

pub(super) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Duration {
        clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
    }

    fn unix_time_s(&self) -> f64 {
        crate::host::unix_time_s()
    }
}
