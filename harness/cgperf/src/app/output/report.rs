//! Reports as a screen of text, as JSON lines and as CSV. A saved report may hold any text, so all of it is escaped.

use serde_json::Value;

use super::time::{length, local_time};
use super::{Format, column, json, report_columns};
use crate::counter::probe::NO_PMU;
use crate::note::{Code, Note};
use crate::report::{Evidence, Finding, Report};
use crate::text::{UNKNOWN, grouped, or_unknown, printable, size};

const WIDTH: usize = 100;
const BAR: usize = 20;
const NAMED_HOSTS: usize = 4;
/// Any program reads about this much of libraries and settings.
const NOTABLE_CACHE_BYTES: u64 = 16 << 20;
/// The chapter that has a section for each finding.
const GUIDE: &str = "why-slow.html";

/// `warnings` go into the first line of JSON.
pub(crate) fn render(reports: &[Report], format: Format, mut warnings: &[Note]) -> String {
    match format {
        Format::Table => reports.iter().map(screen).collect::<Vec<_>>().join("\n"),
        Format::Json => reports.iter().map(|report| json(report, std::mem::take(&mut warnings))).collect(),
        Format::Csv => column::csv(&report_columns::csv(), reports),
    }
}

/// Runs of one command: the one that failed, or else the median.
pub(crate) fn runs(reports: &[Report]) -> String {
    let mut sorted: Vec<&Report> = reports.iter().collect();
    sorted.sort_by(|a, b| a.elapsed_s.total_cmp(&b.elapsed_s));
    let [fastest, .., slowest] = sorted[..] else { return render(reports, Format::Table, &[]) };
    let (shown, which) = match reports.iter().find(|report| report.has_failed()) {
        Some(failed) => (failed, "the one that failed"),
        None => (sorted[sorted.len() / 2], "the median"),
    };
    let (count, low, high) = (reports.len(), fastest.elapsed_s, slowest.elapsed_s);
    format!("{count} runs took from {low:.3} to {high:.3} s. This is {which}.\n{}", screen(shown))
}

/// A line for each workload, and then the screens of those with findings, the costliest first.
pub(crate) fn overview(reports: &[Report]) -> String {
    let cost = |report: &&Report| report.findings.first().map_or(-2.0, |finding| finding.cost.unwrap_or(-1.0));
    let mut sorted: Vec<&Report> = reports.iter().collect();
    sorted.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
    let screens =
        sorted.iter().filter(|report| !report.findings.is_empty()).map(|report| format!("\n{}", screen(report)));
    column::table(&report_columns::OVERVIEW, sorted.iter().copied()) + &screens.collect::<String>()
}

pub(super) fn bar(share: f64) -> String {
    let filled = (share.clamp(0.0, 1.0) * BAR as f64).round() as usize;
    "█".repeat(filled) + &"░".repeat(BAR - filled)
}

pub(crate) fn screen(report: &Report) -> String {
    let mut text = heading(report);
    for (label, share, figures) in gauges(report) {
        let bar = share.map_or_else(|| " ".repeat(BAR), bar);
        text += &format!("{label:<13}{bar}  {figures}\n");
    }
    text += &counts(report);
    text += &super::jobs::hosts(report);
    for (number, finding) in (1..).zip(&report.findings) {
        text += &self::finding(number, finding);
    }
    text += match (report.findings.is_empty(), report.unchecked.is_empty()) {
        (true, true) => "\nNo findings.\n",
        (true, false) => "\nNo findings in what could be checked.\n",
        (false, _) => "\n",
    };
    for (label, remark) in remarks(report) {
        text += &paragraph(&format!("{:<13}", format!("{label}:")), &remark);
    }
    text.trim_end().to_owned() + "\n"
}

/// What was not checked, and the notes, each with its label.
pub(super) fn remarks(report: &Report) -> Vec<(&'static str, String)> {
    let (mut remarks, mut reasons) = (Vec::new(), Vec::new());
    for unchecked in &report.unchecked {
        if !reasons.contains(&&unchecked.why) {
            reasons.push(&unchecked.why);
            let ids = report.unchecked.iter().filter(|other| other.why == unchecked.why).map(|other| other.id.as_str());
            remarks.push(("Not checked", format!("{} ({})", ids.collect::<Vec<_>>().join(", "), unchecked.why)));
        }
    }
    for note in report.notes.iter().filter(|note| !is_about_cpi(&note.code)) {
        let is_gap = report.complete == Some(false) && note.code.parse().ok().is_none_or(Code::is_about_missing_work);
        remarks.push((if is_gap { "Incomplete" } else { "Note" }, note.message.clone()));
    }
    remarks
}

