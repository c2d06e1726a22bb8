//! The hugepage metrics.

use super::exposition::{Exposition, Labels};
use super::survey::Survey;
use super::users::Users;
use crate::hugepages::controller::PoolUsage;
use crate::hugepages::{Node, NodePool, Pool};
use crate::kubernetes::kubelet::{Answer, Zone};
use crate::kubernetes::quantity::binary;
use crate::kubernetes::resource::{Amounts, ONE_CPU, Resource};

/// A gauge's name, its help text, and where its value is.
type Gauge<T> = (&'static str, &'static str, fn(&T) -> Option<u64>);

const POOL: [Gauge<Pool>; 7] = [
    ("cgperf_hugepages_page_size_bytes", "The size of one page.", |pool| Some(pool.size_bytes)),
    ("cgperf_hugepages_pool_pages", "Pages in the pool, surplus ones included.", |pool| Some(pool.total)),
    ("cgperf_hugepages_free_pages", "Untouched pages, reserved ones included.", |pool| pool.free),
    ("cgperf_hugepages_reserved_pages", "Free pages that are promised to a mapping.", |pool| pool.reserved),
    ("cgperf_hugepages_surplus_pages", "Pages that overcommit added.", |pool| pool.surplus),
    ("cgperf_hugepages_available_pages", "Free less reserved: what a new mapping can have.", |pool| pool.available),
    ("cgperf_hugepages_overcommit_pages", "The most surplus pages that the pool may add.", |pool| pool.overcommit),
];

const NODE: [Gauge<Node>; 2] = [
    ("cgperf_numa_memory_bytes", "A NUMA node's memory.", |node| node.memory_bytes),
    ("cgperf_numa_memory_without_hugepages_bytes", "A NUMA node's memory less every pool.", |node| {
        node.memory_without_hugepages_bytes
    }),
];

const NODE_POOL: [Gauge<NodePool>; 3] = [
    ("cgperf_numa_hugepages_pool_pages", "A NUMA node's pages, surplus ones included.", |pool| Some(pool.total)),
    ("cgperf_numa_hugepages_free_pages", "A NUMA node's untouched pages.", |pool| pool.free),
    ("cgperf_numa_hugepages_surplus_pages", "A NUMA node's pages that overcommit added.", |pool| pool.surplus),
];

const CGROUP: [Gauge<PoolUsage>; 5] = [
    ("cgperf_hugetlb_usage_bytes", "Hugepages touched by a cgroup and those below it.", |pool| pool.usage_bytes),
    ("cgperf_hugetlb_reserved_bytes", "Hugepages reserved there, touched or not.", |pool| pool.reserved_bytes),
    ("cgperf_hugetlb_limit_bytes", "A cgroup's limit on touched hugepages.", |pool| pool.limit_bytes),
    ("cgperf_hugetlb_reserved_limit_bytes", "A cgroup's limit on reservations.", |pool| pool.reserved_limit_bytes),
    ("cgperf_hugetlb_effective_limit_bytes", "The lowest limit on a cgroup or above it.", |pool| {
        pool.effective_limit_bytes
    }),
];

pub(super) fn render(page: &mut Exposition, survey: &Survey) {
    let Some(hugepages) = &survey.hugepages else { return };
    for (name, help, value) in POOL {
        let mut family = page.gauge(name, help);
        hugepages.pools.iter().for_each(|pool| family.sample(&[&size(pool.size_bytes)], value(pool)));
    }
    for (name, help, value) in NODE {
        let mut family = page.gauge(name, help);
        hugepages.nodes.iter().for_each(|node| family.sample(&[&numa_node(node.id)], value(node)));
    }
    for (name, help, value) in NODE_POOL {
        let mut family = page.gauge(name, help);
        for node in &hugepages.nodes {
            node.pools
                .iter()
                .for_each(|pool| family.sample(&[&numa_node(node.id), &size(pool.size_bytes)], value(pool)));
        }
    }
    render_cgroups(page, &survey.users);
    if let Some(answer) = survey.kubelet.as_ref().filter(|&answer| *answer != Answer::Absent) {
        render_kubelet(page, answer);
    }
}

fn render_kubelet(page: &mut Exposition, answer: &Answer) {
    page.gauge("cgperf_kubelet_up", "1 if the kubelet's last answer was usable.")
        .set(Some(u8::from(answer.view().is_some())));
    let Some(view) = answer.view() else { return };
    let accounts = view.accounts();
    let mut render = |name: &str, help: &str, amounts: fn(&Zone) -> &Amounts| {
        let (cpus, bytes) = (format!("cgperf_kubelet_{name}_cpus"), format!("cgperf_kubelet_{name}_bytes"));
        let mut family = page.gauge(&cpus, help);
        for zone in view.zones.iter().filter(|_| view.pins_cpus) {
            family.sample(&[&numa_node(zone.id)], Some(amounts(zone).get(&Resource::Cpu) / ONE_CPU));
        }
        let mut family = page.gauge(&bytes, help);
        for (zone, resource) in accounts.iter().filter(|(_, resource)| resource.is_memory()) {
            family
                .sample(&[&numa_node(zone.id), &Labels::new("resource", resource)], Some(amounts(zone).get(resource)));
        }
    };
    render("allocatable", "What the kubelet may pin on a NUMA node.", |zone| &zone.allocatable);
    render("pinned", "What the kubelet has pinned on a NUMA node.", |zone| &zone.pinned);
}

fn render_cgroups(page: &mut Exposition, users: &Users) {
    let pools: Vec<(&Labels, Labels, &PoolUsage)> = users
        .shown()
        .flat_map(|user| user.pools.iter().map(|pool| (&user.labels, size(pool.size_bytes), pool)))
        .collect();
    for (name, help, value) in CGROUP {
        let mut family = page.gauge(name, help);
        pools.iter().for_each(|(user, size, pool)| family.sample(&[user, size], value(pool)));
    }
    let mut family = page.counter("cgperf_hugetlb_limit_hits_total", "Refusals by a limit, in a cgroup or below it.");
    for user in users.with_hits() {
        user.pools.iter().for_each(|pool| family.sample(&[&user.labels, &size(pool.size_bytes)], pool.limit_hits));
    }
    let mut family = page.gauge("cgperf_hugetlb_numa_usage_bytes", "A cgroup's touched hugepages on one NUMA node.");
    for (user, size, pool) in &pools {
        for (&node, bytes) in pool.nodes.iter().flatten() {
            family.sample(&[user, size, &numa_node(node)], Some(bytes));
        }
    }
}

fn size(bytes: u64) -> Labels {
    Labels::new("size", binary(bytes))
}

/// Not `node`, which most Kubernetes set-ups add to every target.
fn numa_node(id: u32) -> Labels {
    Labels::new("numa_node", id)
}
