//! Compares what a snippet's commands did with what its page says. Nothing here runs anything.

use std::fmt::Write;

use crate::book::snippet::{Snippet, Step};
use crate::compare::diff::{Edit, align};
use crate::compare::pattern;
use crate::run::shell::{End, OUTPUT_LIMIT, Output};

#[derive(Debug, Clone)]
pub(crate) struct Fault {
    pub line: usize,
    pub summary: String,
    /// The command, then a diff or its output.
    pub detail: String,
    /// Whether writing the real output into the page cures it.
    pub updatable: bool,
}

/// `outputs` has an entry for each step that ran.
pub(crate) fn find_faults(snippet: &Snippet, outputs: &[Output]) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (index, (step, output)) in snippet.steps.iter().zip(outputs).enumerate() {
        let exit = if index + 1 == snippet.steps.len() { snippet.attributes.exit } else { 0 };
        if let Some(summary) = describe_bad_ending(output, exit) {
            let detail = transcript(step, output);
            faults.push(Fault { line: step.line, summary, detail, updatable: false });
        } else if !pattern::matches(&step.expected, &output.lines, snippet.attributes.vary) {
            let summary = "the output differs (- page, + actual)".into();
            let detail = diff(step, output, snippet.attributes.vary);
            faults.push(Fault { line: step.line, summary, detail, updatable: true });
        }
    }
    if faults.iter().any(|fault| !fault.updatable) {
        return faults;
    }
    for bound in &snippet.bounds {
        let name = &bound.name;
        let actual: Vec<f64> = outputs.iter().flat_map(|out| bound.values(&out.lines)).collect();
        let mut shown = snippet.steps.iter().flat_map(|step| bound.values(&step.expected));
        let (summary, updatable) = if actual.is_empty() {
            (format!("`range {bound}` found no number under or beside `{name}`"), false)
        } else if let Some(value) = actual.iter().find(|&&value| !bound.allows(value)) {
            (format!("{name} is {value}, outside `range {bound}`"), false)
        } else if let Some(value) = shown.find(|&value| !bound.allows(value)) {
            (format!("the page shows {name} as {value}, outside `range {bound}`"), true)
        } else {
            continue;
        };
        let steps = snippet.steps.iter().zip(outputs);
        let detail = steps.map(|(step, output)| transcript(step, output)).collect();
        faults.push(Fault { line: bound.line, summary, detail, updatable });
    }
    faults
}

pub(crate) fn describe_bad_ending(output: &Output, exit: u8) -> Option<String> {
    const NOT_FOUND: u8 = 127;
    // A pipeline hides the status of a missing program, and `...` would hide bash's message.
    let missing = output.lines.iter().find_map(|line| line.strip_prefix("bash: ")?.strip_suffix(": command not found"));
    Some(match (output.end, missing) {
        (End::TimedOut(limit), _) => {
            format!("still running after {}. If it is only slow, raise `timeout=`", humantime::format_duration(limit))
        }
        (End::Flooded, _) => {
            format!("cut off after {} MiB of output. Shorten it, with `head` for instance", OUTPUT_LIMIT >> 20)
        }
        (End::ShellExited(status), _) => format!("the shell itself exited, with status {status}"),
        (_, Some(program)) if exit != NOT_FOUND => {
            format!("`{program}` is not on PATH. Install it, or declare it with `needs=`")
        }
        (End::Status(status), _) if status != exit => format!("exit status {status}, not {exit}"),
        (End::Status(_), _) => return None,
    })
}

fn transcript(step: &Step, output: &Output) -> String {
    listing(step, output.lines.iter().map(|line| (' ', line.as_str())).collect())
}

fn diff(step: &Step, output: &Output, vary: bool) -> String {
    const CONTEXT: usize = 3;
    let edits = align(&step.expected, &output.lines, vary);
    let mut lines = Vec::new();
    for (index, edit) in edits.iter().enumerate() {
        let mut around = edits.iter().take(index + CONTEXT + 1).skip(index.saturating_sub(CONTEXT));
        match edit {
            Edit::Add(line) => lines.push(('+', line.as_str())),
            Edit::Remove(at) => lines.push(('-', &step.expected[*at])),
            Edit::Keep(at) if around.any(|edit| !matches!(edit, Edit::Keep(_))) => {
                lines.push((' ', &step.expected[*at]));
            }
            Edit::Keep(_) if lines.last() != Some(&('⋮', "")) => lines.push(('⋮', "")),
            Edit::Keep(_) => {}
        }
    }
    listing(step, lines)
}

/// The command and its marked lines, kept to a size that a log can hold.
fn listing(step: &Step, lines: Vec<(char, &str)>) -> String {
    const EACH_END: usize = 40;
    const WIDTH: usize = 1000;
    let mut text = format!("    $ {}\n", step.command.replace('\n', "\n    "));
    let hidden = EACH_END..lines.len().saturating_sub(EACH_END);
    for (index, (mark, line)) in lines.into_iter().enumerate() {
        if !hidden.contains(&index) {
            let cut = if line.chars().nth(WIDTH).is_some() { "…" } else { "" };
            let _ = writeln!(text, "  {mark} {line:.WIDTH$}{cut}");
        } else if index == hidden.start {
            let _ = writeln!(text, "  ⋮ {} more lines", hidden.len());
        }
    }
    text
}
