//! Counts workloads through their threads, which their owner may do without privilege.
//!
//! Each thread gets counters, and its later threads and children inherit them. That alone misses a process that joins
//! from outside, and one whose counters the kernel drops because it runs a setuid or execute-only program. So:
//!
//! - `coverage` follows the membership, and gives counters to whatever lacks them, through `attachment`.
//! - `joins` says when to look, so that a new job step is counted within milliseconds.
//! - `followed` holds the counted time against the kernel's `accounts` at each `checkpoint`. A gap makes it open new
//!   counters, and makes that interval's row incomplete.

mod accounts;
mod attachment;
mod checkpoint;
mod coverage;
mod followed;
mod joins;

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::{Counters, Sink, Slot, probe};
use crate::error::{Error, ErrorKind, Result};
use crate::event::plan::{Binding, Plan};
use crate::event::{Events, Scope, names};
use crate::host::Host;
use crate::measure::{Sample, Source};
use crate::workload::target::Subject;
use attachment::Opener;
use checkpoint::Staleness;
use followed::{Followed, Occasion};
use joins::Joins;

/// Besides the looks at each interval's end and at each join, one workload is looked at this often, each in turn...
const LOOK_PERIOD: Duration = Duration::from_millis(200);
/// ...unless that would take over one part in this many of a CPU. With many workloads, it is ten times rarer still.
const LOOK_SHARE: u32 = 200;
/// However fast processes come and go, following them takes at most one part in this many of a CPU...
const CPU_SHARE: u32 = 10;
/// ...and may save up for this long, for the start of a large step.
const SAVING_TIME: Duration = Duration::from_secs(30);

pub(crate) struct ProcessCounters {
    host: Host,
    events: Events,
    pub scope: Scope,
    /// Made for the first workload.
    opener: Option<Opener>,
    workloads: BTreeMap<Slot, Followed>,
    joins: Option<Joins>,
    last_periodic_look: Instant,
    look_period: Duration,
    /// How much CPU time following may still take, and when that was worked out.
    budget: (f64, Instant),
}

impl ProcessCounters {
    pub(crate) fn new(host: &Host, events: &Events) -> Self {
        let now = Instant::now();
        Self {
            host: host.clone(),
            events: events.clone(),
            scope: widest_scope(),
            opener: None,
            workloads: BTreeMap::new(),
            joins: Joins::new(),
            last_periodic_look: now,
            look_period: LOOK_PERIOD,
            budget: ((SAVING_TIME / CPU_SHARE).as_secs_f64(), now),
        }
    }

    fn new_opener(&self) -> Result<Opener> {
        if !self.host.shares_our_pids() {
            return Err(Error::unsupported("its processes are in another PID namespace")
                .with_fix("run on the host, or share the host's PIDs"));
        }
        if probe::own(names::TASK_CLOCK, self.scope).is_err_and(|error| probe::is_denial(&error)) {
            return Err(Error::new(ErrorKind::Denied, "counting is denied"));
        }
        let plan = Plan::new(&self.host, &self.events, self.scope, Binding::Thread)?;
        Ok(Opener { host: self.host.clone(), events: self.events.clone(), plan })
    }

    /// The workloads in which something has happened, and for each whether a process was moved into it.
    fn take_news(&mut self) -> BTreeMap<Slot, bool> {
        let Some(joins) = &mut self.joins else { return BTreeMap::new() };
        let mut moved_into = BTreeMap::new();
        for (slot, news) in joins.take_news() {
            if news.cgroups_changed {
                joins.watch(&self.host, slot, &self.workloads[&slot].members);
            }
            // A new cgroup may have been joined before it was watched.
            moved_into.insert(slot, news.process_moved_in || news.cgroups_changed);
        }
        moved_into
    }

    fn budget_s(&self) -> f64 {
        let (left_s, since) = self.budget;
        (left_s + (since.elapsed() / CPU_SHARE).as_secs_f64()).min((SAVING_TIME / CPU_SHARE).as_secs_f64())
    }
}

/// The modes in which this user may count their own processes.
pub(super) fn widest_scope() -> Scope {
    if probe::own(names::TASK_CLOCK, Scope::UserKernel).is_ok() { Scope::UserKernel } else { Scope::User }
}

