//! Whether the allocation in Koordinator's `scheduling.koordinator.sh/resource-status` annotation fits now.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::hugepages::{Hugepages, Node};
use crate::kubernetes::quantity::{self, binary};

const EXAMPLE: &str = r#"{"numaNodeResources":[{"node":1,"resources":{"hugepages-1Gi":"2Gi"}}]}"#;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Resource {
    Cpu,
    Memory,
    /// Of this page size.
    Hugepages(u64),
    Other(String),
}

/// Amounts by node and resource, in thousandths.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Request(BTreeMap<u32, BTreeMap<Resource, u128>>);

#[derive(Debug, Serialize)]
pub(crate) struct Fit {
    pub fits: bool,
    pub nodes: Vec<NodeFit>,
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
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Annotation {
    cpuset: Option<String>,
    numa_node_resources: Option<Vec<NodeResources>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeResources {
    node: u32,
    resources: Option<BTreeMap<String, serde_json::Value>>,
}

impl FromStr for Request {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |why: String| {
            Error::usage(format!("this is not a resource-status annotation: {why}"))
                .with_fix(format!("give its JSON value, such as '{EXAMPLE}'"))
        };
        let annotation: Annotation =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| refuse(error.to_string()))?;
        let nodes = annotation.numa_node_resources.or(annotation.cpuset.map(|_| Vec::new()));
        let mut request: BTreeMap<u32, BTreeMap<Resource, u128>> = BTreeMap::new();
        for NodeResources { node, resources } in
            nodes.ok_or_else(|| refuse("it has neither numaNodeResources nor cpuset".to_owned()))?
        {
            let amounts = request.entry(node).or_default();
            for (name, value) in resources.into_iter().flatten() {
                let amount = quantity::parse_millis(&value.as_str().map_or_else(|| value.to_string(), str::to_owned));
                let amount = amount.ok_or_else(|| refuse(format!("{name} is {value}, which is no quantity")))?;
                let resource = match (name.as_str(), name.strip_prefix("hugepages-")) {
                    ("cpu", _) => Resource::Cpu,
                    ("memory", _) => Resource::Memory,
                    (_, Some(size)) => {
                        let bytes = quantity::parse_millis(size).map(whole).filter(|&bytes| bytes > 0);
                        Resource::Hugepages(bytes.ok_or_else(|| refuse(format!("{name} names no page size")))?)
                    }
                    _ => Resource::Other(name),
                };
                *amounts.entry(resource).or_default() += amount;
            }
        }
        Ok(Self(request))
    }
}

fn whole(millis: u128) -> u64 {
    millis.div_ceil(1000).try_into().unwrap_or(u64::MAX)
}

impl Request {
    /// Fails where the host's files do not tell.
    pub(crate) fn check(&self, host: &Hugepages) -> Result<Fit> {
        if host.nodes.is_empty() && !self.0.is_empty() {
            return Err(unknown("NUMA nodes (sys/devices/system/node)"));
        }
        let node_fit = |(&id, amounts): (&u32, &BTreeMap<Resource, u128>)| {
            let node = host.nodes.iter().find(|node| node.id == id);
            let resources = amounts
                .iter()
                .map(|(resource, &amount)| self.resource_fit(host, node, resource, amount))
                .collect::<Result<Vec<_>>>()?;
            Ok(NodeFit {
                node: id,
                fits: node.is_some() && resources.iter().all(|resource| resource.fits != Some(false)),
                resources,
            })
        };
        let nodes = self.0.iter().map(node_fit).collect::<Result<Vec<_>>>()?;
        Ok(Fit { fits: nodes.iter().all(|node| node.fits), nodes })
    }

