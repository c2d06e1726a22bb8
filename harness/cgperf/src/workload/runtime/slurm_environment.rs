//! What the environment of a Slurm task says about its job.

use super::hostlist;
use crate::host::{Host, process};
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

const ARRAY_VARIABLES: [&str; 2] = ["SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"];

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

/// Removes the array's variables if the job may only have inherited them, and returns that array's number.
///
/// A job gets the environment of whoever submits it, and Slurm neither clears nor marks these two. So their values
/// cannot tell a task of an array from a job that a task has submitted, but how they got there often can.
pub(super) fn remove_inherited_array(host: &Host, pid: u32, variables: &mut Variables) -> Option<u32> {
    let [array, task] = ARRAY_VARIABLES.map(|name| variables.get(name));
    let (array, task, own) = (array?, task?, variables.get("SLURM_JOB_ID")?);
    let output = host.link_target(&process::file(pid, "fd"), "1").unwrap_or_default();
    let output = String::from_utf8_lossy(&output);
    let output = output.rsplit('/').next().unwrap_or_default();
    // Slurm fills in an output file's `%A` and `%a` from its own record of the job. `%3a` pads with zeros.
    let in_output = |number: &str| {
        output.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<u32>).any(|it| Ok(it) == number.parse())
    };
    if array == own || (in_output(array) && in_output(task)) {
        return None;
    }
    let may_be_inherited = if host.arguments(pid).iter().any(|argument| argument.ends_with("/slurm_script")) {
        // Slurm appends them side by side, but overwrites them in place if they were submitted. A shell scatters them.
        !host.variable_names(pid).windows(2).any(|pair| pair == ARRAY_VARIABLES)
    } else {
        // The default name for a job that is in no array.
        output == format!("slurm-{own}.out")
    };
    let array = array.parse().ok().filter(|_| may_be_inherited)?;
    variables.retain(|name, _| !ARRAY_VARIABLES.contains(&name.as_str()));
    Some(array)
}

impl Claim {
    pub(super) fn new(known_number: Option<u32>, variables: &Variables) -> Option<Self> {
        let text = |name: &str| variables.get(name).cloned();
        let number = |name: &str| variables.get(name)?.parse::<u32>().ok();
        let job_id = number("SLURM_JOB_ID")?;
        let [array, task] = ARRAY_VARIABLES.map(number);
        let name = text("SLURM_JOB_NAME");
        let facts = JobFacts {
            cpus: number("SLURM_CPUS_ON_NODE"),
            nodes: text("SLURM_JOB_NODELIST"),
            node_count: number("SLURM_JOB_NUM_NODES"),
            node: text("SLURMD_NODENAME"),
            restarts: number("SLURM_RESTART_COUNT").unwrap_or(0),
            cluster: text("SLURM_CLUSTER_NAME"),
            possible_array: None,
        };
        // A job that is submitted from a heterogeneous one inherits its components, but is none of them. If it has
        // fewer components of its own, the rest remain, and their numbers are older.
        let mut components: Vec<u32> =
            (0..).map_while(|offset| number(&format!("SLURM_JOB_ID{COMPONENT}{offset}"))).collect();
        if let Some(last) = components.windows(2).position(|pair| pair[1] < pair[0]) {
            components.truncate(last + 1);
        }
        if !components.contains(&job_id) {
            let group = array.zip(task).map(|(array, task)| Group::Array { array, task });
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
