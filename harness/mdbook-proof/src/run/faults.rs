//! Compares what a snippet's commands did with what its page says. Nothing here runs anything.
//!
//! A snippet passes exactly when it has no fault. Only a fault that the real output would cure is
//! `updatable`: a wrong status, a hang or a number out of range never is.

use std::fmt::Write;

use crate::book::attributes::Exit;
use crate::book::snippet::{Snippet, Step};
use crate::compare::diff::Edit;
use crate::compare::lines;
use crate::compare::pattern::Rules;
use crate::compare::range::{Bound, is_failed_number};
use crate::run::output::{End, Ending, OUTPUT_LIMIT, Output};
use crate::run::pipelines::is_not_started;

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
    let (mut index, count) = (0, snippet.commands().count());
    for (step, output) in snippet.steps.iter().zip(outputs) {
        let exits: Vec<Exit> =
            (index..index + step.commands.len()).map(|at| snippet.attributes.exit(at, count)).collect();
        index += exits.len();
        let mut endings = step.commands.iter().zip(&output.endings).zip(&exits);
        let bad_ending = endings.find_map(|((command, &ending), &exit)| {
            let may_be_missing = exits.contains(&Exit::Status(127));
            Some((command.line, judge_ending(ending, exit, missing_program(output).filter(|_| !may_be_missing))?))
        });
        if let Some((line, summary)) = bad_ending {
            let detail = transcript(step, output) + &exit_advice(outputs, count).unwrap_or_default();
            faults.push(Fault { line, summary, detail, updatable: false });
        } else if !snippet.attributes.quiet && matching_view(step, output, &snippet.rules).is_none() {
            let summary = "the output differs (- page, + actual)".into();
            faults.push(Fault {
                line: step.line(),
                summary,
                detail: diff(step, output, &snippet.rules),
                updatable: true,
            });
        }
    }
    if faults.iter().all(|fault| fault.updatable) {
        faults.extend(snippet.bounds.iter().filter_map(|bound| check_range(bound, snippet, outputs)));
    }
    faults
}

/// The `exit=` that a block of `count` commands would need, if one before its last failed.
fn exit_advice(outputs: &[Output], count: usize) -> Option<String> {
    let mut statuses = Vec::new();
    for ending in outputs.iter().flat_map(|output| &output.endings) {
        match ending.end {
            End::Status(status) if !is_not_started(status) => statuses.push(status.to_string()),
            _ => return None,
        }
    }
    let fails_early = statuses.len() == count && statuses[..count - 1].iter().any(|status| status != "0");
    fails_early.then(|| format!("  note: if it is meant to fail, put `exit={}` on the fence\n", statuses.join("+")))
}

/// The account of the output that the page agrees with, if there is one.
pub(crate) fn matching_view<'a>(step: &Step, output: &'a Output, rules: &Rules) -> Option<&'a Vec<String>> {
    output.views().find(|view| lines::matches(step.expected_for(view), view, rules))
}

/// The line and status of each failure in a pipeline that the page does not own up to.
pub(crate) fn hidden_failures(snippet: &Snippet, outputs: &[Output]) -> Vec<(usize, u8)> {
    let count = snippet.commands().count();
    let endings = outputs.iter().flat_map(|output| &output.endings);
    let mut failures = Vec::new();
    for (index, (command, ending)) in snippet.commands().zip(endings).enumerate() {
        if snippet.attributes.exit(index, count) == Exit::Status(0) {
            failures.extend(ending.hidden_status.map(|status| (command.line, status)));
        }
    }
    failures
}

fn check_range(bound: &Bound, snippet: &Snippet, outputs: &[Output]) -> Option<Fault> {
    let name = &bound.name;
    let (mut numbers, mut words) = (Vec::new(), Vec::new());
    for (step, output) in snippet.steps.iter().zip(outputs) {
        let values = bound.values(matching_view(step, output, &snippet.rules).unwrap_or(&output.lines));
        numbers.extend(values.numbers);
        words.extend(values.words);
    }
    let mut shown = snippet.steps.iter().flat_map(|step| bound.values(&step.expected).numbers);
    let (summary, updatable) = if let Some(word) = words.iter().find(|word| is_failed_number(word)) {
        (format!("{name} is {word}, outside `range {bound}`"), false)
    } else if numbers.is_empty() {
        (format!("`range {bound}` found no number under or beside `{name}`"), false)
    } else if let Some(word) = words.first() {
        (format!("{name} is `{word}`, which is no number. If that is right, end the range with `or {word}`"), false)
    } else if let Some(value) = numbers.iter().find(|&&value| !bound.allows(value)) {
        (format!("{name} is {value}, outside `range {bound}`"), false)
    } else {
        let value = shown.find(|&value| !bound.allows(value))?;
        (format!("the page shows {name} as {value}, outside `range {bound}`"), true)
    };
    let detail = snippet.steps.iter().zip(outputs).map(|(step, output)| transcript(step, output)).collect();
    Some(Fault { line: bound.line, summary, detail, updatable })
}

