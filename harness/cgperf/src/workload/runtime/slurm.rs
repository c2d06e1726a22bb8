//! Slurm's jobs, named as `squeue` and `sacct` write them: `7`, `6_1`, `6_*`, `2+1`, `3.0` and `3.batch`.

use std::sync::Arc;

use super::slurm_environment::{self as environment, Claim};
use crate::host::Host;
use crate::host::cgroup::CgroupPath;
use crate::workload::job::name::{JobName, Part};
use crate::workload::job::{self, Group, JobFacts, JobOptions, Origin, Scheduler};
use crate::workload::shapes::{CgroupName, is_number};
use crate::workload::{Kind, Workload};

/// The steps that have a word for a number.
const NAMED_STEPS: [&str; 3] = ["batch", "extern", "interactive"];

pub(super) struct Slurm;

impl Scheduler for Slurm {
    fn kind(&self) -> Kind {
        Kind::Slurm
    }

    fn options(&self) -> JobOptions {
        JobOptions { cpus: "-c", memory: "--mem", exclusive: "--exclusive" }
    }

    fn job_at(&self, cgroup: &CgroupName<'_>) -> Option<Workload> {
        let id = match cgroup.stem.strip_prefix("job_") {
            Some(number) => (is_number(number) && cgroup.above.contains("slurm")).then_some(number),
            None => (cgroup.parent.ends_with("slurmstepd.scope") && is_sluid(cgroup.stem)).then_some(cgroup.stem),
        };
        Some(Workload::new(Kind::Slurm, id?))
    }

    fn may_hold_jobs(&self, top: &str) -> bool {
        top.contains("slurm")
    }

    fn parse_name(&self, text: &str) -> Option<Result<JobName, &'static str>> {
        let (job, step) = text.split_once('.').map_or((text, None), |(job, step)| (job, Some(step)));
        let (id, suffix) = job.split_at(job.find(['_', '+']).unwrap_or(job.len()));
        if !(is_number(id) || (is_sluid(id) && suffix.is_empty())) {
            return None;
        }
        let index = |text: &str| text.parse().ok().filter(|_| is_number(text));
        let part = match suffix.split_at_checked(1) {
            None => Ok(Part::Whole),
            Some(("_", "*")) => Ok(Part::AllTasks),
            Some(("_", task)) => index(task)
                .map(Part::Task)
                .ok_or("an array's task is named by one number, as in job:6_1, and all of them as in job:6"),
            Some((_, offset)) => index(offset)
                .map(Part::Component)
                .ok_or("a heterogeneous job's component is named by its offset, as in job:2+1"),
        };
        if step.is_some_and(|step| !is_number(step) && !NAMED_STEPS.contains(&step)) {
            return Some(Err("a step is named by its number, or is batch, extern or interactive, as in job:3.0"));
        }
        Some(part.map(|part| JobName { step: step.map(str::to_owned), ..JobName::new(text, id, part) }))
    }

    fn read_task(&self, host: &Host, pid: u32, uid: Option<u32>, job: &mut Workload) -> bool {
        let mut variables = host.variables(pid, environment::is_wanted);
        let possible_array = environment::remove_inherited_array(host, pid, &mut variables);
        let known_number = job.id.parse().ok();
        let is_own = |claim: &Claim| {
            (is_sluid(&job.id) || claim.number == known_number) && !environment::is_node_script(uid, &variables)
        };
        let Some(claim) = Claim::new(known_number, &variables).filter(is_own) else { return false };
        job::keep_variables(host, pid, &variables);
        // Under `hidepid`, the step daemon's title is hidden, and a SLUID does not hold the number.
        if let Some(number) = claim.number {
            job.id = number.to_string();
        }
        (job.name, job.group, job.job) =
            (claim.name, claim.group, Some(Arc::new(JobFacts { possible_array, ..claim.facts })));
        true
    }

    fn origin_of(&self, host: &Host, pid: u32) -> Option<Origin> {
        let mut variables = host.variables(pid, |name| environment::is_wanted(name) || name == "SLURM_STEP_ID");
        let job = Claim::new(None, &variables)?.number?.to_string();
        job::keep_variables(host, pid, &variables);
        Some(Origin { job, step: variables.remove("SLURM_STEP_ID").or(Some("batch".to_owned())) })
    }

    fn job_of_daemon<'a>(&self, title: &'a str) -> Option<&'a str> {
        parse_title(title)
    }

    /// On cgroup v1, a job's cgroup is in one that is named after the owner.
    fn owner_at(&self, cgroup: &CgroupPath) -> Option<u32> {
        cgroup.as_path().parent()?.file_name()?.to_str()?.strip_prefix("uid_")?.parse().ok()
    }

    fn step_at<'a>(&self, cgroup: &'a CgroupPath) -> Option<&'a str> {
        cgroup.as_path().file_name()?.to_str()?.strip_prefix("step_")
    }

    fn is_provisional(&self, id: &str) -> bool {
        is_sluid(id)
    }

    fn alias(&self, group: Group) -> Option<String> {
        match group {
            Group::Array { array, task } => Some(format!("{array}_{task}")),
            Group::Heterogeneous { leader, offset } => Some(format!("{leader}+{}", offset?)),
        }
    }

    fn group_listing(&self) -> Option<&'static str> {
        Some("squeue -o '%i %A'")
    }
}

/// The job number in a title such as `slurmstepd: [7.batch]`.
pub(crate) fn parse_title(title: &str) -> Option<&str> {
    let step = title.strip_prefix("slurmstepd: [")?.strip_suffix(']')?;
    step.split('.').next().filter(|job| is_number(job))
}

/// Slurm's unique job name: `s` and 13 characters of Crockford's base 32.
fn is_sluid(text: &str) -> bool {
    let is_digit = |byte: u8| byte.is_ascii_digit() || (byte.is_ascii_uppercase() && !b"ILOU".contains(&byte));
    text.strip_prefix('s').is_some_and(|digits| digits.len() == 13 && digits.bytes().all(is_digit))
}
