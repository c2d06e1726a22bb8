//! The output of `ls`, and the fields that name a workload in every other output.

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

pub(crate) fn render(workloads: &[Workload], format: Format, warnings: &[Note]) -> String {
    match format {
        Format::Json => {
            #[derive(Serialize)]
            struct Listed<'a> {
                #[serde(flatten)]
                workload: &'a Workload,
                target: String,
            }
            let listed: Vec<_> =
                workloads.iter().map(|workload| Listed { workload, target: workload.target() }).collect();
            json(std::collections::BTreeMap::from([("workloads", listed)]), warnings)
        }
        Format::Csv => {
            let row = |workload: &Workload| {
                let Workload { cgroup, kind, id, name, pod_uid, pod_name, namespace, user, .. } = workload;
                let names = [name, pod_uid, pod_name, namespace, user].map(|name| or_empty(name.as_ref()));
                csv_line(
                    [or_empty(cgroup.as_ref()), kind.as_str().to_owned(), id.clone()]
                        .into_iter()
                        .chain(names)
                        .chain([workload.target()]),
                )
            };
            csv_line(["cgroup", "kind", "id", "name", "pod_uid", "pod_name", "namespace", "user", "target"])
                + &workloads.iter().map(row).collect::<String>()
        }
        Format::Table => {
            let mut table = Table::new(["TARGET", "KIND", "CGROUP"]);
            for workload in workloads {
                table.push([
                    workload.target(),
                    workload.kind.as_str().to_owned(),
                    or_unknown(workload.cgroup.as_ref(), CgroupPath::to_string),
                ]);
            }
            table.render()
        }
    }
}