/// Why code that had to succeed did not.
pub(crate) fn describe_bad_ending(output: &Output) -> Option<String> {
    output.endings.iter().find_map(|&ending| judge_ending(ending, Exit::Status(0), missing_program(output)))
}

/// A command substitution or a job hides the status of a missing program, and `...` would hide bash's message.
fn missing_program(output: &Output) -> Option<&str> {
    output.views().flatten().find_map(|line| {
        let (before, program) = line.strip_suffix(": command not found")?.rsplit_once("bash: ")?;
        (!before.ends_with('/')).then_some(program)
    })
}

fn judge_ending(ending: Ending, exit: Exit, missing_program: Option<&str>) -> Option<String> {
    let duration = humantime::format_duration;
    let status = match ending.end {
        End::Status(status) => status,
        End::Serving => return None,
        End::NotReady(limit) => {
            let fix = "Show its last line as it is now, give it a `ready` rule, or raise `timeout=`";
            return Some(format!("the server was not ready within {}. {fix}", duration(limit)));
        }
        End::TimedOut(limit) => {
            let fix = "If it is only slow, raise `timeout=`. If it is meant to keep running, add `server`";
            return Some(format!("still running after {}. {fix}", duration(limit)));
        }
        End::Flooded => {
            return Some(format!(
                "cut off after {} MiB of output. Shorten it, with `head` for instance",
                OUTPUT_LIMIT >> 20
            ));
        }
        End::ShellExited(status) => return Some(format!("the shell itself exited, with status {status}")),
    };
    if let Some(program) = missing_program {
        return Some(format!("`{program}` is not on PATH. Install it, or declare it with `needs=`"));
    }
    if ending.hidden_status.is_some_and(|hidden| exit == Exit::Status(hidden)) {
        return None;
    }
    match (ending.hidden_status, exit) {
        (Some(hidden), _) if is_not_started(hidden) => Some(format!(
            "a program in a pipeline could not be started (status {hidden}). Install it, or declare it with `needs=`"
        )),
        (_, Exit::Any) if is_not_started(status) => Some(format!("the program could not be started (status {status})")),
        (_, Exit::Any) => None,
        (Some(hidden), _) if status == 0 => Some(format!(
            "a command in a pipeline failed, with status {hidden}. If it is meant to, say so with `exit=`"
        )),
        (_, Exit::Status(wanted)) => (status != wanted).then(|| format!("exit status {status}, not {wanted}")),
    }
}

fn transcript(step: &Step, output: &Output) -> String {
    listing(step, output.lines.iter().map(|line| (' ', line.as_str())).collect())
}

fn diff(step: &Step, output: &Output, rules: &Rules) -> String {
    const CONTEXT: usize = 3;
    let (expected, actual) = (step.expected_for(&output.lines), &output.lines);
    let edits = lines::edits(expected, actual, rules);
    // Within each run of changes, the page's lines come before the actual ones.
    let (mut lines, mut added) = (Vec::new(), Vec::new());
    for (index, &edit) in edits.iter().enumerate() {
        if let Edit::Remove(at) | Edit::Replace(at, _) = edit {
            lines.push(('-', expected[at].as_str()));
        }
        if let Edit::Add(at) | Edit::Replace(_, at) = edit {
            added.push(('+', actual[at].as_str()));
        }
        if let Edit::Keep(at) = edit {
            lines.append(&mut added);
            let around = &edits[index.saturating_sub(CONTEXT)..edits.len().min(index + CONTEXT + 1)];
            if around.iter().any(|edit| !matches!(edit, Edit::Keep(_))) {
                lines.push((' ', &expected[at]));
            } else if lines.last() != Some(&('⋮', "")) {
                lines.push(('⋮', ""));
            }
        }
    }
    lines.append(&mut added);
    let has = |wanted: char| lines.iter().any(|(mark, line)| "+-".contains(*mark) && line.contains(wanted));
    let mut notes = String::new();
    if has('\t') {
        notes += "  note: ⇥ is a tab. With `tty`, it equals the spaces that a terminal shows\n";
    }
    if has('\u{a0}') {
        notes += "  note: ⍽ is a no-break space (U+00A0). A prompt needs a plain one\n";
    }
    listing(step, lines) + &notes
}

/// The commands and their marked lines, kept to a size that a log can hold.
fn listing(step: &Step, lines: Vec<(char, &str)>) -> String {
    const EACH_END: usize = 40;
    const WIDTH: usize = 1000;
    let mut text: String =
        step.commands.iter().map(|command| format!("    $ {}\n", command.text.replace('\n', "\n    "))).collect();
    let hidden = EACH_END..lines.len().saturating_sub(EACH_END);
    for (index, (mark, line)) in lines.into_iter().enumerate() {
        if !hidden.contains(&index) {
            let line = if mark == ' ' { line.to_owned() } else { line.replace('\t', "⇥").replace('\u{a0}', "⍽") };
            let cut = if line.chars().nth(WIDTH).is_some() { "…" } else { "" };
            let _ = writeln!(text, "  {mark} {line:.WIDTH$}{cut}");
        } else if index == hidden.start {
            let _ = writeln!(text, "  ⋮ {} more lines", hidden.len());
        }
    }
    text
}
