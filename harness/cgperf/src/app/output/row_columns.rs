//! The figures of a row, for `stat` in every format and for `top`.
//!
//! To add one, define it here and put it in one of the groups: CSV and JSON then have it.

use super::column::{Column, Style, Value};
use crate::event::Event;
use crate::measure::{BoundMetric, Layout, Row, metric};
use crate::note::Note;

type RowColumn = Column<Row>;

pub(crate) const SOURCE: RowColumn = Column::new("source", "SOURCE", Style::Text, |row| row.source().as_str().into());
pub(crate) const SCOPE: RowColumn = Column::new("scope", "SCOPE", Style::Text, |row| row.scope().into());
pub(crate) const ELAPSED: RowColumn =
    Column::new("elapsed_s", "SECONDS", Style::Decimals(2), |row| row.elapsed().as_secs_f64().into());
pub(crate) const RUNNING: RowColumn =
    Column::new("running_ratio", "RUNNING", Style::Coverage, |row| row.running_ratio().into());
pub(crate) const CPUS: RowColumn = Column::new("cpus", "CPUS", Style::Decimals(2), |row| row.cpus().into());

/// CSV and JSON have these three groups in this order, with the counts after the first.
pub(crate) const METHOD: [RowColumn; 4] =
    [SOURCE, SCOPE, ELAPSED, Column::for_programs("status", |row| row.status().as_str().into())];
pub(crate) const RATIOS: [RowColumn; 3] = [RUNNING, Column::for_programs("cpi", |row| row.cpi().into()), CPUS];
pub(crate) const STATE: [RowColumn; 3] = [
    Column::for_programs("ended", |row| row.ended().into()),
    Column::for_programs("complete", |row| row.complete().into()),
    Column::for_programs("parent", |row| row.parent().map(ToString::to_string).into()),
];

pub(crate) const NOTES: RowColumn = Column::for_programs("notes", |row| codes(row.notes()));
/// Without those that all rows share, which are told once.
pub(crate) const OWN_NOTES: RowColumn =
    Column::for_people("NOTES", Style::Text, |row| codes(row.measurement().own_notes()));
pub(crate) const WORKLOAD: RowColumn = Column::for_people("WORKLOAD", Style::Text, |row| row.subject.title().into());
/// A table has no column for `ended`.
pub(crate) const STATUS: RowColumn = Column::for_people("STATUS", Style::Text, |row| {
    if row.ended() && !row.complete() { "gone,partial".into() } else { row.status().as_str().into() }
});

fn codes(notes: &[Note]) -> Value<'static> {
    notes.iter().map(Note::code).collect::<Vec<_>>().join(" ").into()
}

/// `index` is the event's among the counts.
pub(crate) fn count(layout: &Layout, (index, event): (usize, &Event)) -> RowColumn {
    let heading = layout.unit(event).map_or_else(|| event.name.clone(), |unit| format!("{} ({unit})", event.name));
    let style = if event.is_clock() { Style::Nanoseconds } else { Style::Count };
    Column::element(&event.name, &heading, style, |row, index| row.counts()[index].into(), index)
}

pub(crate) fn counts(layout: &Layout) -> impl Iterator<Item = RowColumn> {
    layout.events.distinct().enumerate().map(|event| count(layout, event))
}

/// A count for each second.
pub(crate) fn rate((index, event): (usize, &Event)) -> RowColumn {
    fn read(row: &Row, index: usize) -> Value<'_> {
        let count = row.counts()[index].filter(|_| !row.elapsed().is_zero());
        count.map(|count| count as f64 / row.elapsed().as_secs_f64()).into()
    }
    Column::element("", &format!("{}/s", event.name), Style::Count, read, index)
}

/// `index` is the metric's among the layout's.
pub(crate) fn metric((index, metric): (usize, &BoundMetric)) -> RowColumn {
    let style = match metric.definition.style {
        metric::Style::Decimals(decimals) => Style::Decimals(decimals),
        metric::Style::Percent => Style::Percent(1),
    };
    Column::element(&metric.name, &metric.heading, style, |row, index| row.measurement().metrics[index].into(), index)
}

/// `None` unless its events are counted.
pub(crate) fn cpi(layout: &Layout) -> Option<RowColumn> {
    layout.metric(metric::CPI).map(|index| metric((index, &layout.metrics[index])))
}
