//! The rows of `stat`, one interval at a time. Each format has a file.

mod csv;
mod json;
mod table;

use std::io::{self, Write};
use std::sync::Arc;

use super::Format;
use crate::measure::{Layout, Sweep};
use crate::note::Note;

pub(crate) enum StatWriter {
    Table(table::Tables),
    Csv(csv::CsvLines),
    Json(json::JsonLines),
}

impl StatWriter {
    pub(crate) fn new(format: Format, layout: &Arc<Layout>, hostname: Option<String>, has_intervals: bool) -> Self {
        match format {
            Format::Table => Self::Table(table::Tables::new(layout, has_intervals)),
            Format::Csv => Self::Csv(csv::CsvLines::new(layout, hostname)),
            Format::Json => Self::Json(json::JsonLines::new(layout, hostname.as_deref())),
        }
    }

    /// `warnings` go into the first row of JSON. The other formats leave them to standard error.
    pub(crate) fn write(&mut self, sweep: Sweep<'_>, warnings: &[Note], out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Table(tables) => out.write_all(tables.render(sweep).as_bytes()),
            Self::Csv(lines) => out.write_all(lines.render(sweep).as_bytes()),
            Self::Json(lines) => lines.write(sweep, warnings, out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::tests::{layout_with_new_metric, row, sweep};

    #[test]
    fn one_entry_in_the_table_of_metrics_reaches_every_format() {
        let layout = layout_with_new_metric();
        let rows = [row(&layout, "/a", &[(0, 0, vec![9, 9, 50, 20])], false)];
        for (format, expected) in [
            (Format::Table, ["cycles  NS/CYCLE", "20       2.5"]),
            (Format::Csv, ["cpus,ns_per_cycle,ended", ",2.5,false,true"]),
            (Format::Json, [r#""cpi":null"#, r#""metrics":{"ns_per_cycle":2.5}"#]),
        ] {
            let mut output = Vec::new();
            StatWriter::new(format, &layout, None, false).write(sweep(&rows), &[], &mut output).unwrap();
            let output = String::from_utf8(output).unwrap();
            assert!(expected.iter().all(|piece| output.contains(piece)), "{output}");
        }
    }
}
