//! Watches one workload, and takes each figure from the best source that it has.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::hugetlb::HugetlbWatch;
use super::limits::Limits;
use super::memory::MemoryWatch;
use super::neighbours::Contention;
use super::oom::OomWatch;
use super::place::{Machine, Place, Who, cgroup_of, owner};
use super::threads::{ThreadSample, ThreadSampler};
use crate::host::cpus::CpuSet;
use crate::host::hierarchy::Hierarchy;
use crate::host::unix_time_s;
use crate::report::facts::{Facts, Memory, Pressure, Quota, Reservation, Stall, Work};
use crate::workload::{self, Kind};

/// A NUMA node is local if the workload spent this share of its time on the node's CPUs.
const LOCAL_SHARE: f64 = 0.1;

/// The cumulative figures at one moment.
#[derive(Clone, Copy)]
struct Totals {
    at: Instant,
    work: Work,
    pressure: Pressure,
}

pub(super) struct Observer {
    who: Who,
    /// Its processes at the last sample.
    pub pids: BTreeSet<u32>,
    pub neighbours: Contention,
    runtime: Option<Kind>,
    /// The cgroup by which a workload is known, with its id.
    home: Option<(Place, u64)>,
    /// Its own cgroups, where it has them.
    unified: Option<Place>,
    accounting: Option<Place>,
    /// The CPUs that were set for it, or for the job in which a command runs.
    own_cpus: Option<CpuSet>,
    /// The CPUs and NUMA nodes that its first process may use.
    affinity: Option<(CpuSet, BTreeSet<u32>)>,
    thread_sampler: ThreadSampler,
    limits: Limits,
    pub memory: MemoryWatch,
    hugetlb: HugetlbWatch,
    pub oom: OomWatch,
    /// The memory cgroup that it started in, perhaps among others.
    around_memory: Option<Place>,
    has_left: bool,
    pub has_ended: bool,
    /// At the start, and at the last sample that found it.
    totals: Option<[Totals; 2]>,
}

impl Observer {
    pub(super) fn new(machine: &Machine, who: Who) -> Self {
        let seen = if who.is_command() { Some(BTreeSet::new()) } else { who.pids(&machine.host) };
        let pids = seen.clone().unwrap_or_default();
        let own = |tree: &Option<Hierarchy>| who.own_place(machine, tree.as_ref(), &pids);
        let enclosing =
            |own: &Option<Place>, tree: &Option<Hierarchy>| who.enclosing(own.as_ref(), tree.as_ref(), &pids);
        let (unified, cpu, cpuset) = (own(&machine.unified), own(&machine.cpu), own(&machine.cpuset));
        let (memory, hugetlb) = (own(&machine.memory), own(&machine.hugetlb));
        let (around_memory, around_cpuset) = (enclosing(&memory, &machine.memory), enclosing(&cpuset, &machine.cpuset));

        let mut limits = Limits::new(enclosing(&cpu, &machine.cpu).as_ref(), around_memory.as_ref());
        if !who.is_command() {
            limits.set_homes(cpu.as_ref(), memory.as_ref());
        }
        if pids.first().is_none_or(|&pid| machine.host.status(pid).is_none()) && !who.is_command() {
            limits.add_descendants(cpu.as_ref(), memory.as_ref());
        }
        let first_pid = if who.is_command() { Some(std::process::id()) } else { pids.first().copied() };
        let (runtime, own_cpus) = match &who {
            Who::Workload(subject) => {
                let kind = subject.workload.as_ref().map(|workload| workload.kind);
                let cpus = cpuset.and_then(|Place { tree, cgroup }| tree.own_cpus(&cgroup));
                (kind.or_else(|| owner(subject.cgroup.as_ref()?)), cpus)
            }
            Who::Command { .. } => {
                let runtime = around_cpuset.as_ref().and_then(|place| owner(&place.cgroup));
                (runtime, around_cpuset.and_then(|place| cpus_of_job(&place)))
            }
        };
        let memory = MemoryWatch::new(machine, memory, who.is_command());
        let oom = match memory.cgroup() {
            None if who.is_command() => OomWatch::of_command(machine, around_memory.clone()),
            own => OomWatch::of_workload(machine, own.cloned()),
        };
        let mut observer = Self {
            runtime,
            home: who.home(machine).filter(|_| !who.is_command()).and_then(|home| Some((home.clone(), home.id()?))),
            accounting: unified.clone().or_else(|| own(&machine.cpuacct)),
            unified,
            own_cpus,
            affinity: first_pid.and_then(|pid| machine.host.affinity(pid, pid)),
            thread_sampler: if who.is_command() { ThreadSampler::from_now() } else { ThreadSampler::default() },
            limits,
            memory,
            hugetlb: HugetlbWatch::new(machine, enclosing(&hugetlb, &machine.hugetlb), hugetlb.is_some()),
            oom,
            around_memory,
            has_left: false,
            has_ended: false,
            totals: None,
            neighbours: Contention::default(),
            pids,
            who,
        };
        observer.take_sample(machine, seen);
        observer
    }

