//! The cgroups that have hugetlb series, from one walk of the tree to the next.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use super::exposition::Labels;
use super::identity::Naming;
use crate::host::cgroup::CgroupPath;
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
}

#[derive(Default)]
pub(super) struct Users {
    pub living: Vec<User>,
    /// Those that had hits, oldest first, with the time at which they went.
    departed: VecDeque<(Instant, User)>,
    /// The pods and containers that had no name at the last walk.
    nameless: HashSet<CgroupPath>,
}

impl Users {
    pub(super) fn with_hits(&self) -> impl Iterator<Item = &User> {
        self.living.iter().chain(self.departed.iter().map(|(_, user)| user))
    }

    pub(super) fn replace(&mut self, usages: Vec<CgroupUsage>, naming: &Naming, now: Instant) {
        let with_cgroup = |user: User| Some((user.subject.cgroup.clone()?, user));
        let mut earlier: HashMap<_, _> = self.living.drain(..).filter_map(with_cgroup).collect();
        let was_nameless = std::mem::take(&mut self.nameless);
        for CgroupUsage { subject, pools, .. } in usages {
            let before = subject.cgroup.as_ref().and_then(|cgroup| earlier.remove(cgroup));
            let mut user = User { labels: Labels::of(&subject), subject, pools, hits_read: HashMap::new() };
            user.keep_hits_rising(before.as_ref());
            // kubelet gives every container a limit of 0 for each size, which is not worth a series.
            user.pools.retain(PoolUsage::is_active);
            match (before, &user.subject.cgroup) {
                // kubelet removes the logs before the cgroup, and the old names are still right.
                (Some(before), _) if naming.awaits_link(&user.subject) => user.labels = before.labels,
                (None, Some(cgroup)) if naming.awaits_link(&user.subject) && !user.pools.is_empty() => {
                    self.nameless.insert(cgroup.clone());
                    let has_begun =
                        user.pools.iter().any(|pool| pool.usage_bytes > Some(0) || pool.limit_hits > Some(0));
                    if !(has_begun && was_nameless.contains(cgroup)) {
                        continue;
                    }
                }
                _ => {}
            }
            if !user.pools.is_empty() {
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
        if user.pools.is_empty() {
            return;
        }
        if self.departed.len() == MAX_DEPARTED {
            self.departed.pop_front();
        }
        self.departed.push_back((now, user));
    }
}

impl User {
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

    #[test]
    fn a_cgroup_that_returns_has_one_series() {
        let (mut users, now) = (Users::default(), Instant::now());
        walk(&mut users, &[Some(3)], now);
        walk(&mut users, &[], now);
        assert_eq!(walk(&mut users, &[Some(0)], now), [Some(0)]);
    }
}
