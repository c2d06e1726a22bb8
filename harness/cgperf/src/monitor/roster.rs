//! Which cgroups get a row, and under what name.
//!
//! Each cgroup is judged once, by its path, when it appears. Nothing here looks at the other cgroups again, so a change
//! costs the same on a host of any size.

use std::collections::{HashMap, HashSet};

use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::Hierarchy;
use crate::host::users::BRIEF_WAIT;
use crate::workload::target::{Subject, Target};
use crate::workload::{self, Search, Workload, shapes};

#[derive(Clone)]
pub(super) enum Rule {
    All,
    Under(CgroupPath),
    Named {
        /// The cgroups that the targets stood for at the start, each with its place in the output.
        ranks: HashMap<CgroupPath, usize>,
        /// The targets that another cgroup may come to answer to, such as a container after a restart.
        followed: Vec<(Target, usize)>,
        /// The job steps among them, which are workloads only by being named.
        steps: Vec<Workload>,
    },
}

impl Rule {
    pub(super) fn named(subjects: &[(&Target, Subject)]) -> Self {
        let (mut ranks, mut followed, mut steps) = (HashMap::new(), Vec::new(), Vec::new());
        for (rank, (target, subject)) in subjects.iter().enumerate() {
            let Some(cgroup) = &subject.cgroup else { continue };
            ranks.insert(cgroup.clone(), rank);
            if target.is_name() {
                followed.push((target.as_resolved_to(subject), rank));
            }
            steps.extend(subject.workload.clone().filter(|workload| workload.is_step));
        }
        Self::Named { ranks, followed, steps }
    }
}

/// When a counted cgroup's rows are shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Listing {
    Shown,
    /// Once anything runs in it. A killed Apptainer instance leaves its cgroup behind, and so may a Slurm job.
    OnceActive,
    /// Once its name shows that a target means it. It is counted meanwhile, so that nothing is lost.
    OnceClaimed,
    Never,
}

pub(super) struct Admission {
    pub subject: Subject,
    /// Rows are in order of rank, then of path.
    pub rank: usize,
    pub listing: Listing,
}

#[derive(Default)]
struct Pod {
    cgroup: Option<(u64, CgroupPath)>,
    /// With mismatched cgroup drivers they lie outside the pod's cgroup.
    containers: usize,
    /// Its namespace and name, which one container may know and another not.
    names: Option<(String, String)>,
}

pub(super) struct Roster {
    rule: Rule,
    /// See [`Options::whole_lives`](super::Options).
    pub follows_whole_lives: bool,
    pub takes_services: bool,
    host: Host,
    hierarchy: Option<Hierarchy>,
    /// The workloads that were found at the start, with their names.
    known: HashMap<CgroupPath, Workload>,
    pods: HashMap<String, Pod>,
    /// The UID of the pod that each cgroup is, or is a container of.
    pod_uids: HashMap<u64, String>,
    /// The pods that have lost a container since the last interval.
    shrunk_pods: HashSet<String>,
    /// The pods in which a container is a target.
    target_pods: HashSet<String>,
}

impl Roster {
    pub(super) fn new(rule: Rule, host: &Host, known: impl IntoIterator<Item = Workload>) -> Self {
        let steps = if let Rule::Named { steps, .. } = &rule { steps.clone() } else { Vec::new() };
        let known =
            known.into_iter().chain(steps).filter_map(|workload| Some((workload.cgroup.clone()?, workload))).collect();
        let hierarchy = host.hierarchy("perf_event").ok().flatten();
        let (pods, pod_uids, shrunk_pods, target_pods) = Default::default();
        Self {
            rule,
            follows_whole_lives: false,
            takes_services: false,
            host: host.clone(),
            hierarchy,
            known,
            pods,
            pod_uids,
            shrunk_pods,
            target_pods,
        }
    }

    /// Whether a row leaves out the work of the rows inside it, so that their sum counts nothing twice.
    pub(super) fn splits_nested_work(&self) -> bool {
        matches!(self.rule, Rule::All) && !self.follows_whole_lives
    }

    pub(super) fn takes_all(&self) -> bool {
        matches!(self.rule, Rule::All)
    }

    /// Whether counting goes on when no cgroup is left.
    pub(super) fn is_open_ended(&self) -> bool {
        !matches!(self.rule, Rule::Named { .. })
    }

    /// Whether the pod of some container that is a target still exists, and so may restart it.
    pub(super) fn expects_restart(&self) -> bool {
        self.target_pods.iter().any(|uid| self.pods.get(uid).is_some_and(|pod| pod.cgroup.is_some()))
    }

