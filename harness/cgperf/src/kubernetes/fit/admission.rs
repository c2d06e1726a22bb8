//! Whether kubelet would admit a pod, and to which NUMA nodes it would pin it.
//!
//! Its CPU and memory managers each say on which sets of nodes a request has room. A set is *preferred* if no smaller
//! one could ever hold the request. The topology policy then decides how much agreement it demands of the two.

use std::collections::{BTreeMap, BTreeSet};

use crate::kubernetes::kubelet::{Alignment, Policy, Scope, View, Zone};
use crate::kubernetes::pod::{Container, Pod, Role};
use crate::kubernetes::resource::{Amounts, ONE_CPU, Resource};

/// kubelet weighs every set of nodes, and by default refuses to do so for more than 8.
pub(super) const MAX_NODES: usize = 12;

/// Places in [`View::zones`].
type Nodes = BTreeSet<usize>;

/// Where the pod's pinned resources would be. CPUs that need no alignment are left out.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Placement {
    /// The most that it holds on each node at one time, by the node's id.
    pub by_node: BTreeMap<u32, Amounts>,
    /// Some memory may come from any of several nodes.
    pub spans_nodes: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Rejection {
    /// `None` if the pod was judged as a whole.
    pub container: Option<String>,
    pub wanted: Amounts,
    /// As they stood after the pod's earlier containers.
    pub zones: Vec<Zone>,
}

/// What a container would have pinned: whole CPUs only, and nothing unless its pod is Guaranteed.
pub(super) fn pinned_part(view: &View, pod: &Pod, container: &Container) -> Amounts {
    container.requests.only(|resource, amount| {
        pod.is_guaranteed && view.pins(resource) && amount > 0 && (*resource != Resource::Cpu || amount % ONE_CPU == 0)
    })
}

pub(super) fn admit(view: &View, policy: Policy, pod: &Pod) -> Result<Placement, Rejection> {
    let pinned = |container: &Container| pinned_part(view, pod, container);
    let steps: Vec<(Option<&Container>, Amounts)> = match (policy.scope, policy.alignment) {
        (Scope::Container, _) | (_, Alignment::None) => {
            pod.containers.iter().map(|it| (Some(it), pinned(it))).collect()
        }
        (Scope::Pod, _) => vec![(None, pod.peak(pinned))],
    };
    let mut machine = Machine { zones: view.zones.clone(), reusable_cpus: vec![0; view.zones.len()] };
    let mut placement = Placement::default();
    let mut held: BTreeMap<u32, Amounts> = BTreeMap::new();
    for (container, wanted) in steps.into_iter().filter(|(_, wanted)| !wanted.0.is_empty()) {
        let Some(Choice { nodes, aligns_cpus }) = machine.choose(policy.alignment, &wanted) else {
            let container = container.map(|container| container.name.clone()).filter(|name| !name.is_empty());
            return Err(Rejection { container, wanted, zones: machine.zones });
        };
        placement.spans_nodes |= nodes.len() > 1;
        let role = container.map_or(Role::Lasting, |container| container.role);
        for (id, taken) in machine.take(&nodes, &wanted, role) {
            let mut meanwhile = held.get(&id).cloned().unwrap_or_default();
            meanwhile.add_all(&taken.only(|resource, _| aligns_cpus || resource.is_memory()));
            placement.by_node.entry(id).or_default().raise_to(&meanwhile);
            if role == Role::Lasting {
                held.insert(id, meanwhile);
            }
        }
    }
    placement.by_node.retain(|_, amounts| !amounts.0.is_empty());
    Ok(placement)
}

struct Choice {
    nodes: Nodes,
    aligns_cpus: bool,
}

struct Machine {
    zones: Vec<Zone>,
    /// The CPUs of the pod's init containers, by node. Its later containers must be placed where these are.
    reusable_cpus: Vec<u64>,
}