fn own_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Counters for ProcessCounters {
    fn source(&self) -> Source {
        Source::Process
    }

    /// A workload that has no process yet is counted from when it has one.
    fn watch(&mut self, slot: Slot, _id: u64, subject: &Subject) -> Result<()> {
        let members = subject.members().expect("a subject has a cgroup, or else members");
        let opener = match &self.opener {
            Some(opener) => opener,
            None => self.opener.insert(self.new_opener()?),
        };
        let cpus = self.host.online_cpus()?.map_or(1, |cpus| cpus.len().max(1) as u32);
        let staleness = Staleness { tick: self.host.accounting_tick(), cpus };
        self.joins.iter_mut().for_each(|joins| joins.watch(&self.host, slot, &members));
        let followed = Followed::attach(opener, members, staleness, self.host.stolen_time());
        let followed = followed.inspect_err(|_| self.joins.iter_mut().for_each(|joins| joins.unwatch(slot)))?;
        self.workloads.insert(slot, followed);
        Ok(())
    }

    fn release(&mut self, slot: Slot, sink: Sink<'_>) {
        self.joins.iter_mut().for_each(|joins| joins.unwatch(slot));
        if let (Some(mut followed), Some(opener)) = (self.workloads.remove(&slot), &self.opener) {
            let occasion = Occasion { was_moved_into: false, may_replace: false, stolen: self.host.stolen_time() };
            followed.end_interval(opener, occasion, &mut |sample| sink(slot, sample));
        }
    }

    fn read(&mut self, sink: Sink<'_>) {
        let news = self.take_news();
        let Some(opener) = self.opener.as_ref().filter(|_| !self.workloads.is_empty()) else { return };
        let stolen = self.host.stolen_time();
        for (&slot, followed) in &mut self.workloads {
            let occasion = Occasion { was_moved_into: news.get(&slot) == Some(&true), may_replace: true, stolen };
            followed.end_interval(opener, occasion, &mut |sample| sink(slot, sample));
        }
        self.last_periodic_look = Instant::now();
    }

    fn follow_wakeup(&self) -> (Option<BorrowedFd<'_>>, Option<Duration>) {
        if self.workloads.is_empty() {
            return (None, None);
        }
        let budget_s = self.budget_s();
        if budget_s < 0.0 {
            return (None, Some(Duration::from_secs_f64(-budget_s) * CPU_SHARE));
        }
        let retries = self.workloads.values().filter_map(Followed::next_retry);
        let due = retries.fold(self.last_periodic_look + self.look_period, Instant::min);
        (self.joins.as_ref().map(Joins::fd), Some(due.saturating_duration_since(Instant::now())))
    }

    fn follow(&mut self, sink: Sink<'_>) {
        if self.budget_s() < 0.0 {
            return;
        }
        let (start, now) = (own_cpu_time(), Instant::now());
        let mut looks = self.take_news();
        let is_periodic = now >= self.last_periodic_look + self.look_period;
        if is_periodic {
            self.last_periodic_look = now;
            if let Some((&slot, _)) = self.workloads.iter().min_by_key(|(_, followed)| followed.last_look()) {
                looks.entry(slot).or_insert(false);
            }
        }
        let Some(opener) = &self.opener else { return };
        let stolen = std::cell::LazyCell::new(|| self.host.stolen_time());
        for (&slot, followed) in &mut self.workloads {
            let emit = &mut |sample: Sample<'_>| sink(slot, sample);
            if let Some(&was_moved_into) = looks.get(&slot) {
                followed.look(opener, Occasion { was_moved_into, may_replace: true, stolen: *stolen }, emit);
            } else if followed.next_retry().is_some_and(|due| due <= now) {
                followed.retry(opener, true, emit);
            }
        }
        let cost = own_cpu_time() - start;
        if is_periodic {
            let period = (cost * LOOK_SHARE).clamp(LOOK_PERIOD, LOOK_PERIOD * 25);
            self.look_period = period * self.workloads.len().clamp(1, 10) as u32;
        }
        self.budget = (self.budget_s() - cost.as_secs_f64(), Instant::now());
        if !looks.is_empty() {
            log::debug!("following took {cost:.1?} of CPU time, and {:.3} s are left", self.budget.0);
        }
    }

    fn ended(&self) -> Vec<Slot> {
        let has_ended = |(_, followed): &(&Slot, &Followed)| followed.has_ended(&self.host);
        self.workloads.iter().filter(has_ended).map(|(&slot, _)| slot).collect()
    }
}
