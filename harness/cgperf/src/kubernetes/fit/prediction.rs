//! What would happen to a pod on this node. It must pass the scheduler, then the kubelet, then the kernel.

use clap::ValueEnum;

use super::admission::{self, MAX_NODES, Placement, Rejection};
use super::{Fit, NodeFit, Outcome, ResourceFit, Verdict, against_account, against_zone, pages_to_grow_into, unknown};
use crate::error::{Error, Result, Topic, listing};
use crate::hugepages::Hugepages;
use crate::kubernetes::kubelet::{Alignment, Answer, Policy, Scope, Settings, View};
use crate::kubernetes::pod::Pod;
use crate::kubernetes::requests::{Account, PODS, Requests};
use crate::kubernetes::resource::{Amounts, ONE_CPU, Resource};

/// All that is known of the node.
pub(crate) struct Situation<'a> {
    pub hugepages: &'a Hugepages,
    pub requests: &'a Requests,
    pub kubelet: &'a Answer,
    pub settings: &'a Settings,
}

impl Situation<'_> {
    pub(crate) fn predict(&self, pod: &Pod) -> Result<Fit> {
        let mut wanted = pod.requests().only(|_, amount| amount > 0);
        if self.requests.is_complete {
            wanted.add(&Resource::Other(PODS.to_owned()), 1);
        }
        let mut host: Vec<_> = wanted.iter().map(|(resource, amount)| self.by_scheduler(resource, amount)).collect();
        let mut unchecked = self.unchecked_by_scheduler(&host);
        let (outcome, reason, nodes) = if host.iter().any(ResourceFit::fails) {
            let lacking = listing(host.iter().filter(|row| row.fails()).map(|row| &row.name));
            let outcome = if pod.is_bound { Outcome::Rejected } else { Outcome::Pending };
            (outcome, format!("too little {lacking} is left unrequested"), Vec::new())
        } else {
            match self.by_kubelet(pod, &mut unchecked)? {
                Err((alignment, rejection)) => rejected(alignment, &rejection),
                Ok(placement) => self.by_kernel(&wanted, &placement, &mut host)?,
            }
        };
        let fits = matches!(outcome, Outcome::Runs | Outcome::PagesFree);
        unchecked.retain(|_| outcome != Outcome::Pending);
        Ok(Fit { fits, nodes, host, verdict: Some(Verdict { outcome, reason, unchecked }) })
    }

    fn by_scheduler(&self, resource: &Resource, amount: u64) -> ResourceFit {
        let none = self.requests.is_complete.then_some(Account { allocatable: 0, requested: 0 });
        if let Some(account) = self.requests.accounts.get(resource).copied().or(none) {
            return against_account(account, resource, amount);
        }
        match self.most_that_is_left(resource) {
            Some(most) if amount > most => ResourceFit::new(resource, amount, Some(most), "at most"),
            _ => ResourceFit::new(resource, amount, None, "other pods' requests are not known"),
        }
    }

    /// What would be left if no pod but the pinned ones had requested anything.
    fn most_that_is_left(&self, resource: &Resource) -> Option<u64> {
        if let Some(view) = self.kubelet.view().filter(|view| view.pins(resource)) {
            let unpinned = view.zones.iter().map(|zone| zone.available(resource)).fold(0, u64::saturating_add);
            // The CPU manager rounds a reservation up to whole CPUs, and the scheduler does not.
            return Some(unpinned.saturating_add(if *resource == Resource::Cpu { ONE_CPU - 1 } else { 0 }));
        }
        let mut nodes = Some(self.hugepages.nodes.iter()).filter(|nodes| nodes.len() > 0)?;
        match resource {
            Resource::Cpu => nodes.map(|node| Some(node.cpus.as_ref()?.len() as u64 * ONE_CPU)).sum(),
            Resource::Memory => nodes.try_fold(0u64, |sum, node| sum.checked_add(node.memory_without_hugepages_bytes?)),
            // Kubernetes offers no page beyond the pool.
            Resource::Hugepages(size)
                if self.kubelet.view().is_some() && !self.hugepages.unknown_sizes.contains(size) =>
            {
                Some(
                    self.hugepages
                        .pools
                        .iter()
                        .find(|pool| pool.size_bytes == *size)
                        .map_or(0, |pool| pool.total * size),
                )
            }
            _ => None,
        }
    }

    fn unchecked_by_scheduler(&self, host: &[ResourceFit]) -> Vec<String> {
        let unknown: Vec<_> = host.iter().filter(|row| row.fits.is_none()).map(|row| &row.name).collect();
        let requests =
            format!("other pods' requests for {}, which --node-name gets from the cluster", listing(&unknown));
        (!unknown.is_empty())
            .then_some(requests)
            .into_iter()
            .chain(["taints, affinity and quotas".to_owned()])
            .collect()
    }

    fn by_kubelet(&self, pod: &Pod, unchecked: &mut Vec<String>) -> Result<Result<Placement, (Alignment, Rejection)>> {
        let cannot_tell = |why: &str| {
            Error::unsupported(format!("cannot tell whether the kubelet would admit it: {why}")).about(Topic::Kubelet)
        };
        if let Some(trouble) = self.kubelet.trouble().filter(|_| pod.is_guaranteed) {
            return Err(cannot_tell(&trouble)
                .with_fix("ask as root while it runs, or add --no-kubelet to check the pages alone"));
        }
        let Some(view) = self.kubelet.view() else {
            unchecked
                .extend(pod.is_guaranteed.then(|| "admission and NUMA placement, without a kubelet to ask".to_owned()));
            return Ok(Ok(Placement::default()));
        };
        if !pod.pod_level.0.is_empty() && (view.pins_cpus || view.pins_memory) {
            return Err(cannot_tell("how it pins a pod with spec.resources depends on its version")
                .with_fix("give the requests on the containers"));
        }
        if pod.containers.iter().all(|container| admission::pinned_part(view, pod, container).0.is_empty()) {
            return Ok(Ok(Placement::default()));
        }
        if view.zones.len() > MAX_NODES {
            return Err(cannot_tell(&format!("the host has over {MAX_NODES} NUMA nodes")).with_fix("add --no-kubelet"));
        }
        if !self.settings.options.is_empty() {
            unchecked.push(format!("the kubelet's options {}", listing(&self.settings.options)));
        }
        if !self.requests.with_large_init_containers.is_empty() {
            let pods = listing(&self.requests.with_large_init_containers);
            unchecked.push(format!(
                "the CPUs that the init containers of {pods} may still hold, which the kubelet does not report"
            ));
        }
        if pod.requests().0.keys().any(|resource| matches!(resource, Resource::Other(name) if name.contains('/'))) {
            unchecked.push("the NUMA nodes of its devices".to_owned());
        }
        let policy = self.settings.policy.or_else(|| policy_that_stands_for_all(view, pod)).ok_or_else(|| {
            cannot_tell("that depends on its topology policy, and its configuration cannot be read")
                .with_fix("add --topology-policy, and --topology-scope if it is pod")
        })?;
        Ok(admission::admit(view, policy, pod).map_err(|rejection| (policy.alignment, rejection)))
    }

    /// The kubelet keeps no account of pods that it does not pin, and those can take pages from any node.
    fn by_kernel(
        &self,
        wanted: &Amounts,
        placement: &Placement,
        host: &mut [ResourceFit],
    ) -> Result<(Outcome, String, Vec<NodeFit>)> {
        for row in host.iter_mut() {
            if let Resource::Hugepages(size) = row.resource {
                let in_pool = self.in_pool(size, wanted.get(&row.resource), placement)?;
                if in_pool.fails() || row.fits.is_none() {
                    *row = in_pool;
                }
            }
        }
        let mut nodes = Vec::new();
        for (&id, amounts) in &placement.by_node {
            let mut rows = Vec::new();
            for (resource, amount) in amounts.iter() {
                let Some(zone) = self.kubelet.view().and_then(|view| view.zone_for(id, resource)) else { continue };
                let row = against_zone(zone, resource, amount);
                rows.push(match *resource {
                    Resource::Hugepages(size) if !placement.spans_nodes => {
                        let (bytes, reason) = self.free_on(&[id], size)?;
                        row.or_tighter(ResourceFit::new(resource, amount, Some(bytes), reason))
                    }
                    _ => row,
                });
            }
            nodes.push(NodeFit::new(id, rows));
        }

        let ids = listing(placement.by_node.keys());
        let (outcome, reason) = if let Some(row) = host.iter().find(|row| row.fails()) {
            (Outcome::ShortOfPages, format!("too few {} are free for it", row.name))
        } else if let Some(node) = nodes.iter().find(|node| !node.fits) {
            (
                Outcome::ShortOfPages,
                format!("others have taken the pages of NUMA node {}, to which it would be bound", node.node),
            )
        } else if self.kubelet.view().is_none() {
            (Outcome::PagesFree, "the pages are free".to_owned())
        } else {
            let place = match placement.by_node.len() {
                0 => "it is not pinned".to_owned(),
                1 => format!("it is pinned to NUMA node {ids}"),
                _ => format!("it is pinned to NUMA nodes {ids}"),
            };
            (Outcome::Runs, place)
        };
        Ok((outcome, reason, nodes))
    }

    /// What a new mapping could have, on the nodes that the pod spans if it does.
    fn in_pool(&self, size: u64, amount: u64, placement: &Placement) -> Result<ResourceFit> {
        let row = |bytes, reason: String| ResourceFit::new(&Resource::Hugepages(size), amount, Some(bytes), reason);
        let Some(pool) = self.hugepages.pools.iter().find(|pool| pool.size_bytes == size) else {
            if self.hugepages.unknown_sizes.contains(&size) {
                return Err(unknown("the pool's size"));
            }
            return Ok(row(0, "the host has no such pool".to_owned()));
        };
        let available = pool.available.ok_or_else(|| unknown("free and reserved pages (sys/kernel/mm/hugepages)"))?;
        let growth = self.growth(size, |_| true);
        let mut reason = format!("{available} of {} pages available", pool.total);
        if growth > 0 {
            reason += &format!(", and up to {growth} by overcommit");
        }
        let on_host = row(available.saturating_add(growth).saturating_mul(size), reason);
        if !placement.spans_nodes {
            return Ok(on_host);
        }
        let (bytes, reason) = self.free_on(&placement.by_node.keys().copied().collect::<Vec<_>>(), size)?;
        Ok(on_host.or_tighter(row(bytes, reason)))
    }

    fn free_on(&self, ids: &[u32], size: u64) -> Result<(u64, String)> {
        let shares = || self.hugepages.nodes.iter().filter(|node| ids.contains(&node.id)).map(|node| node.pool(size));
        let counts: Option<(u64, u64)> =
            shares().try_fold((0, 0), |(free, total), share| Some((free + share?.free?, total + share?.total)));
        let (free, total) = counts.ok_or_else(|| unknown("the node's free_hugepages"))?;
        let pages = free.saturating_add(self.growth(size, |id| ids.contains(&id)));
        Ok((pages.saturating_mul(size), format!("{free} of {total} pages free")))
    }

    /// The pages that overcommit could add on some nodes.
    fn growth(&self, size: u64, is_allowed: impl Fn(u32) -> bool) -> u64 {
        let pool = self.hugepages.pools.iter().find(|pool| pool.size_bytes == size);
        let nodes = self.hugepages.nodes.iter().filter(|node| is_allowed(node.id));
        let room = nodes.map(|node| pages_to_grow_into(node, size)).reduce(u64::saturating_add);
        pool.and_then(|pool| pool.growth()).unwrap_or(0).min(room.unwrap_or(u64::MAX))
    }
}

