//! The NodeResourceTopology object, with koordlet's names and quantities.
//!
//! What the kubelet pins has the kubelet's figures, and the rest has koordlet's arithmetic.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use serde::Serialize;

use crate::error::{Error, Result, listing};
use crate::host::Host;
use crate::host::memory::NODES;
use crate::hugepages::{Hugepages, Node};
use crate::kubernetes::kubelet::{Alignment, Policy, Scope, View};
use crate::kubernetes::quantity::{binary, decimal};
use crate::kubernetes::resource::{self, ONE_CPU};
use crate::note::Code;

pub(crate) const GROUP: &str = "topology.node.k8s.io";
pub(crate) const KIND: &str = "NodeResourceTopology";
pub(crate) const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "cgperf");
/// The annotation that says whose figures the zones have.
const SOURCE: &str = "cgperf/source";
/// The annotation that only an object made from a capture has.
pub(crate) const READ_FROM: &str = "cgperf/read-from";

/// The sizes that koordlet's readers expect in every zone.
const ALWAYS_LISTED: [u64; 2] = [2 << 20, 1 << 30];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum ApiVersion {
    #[value(alias = "topology.node.k8s.io/v1alpha1")]
    V1alpha1,
    #[default]
    #[value(alias = "topology.node.k8s.io/v1alpha2")]
    V1alpha2,
}

impl ApiVersion {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::V1alpha1 => "v1alpha1",
            Self::V1alpha2 => "v1alpha2",
        }
    }
}

/// A name that Kubernetes accepts for a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct NodeName(pub String);

