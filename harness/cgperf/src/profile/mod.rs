//! Samples where a workload's code spends its events, with stacks.
//!
//! `events` opens the rings and `records` reads them. The `collector` follows the `processes` through those records,
//! `unwind` finds each sample's callers, and `tally` adds them up at once, so no sample is kept. `summary` names the result.

mod collector;
mod events;
mod processes;
mod records;
mod registers;
pub(crate) mod summary;
mod tally;
mod unwind;

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::access::{self, Goal};
use crate::error::{Error, ErrorKind, Result};
use crate::event::Scope;
use crate::host::Host;
use crate::note::Code;
use crate::workload::target::Subject;
use collector::Collector;
pub(crate) use events::Request;
use events::{Observed, SamplingEvents};
use summary::Profile;

/// In Hz. It is prime, so that it keeps step with no timer.
pub(crate) const DEFAULT_FREQUENCY: u32 = 199;
/// One software event in this many is sampled.
pub(crate) const DEFAULT_PERIOD: u64 = 199;
/// How often to look for processes that have joined a workload whose cgroup may not be sampled.
const JOIN_PAUSE: Duration = Duration::from_millis(250);
/// A record is in its ring within this time of its timestamp.
const WRITE_DELAY_NS: u64 = 1_000_000;

/// Call [`Self::sample`] whenever [`Self::due`] has come.
pub(crate) struct Profiler {
    host: Host,
    title: String,
    frequency: u32,
    events: SamplingEvents,
    collector: Collector,
    /// The workloads whose threads have events of their own, and those threads.
    followed: Vec<Subject>,
    attached: HashSet<u32>,
    started: Instant,
    stopped: Option<Instant>,
    due: Instant,
    next_tidying: Instant,
}

impl Profiler {
    /// Samples the next program that the calling thread starts, with all its threads and children.
    pub(crate) fn of_next_command(host: &Host, request: &Request, title: String) -> Result<Self> {
        // The reader of symbols starts first, or it would be that program.
        let collector = Collector::new(host, Some(std::process::id()))?;
        let events = open(host, request, |events| events.attach(Observed::NextCommand))?;
        Ok(Self::new(host, request, title, events, collector))
    }

    /// Samples each workload's cgroup where that is allowed, and otherwise its threads.
    pub(crate) fn of_workloads(host: &Host, request: &Request, subjects: &[Subject]) -> Result<Self> {
        if !host.has_live_counters() || !host.shares_our_pids() {
            return Err(Error::unsupported(
                "a profile needs the running processes, and their ids as this program sees them",
            )
            .with_fix("leave out --root and CGPERF_ROOT, and run it on the host or with hostPID"));
        }
        let (mut followed, mut attached) = (Vec::new(), HashSet::new());
        let events = open(host, request, |events| {
            (followed, attached) = Default::default();
            for subject in subjects {
                if !attach_to_cgroup(host, events, subject)? {
                    attach_to_threads(host, events, subject, &mut attached, &HashSet::new())?;
                    followed.push(subject.clone());
                }
            }
            Ok(())
        })?;
        let title = subjects.iter().map(Subject::title).collect::<Vec<_>>().join(" ");
        let mut profiler =
            Self { followed, attached, ..Self::new(host, request, title, events, Collector::new(host, None)?) };
        // A thread that started meanwhile may have inherited its events on only some of the CPUs.
        profiler.take_in_joiners();
        subjects.iter().flat_map(|subject| pids(host, subject)).for_each(|pid| profiler.collector.read_process(pid));
        Ok(profiler)
    }

    fn new(host: &Host, request: &Request, title: String, events: SamplingEvents, collector: Collector) -> Self {
        let (host, frequency, now) = (host.clone(), request.frequency, Instant::now());
        let (followed, attached) = Default::default();
        let next_tidying = now + JOIN_PAUSE;
        Self {
            host,
            title,
            frequency,
            events,
            collector,
            followed,
            attached,
            started: now,
            stopped: None,
            due: now,
            next_tidying,
        }
    }

    /// `None` once it has been stopped.
    pub(crate) fn due(&self) -> Option<Instant> {
        self.stopped.is_none().then_some(self.due)
    }

    pub(crate) fn samples(&self) -> u64 {
        self.collector.tally.total.samples
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.stopped.unwrap_or_else(Instant::now) - self.started
    }

    pub(crate) fn sample(&mut self) {
        let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().as_nanos() as u64;
        for (number, ring) in (0..).zip(self.events.rings.values_mut()) {
            records::drain(ring, number, now, |record| self.collector.push(record));
        }
        self.collector.advance_to(now - WRITE_DELAY_NS);
        if Instant::now() >= self.next_tidying {
            let began = Instant::now();
            self.collector.tidy(now);
            self.take_in_joiners();
            // Listing an instance's processes reads all of the host's.
            self.next_tidying = Instant::now() + JOIN_PAUSE.max(began.elapsed() * 200);
        }
        self.due = Instant::now() + self.events.pause();
    }

