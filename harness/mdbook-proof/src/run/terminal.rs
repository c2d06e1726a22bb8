//! Terminals: opens one for a command, and works out the text that bytes would leave on one.
//!
//! Colours are dropped, and carriage returns, backspaces and cursor movements overwrite as they would
//! on a screen that never wraps and never forgets a line. Tabs stay tabs.

use std::fs::File;
use std::io;

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use vte::{Params, Parser, Perform};

pub(crate) const COLUMNS: u16 = 80;
const ROWS: u16 = 24;

/// Gives the harness's end of a new terminal, and the path of the command's end.
pub(crate) fn open(columns: u16) -> io::Result<(File, String)> {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    grantpt(&master)?;
    unlockpt(&master)?;
    tcsetwinsize(&master, Winsize { ws_row: ROWS, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })?;
    fcntl_setfl(&master, OFlags::NONBLOCK)?;
    let path = ptsname(&master, Vec::new())?.to_string_lossy().into_owned();
    Ok((master.into(), path))
}

/// The lines as they were printed, control characters and all.
pub(crate) fn raw_lines(bytes: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes);
    text.trim_end().lines().map(|line| without_line_number(line, 0).trim_end().to_owned()).collect()
}

/// The lines that a terminal would show.
pub(crate) fn shown_lines(bytes: &[u8]) -> Vec<String> {
    let mut text = String::from_utf8_lossy(bytes);
    if text.contains(|c: char| c.is_control() && c != '\n' && c != '\t') {
        let mut screen = Screen::default();
        Parser::new().advance(&mut screen, text.as_bytes());
        text = screen.rows.iter().flat_map(|row| row.iter().chain(&['\n'])).copied().collect();
    }
    let shown = |line: &str| {
        // A message may follow text that had no newline. After a `/` it is another program's.
        let message = line.find("bash: ").filter(|&at| !line[..at].ends_with('/'));
        without_line_number(line, message.unwrap_or(0)).trim_end().to_owned()
    };
    text.trim_end().lines().map(shown).collect()
}

/// Drops the line number that bash, when it is not interactive, adds to a message that starts at `at`.
fn without_line_number(line: &str, at: usize) -> String {
    let (before, message) = line.split_at(at);
    let numbered =
        ["bash: line ", "bash: eval: line ", "main: line "].iter().find_map(|start| message.strip_prefix(start));
    match numbered.and_then(|rest| rest.split_once(": ")) {
        Some((number, message)) if number.parse::<u32>().is_ok() => format!("{before}bash: {message}"),
        _ => line.to_owned(),
    }
}

#[derive(Default)]
struct Screen {
    rows: Vec<Vec<char>>,
    row: usize,
    column: usize,
}

impl Screen {
    fn current_row(&mut self) -> &mut Vec<char> {
        if self.rows.len() <= self.row {
            self.rows.resize(self.row + 1, Vec::new());
        }
        &mut self.rows[self.row]
    }

    /// The first row that has not scrolled off.
    fn top(&self) -> usize {
        self.rows.len().max(self.row + 1).saturating_sub(ROWS.into())
    }
}

impl Perform for Screen {
    fn print(&mut self, c: char) {
        if c.is_control() && c != '\t' {
            return;
        }
        let column = self.column;
        let row = self.current_row();
        if row.len() <= column {
            row.resize(column + 1, ' ');
        }
        row[column] = c;
        self.column += 1;
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' => (self.row, self.column) = (self.row + 1, 0),
            b'\r' => self.column = 0,
            b'\x08' => self.column = self.column.saturating_sub(1),
            b'\t' => self.print('\t'),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, parameters: &Params, _: &[u8], _: bool, action: char) {
        let parameter = |index| parameters.iter().nth(index).map_or(0, |values| values[0]);
        let rows = usize::from(parameter(0).clamp(1, ROWS));
        let columns = |index| usize::from(parameter(index).clamp(1, COLUMNS));
        let (top, column) = (self.top(), self.column);
        match (action, parameter(0)) {
            ('A', _) => self.row = self.row.saturating_sub(rows),
            ('B', _) => self.row += rows,
            ('C', _) => self.column += columns(0),
            ('D', _) => self.column = column.saturating_sub(columns(0)),
            ('E', _) => (self.row, self.column) = (self.row + rows, 0),
            ('F', _) => (self.row, self.column) = (self.row.saturating_sub(rows), 0),
            ('G', _) => self.column = columns(0) - 1,
            ('H' | 'f', _) => (self.row, self.column) = (top + rows - 1, columns(1) - 1),
            ('K', 0) => self.current_row().truncate(column),
            ('K', 1) => self.current_row().iter_mut().take(column + 1).for_each(|cell| *cell = ' '),
            ('K', _) => self.current_row().clear(),
            ('J', 0) => {
                self.current_row().truncate(column);
                self.rows.truncate(self.row + 1);
            }
            ('J', 2) => self.rows.iter_mut().skip(top).for_each(Vec::clear),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::shown_lines;

    #[test]
    fn only_what_stays_on_the_screen_counts() {
        for (printed, shown) in [
            ("\x1b[1;31merror\x1b[0m: bad\x07\r\n", "error: bad"),
            ("\x1b]8;;file:///a\x1b\\link\x1b]8;;\x1b\\", "link"),
            ("10%\r50%\r\x1b[Kdone", "done"),
            ("abc\rx", "xbc"),
            ("a\n\nb 1\n\x1b[1A\x1b[2Kb 2\n", "a\n\nb 2"),
            ("_\x08a\té", "a\té"),
            ("\n\n\n\x1b[2J\x1b[Hnew", "new"),
            ("v: bash: line 9: x: command not found", "v: bash: x: command not found"),
        ] {
            assert_eq!(shown_lines(printed.as_bytes()).join("\n"), shown);
        }
    }
}
