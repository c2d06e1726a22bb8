//! The output of `ls`, and the fields that name a workload in every other output.

use std::collections::HashMap;

use serde::Serialize;

use super::table::{Table, csv_line};
use super::{Format, json};
use crate::host::cgroup::CgroupPath;
use crate::note::Note;
use crate::text::{or_empty, or_unknown};
use crate::workload::target::Subject;
use crate::workload::{Kind, Workload};

/// Who a row is about.
#[derive(Debug, Serialize)]
pub(crate) struct Identity<'a> {
    pub cgroup: Option<&'a CgroupPath>,
    pub kind: Option<Kind>,
    pub name: Option<&'a str>,
    pub id: Option<&'a str>,
    pub pod_name: Option<&'a str>,
    pub namespace: Option<&'a str>,
}

impl<'a> Identity<'a> {
    pub(crate) const COLUMNS: [&'static str; 6] = ["cgroup", "kind", "name", "id", "pod_name", "namespace"];

    pub(crate) fn of(subject: &'a Subject) -> Self {
        let workload = subject.workload.as_ref();
        Self {
            cgroup: subject.cgroup.as_ref(),
            kind: workload.map(|workload| workload.kind),
            name: workload.and_then(|workload| workload.name.as_deref()),
            id: workload.map(|workload| workload.id.as_str()),
            pod_name: workload.and_then(|workload| workload.pod_name.as_deref()),
            namespace: workload.and_then(|workload| workload.namespace.as_deref()),
        }
    }

    pub(crate) fn cells(&self) -> impl Iterator<Item = String> {
        [or_empty(self.cgroup)]
            .into_iter()
            .chain([self.kind.map(Kind::as_str), self.name, self.id, self.pod_name, self.namespace].map(or_empty))
    }
}

/// A workload as `ls` gives it in JSON.
#[derive(Serialize)]
struct Listed<'a> {
    #[serde(flatten)]
    workload: &'a Workload,
    target: String,
    uid: Option<u32>,
    array_job_id: Option<u32>,
    array_task_id: Option<u32>,
    in_job: Option<&'a str>,
}

impl<'a> Listed<'a> {
    const MORE_COLUMNS: [&'static str; 5] = ["target", "uid", "array_job_id", "array_task_id", "in_job"];

    fn of(workload: &'a Workload) -> Self {
        let (array_job_id, array_task_id) = workload.array().unzip();
        let (target, uid, in_job) = (workload.target(), workload.uid, workload.in_job());
        Self { workload, target, uid, array_job_id, array_task_id, in_job }
    }

    fn csv_line(self) -> String {
        let Workload { cgroup, kind, id, name, pod_uid, pod_name, namespace, user, .. } = self.workload;
        let mut cells = vec![or_empty(cgroup.as_ref()), kind.as_str().to_owned(), id.clone()];
        cells.extend([name, pod_uid, pod_name, namespace, user].map(|name| or_empty(name.as_ref())));
        cells.push(self.target);
        cells.extend([self.uid, self.array_job_id, self.array_task_id].map(or_empty));
        cells.push(or_empty(self.in_job));
        csv_line(cells)
    }
}

/// `width` is that of the terminal, if the output goes to one.
pub(crate) fn render(workloads: &[Workload], format: Format, width: Option<usize>, warnings: &[Note]) -> String {
    let listed = workloads.iter().map(Listed::of);
    match format {
        Format::Json => json(std::collections::BTreeMap::from([("workloads", listed.collect::<Vec<_>>())]), warnings),
        Format::Csv => {
            let columns = ["cgroup", "kind", "id", "name", "pod_uid", "pod_name", "namespace", "user"];
            csv_line(columns.into_iter().chain(Listed::MORE_COLUMNS))
                + &listed.map(Listed::csv_line).collect::<String>()
        }
        Format::Table => table(workloads, width),
    }
}

/// The columns after `CGROUP` are there only if they add to what the targets say.
fn table(workloads: &[Workload], width: Option<usize>) -> String {
    const CGROUP: usize = 2;
    let is_known_by_id = |workload: &&Workload| workload.is_job() || workload.kind.is_lone_container();
    let has_names = workloads.iter().filter(is_known_by_id).any(|it| it.name.is_some() || it.user.is_some());
    let has_jobs = workloads.iter().any(|workload| workload.job_alias().is_some() || workload.in_job().is_some());
    let is_shown = [true, true, true, has_jobs, has_names, has_names];
    let shown = |cells: [String; 6]| cells.into_iter().zip(is_shown).filter(|(_, shown)| *shown).map(|(cell, _)| cell);

    let as_in_squeue = |job: &Workload| job.job_alias().unwrap_or_else(|| job.id.clone());
    let jobs = workloads.iter().filter(|workload| workload.is_job());
    let jobs: HashMap<&str, String> = jobs.map(|job| (job.id.as_str(), as_in_squeue(job))).collect();

    let mut table = Table::new(shown(["TARGET", "KIND", "CGROUP", "JOB", "USER", "NAME"].map(str::to_owned)));
    for workload in workloads {
        let job = if workload.is_job() { Some(workload.id.as_str()) } else { workload.in_job() };
        table.push(shown([
            workload.target(),
            workload.kind.as_str().to_owned(),
            or_unknown(workload.cgroup.as_ref(), CgroupPath::to_string),
            or_unknown(job, |number| jobs.get(number).map_or(number, String::as_str).to_owned()),
            or_unknown(workload.owner(), str::to_owned),
            or_unknown(workload.name.as_deref(), str::to_owned),
        ]));
    }
    if width.is_some_and(|width| table.shorten_to_fit(CGROUP, width)) {
        return table.render() + "Paths are shortened to fit the terminal. `cgperf ls | cat` gives them whole.\n";
    }
    table.render()
}
