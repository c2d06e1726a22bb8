//! Finds who runs on a workload's CPUs while it waits for them.
//!
//! Every thread on the host is read, so this happens only while some workload waits, and within a budget. A thread's
//! CPU time between two scans counts against a workload only if both scans found it on that workload's CPUs.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::observer::Observer;
use super::pacing::cpu_time_of;
use super::place::{Machine, cgroup_of};
use super::threads::ThreadSample;
use crate::host::cgroup::CgroupPath;
use crate::host::cpus::CpuSet;
use crate::report::facts::{Neighbour, Neighbours};
use crate::workload::{self, Search};

/// A workload waits if its threads have been queued for this share of the time.
const WAITING: f64 = 0.05;
/// A thread's time is known in ticks of 10 ms, so shorter steps would tell nothing.
const SHORTEST_STEP: Duration = Duration::from_millis(200);
/// The first few scans may take one part in this many of a CPU, so that a short run has its suspects too.
const FIRST_SCANS: u32 = 4;
const FIRST_PAUSE_PER_COST: u32 = 5;
/// A first scan tells nothing without a second, so that one waits no longer than this, however large the host.
const LONGEST_FIRST_STEP: Duration = Duration::from_millis(600);
const KEPT: usize = 5;

/// What one thread ran between two scans.
struct ThreadRun {
    pid: u32,
    cpus: [u32; 2],
    ran_s: f64,
    program: String,
}

/// By thread.
type CpuAndTicks = HashMap<u32, (u32, u64)>;

#[derive(Default)]
pub(super) struct Scanner {
    /// The time of the last scan, and what it found.
    last: Option<(Instant, CpuAndTicks)>,
    not_before: Option<Instant>,
    scans: u32,
}

/// Where one workload has waited, and who ran there.
#[derive(Default)]
pub(super) struct Contention {
    /// Since the last scan: when that was, where the workload waited, and for how long.
    since: Option<Instant>,
    contested: CpuSet,
    waited_s: f64,
    watched_s: f64,
    /// By cgroup, and in the root cgroup, which is nobody's, also by program.
    others: BTreeMap<(Option<CgroupPath>, Option<String>), Other>,
}

#[derive(Default)]
struct Other {
    ran_s_by_program: BTreeMap<String, f64>,
    cpus: CpuSet,
}

impl Scanner {
    /// Scans, if that is due and any workload waits. In the long run it takes one part in `pause_per_cost` of a CPU.
    pub(super) fn step(&mut self, machine: &Machine, observers: &mut [&mut Observer], pause_per_cost: u32) {
        if self.not_before.is_some_and(|due| Instant::now() < due) {
            return;
        }
        if observers.iter().any(|observer| observer.neighbours.is_waiting()) {
            let cost = cpu_time_of(|| self.charge(machine, observers));
            self.scans += 1;
            let pause_per_cost = if self.scans < FIRST_SCANS { FIRST_PAUSE_PER_COST } else { pause_per_cost };
            let pause =
                if self.scans == 1 { LONGEST_FIRST_STEP.min(cost * pause_per_cost) } else { cost * pause_per_cost };
            self.not_before = Some(Instant::now() + SHORTEST_STEP.max(pause));
        } else {
            self.last = None;
        }
        observers.iter_mut().for_each(|observer| observer.neighbours.begin_step());
    }

    fn charge(&mut self, machine: &Machine, observers: &mut [&mut Observer]) {
        let Some((step_s, runs)) = self.scan(machine) else { return };
        let mut cgroups = HashMap::new();
        for observer in observers.iter_mut().filter(|observer| observer.neighbours.is_waiting()) {
            let contention = &mut observer.neighbours;
            contention.watched_s += step_s;
            for ThreadRun { pid, cpus, ran_s, program } in &runs {
                if observer.pids.contains(pid) || !cpus.iter().all(|cpu| contention.contested.contains(cpu)) {
                    continue;
                }
                let cgroup = cgroups.entry(*pid).or_insert_with(|| home_of(machine, *pid));
                let alone = cgroup.as_ref().is_none_or(CgroupPath::is_root).then(|| program.clone());
                let other = contention.others.entry((cgroup.clone(), alone)).or_default();
                *other.ran_s_by_program.entry(program.clone()).or_default() += ran_s;
                other.cpus.extend(cpus);
            }
        }
    }

