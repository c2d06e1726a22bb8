//! `stat` as JSON lines.
//!
//! At thousands of rows a serializer costs more than the counters do. So a line is put together from three pieces: the
//! interval's, the workload's, which is rendered once, and the results, which are the same for most idle rows.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::app::output::column::{Column, Value};
use crate::app::output::row_columns::{self, METHOD, RATIOS, STATE};
use crate::app::output::workloads::Identity;
use crate::app::output::{SCHEMA, bare_json};
use crate::measure::{Layout, Row, Source, Sweep};
use crate::note::Note;
use crate::workload::target::Subject;

/// Lines are written in blocks of about this size, which stay in the cache.
const BLOCK_BYTES: usize = 60 << 10;

pub(crate) struct JsonLines {
    host: String,
    method: Fields,
    counts: Fields,
    figures: Fields,
    metrics: Fields,
    /// `"NAME":` for each kind of core of a hybrid processor.
    kind_keys: Vec<String>,
    /// The field for the units, if any event has one.
    units: String,
    /// The fields that name each row of the last sweep, in its order.
    identities: Vec<(Arc<Subject>, Box<str>)>,
    /// The results of the last idle row, and what they depend on.
    idle: (Option<(Source, Duration)>, Vec<u8>),
    block: Vec<u8>,
}

/// Columns, each with its `"NAME":`.
struct Fields(Vec<(String, Column<Row>)>);

impl Fields {
    fn new(columns: impl IntoIterator<Item = Column<Row>>) -> Self {
        Self(columns.into_iter().map(|column| (text(&column.key) + ":", column)).collect())
    }

    fn of<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = (&'a String, Value<'a>)> {
        self.0.iter().map(|(key, column)| (key, column.value(row)))
    }

    fn push(&self, row: &Row, line: &mut Vec<u8>) -> io::Result<()> {
        self.of(row).try_for_each(|(key, value)| {
            line.push(b',');
            push_field(line, key, value)
        })
    }
}

/// A value as JSON, without the line break.
fn text(value: impl Serialize) -> String {
    let mut text = bare_json(value);
    text.pop();
    text
}

impl JsonLines {
    pub(super) fn new(layout: &Layout, hostname: Option<&str>) -> Self {
        let key = |name: &str| text(name) + ":";
        let units = layout.events.distinct().filter_map(|event| Some((&event.name, layout.unit(event)?)));
        let units: BTreeMap<_, _> = units.collect();
        Self {
            kind_keys: layout.kinds().into_iter().map(key).collect(),
            units: if units.is_empty() { String::new() } else { format!(r#","units":{}"#, text(units)) },
            host: text(hostname),
            method: Fields::new(METHOD),
            counts: Fields::new(row_columns::counts(layout)),
            figures: Fields::new(RATIOS.into_iter().chain(STATE)),
            metrics: Fields::new(layout.metrics.iter().enumerate().map(row_columns::metric)),
            identities: Vec::new(),
            idle: (None, Vec::new()),
            block: Vec::with_capacity(BLOCK_BYTES + (4 << 10)),
        }
    }

    pub(super) fn write(&mut self, sweep: Sweep<'_>, mut warnings: &[Note], out: &mut impl Write) -> io::Result<()> {
        self.refresh_identities(sweep.rows);
        let start = format!(r#"{{"schema":{SCHEMA},"time":{},"host":{},"#, text(sweep.time_s), self.host);
        let mut block = std::mem::take(&mut self.block);
        for (place, row) in sweep.rows.iter().enumerate() {
            block.extend_from_slice(start.as_bytes());
            block.extend_from_slice(self.identities[place].1.as_bytes());
            if row.measurement.is_some() || row.parent.is_some() {
                self.push_results(row, &mut block)?;
            } else {
                block.extend_from_slice(self.idle_results(row)?);
            }
            if !warnings.is_empty() {
                write!(block, r#","warnings":{}"#, text(std::mem::take(&mut warnings)))?;
            }
            block.extend_from_slice(b"}\n");
            if block.len() >= BLOCK_BYTES {
                out.write_all(&block)?;
                block.clear();
            }
        }
        out.write_all(&block)?;
        block.clear();
        self.block = block;
        Ok(())
    }

    fn refresh_identities(&mut self, rows: &[Row]) {
        let unchanged =
            rows.iter().zip(&self.identities).take_while(|(row, (known, _))| Arc::ptr_eq(&row.subject, known));
        let unchanged = unchanged.count();
        let mut known: HashMap<_, _> =
            self.identities.drain(unchanged..).map(|identity| (Arc::as_ptr(&identity.0), identity)).collect();
        for row in &rows[unchanged..] {
            self.identities.push(known.remove(&Arc::as_ptr(&row.subject)).unwrap_or_else(|| {
                let object = text(Identity::of(&row.subject));
                (row.subject.clone(), object[1..object.len() - 1].into())
            }));
        }
    }

    fn idle_results(&mut self, row: &Row) -> io::Result<&[u8]> {
        let key = Some((row.source, row.elapsed));
        if self.idle.0 != key {
            let mut results = Vec::new();
            self.push_results(row, &mut results)?;
            self.idle = (key, results);
        }
        Ok(&self.idle.1)
    }

    fn push_results(&self, row: &Row, line: &mut Vec<u8>) -> io::Result<()> {
        self.method.push(row, line)?;
        push_object(line, r#","counts":"#, self.counts.of(row))?;
        self.figures.push(row, line)?;
        push_object(line, r#","metrics":"#, self.metrics.of(row))?;
        if !self.kind_keys.is_empty() {
            self.push_kinds(row, line)?;
        }
        push(line, [&self.units]);
        // A note's message is printable from the start.
        push_field(line, r#","notes":"#, row.notes())
    }

    fn push_kinds(&self, row: &Row, line: &mut Vec<u8>) -> io::Result<()> {
        for (place, (key, kind)) in self.kind_keys.iter().zip(&row.measurement().by_kind).enumerate() {
            push(line, [if place == 0 { r#","cores":{"# } else { "," }, key]);
            push_field(line, r#"{"cpus":"#, row.cpus_of(kind.busy_ns))?;
            push_object(line, r#","metrics":"#, self.metrics.0.iter().map(|(key, _)| key).zip(&kind.metrics))?;
            push(line, ["}"]);
        }
        push(line, ["}"]);
        Ok(())
    }
}

fn push<const N: usize>(line: &mut Vec<u8>, pieces: [&str; N]) {
    for piece in pieces {
        line.extend_from_slice(piece.as_bytes());
    }
}

fn push_field(line: &mut Vec<u8>, key: &str, value: impl Serialize) -> io::Result<()> {
    push(line, [key]);
    Ok(serde_json::to_writer(line, &value)?)
}

fn push_object<'a>(
    line: &mut Vec<u8>,
    key: &str,
    fields: impl Iterator<Item = (&'a String, impl Serialize)>,
) -> io::Result<()> {
    push(line, [key, "{"]);
    for (place, (key, value)) in fields.enumerate() {
        push(line, [if place == 0 { "" } else { "," }]);
        push_field(line, key, value)?;
    }
    push(line, ["}"]);
    Ok(())
}
