//! The ways to name a Slurm job, as `squeue` and `sacct` write them: `7`, `6_1`, `6_*`, `2+1`, `3.0` and `3.batch`.
//!
//! As in `scancel` and `sacct`, the number of an array or of a heterogeneous job stands for all its parts.

use std::fmt;

use super::members::Members;
use super::runtime::job_facts::Group;
use super::runtime::slurm;
use super::shapes::{is_number, is_sluid};
use super::target::Subject;
use super::{Kind, Workload};
use crate::error::{Error, Result, listing};
use crate::host::Host;
use crate::note::Code;

/// The steps that have a word for a number.
const NAMED_STEPS: [&str; 3] = ["batch", "extern", "interactive"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct JobName {
    /// A number or a SLUID.
    id: String,
    part: Part,
    step: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Part {
    /// The job with that id, and the rest of the array or heterogeneous job that has its number.
    Whole,
    /// The same, once the job has turned out to be neither.
    PlainJob,
    Task(u32),
    AllTasks,
    Component(u32),
}

impl JobName {
    /// The error says what is wrong with `text`.
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let (job, step) = text.split_once('.').map_or((text, None), |(job, step)| (job, Some(step)));
        let (id, suffix) = job.split_at(job.find(['_', '+']).unwrap_or(job.len()));
        if !(is_number(id) || (is_sluid(id) && suffix.is_empty())) {
            return Err("a job is named by its number or its SLUID, as in job:7, job:6_1, job:2+1 or job:3.batch");
        }
        let index = |text: &str| text.parse().ok().filter(|_| is_number(text));
        let part = match suffix.split_at_checked(1) {
            None => Part::Whole,
            Some(("_", "*")) => Part::AllTasks,
            Some(("_", task)) => Part::Task(
                index(task)
                    .ok_or("an array's task is named by one number, as in job:6_1, and all of them as in job:6")?,
            ),
            Some((_, offset)) => Part::Component(
                index(offset).ok_or("a heterogeneous job's component is named by its offset, as in job:2+1")?,
            ),
        };
        if step.is_some_and(|step| !is_number(step) && !NAMED_STEPS.contains(&step)) {
            return Err("a step is named by its number, or is batch, extern or interactive, as in job:3.0");
        }
        Ok(Self { id: id.to_owned(), part, step: step.map(str::to_owned) })
    }

    /// Whether it may mean a job that only the job's environment shows to be meant.
    pub(super) fn may_need_environment(&self) -> bool {
        self.part != Part::PlainJob
    }

    pub(super) fn as_resolved_to(&self, job: &Workload) -> Self {
        let is_plain = self.part == Part::Whole && job.job.is_some() && !self.names_group_of(job);
        Self { part: if is_plain { Part::PlainJob } else { self.part }, ..self.clone() }
    }

    pub(super) fn is_step(&self) -> bool {
        self.step.is_some()
    }

    /// Whether it names all of the array or heterogeneous job that `job` is part of.
    pub(super) fn names_group_of(&self, job: &Workload) -> bool {
        let takes_all = self.part == Part::Whole || (self.part == Part::AllTasks && job.array().is_some());
        takes_all && self.is_number_of_group(job)
    }

    fn is_number_of_group(&self, job: &Workload) -> bool {
        job.group_number().is_some_and(|number| self.id.parse() == Ok(number))
    }

    /// Whether this is a job that is named, or whose step is.
    pub(super) fn fits(&self, job: &Workload) -> bool {
        let has_sluid = || job.cgroup.as_ref().is_some_and(|cgroup| cgroup.as_path().ends_with(&self.id));
        match (self.part, job.job.as_ref().and_then(|facts| facts.group)) {
            (Part::Task(wanted), Some(Group::Array { task: index, .. }))
            | (Part::Component(wanted), Some(Group::Heterogeneous { offset: Some(index), .. })) => {
                index == wanted && self.is_number_of_group(job)
            }
            (Part::Whole | Part::PlainJob, _) if job.id == self.id || (is_sluid(&self.id) && has_sluid()) => true,
            _ => self.names_group_of(job),
        }
    }

    /// What is named in the jobs that fit: all of each, or one step. `workloads` are all those of the host.
    pub(super) fn parts_of(&self, host: &Host, jobs: &[&Workload], workloads: &[Workload]) -> Result<Vec<Workload>> {
        for job in jobs {
            self.warn_of_hidden_parts(host, job, workloads);
        }
        let Some(step) = &self.step else {
            jobs.iter().for_each(|job| warn_of_containers_outside(host, job, workloads));
            return Ok(jobs.iter().copied().cloned().collect());
        };
        let mut running = Vec::new();
        for job in jobs {
            running.extend(steps_of(host, job)?);
        }
        let (named, others): (Vec<_>, Vec<_>) =
            running.into_iter().partition(|other| other.id.split_once('.').is_some_and(|(_, name)| name == step));
        if named.is_empty() {
            let whole = Self { step: None, ..self.clone() };
            let candidates = listing(others.iter().map(Workload::target));
            return Err(Error::not_found(format!("job:{self} is not running here; candidates: {candidates}"))
                .with_fix(format!("name one of those, or job:{whole} for all of the job's steps")));
        }
        Ok(named)
    }

    /// Another user's jobs do not show which array they are in. But the task with the array's number starts last, so
    /// the owner's jobs that have higher numbers and older processes are a sign of one.
    fn warn_of_hidden_parts(&self, host: &Host, job: &Workload, workloads: &[Workload]) {
        let number = |job: &Workload| job.id.parse::<u32>().ok();
        let first_pid = |job: &Workload| Subject::from(job.clone()).members()?.pids(host).ok()??.first().copied();
        let may_be_part = |other: &&Workload| {
            (other.kind, other.uid, &other.job) == (Kind::Slurm, job.uid, &None)
                && number(other).zip(number(job)).is_some_and(|(its, own)| its > own)
                && first_pid(other).zip(first_pid(job)).is_some_and(|(its, own)| its < own)
        };
        if self.part == Part::Whole && job.job.is_none() && workloads.iter().any(|other| may_be_part(&other)) {
            let others = listing(workloads.iter().filter(may_be_part).map(Workload::target));
            host.warn(
                Code::ArrayTask,
                format_args!(
                    "if job:{} is an array, its other tasks are left out, since only root and the owner can tell \
                     which they are; they may be among {others}",
                    self.id
                ),
            );
        }
    }

    /// What to try when none of `jobs` fits, if there is better advice than to list them.
    pub(super) fn advice(&self, jobs: &[&Workload]) -> Option<String> {
        if jobs.iter().any(|job| self.is_number_of_group(job)) {
            return Some(format!("other parts of that job are, and job:{} names them all", self.id));
        }
        (self.part != Part::Whole && jobs.iter().any(|job| job.job.is_none())).then(|| {
            "only root and a job's owner can see its place in an array or a heterogeneous job, once it runs a task \
             here; `squeue -o '%i %A'` gives each part's own number"
                .to_owned()
        })
    }
}

/// The target that names this job or step and no other. One part has the number of its whole array or heterogeneous
/// job, and so goes by its alias.
pub(super) fn target(job: &Workload) -> String {
    let (number, step) = job.id.split_at(job.id.find('.').unwrap_or(job.id.len()));
    match job.job_alias().filter(|_| job.group_number() == number.parse().ok()) {
        Some(alias) => format!("job:{alias}{step}"),
        None => format!("job:{}", job.id),
    }
}

fn warn_of_containers_outside(host: &Host, job: &Workload, workloads: &[Workload]) {
    for container in workloads.iter().filter(|other| super::elsewhere::has_left(other, job)) {
        let (container, job) = (container.target(), job.target());
        let why = "but has a cgroup outside it; name it too";
        host.warn(Code::OutsideJob, format_args!("{container} was started in {job} {why}"));
    }
}

/// A job's running steps as workloads of their own, whose ids are `JOB.STEP`.
fn steps_of(host: &Host, job: &Workload) -> Result<Vec<Workload>> {
    let (controller, cgroup) = match (&job.cgroup, &job.members) {
        (None, Some(Members::Cgroup { controller, cgroup })) => (*controller, Some(cgroup)),
        (cgroup, _) => ("perf_event", cgroup.as_ref()),
    };
    let (Some(tree), Some(cgroup)) = (host.hierarchy(controller)?, cgroup) else { return Ok(Vec::new()) };
    let mut steps = Vec::new();
    for (child, _) in tree.children(cgroup)? {
        let Some(name) = slurm::step_name(&child).filter(|_| !tree.is_empty(&child)) else { continue };
        let mut step = Workload { id: format!("{}.{name}", job.id), ..job.clone() };
        if job.cgroup.is_some() {
            step.cgroup = Some(child);
        } else {
            step.members = Some(Members::Cgroup { controller, cgroup: child });
        }
        steps.push(step);
    }
    Ok(steps)
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.id)?;
        match self.part {
            Part::Task(task) => write!(f, "_{task}")?,
            Part::AllTasks => f.write_str("_*")?,
            Part::Component(offset) => write!(f, "+{offset}")?,
            Part::Whole | Part::PlainJob => {}
        }
        self.step.iter().try_for_each(|step| write!(f, ".{step}"))
    }
}
