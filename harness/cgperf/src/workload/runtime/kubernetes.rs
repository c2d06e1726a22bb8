//! Pod and container names, from the names of kubelet's log folders and links. No log is opened.

use std::collections::HashMap;
use std::path::Path;

use crate::host::Host;
use crate::workload::Workload;

const POD_LOGS: &str = "/var/log/pods";
const CONTAINER_LOGS: &str = "/var/log/containers";

/// kubelet cuts a link's stem to this length, which can take the end off the container's id.
const MAX_STEM: usize = 251;
/// The fewest digits of a cut id that are trusted to name one container.
const MIN_ID: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Names {
    namespace: String,
    pod: String,
    container: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) struct PodLogs {
    by_uid: HashMap<String, Names>,
    by_id: HashMap<String, Names>,
    by_cut_id: HashMap<String, Names>,
}

impl PodLogs {
    pub(crate) fn read(host: &Host) -> Self {
        let names = |dir| host.tolerate(host.names(dir)).unwrap_or_default();
        let mut logs = Self::default();
        for folder in names(POD_LOGS) {
            let Some((uid, names)) = parse_pod(&folder) else { continue };
            logs.by_uid.insert(uid, names);
            host.keep_folder(Path::new(POD_LOGS).join(folder));
        }
        for link in names(CONTAINER_LOGS) {
            let Some((id, names)) = parse_container(&link) else { continue };
            let is_cut = link.len() >= MAX_STEM + ".log".len();
            if is_cut { &mut logs.by_cut_id } else { &mut logs.by_id }.insert(id, names);
            host.keep(Path::new(CONTAINER_LOGS).join(link), "");
        }
        logs
    }

    /// Fills in the names of a pod or of one of its containers.
    pub(crate) fn name(&self, mut workload: Workload) -> Workload {
        let cut = || (MIN_ID..=workload.id.len()).find_map(|length| self.by_cut_id.get(workload.id.get(..length)?));
        let pod = || self.by_uid.get(workload.pod_uid.as_ref()?);
        if let Some(names) = self.by_id.get(&workload.id).or_else(cut).or_else(pod).cloned() {
            workload.name = if workload.is_pod() { Some(names.pod.clone()) } else { names.container };
            workload.pod_name = Some(names.pod);
            workload.namespace = Some(names.namespace);
        }
        workload
    }
}

/// Where only the links are readable, a container still names its pod and its siblings' pod.
pub(crate) fn name_pods_after_containers(workloads: &mut [Workload]) {
    let named = |w: &Workload| Some((w.pod_uid.clone()?, (w.namespace.clone()?, w.pod_name.clone()?)));
    let known: HashMap<_, _> = workloads.iter().filter_map(named).collect();
    for workload in workloads.iter_mut().filter(|workload| workload.pod_name.is_none()) {
        if let Some((namespace, pod)) = workload.pod_uid.as_ref().and_then(|uid| known.get(uid)) {
            workload.set_pod_names(namespace, pod);
        }
    }
}

/// Parses `NAMESPACE_POD_UID` into the UID and the names.
pub(crate) fn parse_pod(folder: &str) -> Option<(String, Names)> {
    let (namespace, rest) = folder.split_once('_')?;
    let (pod, uid) = rest.rsplit_once('_')?;
    Some((uid.to_owned(), Names { namespace: namespace.to_owned(), pod: pod.to_owned(), container: None }))
}

/// Parses `POD_NAMESPACE_CONTAINER-ID.log` into the id and the names.
pub(crate) fn parse_container(link: &str) -> Option<(String, Names)> {
    let (pod, rest) = link.strip_suffix(".log")?.split_once('_')?;
    let (namespace, rest) = rest.split_once('_')?;
    let (container, id) = rest.rsplit_once('-').filter(|(_, id)| id.len() >= MIN_ID)?;
    Some((
        id.to_owned(),
        Names { namespace: namespace.to_owned(), pod: pod.to_owned(), container: Some(container.to_owned()) },
    ))
}
