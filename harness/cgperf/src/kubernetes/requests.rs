//! The scheduler's account of a whole node: what is allocatable, and what its pods have requested.

use std::collections::BTreeMap;

use super::resource::Resource;
use crate::host::Host;
use crate::hugepages::{Hugepages, controller};
use crate::workload;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Account {
    pub allocatable: u64,
    pub requested: u64,
}

impl Account {
    pub(crate) fn room(self) -> u64 {
        self.allocatable.saturating_sub(self.requested)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Requests {
    pub accounts: BTreeMap<Resource, Account>,
    /// Whether a resource without an account is one that the node does not have.
    pub is_complete: bool,
    /// The pods whose init containers may still hold more CPUs than the kubelet reports.
    pub with_large_init_containers: Vec<String>,
}

impl Requests {
    /// The accounts of hugepages, which need no API server: kubelet makes each pod's request its cgroup's limit.
    /// There are none on a host without pods.
    pub(crate) fn from_cgroups(host: &Host, hugepages: &Hugepages) -> Self {
        let Some(tree) = host.known(host.hierarchy("hugetlb")) else { return Self::default() };
        let cgroups: Vec<_> = workload::pods(&tree).into_iter().filter_map(|pod| pod.cgroup).collect();
        let account = |pool: &crate::hugepages::Pool| {
            let limit = |cgroup: &_| controller::pool(&tree, cgroup, pool.size_bytes)?.limit_bytes;
            let limits = cgroups.iter().filter_map(|pod| limit(pod).map(Some).or(tree.exists(pod).then_some(None)));
            let requested = limits.into_iter().try_fold(0u64, |sum, limit| sum.checked_add(limit?))?;
            // The cgroup that holds all pods is limited to what is allocatable. Those between have 4 EiB.
            let above = cgroups.first()?.and_ancestors().skip(1).filter_map(|cgroup| limit(&cgroup));
            let pool_bytes = (pool.total - pool.surplus.unwrap_or(0)) * pool.size_bytes;
            let allocatable = above.filter(|&limit| limit < 1 << 62).min().unwrap_or(pool_bytes);
            Some((Resource::Hugepages(pool.size_bytes), Account { allocatable, requested }))
        };
        Self { accounts: hugepages.pools.iter().filter_map(account).collect(), ..Self::default() }
    }

    /// Every account, from a Node and the Pods that are bound to it. Fails with the reason.
    #[cfg(feature = "kube")]
    pub(crate) fn from_objects(node: &serde_json::Value, pods: &[serde_json::Value]) -> Result<Self, String> {
        use super::pod::{Pod, Role};
        use super::resource::Amounts;

        let listed = node["status"]["allocatable"].as_object().ok_or("the Node has no allocatable resources yet")?;
        let (mut requested, mut with_large_init_containers) = (Amounts::default(), Vec::new());
        for object in pods.iter().filter(|pod| !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed")))
        {
            let pod = Pod::from_spec(&object["spec"])?;
            requested.add_all(&pod.requests());
            requested.add(&Resource::Other(PODS.to_owned()), 1);
            let lasting = pod.peak(|container| container.requests.only(|_, _| container.role == Role::Lasting));
            let all = pod.peak(|container| container.requests.clone());
            if pod.is_guaranteed && all.get(&Resource::Cpu) > lasting.get(&Resource::Cpu) {
                with_large_init_containers.extend(object["metadata"]["name"].as_str().map(str::to_owned));
            }
        }
        let account = |(resource, allocatable)| {
            let account = Account { allocatable, requested: requested.get(&resource) };
            (resource, account)
        };
        let accounts = Amounts::parse(listed)?.0.into_iter().map(account).collect();
        Ok(Self { accounts, is_complete: true, with_large_init_containers })
    }
}

/// The resource of which each pod takes one.
pub(crate) const PODS: &str = "pods";
