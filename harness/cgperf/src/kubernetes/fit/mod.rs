//! Whether a request fits the node now: a pod, or the placement that Koordinator has chosen for one.

mod admission;
pub(crate) mod annotation;
pub(crate) mod prediction;

use serde::Serialize;

use super::resource::Resource;
use crate::error::{Error, Topic};
use crate::hugepages::Node;

#[derive(Debug, Serialize)]
pub(crate) struct Fit {
    pub fits: bool,
    pub nodes: Vec<NodeFit>,
    /// Against the host as a whole.
    pub host: Vec<ResourceFit>,
    /// For a pod.
    #[serde(flatten)]
    pub verdict: Option<Verdict>,
}

/// One of a manifest's pods or templates, judged as if the others were not there.
#[derive(Debug, Serialize)]
pub(crate) struct TemplateFit {
    pub name: String,
    #[serde(flatten)]
    pub fit: Fit,
}

/// The hugepages of which the templates, each of which may fit alone, ask more together than the host has room for.
pub(crate) fn joint_shortages(templates: &[TemplateFit]) -> Vec<ResourceFit> {
    let mut sums: Vec<ResourceFit> = Vec::new();
    let rows = templates.iter().filter(|template| template.fit.fits).flat_map(|template| &template.fit.host);
    for row in rows.filter(|row| matches!(row.resource, Resource::Hugepages(_))) {
        let earlier = sums.extract_if(.., |sum| sum.resource == row.resource).next().map_or(0, |sum| sum.requested);
        sums.push(ResourceFit::new(&row.resource, row.requested.saturating_add(earlier), row.available, &row.reason));
    }
    sums.retain(ResourceFit::fails);
    sums
}

#[derive(Debug, Serialize)]
pub(crate) struct Verdict {
    pub outcome: Outcome,
    pub reason: String,
    /// What else could stop it.
    pub unchecked: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Outcome {
    /// The scheduler passes over this node.
    Pending,
    /// The kubelet refuses to admit it.
    Rejected,
    /// It starts, and then cannot have the pages that it asked for.
    ShortOfPages,
    Runs,
    /// The pages are there, and there is no kubelet to say more.
    PagesFree,
}

#[derive(Debug, Serialize)]
pub(crate) struct NodeFit {
    pub node: u32,
    pub fits: bool,
    pub resources: Vec<ResourceFit>,
}

#[derive(Debug, Serialize)]
pub(crate) struct ResourceFit {
    pub name: String,
    /// Bytes, or thousandths of a CPU.
    pub requested: u64,
    pub available: Option<u64>,
    /// `None` for a resource that cgperf knows nothing about.
    pub fits: Option<bool>,
    pub reason: String,
    #[serde(skip)]
    pub resource: Resource,
}

impl ResourceFit {
    fn new(resource: &Resource, requested: u64, available: Option<u64>, reason: impl Into<String>) -> Self {
        let fits = available.map(|available| requested <= available);
        Self {
            name: resource.to_string(),
            requested,
            available,
            fits,
            reason: reason.into(),
            resource: resource.clone(),
        }
    }

    fn fails(&self) -> bool {
        self.fits == Some(false)
    }

    /// Whichever leaves less room.
    fn or_tighter(self, other: Self) -> Self {
        if self.available.is_none() || other.available.is_some_and(|room| Some(room) < self.available) {
            other
        } else {
            self
        }
    }
}

impl NodeFit {
    fn new(node: u32, resources: Vec<ResourceFit>) -> Self {
        Self { node, fits: !resources.iter().any(ResourceFit::fails), resources }
    }
}

/// What the kubelet has left on a node.
fn against_zone(zone: &super::kubelet::Zone, resource: &Resource, requested: u64) -> ResourceFit {
    let [allocatable, pinned] = [&zone.allocatable, &zone.pinned].map(|amounts| resource.show(amounts.get(resource)));
    ResourceFit::new(
        resource,
        requested,
        Some(zone.available(resource)),
        format!("{allocatable} allocatable, {pinned} pinned"),
    )
}

/// What the scheduler has left on the host.
fn against_account(account: super::requests::Account, resource: &Resource, requested: u64) -> ResourceFit {
    let [allocatable, taken] = [account.allocatable, account.requested].map(|amount| resource.show(amount));
    ResourceFit::new(resource, requested, Some(account.room()), format!("{allocatable} allocatable, {taken} requested"))
}

/// The most pages that overcommit could take from a node. It is an upper bound, since the memory must be contiguous too.
fn pages_to_grow_into(node: &Node, size: u64) -> u64 {
    node.spare_bytes.or(node.memory_without_hugepages_bytes).map_or(0, |bytes| bytes / size)
}

fn unknown(what: &str) -> Error {
    Error::not_found(format!("cannot tell whether it fits: the root does not give {what}"))
        .about(Topic::Captures)
        .with_fix("save the host with `cgperf capture`")
}
