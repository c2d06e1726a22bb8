//! The jobs of OpenPBS's `pbs_cgroups` hook, named as `qstat` writes them: `7.server`, `8[1].server` and `8[].server`.
//!
//! A job's cgroup has its whole id, so a subjob's place in its array needs no environment.

use std::sync::Arc;

use crate::host::Host;
use crate::workload::job::name::{JobName, Part};
use crate::workload::job::{self, Group, JobOptions, Origin, Scheduler};
use crate::workload::shapes::{CgroupName, is_number};
use crate::workload::{Kind, Workload};

/// All that is read from a task's environment, and all of it that a capture keeps.
const VARIABLES: [&str; 2] = ["PBS_JOBID", "PBS_JOBNAME"];

pub(super) struct Pbs;

impl Scheduler for Pbs {
    fn kind(&self) -> Kind {
        Kind::Pbs
    }

    fn options(&self) -> JobOptions {
        JobOptions { cpus: "ncpus=", memory: "mem=", exclusive: "-l place=excl" }
    }

    /// `PREFIX.service/jobid/ID`, or from older hooks `pbspro.slice/pbspro-ESCAPED_ID.slice` and `pbspro/ID`.
    fn job_at(&self, &CgroupName { above, parent, stem }: &CgroupName<'_>) -> Option<Workload> {
        let id = if let Some(unit) = stem.strip_suffix(".slice").filter(|_| parent.contains("pbs")) {
            let escaped = unit.strip_prefix(parent.trim_end_matches(".slice"))?.strip_prefix('-')?;
            escaped.replace(r"\x5b", "[").replace(r"\x5d", "]").replace(r"\x2d", "-")
        } else {
            (above.ends_with(".service/jobid") || parent == "pbspro").then(|| stem.to_owned())?
        };
        // The hook adds `.orphan` to the name of a cgroup whose job is over.
        let name = self.parse_name(&id)?.ok().filter(|_| !id.ends_with(".orphan"))?;
        let group = match name.part {
            Part::Whole => None,
            Part::Task(task) => Some(Group::Array { array: name.id.parse().ok()?, task }),
            _ => return None,
        };
        Some(Workload { group, ..Workload::new(Kind::Pbs, id) })
    }

    fn may_hold_jobs(&self, top: &str) -> bool {
        top.contains("pbs") || top.ends_with(".service")
    }

    fn parse_name(&self, text: &str) -> Option<Result<JobName, &'static str>> {
        let (job, server) = text.split_once('.').map_or((text, None), |(job, server)| (job, Some(server)));
        let (number, brackets) = job.split_at(job.find('[').unwrap_or(job.len()));
        if !is_number(number) {
            return None;
        }
        let part = match brackets.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            None => brackets.is_empty().then_some(Part::Whole),
            Some("") => Some(Part::AllTasks),
            Some(index) => index.parse().ok().filter(|_| is_number(index)).map(Part::Task),
        };
        Some(match part {
            None => Err("a subjob is named by one index, as in job:8[1], and all of them as in job:8"),
            Some(_) if !server.is_none_or(is_host_name) => Err("a job's server is a host name, as in job:7.server"),
            Some(part) => Ok(JobName { server: server.map(str::to_owned), ..JobName::new(text, number, part) }),
        })
    }

    fn read_task(&self, host: &Host, pid: u32, _: Option<u32>, job: &mut Workload) -> bool {
        let mut variables = host.variables(pid, |name| VARIABLES.contains(&name));
        if variables.get("PBS_JOBID") != Some(&job.id) {
            return false;
        }
        job::keep_variables(host, pid, &variables);
        (job.name, job.job) = (variables.remove("PBS_JOBNAME"), Some(Arc::default()));
        true
    }

    fn origin_of(&self, host: &Host, pid: u32) -> Option<Origin> {
        let variables = host.variables(pid, |name| VARIABLES.contains(&name));
        let job = variables.get("PBS_JOBID").filter(|id| matches!(self.parse_name(id), Some(Ok(_))))?.clone();
        job::keep_variables(host, pid, &variables);
        Some(Origin { job, step: None })
    }
}

fn is_host_name(text: &str) -> bool {
    let is_label =
        |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    text.split('.').all(is_label) && text.contains(|c: char| c.is_ascii_alphabetic())
}
