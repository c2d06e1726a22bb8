//! The cgroups that have hugetlb series, from one walk of the tree to the next.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::exposition::Labels;
use super::identity::{Naming, is_nameless_container};
use crate::hugepages::cgroups::CgroupUsage;
use crate::hugepages::controller::PoolUsage;
use crate::workload::target::Subject;

/// How long the hits of a workload that has gone are still shown. A hit is often what ended it.
const HITS_LINGER: Duration = Duration::from_secs(15 * 60);
const MAX_DEPARTED: usize = 1024;

/// A cgroup with its active pools.
pub(super) struct User {
    pub subject: Subject,
    pub labels: Labels,
    pub pools: Vec<PoolUsage>,
    /// By page size: the hits as they were read, which on cgroup v1 fall when a descendant goes.
    hits_read: HashMap<u64, u64>,
    /// Since when it has waited for its names. `None` once it is shown, after which its labels stay.
    held_since: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Users {
    pub living: Vec<User>,
    /// Those that had hits, oldest first, with the time at which they went.
    departed: VecDeque<(Instant, User)>,
}

impl Users {
    pub(super) fn shown(&self) -> impl Iterator<Item = &User> {
        self.living.iter().filter(|user| user.held_since.is_none())
    }

    pub(super) fn with_hits(&self) -> impl Iterator<Item = &User> {
        self.shown().chain(self.departed.iter().map(|(_, user)| user))
    }

    pub(super) fn replace(&mut self, usages: Vec<CgroupUsage>, naming: &Naming, now: Instant) {
        let with_cgroup = |user: User| Some((user.subject.cgroup.clone()?, user));
        let mut earlier: HashMap<_, _> = self.living.drain(..).filter_map(with_cgroup).collect();
        for CgroupUsage { subject, pools, .. } in usages {
            let before = subject.cgroup.as_ref().and_then(|cgroup| earlier.remove(cgroup));
            let mut user =
                User { subject, labels: Labels::default(), pools, hits_read: HashMap::new(), held_since: None };
            user.keep_hits_rising(before.as_ref());
            // kubelet gives every container a limit of 0 for each size, which is not worth a series.
            user.pools.retain(PoolUsage::is_active);
            if !user.pools.is_empty() {
                user.name(before, naming, now);
                self.departed.retain(|(_, gone)| gone.labels != user.labels);
                self.living.push(user);
            }
        }
        earlier.into_values().for_each(|user| self.depart(user, now));
    }

    /// Takes out those that have ended, and those that ended long ago.
    pub(super) fn remove(&mut self, has_ended: impl Fn(&Subject) -> bool, now: Instant) {
        let ended: Vec<User> = self.living.extract_if(.., |user| has_ended(&user.subject)).collect();
        ended.into_iter().for_each(|user| self.depart(user, now));
        self.departed.retain(|(since, _)| now.duration_since(*since) < HITS_LINGER);
    }

    fn depart(&mut self, mut user: User, now: Instant) {
        user.pools.retain(|pool| pool.limit_hits > Some(0));
        // Its pod has the same hits, and may yet get a name.
        let is_nameless_in_a_pod =
            user.held_since.is_some() && user.subject.workload.as_ref().is_some_and(is_nameless_container);
        if user.pools.is_empty() || is_nameless_in_a_pod {
            return;
        }
        if self.departed.len() == MAX_DEPARTED {
            self.departed.pop_front();
        }
        self.departed.push_back((now, user));
    }
}

impl User {
    /// Keeps the labels under which it has been shown, or else decides whether it waits for better ones.
    fn name(&mut self, before: Option<User>, naming: &Naming, now: Instant) {
        let held_since = match before {
            Some(User { held_since: None, labels, .. }) => {
                self.labels = labels;
                return;
            }
            before => before.and_then(|before| before.held_since),
        };
        self.labels = Labels::of(&self.subject);
        // A pod has its limits while its image is pulled, which may take any time. Its wait begins when it runs.
        let has_begun = self.pools.iter().any(|pool| pool.usage_bytes > Some(0) || pool.limit_hits > Some(0));
        let since = held_since.filter(|_| has_begun || !naming.awaits_link(&self.subject)).unwrap_or(now);
        let is_held = self.subject.cgroup.is_some() && now - since < naming.wait_for(&self.subject);
        self.held_since = is_held.then_some(since);
    }