impl FromStr for NodeName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_label = |label: &str| {
            let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
            !label.is_empty() && label.bytes().all(allowed) && label.trim_matches('-') == label
        };
        (name.len() <= 253 && name.split('.').all(is_label)).then(|| Self(name.to_owned())).ok_or_else(|| {
            Error::usage(
                "a node's name has lower-case letters, digits, `-` and `.`, and begins and ends with a letter or digit",
            )
            .with_fix("use the name that `kubectl get nodes` shows")
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Topology {
    pub api_version: String,
    pub kind: &'static str,
    pub metadata: Metadata,
    /// The policy, for readers of v1alpha2.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<Attribute>,
    /// The policy, for older readers. v1alpha1 demands the list, so there it is empty for a kubelet whose policy is unknown,
    /// and has koordlet's `None` on a host without a kubelet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_policies: Option<Vec<&'static str>>,
    pub zones: Vec<Zone>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Metadata {
    pub name: NodeName,
    pub labels: BTreeMap<&'static str, &'static str>,
    pub annotations: BTreeMap<&'static str, &'static str>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Attribute {
    pub name: &'static str,
    pub value: &'static str,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Zone {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub resources: Vec<Resource>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Resource {
    pub name: String,
    pub capacity: String,
    pub allocatable: String,
    pub available: String,
}

impl Resource {
    fn new(name: impl Into<String>, capacity: String, available: String) -> Self {
        Self { name: name.into(), allocatable: capacity.clone(), capacity, available }
    }
}

impl Topology {
    /// Without `with_hugepages`, as with koordlet's gate off, the pools read 0 and memory is left whole.
    pub(crate) fn new(
        host: &Host,
        hugepages: &Hugepages,
        name: NodeName,
        version: ApiVersion,
        with_hugepages: bool,
    ) -> Result<Self> {
        if hugepages.nodes.is_empty() {
            return Err(lacks(host, "node0", "no NUMA node is listed")
                .with_fix("save the host with `cgperf capture`; if its kernel has no NUMA, run on the host, which is then one zone"));
        }
        let mut sizes = BTreeSet::from(ALWAYS_LISTED);
        sizes.extend(hugepages.pools.iter().map(|pool| pool.size_bytes).filter(|_| with_hugepages));
        let zones =
            hugepages.nodes.iter().map(|node| zone(host, node, &sizes, with_hugepages)).collect::<Result<_>>()?;

        let mut cpus_without_node = host.online_cpus()?.unwrap_or_default();
        cpus_without_node
            .retain(|cpu| !hugepages.nodes.iter().flat_map(|node| &node.cpus).any(|cpus| cpus.contains(cpu)));
        if !cpus_without_node.is_empty() {
            host.warn(
                Code::CpusWithoutNode,
                format!("these online CPUs are on no listed node, and so in no zone: {}", listing(cpus_without_node)),
            );
        }
        let mut annotations = BTreeMap::from([(SOURCE, "koordlet")]);
        if host.is_capture() {
            annotations.insert(READ_FROM, "capture");
        }
        Ok(Self {
            api_version: format!("{GROUP}/{}", version.as_str()),
            kind: KIND,
            metadata: Metadata { name, labels: [MANAGED_BY].into(), annotations },
            attributes: Vec::new(),
            topology_policies: (version == ApiVersion::V1alpha1).then(|| vec!["None"]),
            zones,
        })
    }

    /// Takes over the kubelet's figures for all that it pins, but leaves pools at 0 without `with_hugepages`.
    pub(crate) fn adopt(&mut self, view: &View, with_hugepages: bool) {
        for (zone, theirs) in self.zones.iter_mut().zip(&view.zones) {
            for published in &mut zone.resources {
                let Ok(resource) = resource::Resource::from_name(&published.name) else { continue };
                let is_pool = matches!(resource, resource::Resource::Hugepages(_));
                if view.pins(&resource) && (with_hugepages || !is_pool) {
                    let quantity =
                        |amount| if resource.is_memory() { binary(amount) } else { decimal(amount / ONE_CPU) };
                    published.allocatable = quantity(theirs.allocatable.get(&resource));
                    published.available = quantity(theirs.available(&resource));
                }
            }
        }
        let source = match (view.pins_cpus, view.pins_memory) {
            (true, true) => "kubelet",
            (true, false) => "kubelet-for-cpu",
            (false, true) => "kubelet-for-memory",
            (false, false) => "koordlet",
        };
        self.metadata.annotations.insert(SOURCE, source);
        self.topology_policies.iter_mut().for_each(Vec::clear);
    }

    pub(crate) fn set_policy(&mut self, Policy { alignment, scope }: Policy, version: ApiVersion) {
        self.topology_policies = Some(vec![match (alignment, scope) {
            (Alignment::None, _) => "None",
            (Alignment::BestEffort, Scope::Container) => "BestEffortContainerLevel",
            (Alignment::BestEffort, Scope::Pod) => "BestEffortPodLevel",
            (Alignment::Restricted, Scope::Container) => "RestrictedContainerLevel",
            (Alignment::Restricted, Scope::Pod) => "RestrictedPodLevel",
            (Alignment::SingleNumaNode, Scope::Container) => "SingleNUMANodeContainerLevel",
            (Alignment::SingleNumaNode, Scope::Pod) => "SingleNUMANodePodLevel",
        }]);
        if version == ApiVersion::V1alpha2 {
            self.attributes = vec![
                Attribute { name: "topologyManagerPolicy", value: alignment.into() },
                Attribute { name: "topologyManagerScope", value: scope.into() },
            ];
        }
    }
}

fn zone(host: &Host, node: &Node, sizes: &BTreeSet<u64>, with_hugepages: bool) -> Result<Zone> {
    let missing = |file: &str, what: &str| {
        lacks(host, &format!("node{}/{file}", node.id), &format!("node {}'s {what} unknown", node.id))
    };
    let cpus = decimal(node.cpus.as_ref().ok_or_else(|| missing("cpulist", "CPUs are"))?.len() as u64);
    let mut memory = node.memory_bytes.ok_or_else(|| missing("meminfo", "memory is"))?;
    if with_hugepages {
        memory = node.memory_without_hugepages_bytes.ok_or_else(|| missing("hugepages", "pools are"))?;
    }
    let mut resources =
        vec![Resource::new("cpu", cpus.clone(), cpus), Resource::new("memory", binary(memory), binary(memory))];
    for &size in sizes {
        let (total, free) = match node.pool(size).filter(|pool| with_hugepages && pool.total > 0) {
            Some(pool) => (
                pool.total,
                pool.free.ok_or_else(|| {
                    missing(&format!("hugepages/hugepages-{}kB/free_hugepages", size / 1024), "free pages are")
                })?,
            ),
            None => (0, 0),
        };
        resources.push(Resource::new(format!("hugepages-{}", binary(size)), binary(total * size), binary(free * size)));
    }
    resources.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Zone { name: format!("node-{}", node.id), kind: "Node", resources })
}

fn lacks(host: &Host, path: &str, consequence: &str) -> Error {
    Error::not_found(format!(
        "cannot make zones: {consequence}, as {} is missing or incomplete",
        host.shown(NODES).join(path).display()
    ))
    .with_fix("save the host with `cgperf capture`, which keeps all that zones need")
}