/// Who it is, and when and where it ran.
pub(super) fn title_and_course(report: &Report) -> (String, String) {
    let hosts = match &report.hosts[..] {
        [] => String::new(),
        hosts if hosts.len() <= NAMED_HOSTS => format!(" on {}", hosts.join(", ")),
        hosts => format!(" on {} hosts", hosts.len()),
    };
    let mut title = title(report).to_owned();
    if let Some(started) = report.started.filter(|_| !report.timelines.is_empty()) {
        let name = report.name.as_ref().filter(|name| !title.ends_with(*name)).map(|name| format!(" \"{name}\""));
        let user = report.user.as_ref().map(|user| format!(" of {user}"));
        title.extend(name.into_iter().chain(user));
        return (title, format!("{} from {}{hosts}", length(report.elapsed_s), local_time(started)));
    }
    let course = match report.exit {
        Some(exit) => format!("{} after {:.2} s{hosts}", exit.describe(), report.elapsed_s),
        None => format!("watched for {:.2} s{hosts}", report.elapsed_s),
    };
    (title, course)
}

fn heading(report: &Report) -> String {
    let (title, course) = title_and_course(report);
    let method = match report.method.as_deref() {
        Some("cgroup") => ", in a cgroup of its own",
        Some("inherited") => ", by inherited counters",
        Some("rusage") => ", by rusage",
        _ => "",
    };
    format!("{}: {}{method}\n", printable(&title), printable(&course))
}

/// The top-down shares, which get bars.
pub(super) const SLOTS: [(&str, &str); 7] = [
    ("retiring", "Retiring"),
    ("frontend_bound", "Frontend"),
    ("bad_speculation", "Bad guesses"),
    ("backend_bound", "Backend"),
    ("memory_bound", "  memory"),
    ("core_bound", "  core"),
    ("smt_contention", "SMT sibling"),
];

/// Each line's label, how full its bar is, and its figures.
pub(super) fn gauges(report: &Report) -> Vec<(&'static str, Option<f64>, String)> {
    let Report { cpu, memory, waited, .. } = report;
    let allocated = cpu.allocated.map(|cpus| format!(" of {}", (cpus * 100.0).round() / 100.0)).unwrap_or_default();
    let mut used = or_unknown(cpu.used, |used| format!("{used:.2}{allocated} CPUs"));
    if let Some(cores) = cpu.cores_allocated {
        used += &format!(" on {cores} core{}", if cores == 1.0 { "" } else { "s" });
    }
    if let Some((user_s, system_s)) = cpu.user_s.zip(cpu.system_s) {
        used += &format!("; {user_s:.2} s user, {system_s:.2} s system");
    }
    let peak = or_unknown(memory.peak_bytes, |peak| {
        let at_least = if memory.peak_is_exact == Some(false) { "at least " } else { "" };
        let limit = memory.limit_bytes.map(|limit| format!(" of {}", size(limit))).unwrap_or_default();
        let host = if report.hosts.len() > 1 { ", on the fullest host" } else { "" };
        format!("{at_least}{}{limit} at its peak{host}", size(peak))
    });
    let fullness = |bytes: Option<u64>| Some(bytes? as f64 / memory.limit_bytes?.max(1) as f64);
    let share = |label, share: Option<f64>, of: &str| (label, share, or_unknown(share, |share| percent(share) + of));
    // Samples of the threads miss the waits of processes that come and go between them.
    let is_sampled = matches!(report.method.as_deref(), Some("inherited" | "rusage"));
    let mut gauges = vec![
        ("CPU", cpu.used.zip(cpu.allocated).map(|(used, allocated)| used / allocated), used),
        ("Memory", fullness(memory.peak_bytes), peak),
    ];
    let is_well_below_peak = |&bytes: &u64| {
        memory.peak_bytes.is_some_and(|peak| peak.saturating_sub(bytes) > (peak / 4).max(NOTABLE_CACHE_BYTES))
    };
    if let Some(needed) = memory.needed_bytes.filter(is_well_below_peak) {
        gauges.push(("  needed", fullness(Some(needed)), format!("at least {}, without page cache", size(needed))));
    }
    gauges.extend([
        share("CPU wait", waited.cpu, if is_sampled { " of the time, or more" } else { " of the time" }),
        share("  for quota", waited.quota, ""),
        share("Memory wait", waited.memory, ""),
        share("I/O wait", waited.io, ""),
        share("Hugepages", memory.huge_share, " of its memory"),
    ]);
    gauges.extend(memory.remote_share.map(|remote| share("Remote NUMA", Some(remote), " of its memory")));
    for (name, label) in SLOTS {
        let slots = report.metrics.get(name).copied().flatten();
        gauges.extend(
            slots.map(|slots| share(label, Some(slots), if name == "retiring" { " of the slots" } else { "" })),
        );
    }
    gauges
}