    /// Prometheus would take hits that had fallen for new ones after a reset.
    fn keep_hits_rising(&mut self, before: Option<&User>) {
        for pool in &mut self.pools {
            let shown =
                before.and_then(|before| before.pools.iter().find(|it| it.size_bytes == pool.size_bytes)?.limit_hits);
            let last_read = before.and_then(|before| before.hits_read.get(&pool.size_bytes)).copied().unwrap_or(0);
            let read = pool.limit_hits.unwrap_or(if pool.has_bad_file { last_read } else { 0 });
            if let Some(shown @ 1..) = shown {
                pool.limit_hits = Some(shown.saturating_add(read.saturating_sub(last_read)));
            }
            if read > 0 {
                self.hits_read.insert(pool.size_bytes, read);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::cgroup::CgroupPath;

    const MINUTE: Duration = Duration::from_secs(60);

    fn walk(users: &mut Users, hits: &[Option<u64>], now: Instant) -> Vec<Option<u64>> {
        let usage = |&limit_hits| CgroupUsage {
            subject: Subject { cgroup: CgroupPath::from_text("/a"), workload: None },
            source: None,
            pools: vec![PoolUsage { limit_bytes: Some(1), limit_hits, ..PoolUsage::default() }],
            transparent: Default::default(),
        };
        users.remove(|_| false, now);
        users.replace(hits.iter().map(usage).collect(), &Naming::default(), now);
        users.with_hits().map(|user| user.pools[0].limit_hits).collect()
    }

    #[test]
    fn hits_never_fall_and_outlive_their_cgroup() {
        let (mut users, now) = (Users::default(), Instant::now());
        let shown = [Some(0), Some(5), Some(2), None, Some(1)].map(|read| walk(&mut users, &[read], now)[0]);
        assert_eq!(shown, [0, 5, 5, 5, 6].map(Some));
        assert_eq!(walk(&mut users, &[], now), [Some(6)]);
        assert_eq!(walk(&mut users, &[], now + HITS_LINGER / 2), [Some(6)]);
        assert_eq!(walk(&mut users, &[], now + HITS_LINGER), []);
    }

    /// The labels that are shown after a walk which found a pod and its nameless container, each with a limit.
    fn walk_of_a_pod(users: &mut Users, name: Option<&str>, hits: u64, now: Instant) -> Vec<Labels> {
        let usage = |path: String| {
            let mut workload = crate::workload::identify(&CgroupPath::from_text(&path).unwrap()).unwrap();
            name.inspect(|name| workload.set_pod_names("default", name));
            let pools = vec![PoolUsage { limit_bytes: Some(1), limit_hits: Some(hits), ..PoolUsage::default() }];
            CgroupUsage { subject: workload.into(), source: None, pools, transparent: Default::default() }
        };
        let pod = "/kubepods/pod2d389a9b-5d4b-4d86-a9ac-4df8784159ca";
        let usages = vec![usage(pod.to_owned()), usage(format!("{pod}/{}", "a".repeat(64)))];
        users.replace(usages, &Naming::on_a_node(false), now);
        users.with_hits().map(|user| user.labels.clone()).collect()
    }

    #[test]
    fn a_pod_waits_for_its_name_and_then_keeps_it() {
        let (mut users, start) = (Users::default(), Instant::now());
        for (minutes, hits) in [(0, 0), (60, 0), (61, 1), (63, 1), (65, 1)] {
            assert_eq!(walk_of_a_pod(&mut users, None, hits, start + minutes * MINUTE), []);
        }
        let named = walk_of_a_pod(&mut users, Some("web"), 1, start + 66 * MINUTE);
        assert!(format!("{named:?}").contains("pod:default/web"), "{named:?}");
        assert_eq!(walk_of_a_pod(&mut users, None, 1, start + 67 * MINUTE), named);
    }

    #[test]
    fn the_hit_of_a_pod_that_never_gets_a_name_is_still_shown() {
        let (mut lasting, mut brief, start) = (Users::default(), Users::default(), Instant::now());
        assert_eq!(walk_of_a_pod(&mut lasting, None, 1, start), []);
        assert_eq!(walk_of_a_pod(&mut lasting, None, 1, start + 12 * MINUTE).len(), 2);
        assert_eq!(walk_of_a_pod(&mut brief, None, 1, start), []);
        assert_eq!(walk(&mut brief, &[], start + MINUTE), [Some(1)]);
    }

    #[test]
    fn a_cgroup_that_returns_has_one_series() {
        let (mut users, now) = (Users::default(), Instant::now());
        walk(&mut users, &[Some(3)], now);
        walk(&mut users, &[], now);
        assert_eq!(walk(&mut users, &[Some(0)], now), [Some(0)]);
    }
}
