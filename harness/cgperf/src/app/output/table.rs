//! Rows of cells, laid out in columns or as CSV.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::text::{csv_field, printable};

const GAP: &str = "  ";
const NARROWEST_SHORTENED: usize = 24;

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

    /// Takes the middle out of one column's longest cells, so that rows fit in `width`. Says whether it took any.
    pub(crate) fn shorten_to_fit(&mut self, column: usize, width: usize) -> bool {
        let whole: usize = self.widths.iter().sum::<usize>() + GAP.len() * (self.widths.len() - 1);
        let room = self.widths[column].saturating_sub(whole.saturating_sub(width)).max(NARROWEST_SHORTENED);
        if room >= self.widths[column] {
            return false;
        }
        self.widths[column] = room;
        for cell in self.rows.iter_mut().map(|row| &mut row[column]).filter(|cell| cell.width() > room) {
            let start = within_width(cell.chars(), (room - 1) / 2);
            let end = within_width(cell.chars().rev(), room / 2);
            *cell = start.into_iter().chain(['…']).chain(end.into_iter().rev()).collect();
        }
        true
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
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                if *align == Align::Left { format!("{cell}{padding}") } else { format!("{padding}{cell}") }
            });
            padded.collect::<Vec<_>>().join(GAP).trim_end().to_owned() + "\n"
        };
        headings.into_iter().chain(&rows).map(line).collect()
    }
}

/// As many of the first characters as fit in `width` columns.
fn within_width(characters: impl Iterator<Item = char>, width: usize) -> Vec<char> {
    let (mut taken, mut used) = (Vec::new(), 0);
    for character in characters {
        used += character.width().unwrap_or(0);
        if used > width {
            break;
        }
        taken.push(character);
    }
    taken
}

/// One line of CSV.
pub(crate) fn csv_line(cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    cells.into_iter().map(|cell| csv_field(cell.as_ref())).collect::<Vec<_>>().join(",") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cells_that_are_too_long_lose_their_middle() {
        let table = || {
            let mut table = Table::new(["NAME", "PATH"]);
            for path in ["/short", "/abcdefghijklmnopqrstuvwxyz/0123456789", &"漢".repeat(19)] {
                table.push(["a".to_owned(), path.to_owned()]);
            }
            table
        };
        assert!(!table().shorten_to_fit(1, 44));
        for width in [30, 0] {
            let mut narrow = table();
            assert!(narrow.shorten_to_fit(1, width));
            let expected = "NAME  PATH\na     /short\na     /abcdefghij…z/0123456789\na     漢漢漢漢漢…漢漢漢漢漢漢\n";
            assert_eq!(narrow.render(), expected);
        }
    }
}
