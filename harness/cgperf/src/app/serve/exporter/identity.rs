//! When a workload's series may first be shown, and the labels that join it to others.
//!
//! A runtime makes a cgroup before it writes down whose it is. A series that began without its names and then gained
//! them would be two series to Prometheus. So labels never change, and a series is held back, with its counts, until
//! its names have come or will not.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::exposition::Labels;
use crate::host::Host;
use crate::measure::Row;
use crate::monitor::length_of_search_in_a_pod;
use crate::workload::runtime::kubernetes::CONTAINER_LOGS;
use crate::workload::target::Subject;
use crate::workload::{Kind, Workload};

/// What passes for a pod's sandbox still waits this long, in case the runtime gives the real one no cgroup.
pub(super) const WAIT_OF_A_SANDBOX: Duration = Duration::from_secs(17);
/// A busy exporter is late with each attempt to find a name.
const SLACK_IN_A_POD: Duration = Duration::from_secs(60);
const WAIT_ELSEWHERE: Duration = Duration::from_secs(1);

/// The characters of the random parts of Kubernetes' generated names. No word can be spelt with them.
const GENERATED: &str = "bcdfghjklmnpqrstvwxz2456789";

#[derive(Debug, Clone, Default)]
pub(crate) struct Naming {
    pub(super) node: Option<String>,
    skips_pause: bool,
    /// A recording has all its names from the start.
    is_live: bool,
    has_log_links: bool,
}

impl Naming {
    pub(crate) fn new(host: &Host, node: Option<String>, skips_pause: bool) -> Self {
        Self { node, skips_pause, is_live: host.is_live(), has_log_links: host.exists(CONTAINER_LOGS) }
    }

    #[cfg(test)]
    pub(super) fn on_a_node(skips_pause: bool) -> Self {
        Self { node: None, skips_pause, is_live: true, has_log_links: true }
    }

    /// Whether it is a pod or a pod's container whose name is still to come.
    pub(super) fn awaits_link(&self, subject: &Subject) -> bool {
        let is_nameless = |workload: &Workload| workload.kind == Kind::Kubernetes && workload.awaits_name();
        self.is_live && self.has_log_links && subject.workload.as_ref().is_some_and(is_nameless)
    }

    /// For how long it is held back, with the names that it has now.
    pub(super) fn wait_for(&self, subject: &Subject) -> Duration {
        let lacks_label = |workload: &Workload| {
            if workload.is_job() { workload.has_provisional_id() } else { workload.awaits_name() }
        };
        if self.awaits_link(subject) {
            length_of_search_in_a_pod() + SLACK_IN_A_POD
        } else if self.is_live && subject.workload.as_ref().is_some_and(lacks_label) {
            WAIT_ELSEWHERE
        } else {
            Duration::ZERO
        }
    }

    pub(super) fn skips(&self, subject: &Subject) -> bool {
        self.skips_pause && self.has_log_links && subject.workload.as_ref().is_some_and(is_nameless_container)
    }

    /// The labels of a pod's totals, once it has its name or can get none.
    pub(super) fn of_pod(&self, member: &Workload) -> Option<Labels> {
        let labels = Labels::new("pod_uid", member.pod_uid.as_ref()?)
            .with_known("namespace", member.namespace.as_ref())
            .with_known("pod", member.pod_name.as_ref())
            .with_known("owner", member.pod_name.as_deref().map(owner_of_pod));
        (member.pod_name.is_some() || !self.is_live || !self.has_log_links).then_some(labels)
    }

    /// What the info series has beyond a workload's usual labels. A job has none until a task shows whose it is.
    pub(super) fn for_joins(&self, subject: &Subject) -> Option<Labels> {
        let workload = subject.workload.as_ref();
        let owner = workload.and_then(|workload| workload.pod_name.as_deref().map(owner_of_pod).or(workload.owner()));
        let labels = Labels::default()
            .with_known("pod_uid", workload.and_then(|workload| workload.pod_uid.as_ref()))
            .with_known("node", self.node.as_ref())
            .with_known("owner", owner);
        let is_job = workload.is_some_and(|workload| workload.is_job());
        (owner.is_some() || !is_job || !self.is_live).then_some(labels)
    }
}

pub(super) fn is_nameless_container(workload: &Workload) -> bool {
    workload.pod_uid.is_some() && !workload.is_pod() && workload.name.is_none()
}

/// The ids of the rows that are sandboxes of named pods.
///
/// A sandbox never has a log to name it, and a slow container has none yet. But the sandbox is made first, so a pod's
/// only nameless container is the sandbox.
pub(super) fn sandboxes(rows: &[Row]) -> HashSet<u64> {
    let mut nameless_by_pod: HashMap<_, Vec<_>> = HashMap::new();
    for row in rows {
        if let Some(container) = row.subject.workload.as_ref().filter(|workload| is_nameless_container(workload)) {
            nameless_by_pod.entry(&container.pod_uid).or_default().push((row.id, container));
        }
    }
    let sandbox_among = |nameless: Vec<(u64, &Workload)>| match nameless[..] {
        [(id, container)] if container.pod_name.is_some() => Some(id),
        _ => None,
    };
    nameless_by_pod.into_values().filter_map(sandbox_among).collect()
}

/// The Deployment, DaemonSet, StatefulSet, Job or CronJob that a pod's name was made from, or else the name itself.
fn owner_of_pod(name: &str) -> &str {
    let is_generated = |part: &str| part.chars().all(|c| GENERATED.contains(c));
    let is_number = crate::workload::shapes::is_number;
    match name.rsplit_once('-') {
        Some((maker, suffix)) if suffix.len() == 5 && is_generated(suffix) => match maker.rsplit_once('-') {
            // A ReplicaSet's hash, or a CronJob's minute or an indexed Job's index.
            Some((owner, part)) if ((7..=10).contains(&part.len()) && is_generated(part)) || is_number(part) => owner,
            _ => maker,
        },
        Some((set, ordinal)) if is_number(ordinal) => set,
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owner_outlasts_its_pods() {
        for (pod, owner) in [
            ("web-shop-7d9c6b5f8d-x2x9z", "web-shop"),
            ("web-shop-5c59d6fb-b4k7q", "web-shop"),
            ("node-agent-kq2zt", "node-agent"),
            ("db-0", "db"),
            ("db-12", "db"),
            ("backup-29110380-7wz4n", "backup"),
            ("my-debug", "my-debug"),
            ("etcd-node1", "etcd-node1"),
        ] {
            assert_eq!(owner_of_pod(pod), owner);
        }
    }
}
