//! Results as tables, JSON and CSV. Nothing here reads the host.

mod allocation;
pub(crate) mod column;
pub(crate) mod compare;
pub(crate) mod doctor;
mod fit;
mod holders;
pub(crate) mod html;
pub(crate) mod hugepages;
pub(crate) mod jobs;
pub(crate) mod profile;
pub(crate) mod report;
mod report_columns;
pub(crate) mod row_columns;
pub(crate) mod stat;
pub(crate) mod table;
mod time;
pub(crate) mod topology;
pub(crate) mod workloads;

use serde::Serialize;

use crate::note::Note;

/// The version of every JSON object but the Kubernetes one.
pub(crate) const SCHEMA: u32 = 1;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

/// `body`'s fields after `"schema"`, and then any warnings, on one line.
pub(crate) fn json(body: impl Serialize, warnings: &[Note]) -> String {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        schema: u32,
        #[serde(flatten)]
        body: T,
        #[serde(skip_serializing_if = "<[Note]>::is_empty")]
        warnings: &'a [Note],
    }
    bare_json(Versioned { schema: SCHEMA, body, warnings })
}

pub(crate) fn bare_json(value: impl Serialize) -> String {
    let json = serde_json::to_string(&value).expect("results are plain data");
    crate::text::safe_json(&json).into_owned() + "\n"
}
