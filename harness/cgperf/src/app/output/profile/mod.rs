//! A profile as a screen, as JSON and CSV, and as the files that other tools read.

mod flame_graph;
mod pprof;

use std::fmt::Write;
use std::path::Path;

use super::column::{self, Column, Style};
use super::report::bar;
use super::table::Table;
use super::{Format, html, json};
use crate::note::Note;
use crate::profile::summary::{Function, Profile, StackNode};
use crate::text::{grouped, or_unknown, printable};

/// How many lines each part of the screen has at most.
const PROCESSES: usize = 5;
const LIBRARIES: usize = 5;
const FUNCTIONS: usize = 12;
const LINES: usize = 5;
const WIDTH: usize = 110;
/// A smaller share is not shown there.
const LEAST_SHARE: f64 = 0.005;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileFormat {
    Json,
    Folded,
    Pprof,
    FlameGraph,
}

impl FileFormat {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let endings =
            [(".json", Self::Json), (".folded", Self::Folded), (".pb.gz", Self::Pprof), (".html", Self::FlameGraph)];
        endings.into_iter().find_map(|(ending, format)| name.ends_with(ending).then_some(format))
    }

    /// How each such file begins.
    pub(crate) fn start(self) -> &'static [u8] {
        match self {
            Self::Json => br#"{"schema":1,"event":"#,
            Self::Folded => b"",
            Self::Pprof => b"\x1f\x8b",
            Self::FlameGraph => html::START.as_bytes(),
        }
    }

    pub(crate) fn render(self, profile: &Profile, warnings: &[Note]) -> Vec<u8> {
        match self {
            Self::Json => json(profile, warnings).into_bytes(),
            Self::Folded => folded(profile).into_bytes(),
            Self::Pprof => pprof::render(profile, warnings),
            Self::FlameGraph => flame_graph::page(profile, warnings).into_bytes(),
        }
    }
}

pub(crate) fn render(profile: &Profile, format: Format, warnings: &[Note]) -> String {
    const CSV: [Column<Function>; 5] = [
        Column::for_programs("name", |function| function.name.as_str().into()),
        Column::for_programs("library", |function| function.library.as_str().into()),
        Column::for_programs("self", |function| function.own.into()),
        Column::for_programs("total", |function| function.total.into()),
        Column::for_programs("cpi", |function| function.cpi.into()),
    ];
    match format {
        Format::Table => screen(profile),
        Format::Json => json(profile, warnings),
        Format::Csv => column::csv(&CSV, &profile.functions),
    }
}

fn method(profile: &Profile) -> String {
    let Profile { event, scope, elapsed_s, .. } = profile;
    let rate = match profile.period {
        Some(period) => format!("at 1 in {period}"),
        None => format!("at {} Hz", profile.frequency.unwrap_or_default()),
    };
    let (samples, lost) = (grouped(profile.samples), grouped(profile.lost));
    let only = if *scope == "user+kernel" { "" } else { " only" };
    format!("{samples} samples of {event} {rate} in {elapsed_s:.2} s, in {scope} mode{only}; {lost} lost")
}

pub(crate) fn screen(profile: &Profile) -> String {
    let mut text = format!("{}: {}\n", printable(&profile.title), method(profile));
    if profile.samples == 0 {
        return text + "Nothing ran, or its events were too few to sample.\n";
    }
    let percent = |share: f64| Style::Percent(1).show(share.into());
    // The first cell of each row is its share, which also gets a bar. `long` is the column that gives way.
    let mut section =
        |headings: &[&str], long: usize, most: usize, rows: &mut dyn Iterator<Item = (f64, Vec<String>)>| {
            let mut table = Table::new([&[""], headings].concat());
            for (share, cells) in rows.take(most).filter(|(share, _)| *share >= LEAST_SHARE) {
                table.push([bar(share), percent(share)].into_iter().chain(cells));
            }
            if !table.is_empty() {
                table.shorten_to_fit(long + 1, WIDTH);
                text += &format!("\n{}", table.render());
            }
        };
    let known = |number: Option<u32>| or_unknown(number, |number| number.to_string());

    let has_ranks = profile.processes.iter().any(|process| process.rank.is_some());
    let mut processes = profile.processes.iter().map(|process| {
        let cells =
            [known(process.pid), process.name.clone()].into_iter().chain(has_ranks.then(|| known(process.rank)));
        (process.share, cells.collect())
    });
    section(&[">SHARE", ">PID", "PROCESS", ">RANK"][..3 + usize::from(has_ranks)], 2, PROCESSES, &mut processes);

    let mut libraries = profile.libraries.iter().map(|library| (library.share, vec![library.name.clone()]));
    section(&[">SHARE", "LIBRARY"], 1, LIBRARIES, &mut libraries);

    let has_cpi = profile.functions.iter().any(|function| function.cpi.is_some());
    let mut functions = profile.functions.iter().map(|function| {
        let cpi = has_cpi.then(|| Style::Decimals(2).show(function.cpi.into()));
        let names = [function.name.clone(), function.library.clone()];
        (function.own, [percent(function.total)].into_iter().chain(cpi).chain(names).collect())
    });
    let headings = [">SELF", ">TOTAL", ">CPI", "FUNCTION", "LIBRARY"].into_iter();
    let headings: Vec<&str> = headings.filter(|heading| has_cpi || *heading != ">CPI").collect();
    section(&headings, headings.len() - 2, FUNCTIONS, &mut functions);

    let mut lines: Vec<_> =
        profile.functions.iter().flat_map(|it| it.lines.iter().map(move |line| (line, it))).collect();
    lines.sort_by(|(a, _), (b, _)| b.share.total_cmp(&a.share));
    let mut lines = lines.into_iter().map(|(line, function)| {
        let file = line.file.rsplit('/').next().unwrap_or_default();
        (line.share, vec![format!("{file}:{}", line.line), function.name.clone()])
    });
    section(&[">SELF", "LINE", "FUNCTION"], 2, LINES, &mut lines);
    text
}

/// What a stack counts for in a flame graph. The samples of a clock all weigh the same.
fn weight(profile: &Profile, node: &StackNode) -> u64 {
    if profile.is_clock { node.samples } else { node.events }
}

/// `process;caller;leaf COUNT`, in which no name can hold a semicolon.
fn folded(profile: &Profile) -> String {
    let mut text = String::new();
    for (place, node) in profile.nodes.iter().enumerate().filter(|(_, node)| node.events > 0) {
        let mut names: Vec<String> =
            profile.stack(place).map(|place| printable(&profile.nodes[place].name).replace(';', ":")).collect();
        names.reverse();
        let _ = writeln!(text, "{} {}", names.join(";"), weight(profile, node));
    }
    text
}