/// Whether a note says only why there is no CPI, which has a line of its own.
fn is_about_cpi(code: &str) -> bool {
    [Code::NoPmu, Code::NoCounters, Code::Idle].iter().any(|known| known.as_str() == code)
}

fn counts(report: &Report) -> String {
    count_lines(report).into_iter().map(|(label, figures)| paragraph(&format!("{label:<13}"), &figures)).collect()
}

/// The CPI and the counts, each with its label.
pub(super) fn count_lines(report: &Report) -> Vec<(&'static str, String)> {
    let cpi = match (report.cpi, report.notes.iter().find(|note| is_about_cpi(&note.code))) {
        (Some(cpi), _) => {
            let scope = report.scope.as_ref().map(|scope| format!(" in {scope} mode")).unwrap_or_default();
            let running = report.running_ratio.filter(|&ratio| ratio < 1.0);
            let scaled = running.map(|ratio| format!(", counted for {} of the time", crate::text::percent(ratio)));
            format!("{cpi:.3}{scope}{}", scaled.unwrap_or_default())
        }
        (None, Some(note)) if note.code == Code::NoPmu.as_str() => format!("none: {NO_PMU}"),
        (None, Some(note)) => format!("none: {}", note.message),
        (None, None) if report.metrics.contains_key("cpi") => UNKNOWN.to_owned(),
        (None, None) => "none: cycles and instructions were not counted".to_owned(),
    };
    let metrics =
        report.metrics.iter().filter(|(name, _)| *name != "cpi" && SLOTS.iter().all(|(share, _)| share != name));
    let metrics = metrics.filter_map(|(name, value)| Some(format!("{name} {:.2}", (*value)?)));
    // The line for the CPU speaks for the clocks.
    let counts = report.counts.iter().filter(|(name, _)| !name.contains("-clock"));
    let figures: Vec<String> =
        counts.filter_map(|(name, count)| Some(format!("{name} {}", grouped((*count)?)))).chain(metrics).collect();
    [("CPI", cpi), ("Counts", figures.join(", "))].into_iter().filter(|(_, text)| !text.is_empty()).collect()
}

fn finding(number: usize, finding: &Finding) -> String {
    let mut text = format!("\n{}", paragraph(&format!("{number}. "), &format!("{}: {}", finding.id, finding.summary)));
    text += &paragraph("   Evidence: ", &evidence(&finding.evidence));
    for suspect in &finding.suspects {
        let (name, cgroup) = (suspect.name.as_deref().unwrap_or(UNKNOWN), suspect.cgroup.as_deref().unwrap_or(UNKNOWN));
        text += &paragraph("   Suspect:  ", &format!("{name} in {cgroup}: {}", evidence(&suspect.evidence)));
    }
    text + &paragraph("   Try:      ", &finding.advice)
        + &paragraph("   Guide:    ", &format!("{GUIDE}#{}", finding.id))
}

pub(super) fn evidence(evidence: &Evidence) -> String {
    let figure = |(name, value): (&String, &Value)| match (value, value.as_f64()) {
        (_, Some(bytes)) if name.ends_with("_bytes") => {
            format!("{}={}", name.trim_end_matches("_bytes"), size(bytes as u64))
        }
        (_, Some(share)) if name.ends_with("_share") => {
            format!("{}={}", name.trim_end_matches("_share"), percent(share))
        }
        (Value::Number(number), Some(figure)) if number.is_f64() && figure < 100.0 => format!("{name}={figure:.2}"),
        (_, Some(figure)) => format!("{name}={figure:.0}"),
        (Value::String(text), _) => format!("{name}={text}"),
        _ => format!("{name}={value}"),
    };
    evidence.iter().map(figure).collect::<Vec<_>>().join(" ")
}

/// Wraps `text` beside its label. Paths, flags and commands in backquotes stay whole, so that they can be copied.
fn paragraph(label: &str, text: &str) -> String {
    let indent = " ".repeat(label.len());
    let options = textwrap::Options::new(WIDTH).initial_indent(label).subsequent_indent(&indent).break_words(false);
    // A control character, which printable text cannot have, stands for a command's spaces meanwhile.
    let glue = |(place, part): (usize, &str)| if place % 2 == 1 { part.replace(' ', "\x7f") } else { part.to_owned() };
    let text = Vec::from_iter(printable(text).split('`').enumerate().map(glue)).join("`");
    textwrap::fill(&text, options.word_splitter(textwrap::WordSplitter::NoHyphenation)).replace('\x7f', " ") + "\n"
}

pub(super) fn title(report: &Report) -> &str {
    [&report.title, &report.name, &report.cgroup].into_iter().flatten().next().map_or(UNKNOWN, String::as_str)
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}
