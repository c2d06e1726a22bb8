//! Samples a workload's threads: how many want to run, on which CPUs, and for how long they have waited.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use super::place::cgroup_of;
use crate::host::Host;
use crate::host::cpus::CpuSet;
use crate::host::process::{self, ThreadState};
use crate::report::facts::{Threads, Work, clearly_exceeds};

/// One sample.
#[derive(Default)]
pub(super) struct ThreadSample {
    /// The processes that are new, or have a runnable thread.
    pub active: BTreeSet<u32>,
    /// The CPUs on which its threads wait, or have waited since the last sample, and for how long in all.
    pub contested: CpuSet,
    pub waited_s: f64,
    pub resident_pages: u64,
    /// The resident pages and the id of the process with the most.
    pub largest: Option<(u64, u32)>,
    /// Of all its processes and the children that they have waited for, since each began.
    pub totals: Work,
}

#[derive(Default)]
pub(super) struct ThreadSampler {
    last_sample: Option<Instant>,
    /// For how long each thread had waited in run queues at the last sample.
    waited_ns: HashMap<u32, u64>,
    has_run: BTreeSet<u32>,
    /// The CPUs and NUMA nodes that the threads which have run may use.
    pub usable: CpuSet,
    pub usable_nodes: BTreeSet<u32>,
    /// For each CPU, for how long it had a runnable thread.
    pub wanted_s: BTreeMap<u32, f64>,
    samples: u32,
    /// Integrals over the time: each sample stands for the time since the one before.
    covered_s: f64,
    runnable_s: f64,
    awake_s: f64,
    busy_processes_s: f64,
    blocked_s: f64,
    queued_s: f64,
    /// Whether the kernel has ever said that a thread has run, which it does not without scheduler statistics.
    has_accounts: bool,
    /// Each process's own CPU time at the last sample, in clock ticks, and what all have added since the first.
    own_ticks: HashMap<u32, u64>,
    seen_ticks: u64,
    /// The kernel adds the time of such a process's children to nobody's.
    has_ignored_children: bool,
}

impl ThreadSampler {
    /// For threads that are all still to start.
    pub(super) fn from_now() -> Self {
        Self { last_sample: Some(Instant::now()), ..Self::default() }
    }

    /// `None` if there are processes and none of them can be read, as under `hidepid`.
    pub(super) fn sample(&mut self, host: &Host, pids: &BTreeSet<u32>) -> Option<ThreadSample> {
        let mut sample = ThreadSample::default();
        let (mut runnable, mut wanted) = (0, CpuSet::new());
        let (mut busy_processes, mut blocked_processes) = (BTreeSet::new(), BTreeSet::new());
        let (mut ticks, mut faults) = ([0; 2], [0; 2]);
        let mut waited_ns = HashMap::with_capacity(self.waited_ns.len());
        let mut own_ticks = HashMap::with_capacity(pids.len());
        for &pid in pids {
            let Some((process, threads)) = host.thread_states(pid) else { continue };
            sample.resident_pages += process.rss;
            sample.largest = sample.largest.max(Some((process.rss, pid)));
            own_ticks.insert(pid, process.utime + process.stime);
            self.has_ignored_children |= process::ignores_children(&process);
            ticks[0] += process.utime + process.cutime.unsigned_abs();
            ticks[1] += process.stime + process.cstime.unsigned_abs();
            faults[0] += process.minflt + process.cminflt;
            faults[1] += process.majflt + process.cmajflt;
            for ThreadState { tid, state, cpu, .. } in threads {
                let accounts = host.scheduler_accounts(pid, tid);
                self.has_accounts |= accounts.is_some_and(|(ran_ns, _)| ran_ns > 0);
                let (waited, before) = (accounts.map_or(0, |(_, waited)| waited), self.waited_ns.get(&tid));
                waited_ns.insert(tid, waited);
                let gained_s = waited.saturating_sub(before.copied().unwrap_or(0)) as f64 / 1e9;
                sample.waited_s += gained_s;
                if state == 'R' || before.is_none() {
                    sample.active.insert(pid);
                }
                if state == 'R' {
                    runnable += 1;
                    wanted.insert(cpu);
                    busy_processes.insert(pid);
                    self.note_affinity(host, pid, tid, cpu);
                }
                // A thread that wakes briefly waits for microseconds wherever it is.
                if state == 'R' || gained_s > 0.005 {
                    sample.contested.insert(cpu);
                }
                blocked_processes.extend((state == 'D').then_some(pid));
            }
        }
        if waited_ns.is_empty() && !pids.is_empty() {
            return None;
        }
        self.has_run.retain(|tid| waited_ns.contains_key(tid));
        self.waited_ns = waited_ns;
        if self.last_sample.is_some() {
            let gained =
                |(pid, ticks): (&u32, &u64)| ticks.saturating_sub(self.own_ticks.get(pid).copied().unwrap_or(0));
            self.seen_ticks += own_ticks.iter().map(gained).sum::<u64>();
        }
        self.own_ticks = own_ticks;
        let [user_s, system_s] = ticks.map(|ticks| ticks as f64 / rustix::param::clock_ticks_per_second() as f64);
        sample.totals = Work {
            cpu_s: Some(user_s + system_s),
            user_s: Some(user_s),
            system_s: Some(system_s),
            faults: Some((faults[0] + faults[1]) as f64),
            major_faults: Some(faults[1] as f64),
            refaults: None,
        };

        let now = Instant::now();
        let Some(step_s) = self.last_sample.replace(now).map(|last| (now - last).as_secs_f64()) else {
            return Some(ThreadSample { waited_s: 0.0, ..sample });
        };
        // What a workload that has just ended did since the last sample is unknown, and not nothing.
        if !pids.is_empty() {
            self.samples += 1;
            self.covered_s += step_s;
            self.queued_s += sample.waited_s;
            self.runnable_s += step_s * f64::from(runnable);
            self.awake_s += if runnable > 0 { step_s } else { 0.0 };
            self.busy_processes_s += step_s * busy_processes.len() as f64;
            if runnable == 0 && blocked_processes.iter().any(|&pid| !is_frozen(host, pid)) {
                self.blocked_s += step_s;
            }
            wanted.into_iter().for_each(|cpu| *self.wanted_s.entry(cpu).or_default() += step_s);
        }
        Some(sample)
    }