impl Machine {
    /// In kubelet's order of preference: the smallest first, and among those the lowest.
    fn sets(&self) -> Vec<Nodes> {
        let mut masks: Vec<u32> = (1..1 << self.zones.len()).collect();
        masks.sort_by_key(|&mask| (mask.count_ones(), mask));
        masks.into_iter().map(|mask| (0..self.zones.len()).filter(|place| mask >> place & 1 == 1).collect()).collect()
    }

    fn holds(&self, nodes: &Nodes, wanted: &Amounts, supply: impl Fn(&Zone, &Resource) -> u64) -> bool {
        let total =
            |resource| nodes.iter().map(|&place| supply(&self.zones[place], resource)).fold(0, u64::saturating_add);
        wanted.iter().all(|(resource, amount)| total(resource) >= amount)
    }

    fn choose(&self, alignment: Alignment, wanted: &Amounts) -> Option<Choice> {
        let (cpus, memory) = (wanted.only(|it, _| !it.is_memory()), wanted.only(|it, _| it.is_memory()));
        let sets = self.sets();
        let has_cpus = |nodes: &Nodes| {
            let has_all_reusable =
                (0..self.zones.len()).all(|place| self.reusable_cpus[place] == 0 || nodes.contains(&place));
            has_all_reusable && self.holds(nodes, &cpus, Zone::available)
        };
        let has_memory = |nodes: &Nodes| {
            let keeps_groups =
                nodes.iter().all(|&place| self.zones[place].group.as_ref().is_none_or(|group| group == nodes));
            keeps_groups && self.holds(nodes, &memory, Zone::available)
        };
        let fewest = |amounts, supply: fn(&Zone, &Resource) -> u64| {
            sets.iter().find(|nodes| self.holds(nodes, amounts, supply)).map(Nodes::len)
        };
        let fewest_for_cpus = fewest(&cpus, |zone, _| zone.all_cpus);
        let fewest_for_memory = fewest(&memory, |zone, resource| zone.allocatable.get(resource));
        let preferred = sets.iter().find(|nodes| {
            (cpus.0.is_empty() || (Some(nodes.len()) == fewest_for_cpus && has_cpus(nodes)))
                && (memory.0.is_empty() || (Some(nodes.len()) == fewest_for_memory && has_memory(nodes)))
        });
        let aligned = preferred.map(|nodes| Choice { nodes: nodes.clone(), aligns_cpus: true });
        let anywhere = || {
            let nodes = sets.iter().find(|nodes| memory.0.is_empty() || has_memory(nodes))?;
            self.holds(sets.last()?, &cpus, Zone::available)
                .then(|| Choice { nodes: nodes.clone(), aligns_cpus: false })
        };
        match alignment {
            Alignment::SingleNumaNode => aligned.filter(|choice| choice.nodes.len() == 1),
            Alignment::Restricted => aligned,
            Alignment::BestEffort => aligned.or_else(anywhere),
            Alignment::None => anywhere(),
        }
    }

