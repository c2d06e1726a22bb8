//! When to report on a command that is still running, because `run` may be killed outright before it ends.

use std::time::{Duration, Instant, SystemTime};

/// Most commands end sooner after SIGTERM, and most supervisors wait longer before their SIGKILL.
const AFTER_SIGTERM: Duration = Duration::from_millis(500);
const BEFORE_TIME_LIMIT: Duration = Duration::from_secs(1);

pub(super) struct InterimSchedule {
    /// Slurm kills what is left of a step as soon as its script has died, which is at the same SIGTERM.
    is_in_slurm_job: bool,
    /// So the surer moment is before its time limit, which Slurm states since 23.02.
    time_limit: Option<Instant>,
    has_answered_sigterm: bool,
}

impl InterimSchedule {
    pub(super) fn new() -> Self {
        let end = std::env::var("SLURM_JOB_END_TIME").ok().and_then(|seconds| seconds.parse().ok());
        let left = |end| {
            let end = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(end))?;
            end.duration_since(SystemTime::now()).ok()?.checked_sub(BEFORE_TIME_LIMIT)
        };
        Self {
            is_in_slurm_job: std::env::var_os("SLURM_JOB_ID").is_some(),
            time_limit: end.and_then(left).and_then(|left| Instant::now().checked_add(left)),
            has_answered_sigterm: false,
        }
    }

    fn after_sigterm(&self, terminated: Option<Instant>) -> Option<Instant> {
        let pause = if self.is_in_slurm_job { Duration::ZERO } else { AFTER_SIGTERM };
        terminated.filter(|_| !self.has_answered_sigterm).map(|terminated| terminated + pause)
    }

    /// `terminated` is when SIGTERM came, if it has.
    pub(super) fn due(&self, terminated: Option<Instant>) -> Option<Instant> {
        [self.after_sigterm(terminated), self.time_limit].into_iter().flatten().min()
    }

    /// Why a report is due now, if one is. Each reason is given once.
    pub(super) fn take_reason(&mut self, terminated: Option<Instant>) -> Option<&'static str> {
        let now = Instant::now();
        if self.after_sigterm(terminated).is_some_and(|due| due <= now) {
            self.has_answered_sigterm = true;
            return Some("it has been sent SIGTERM");
        }
        self.time_limit.take_if(|due| *due <= now).map(|_| "the job has reached its time limit")
    }
}