    /// The CPU time that the samples have seen its processes use. It is never more than the truth.
    pub(super) fn seen_cpu_s(&self) -> f64 {
        process::ticks(self.seen_ticks).as_secs_f64()
    }

    /// Whether `cpu_s`, a sum over processes and the children that they waited for, may lack other children.
    pub(super) fn may_miss_children(&self, cpu_s: f64) -> bool {
        self.has_ignored_children || clearly_exceeds(self.seen_cpu_s(), cpu_s)
    }

    /// A launcher may change the affinity after the first sample, which a thread on another CPU gives away.
    fn note_affinity(&mut self, host: &Host, pid: u32, tid: u32, cpu: u32) {
        if (self.has_run.insert(tid) || !self.usable.contains(&cpu))
            && let Some((cpus, nodes)) = host.affinity(pid, tid)
        {
            self.usable.extend(cpus);
            self.usable_nodes.extend(nodes);
        }
    }

    /// `online` are the host's CPUs, since an affinity may name others too.
    pub(super) fn threads(&self, online: Option<&CpuSet>) -> Option<Threads> {
        let mean = |integral: f64| integral / self.covered_s;
        let wanted_s = self.wanted_s.values().fold(0.0, |sum, seconds| sum + seconds);
        (self.samples > 0).then(|| Threads {
            samples: self.samples,
            runnable: mean(self.runnable_s),
            wanted_cpus: mean(wanted_s),
            cpus_when_awake: if self.awake_s > 0.0 { wanted_s / self.awake_s } else { 0.0 },
            busy_processes: if self.awake_s > 0.0 { self.busy_processes_s / self.awake_s } else { 0.0 },
            usable_cpus: self.usable.iter().filter(|cpu| online.is_none_or(|online| online.contains(cpu))).count()
                as u32,
            queued: self.has_accounts.then(|| mean(self.queued_s)),
            blocked: mean(self.blocked_s),
        })
    }
}

fn is_frozen(host: &Host, pid: u32) -> bool {
    let freezer = host.hierarchy("freezer").ok().flatten().filter(|tree| !tree.is_v2());
    freezer.is_some_and(|tree| cgroup_of(&tree, pid).is_some_and(|cgroup| tree.is_frozen(&cgroup)))
}
