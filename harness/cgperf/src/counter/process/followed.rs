//! One workload that is counted through its processes: when to look at it, and what its rows must admit.

use std::time::{Duration, Instant};

use super::accounts::Accounts;
use super::attachment::{Obstacle, Opener};
use super::checkpoint::{Checkpoint, Staleness};
use super::coverage::{Coverage, Culprit, Emit};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{Host, process};
use crate::measure::{Fault, Sample};
use crate::note::Code;
use crate::workload::members::Members;

/// After a process has joined, those without counters are tried again for this long, since a task joins as root and
/// becomes the user's a moment later. The pauses grow from the shortest to a tenth of the time that has passed.
const SETTLING_TIME: Duration = Duration::from_secs(3);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

/// A small shortfall may be a thread without counters or the cost of switches, so counters are replaced on suspicion
/// ever more rarely.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
const MOST_PATIENCE: Duration = Duration::from_secs(600);

const HIDEPID_FIX: &str = "run cgperf as the job's owner or as root, or join the group that /proc's gid= option names";

pub(super) struct Followed {
    pub members: Members,
    coverage: Coverage,
    accounts: Accounts,
    staleness: Staleness,
    interval_start: Checkpoint,
    latest: Checkpoint,
    last_join: Instant,
    last_retry: Instant,
    last_replacement: Instant,
    patience: Duration,
    /// An audit has called for new counters.
    is_replacement_due: bool,
}

/// What a look at a workload goes by.
#[derive(Debug, Clone, Copy)]
pub(super) struct Occasion {
    pub was_moved_into: bool,
    /// Not for a workload that has ended.
    pub may_replace: bool,
    /// The host's steal and interrupt time so far.
    pub stolen: Duration,
}

impl Followed {
    /// Fails if the workload has processes of its own, and none of them may be counted.
    pub(super) fn attach(opener: &Opener, members: Members, staleness: Staleness, stolen: Duration) -> Result<Self> {
        opener.make_room(&members.pids(&opener.host)?.unwrap_or_default())?;
        let mut coverage = Coverage::default();
        coverage.replace(opener, &members, &mut |_| {});
        refuse_if_nothing_counts(opener, &coverage)?;
        let now = Instant::now();
        let start = Checkpoint { at: now, times: coverage.times, charged: None, stolen, lag: Duration::ZERO };
        let mut followed = Self {
            members,
            coverage,
            accounts: Accounts::default(),
            staleness,
            interval_start: start,
            latest: start,
            last_join: now,
            last_retry: now,
            last_replacement: now,
            patience: FIRST_PATIENCE,
            is_replacement_due: false,
        };
        followed.latest = followed.checkpoint(opener, stolen, &mut |_| {});
        followed.interval_start = followed.latest;
        followed.coverage.take_culprit(Duration::ZERO);
        Ok(followed)
    }

    /// A cgroup cannot be removed while it has a process, and asking after one is far cheaper than opening a folder.
    pub(super) fn has_ended(&self, host: &Host) -> bool {
        let is_in_use = matches!(self.members, Members::Cgroup { .. }) && self.coverage.has_process();
        !is_in_use && self.members.ended(host)
    }

    pub(super) fn last_look(&self) -> Instant {
        self.latest.at
    }

    /// When [`Self::retry`] is next worth calling.
    pub(super) fn next_retry(&self) -> Option<Instant> {
        let age = self.last_retry.saturating_duration_since(self.last_join);
        let is_settling = age < SETTLING_TIME && self.coverage.obstacles().next().is_some();
        let pause = (age / 10).clamp(SHORTEST_PAUSE, SHORTEST_PAUSE * 100);
        let pause = if self.coverage.has_newborn() { pause.min(SHORTEST_PAUSE * 5) } else { pause };
        (is_settling || self.coverage.has_newborn()).then(|| self.last_retry + pause)
    }

    /// Attaches what can be attached by now, without listing the workload's processes.
    pub(super) fn retry(&mut self, opener: &Opener, may_replace: bool, emit: Emit<'_>) {
        self.coverage.retry(opener, &self.members, |pid| self.accounts.includes(pid));
        if may_replace && (self.coverage.needs_replacing(&opener.host) || self.is_replacement_due) {
            log::debug!("replacing the counters of {:?}", self.members);
            self.coverage.replace(opener, &self.members, emit);
            (self.last_replacement, self.is_replacement_due) = (Instant::now(), false);
        }
        self.last_retry = Instant::now();
    }