    pub(super) fn sample(&mut self, machine: &Machine) {
        self.has_ended = self.has_ended || self.has_lost_its_cgroup();
        if !self.has_ended {
            self.take_sample(machine, self.who.pids(&machine.host));
            self.limits.refresh(machine);
        }
    }

    /// Reads only what goes with its cgroup, which may be removed at any moment.
    pub(super) fn read_cgroup_only(&mut self, machine: &Machine) {
        if !self.has_ended && !self.has_lost_its_cgroup() {
            let now = self.read_totals(machine, None);
            self.totals.iter_mut().zip(now).for_each(|([_, last], now)| *last = now);
            self.limits.refresh(machine);
        }
    }

    /// Lists its processes without sampling their threads, for a moment that is not like its others.
    pub(super) fn list_processes(&mut self, machine: &Machine) {
        self.has_ended = self.has_ended || self.has_lost_its_cgroup();
        self.pids = self.who.pids(&machine.host).filter(|_| !self.has_ended).unwrap_or_default();
    }

    pub(super) fn renew_limits(&mut self, machine: &Machine) {
        self.limits.renew(machine, &self.pids);
    }

    fn has_lost_its_cgroup(&self) -> bool {
        self.home.as_ref().is_some_and(|(home, id)| home.id() != Some(*id))
    }

    pub(super) fn cgroup_id(&self) -> Option<u64> {
        self.home.as_ref().map(|(_, id)| *id)
    }

    /// The time and the total of the last reading of its CPU time, if it has a cgroup that accounts for that.
    pub(super) fn last_cpu_time(&self) -> Option<(Instant, f64)> {
        let [_, last] = self.totals.filter(|_| self.accounting.is_some())?;
        Some((last.at, last.work.cpu_s?))
    }

    /// Takes in all that its cgroups have gathered since they were made.
    pub(super) fn count_from_creation(&mut self, created: Instant) {
        self.memory.count_from_creation();
        self.oom.count_from_creation();
        let Some([first, _]) = self.totals.as_mut().filter(|_| self.accounting.is_some()) else { return };
        let (zero, old) = (Some(0.0), first.work);
        let stall = Stall { some_s: zero, full_s: zero };
        let [faults, major_faults, refaults] =
            if self.memory.has_cgroup() { [zero; 3] } else { [old.faults, old.major_faults, old.refaults] };
        *first = Totals {
            at: created,
            work: Work { cpu_s: zero, user_s: zero, system_s: zero, faults, major_faults, refaults },
            pressure: Pressure { cpu: stall, memory: stall, io: stall },
        };
    }

    /// For a cgroup that an earlier workload has used.
    pub(super) fn leave_out_earlier_use(&mut self) {
        self.memory.leave_out_earlier_peak();
        self.oom.leave_out_earlier_kills();
    }

    /// The last totals of the cgroup that accounts for its CPU time.
    pub(super) fn cpu_times_since_creation(&self) -> Option<Work> {
        self.totals.filter(|_| self.accounting.is_some()).map(|[_, last]| last.work)
    }

    /// When that cgroup was made, in Unix time. The kernel dates a cgroup only for as long as it caches the directory,
    /// so the start of its oldest process may be the better bound.
    pub(super) fn creation_time_s(&self, machine: &Machine) -> Option<f64> {
        let (Place { tree, cgroup }, (_, cpu_s)) = self.accounting.as_ref().zip(self.last_cpu_time())?;
        let directory_age = tree.open(cgroup).ok()??.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
        let age = self.pids.iter().filter_map(|&pid| machine.host.age(pid)).fold(directory_age, Duration::max);
        (cpu_s <= age.as_secs_f64() * machine.cpu_count()).then(|| unix_time_s() - age.as_secs_f64())
    }

    fn take_sample(&mut self, machine: &Machine, pids: Option<BTreeSet<u32>>) {
        let sample = pids.as_ref().and_then(|pids| self.thread_sampler.sample(&machine.host, pids));
        self.pids = pids.unwrap_or_default();
        if let Some(sample) = &sample {
            self.neighbours.add(sample);
            self.follow_processes(machine, sample);
        }
        match self.read_totals(machine, sample.as_ref()) {
            Some(now) => self.totals.get_or_insert([now; 2])[1] = now,
            None => self.has_ended = true,
        }
        let cpu_s = self.last_cpu_time().filter(|_| !self.who.is_command()).map(|(_, cpu_s)| cpu_s);
        self.memory.weigh(cpu_s.unwrap_or(self.thread_sampler.seen_cpu_s()));
    }

