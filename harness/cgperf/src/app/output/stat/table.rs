//! `stat` as a table. A column that most runs do not need appears with the first row that does, and stays.

use std::sync::Arc;

use super::{codes, status_text};
use crate::app::output::table::Table;
use crate::event::Event;
use crate::measure::metric::CPI;
use crate::measure::{BoundMetric, Layout, Row, Sweep};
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
    /// The places among the counts of those that are shown.
    counts: Vec<usize>,
    has_intervals: bool,
    title: String,
    columns: OptionalColumns,
    table: Option<Table>,
}

impl Tables {
    pub(super) fn new(layout: &Arc<Layout>, has_intervals: bool) -> Self {
        let (title, columns) = Default::default();
        // The metrics of `-M` need the room that cycles and instructions would take.
        let has_metrics = !layout.choice.topics.is_empty() && layout.shown_metrics().next().is_some();
        let behind_cpi = layout.cpi_inputs().filter(|_| has_metrics);
        let is_behind_cpi = |event: &Event| behind_cpi.iter().flatten().any(|&at| layout.events.list[at] == *event);
        let is_shown = |event: &Event| !layout.is_auxiliary(event) && !is_behind_cpi(event);
        let counts = layout.events.distinct().enumerate().filter(|(_, event)| is_shown(event));
        let counts = counts.map(|(column, _)| column).collect();
        Self { layout: layout.clone(), counts, has_intervals, title, columns, table: None }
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
        for row in sweep.rows {
            table.push(self.cells(&sweep, row));
            self.cells_by_kind(row).for_each(|cells| table.push(cells));
        }
        text += &table.render();
        self.table = Some(table);
        text
    }

    fn cpi(&self) -> Option<(usize, &BoundMetric)> {
        self.layout.metric(CPI).map(|place| (place, &self.layout.metrics[place]))
    }

    fn events(&self) -> impl Iterator<Item = (usize, &Event)> {
        self.layout.events.distinct().enumerate().filter(|(column, _)| self.counts.contains(column))
    }

    fn headings(&self) -> Vec<String> {
        let right = |heading: &str| format!(">{heading}");
        let mut headings = Vec::from_iter(self.has_intervals.then(|| right("TIME")));
        headings.extend(["WORKLOAD", "STATUS"].map(str::to_owned));
        headings.extend(self.cpi().map(|(_, metric)| right(&metric.heading)));
        headings.push(right("CPUS"));
        headings.extend(self.events().map(|(_, event)| match self.layout.unit(event) {
            Some(unit) => format!(">{} ({unit})", event.name),
            None => right(&event.name),
        }));
        headings.extend(self.layout.shown_metrics().map(|(_, metric)| right(&metric.heading)));
        headings.push(right("RUNNING"));
        headings.extend(self.columns.seconds.then(|| right("SECONDS")));
        if self.columns.method {
            headings.extend(["SCOPE", "SOURCE"].map(str::to_owned));
        }
        headings.extend(self.columns.notes.then(|| "NOTES".to_owned()));
        headings
    }

    fn cells(&self, sweep: &Sweep<'_>, row: &Row) -> Vec<String> {
        let metric = |metric| show(&row.measurement().metrics, metric);
        let mut cells = Vec::from_iter(self.has_intervals.then(|| two_places(Some(sweep.since_start.as_secs_f64()))));
        cells.extend([row.subject.title(), status_text(row).to_owned()]);
        cells.extend(self.cpi().map(metric));
        cells.push(two_places(row.cpus()));
        for (column, event) in self.events() {
            let show =
                |count: u64| if event.is_clock() { format!("{:.1}ms", count as f64 / 1e6) } else { grouped(count) };
            cells.push(or_unknown(row.counts()[column], show));
        }
        cells.extend(self.layout.shown_metrics().map(metric));
        cells.push(or_unknown(row.running_ratio(), percent));
        cells.extend(self.columns.seconds.then(|| two_places(Some(row.elapsed().as_secs_f64()))));
        if self.columns.method {
            cells.extend([row.scope(), row.source().as_str()].map(str::to_owned));
        }
        cells.extend(self.columns.notes.then(|| codes(row.measurement().own_notes())));
        cells
    }

    /// Where a metric is worked out for each kind of core, a line for each kind on which the workload ran.
    fn cells_by_kind(&self, row: &Row) -> impl Iterator<Item = Vec<String>> {
        let is_wanted = self.layout.metrics.iter().any(|metric| metric.inputs.is_none() && !metric.places().is_empty());
        let kinds = row.layout.kinds().into_iter().zip(&row.measurement().by_kind);
        kinds.filter(move |(_, kind)| is_wanted && kind.busy_ns > Some(0)).map(|(name, kind)| {
            let mut cells = Vec::from_iter(self.has_intervals.then(String::new));
            cells.extend([format!("  {name}"), String::new()]);
            cells.extend(self.cpi().map(|metric| show(&kind.metrics, metric)));
            cells.push(two_places(row.cpus_of(kind.busy_ns)));
            cells.extend(self.counts.iter().map(|_| String::new()));
            cells.extend(self.layout.shown_metrics().map(|metric| show(&kind.metrics, metric)));
            cells.resize(self.headings().len(), String::new());
            cells
        })
    }
}

fn show(values: &[Option<f64>], (place, metric): (usize, &BoundMetric)) -> String {
    or_unknown(values[place], |value| metric.definition.show(value))
}

fn two_places(value: Option<f64>) -> String {
    or_unknown(value, |value| format!("{value:.2}"))
}
