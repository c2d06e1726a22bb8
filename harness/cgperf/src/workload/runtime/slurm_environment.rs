//! What the environment of a Slurm task says about its job.

use super::hostlist;
use crate::workload::job::{Group, JobFacts, Variables};

/// All that is read from a task's environment, and all of it that a capture keeps.
const VARIABLES: [&str; 11] = [
    "SLURM_ARRAY_JOB_ID",
    "SLURM_ARRAY_TASK_ID",
    "SLURM_CLUSTER_NAME",
    "SLURM_CPUS_ON_NODE",
    "SLURM_JOB_ID",
    "SLURM_JOB_NAME",
    "SLURM_JOB_NODELIST",
    "SLURM_JOB_NUM_NODES",
    "SLURM_RESTART_COUNT",
    "SLURM_SCRIPT_CONTEXT",
    "SLURMD_NODENAME",
];

/// A heterogeneous job has some of them once more for each component, with this and the component's offset appended.
const COMPONENT: &str = "_HET_GROUP_";

/// The job that an environment belongs to, by its own account.
pub(super) struct Claim {
    /// Its own number, also where it is part of a group.
    pub number: Option<u32>,
    pub name: Option<String>,
    pub group: Option<Group>,
    pub facts: JobFacts,
}

pub(super) fn is_wanted(name: &str) -> bool {
    VARIABLES.contains(&name.split_once(COMPONENT).map_or(name, |(stem, _)| stem))
}

/// Whether it is the node's prolog or epilog. The other contexts stay in the environment of ordinary tasks: that of a
/// TaskProlog or SrunProlog, and that of an epilog which has submitted the job.
pub(super) fn is_node_script(uid: Option<u32>, variables: &Variables) -> bool {
    uid.is_none_or(|uid| uid == 0)
        && variables.get("SLURM_SCRIPT_CONTEXT").is_some_and(|context| context.ends_with("_slurmd"))
}

impl Claim {
    pub(super) fn new(known_number: Option<u32>, variables: &Variables) -> Option<Self> {
        let text = |name: &str| variables.get(name).cloned();
        let number = |name: &str| variables.get(name)?.parse::<u32>().ok();
        let job_id = number("SLURM_JOB_ID")?;
        let array = number("SLURM_ARRAY_JOB_ID").zip(number("SLURM_ARRAY_TASK_ID"));
        let name = text("SLURM_JOB_NAME");
        let facts = JobFacts {
            cpus: number("SLURM_CPUS_ON_NODE"),
            nodes: text("SLURM_JOB_NODELIST"),
            node_count: number("SLURM_JOB_NUM_NODES"),
            node: text("SLURMD_NODENAME"),
            restarts: number("SLURM_RESTART_COUNT").unwrap_or(0),
            cluster: text("SLURM_CLUSTER_NAME"),
        };
        // A job that is submitted from a heterogeneous one inherits its components, but is none of them.
        let components: Vec<u32> =
            (0..).map_while(|offset| number(&format!("SLURM_JOB_ID{COMPONENT}{offset}"))).collect();
        if !components.contains(&job_id) {
            let group = array.map(|(array, task)| Group::Array { array, task });
            return Some(Self { number: Some(job_id), name, group, facts });
        }

        // In every component, the variables without an offset are the leader's or the whole step's.
        let of_component = |name: &str, offset: usize| text(&format!("{name}{COMPONENT}{offset}"));
        let nodes_of = |offset: usize| hostlist::expand(&of_component("SLURM_JOB_NODELIST", offset)?);
        let is_candidate = |&offset: &usize| match known_number {
            Some(number) => components[offset] == number,
            None => nodes_of(offset).zip(facts.node.as_ref()).is_none_or(|(nodes, node)| nodes.contains(node)),
        };
        let candidates: Vec<usize> = (0..components.len()).filter(is_candidate).collect();
        let offset = if let [only] = candidates[..] { Some(only) } else { None };
        Some(Self {
            number: offset.map(|offset| components[offset]),
            name: offset.and_then(|offset| of_component("SLURM_JOB_NAME", offset)).or(name),
            group: Some(Group::Heterogeneous { leader: components[0], offset: offset.map(|offset| offset as u32) }),
            facts: JobFacts {
                nodes: offset.and_then(|offset| of_component("SLURM_JOB_NODELIST", offset)),
                node_count: offset.and_then(nodes_of).map(|nodes| nodes.len() as u32),
                ..facts
            },
        })
    }
}
