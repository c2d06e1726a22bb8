//! The hugepage metrics.

use std::collections::BTreeMap;

use super::exposition::{Exposition, Labels};
use super::survey::Survey;
use super::users::Users;
use crate::hugepages::account::{Holding, PoolAccount};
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
    render_account(page, &survey.account);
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

/// The kind, name and user of a holder. The pages that have none are `unattributed`.
type HolderKey<'a> = (&'static str, Option<&'a str>, Option<&'a str>);

const UNATTRIBUTED: HolderKey<'static> = ("unattributed", None, None);

fn holder_key(Holding { holder, .. }: &Holding) -> HolderKey<'_> {
    (holder.kind.into(), Some(&holder.name), holder.user.as_deref())
}

/// The series of a pool add up to the kernel's counters at the time of the walk.
fn render_account(page: &mut Exposition, account: &[PoolAccount]) {
    let labels = |(kind, name, user): HolderKey<'_>| {
        Labels::new("holder_kind", kind).with_known("holder", name).with_known("user", user)
    };
    let mut render = |name, help, held: fn(&Holding) -> Option<u64>, left: fn(&PoolAccount) -> Option<u64>| {
        let mut family = page.gauge(name, help);
        for pool in account {
            let figures = pool.holdings.iter().map(|it| (holder_key(it), held(it))).chain([(UNATTRIBUTED, left(pool))]);
            for (key, bytes) in summed(figures.filter_map(|(key, bytes)| Some((key, bytes?)))) {
                family.sample(&[&labels(key), &size(pool.size_bytes)], Some(bytes));
            }
        }
    };
    render(
        "cgperf_hugepages_holder_used_bytes",
        "A holder's touched pool pages. Each page counts once.",
        |holding| Some(holding.used_bytes),
        |pool| pool.unattributed.used_bytes,
    );
    render(
        "cgperf_hugepages_holder_reserved_bytes",
        "The pool pages that a holder has reserved and not touched.",
        |holding| holding.reserved_bytes,
        |pool| pool.unattributed.reserved_bytes,
    );
    render(
        "cgperf_hugepages_holder_abandoned_bytes",
        "Used and reserved pages of files and segments that no process uses.",
        |holding| holding.abandoned_bytes(),
        |_| None,
    );
    let mut family = page.gauge("cgperf_numa_hugepages_holder_used_bytes", "A holder's pool pages on one NUMA node.");
    for pool in account {
        let placed = pool.holdings.iter().map(|holding| (holder_key(holding), &holding.nodes));
        let placed = placed.chain(pool.unattributed.nodes.iter().map(|nodes| (UNATTRIBUTED, nodes)));
        let figures = placed.flat_map(|(key, nodes)| nodes.iter().map(move |(&node, &bytes)| ((key, node), bytes)));
        for ((key, node), bytes) in summed(figures) {
            family.sample(&[&labels(key), &size(pool.size_bytes), &numa_node(node)], Some(bytes));
        }
    }
}

/// A holder has a holding for each file, and one series for them all.
fn summed<K: Ord>(figures: impl Iterator<Item = (K, u64)>) -> BTreeMap<K, u64> {
    let mut sums: BTreeMap<K, u64> = BTreeMap::new();
    for (key, bytes) in figures {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(bytes);
    }
    sums
}

fn size(bytes: u64) -> Labels {
    Labels::new("size", binary(bytes))
}

/// Not `node`, which most Kubernetes set-ups add to every target.
fn numa_node(id: u32) -> Labels {
    Labels::new("numa_node", id)
}
