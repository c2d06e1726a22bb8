//! Rows of cells, laid out in columns or as CSV.

use unicode_width::UnicodeWidthStr;

use crate::text::{csv_field, printable};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Align {
    Left,
    Right,
}

#[derive(Debug, Default)]
pub(crate) struct Table {
    headings: Vec<String>,
    aligns: Vec<Align>,
    widths: Vec<usize>,
    rows: Vec<Vec<String>>,
    /// The widths under which the headings were last printed.
    printed: Vec<usize>,
}

impl Table {
    /// A heading that starts with `>` is aligned to the right.
    pub(crate) fn new(headings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut table = Self::default();
        for heading in headings {
            let (align, heading) =
                heading.as_ref().strip_prefix('>').map_or((Align::Left, heading.as_ref()), |rest| (Align::Right, rest));
            table.aligns.push(align);
            table.widths.push(heading.width());
            table.headings.push(heading.to_owned());
        }
        table
    }

    pub(crate) fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        let cells: Vec<String> = cells.into_iter().map(|cell| printable(&cell).into_owned()).collect();
        self.widths.iter_mut().zip(&cells).for_each(|(width, cell)| *width = cell.width().max(*width));
        self.rows.push(cells);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Lays out the rows pushed since the last call. The headings come again only if a column has grown.
    pub(crate) fn render(&mut self) -> String {
        let rows = std::mem::take(&mut self.rows);
        let headings = (self.printed != self.widths).then_some(&self.headings);
        self.printed.clone_from(&self.widths);
        let line = |cells: &Vec<String>| {
            let padded = cells.iter().zip(&self.widths).zip(&self.aligns).map(|((cell, width), align)| {
                let padding = " ".repeat(width - cell.width());
                if *align == Align::Left { format!("{cell}{padding}") } else { format!("{padding}{cell}") }
            });
            padded.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
        };
        headings.into_iter().chain(&rows).map(line).collect()
    }
}

/// One line of CSV.
pub(crate) fn csv_line(cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    cells.into_iter().map(|cell| csv_field(cell.as_ref())).collect::<Vec<_>>().join(",") + "\n"
}
