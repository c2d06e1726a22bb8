//! Draws the screen.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line as Text, Span};
use ratatui::widgets::{Block, Clear, Paragraph, Row, Table, Wrap};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{Column, HISTORY, Line, Mode, Screen};
use crate::hugepages::{Hugepages, NodePool};
use crate::text::{or_unknown, size};

const BAR_WIDTH: u64 = 16;
const MIN_NAME_WIDTH: usize = 16;
const KEYS: &str = "q quit  ←→ sort  r reverse  / filter  e explain  p profile  ? help";
const HELP: &str = "\
←  →  s     sort by another column      r     reverse the order
↑  ↓  PgUp  select                      /     filter by name
Enter  e    explain the selected row    p     profile it
Esc         clear the filter            q     quit

CPI      cycles per instruction: lower is more work per cycle
CPUS     CPUs kept busy, on average
WAIT     share of the time waiting for a CPU, memory or I/O
/ki      per thousand instructions;  /s  per second
RUN      share of the time on the PMU; the rest is scaled
HISTORY  recent intervals, from 0 to the row's own peak
-        unknown, which is never shown as 0
Bars     hugepages in use, of each node's share of a pool";

impl Screen {
    pub(crate) fn draw(&mut self, frame: &mut Frame<'_>) {
        let bars = self.hugepages.as_ref().map(bars).unwrap_or_default();
        let bars_height = (bars.len() as u16).min(frame.area().height / 3);
        let heights = [1, bars_height, u16::from(self.note.is_some()), 1].map(Constraint::Length);
        let [title, table, pools, note, keys] =
            Layout::vertical([heights[0], Constraint::Fill(1), heights[1], heights[2], heights[3]]).areas(frame.area());

        self.page = usize::from(table.height.saturating_sub(1)).max(1);
        let length = self.visible().len();
        self.cursor = self.cursor.min(length.saturating_sub(1));
        let lowest = (self.cursor + 1).saturating_sub(self.page);
        self.scroll = self.scroll.clamp(lowest, self.cursor).min(length.saturating_sub(self.page));
        let lines = self.visible();
        let count = if self.filter.is_empty() {
            lines.len().to_string()
        } else {
            format!("{} of {}", lines.len(), self.lines.len())
        };
        let method = self.method.as_deref().unwrap_or("counting the first interval");
        frame.render_widget(
            Text::from(format!("cgperf top  {}  workloads: {count}  {method}", self.hostname)).bold(),
            title,
        );
        frame.render_widget(self.table(&lines, table.width.into()), table);
        frame.render_widget(Paragraph::new(bars), pools);
        frame.render_widget(Text::from(self.note.as_deref().unwrap_or_default()).yellow(), note);
        let footer = match self.mode {
            Mode::Filtering => Text::from(format!("filter: {}_  (Enter keeps it, Esc clears it)", self.filter)),
            _ if self.filter.is_empty() => Text::from(KEYS).dim(),
            _ => Text::from(format!("filter: {}  {KEYS}", self.filter)),
        };
        frame.render_widget(footer, keys);
        if self.mode == Mode::Help {
            draw_help(frame);
        }
        if let Some(explanation) = &self.explanation {
            let text = format!("{explanation}\nAny key closes this.");
            frame.render_widget(Clear, frame.area());
            frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: false }), frame.area());
        }
    }

    /// Columns that do not fit are dropped from the right, history first, so that no number is ever cut short.
    fn table(&self, lines: &[&Line], width: usize) -> Table<'static> {
        let page = &lines[self.scroll..lines.len().min(self.scroll + self.page)];
        let arrow = |column: Option<usize>| match (self.sort == column, self.reversed == column.is_none()) {
            (false, _) => "",
            (true, true) => "▼",
            (true, false) => "▲",
        };
        let cells = |heading: String, cell: &dyn Fn(&Line) -> String| -> Vec<String> {
            [heading].into_iter().chain(page.iter().map(|line| cell(line))).collect()
        };
        let figure = |(at, column): (usize, &Column<_>)| {
            (
                true,
                cells(format!("{}{}", arrow(Some(at)), column.heading), &|line| {
                    column.style.show(line.values[at].into())
                }),
            )
        };
        let mut columns = vec![(false, cells("STATUS".to_owned(), &|line| line.status.clone()))];
        columns.extend(self.columns.iter().enumerate().map(figure));
        columns
            .push((false, cells(format!("{:HISTORY$}", format!("{} HISTORY", self.columns[0].heading)), &sparkline)));

        let widest = |cells: &[String]| cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
        let taken = |columns: &[(bool, Vec<String>)]| columns.iter().map(|(_, cells)| widest(cells) + 2).sum::<usize>();
        while !columns.is_empty() && taken(&columns) + MIN_NAME_WIDTH > width {
            columns.pop();
        }
        let names = cells(format!("{}WORKLOAD", arrow(None)), &|line| shortened(&line.title, width - taken(&columns)));
        columns.insert(0, (false, names));

        let row = |at: usize| {
            Row::new(columns.iter().map(|(right, cells)| {
                if *right { Text::from(cells[at].clone()).right_aligned() } else { cells[at].clone().into() }
            }))
        };
        let rows = page.iter().enumerate().map(|(at, line)| {
            let is_selected = self.scroll + at == self.cursor;
            row(at + 1).style(if is_selected { style(line).underlined().bold() } else { style(line) })
        });
        let widths = columns.iter().map(|(_, cells)| Constraint::Length(widest(cells) as u16));
        Table::new(rows, widths).column_spacing(2).header(row(0).reversed())
    }
}

