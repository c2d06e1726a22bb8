//! What follows `job:` in a target, and the jobs that it means. Each scheduler parses its own spelling.
//!
//! As in `scancel` and `sacct`, the number of an array or of a heterogeneous job stands for all its parts.

use std::fmt;

use super::Group;
use crate::error::{Error, Result, listing};
use crate::host::Host;
use crate::note::Code;
use crate::workload::members::Members;
use crate::workload::target::Subject;
use crate::workload::{Workload, elsewhere};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct JobName {
    /// As it was written.
    pub text: String,
    /// A number, or the name of the job's cgroup.
    pub id: String,
    pub part: Part,
    pub step: Option<String>,
    /// The server that issued the number, with or without its domain.
    pub server: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    /// The job with that id, and the rest of the array or heterogeneous job that has its number.
    Whole,
    /// The same, once the job has turned out to be neither.
    PlainJob,
    Task(u32),
    AllTasks,
    Component(u32),
}

impl JobName {
    pub(in crate::workload) fn new(text: &str, id: &str, part: Part) -> Self {
        Self { text: text.to_owned(), id: id.to_owned(), part, step: None, server: None }
    }

    /// The first scheduler that accepts `text` decides. The error says what is wrong with it.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let reading = super::schedulers().filter_map(|scheduler| scheduler.parse_name(text)).min_by_key(Result::is_err);
        reading.unwrap_or(Err(
            "a job is named by its number or its SLUID, as in job:7, job:6_1, job:2+1, job:3.batch or job:8[1].server",
        ))
    }

    /// Whether it means the job that has this id or alias. It needs no running job, and so serves for saved reports.
    pub(crate) fn covers(&self, name: &str) -> bool {
        Self::parse(name).is_ok_and(|other| {
            let has_part = match (self.part, other.part) {
                (Part::Whole, _) | (Part::PlainJob, Part::Whole) | (Part::AllTasks, Part::Task(_)) => true,
                (part, other) => part == other,
            };
            let has_server = self.server.as_ref().is_none_or(|server| {
                let domain = other.server.as_ref().and_then(|whole| whole.strip_prefix(server));
                domain.is_some_and(|domain| domain.is_empty() || domain.starts_with('.'))
            });
            self.id == other.id && has_part && has_server
        })
    }

    /// Whether it may mean a job that only the job's environment shows to be meant.
    pub(in crate::workload) fn may_need_environment(&self) -> bool {
        self.part != Part::PlainJob
    }

    pub(in crate::workload) fn as_resolved_to(&self, job: &Workload) -> Self {
        let is_plain = self.part == Part::Whole && job.job.is_some() && !self.names_group_of(job);
        Self { part: if is_plain { Part::PlainJob } else { self.part }, ..self.clone() }
    }

    pub(crate) fn is_step(&self) -> bool {
        self.step.is_some()
    }

    /// Whether it names all of the array or heterogeneous job that `job` is part of.
    pub(in crate::workload) fn names_group_of(&self, job: &Workload) -> bool {
        let takes_all = self.part == Part::Whole || (self.part == Part::AllTasks && job.array().is_some());
        takes_all && self.is_number_of_group(job)
    }

    fn is_number_of_group(&self, job: &Workload) -> bool {
        job.group_number().is_some_and(|number| self.id.parse() == Ok(number))
    }

    /// Whether this is a job that is named, or whose step is.
    pub(in crate::workload) fn fits(&self, job: &Workload) -> bool {
        let names_cgroup = || job.cgroup.as_ref().is_some_and(|cgroup| cgroup.as_path().ends_with(&self.id));
        match (self.part, job.group) {
            _ if self.covers(&job.id) => true,
            _ if self.server.is_some() => false,
            (Part::Task(wanted), Some(Group::Array { task: index, .. }))
            | (Part::Component(wanted), Some(Group::Heterogeneous { offset: Some(index), .. })) => {
                index == wanted && self.is_number_of_group(job)
            }
            (Part::Whole | Part::PlainJob, _) if names_cgroup() => true,
            _ => self.names_group_of(job),
        }
    }

    /// What is named in the jobs that fit: all of each, or one step. `workloads` are all those of the host.
    pub(in crate::workload) fn parts_of(
        &self,
        host: &Host,
        jobs: &[&Workload],
        workloads: &[Workload],
    ) -> Result<Vec<Workload>> {
        for job in jobs {
            self.warn_of_hidden_parts(host, job, workloads);
        }
        if let Some(doubt) = self.doubt(workloads.iter()).filter(|_| matches!(self.part, Part::Whole | Part::AllTasks))
        {
            host.warn(Code::ArrayTask, doubt);
        }
        // A server may be called what a step is.
        let Some(step) = self.step.as_ref().filter(|_| jobs.iter().all(|job| job.id != self.text)) else {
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
            let whole = self.text.split('.').next().unwrap_or_default();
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
            (other.kind, other.uid, &other.job) == (job.kind, job.uid, &None)
                && number(other).zip(number(job)).is_some_and(|(its, own)| its > own)
                && first_pid(other).zip(first_pid(job)).is_some_and(|(its, own)| its < own)
        };
        if self.part == Part::Whole && group_listing(job).is_some() && workloads.iter().any(|other| may_be_part(&other))
        {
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

    /// Says which of `jobs` are left out although they may be tasks of the array that is named.
    fn doubt<'a>(&self, jobs: impl Iterator<Item = &'a Workload>) -> Option<String> {
        let array = self.id.parse().ok()?;
        let may_be_task = |job: &&Workload| job.job.as_ref().is_some_and(|facts| facts.possible_array == Some(array));
        let targets: Vec<String> = jobs.filter(may_be_task).map(Workload::target).collect();
        (!targets.is_empty()).then(|| {
            format!(
                "a job that was submitted from inside a task has the array's variables too, so {} will not count as \
                 part of job:{array}; name any that is by its own number",
                listing(targets)
            )
        })
    }

    /// What to try when none of `jobs` fits, if there is better advice than to list them.
    pub(in crate::workload) fn advice(&self, jobs: &[&Workload]) -> Option<String> {
        // A step that is misspelt reads as a server's name.
        let own_error = |job: &&Workload| job.kind.scheduler()?.parse_name(&self.text)?.err();
        if let Some(why) = jobs.iter().filter(|job| job.id == self.id).find_map(own_error) {
            return Some(why.to_owned());
        }
        if let Some(doubt) = self.doubt(jobs.iter().copied()) {
            return Some(doubt);
        }
        if jobs.iter().any(|job| self.is_number_of_group(job)) {
            return Some(format!("other parts of that job are, and job:{} names them all", self.id));
        }
        let command = jobs.iter().find_map(|job| group_listing(job)).filter(|_| self.part != Part::Whole)?;
        Some(format!(
            "only root and a job's owner can see its place in an array or a heterogeneous job, once it runs a task \
             here; `{command}` gives each part's own number"
        ))
    }
}

