//! When to report on a command that is still running, because `run` may be killed outright before it ends.

use std::io::{PipeReader, Read};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use crate::launch;

/// Most commands end sooner after SIGTERM, and most supervisors wait longer before their SIGKILL.
const AFTER_SIGTERM: Duration = Duration::from_millis(500);
const BEFORE_TIME_LIMIT: Duration = Duration::from_secs(1);
/// A script may run thousands of short commands, which must not each send a request to Slurm's controller.
const BEFORE_ASKING_SLURM: Duration = Duration::from_secs(10);

pub(super) struct InterimSchedule {
    /// Slurm kills what is left of a step as soon as its script has died, which is at the same SIGTERM.
    is_in_slurm_job: bool,
    /// So the surer moment is before its time limit, which Slurm states since 23.02.
    time_limit: Option<Instant>,
    /// An older Slurm is asked: the job's id, and the answer to come.
    question: Option<(String, PipeReader)>,
    has_answered_sigterm: bool,
}

impl InterimSchedule {
    pub(super) fn new() -> Self {
        let [job, step, end] =
            ["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_JOB_END_TIME"].map(|name| std::env::var(name).ok());
        // Slurm waits for the tasks of `srun`, of which there may be thousands.
        let question = job.clone().filter(|_| end.is_none() && step.is_none()).and_then(|job| {
            let mut squeue = Command::new("squeue");
            squeue.args(["--noheader", "--format=%A %e", &format!("--jobs={job}")]).env("SLURM_TIME_FORMAT", "%s");
            let answer = launch::start_helper_later(&mut squeue, BEFORE_ASKING_SLURM).ok()?;
            rustix::io::ioctl_fionbio(&answer, true).ok().map(|()| (job, answer))
        });
        let time_limit = end.and_then(|end| just_before(&end));
        Self { is_in_slurm_job: job.is_some(), time_limit, question, has_answered_sigterm: false }
    }

    fn take_in_answer(&mut self) {
        let Some((job, answer)) = &mut self.question else { return };
        let mut text = String::new();
        // It fails once it has read all that has come so far.
        let _ = answer.read_to_string(&mut text);
        if let Some((_, end)) = text.lines().filter_map(|line| line.split_once(' ')).find(|(id, _)| id == job) {
            (self.time_limit, self.question) = (just_before(end), None);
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
        self.take_in_answer();
        let now = Instant::now();
        if self.after_sigterm(terminated).is_some_and(|due| due <= now) {
            self.has_answered_sigterm = true;
            return Some("it has been sent SIGTERM");
        }
        self.time_limit.take_if(|due| *due <= now).map(|_| "the job has reached its time limit")
    }
}

/// `end` is in seconds of Unix time. `None` if it has passed, since the limit has then been raised.
fn just_before(end: &str) -> Option<Instant> {
    let end = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(end.trim().parse().ok()?))?;
    Instant::now().checked_add(end.duration_since(SystemTime::now()).ok()?.saturating_sub(BEFORE_TIME_LIMIT))
}
