//! `stat` as a table. A column that most runs do not need appears with the first row that does, and stays.

use std::sync::Arc;

use crate::app::output::column::{Column, Style};
use crate::app::output::row_columns::{self, CPUS, ELAPSED, OWN_NOTES, RUNNING, SCOPE, SOURCE, STATUS, WORKLOAD};
use crate::app::output::table::Table;
use crate::event::Event;
use crate::measure::{Layout, Row, Sweep};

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
    optional: OptionalColumns,
    table: Option<Table>,
}

impl Tables {
    pub(super) fn new(layout: &Arc<Layout>, has_intervals: bool) -> Self {
        let (title, optional) = Default::default();
        Self { layout: layout.clone(), has_intervals, title, optional, table: None }
    }

    pub(super) fn render(&mut self, sweep: Sweep<'_>) -> String {
        let Some(first) = sweep.rows.first() else { return String::new() };
        let any = |holds: &dyn Fn(&Row) -> bool| sweep.rows.iter().any(holds);
        let optional = OptionalColumns {
            seconds: self.optional.seconds || any(&|row| row.elapsed() < sweep.length.mul_f64(WHOLE_INTERVAL)),
            method: any(&|row| (row.scope(), row.source()) != (first.scope(), first.source())),
            notes: self.optional.notes || any(&|row| !row.measurement().own_notes().is_empty()),
        };
        let mut title = "Counted".to_owned();
        if !self.has_intervals {
            title += &format!(" for {:.2} s", sweep.length.as_secs_f64());
        }
        if !optional.method {
            title += &format!(" (scope: {}, source: {})", first.scope(), first.source().as_str());
        }

        let mut text = if title == self.title { String::new() } else { format!("{title}\n") };
        let kept = self.table.take().filter(|_| title == self.title && optional == self.optional);
        (self.title, self.optional) = (title, optional);
        let columns = self.columns();
        let time_heading = self.has_intervals.then(|| ">TIME".to_owned());
        let headings = time_heading.into_iter().chain(columns.iter().map(Column::aligned_heading));
        let mut table = kept.unwrap_or_else(|| Table::new(headings));
        let time = self.has_intervals.then(|| Style::Decimals(2).show(sweep.since_start.as_secs_f64().into()));
        for row in sweep.rows {
            table.push(time.clone().into_iter().chain(columns.iter().map(|column| column.show(row))));
            for cells in self.cells_by_kind(&columns, row) {
                table.push(self.has_intervals.then(String::new).into_iter().chain(cells));
            }
        }
        text += &table.render();
        self.table = Some(table);
        text
    }

    fn columns(&self) -> Vec<Column<Row>> {
        let layout = &*self.layout;
        // The metrics of `-M` need the room that cycles and instructions would take.
        let has_metrics = !layout.choice.topics.is_empty() && layout.shown_metrics().next().is_some();
        let behind_cpi = layout.cpi_inputs().filter(|_| has_metrics);
        let is_behind_cpi = |event: &Event| behind_cpi.iter().flatten().any(|&at| layout.events.list[at] == *event);
        let events = layout.events.distinct().enumerate();
        let events = events.filter(|(_, event)| !layout.is_auxiliary(event) && !is_behind_cpi(event));

        let mut columns = vec![WORKLOAD, STATUS];
        columns.extend(row_columns::cpi(layout));
        columns.push(CPUS);
        columns.extend(events.map(|event| row_columns::count(layout, event)));
        columns.extend(layout.shown_metrics().map(row_columns::metric));
        columns.push(RUNNING);
        columns.extend(self.optional.seconds.then_some(ELAPSED));
        if self.optional.method {
            columns.extend([SCOPE, SOURCE]);
        }
        columns.extend(self.optional.notes.then_some(OWN_NOTES));
        columns
    }

    /// Where a metric is worked out for each kind of core, a line for each kind on which the workload ran.
    fn cells_by_kind(&self, columns: &[Column<Row>], row: &Row) -> impl Iterator<Item = Vec<String>> {
        let is_wanted = self.layout.metrics.iter().any(|metric| metric.inputs.is_none() && !metric.places().is_empty());
        let kinds = row.layout.kinds().into_iter().zip(&row.measurement().by_kind);
        kinds.filter(move |(_, kind)| is_wanted && kind.busy_ns > Some(0)).map(|(name, kind)| {
            let cell = |column: &Column<Row>| match self.layout.metric(&column.key) {
                Some(index) => column.style.show(kind.metrics[index].into()),
                None if column.key == CPUS.key => column.style.show(row.cpus_of(kind.busy_ns).into()),
                None => String::new(),
            };
            [format!("  {name}")].into_iter().chain(columns[1..].iter().map(cell)).collect()
        })
    }
}