    /// Takes note of a new cgroup, and says whether to count it. `id` is `None` for one that is gone already.
    pub(super) fn admit(&mut self, id: Option<u64>, cgroup: &CgroupPath) -> Option<Admission> {
        let workload = self.known.get(cgroup).cloned().or_else(|| workload::identify(cgroup));
        if let (Some(id), Some(workload)) = (id, &workload) {
            self.add_to_pod(id, cgroup, workload);
        }
        let subject = Subject { cgroup: Some(cgroup.clone()), workload };
        let (rank, listing) = match (&self.rule, &subject.workload) {
            (Rule::All, Some(workload)) if !self.is_listed_by_containers(workload) => (0, Listing::Shown),
            (Rule::All, None) if self.takes_services && shapes::is_system_service(cgroup) => (0, Listing::Shown),
            (Rule::Under(parent), _) if cgroup.is_child_of(parent) => (0, Listing::Shown),
            (Rule::Named { followed, .. }, workload) => {
                let is_candidate = workload.as_ref().is_some_and(|workload| {
                    let is_new = !self.known.contains_key(cgroup);
                    is_new && workload.awaits_name() && followed.iter().any(|(target, _)| target.fits_kind_of(workload))
                });
                match self.claim(&subject) {
                    Some(rank) => (rank, Listing::Shown),
                    None if is_candidate => (0, Listing::OnceClaimed),
                    None => return None,
                }
            }
            _ => return None,
        };
        Some(Admission { subject, rank, listing })
    }

    /// The rank of the target that means `subject`, if one does.
    pub(super) fn claim(&mut self, subject: &Subject) -> Option<usize> {
        let Rule::Named { ranks, followed, .. } = &self.rule else { return None };
        let cgroup = subject.cgroup.as_ref()?;
        let workload = subject.workload.as_ref();
        let rank = match ranks.get(cgroup) {
            Some(rank) => *rank,
            // The others that were there at the start were passed over when the targets were resolved.
            None if self.known.contains_key(cgroup) => return None,
            None => followed.iter().find(|(target, _)| workload.is_some_and(|workload| target.means(workload)))?.1,
        };
        if let Some(container) = workload.filter(|workload| !workload.is_pod())
            && followed
                .binary_search_by_key(&rank, |(_, rank)| *rank)
                .is_ok_and(|at| followed[at].0.survives_restart(container))
        {
            self.target_pods.extend(container.pod_uid.clone());
        }
        Some(rank)
    }

    pub(super) fn forget(&mut self, id: u64) {
        let Some(uid) = self.pod_uids.remove(&id) else { return };
        let Some(pod) = self.pods.get_mut(&uid) else { return };
        if pod.cgroup.take_if(|(own, _)| *own == id).is_none() {
            pod.containers = pod.containers.saturating_sub(1);
        }
        if pod.containers == 0 && pod.cgroup.is_none() {
            self.pods.remove(&uid);
            self.target_pods.remove(&uid);
        } else if pod.containers == 0 && self.splits_nested_work() {
            self.shrunk_pods.insert(uid);
        }
    }

    /// The cgroup of the pod whose row gives way to this container's.
    pub(super) fn pod_replaced_by(&self, container: &Workload) -> Option<u64> {
        if !self.splits_nested_work() || container.is_pod() {
            return None;
        }
        Some(self.pods.get(container.pod_uid.as_ref()?)?.cgroup.as_ref()?.0)
    }

    /// The pods that have lost their last container since the last call, and so get a row of their own again.
    pub(super) fn take_emptied_pods(&mut self) -> Vec<(u64, CgroupPath)> {
        let pods = self.shrunk_pods.drain().filter_map(|uid| self.pods.get(&uid));
        pods.filter(|pod| pod.containers == 0).filter_map(|pod| pod.cgroup.clone()).collect()
    }

    /// Reads the names of these cgroups' workloads from their runtimes' files.
    pub(super) fn look_up_names(&mut self, cgroups: &[CgroupPath]) -> HashMap<CgroupPath, Workload> {
        let mut workloads = workload::in_cgroups(&self.host, self.hierarchy.as_ref(), cgroups, Search::ForNames);
        workload::name_owners(&self.host, &mut workloads, BRIEF_WAIT);
        for workload in &mut workloads {
            let Some(pod) = workload.pod_uid.as_ref().and_then(|uid| self.pods.get_mut(uid)) else { continue };
            match (workload.namespace.clone().zip(workload.pod_name.clone()), &pod.names) {
                (None, Some((namespace, name))) => workload.set_pod_names(namespace, name),
                (names, _) => pod.names = names,
            }
        }
        workloads.into_iter().filter_map(|workload| Some((workload.cgroup.clone()?, workload))).collect()
    }

    fn add_to_pod(&mut self, id: u64, cgroup: &CgroupPath, workload: &Workload) {
        let Some(uid) = &workload.pod_uid else { return };
        self.pod_uids.insert(id, uid.clone());
        let pod = self.pods.entry(uid.clone()).or_default();
        if workload.is_pod() {
            pod.cgroup = Some((id, cgroup.clone()));
        } else {
            pod.containers += 1;
        }
    }

    fn is_listed_by_containers(&self, workload: &Workload) -> bool {
        let has_containers = || self.pods.get(&workload.id).is_some_and(|pod| pod.containers > 0);
        workload.is_pod() && self.splits_nested_work() && has_containers()
    }
}
