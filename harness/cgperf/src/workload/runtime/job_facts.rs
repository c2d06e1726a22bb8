//! What the environment of a Slurm task says about its job.

use std::collections::BTreeMap;

use super::hostlist;
use crate::workload::shapes::is_sluid;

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

pub(super) type Variables = BTreeMap<String, String>;

/// What is known about a job once it has a task.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct JobFacts {
    /// Its own number, also where it is part of a group.
    pub number: Option<u32>,
    pub name: Option<String>,
    pub group: Option<Group>,
    /// How many CPUs it was given on this node. Where only a step was seen, that step's.
    pub cpus: Option<u32>,
    /// Its nodes as Slurm writes them, such as `node[1-4,7]`.
    pub nodes: Option<String>,
    pub node_count: Option<u32>,
    /// Slurm's name for this node, which need not be the host name.
    pub node: Option<String>,
    /// How often it has been requeued.
    pub restarts: u32,
    pub cluster: Option<String>,
}

/// A job's place among others that were submitted as one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Group {
    Array {
        array: u32,
        task: u32,
    },
    /// The offset is unknown if the job's number is, and several components have this node.
    Heterogeneous {
        leader: u32,
        offset: Option<u32>,
    },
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

impl JobFacts {
    /// `None` unless the variables are those of the job with this id. Any job's may be those of a SLUID.
    pub(super) fn parse(id: &str, variables: &Variables) -> Option<Self> {
        if is_sluid(id) {
            return Self::of_any_job(variables);
        }
        let number = id.parse().ok()?;
        Self::new(Some(number), variables).filter(|facts| facts.number == Some(number))
    }

    pub(super) fn of_any_job(variables: &Variables) -> Option<Self> {
        Self::new(None, variables)
    }

    fn new(known_number: Option<u32>, variables: &Variables) -> Option<Self> {
        let text = |name: &str| variables.get(name).cloned();
        let number = |name: &str| variables.get(name)?.parse::<u32>().ok();
        let job_id = number("SLURM_JOB_ID")?;
        let array = number("SLURM_ARRAY_JOB_ID").zip(number("SLURM_ARRAY_TASK_ID"));
        let plain = Self {
            number: Some(job_id),
            name: text("SLURM_JOB_NAME"),
            group: array.map(|(array, task)| Group::Array { array, task }),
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
            return Some(plain);
        }

        // In every component, the variables without an offset are the leader's or the whole step's.
        let of_component = |name: &str, offset: usize| text(&format!("{name}{COMPONENT}{offset}"));
        let nodes_of = |offset: usize| hostlist::expand(&of_component("SLURM_JOB_NODELIST", offset)?);
        let is_candidate = |&offset: &usize| match known_number {
            Some(number) => components[offset] == number,
            None => nodes_of(offset).zip(plain.node.as_ref()).is_none_or(|(nodes, node)| nodes.contains(node)),
        };
        let candidates: Vec<usize> = (0..components.len()).filter(is_candidate).collect();
        let offset = if let [only] = candidates[..] { Some(only) } else { None };
        Some(Self {
            number: offset.map(|offset| components[offset]),
            name: offset.and_then(|offset| of_component("SLURM_JOB_NAME", offset)).or(plain.name.clone()),
            group: Some(Group::Heterogeneous { leader: components[0], offset: offset.map(|offset| offset as u32) }),
            nodes: offset.and_then(|offset| of_component("SLURM_JOB_NODELIST", offset)),
            node_count: offset.and_then(nodes_of).map(|nodes| nodes.len() as u32),
            ..plain
        })
    }
}
