//! What a node still knows of a pod or container that has ended, as one that an alert names often has.
//!
//! The kubelet keeps the log link of each container's last run until the pod is deleted, containerd keeps how that run
//! ended, and the pod's cgroup stays for as long as its containers are restarted.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use serde::Deserialize;

use crate::error::{Error, ErrorKind};
use crate::host::Host;
use crate::hugepages::controller;
use crate::text::{shell_word, size};
use crate::workload::runtime::kubernetes::CONTAINER_LOGS;
use crate::workload::selection::Selection;
use crate::workload::target::{Directory, Target};

const CONTAINERD_CONTAINERS: &str = "/var/lib/containerd/io.containerd.grpc.v1.cri/containers";
const HITS_METRIC: &str = "cgperf_hugetlb_limit_hits_total";
const OOM_KILLED: &str = "OOMKilled";

/// One run of a container.
#[derive(Debug, PartialEq, Eq)]
struct Run {
    namespace: String,
    pod: String,
    container: String,
    id: String,
    pod_uid: Option<String>,
    restarts: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Status {
    /// In nanoseconds since 1970, or 0 while it runs.
    finished_at: u64,
    exit_code: i32,
    #[serde(default)]
    reason: String,
}

impl Run {
    /// From a link `POD_NAMESPACE_CONTAINER-ID.log`, which leads to `NAMESPACE_POD_UID/CONTAINER/RESTARTS.log`.
    fn new(link: &str, destination: &str) -> Option<Self> {
        let (pod, rest) = link.strip_suffix(".log")?.split_once('_')?;
        let (namespace, rest) = rest.split_once('_')?;
        let (container, id) = rest.rsplit_once('-')?;
        let [namespace, pod, container, id] = [namespace, pod, container, id].map(str::to_owned);
        let restarts = destination.rsplit('/').next().and_then(|file| file.strip_suffix(".log")?.parse().ok());
        let pod_uid =
            destination.rsplit('/').nth(2).and_then(|directory| Some(directory.rsplit_once('_')?.1.to_owned()));
        Some(Self { namespace, pod, container, id, pod_uid, restarts })
    }

    fn is_named_by(&self, target: &str) -> bool {
        let Some(name) = target.strip_prefix("pod:") else {
            return target.strip_prefix("container:").is_some_and(|id| self.id.starts_with(id));
        };
        match name.split('/').collect::<Vec<_>>()[..] {
            [pod] => self.pod == pod || self.pod_uid.as_deref() == Some(pod),
            [namespace, pod, ref container @ ..] => {
                self.namespace == namespace && self.pod == pod && container.iter().all(|it| self.container == *it)
            }
            [] => false,
        }
    }

    fn status(&self, host: &Host) -> Option<Status> {
        let path = Path::new(CONTAINERD_CONTAINERS).join(&self.id).join("status");
        serde_json::from_str(&host.read(path).ok()??).ok()
    }

    fn describe(&self, host: &Host) -> String {
        let restarts = self.restarts.filter(|&count| count > 0).map(|count| format!(", after restart {count},"));
        let ending = match self.status(host) {
            Some(Status { finished_at: 0, .. }) => "is starting or ending".to_owned(),
            Some(Status { finished_at, exit_code, reason }) => {
                let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(finished_at));
                let meaning = match exit_code.saturating_sub(128) {
                    _ if reason == OOM_KILLED => " (OOMKilled)",
                    libc::SIGBUS => " (SIGBUS, as when a hugepage is refused)",
                    _ => "",
                };
                format!("ended at {time} with exit code {exit_code}{meaning}")
            }
            None => "has ended; its exit code cannot be read without root and containerd".to_owned(),
        };
        format!(
            "container {} of {}/{}{} {ending}",
            self.container,
            self.namespace,
            self.pod,
            restarts.unwrap_or_default()
        )
    }
}

/// Replaces the failure to find a target with what is known of it, if it names a pod or a pod's container.
pub(crate) fn explain_absence(host: &Host, selection: &Selection, error: Error) -> Error {
    let Selection::Targets(targets) = selection else { return error };
    if error.kind() != ErrorKind::NotFound {
        return error;
    }
    let workloads = host.workloads().unwrap_or_default();
    let directory = Directory::new(&workloads);
    let is_absent = |target: &&Target| target.is_name() && target.resolve(host, &directory).is_err();
    let Some(written) = targets.iter().find(is_absent).map(Target::to_string) else { return error };
    let run = |link: &String| {
        let destination = host.link_target(Path::new(CONTAINER_LOGS), link).unwrap_or_default();
        Run::new(link, &String::from_utf8_lossy(&destination)).filter(|run| run.is_named_by(&written))
    };
    let Ok(links) = host.names(CONTAINER_LOGS) else { return error };
    let mut runs: Vec<Run> = links.iter().filter_map(run).collect();
    runs.sort_by(|a, b| (&a.pod_uid, &a.container, b.restarts).cmp(&(&b.pod_uid, &b.container, a.restarts)));
    runs.dedup_by(|earlier, last| (&earlier.pod_uid, &earlier.container) == (&last.pod_uid, &last.container));
    let Some(first) = runs.first() else {
        if !written.starts_with("pod:") || !host.exists(CONTAINER_LOGS) {
            return error;
        }
        return error.with_detail(format!(
            "nor has it left a log here, so if it ran here it was deleted, and only Prometheus has its {HITS_METRIC}"
        ));
    };
    let mut known: Vec<String> = runs.iter().map(|run| run.describe(host)).collect();
    // A StatefulSet's pod has the name of the one that it replaces.
    let uids: BTreeSet<&String> = runs.iter().filter_map(|run| run.pod_uid.as_ref()).collect();
    let hits: Vec<Vec<String>> = uids.into_iter().filter_map(|uid| limit_hits(host, uid)).collect();
    known.extend(hits.concat());
    if hits.is_empty() {
        known.push(format!("the pod's cgroup has gone, so its limit hits are only in Prometheus, as {HITS_METRIC}"));
    }
    let remedy = match runs.iter().any(|run| run.status(host).is_some_and(|status| status.reason == OOM_KILLED)) {
        true => "raise its memory limit, or have it use less",
        false => "if a hugepage limit refused it, raise its hugepages-SIZE request and limit",
    };
    let [namespace, pod] = [&first.namespace, &first.pod].map(|name| shell_word(name));
    Error::not_found(format!("{written} is not running: {}", known.join("; ")))
        .with_fix(format!("see `kubectl describe pod -n {namespace} {pod}` and its logs; {remedy}"))
}

/// What the pod's cgroup says of its hugepage limits. `None` if it has none.
fn limit_hits(host: &Host, uid: &str) -> Option<Vec<String>> {
    let tree = host.hierarchy("hugetlb").ok()??;
    let cgroup = crate::workload::pods(&tree).into_iter().find(|pod| pod.id == uid)?.cgroup?;
    let refusals = |pool: controller::PoolUsage| {
        let hits = pool.limit_hits.filter(|&hits| hits > 0)?;
        let limit = pool.own_limit().map(|bytes| format!(", under the pod's limit of {}", size(bytes)));
        Some(format!("hugetlb limit hits for {} pages: {hits}{}", size(pool.size_bytes), limit.unwrap_or_default()))
    };
    Some(controller::pools(&tree, &cgroup, None).unwrap_or_default().into_iter().filter_map(refusals).collect())
}