    fn follow_processes(&mut self, machine: &Machine, sample: &ThreadSample) {
        for &pid in &sample.active {
            if self.limits.follow(machine, pid)
                && let (Some(Place { tree, cgroup }), true) = (&self.unified, self.who.is_command())
            {
                self.has_left |= cgroup_of(tree, pid).is_some_and(|found| !cgroup.contains(&found));
            }
        }
        if let Some((resident_pages, pid)) = sample.largest {
            self.memory.inspect_largest_process(machine, pid, resident_pages);
        }
        if !self.memory.has_cgroup() || self.has_left {
            self.memory.read_processes(machine, &self.pids, sample.resident_pages);
        }
    }

    /// `None` once the workload is gone.
    fn read_totals(&mut self, machine: &Machine, sample: Option<&ThreadSample>) -> Option<Totals> {
        let of_processes = sample.filter(|_| !self.pids.is_empty()).map(|sample| sample.totals);
        let mut work = of_processes.unwrap_or_default();
        let memory = self.memory.read_cgroup(machine);
        if self.oom.sample(&self.pids)
            && let Some(memory) = memory
        {
            self.memory.last_reading = Some((Instant::now(), memory.current_bytes));
        }
        let was_there = self.totals.is_some_and(|[first, _]| first.work.cpu_s.is_some()) && !self.who.is_command();
        match self.accounting.as_ref().map(|Place { tree, cgroup }| tree.cpu_times(cgroup)) {
            Some(Some(times)) => {
                (work.cpu_s, work.user_s, work.system_s) =
                    (Some(times.total_s), Some(times.user_s), Some(times.system_s));
            }
            Some(None) if was_there => return None,
            None if was_there && of_processes.is_none() => return None,
            _ => {}
        }
        if let Some(memory) = memory {
            let counts = [memory.faults, memory.major_faults, memory.refaults];
            [work.faults, work.major_faults, work.refaults] = counts.map(|count| count.map(|count| count as f64));
        } else if let Some([_, Totals { work: last, .. }]) =
            self.totals.filter(|_| self.memory.has_cgroup() || sample.is_none())
        {
            // A runtime may take the memory controller away before it removes the cgroup.
            [work.faults, work.major_faults, work.refaults] = [last.faults, last.major_faults, last.refaults];
        }
        let stall =
            |resource| match self.unified.as_ref().and_then(|place| place.tree.pressure(&place.cgroup, resource)) {
                Some((some_s, full_s)) => Stall { some_s: Some(some_s), full_s },
                None => Stall::default(),
            };
        let pressure = Pressure { cpu: stall("cpu"), memory: stall("memory"), io: stall("io") };
        // A cgroup that went away meanwhile has given only some of its figures.
        (!self.has_lost_its_cgroup()).then(|| Totals { at: Instant::now(), work, pressure })
    }

    pub(super) fn has_left_its_cgroup(&self) -> bool {
        self.has_left
    }

    pub(super) fn may_miss_children(&self, cpu_s: f64) -> bool {
        self.thread_sampler.may_miss_children(cpu_s)
    }

    pub(super) fn facts(&self, machine: &Machine) -> Facts {
        let threads = self.thread_sampler.threads(machine.online.as_ref());
        let quotas = self.limits.quotas().filter(|_| machine.host.is_live());
        let reservation = self.reservation(machine, quotas.as_deref().unwrap_or_default());
        let usable = threads.as_ref().map(|threads| threads.usable_cpus).filter(|&cpus| cpus > 0);
        let inherited = self.affinity.as_ref().map(|(cpus, _)| match &machine.online {
            Some(online) => cpus.intersection(online).count() as u32,
            None => cpus.len() as u32,
        });
        let own = self.own_cpus.as_ref().map(|cpus| cpus.len() as u32);
        let allowed_cpus = match reservation {
            Reservation::None => usable.or(own).or(inherited),
            _ if self.who.is_command() => inherited,
            _ => own,
        };
        let reserved =
            if self.who.is_command() { self.affinity.as_ref().map(|(cpus, _)| cpus) } else { self.own_cpus.as_ref() };
        let reserved = reserved.filter(|_| machine.has_smt && reservation != Reservation::None);
        let mut nodes = self.thread_sampler.usable_nodes.clone();
        nodes.extend(self.affinity.iter().flat_map(|(_, nodes)| nodes));
        let mut facts = Facts {
            has_ended: self.has_ended,
            runtime: self.runtime,
            threads,
            allowed_cpus,
            reserved_cores: reserved.and_then(|cpus| machine.host.cores_of(cpus)),
            reservation,
            quotas,
            neighbours: self.neighbours.neighbours(),
            memory: Memory {
                limits: self.limits.memory_limits(),
                local_nodes: self.local_nodes(machine),
                ..self.memory.facts(machine)
            },
            hugetlb: self.hugetlb.facts(machine, &nodes),
            ..machine.facts()
        };
        // A copy of a host's files stands still.
        if let Some([first, last]) = self.totals.filter(|_| machine.host.is_live()) {
            facts.started = Some(unix_time_s() - first.at.elapsed().as_secs_f64());
            facts.elapsed_s = (last.at - first.at).as_secs_f64();
            facts.work = work_between(first.work, last.work);
            facts.pressure = pressure_between(first.pressure, last.pressure);
            facts.may_miss_children =
                self.accounting.is_none() && self.may_miss_children(facts.work.cpu_s.unwrap_or(0.0));
        }
        let has_moved = self.around_memory.as_ref().is_some_and(|around| self.limits.has_been_outside(&around.cgroup));
        self.oom.fill_in(&mut facts.memory, machine, if self.who.is_command() { has_moved } else { self.has_ended });
        facts
    }

