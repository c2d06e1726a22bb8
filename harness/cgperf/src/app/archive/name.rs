//! The names of a workload's directory and files, and the targets that match them.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::EXTENSION;
use crate::error::{Error, Result};
use crate::workload::job::name::{JobName, Part};
use crate::workload::{Kind, Workload};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// With an id of 64 digits, that leaves a directory's name under the 255 bytes that file systems allow.
const LONGEST_FIELD: usize = 160;
const SEPARATOR: char = '+';
const SLASH: &str = "%2F";

fn escape(text: &str) -> String {
    let mut escaped = utf8_percent_encode(text, ESCAPED).to_string();
    escaped.truncate(LONGEST_FIELD);
    escaped
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(in crate::app) enum Sort {
    Job,
    Instance,
    Container,
    Pod,
}

/// Both texts are escaped.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::app) struct DirectoryName {
    pub sort: Sort,
    pub id: String,
    /// Its other name in a target, or nothing.
    alias: String,
}

impl DirectoryName {
    pub(in crate::app) fn of(workload: &Workload) -> Self {
        let (target, job_alias) = (workload.target(), workload.job_alias());
        let (sort, alias) = match workload.kind {
            _ if workload.is_job() => (Sort::Job, job_alias.as_deref()),
            _ if workload.is_instance() => (Sort::Instance, workload.name.as_deref()),
            _ if workload.is_pod() => (Sort::Pod, target.strip_prefix("pod:")),
            Kind::Kubernetes => (Sort::Container, target.strip_prefix("pod:")),
            _ => (Sort::Container, workload.name.as_deref()),
        };
        Self { sort, id: escape(&workload.id), alias: escape(alias.unwrap_or_default()) }
    }

    pub(super) fn without_alias(&self) -> Self {
        Self { alias: String::new(), ..self.clone() }
    }

    pub(super) fn parse(name: &str) -> Option<Self> {
        let (sort, rest) = name.split_once(SEPARATOR)?;
        let (id, alias) = rest.split_once(SEPARATOR)?;
        Some(Self { sort: sort.parse().ok()?, id: id.to_owned(), alias: alias.to_owned() })
    }
}

impl fmt::Display for DirectoryName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{SEPARATOR}{}{SEPARATOR}{}", self.sort, self.id, self.alias)
    }
}

/// The start keeps apart the runs of a job whose number comes again.
pub(in crate::app) fn file_name(host: &str, started: f64) -> String {
    format!("{}{SEPARATOR}{started:.6}{EXTENSION}", escape(host))
}

/// A target, as it applies to workloads that have ended.
#[derive(Debug, Clone)]
pub(in crate::app) struct Wanted {
    sort: Sort,
    /// Escaped.
    name: String,
    job: Option<JobName>,
    pub is_array: bool,
}

impl FromStr for Wanted {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refused = |fix: String| Error::usage(format!("no report is saved under {text:?}")).with_fix(fix);
        let forms = || refused("use job:N, job:N_TASK, instance://NAME, container:NAME or pod:NAMESPACE/NAME".into());
        let (sort, name) = text.trim().split_once(':').ok_or_else(forms)?;
        let (sort, name) = (sort.parse().map_err(|_| forms())?, name.trim_start_matches('/'));
        let job = if sort == Sort::Job { Some(JobName::parse(name)) } else { None };
        if let Some((whole, _)) = name.split_once('.')
            && job.as_ref().is_some_and(|job| job.as_ref().ok().is_none_or(JobName::is_step))
        {
            return Err(refused(format!("a report is of a whole job, with all its steps; use job:{whole}")));
        }
        let by_number =
            "a job goes by its number: job:N, job:N_TASK or job:N+COMPONENT; with no target, their names are listed";
        let job = job.transpose().map_err(|_| refused(by_number.into()))?;
        let is_array = job.as_ref().is_some_and(|job| job.part == Part::AllTasks);
        if name.is_empty() { Err(forms()) } else { Ok(Self { sort, name: escape(name), job, is_array }) }
    }
}

impl Wanted {
    pub(super) fn matches(&self, DirectoryName { sort, id, alias }: &DirectoryName) -> bool {
        let name = &self.name;
        let covers =
            |text| self.job.as_ref().is_some_and(|job| job.covers(&percent_decode_str(text).decode_utf8_lossy()));
        match (self.sort, sort) {
            (Sort::Job, Sort::Job) => covers(id) || covers(alias),
            (Sort::Pod, Sort::Container) => alias == name && alias.contains(SLASH),
            (Sort::Pod, Sort::Pod) if alias.split_once(SLASH).is_some_and(|(_, pod)| pod == name) => true,
            (Sort::Container, Sort::Container) if id.starts_with(name) => true,
            (wanted, sort) => wanted == *sort && (id == name || alias == name),
        }
    }
}
