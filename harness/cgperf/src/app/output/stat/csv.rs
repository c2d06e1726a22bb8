//! `stat` as CSV. Columns are only ever added at the end.

use std::sync::Arc;

use super::codes;
use crate::app::output::table::csv_line;
use crate::app::output::workloads::Identity;
use crate::measure::{Layout, Row, Sweep};
use crate::text::or_empty;

pub(crate) struct CsvLines {
    layout: Arc<Layout>,
    hostname: Option<String>,
    has_header: bool,
}

impl CsvLines {
    pub(super) fn new(layout: &Arc<Layout>, hostname: Option<String>) -> Self {
        Self { layout: layout.clone(), hostname, has_header: false }
    }

    pub(super) fn render(&mut self, sweep: Sweep<'_>) -> String {
        let mut text = if self.has_header { String::new() } else { self.header() };
        self.has_header = true;
        text.extend(sweep.rows.iter().map(|row| self.line(sweep.time_s, row)));
        text
    }

    fn header(&self) -> String {
        let mut names = vec!["time", "host"];
        names.extend(Identity::COLUMNS);
        names.extend(["source", "scope", "elapsed_s", "status"]);
        names.extend(self.layout.events.names());
        names.extend(["running_ratio", "cpi", "cpus"]);
        names.extend(self.layout.metrics_after_cpi().map(|(_, metric)| metric.name.as_str()));
        names.extend(["ended", "complete", "parent", "notes"]);
        csv_line(names)
    }

    fn line(&self, time_s: f64, row: &Row) -> String {
        let mut cells = vec![time_s.to_string(), or_empty(self.hostname.as_ref())];
        cells.extend(Identity::of(&row.subject).cells());
        let elapsed_s = row.elapsed().as_secs_f64().to_string();
        cells.extend([row.source().as_str(), row.scope(), &elapsed_s, row.status().as_str()].map(str::to_owned));
        cells.extend(row.counts().iter().map(|count| or_empty(*count)));
        cells.extend([row.running_ratio(), row.cpi(), row.cpus()].map(or_empty));
        cells.extend(self.layout.metrics_after_cpi().map(|(place, _)| or_empty(row.measurement().metrics[place])));
        cells.extend([row.ended().to_string(), row.complete().to_string(), or_empty(row.parent()), codes(row.notes())]);
        csv_line(cells)
    }
}
