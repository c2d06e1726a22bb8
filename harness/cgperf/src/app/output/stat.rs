//! The rows of `stat`, one interval at a time.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use super::table::{Table, csv_line};
use super::workloads::Identity;
use super::{Format, SCHEMA, bare_json};
use crate::event::{Events, Spec};
use crate::measure::{Status, per_thousand};
use crate::monitor::{Row, Sweep};
use crate::text::{grouped, or_empty, or_unknown, percent};
use crate::workload::target::Subject;

/// JSON is written in pieces of about this size, which stay in the cache.
const CHUNK_BYTES: usize = 60 << 10;

/// The events that are also shown per thousand instructions, each with the places of its count and of instructions.
pub(crate) fn miss_rates(events: &Events) -> Vec<(&str, (usize, usize))> {
    let rate = |(at, event): (usize, &'_ crate::event::Event)| match event.spec {
        Spec::Code(code) if code.counts_misses() => events.instructions_for(at).map(|instructions| (at, instructions)),
        _ => None,
    };
    events
        .list
        .iter()
        .enumerate()
        .filter_map(rate)
        .map(|places| (events.list[places.0].name.as_str(), places))
        .collect()
}

pub(crate) struct StatWriter {
    events: Events,
    hostname: Option<String>,
    style: Style,
}

enum Style {
    Table { table: Option<(Table, String)>, intervals: bool, started_s: Option<f64> },
    Csv { has_header: bool },
    Json(JsonLines),
}

impl StatWriter {
    pub(crate) fn new(format: Format, events: &Events, hostname: Option<String>, intervals: bool) -> Self {
        let style = match format {
            Format::Table => Style::Table { table: None, intervals, started_s: None },
            Format::Csv => Style::Csv { has_header: false },
            Format::Json => Style::Json(JsonLines::new(events)),
        };
        Self { events: events.clone(), hostname, style }
    }

    pub(crate) fn write(&mut self, sweep: Sweep<'_>, out: &mut impl Write) -> io::Result<()> {
        let events = &self.events;
        match &mut self.style {
            Style::Json(lines) => lines.write(sweep, self.hostname.as_deref(), out)?,
            Style::Csv { has_header } => {
                let header = (!std::mem::replace(has_header, true)).then(|| csv_header(events));
                let rows = sweep.rows.iter().map(|row| csv_row(events, sweep.time_s, self.hostname.as_deref(), row));
                out.write_all(header.into_iter().chain(rows).collect::<String>().as_bytes())?;
            }
            Style::Table { .. } if sweep.rows.is_empty() => {}
            Style::Table { table, intervals, started_s } => {
                let elapsed = sweep.rows.iter().map(Row::elapsed).max().unwrap_or_default().as_secs_f64();
                let time = intervals.then(|| sweep.time_s - *started_s.get_or_insert(sweep.time_s - elapsed));
                let how = |row: &Row| (row.scope, row.source);
                let first = &sweep.rows[0];
                let is_uniform = sweep.rows.iter().all(|row| how(row) == how(first));
                let length = if *intervals { String::new() } else { format!(" for {elapsed:.2} s") };
                let title = match is_uniform {
                    true => format!("Counted{length} (scope: {}, source: {})\n", first.scope, first.source.as_str()),
                    false => format!("Counted{length}\n"),
                };
                if table.as_ref().is_none_or(|(_, shown)| *shown != title) {
                    out.write_all(title.as_bytes())?;
                    *table = None;
                }
                let (table, _) =
                    table.get_or_insert_with(|| (Table::new(table_headings(events, *intervals, is_uniform)), title));
                sweep.rows.iter().for_each(|row| table.push(table_row(events, time, is_uniform, row)));
                out.write_all(table.render().as_bytes())?;
            }
        }
        out.flush()
    }
}

fn shows_cpi(events: &Events) -> bool {
    events.cpi_places().is_some()
}

fn table_headings(events: &Events, intervals: bool, is_uniform: bool) -> Vec<String> {
    let lead = [
        intervals.then_some(">TIME"),
        Some("WORKLOAD"),
        Some("STATUS"),
        shows_cpi(events).then_some(">CPI"),
        Some(">CPUS"),
    ];
    let mut headings: Vec<String> = lead.into_iter().flatten().map(str::to_owned).collect();
    headings.extend(events.names().map(|name| format!(">{name}")));
    headings.extend(miss_rates(events).iter().map(|(name, _)| format!(">{name}/ki")));
    headings
        .extend([">RUNNING", "SCOPE", "SOURCE"].into_iter().take(if is_uniform { 1 } else { 3 }).map(str::to_owned));
    headings
}

fn table_row(events: &Events, time: Option<f64>, is_uniform: bool, row: &Row) -> Vec<String> {
    let fixed = |value: Option<f64>| or_unknown(value, |value| format!("{value:.2}"));
    let mut cells: Vec<String> = time
        .map(|time| format!("{time:.2}"))
        .into_iter()
        .chain([row.subject.title(), row.status().as_str().to_owned()])
        .collect();
    cells.extend(shows_cpi(events).then(|| or_unknown(row.cpi(), |cpi| format!("{cpi:.3}"))));
    cells.push(fixed(row.cpus()));
    cells.extend(events.list.iter().zip(row.counts()).map(|(event, count)| {
        or_unknown(
            *count,
            |count| if event.is_clock() { format!("{:.1}ms", count as f64 / 1e6) } else { grouped(count) },
        )
    }));
    cells.extend(miss_rates(events).iter().map(|(_, places)| fixed(per_thousand(&row.measurement, *places))));
    cells.push(or_unknown(row.running_ratio(), percent));
    cells.extend([row.scope, row.source.as_str()].into_iter().filter(|_| !is_uniform).map(str::to_owned));
    cells
}

