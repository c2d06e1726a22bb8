//! Opens the sampling events, and the ring on each CPU that they write to.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use perf_event::{Builder, Clock, Counter, SampleFlag, Sampler};

use super::registers;
use crate::counter::group::{Refusal, build, reserve_descriptors};
use crate::counter::probe;
use crate::error::{Error, ErrorKind, Result};
use crate::event::plan::{Attribute, Binding, Plan};
use crate::event::{Event, Events, Scope, names};
use crate::host::Host;

/// How much of the stack each sample copies. Callers beyond it are unknown.
const STACK_BYTES: u32 = 32 << 10;
/// A ring is as large as the limit on locked memory allows, within these bounds and those for all rings together.
const LARGEST_RING: usize = 2 << 20;
const SMALLEST_RING: usize = 128 << 10;
const ALL_RINGS: usize = 64 << 20;
/// Samples of instructions carry no stack.
const INSTRUCTIONS_RING: usize = 16 << 10;
/// The rings are read this often at least, so that a short process's files can still be found.
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// No CPU takes more page faults or switches than this in a second.
const MOST_SOFTWARE_EVENTS: u64 = 1_000_000;
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

/// What to sample, and how often.
#[derive(Debug, Clone)]
pub(crate) struct Request {
    /// The default is cycles, or the clock on a host without a PMU.
    pub event: Option<Event>,
    pub frequency: u32,
    /// In place of the frequency, for a software event that is no clock.
    pub period: u64,
}

impl Default for Request {
    fn default() -> Self {
        Self { event: None, frequency: super::DEFAULT_FREQUENCY, period: super::DEFAULT_PERIOD }
    }
}

impl Request {
    /// The events to try, in order. Many a virtual PMU counts, and cannot interrupt.
    pub(super) fn choices(&self, host: &Host) -> Result<Vec<Vec<Event>>> {
        let limit = host.number("/proc/sys/kernel/perf_event_max_sample_rate").ok().flatten().unwrap_or(u64::MAX);
        if u64::from(self.frequency) > limit {
            let cause = format!("{} Hz is above kernel.perf_event_max_sample_rate", self.frequency);
            return Err(Error::usage(cause).with_fix(format!("give -F {limit} or less")));
        }
        let named = |name| Event::parse(name, "");
        let event = match &self.event {
            Some(event) => event.clone(),
            None if probe::lacks_pmu(host) => return Ok(vec![vec![named("cpu-clock")?]]),
            None => named("cycles")?,
        };
        let mut choices = Vec::new();
        if event.is(names::CYCLES) && event.pmu().is_none() {
            let modifier = event.name.split_once(':').map_or("", |(_, modifier)| modifier);
            choices.push(vec![event.clone(), Event::parse("instructions", modifier)?]);
        }
        choices.push(vec![event]);
        choices.extend(self.event.is_none().then(|| named("cpu-clock")).transpose()?.map(|clock| vec![clock]));
        Ok(choices)
    }
}

/// What the events observe.
#[derive(Clone, Copy)]
pub(super) enum Observed<'a> {
    Cgroup(&'a File),
    /// With the threads and processes that it starts from now on.
    Thread(u32),
    /// The next program that the calling thread starts.
    NextCommand,
}

pub(super) struct Ring {
    pub sampler: Sampler,
    pub is_instructions: bool,
    /// Unless each sample has its own.
    pub period: Option<u64>,
}

pub(super) struct SamplingEvents {
    pub event: Event,
    pub scope: Scope,
    plan: Plan,
    cpus: Vec<u32>,
    frequency: u32,
    /// Software events come in bursts, for which the kernel's periods at a given frequency are far off.
    pub period: Option<u64>,
    ring_bytes: usize,
    has_build_ids: bool,
    /// By CPU, and place in the group.
    pub rings: BTreeMap<(u32, usize), Ring>,
    /// Those that write to another's ring.
    others: Vec<Counter>,
}

impl SamplingEvents {
    /// `events` are the one to sample, and then perhaps instructions.
    pub(super) fn new(host: &Host, events: &[Event], allowed: Scope, request: &Request) -> Result<Self> {
        let (event, frequency) = (events[0].clone(), request.frequency);
        let period = (event.is_software() && !event.is_clock()).then_some(request.period);
        let scope =
            event.scope(allowed).ok_or_else(|| Error::new(ErrorKind::Denied, "sampling the kernel is denied"))?;
        let plan = Plan::new(host, &Events::from_groups(vec![events.to_vec()])?, allowed, Binding::Cpu)?;
        let cpus = Vec::from_iter(host.require_online_cpus()?);
        let ring_bytes = (ALL_RINGS / cpus.len().next_power_of_two()).clamp(4 * SMALLEST_RING, LARGEST_RING);
        let has_build_ids = host.kernel_version() >= Some((5, 12));
        let (rings, others) = Default::default();
        Ok(Self { event, scope, plan, cpus, frequency, period, ring_bytes, has_build_ids, rings, others })
    }

