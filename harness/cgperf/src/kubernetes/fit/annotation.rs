//! Whether the allocation in Koordinator's `scheduling.koordinator.sh/resource-status` annotation fits now.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Deserialize;

use super::prediction::Situation;
use super::{Fit, NodeFit, ResourceFit, against_account, against_zone, pages_to_grow_into, unknown};
use crate::error::{Error, Result};
use crate::hugepages::{Hugepages, Node};
use crate::kubernetes::resource::{Amounts, ONE_CPU, Resource};

const EXAMPLE: &str = r#"{"numaNodeResources":[{"node":1,"resources":{"hugepages-1Gi":"2Gi"}}]}"#;

/// Amounts by NUMA node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Annotation(BTreeMap<u32, Amounts>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    cpuset: Option<String>,
    numa_node_resources: Option<Vec<NodeResources>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeResources {
    node: u32,
    resources: Option<BTreeMap<String, serde_json::Value>>,
}

impl FromStr for Annotation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |why: String| {
            Error::usage(format!("this is not a resource-status annotation: {why}"))
                .with_fix(format!("give its JSON value, such as '{EXAMPLE}'"))
        };
        let annotation: Status =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| refuse(error.to_string()))?;
        let nodes = annotation.numa_node_resources.or(annotation.cpuset.map(|_| Vec::new()));
        let mut request: BTreeMap<u32, Amounts> = BTreeMap::new();
        for NodeResources { node, resources } in
            nodes.ok_or_else(|| refuse("it has neither numaNodeResources nor cpuset".to_owned()))?
        {
            request.entry(node).or_default().add_all(&Amounts::parse(resources.iter().flatten()).map_err(refuse)?);
        }
        Ok(Self(request))
    }
}

impl Annotation {
    /// Against the free pages and, where they are known, the accounts of the kubelet and the scheduler. Fails where the
    /// host's files do not tell.
    pub(crate) fn check(&self, situation: &Situation<'_>) -> Result<Fit> {
        let host = situation.hugepages;
        if host.nodes.is_empty() && !self.0.is_empty() {
            return Err(unknown("NUMA nodes (sys/devices/system/node)"));
        }
        let (mut nodes, mut total) = (Vec::new(), Amounts::default());
        for (&id, amounts) in &self.0 {
            let node = host.nodes.iter().find(|node| node.id == id);
            let row = |(resource, amount)| {
                let row = self.resource_fit(host, node, resource, amount)?;
                let zone = situation.kubelet.view().and_then(|view| view.zone_for(id, resource));
                Ok(zone.map(|zone| against_zone(zone, resource, amount)).into_iter().fold(row, ResourceFit::or_tighter))
            };
            let fit = NodeFit::new(id, amounts.iter().map(row).collect::<Result<_>>()?);
            nodes.push(NodeFit { fits: fit.fits && node.is_some(), ..fit });
            total.add_all(amounts);
        }
        let accounts = &situation.requests.accounts;
        let whole = total.iter().filter_map(|(it, amount)| Some(against_account(*accounts.get(it)?, it, amount)));
        let host: Vec<_> = whole.collect();
        let fits = nodes.iter().all(|node| node.fits) && !host.iter().any(ResourceFit::fails);
        Ok(Fit { fits, nodes, host, verdict: None })
    }

    fn resource_fit(
        &self,
        host: &Hugepages,
        node: Option<&Node>,
        resource: &Resource,
        requested: u64,
    ) -> Result<ResourceFit> {
        let of_capacity = |capacity: Option<u64>| {
            capacity
                .map(|capacity| (Some(capacity), "capacity; other pods' use is not known".to_owned()))
                .ok_or_else(|| unknown(&format!("the node's {resource}")))
        };
        let (available, reason) = match (node, resource) {
            (None, _) => (Some(0), "there is no such node".to_owned()),
            (Some(node), Resource::Cpu) => of_capacity(node.cpus.as_ref().map(|cpus| cpus.len() as u64 * ONE_CPU))?,
            (Some(node), Resource::Memory) => of_capacity(node.memory_without_hugepages_bytes)?,
            (Some(node), &Resource::Hugepages(size)) => self.room(host, node, size, requested)?,
            (Some(_), Resource::Other(_)) => (None, "not checked".to_owned()),
        };
        Ok(ResourceFit::new(resource, requested, available, reason))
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
            let pages = self.0.get(&other.id)?.get(&Resource::Hugepages(size)).div_ceil(size);
            let free = other.pool(size)?.free?.min(pages);
            (pages - free <= growth.min(pages_to_grow_into(other, size))).then_some((free, pages - free))
        });
        taken.fold((0, 0), |(free, grown), (more_free, more_grown)| (free + more_free, grown + more_grown))
    }
}
