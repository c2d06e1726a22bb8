//! `stat` as CSV.

use crate::app::output::column::Column;
use crate::app::output::row_columns::{self, METHOD, NOTES, RATIOS, STATE};
use crate::app::output::table::csv_line;
use crate::app::output::workloads::Identity;
use crate::measure::{Layout, Row, Sweep};

pub(crate) struct CsvLines {
    columns: Vec<Column<Row>>,
    hostname: String,
    has_header: bool,
}

impl CsvLines {
    pub(super) fn new(layout: &Layout, hostname: Option<String>) -> Self {
        let mut columns = Vec::from(METHOD);
        columns.extend(row_columns::counts(layout).chain(RATIOS));
        columns.extend(layout.metrics_after_cpi().map(row_columns::metric));
        columns.extend(STATE.into_iter().chain([NOTES]));
        Self { columns, hostname: hostname.unwrap_or_default(), has_header: false }
    }

    pub(super) fn render(&mut self, sweep: Sweep<'_>) -> String {
        let mut text = if self.has_header { String::new() } else { self.header() };
        self.has_header = true;
        text.extend(sweep.rows.iter().map(|row| self.line(sweep.time_s, row)));
        text
    }

    fn header(&self) -> String {
        let keys = self.columns.iter().map(|column| &*column.key);
        csv_line(["time", "host"].into_iter().chain(Identity::COLUMNS).chain(keys))
    }

    fn line(&self, time_s: f64, row: &Row) -> String {
        let mut cells = vec![time_s.to_string(), self.hostname.clone()];
        cells.extend(Identity::of(&row.subject).cells());
        cells.extend(self.columns.iter().map(|column| column.value(row).to_string()));
        csv_line(cells)
    }
}
