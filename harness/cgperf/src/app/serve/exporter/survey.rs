//! Reads hugepages on a thread of its own, so that a walk of the cgroup tree delays no sweep.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::exposition::Labels;
use super::{Effort, Shared, thread_cpu};
use crate::error::Result;
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::hugepages::Hugepages;
use crate::hugepages::cgroups;
use crate::hugepages::controller::PoolUsage;
use crate::workload::target::Subject;

const MIN_PAUSE: Duration = Duration::from_secs(1);
/// Walks take one part in this many of a CPU, unless that would leave the figures older than [`MAX_PAUSE`].
const PAUSE_PER_WORK: u32 = 200;
const MAX_PAUSE: Duration = Duration::from_secs(120);

/// A cgroup with its active pools.
pub(super) struct User {
    subject: Subject,
    pub labels: Labels,
    pub pools: Vec<PoolUsage>,
}

/// The latest readings. What failed to read is absent.
#[derive(Default)]
pub(super) struct Survey {
    pub hugepages: Option<Hugepages>,
    pub users: Vec<User>,
    pub pool_reads: Effort,
    pub walks: Effort,
}

pub(super) struct Surveyor {
    host: Host,
    shared: Shared,
    pause: Duration,
    next_walk: Instant,
    hits: HitCounters,
}

/// Keeps limit hits from falling. On cgroup v1 they go with the descendant that had them, and Prometheus would take what
/// is left for new hits after a reset.
#[derive(Default)]
struct HitCounters(HashMap<(CgroupPath, u64), Hits>);

#[derive(Clone, Copy, Default)]
struct Hits {
    last_read: u64,
    total: u64,
}

impl HitCounters {
    fn update(&mut self, usages: &mut [cgroups::CgroupUsage]) {
        let earlier = std::mem::take(&mut self.0);
        for usage in usages {
            let Some(cgroup) = &usage.subject.cgroup else { continue };
            for pool in usage.pools.iter_mut().filter(|pool| !pool.has_bad_file) {
                let key = (cgroup.clone(), pool.size_bytes);
                let before = earlier.get(&key).copied().unwrap_or_default();
                let last_read = pool.limit_hits.unwrap_or(0);
                let total = before.total.saturating_add(last_read.saturating_sub(before.last_read));
                if total > 0 {
                    pool.limit_hits = Some(total);
                    self.0.insert(key, Hits { last_read, total });
                }
            }
        }
    }
}

impl Surveyor {
    pub(super) fn new(host: Host, shared: Shared, interval: Duration) -> Self {
        Self {
            host,
            shared,
            pause: interval.clamp(MIN_PAUSE, MAX_PAUSE),
            next_walk: Instant::now(),
            hits: HitCounters::default(),
        }
    }

    pub(super) fn run(mut self) {
        loop {
            std::thread::sleep(self.pause);
            self.read();
        }
    }

    pub(super) fn read(&mut self) {
        let start = thread_cpu();
        let hugepages = self.host.tolerate(self.host.hugepages());
        let ended = self.ended();
        let read = thread_cpu();
        let walk = hugepages.as_ref().filter(|_| Instant::now() >= self.next_walk).map(|hugepages| {
            let users = self.walk(hugepages);
            let users = self.host.tolerate(users);
            let cost = thread_cpu() - read;
            self.next_walk = Instant::now() + (cost * PAUSE_PER_WORK).min(MAX_PAUSE);
            (users, cost)
        });
        self.shared.update(|state| {
            let survey = &mut state.survey;
            survey.pool_reads.add(read - start, hugepages.is_some());
            survey.users.retain(|user| hugepages.is_some() && !ended.contains(&user.subject));
            survey.hugepages = hugepages;
            if let Some((users, cost)) = walk {
                survey.walks.add(cost, users.is_some());
                survey.users = users.unwrap_or_default();
            }
        });
    }

    fn walk(&mut self, hugepages: &Hugepages) -> Result<Vec<User>> {
        let mut usages = cgroups::read(&self.host, hugepages)?.unwrap_or_default();
        self.hits.update(&mut usages);
        // kubelet gives every container a limit of 0 for each size, which is not worth a series.
        let users = usages.into_iter().filter_map(|mut usage| {
            usage.pools.retain(PoolUsage::is_active);
            (!usage.pools.is_empty()).then(|| User {
                labels: Labels::of(&usage.subject),
                subject: usage.subject,
                pools: usage.pools,
            })
        });
        Ok(users.collect())
    }

    /// The users whose cgroup has gone since the last walk.
    fn ended(&self) -> Vec<Subject> {
        let mut subjects: Vec<_> = self.shared.lock().survey.users.iter().map(|user| user.subject.clone()).collect();
        let trees = ["hugetlb", "perf_event"].map(|controller| self.host.hierarchy(controller).ok().flatten());
        subjects.retain(|subject| {
            subject.cgroup.as_ref().is_some_and(|cgroup| !trees.iter().flatten().any(|tree| tree.exists(cgroup)))
        });
        subjects
    }
}

impl Effort {
    fn add(&mut self, cpu: Duration, succeeded: bool) {
        self.runs += 1;
        self.cpu += cpu;
        self.errors += u64::from(!succeeded);
    }
}