/// Any policy, if every policy would do the same with the pod.
fn policy_that_stands_for_all(view: &View, pod: &Pod) -> Option<Policy> {
    let memory_under = |policy| {
        let by_node = admission::admit(view, policy, pod).ok()?.by_node;
        let memory = by_node.into_iter().map(|(id, amounts)| (id, amounts.only(|resource, _| resource.is_memory())));
        Some(memory.filter(|(_, amounts)| !amounts.0.is_empty()).collect::<Vec<_>>())
    };
    let loosest = Policy { alignment: Alignment::None, scope: Scope::Container };
    let mut policies = Alignment::value_variants()
        .iter()
        .flat_map(|&alignment| Scope::value_variants().iter().map(move |&scope| Policy { alignment, scope }));
    policies.all(|policy| memory_under(policy) == memory_under(loosest)).then_some(loosest)
}

fn rejected(
    alignment: Alignment,
    Rejection { container, wanted, zones }: &Rejection,
) -> (Outcome, String, Vec<NodeFit>) {
    let who = container.as_ref().map_or("the pod".to_owned(), |name| format!("container {name}"));
    let reason = match alignment {
        Alignment::SingleNumaNode => format!("no one NUMA node has room for all of {who}, as single-numa-node demands"),
        Alignment::Restricted => {
            format!("{who} does not fit on the fewest NUMA nodes that could hold it, as restricted demands")
        }
        Alignment::BestEffort | Alignment::None => {
            format!("no NUMA node has room for {who}, and it cannot span nodes that other pods' memory is pinned to")
        }
    };
    let rows = |zone| wanted.iter().map(|(resource, amount)| against_zone(zone, resource, amount)).collect();
    (Outcome::Rejected, reason, zones.iter().map(|zone| NodeFit::new(zone.id, rows(zone))).collect())
}
