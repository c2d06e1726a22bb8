//! Compares what a snippet's commands did with what its page says. Nothing here runs anything.
//!
//! A snippet passes exactly when it has no fault. Only a fault that the real output would cure is
//! `updatable`: a wrong status, a hang or a number out of range never is.

use std::fmt::Write;

use regex::Regex;

use crate::book::attributes::Exit;
use crate::book::snippet::{Command, Snippet, Step, is_comment};
use crate::compare::diff::Edit;
use crate::compare::lines;
use crate::compare::pattern::{Pattern, Rules};
use crate::compare::range::{Bound, is_failed_number};
use crate::run::captures;
use crate::run::output::{End, Ending, Failure, OUTPUT_LIMIT, Output};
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
        let may_be_missing = exits.contains(&Exit::Status(127));
        let missing = missing_program(output).filter(|_| !may_be_missing);
        let endings = || step.commands.iter().zip(&output.endings).zip(&exits);
        let bad_ending =
            endings().find_map(|((command, ending), &exit)| Some((command.line, judge_ending(ending, exit, missing)?)));
        let is_different = !snippet.attributes.quiet && matching_view(step, output, &snippet.rules).is_none();
        let failure = endings().find_map(|((command, ending), &exit)| {
            let is_hidden =
                |failure: &&Failure| !is_named(failure, exit, snippet) && !is_shown(failure, snippet, outputs);
            Some((command.line, ending.failures.iter().find(is_hidden)?))
        });
        if let Some((line, summary)) = bad_ending {
            let detail = transcript(step, output) + &exit_advice(outputs, count).unwrap_or_default();
            faults.push(Fault { line, summary, detail, updatable: false });
        } else if let Some((line, failure)) = failure {
            let mut detail = if is_different { diff(step, output, &snippet.rules) } else { transcript(step, output) };
            let unlisted = failure.last_line.as_ref().filter(|last| !detail.contains(last.as_str()));
            detail.extend(unlisted.map(|last| format!("  note: it printed `{last}`\n")));
            let updatable = is_different && failure.last_line.is_some();
            faults.push(Fault { line, summary: describe(failure), detail, updatable });
        } else if is_different {
            let summary = "the output differs (- page, + actual)".into();
            let detail = diff(step, output, &snippet.rules);
            faults.push(Fault { line: step.line(), summary, detail, updatable: true });
        }
    }
    if faults.iter().all(|fault| fault.updatable) {
        faults.extend(snippet.bounds.iter().filter_map(|bound| check_range(bound, snippet, outputs)));
        faults.extend(snippet.captures.iter().filter_map(|regex| check_capture(regex, snippet, outputs)));
    }
    faults
}

fn describe(Failure { command, status, is_typed, .. }: &Failure) -> String {
    let command = command.lines().next().unwrap_or_default();
    if *is_typed {
        return format!("`{command:.200}` failed. If it is meant to, show the last line of its error");
    }
    let fix = if is_not_started(*status) {
        "Install it, or declare it with `needs=`".into()
    } else if command.starts_with("read ") {
        "If the page shows typed input, give it a `type` rule".into()
    } else {
        format!("If it is meant to, show what it prints, add `|| true`, or put `exit={status}` on the fence")
    };
    format!("`{command:.200}` failed, with status {status}. {fix}")
}

/// Whether the fence names a failure's status, or the next command reads it.
fn is_named(failure: &Failure, exit: Exit, snippet: &Snippet) -> bool {
    // Under `quiet`, nobody compares a status that is only printed.
    let is_unseen =
        |reader: &str| snippet.attributes.quiet && (reader.starts_with("echo") || reader.starts_with("printf"));
    let is_read = failure.status_reader.as_deref().is_some_and(|reader| !is_unseen(reader));
    exit == Exit::Status(failure.status) || (!is_not_started(failure.status) && (exit == Exit::Any || is_read))
}

/// Whether the page spells out the last line that a failed command printed. A wildcard for all of it does not.
pub(crate) fn is_shown(failure: &Failure, snippet: &Snippet, outputs: &[Output]) -> bool {
    let Some(last) = failure.last_line.as_ref().filter(|_| !is_not_started(failure.status)) else { return false };
    let printed = outputs.iter().flat_map(Output::views).flatten().filter(|line| line.contains(last.as_str()));
    let printed: Vec<&String> = printed.take(100).collect();
    snippet.steps.iter().flat_map(|step| &step.expected).any(|expected| {
        let pattern = Pattern::new(expected, &snippet.rules);
        printed.iter().any(|line| pattern.matches(line) && !pattern.matches(&line.replace(last, "\u{fffd}")))
    })
}

fn check_capture(regex: &Regex, snippet: &Snippet, outputs: &[Output]) -> Option<Fault> {
    let is_in = |lines: &[String]| !captures::values(regex, lines).is_empty();
    let is_printed = outputs.iter().any(|output| is_in(&output.lines));
    let place = match (is_printed, snippet.steps.iter().any(|step| is_in(&step.expected))) {
        (true, true) => return None,
        (true, false) => "on the page. Show a sample of the value",
        (false, _) => "in what the block printed",
    };
    let summary = format!("`capture {regex}` matches nothing {place}");
    let detail = snippet.steps.iter().zip(outputs).map(|(step, output)| transcript(step, output)).collect();
    Some(Fault { line: snippet.line, summary, detail, updatable: is_printed })
}