    fn take_in_joiners(&mut self) {
        for subject in self.followed.iter().filter(|_| self.stopped.is_none()) {
            let inheritors = &self.collector.inheritors;
            match attach_to_threads(&self.host, &mut self.events, subject, &mut self.attached, inheritors) {
                Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) => {
                    self.host.warn(Code::NotOpened, format_args!("some threads are not sampled: {}", error.cause()));
                }
                _ => {}
            }
        }
    }

    /// Ends the sampling, and reads the last files while their processes may still run.
    pub(crate) fn stop(&mut self) {
        if self.stopped.is_none() {
            self.events.stop();
            self.stopped = Some(Instant::now());
            self.sample();
            self.collector.finish(self.events.count());
        }
    }

    /// The profile so far. Its warnings go to the host.
    pub(crate) fn profile(&self) -> Profile {
        let (profile, warnings) = summary::summarize(&self.collector.tally, &self.collector.files);
        warnings.into_iter().filter(|_| self.stopped.is_some()).for_each(|warning| self.host.add_warning(warning));
        Profile {
            event: self.events.event.name.clone(),
            is_clock: self.events.event.is_clock(),
            scope: self.events.scope.as_str(),
            title: self.title.clone(),
            frequency: self.events.period.is_none().then_some(self.frequency),
            period: self.events.period,
            elapsed_s: self.elapsed().as_secs_f64(),
            ..profile
        }
    }

    /// Warns if the samples fall well short of a command's CPU time.
    pub(crate) fn check_against(&self, user: Duration, system: Duration) {
        /// Fewer missing samples than this may be chance.
        const SLACK: f64 = 20.0;
        let cpu_s = match self.events.scope {
            Scope::User => user,
            Scope::Kernel => system,
            Scope::UserKernel => user + system,
        }
        .as_secs_f64();
        let (event, tally, frequency) = (&self.events.event, &self.collector.tally, f64::from(self.frequency));
        let sampled_s = (tally.total.samples + tally.lost) as f64 / frequency;
        if (event.is_clock() || event.is(crate::event::names::CYCLES)) && sampled_s < 0.8 * cpu_s - SLACK / frequency {
            let why = "very short processes need a higher -F, and a setuid program drops its events";
            let message = format!("only {sampled_s:.2} s of its {cpu_s:.2} s of CPU time were sampled: {why}");
            self.host.warn(Code::ProcessMissed, message);
        }
    }
}

/// Opens the best events that the host offers, with the kernel's code if that is allowed.
fn open(
    host: &Host,
    request: &Request,
    mut attach: impl FnMut(&mut SamplingEvents) -> Result<()>,
) -> Result<SamplingEvents> {
    let mut failure = None;
    for choice in request.choices(host)? {
        for allowed in [Scope::UserKernel, Scope::User] {
            let opened = SamplingEvents::new(host, &choice, allowed, request)
                .and_then(|mut events| attach(&mut events).map(|()| events));
            match opened {
                Ok(events) => return Ok(events),
                Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported) => {
                    failure = Some(error)
                }
                Err(error) => return Err(error),
            }
        }
    }
    let failure = failure.expect("there is always a choice");
    let goal = if request.event.as_ref().is_some_and(|event| event.scope(Scope::User).is_none()) {
        Goal::Cgroup
    } else {
        Goal::OwnProcesses
    };
    Err(if failure.kind() == ErrorKind::Denied && failure.fix().is_none() {
        access::explain(host, failure, goal)
    } else {
        failure
    })
}

fn pids(host: &Host, subject: &Subject) -> BTreeSet<u32> {
    let mut pids = subject.members().and_then(|members| members.pids(host).ok()?).unwrap_or_default();
    pids.retain(|&pid| pid != 0 && pid != std::process::id());
    pids
}

/// Returns false if it has none, or this user may not sample one.
fn attach_to_cgroup(host: &Host, events: &mut SamplingEvents, subject: &Subject) -> Result<bool> {
    let Some(cgroup) = &subject.cgroup else { return Ok(false) };
    let directory =
        host.perf_hierarchy()?.open(cgroup)?.ok_or_else(|| Error::not_found(format!("{cgroup} has been removed")))?;
    match events.attach(Observed::Cgroup(&directory)) {
        Err(error) if error.kind() == ErrorKind::Denied => Ok(false),
        attached => attached.map(|()| true),
    }
}

/// Other users' processes, such as a job's step daemons, are left out. It fails if that leaves nothing.
fn attach_to_threads(
    host: &Host,
    events: &mut SamplingEvents,
    subject: &Subject,
    attached: &mut HashSet<u32>,
    inheritors: &HashSet<u32>,
) -> Result<()> {
    let (mut is_any_sampled, mut denied) = (false, Vec::new());
    for pid in pids(host, subject) {
        for tid in host.threads(pid).unwrap_or_default() {
            let is_new = !attached.contains(&tid) && !inheritors.contains(&tid);
            match if is_new { events.attach(Observed::Thread(tid)) } else { Ok(()) } {
                Ok(()) => {
                    attached.extend(is_new.then_some(tid));
                    is_any_sampled = true;
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) if error.kind() == ErrorKind::Denied => {
                    denied.push((pid, error));
                    break;
                }
                Err(error) => return Err(error),
            }
        }
    }
    let title = subject.title();
    let is_own = |pid| host.real_user(pid) == Some(crate::host::process::own_user());
    match denied.iter().find(|(pid, _)| is_own(*pid)).or(denied.first()) {
        None if is_any_sampled => Ok(()),
        None => Err(Error::not_found(format!("{title} has no process to sample")).with_fix("start its work first")),
        Some(_) if is_any_sampled => {
            host.warn(
                Code::ProcessMissed,
                format_args!("{title} has processes that you may not sample, which are left out"),
            );
            Ok(())
        }
        Some((pid, error)) if is_own(*pid) => Err(error.clone()),
        Some((_, error)) => {
            Err(access::explain(host, error.clone(), Goal::Cgroup)
                .with_detail(format_args!("{title} is another user's")))
        }
    }
}