    /// The rings must be read this often, or samples may be lost.
    pub(super) fn pause(&self) -> Duration {
        let samples_in_a_ring = self.ring_bytes as u32 / STACK_BYTES;
        let frequency = self.period.map_or(self.frequency, |period| MOST_SOFTWARE_EVENTS.div_ceil(period) as u32);
        (Duration::from_secs(1) * samples_in_a_ring / (4 * frequency)).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// The error is of the kind `NotFound` if the thread has ended.
    pub(super) fn attach(&mut self, observed: Observed<'_>) -> Result<()> {
        let open = self.rings.len() + self.others.len();
        reserve_descriptors(open + 2 * self.cpus.len(), || "two for each thread and CPU".to_owned()).map_err(
            |error| error.with_fix("raise it with `ulimit -n`, or put `cgperf profile --` before the command"),
        )?;
        let is_first = self.rings.is_empty();
        loop {
            let attached = self.cpus.clone().into_iter().try_for_each(|cpu| self.attach_on(cpu, observed));
            if attached.is_err() && is_first {
                self.rings.clear();
            }
            match attached {
                Err(Failure::NoRing(_)) if is_first && self.ring_bytes > SMALLEST_RING => self.ring_bytes /= 2,
                Err(Failure::NoRing(error)) => {
                    let error = Error::new(ErrorKind::Limit, format!("cannot lock memory for the samples: {error}"));
                    return Err(error.with_fix("end your other profilers, or raise `ulimit -l`"));
                }
                Err(Failure::Other(error)) => return Err(error),
                Ok(()) => return Ok(()),
            }
        }
    }

    fn attach_on(&mut self, cpu: u32, observed: Observed<'_>) -> Result<(), Failure> {
        let Some((_, group)) = self.plan.groups_on(cpu).map_err(Failure::Other)?.next() else { return Ok(()) };
        let mut counters: Vec<Counter> = Vec::new();
        for (place, attribute) in group.iter().enumerate() {
            let builder = self.builder(attribute, place == 0, cpu, observed);
            let counter = build(builder, counters.first_mut());
            counters.push(counter.map_err(|error| Failure::Other(explain(attribute, place, error, observed, cpu)))?);
        }
        // The leader comes last, so that no member starts without a ring.
        for (place, counter) in counters.into_iter().enumerate().rev() {
            let counter = match self.rings.get(&(cpu, place)) {
                Some(ring) => {
                    redirect(&counter, &ring.sampler).map_err(Failure::NoRing)?;
                    self.others.push(counter);
                    self.others.last_mut()
                }
                None => {
                    let sampler = counter.sampled(if place == 0 { self.ring_bytes } else { INSTRUCTIONS_RING });
                    let ring = Ring {
                        sampler: sampler.map_err(Failure::NoRing)?,
                        is_instructions: place > 0,
                        period: self.period,
                    };
                    Some(self.rings.entry((cpu, place)).or_insert(ring).sampler.as_counter_mut())
                }
            };
            if let Some(leader) = counter.filter(|_| place == 0 && !matches!(observed, Observed::NextCommand)) {
                leader.enable().map_err(|error| Failure::Other(Error::system("start sampling", error)))?;
            }
        }
        Ok(())
    }

    fn builder<'a>(&self, attribute: &Attribute, is_leader: bool, cpu: u32, observed: Observed<'a>) -> Builder<'a> {
        let mut builder: Builder<'a> = attribute.builder.clone();
        builder.attrs_mut().read_format = 0;
        let fields = SampleFlag::IP | SampleFlag::TID | SampleFlag::TIME | SampleFlag::ID;
        builder.sample(fields).clockid(Clock::MONOTONIC).one_cpu(cpu as usize);
        match self.period {
            // Asked for each sample's period, the kernel would sample every event.
            Some(period) => builder.sample_period(period),
            None => builder.sample(SampleFlag::PERIOD).sample_frequency(self.frequency.into()),
        };
        match observed {
            Observed::Cgroup(directory) => builder.observe_cgroup(directory),
            Observed::Thread(tid) => builder.observe_pid(tid as i32).inherit(true),
            Observed::NextCommand => builder.inherit(true).enable_on_exec(is_leader),
        };
        if is_leader {
            if registers::MASK != 0 {
                builder.sample(SampleFlag::REGS_USER | SampleFlag::STACK_USER);
                builder.sample_regs_user(registers::MASK).sample_stack_user(STACK_BYTES);
            }
            builder.sample(SampleFlag::CALLCHAIN).exclude_callchain_user(true);
            builder.exclude_callchain_kernel(self.scope == Scope::User).sample_id_all(true);
            builder.mmap(true).mmap2(true).build_id(self.has_build_ids).comm(true).comm_exec(true).task(true);
        }
        builder
    }

    /// What is in the rings can still be read.
    pub(super) fn stop(&mut self) {
        self.counters().for_each(|counter| _ = counter.disable());
    }

    /// How many events there have been, sampled or not. `None` unless the period is fixed.
    pub(super) fn count(&mut self) -> Option<u64> {
        self.period?;
        self.counters().map(|counter| counter.read().ok()).sum()
    }

    fn counters(&mut self) -> impl Iterator<Item = &mut Counter> {
        self.rings.values_mut().map(|ring| ring.sampler.as_counter_mut()).chain(&mut self.others)
    }
}

enum Failure {
    NoRing(io::Error),
    Other(Error),
}

fn explain(attribute: &Attribute, place: usize, error: io::Error, observed: Observed<'_>, cpu: u32) -> Error {
    if error.raw_os_error() == Some(libc::ESRCH) {
        return Error::not_found("it has ended");
    }
    let is_software = attribute.builder.attrs().type_ == names::SOFTWARE;
    let refusal = Refusal { event: attribute.name.clone(), is_member: place > 0, is_software, error };
    refusal.explain(if let Observed::Cgroup(directory) = observed { Some((directory, cpu)) } else { None })
}

#[allow(unsafe_code, reason = "perf-event2 does not wrap this ioctl")]
fn redirect(counter: &Counter, ring: &Sampler) -> io::Result<()> {
    const SET_OUTPUT: libc::Ioctl = libc::_IO(b'$' as u32, 5);
    // SAFETY: it takes the number of a descriptor, and touches no memory of ours.
    match unsafe { libc::ioctl(counter.as_raw_fd(), SET_OUTPUT, ring.as_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