/// The `exit=` that a block of `count` commands would need, if one of them failed.
fn exit_advice(outputs: &[Output], count: usize) -> Option<String> {
    let mut statuses = Vec::new();
    for ending in outputs.iter().flat_map(|output| &output.endings) {
        match ending.end {
            End::Status(status) if !is_not_started(status) => statuses.push(status.to_string()),
            _ => return None,
        }
    }
    let (last, earlier) = statuses.split_last().filter(|_| statuses.len() == count)?;
    let wanted = if earlier.iter().all(|status| status == "0") { last.clone() } else { statuses.join("+") };
    (wanted != "0").then(|| format!("  note: if it is meant to fail, put `exit={wanted}` on the fence\n"))
}

/// The account of the output that the page agrees with, if there is one.
pub(crate) fn matching_view<'a>(step: &Step, output: &'a Output, rules: &Rules) -> Option<&'a Vec<String>> {
    output.views().find(|view| lines::matches(&step.expected, view, rules))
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
    output.endings.iter().find_map(|ending| judge_ending(ending, Exit::Status(0), missing_program(output)))
}

/// A command substitution or a job hides the status of a missing program, and `...` would hide bash's message.
fn missing_program(output: &Output) -> Option<&str> {
    output.views().flatten().find_map(|line| {
        let (before, program) = line.strip_suffix(": command not found")?.rsplit_once("bash: ")?;
        (!before.ends_with('/')).then_some(program)
    })
}

fn judge_ending(ending: &Ending, exit: Exit, missing_program: Option<&str>) -> Option<String> {
    let duration = humantime::format_duration;
    let status = match ending.end {
        End::Status(status) => status,
        End::Serving => 0,
        End::Interrupted => return Some("interrupted".into()),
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
    if ending.end == End::Serving && ending.hidden_status.is_none() {
        return None;
    }
    let hidden_status = ending.hidden_status.filter(|&hidden| exit != Exit::Status(hidden));
    if hidden_status.is_none() && status == 0 && ending.inner_statuses().any(|inner| exit == Exit::Status(inner)) {
        return None;
    }
    match (hidden_status, exit) {
        (Some(hidden), _) if is_not_started(hidden) => Some(format!(
            "a program in a pipeline could not be started (status {hidden}): {}. Install it, or declare it with `needs=`",
            ending.hidden_stage
        )),
        (_, Exit::Any) if is_not_started(status) => Some(format!("the program could not be started (status {status})")),
        (_, Exit::Any) => None,
        (Some(hidden), _) if status == 0 => Some(format!(
            "a command in a pipeline failed, with status {hidden}: {}. If it is meant to, say so with `exit=`",
            ending.hidden_stage
        )),
        (_, Exit::Status(wanted)) => (status != wanted).then(|| format!("exit status {status}, not {wanted}")),
    }
}

fn transcript(step: &Step, output: &Output) -> String {
    listing(step, output.lines.iter().map(|line| (' ', line.as_str())).collect())
}

fn diff(step: &Step, output: &Output, rules: &Rules) -> String {
    const CONTEXT: usize = 3;
    let (expected, actual) = (&step.expected, &output.lines);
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
    if has('\x1b') {
        notes += "  note: ␛ starts a terminal's colour code. Remove those from the page\n";
    }
    if has('\u{a0}') {
        notes += "  note: ⍽ is a no-break space (U+00A0). A prompt needs a plain one\n";
    }
    if lines.iter().any(|(mark, line)| *mark == '-' && is_comment(line)) {
        notes += "  note: a `# ` line after a command is output. Write a comment as `$ # text`\n";
    }
    listing(step, lines) + &notes
}

/// The commands and their marked lines, kept to a size that a log can hold.
fn listing(step: &Step, lines: Vec<(char, &str)>) -> String {
    const EACH_END: usize = 40;
    const WIDTH: usize = 1000;
    let mut text = String::new();
    for Command { text: code, prompts: [first, later], .. } in &step.commands {
        let _ = writeln!(text, "    {first}{}", code.replace('\n', &format!("\n    {later}")));
    }
    let hidden = EACH_END..lines.len().saturating_sub(EACH_END);
    for (index, (mark, line)) in lines.into_iter().enumerate() {
        if !hidden.contains(&index) {
            let line = if mark == ' ' {
                line.to_owned()
            } else {
                line.replace('\t', "⇥").replace('\u{a0}', "⍽").replace('\x1b', "␛")
            };
            let cut = if line.chars().nth(WIDTH).is_some() { "…" } else { "" };
            let _ = writeln!(text, "  {mark} {line:.WIDTH$}{cut}");
        } else if index == hidden.start {
            let _ = writeln!(text, "  ⋮ {} more lines", hidden.len());
        }
    }
    text
}
