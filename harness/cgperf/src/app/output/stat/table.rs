//! `stat` as a table. A column that most runs do not need appears with the first row that does, and stays.

use std::sync::Arc;

use super::{codes, status_text};
use crate::app::output::table::Table;
use crate::measure::metric::{BoundMetric, CPI};
use crate::measure::{Layout, Row, Sweep};
use crate::text::{grouped, or_unknown, percent};

/// A row that was counted for less than this share of its interval shows for how long.
const WHOLE_INTERVAL: f64 = 0.95;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct OptionalColumns {
    seconds: bool,
    /// Scope and source, where the rows differ in them.
    method: bool,
    notes: bool,
}

pub(crate) struct Tables {
    layout: Arc<Layout>,
    has_intervals: bool,
    title: String,
    columns: OptionalColumns,
    table: Option<Table>,
}

impl Tables {
    pub(super) fn new(layout: &Arc<Layout>, has_intervals: bool) -> Self {
        let (title, columns) = Default::default();
        Self { layout: layout.clone(), has_intervals, title, columns, table: None }
    }

    pub(super) fn render(&mut self, sweep: Sweep<'_>) -> String {
        let Some(first) = sweep.rows.first() else { return String::new() };
        let any = |holds: &dyn Fn(&Row) -> bool| sweep.rows.iter().any(holds);
        let columns = OptionalColumns {
            seconds: self.columns.seconds || any(&|row| row.elapsed() < sweep.length.mul_f64(WHOLE_INTERVAL)),
            method: any(&|row| (row.scope(), row.source()) != (first.scope(), first.source())),
            notes: self.columns.notes || any(&|row| !row.measurement().own_notes().is_empty()),
        };
        let mut title = "Counted".to_owned();
        if !self.has_intervals {
            title += &format!(" for {:.2} s", sweep.length.as_secs_f64());
        }
        if !columns.method {
            title += &format!(" (scope: {}, source: {})", first.scope(), first.source().as_str());
        }

        let mut text = if title == self.title { String::new() } else { format!("{title}\n") };
        let kept = self.table.take().filter(|_| title == self.title && columns == self.columns);
        (self.title, self.columns) = (title, columns);
        let mut table = kept.unwrap_or_else(|| Table::new(self.headings()));
        sweep.rows.iter().for_each(|row| table.push(self.cells(&sweep, row)));
        text += &table.render();
        self.table = Some(table);
        text
    }

    fn cpi(&self) -> Option<(usize, &BoundMetric)> {
        self.layout.metric(CPI).map(|place| (place, &self.layout.metrics[place]))
    }

    fn headings(&self) -> Vec<String> {
        let right = |heading: &str| format!(">{heading}");
        let mut headings = Vec::from_iter(self.has_intervals.then(|| right("TIME")));
        headings.extend(["WORKLOAD", "STATUS"].map(str::to_owned));
        headings.extend(self.cpi().map(|(_, metric)| right(&metric.heading)));
        headings.push(right("CPUS"));
        headings.extend(self.layout.events.names().map(right));
        headings.extend(self.layout.metrics_after_cpi().map(|(_, metric)| right(&metric.heading)));
        headings.push(right("RUNNING"));
        headings.extend(self.columns.seconds.then(|| right("SECONDS")));
        if self.columns.method {
            headings.extend(["SCOPE", "SOURCE"].map(str::to_owned));
        }
        headings.extend(self.columns.notes.then(|| "NOTES".to_owned()));
        headings
    }

    fn cells(&self, sweep: &Sweep<'_>, row: &Row) -> Vec<String> {
        let fixed = |value: Option<f64>, decimals: usize| or_unknown(value, |value| format!("{value:.decimals$}"));
        let metric = |(place, metric): (usize, &BoundMetric)| {
            fixed(row.measurement().metrics[place], metric.definition.decimals)
        };
        let mut cells = Vec::from_iter(self.has_intervals.then(|| fixed(Some(sweep.since_start.as_secs_f64()), 2)));
        cells.extend([row.subject.title(), status_text(row).to_owned()]);
        cells.extend(self.cpi().map(metric));
        cells.push(fixed(row.cpus(), 2));
        for (event, count) in self.layout.events.distinct().zip(row.counts()) {
            let show =
                |count: u64| if event.is_clock() { format!("{:.1}ms", count as f64 / 1e6) } else { grouped(count) };
            cells.push(or_unknown(*count, show));
        }
        cells.extend(self.layout.metrics_after_cpi().map(metric));
        cells.push(or_unknown(row.running_ratio(), percent));
        cells.extend(self.columns.seconds.then(|| fixed(Some(row.elapsed().as_secs_f64()), 2)));
        if self.columns.method {
            cells.extend([row.scope(), row.source().as_str()].map(str::to_owned));
        }
        cells.extend(self.columns.notes.then(|| codes(row.measurement().own_notes())));
        cells
    }
}