    /// Follows the membership, reads the counters, and replaces them if the time since the last look does not add up.
    pub(super) fn look(&mut self, opener: &Opener, occasion: Occasion, emit: Emit<'_>) {
        if occasion.was_moved_into {
            self.last_join = Instant::now();
        }
        self.coverage.look(opener, &self.members, occasion.was_moved_into);
        self.retry(opener, occasion.may_replace, emit);
        let checkpoint = self.checkpoint(opener, occasion.stolen, emit);
        let previous = std::mem::replace(&mut self.latest, checkpoint);
        // Counters that were opened meanwhile have not had their chance.
        if self.last_replacement > previous.at {
            return;
        }
        let mut audit = checkpoint.audit_since(&previous, self.staleness);
        audit.counted += std::mem::take(&mut audit.uncounted) + std::mem::take(&mut audit.late);
        let is_short = audit.missing().is_some();
        let is_suspicious = audit.is_suspicious() && self.last_replacement.elapsed() > self.patience;
        if is_suspicious && !is_short {
            self.patience = (self.patience * 2).min(MOST_PATIENCE);
        }
        if is_short || is_suspicious || checkpoint.audit_since(&previous, self.staleness).extra().is_some() {
            log::debug!("the counters of {:?} are in doubt: {audit:?}", self.members);
            self.is_replacement_due = true;
            self.retry(opener, occasion.may_replace, emit);
        }
    }

    fn checkpoint(&mut self, opener: &Opener, stolen: Duration, emit: Emit<'_>) -> Checkpoint {
        let pids = self.coverage.pids();
        let before = self.accounts.read(&opener.host, &self.members, &pids);
        self.coverage.read(opener, emit);
        let after = self.accounts.read(&opener.host, &self.members, &pids);
        let (at, times, charged) = (Instant::now(), self.coverage.times, before.zip(after));
        Checkpoint { at, times, charged, stolen, lag: Duration::ZERO }.following(&self.latest, self.staleness)
    }

    /// Takes a last look for this interval, and emits a fault for any gap in it.
    pub(super) fn end_interval(&mut self, opener: &Opener, occasion: Occasion, emit: Emit<'_>) {
        let previous = self.latest;
        self.look(opener, occasion, emit);
        let start = std::mem::replace(&mut self.interval_start, self.latest);
        let mut audits = vec![self.latest.audit_since(&start, self.staleness)];
        log::debug!("{:?}: {:?}", self.members, audits[0]);
        // A cgroup's accounting is removed with it, so its last audit ends at the look before.
        if self.latest.charged.is_none() && previous.charged.is_some() {
            let whole = audits[0].counted;
            let mut audit = previous.audit_since(&start, self.staleness);
            audit.extend_unaudited(whole - audit.counted);
            audits.push(audit);
        }
        let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
        let missing = audits.iter().find_map(|audit| audit.missing());
        let culprit = self.coverage.take_culprit(missing.unwrap_or_default());
        if let Some(missing) = missing {
            let has_joiner = audits[0].late + audits[0].doubtful + audits[0].uncounted > missing / 2;
            let message = format!(
                "about {:.0} ms of its CPU time were not counted: {}",
                milliseconds(missing),
                cause(culprit, has_joiner)
            );
            emit(Sample::Fault(Fault::everywhere(Code::ProcessMissed, message)));
        }
        if let Some(extra) = audits.iter().find_map(|audit| audit.extra()) {
            let message =
                format!("a process left it, and up to {:.0} ms of work outside were counted", milliseconds(extra));
            emit(Sample::Fault(Fault::everywhere(Code::ProcessLeft, message)));
        }
    }
}

fn cause(culprit: Option<Culprit>, has_joiner: bool) -> String {
    let Some(Culprit { pid, program, obstacle, .. }) = culprit else {
        return if has_joiner {
            "a process or thread ran before its counters were open"
        } else {
            "a setuid or execute-only program dropped its counters, or a process joined or ended unseen"
        }
        .to_owned();
    };
    let name = program.map_or(format!("process {pid}"), |program| format!("process {pid} ({program})"));
    match obstacle {
        Obstacle::Hidden => format!("{name} is hidden by /proc's hidepid option, as another user's or a setuid one is"),
        Obstacle::Failed(error) => format!("{name} got no counters: {}", error.cause()),
        Obstacle::Denied | Obstacle::Daemon => {
            format!("{name} is another user's, or runs a setuid or execute-only program")
        }
    }
}

/// Slurm's own processes and this user's setuid ones are no reason to refuse, since the work may be still to come.
fn refuse_if_nothing_counts(opener: &Opener, coverage: &Coverage) -> Result<()> {
    let (mut hidden, mut denied) = (0, 0);
    for (pid, obstacle) in coverage.obstacles() {
        let user = opener.host.real_user(pid);
        match obstacle {
            Obstacle::Failed(error) => return Err(error.clone()),
            Obstacle::Hidden => hidden += 1,
            Obstacle::Denied if user == Some(process::own_user()) => {}
            Obstacle::Denied if user == Some(0) && opener.is_extern_sleep(pid) => {}
            Obstacle::Denied => denied += 1,
            Obstacle::Daemon => {}
        }
    }
    if coverage.counts_any() || hidden + denied == 0 {
        Ok(())
    } else if denied > 0 {
        Err(Error::new(ErrorKind::Denied, "counting is denied"))
    } else {
        let cause = format!("it is running, but /proc is mounted with hidepid, which hides its processes ({hidden})");
        Err(Error::new(ErrorKind::Denied, cause).with_fix(HIDEPID_FIX))
    }
}
