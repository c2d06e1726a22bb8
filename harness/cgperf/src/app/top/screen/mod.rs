//! `cgperf top` without its terminal: what is on the screen, and what keys do to it.

#[cfg(test)]
mod tests;
mod view;

use std::cmp::Ordering;
use std::collections::{HashMap, VecDeque};

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::inspector::Waits;
use crate::app::output::column::{Column, Style, Value};
use crate::app::output::row_columns::{self, CPUS, RUNNING, STATUS};
use crate::hugepages::Hugepages;
use crate::measure::BoundMetric;
use crate::measure::{Layout, Row, Status, Sweep};
use crate::text::printable;

/// The intervals of history that a row shows.
const HISTORY: usize = 12;

/// The inspector measures these, and no row has them. They are in the order of [`Waits`].
const WAIT_HEADINGS: [&str; 3] = ["WAIT:CPU", "MEM", "IO"];

#[derive(Debug)]
struct Line {
    id: u64,
    title: String,
    status: String,
    is_complete: bool,
    is_running: bool,
    /// One for each column.
    values: Vec<Option<f64>>,
    /// Of the first column, oldest first.
    history: VecDeque<Option<f64>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    Browsing,
    Filtering,
    Help,
    /// With the id of the row.
    Explaining(u64),
    Profiling(u64),
}

#[derive(Debug)]
pub(crate) struct Screen {
    hostname: String,
    /// The scope and source of the rows.
    method: Option<String>,
    columns: Vec<Column<Row>>,
    lines: HashMap<u64, Line>,
    hugepages: Option<Hugepages>,
    /// The last warning, and the line that shows it unless a row has a note.
    warning: Option<String>,
    note: Option<String>,
    /// The column to sort by, largest first; `None` for names.
    sort: Option<usize>,
    reversed: bool,
    filter: String,
    mode: Mode,
    /// The first line that is shown, and the one that is selected.
    scroll: usize,
    cursor: usize,
    explanation: Option<String>,
    /// How many lines the last drawing had room for.
    page: usize,
}

impl Screen {
    pub(crate) fn new(layout: &Layout, hostname: Option<String>) -> Self {
        let events = &layout.events;
        // A window has less room than `stat` takes.
        let narrow = |mut column: Column<Row>| {
            column.style = if let Style::Percent(_) = column.style { Style::Percent(0) } else { Style::Decimals(2) };
            column
        };
        let mut columns = Vec::from_iter(row_columns::cpi(layout).map(narrow));
        let cpus = columns.len();
        columns.push(CPUS);
        columns.extend(layout.shown_metrics().map(row_columns::metric).map(narrow));
        // An event that no metric speaks for is shown as a rate.
        let inputs = layout.metrics.iter().flat_map(BoundMetric::places);
        let spoken_for: Vec<usize> = inputs.map(|place| events.column_of(place)).collect();
        for (place, event) in events.distinct().enumerate() {
            if !event.is_clock() && !spoken_for.contains(&place) {
                columns.push(row_columns::rate((place, event)));
            }
        }
        // Software events never wait for a counter.
        if !events.list.iter().all(|event| event.is_software()) {
            let mut running = RUNNING;
            running.heading = "RUN".into();
            columns.push(running);
        }
        Self {
            hostname: printable(&hostname.unwrap_or_default()).into_owned(),
            method: None,
            columns,
            lines: HashMap::new(),
            hugepages: None,
            warning: None,
            note: None,
            sort: Some(cpus),
            reversed: false,
            filter: String::new(),
            mode: Mode::Browsing,
            scroll: 0,
            cursor: 0,
            explanation: None,
            page: 1,
        }
    }

    /// Shows an interval's rows. A workload that is not among them is forgotten.
    pub(crate) fn show(&mut self, sweep: Sweep<'_>) {
        self.note.clone_from(&self.warning);
        let mut before = std::mem::take(&mut self.lines);
        for row in sweep.rows {
            let values: Vec<_> = self.columns.iter().map(|column| column.value(row).number()).collect();
            let mut history = before.remove(&row.id).map(|line| line.history).unwrap_or_default();
            if history.len() == HISTORY {
                history.pop_front();
            }
            history.push_back(values[0]);
            let line = Line {
                id: row.id,
                title: printable(&row.subject.title()).into_owned(),
                status: STATUS.show(row),
                is_complete: row.complete(),
                is_running: !row.ended() && row.status() != Status::Idle,
                values,
                history,
            };
            if let Some(note) = row.measurement().own_notes().first() {
                self.note = Some(format!("{}: {}", line.title, note.message()));
            }
            self.lines.insert(row.id, line);
        }
        let mut methods: Vec<String> =
            sweep.rows.iter().map(|row| format!("{}, {}", row.scope(), row.source.as_str())).collect();
        methods.sort_unstable();
        methods.dedup();
        self.method = Some(methods.join("; "));
    }