fn csv_header(events: &Events) -> String {
    let lead = ["time", "host"].into_iter().chain(Identity::COLUMNS).chain(["source", "scope", "elapsed_s", "status"]);
    let rest = lead.chain(events.names()).chain(["running_ratio", "cpi", "cpus"]).map(str::to_owned);
    csv_line(rest.chain(miss_rates(events).iter().map(|(name, _)| format!("{name}/ki"))))
}

fn csv_row(events: &Events, time_s: f64, hostname: Option<&str>, row: &Row) -> String {
    let mut cells = vec![time_s.to_string(), or_empty(hostname)];
    cells.extend(Identity::of(&row.subject).cells());
    cells.extend(
        [row.source.as_str(), row.scope, &row.elapsed.as_secs_f64().to_string(), row.status().as_str()]
            .map(str::to_owned),
    );
    cells.extend(row.counts().iter().map(|count| or_empty(*count)));
    cells.extend([row.running_ratio(), row.cpi(), row.cpus()].map(or_empty));
    cells.extend(miss_rates(events).iter().map(|(_, places)| or_empty(per_thousand(&row.measurement, *places))));
    csv_line(cells)
}

/// Writes JSON by hand, from pieces that are escaped once: at thousands of rows a serializer costs more than the counters.
struct JsonLines {
    /// `"NAME":` for each event, and for each miss rate.
    keys: Vec<String>,
    rates: Vec<(String, (usize, usize))>,
    /// The identity of each row of the last sweep, in its order.
    identities: Vec<(Arc<Subject>, Box<str>)>,
    /// The last `elapsed_s` that was written; nearly every row shares it.
    elapsed: (Duration, Vec<u8>),
    buffer: Vec<u8>,
}

impl JsonLines {
    fn new(events: &Events) -> Self {
        let key = |name: &str| format!("{}:", bare_json(name).trim_end());
        Self {
            keys: events.names().map(key).collect(),
            rates: miss_rates(events).into_iter().map(|(name, places)| (key(name), places)).collect(),
            identities: Vec::new(),
            elapsed: (Duration::ZERO, b"0.0".into()),
            buffer: Vec::with_capacity(CHUNK_BYTES + (4 << 10)),
        }
    }

    fn refresh_identities(&mut self, rows: &[Row]) {
        if rows.len() == self.identities.len()
            && rows.iter().zip(&self.identities).all(|(row, (known, _))| Arc::ptr_eq(&row.subject, known))
        {
            return;
        }
        let mut known: HashMap<_, _> = self.identities.drain(..).map(|entry| (Arc::as_ptr(&entry.0), entry)).collect();
        let render = |subject: &Arc<Subject>| {
            let object = bare_json(Identity::of(subject));
            (subject.clone(), object[1..object.len() - "}\n".len()].into())
        };
        self.identities = rows
            .iter()
            .map(|row| known.remove(&Arc::as_ptr(&row.subject)).unwrap_or_else(|| render(&row.subject)))
            .collect();
    }

    fn write(&mut self, sweep: Sweep<'_>, hostname: Option<&str>, out: &mut impl Write) -> io::Result<()> {
        self.refresh_identities(sweep.rows);
        let start = format!(
            r#"{{"schema":{SCHEMA},"time":{},"host":{},"#,
            bare_json(sweep.time_s).trim_end(),
            bare_json(hostname).trim_end()
        );
        let line = &mut self.buffer;
        for (row, (_, identity)) in sweep.rows.iter().zip(&self.identities) {
            put(
                line,
                [
                    &start,
                    identity,
                    r#","source":""#,
                    row.source.as_str(),
                    r#"","scope":""#,
                    row.scope,
                    r#"","elapsed_s":"#,
                ],
            );
            if self.elapsed.0 != row.elapsed {
                self.elapsed = (row.elapsed, serde_json::to_vec(&row.elapsed.as_secs_f64())?);
            }
            line.extend_from_slice(&self.elapsed.1);
            put(line, [r#","status":""#, row.status().as_str(), r#"","counts":{"#]);
            for (at, (key, count)) in self.keys.iter().zip(row.counts()).enumerate() {
                let mut digits = itoa::Buffer::new();
                put(line, [if at == 0 { "" } else { "," }, key, count.map_or("null", |count| digits.format(count))]);
            }
            if row.status() == Status::Idle && self.rates.is_empty() {
                put(line, ["},\"running_ratio\":null,\"cpi\":null,\"cpus\":0.0}\n"]);
            } else {
                for (key, value) in [
                    (r#"},"running_ratio":"#, row.running_ratio()),
                    (r#","cpi":"#, row.cpi()),
                    (r#","cpus":"#, row.cpus()),
                ] {
                    put(line, [key]);
                    serde_json::to_writer(&mut *line, &value)?;
                }
                for (at, (key, places)) in self.rates.iter().enumerate() {
                    put(line, [if at == 0 { r#","per_kilo_instruction":{"# } else { "," }, key]);
                    serde_json::to_writer(&mut *line, &per_thousand(&row.measurement, *places))?;
                }
                put(line, [if self.rates.is_empty() { "}\n" } else { "}}\n" }]);
            }
            if line.len() >= CHUNK_BYTES {
                out.write_all(line)?;
                line.clear();
            }
        }
        out.write_all(line)?;
        line.clear();
        Ok(())
    }
}

#[inline(always)]
fn put<const N: usize>(line: &mut Vec<u8>, pieces: [&str; N]) {
    for piece in pieces {
        line.extend_from_slice(piece.as_bytes());
    }
}