    /// The time since the last scan, and who ran in it. `None` at a first scan.
    fn scan(&mut self, machine: &Machine) -> Option<(f64, Vec<ThreadRun>)> {
        let (host, now) = (&machine.host, Instant::now());
        let mut threads = Vec::new();
        for pid in host.pids().into_iter().filter(|&pid| pid != std::process::id()) {
            let states = host.thread_states(pid).map(|(_, states)| states);
            threads.extend(states.into_iter().flatten().map(|thread| (pid, thread)));
        }
        let current = threads.iter().map(|(_, thread)| (thread.tid, (thread.cpu, thread.ticks))).collect();
        let (then, before) = self.last.replace((now, current))?;
        let step_s = (now - then).as_secs_f64();

        let mut queue_lengths: HashMap<u32, f64> = HashMap::new();
        for (_, thread) in threads.iter().filter(|(_, thread)| thread.state == 'R') {
            *queue_lengths.entry(thread.cpu).or_default() += 1.0;
        }
        let tick_s = 1.0 / rustix::param::clock_ticks_per_second() as f64;
        let mut runs = Vec::new();
        for (pid, thread) in threads {
            let (earlier_cpu, ran_s) = match before.get(&thread.tid) {
                Some(&(cpu, ticks)) => (cpu, thread.ticks.saturating_sub(ticks) as f64 * tick_s),
                // It stands for the others that started and have ended since, with an even share of its CPU.
                None if thread.state == 'R' => (thread.cpu, step_s / queue_lengths[&thread.cpu]),
                None => continue,
            };
            if ran_s > 0.0 {
                runs.push(ThreadRun { pid, cpus: [earlier_cpu, thread.cpu], ran_s, program: thread.program });
            }
        }
        Some((step_s, runs))
    }
}

/// The cgroup of the workload that a process is part of, or else its own.
fn home_of(machine: &Machine, pid: u32) -> Option<CgroupPath> {
    let trees = [&machine.perf_event, &machine.cpuset, &machine.unified, &machine.cpu];
    let mut cgroups = trees.into_iter().flatten().filter_map(|tree| cgroup_of(tree, pid)).peekable();
    let first = cgroups.peek().cloned();
    let cgroup = cgroups.find(|cgroup| !cgroup.is_root()).or(first)?;
    cgroup.and_ancestors().find(|ancestor| workload::identify(ancestor).is_some()).or(Some(cgroup))
}

impl Contention {
    pub(super) fn add(&mut self, sample: &ThreadSample) {
        self.since.get_or_insert_with(Instant::now);
        self.contested.extend(&sample.contested);
        self.waited_s += sample.waited_s;
    }

    fn is_waiting(&self) -> bool {
        self.waited_s > 0.0 && self.since.is_some_and(|since| self.waited_s >= since.elapsed().as_secs_f64() * WAITING)
    }

    fn begin_step(&mut self) {
        (self.since, self.waited_s) = (Some(Instant::now()), 0.0);
        self.contested.clear();
    }

    pub(super) fn neighbours(&self) -> Neighbours {
        let mut busiest = Vec::new();
        for ((cgroup, _), Other { ran_s_by_program: programs, cpus }) in &self.others {
            let program = programs.iter().max_by(|a, b| a.1.total_cmp(b.1)).map(|(program, _)| program.clone());
            busiest.push(Neighbour {
                cgroup: cgroup.as_ref().map(CgroupPath::to_string),
                name: program.unwrap_or_default(),
                ran_s: programs.values().sum(),
                cpus: cpus.clone(),
            });
        }
        busiest.sort_by(|a, b| b.ran_s.total_cmp(&a.ran_s));
        let total_s = busiest.iter().fold(0.0, |sum, neighbour| sum + neighbour.ran_s);
        busiest.truncate(KEPT);
        Neighbours { watched_s: self.watched_s, total_s, busiest }
    }
}

/// The names of the neighbours that are workloads, each looked up once.
#[derive(Default)]
pub(super) struct NeighbourNames(HashMap<CgroupPath, Option<String>>);

impl NeighbourNames {
    pub(super) fn apply(&mut self, machine: &Machine, neighbours: &mut Neighbours) {
        for neighbour in &mut neighbours.busiest {
            let Some(cgroup) = neighbour.cgroup.as_deref().and_then(CgroupPath::from_text) else { continue };
            let name = self.0.entry(cgroup).or_insert_with_key(|cgroup| {
                let workloads =
                    workload::in_cgroups(&machine.host, machine.perf_event.as_ref(), [cgroup], Search::ForNames);
                workloads.first().map(workload::Workload::target)
            });
            name.iter().for_each(|name| neighbour.name.clone_from(name));
        }
    }
}
