//! Reads hugepages on a thread of its own, so that neither a walk of the cgroup tree nor a slow kubelet delays a sweep.

use std::time::{Duration, Instant};

use super::identity::Naming;
use super::users::Users;
use super::{Effort, Shared, thread_cpu};
use crate::host::Host;
use crate::hugepages::account::PoolAccount;
use crate::hugepages::{Hugepages, cgroups};
use crate::kubernetes::kubelet::{Answer, Kubelet};
use crate::workload::target::Subject;

const MIN_PAUSE: Duration = Duration::from_secs(1);
/// Walks take one part in this many of a CPU, unless that would leave the figures older than [`MAX_PAUSE`].
const PAUSE_PER_WORK: u32 = 300;
const MAX_PAUSE: Duration = Duration::from_secs(120);
const KUBELET_PAUSE: Duration = Duration::from_secs(30);

/// The latest readings. What failed to read is absent.
#[derive(Default)]
pub(super) struct Survey {
    pub hugepages: Option<Hugepages>,
    pub users: Users,
    pub account: Vec<PoolAccount>,
    pub kubelet: Option<Answer>,
    pub pool_reads: Effort,
    pub walks: Effort,
}

pub(super) struct Surveyor {
    host: Host,
    shared: Shared,
    naming: Naming,
    pause: Duration,
    next_walk: Instant,
    next_kubelet: Instant,
}

impl Surveyor {
    pub(super) fn new(host: Host, shared: Shared, naming: Naming, interval: Duration) -> Self {
        let (pause, now) = (interval.clamp(MIN_PAUSE, MAX_PAUSE), Instant::now());
        Self { host, shared, naming, pause, next_walk: now, next_kubelet: now }
    }

    pub(super) fn run(mut self) {
        loop {
            self.ask_kubelet();
            std::thread::sleep(self.pause);
            self.read();
        }
    }

    pub(super) fn read(&mut self) {
        let start = thread_cpu();
        let hugepages = self.host.tolerate(self.host.hugepages_without_settings());
        let ended = self.ended();
        let cost = thread_cpu() - start;
        let for_a_walk = hugepages.as_ref().filter(|_| Instant::now() >= self.next_walk).cloned();
        self.shared.update(|state| {
            let survey = &mut state.survey;
            survey.pool_reads.add(cost, hugepages.as_ref().is_some_and(has_every_count));
            survey.users.remove(|subject| hugepages.is_none() || ended.contains(subject), Instant::now());
            survey.hugepages = hugepages;
        });
        if let Some(hugepages) = for_a_walk {
            self.walk(&hugepages);
        }
    }

    /// Reads every cgroup's use, and puts off the next walk in proportion to all that this one cost.
    fn walk(&mut self, hugepages: &Hugepages) {
        let start = thread_cpu();
        let walk = self.host.tolerate(cgroups::read_pools(&self.host, hugepages));
        let succeeded = walk.is_some();
        let (usages, account) =
            walk.map(|usage| (usage.cgroups.unwrap_or_default(), usage.account)).unwrap_or_default();
        self.shared.update(|state| {
            state.survey.users.replace(usages, &self.naming, Instant::now());
            state.survey.account = account;
        });
        crate::heap::return_freed_memory();
        let cost = thread_cpu() - start;
        self.next_walk = Instant::now() + (cost * PAUSE_PER_WORK).min(MAX_PAUSE);
        self.shared.update(|state| state.survey.walks.add(cost, succeeded));
    }

    fn ask_kubelet(&mut self) {
        if Instant::now() < self.next_kubelet {
            return;
        }
        let hugepages = self.shared.lock().survey.hugepages.clone();
        let answer = hugepages.map(|hugepages| Kubelet::in_its_usual_place(&self.host).ask(&hugepages));
        answer.iter().for_each(|answer| answer.warn(&self.host, "what it has pinned is not served"));
        self.shared.update(|state| state.survey.kubelet = answer);
        self.next_kubelet = Instant::now() + KUBELET_PAUSE;
    }

    /// The users whose cgroup has gone since the last walk.
    fn ended(&self) -> Vec<Subject> {
        let mut subjects: Vec<_> =
            self.shared.lock().survey.users.living.iter().map(|user| user.subject.clone()).collect();
        let trees = ["hugetlb", "perf_event"].map(|controller| self.host.hierarchy(controller).ok().flatten());
        subjects.retain(|subject| {
            subject.cgroup.as_ref().is_some_and(|cgroup| !trees.iter().flatten().any(|tree| tree.exists(cgroup)))
        });
        subjects
    }
}

fn has_every_count(hugepages: &Hugepages) -> bool {
    let mut shares = hugepages.nodes.iter().flat_map(|node| &node.pools);
    let are_pools_known = hugepages.unknown_sizes.is_empty() && hugepages.pools.iter().all(|it| it.available.is_some());
    are_pools_known && shares.all(|share| share.free.is_some())
}

impl Effort {
    fn add(&mut self, cpu: Duration, succeeded: bool) {
        self.runs += 1;
        self.cpu += cpu;
        self.errors += u64::from(!succeeded);
    }
}