/// If a job's group cannot be seen: the command that shows it.
fn group_listing(job: &Workload) -> Option<&'static str> {
    job.kind.scheduler()?.group_listing().filter(|_| job.job.is_none())
}

fn warn_of_containers_outside(host: &Host, job: &Workload, workloads: &[Workload]) {
    for container in workloads.iter().filter(|other| elsewhere::has_left(other, job)) {
        let (container, job) = (container.target(), job.target());
        let why = "but has a cgroup outside it; name it too";
        host.warn(Code::OutsideJob, format_args!("{container} was started in {job} {why}"));
    }
}

/// A job's running steps as workloads of their own, whose ids are `JOB.STEP`.
fn steps_of(host: &Host, job: &Workload) -> Result<Vec<Workload>> {
    let home = Subject::from(job.clone()).members().and_then(|members| members.home(host));
    let Some(((tree, cgroup), scheduler)) = home.zip(job.kind.scheduler()) else { return Ok(Vec::new()) };
    let mut steps = Vec::new();
    for (child, _) in tree.children(&cgroup)? {
        let Some(name) = scheduler.step_at(&child).filter(|_| !tree.is_empty(&child)) else { continue };
        let mut step = Workload { id: format!("{}.{name}", job.id), is_step: true, ..job.clone() };
        if job.cgroup.is_some() {
            step.cgroup = Some(child);
        } else {
            step.members = Some(Members::Cgroup { controller: tree.controller, cgroup: child });
        }
        steps.push(step);
    }
    Ok(steps)
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