    fn reservation(&self, machine: &Machine, quotas: &[Quota]) -> Reservation {
        let Some(cpus) = &self.own_cpus else { return Reservation::None };
        let is_narrow = machine.online.as_ref().is_some_and(|online| cpus.len() < online.len());
        let Who::Workload(subject) = &self.who else { return Reservation::Cpus };
        let is_reserved = match subject.workload.as_ref().map(|workload| workload.kind) {
            Some(kind) if kind.is_job() => return Reservation::Job,
            // The kubelet also writes the shared pool into the cpuset of every container that has no CPUs of its own.
            Some(Kind::Kubernetes) => {
                let path = subject.cgroup.as_ref().map(ToString::to_string).unwrap_or_default();
                let is_guaranteed = !path.contains("burstable") && !path.contains("besteffort");
                is_narrow && is_guaranteed && quotas.iter().all(|quota| quota.cpus >= cpus.len() as f64)
            }
            // On v1, runtimes must write a cpuset even where none was asked for.
            Some(_) => is_narrow || machine.cpuset.as_ref().is_some_and(Hierarchy::is_v2),
            None => true,
        };
        if is_reserved { Reservation::Cpus } else { Reservation::None }
    }

    fn local_nodes(&self, machine: &Machine) -> BTreeSet<u32> {
        let wanted_s = &self.thread_sampler.wanted_s;
        let least_s = wanted_s.values().sum::<f64>() * LOCAL_SHARE;
        let is_local = |cpus: &CpuSet| cpus.iter().filter_map(|cpu| wanted_s.get(cpu)).sum::<f64>() > least_s;
        machine.nodes.iter().filter(|(_, cpus)| is_local(cpus)).map(|(&node, _)| node).collect()
    }
}

/// The CPUs of the job that a cgroup lies in, unless its step has other tasks to share them with.
fn cpus_of_job(Place { tree, cgroup }: &Place) -> Option<CpuSet> {
    let is_job = |cgroup: &_| workload::identify(cgroup).is_some_and(|workload| workload.is_job());
    let is_alone = std::env::var("SLURM_STEP_NUM_TASKS").ok().is_none_or(|tasks| tasks == "1");
    tree.own_cpus(&cgroup.and_ancestors().find(is_job).filter(|_| is_alone)?)
}

/// A sum over processes falls when one ends that none of the others waits for. What it did is then unknown.
fn growth(first: Option<f64>, last: Option<f64>) -> Option<f64> {
    Some(last? - first?).filter(|growth| *growth >= 0.0)
}

fn work_between(first: Work, last: Work) -> Work {
    Work {
        cpu_s: growth(first.cpu_s, last.cpu_s),
        user_s: growth(first.user_s, last.user_s),
        system_s: growth(first.system_s, last.system_s),
        faults: growth(first.faults, last.faults),
        major_faults: growth(first.major_faults, last.major_faults),
        refaults: growth(first.refaults, last.refaults),
    }
}

fn pressure_between(first: Pressure, last: Pressure) -> Pressure {
    let between = |first: Stall, last: Stall| Stall {
        some_s: growth(first.some_s, last.some_s),
        full_s: growth(first.full_s, last.full_s),
    };
    Pressure {
        cpu: between(first.cpu, last.cpu),
        memory: between(first.memory, last.memory),
        io: between(first.io, last.io),
    }
}