fn style(line: &Line) -> Style {
    match (line.is_complete, line.is_running) {
        (false, _) => Style::new().yellow(),
        (true, false) => Style::new().dim(),
        (true, true) => Style::new(),
    }
}

/// Keeps the end of a name, which tells siblings apart.
fn shortened(name: &str, width: usize) -> String {
    if name.width() <= width {
        return name.to_owned();
    }
    let mut used = 1;
    let kept: Vec<char> = name
        .chars()
        .rev()
        .take_while(|c| {
            used += c.width().unwrap_or(0);
            used <= width
        })
        .collect();
    ['…'].into_iter().chain(kept.into_iter().rev()).collect()
}

fn sparkline(line: &Line) -> String {
    const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let peak = line.history.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max);
    line.history.iter().map(|value| value.map_or('·', |value| LEVELS[(value / peak * 7.0).round() as usize])).collect()
}

/// One line for each node, with a bar for each pool that it has pages of.
fn bars(hugepages: &Hugepages) -> Vec<Text<'static>> {
    let bar = |pool: &NodePool| {
        let used = pool.free.map(|free| pool.total.saturating_sub(free));
        let filled = used.map_or(0, |used| (used * BAR_WIDTH).div_ceil(pool.total)) as usize;
        [
            Span::from(format!("  {:>4} ", size(pool.size_bytes))),
            Span::from("█".repeat(filled)).fg(if pool.free == Some(0) { Color::Red } else { Color::Green }),
            Span::from("░".repeat(BAR_WIDTH as usize - filled)).dim(),
            Span::from(format!(" {:<9}", format!("{}/{}", or_unknown(used, |used| used.to_string()), pool.total))),
        ]
    };
    let stocked = hugepages.nodes.iter().filter(|node| node.pools.iter().any(|pool| pool.total > 0));
    let line = |node: &crate::hugepages::Node| {
        [Span::from(format!("node {}", node.id))]
            .into_iter()
            .chain(node.pools.iter().filter(|pool| pool.total > 0).flat_map(bar))
            .collect()
    };
    stocked.map(line).collect()
}

fn draw_help(frame: &mut Frame<'_>) {
    let width = HELP.lines().map(UnicodeWidthStr::width).max().unwrap_or(0) + 2;
    let area: Rect =
        frame.area().centered(Constraint::Length(width as u16), Constraint::Length(HELP.lines().count() as u16 + 2));
    frame.render_widget(Clear, area);
    frame.render_widget(Paragraph::new(HELP).block(Block::bordered().title(" Help: any key closes it ")), area);
}