    /// Takes `wanted` from `nodes`, lowest first, and CPUs from the others if need be. Returns each node's part, by id.
    fn take(&mut self, nodes: &Nodes, wanted: &Amounts, role: Role) -> BTreeMap<u32, Amounts> {
        let mut parts: BTreeMap<u32, Amounts> = BTreeMap::new();
        let others = (0..self.zones.len()).filter(|place| !nodes.contains(place));
        let order: Vec<usize> = nodes.iter().copied().chain(others).collect();
        for (resource, mut left) in wanted.iter() {
            for &place in &order {
                let (zone, reusable) = (&mut self.zones[place], &mut self.reusable_cpus[place]);
                if resource.is_memory() && nodes.contains(&place) {
                    zone.group = Some(nodes.clone());
                }
                let taken = left.min(zone.available(resource));
                if taken == 0 {
                    continue;
                }
                left -= taken;
                parts.entry(zone.id).or_default().add(resource, taken);
                if *resource == Resource::Cpu {
                    *reusable = if role == Role::Init { taken.max(*reusable) } else { reusable.saturating_sub(taken) };
                }
                if role == Role::Lasting {
                    zone.pinned.add(resource, taken);
                }
            }
        }
        parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amounts(list: &str) -> Amounts {
        Pod::from_list(list).unwrap().requests()
    }

    /// Two nodes of two CPUs, one of which is reserved. `pinned` is each node's.
    fn view(pinned: [&str; 2]) -> View {
        let allocatable = ["cpu=1,memory=1Gi,hugepages-2Mi=16Mi", "cpu=2,memory=1Gi,hugepages-2Mi=48Mi"];
        let zone = |place: usize| Zone {
            id: place as u32,
            all_cpus: 2 * ONE_CPU,
            allocatable: amounts(allocatable[place]),
            pinned: amounts(pinned[place]),
            group: (!pinned[place].is_empty()).then(|| [place].into()),
        };
        View { zones: vec![zone(0), zone(1)], pins_cpus: true, pins_memory: true }
    }

    fn nodes(view: &View, alignment: Alignment, scope: Scope, pod: &Pod) -> Option<Vec<u32>> {
        admit(view, Policy { alignment, scope }, pod).ok().map(|placement| placement.by_node.into_keys().collect())
    }

    #[test]
    fn each_policy_demands_its_own_agreement() {
        let (both, one) = (Some(&[0, 1][..]), Some(&[1][..]));
        // For single-numa-node, restricted, best-effort and none.
        for (pinned, wanted, expected) in [
            (["", ""], "cpu=1,hugepages-2Mi=24Mi", [one; 4]),
            (["", ""], "hugepages-2Mi=56Mi", [None, both, both, both]),
            // The CPU needs one node and the pages two.
            (["", ""], "cpu=1,hugepages-2Mi=56Mi", [None, None, both, both]),
            // The free CPU and the free pages are on different nodes.
            (["", "cpu=2,memory=1Mi"], "cpu=1,hugepages-2Mi=24Mi", [None, None, one, one]),
            // A node that holds one pod's memory alone cannot be part of another's span.
            (["", "hugepages-2Mi=32Mi"], "hugepages-2Mi=24Mi", [None; 4]),
            (["cpu=1", "cpu=2"], "cpu=1", [None; 4]),
            (["cpu=1", "cpu=2"], "cpu=1500m,hugepages-2Mi=24Mi", [one; 4]),
        ] {
            let pod = Pod::from_list(wanted).unwrap();
            let policies = [Alignment::SingleNumaNode, Alignment::Restricted, Alignment::BestEffort, Alignment::None];
            let found = policies.map(|alignment| nodes(&view(pinned), alignment, Scope::Container, &pod));
            assert_eq!(found.each_ref().map(Option::as_deref), expected, "{wanted} beside {pinned:?}");
        }
    }

    #[test]
    fn containers_are_placed_one_by_one_unless_the_scope_is_the_pod() {
        let container = |name, pages| {
            format!("{{name: {name}, resources: {{limits: {{cpu: 1, memory: 1Mi, hugepages-2Mi: {pages}}}}}}}")
        };
        let pod = |spec: String| Pod::from_spec(&serde_saphyr::from_str(&format!("{{{spec}}}")).unwrap()).unwrap();
        let place = |scope, pod: &Pod| nodes(&view(["", ""]), Alignment::SingleNumaNode, scope, pod);
        let (small, large) = (container("a", "16Mi"), container("b", "40Mi"));

        let side_by_side = pod(format!("containers: [{small}, {large}]"));
        assert_eq!(
            (place(Scope::Container, &side_by_side), place(Scope::Pod, &side_by_side)),
            (Some(vec![0, 1]), None)
        );
        // The init container's CPU ties the next container to node 0.
        let in_turn = pod(format!("initContainers: [{small}], containers: [{large}]"));
        assert_eq!((place(Scope::Container, &in_turn), place(Scope::Pod, &in_turn)), (None, Some(vec![1])));
    }
}