    fn resource_fit(
        &self,
        host: &Hugepages,
        node: Option<&Node>,
        resource: &Resource,
        amount: u128,
    ) -> Result<ResourceFit> {
        let (name, requested) = match resource {
            Resource::Cpu => ("cpu".to_owned(), amount.try_into().unwrap_or(u64::MAX)),
            Resource::Memory => ("memory".to_owned(), whole(amount)),
            Resource::Hugepages(size) => (format!("hugepages-{}", binary(*size)), whole(amount)),
            Resource::Other(name) => (name.clone(), whole(amount)),
        };
        let of_capacity = |capacity: Option<u64>| {
            capacity
                .map(|capacity| (Some(capacity), "capacity; other pods' use is not known".to_owned()))
                .ok_or_else(|| unknown(&format!("the node's {name}")))
        };
        let (available, reason) = match (node, resource) {
            (None, _) => (Some(0), "there is no such node".to_owned()),
            (Some(node), Resource::Cpu) => of_capacity(node.cpus.as_ref().map(|cpus| cpus.len() as u64 * 1000))?,
            (Some(node), Resource::Memory) => of_capacity(node.memory_without_hugepages_bytes)?,
            (Some(node), &Resource::Hugepages(size)) => self.room(host, node, size, requested)?,
            (Some(_), Resource::Other(_)) => (None, "not checked".to_owned()),
        };
        Ok(ResourceFit { name, requested, available, fits: available.map(|available| requested <= available), reason })
    }

    /// The bytes that a node can give. Reservations and overcommit have no node, so they bound the sum over all nodes.
    fn room(&self, host: &Hugepages, node: &Node, size: u64, requested: u64) -> Result<(Option<u64>, String)> {
        let pool = host.pools.iter().find(|pool| pool.size_bytes == size);
        let Some((pool, share)) = pool.zip(node.pool(size)) else {
            node.memory_without_hugepages_bytes
                .or((pool.is_none() && !host.unknown_sizes.contains(&size)).then_some(0))
                .ok_or_else(|| unknown("the node's pools"))?;
            return Ok((Some(0), "the node has no such pool".to_owned()));
        };
        let free = share.free.ok_or_else(|| unknown("the node's free_hugepages"))?;
        let mut reason = format!("{free} of {} pages free", share.total);

        let growth = match pool.growth() {
            None if pool.overcommit.is_some() && requested > free * size => return Err(unknown("surplus_hugepages")),
            growth => growth.unwrap_or(0),
        };
        let (free_elsewhere, grown_elsewhere) = self.taken_elsewhere(host, node, size, growth);
        let growth = growth.saturating_sub(grown_elsewhere).min(pages_to_grow_into(node, size));
        if growth > 0 {
            reason += &format!(", and up to {growth} by overcommit");
        }
        let with_growth = |pages: u64| Some(pages.saturating_add(growth).saturating_mul(size));
        if requested == 0 || Some(requested) > with_growth(free) {
            return Ok((with_growth(free), reason));
        }
        let available = pool.available.ok_or_else(|| unknown("reserved pages (sys/kernel/mm/hugepages)"))?;
        let left = available.saturating_sub(free_elsewhere);
        if left < free {
            reason += &format!("; {} reserved on the host", pool.reserved.unwrap_or(0));
        }
        Ok((with_growth(left.min(free)), reason))
    }

    /// The free pages and the overcommitted ones that the request takes on the other nodes where it fits.
    fn taken_elsewhere(&self, host: &Hugepages, node: &Node, size: u64, growth: u64) -> (u64, u64) {
        let taken = host.nodes.iter().filter(|other| other.id != node.id).filter_map(|other| {
            let pages = whole(*self.0.get(&other.id)?.get(&Resource::Hugepages(size))?).div_ceil(size);
            let free = other.pool(size)?.free?.min(pages);
            (pages - free <= growth.min(pages_to_grow_into(other, size))).then_some((free, pages - free))
        });
        taken.fold((0, 0), |(free, grown), (more_free, more_grown)| (free + more_free, grown + more_grown))
    }
}

/// An upper bound, since the memory must also be contiguous.
fn pages_to_grow_into(node: &Node, size: u64) -> u64 {
    node.spare_bytes.or(node.memory_without_hugepages_bytes).map_or(0, |bytes| bytes / size)
}

fn unknown(what: &str) -> Error {
    Error::not_found(format!("cannot tell whether it fits: the root does not give {what}"))
        .with_fix("save the host with `cgperf capture`")
}
