//! Kubernetes pods and their containers, named after kubelet's log directories and links. No log is opened.

use std::collections::HashMap;
use std::path::Path;

use super::Runtime;
use crate::host::Host;
use crate::host::hierarchy::Hierarchy;
use crate::workload::shapes::{CgroupName, is_container_id, whole_id_in};
use crate::workload::{Kind, Workload};

const POD_LOGS: &str = "/var/log/pods";
pub(crate) const CONTAINER_LOGS: &str = "/var/log/containers";

/// kubelet cuts a link's stem to this length, which can take the end off the container's id.
const MAX_STEM: usize = 251;
/// The fewest digits of a cut id that are trusted to name one container.
const MIN_ID: usize = 8;

/// The prefixes that runtimes give a pod's containers, with the scheme of their ids.
const POD_RUNTIMES: [(&str, &str); 4] =
    [("cri-containerd", "containerd"), ("crio", "cri-o"), ("docker", "docker"), ("pouch", "pouch")];

pub(super) struct Kubernetes;

impl Runtime for Kubernetes {
    fn has(&self, kind: Kind) -> bool {
        kind == Kind::Kubernetes
    }

    fn identify(&self, &CgroupName { above, parent, stem }: &CgroupName<'_>) -> Option<Workload> {
        if !above.contains("kubepods") && !stem.contains("kubepods") {
            return None;
        }
        let in_pod = |uid, id: &str| Workload { pod_uid: Some(uid), ..Workload::new(Kind::Kubernetes, id) };
        // A cgroupfs runtime under a systemd kubelet takes `SLICE:PREFIX:ID` for a plain name.
        let (pod, container) = stem.split_once(':').unwrap_or((parent, stem));
        let Some(uid) = pod_uid(pod) else { return pod_uid(stem).map(|uid| in_pod(uid.clone(), &uid)) };
        let known = POD_RUNTIMES
            .iter()
            .find_map(|(prefix, scheme)| Some((container.strip_prefix(prefix)?.strip_prefix(['-', ':'])?, *scheme)));
        let unlisted = || (whole_id_in(container).unwrap_or(container), None);
        let (id, runtime) =
            known.filter(|(id, _)| is_container_id(id)).map_or_else(unlisted, |(id, scheme)| (id, Some(scheme)));
        is_container_id(id).then(|| Workload { runtime, ..in_pod(uid, id) })
    }

    fn describe(&self, host: &Host, _: Option<&Hierarchy>, workloads: &mut [&mut Workload]) {
        let logs = PodLogs::read(host);
        workloads.iter_mut().for_each(|workload| logs.name(workload));
        // Where only the links' names are known, a container still names its pod and its siblings' pod.
        let named = |w: &&mut Workload| Some((w.pod_uid.clone()?, (w.namespace.clone()?, w.pod_name.clone()?)));
        let known: HashMap<_, _> = workloads.iter().filter_map(named).collect();
        for workload in workloads.iter_mut().filter(|workload| workload.pod_name.is_none()) {
            if let Some((namespace, pod)) = workload.pod_uid.as_ref().and_then(|uid| known.get(uid)) {
                workload.set_pod_names(namespace, pod);
            }
        }
    }

    fn target(&self, workload: &Workload) -> String {
        match (&workload.namespace, &workload.pod_name, &workload.name) {
            (Some(namespace), Some(pod), _) if workload.is_pod() => format!("pod:{namespace}/{pod}"),
            (Some(namespace), Some(pod), Some(name)) => format!("pod:{namespace}/{pod}/{name}"),
            _ if workload.is_pod() => format!("pod:{}", workload.id),
            _ => format!("container:{:.12}", workload.id),
        }
    }
}

fn pod_uid(name: &str) -> Option<String> {
    let uid = match name.strip_suffix(".slice") {
        Some(slice) => slice.rsplit_once("-pod")?.1,
        None => name.strip_prefix("pod")?,
    };
    let valid = uid.len() >= 8 && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-' || byte == b'_');
    valid.then(|| uid.replace('_', "-"))
}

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
    /// The ids, which may be cut, of the containers that have a link, by namespace and pod.
    ids_by_pod: HashMap<(String, String), Vec<String>>,
}

impl PodLogs {
    pub(crate) fn read(host: &Host) -> Self {
        let names = |dir| host.tolerate(host.names(dir)).unwrap_or_default();
        let mut logs = Self::default();
        names(POD_LOGS).iter().for_each(|directory| logs.add_pod(host, directory));
        let has_pod_directories = !logs.by_uid.is_empty();
        for link in names(CONTAINER_LOGS) {
            let Some((id, names)) = parse_container(&link) else { continue };
            if !has_pod_directories && let Some(directory) = linked_pod_directory(host, &link) {
                logs.add_pod(host, &directory);
            }
            logs.ids_by_pod.entry((names.namespace.clone(), names.pod.clone())).or_default().push(id.clone());
            let is_cut = link.len() >= MAX_STEM + ".log".len();
            if is_cut { &mut logs.by_cut_id } else { &mut logs.by_id }.insert(id, names);
            host.keep(Path::new(CONTAINER_LOGS).join(link), "");
        }
        logs
    }

    fn add_pod(&mut self, host: &Host, directory: &str) {
        if let Some((uid, names)) = parse_pod(directory) {
            self.by_uid.insert(uid, names);
            host.keep_directory(Path::new(POD_LOGS).join(directory));
        }
    }

    /// The starts of the ids of a pod's containers. kubelet keeps the link of the last one that ended.
    pub(crate) fn container_ids(&self, pod: &Workload) -> impl Iterator<Item = &str> {
        let ids = pod.namespace.clone().zip(pod.pod_name.clone()).and_then(|names| self.ids_by_pod.get(&names));
        ids.into_iter().flatten().map(String::as_str)
    }

    /// Fills in the names of a pod or of one of its containers.
    fn name(&self, workload: &mut Workload) {
        let cut = || (MIN_ID..=workload.id.len()).find_map(|length| self.by_cut_id.get(workload.id.get(..length)?));
        let pod = || self.by_uid.get(workload.pod_uid.as_ref()?);
        if let Some(names) = self.by_id.get(&workload.id).or_else(cut).or_else(pod).cloned() {
            workload.name = if workload.is_pod() { Some(names.pod.clone()) } else { names.container };
            workload.pod_name = Some(names.pod);
            workload.namespace = Some(names.namespace);
        }
    }
}

/// A link leads to `POD_DIRECTORY/CONTAINER/N.log`. That names a pod which has no container just now, as between crashes.
fn linked_pod_directory(host: &Host, link: &str) -> Option<String> {
    let target = String::from_utf8(host.link_target(Path::new(CONTAINER_LOGS), link)?).ok()?;
    target.rsplit('/').nth(2).map(str::to_owned)
}

/// Parses `NAMESPACE_POD_UID` into the UID and the names.
pub(crate) fn parse_pod(directory: &str) -> Option<(String, Names)> {
    let (namespace, rest) = directory.split_once('_')?;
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