    /// They go just after CPUS, so that a narrow window keeps them.
    pub(crate) fn add_wait_columns(&mut self) {
        let after = 1 + self.columns.iter().position(|column| column.key == CPUS.key).unwrap_or(0);
        let column = |heading| Column::for_people(heading, Style::Percent(0), |_| Value::Unknown);
        self.columns.splice(after..after, WAIT_HEADINGS.map(column));
    }

    /// For the rows of the last interval, by their ids.
    pub(crate) fn show_waits(&mut self, waits: &HashMap<u64, Waits>) {
        for line in self.lines.values_mut() {
            for (value, column) in line.values.iter_mut().zip(&self.columns) {
                if let Some(place) = WAIT_HEADINGS.iter().position(|heading| *heading == column.heading) {
                    *value = waits.get(&line.id).and_then(|waits| waits[place]);
                }
            }
        }
    }

    /// The id of the row whose explanation is open.
    pub(crate) fn explained(&self) -> Option<u64> {
        if let Mode::Explaining(id) = self.mode { Some(id) } else { None }
    }

    /// The id of the row whose profile is open.
    pub(crate) fn profiled(&self) -> Option<u64> {
        if let Mode::Profiling(id) = self.mode { Some(id) } else { None }
    }

    pub(crate) fn show_explanation(&mut self, explanation: Option<String>) {
        self.explanation = explanation;
    }

    pub(crate) fn show_hugepages(&mut self, hugepages: Option<Hugepages>) {
        self.hugepages = hugepages;
    }

    pub(crate) fn show_note(&mut self, note: &str) {
        self.warning = Some(printable(note).into_owned());
        self.note.clone_from(&self.warning);
    }

    /// Acts on a key. Returns false to quit.
    pub(crate) fn press(&mut self, key: KeyEvent) -> bool {
        let last = self.columns.len() - 1;
        match (self.mode, key.code) {
            (_, KeyCode::Char('c')) if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            (Mode::Help | Mode::Explaining(_) | Mode::Profiling(_), _) | (Mode::Filtering, KeyCode::Enter) => {
                self.mode = Mode::Browsing
            }
            (_, KeyCode::Esc) => (self.mode, self.filter) = (Mode::Browsing, String::new()),
            (Mode::Filtering, KeyCode::Backspace) => drop(self.filter.pop()),
            (Mode::Filtering, KeyCode::Char(c)) if !c.is_control() => self.filter.push(c),
            (_, KeyCode::Char('q')) => return false,
            (_, KeyCode::Char('?' | 'h')) => self.mode = Mode::Help,
            (_, KeyCode::Char('/')) => self.mode = Mode::Filtering,
            (_, KeyCode::Enter | KeyCode::Char('e')) => {
                self.mode = self.visible().get(self.cursor).map_or(Mode::Browsing, |line| Mode::Explaining(line.id));
            }
            (_, KeyCode::Char('p')) => {
                self.mode = self.visible().get(self.cursor).map_or(Mode::Browsing, |line| Mode::Profiling(line.id));
            }
            (_, KeyCode::Char('r')) => self.reversed = !self.reversed,
            (_, KeyCode::Right | KeyCode::Char('s' | '>')) => {
                self.sort = self.sort.map_or(Some(0), |at| (at < last).then_some(at + 1))
            }
            (_, KeyCode::Left | KeyCode::Char('<')) => self.sort = self.sort.map_or(Some(last), |at| at.checked_sub(1)),
            (_, KeyCode::Down | KeyCode::Char('j')) => self.cursor = self.cursor.saturating_add(1),
            (_, KeyCode::Up | KeyCode::Char('k')) => self.cursor = self.cursor.saturating_sub(1),
            (_, KeyCode::PageDown) => self.cursor = self.cursor.saturating_add(self.page),
            (_, KeyCode::PageUp) => self.cursor = self.cursor.saturating_sub(self.page),
            (_, KeyCode::Home) => self.cursor = 0,
            (_, KeyCode::End) => self.cursor = self.lines.len(),
            _ => {}
        }
        true
    }

    /// The lines that pass the filter, in order. Unknown values come last either way.
    fn visible(&self) -> Vec<&Line> {
        let filter = self.filter.to_lowercase();
        let mut lines: Vec<&Line> =
            self.lines.values().filter(|line| line.title.to_lowercase().contains(&filter)).collect();
        let directed = |order: Ordering| if self.reversed { order.reverse() } else { order };
        lines.sort_by(|a, b| match self.sort.map(|at| (a.values[at], b.values[at])) {
            None => directed(a.title.cmp(&b.title)),
            Some((Some(first), Some(second))) => directed(second.total_cmp(&first)).then_with(|| a.title.cmp(&b.title)),
            Some((first, second)) => (first.is_none(), &a.title).cmp(&(second.is_none(), &b.title)),
        });
        lines
    }
}
