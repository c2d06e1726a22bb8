//! The ways to name a Slurm job, as `squeue` and `sacct` write them: `7`, `6_1`, `6_*`, `3.0` and `3.batch`.

use std::fmt;

use super::Workload;
use super::members::Members;
use super::shapes::{is_number, is_sluid};
use crate::error::{Error, Result, listing};
use crate::host::Host;
use crate::note::Code;

/// The steps that have a word for a number.
const NAMED_STEPS: [&str; 3] = ["batch", "extern", "interactive"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct JobName {
    /// A job's number or SLUID, or with `tasks` an array's number.
    pub id: String,
    tasks: Option<Tasks>,
    step: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Tasks {
    One(u32),
    All,
}

impl JobName {
    /// The error says what is wrong with `text`.
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let (job, step) = text.split_once('.').map_or((text, None), |(job, step)| (job, Some(step)));
        let (id, task) = job.split_once('_').map_or((job, None), |(id, task)| (id, Some(task)));
        if !(is_number(id) || (is_sluid(id) && task.is_none())) {
            return Err(
                "a job is named by its number or its SLUID, as in job:7, job:6_1, job:6_*, job:3.0 or job:3.batch",
            );
        }
        let tasks = match task {
            None => None,
            Some("*") => Some(Tasks::All),
            Some(task) => match task.parse() {
                Ok(number) if is_number(task) => Some(Tasks::One(number)),
                _ => {
                    return Err("an array's task is named by one number, as in job:6_1, and all of them as in job:6_*");
                }
            },
        };
        if step.is_some_and(|step| !is_number(step) && !NAMED_STEPS.contains(&step)) {
            return Err("a step is named by its number, or is batch, extern or interactive, as in job:3.0");
        }
        if step.is_some() && tasks == Some(Tasks::All) {
            return Err("a step belongs to one task of an array, as in job:6_1.0");
        }
        Ok(Self { id: id.to_owned(), tasks, step: step.map(str::to_owned) })
    }

    pub(super) fn is_in_array(&self) -> bool {
        self.tasks.is_some()
    }

    pub(super) fn is_whole_array(&self) -> bool {
        self.tasks == Some(Tasks::All)
    }

    pub(super) fn is_step(&self) -> bool {
        self.step.is_some()
    }

    /// Whether this is the job that is named, or whose step is.
    pub(super) fn fits(&self, job: &Workload) -> bool {
        let Some(tasks) = self.tasks else {
            let has_sluid = job.cgroup.as_ref().is_some_and(|cgroup| cgroup.as_path().ends_with(&self.id));
            return job.id == self.id || (is_sluid(&self.id) && has_sluid);
        };
        job.array().is_some_and(|(array, task)| {
            self.id.parse() == Ok(array) && (tasks == Tasks::All || tasks == Tasks::One(task))
        })
    }

    /// What is named in a job that fits: all of it, or one step. `workloads` are all those of the host.
    pub(super) fn part_of(&self, host: &Host, job: &Workload, workloads: &[Workload]) -> Result<Workload> {
        if let Some((array, task)) =
            job.array().filter(|(array, _)| self.tasks.is_none() && self.id.parse() == Ok(*array))
        {
            let all = format!("job:{array}_*");
            host.warn(
                Code::ArrayTask,
                format_args!("job:{array} is only the array's task {array}_{task}; {all} names all"),
            );
        }
        if let Some(step) = &self.step {
            return step_of(host, job, step);
        }
        let has_left = |other: &&Workload| {
            let is_outside = |cgroup| job.cgroup.as_ref().is_none_or(|own| !own.contains(cgroup));
            other.in_job.as_ref() == Some(&job.id) && other.cgroup.as_ref().is_some_and(is_outside)
        };
        for outsider in workloads.iter().filter(has_left) {
            let (outsider, job) = (outsider.target(), job.target());
            let why = "but has a cgroup outside it, so the job's figures leave it out; name it too";
            host.warn(Code::OutsideJob, format_args!("{outsider} was started in {job} {why}"));
        }
        Ok(job.clone())
    }

    /// What to try when none of `jobs` fits, if there is better advice than to list them.
    pub(super) fn advice(&self, jobs: &[&Workload]) -> Option<String> {
        let all_tasks = Self { id: self.id.clone(), tasks: Some(Tasks::All), step: None };
        if jobs.iter().any(|job| all_tasks.fits(job)) {
            return Some(format!("other tasks of that array are, and job:{all_tasks} names them all"));
        }
        (self.is_in_array() && jobs.iter().any(|job| job.job.is_none())).then(|| {
            "only root and a job's owner can see its place in an array, once it runs a task here; \
             `squeue -o '%i %A'` gives each task's own number"
                .to_owned()
        })
    }
}

/// A step as a workload of its own, whose id is `JOB.STEP`.
fn step_of(host: &Host, job: &Workload, step: &str) -> Result<Workload> {
    let (controller, cgroup) = match (&job.cgroup, &job.members) {
        (None, Some(Members::Cgroup { controller, cgroup })) => (*controller, Some(cgroup)),
        (cgroup, _) => ("perf_event", cgroup.as_ref()),
    };
    let mut running = Vec::new();
    if let (Some(tree), Some(cgroup)) = (host.hierarchy(controller)?, cgroup) {
        for (child, _) in tree.children(cgroup)? {
            let name = child.as_path().file_name().and_then(|name| name.to_str()?.strip_prefix("step_"));
            let Some(name) = name.filter(|_| !tree.is_empty(&child)) else { continue };
            let id = format!("{}.{name}", job.id);
            if name != step {
                running.push(format!("job:{id}"));
            } else if job.cgroup.is_some() {
                return Ok(Workload { id, cgroup: Some(child), ..job.clone() });
            } else {
                return Ok(Workload {
                    id,
                    members: Some(Members::Cgroup { controller, cgroup: child }),
                    ..job.clone()
                });
            }
        }
    }
    Err(Error::not_found(format!("job:{}.{step} is not running here; candidates: {}", job.id, listing(running)))
        .with_fix(format!("name one of those, or {} for all of the job's steps", job.target())))
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.id)?;
        match self.tasks {
            Some(Tasks::One(task)) => write!(f, "_{task}")?,
            Some(Tasks::All) => f.write_str("_*")?,
            None => {}
        }
        self.step.iter().try_for_each(|step| write!(f, ".{step}"))
    }
}
