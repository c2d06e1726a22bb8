//! Asks the kubelet, and turns its answer into a view of each NUMA node.

use std::collections::{BTreeSet, HashSet};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::api::{self, Allocatable, MemoryBlock, PodList};
use super::{Answer, View, Zone};
use crate::error::ErrorKind;
use crate::host::Host;
use crate::hugepages::Hugepages;
use crate::kubernetes::resource::{ONE_CPU, Resource};
use crate::workload::Workload;

const SOCKET: &str = "kubelet.sock";
/// A kubelet that has been up for this long has heard of its pods, if it can reach the API server.
const TIME_TO_LEARN_PODS: Duration = Duration::from_secs(60);

pub(super) fn ask(host: &Host, dir: &Path, hugepages: &Hugepages) -> Answer {
    let dir = dir.join("pod-resources");
    let shown = host.shown(dir.join(SOCKET));
    let directory = match host.open_dir(&dir) {
        Ok(Some(directory)) => directory,
        Ok(None) => return Answer::Absent,
        Err(error) if error.kind() == ErrorKind::Denied => return Answer::Denied(error.cause().to_owned()),
        Err(error) => return Answer::Down(error.cause().to_owned()),
    };
    // By way of the descriptor, the path stays inside the root and is short enough for a socket's address.
    let socket = PathBuf::from(format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd()));
    let age = match socket.symlink_metadata() {
        Ok(metadata) if metadata.file_type().is_socket() => metadata.modified().ok().and_then(|at| at.elapsed().ok()),
        // A kubelet that is restarting makes it again, but a dump of a host has the directory without it.
        _ if !host.is_capture() => return Answer::Down(format!("{} is missing", shown.display())),
        _ => return Answer::Absent,
    };
    let (allocatable, pods) = match api::ask(&socket) {
        Ok(answers) => answers,
        Err(error) => {
            let why = format!("{}: {error}", shown.display());
            let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
            return if kind == Some(std::io::ErrorKind::PermissionDenied) {
                Answer::Denied(why)
            } else {
                Answer::Down(why)
            };
        }
    };
    if lacks_running_pods(host, &pods, age.is_none_or(|age| age < TIME_TO_LEARN_PODS)) {
        return Answer::Down("it does not list the pods that are running, as just after its start".to_owned());
    }
    match view(&allocatable, &pods, hugepages) {
        Some(view) => Answer::View(view),
        None => Answer::Down("it names CPUs or NUMA nodes that this host does not list".to_owned()),
    }
}

/// Until it has heard from the API server, a kubelet lists none of the pods that outlived it, and all would seem free.
/// Later, a few that are missing are on their way out.
fn lacks_running_pods(host: &Host, listed: &PodList, is_young: bool) -> bool {
    let Ok(Some(tree)) = host.hierarchy("perf_event") else { return false };
    let listed: HashSet<_> = listed.pods.iter().map(|pod| (&pod.namespace, &pod.name)).collect();
    let pods = crate::workload::pods(&tree);
    let named = pods.iter().filter_map(|pod| Some((pod.namespace.as_ref().zip(pod.pod_name.as_ref())?, pod)));
    let (known, unknown): (Vec<_>, Vec<_>) = named.partition(|(names, _)| listed.contains(names));
    // Listing a cgroup is dear, so no more are listed than it takes to tell.
    let is_running = |(_, pod): &&(_, &Workload)| {
        pod.cgroup.as_ref().is_some_and(|cgroup| tree.children(cgroup).is_ok_and(|children| !children.is_empty()))
    };
    let missing = unknown.iter().filter(is_running).count();
    missing > 0 && (is_young || known.iter().filter(is_running).take(missing).count() < missing)
}

fn view(allocatable: &Allocatable, pods: &PodList, hugepages: &Hugepages) -> Option<View> {
    let zone = |node: &crate::hugepages::Node| {
        let cpus = node.cpus.as_ref().map_or(0, |cpus| cpus.len() as u64 * ONE_CPU);
        Zone { id: node.id, all_cpus: cpus, ..Zone::default() }
    };
    let mut zones: Vec<Zone> = hugepages.nodes.iter().map(zone).collect();
    let place_of_cpu = |id: i64| {
        let id = u32::try_from(id).ok()?;
        hugepages.nodes.iter().position(|node| node.cpus.as_ref().is_some_and(|cpus| cpus.contains(&id)))
    };
    let places_of = |block: &MemoryBlock| -> Option<BTreeSet<usize>> {
        let place = |id| hugepages.nodes.iter().position(|node| i64::from(node.id) == id);
        block.topology.iter().flat_map(|topology| &topology.nodes).map(|node| place(node.id)).collect()
    };

    for &id in &allocatable.cpu_ids {
        zones[place_of_cpu(id)?].allocatable.add(&Resource::Cpu, ONE_CPU);
    }
    for block in &allocatable.memory {
        zones[*places_of(block)?.first()?].allocatable.add(&Resource::from_name(&block.resource).ok()?, block.bytes);
    }

    let containers = || pods.pods.iter().flat_map(|pod| &pod.containers);
    for id in containers().flat_map(|container| container.cpu_ids.iter().copied()).collect::<BTreeSet<_>>() {
        zones[place_of_cpu(id)?].pinned.add(&Resource::Cpu, ONE_CPU);
    }
    for block in containers().flat_map(|container| &container.memory) {
        let (resource, places) = (Resource::from_name(&block.resource).ok()?, places_of(block)?);
        // Of a block on several nodes only the sum is given. kubelet fills the lowest node first.
        let mut left = block.bytes;
        for &place in &places {
            let taken = left.min(zones[place].available(&resource));
            zones[place].pinned.add(&resource, taken);
            zones[place].group = Some(places.clone());
            left -= taken;
        }
    }
    Some(View { zones, pins_cpus: !allocatable.cpu_ids.is_empty(), pins_memory: !allocatable.memory.is_empty() })
}

#[cfg(test)]
mod tests {
    use super::api::PodResources;
    use super::*;

    #[test]
    fn only_the_node_s_own_running_pods_are_missed() {
        let (dir, host) = crate::host::testing::host(&[("proc/self/mountinfo", "1 0 0:1 / /cg rw - cgroup2 none rw")]);
        // d has no container, and e belongs to a cluster that runs inside a.
        let nested = "podaaaaaaaa/app/kubepods/podeeeeeeee/app";
        for cgroup in ["podaaaaaaaa/app", "podbbbbbbbb/app", "podcccccccc/app", "poddddddddd", nested] {
            std::fs::create_dir_all(dir.path().join("cg/kubepods").join(cgroup)).unwrap();
        }
        for name in ["a", "b", "c", "d", "e"] {
            std::fs::create_dir_all(dir.path().join(format!("var/log/pods/ns_{name}_{}", name.repeat(8)))).unwrap();
        }
        let pod = |name: char| PodResources { name: name.into(), namespace: "ns".into(), containers: Vec::new() };
        for (listed, when_young, later) in
            [("abc", false, false), ("ab", true, false), ("a", true, true), ("ad", true, true), ("", true, true)]
        {
            let list = PodList { pods: listed.chars().map(pod).collect() };
            let lacks = [true, false].map(|is_young| lacks_running_pods(&host, &list, is_young));
            assert_eq!(lacks, [when_young, later], "{listed}");
        }
    }
}
