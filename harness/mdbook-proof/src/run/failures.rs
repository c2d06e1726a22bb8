//! Finds the commands that failed inside a command of the page, from what the traps of `traps.sh` saw.
//!
//! Bash's ERR trap decides what a failure is, so conditions and commands before `||` are none. It also
//! ignores a command before `&&`, which is counted here if it printed something: a silent one is a test.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::book::interpreter::has_prompt;
use crate::book::snippet::{Snippet, Step};
use crate::run::marks::{Mark, Trap, TrapKind, traps};
use crate::run::output::Failure;
use crate::run::pipelines::SIGPIPE_STATUS;
use crate::run::terminal::shown_lines;

/// A trap, and how much had been printed by then.
type Seen<'a> = (usize, &'a Trap);

/// A failure that the ERR trap did not report. The code around it tells whether the page deals with it.
pub(crate) struct Suspect {
    pub failure: Failure,
    /// The command of the page's own text under which it ran.
    caller: String,
}

#[derive(Default)]
pub(crate) struct Findings {
    pub failures: Vec<Failure>,
    pub suspects: Vec<Suspect>,
    /// The statuses that a `wait` for a particular job ended with.
    pub waited: Vec<u8>,
}

/// `marks` and `printed` belong to one command, which ended with `last_status` if it has ended.
pub(crate) fn find(marks: &[Mark], printed: &[u8], last_status: Option<u8>) -> Findings {
    let seen = without_repeats(marks);
    let mut findings = Findings::default();
    let mut previous: HashMap<u32, &Trap> = HashMap::new();
    for (index, &(offset, trap)) in seen.iter().enumerate() {
        let before = previous.insert(trap.pid, trap).filter(|before| before.kind == TrapKind::Start);
        if trap.status == 0 {
            continue;
        }
        if before.is_some_and(|before| is_wait_for_job(&before.command)) {
            findings.waited.push(trap.status);
        }
        if trap.kind == TrapKind::Error {
            findings.failures.extend(failure(&seen, index, start_of_failed(&seen[..index], (offset, trap)), printed));
        } else if let Some(before) = before {
            let latest = starts(&seen[..index]).next().expect("`before` is one");
            let is_top = |(_, start): &Seen<'_>| (start.pid, start.depth) == (seen[0].1.pid, seen[0].1.depth);
            let caller = starts(&seen[..index]).find(is_top).unwrap_or(latest).1.command.clone();
            // A status that has not changed may be an earlier command's.
            let found = failure(&seen, index, latest, printed)
                .filter(|failure| failure.last_line.is_some() || trap.status != before.status);
            findings.suspects.extend(found.map(|failure| Suspect { failure, caller }));
        }
    }
    if seen.last().is_some_and(|(_, last)| last.kind == TrapKind::Start && is_wait_for_job(&last.command)) {
        findings.waited.extend(last_status);
    }
    findings
}

/// The DEBUG trap also runs before each other trap, and then reports the last command as starting again.
fn without_repeats(marks: &[Mark]) -> Vec<Seen<'_>> {
    let mut next: HashMap<u32, &Trap> = HashMap::new();
    let mut seen: Vec<Seen<'_>> = traps(marks).collect();
    seen.reverse();
    seen.retain(|&(_, trap)| {
        let is_repeated =
            |next: &Trap| next.kind != TrapKind::Start && (&next.command, next.status) == (&trap.command, trap.status);
        !(next.insert(trap.pid, trap).is_some_and(is_repeated) && trap.kind == TrapKind::Start)
    });
    seen.reverse();
    seen
}

/// From the latest to the earliest.
fn starts<'a>(seen: &[Seen<'a>]) -> impl Iterator<Item = Seen<'a>> {
    seen.iter().rev().copied().filter(|(_, trap)| trap.kind == TrapKind::Start)
}

/// Where the command, the call, the pipeline or the subshell began whose failure is `error`.
fn start_of_failed<'a>(earlier: &[Seen<'a>], error: Seen<'a>) -> Seen<'a> {
    let (_, trap) = error;
    if trap.command.starts_with("( ") {
        let first_inside = starts(earlier).take_while(|(_, start)| start.pid != trap.pid).last();
        return (first_inside.unwrap_or(error).0, trap);
    }
    let own = starts(earlier).filter(|(_, start)| start.pid == trap.pid && start.depth <= trap.depth);
    let stages: Vec<_> = own.take(trap.stages.len().max(1)).collect();
    match (stages.first(), stages.last()) {
        (Some(&(_, last_stage)), Some(&(offset, _))) => (offset, last_stage),
        _ => error,
    }
}

/// The failure that `seen[index]` tells of, unless its status means something else.
fn failure(seen: &[Seen<'_>], index: usize, (from, start): Seen<'_>, printed: &[u8]) -> Option<Failure> {
    let ((to, trap), command) = (seen[index], &start.command);
    // `((n++))` gives 1 when n is 0.
    let is_arithmetic = trap.status == 1 && (command.starts_with("((") || command.starts_with("let "));
    let is_stopped_job = is_wait_for_job(command) && is_stopped(trap.status);
    if trap.status == 0 || trap.status == SIGPIPE_STATUS || is_arithmetic || is_stopped_job {
        return None;
    }
    let next = seen[index..].iter().find(|(_, next)| next.kind == TrapKind::Start).map(|(_, next)| &next.command);
    let reads_status = |next: &&String| ["$?", "${?", "PIPESTATUS"].iter().any(|word| next.contains(word));
    Some(Failure {
        command: command.clone(),
        status: trap.status,
        last_line: printed.get(from..to).and_then(last_line),
        status_reader: next.filter(reads_status).cloned(),
        is_typed: false,
    })
}

/// The typed lines that an interpreter answered with an error. `lines` is all that it printed.
pub(crate) fn find_typed(snippet: &Snippet, step: &Step, lines: &[String]) -> Vec<Failure> {
    const TRACEBACK: &str = "Traceback (most recent call last)";
    static ERROR: LazyLock<Regex> = LazyLock::new(|| {
        let forms = r"^([\w.]*(Error|Exception)(: |$)|Uncaught\b|(Parse|Runtime) error\b|ERROR[: ]|\*\*\* \w+Error)|\(\w+Error\)$";
        Regex::new(forms).expect("a valid expression")
    });
    let shows_traceback = step.expected.iter().filter(|line| line.starts_with(TRACEBACK)).count();
    let has_traceback = |answer: &[String]| answer.iter().any(|line| line.starts_with(TRACEBACK));
    let answers: Vec<_> = lines.chunk_by(|_, next| !has_prompt(next, snippet.prompt.as_ref())).collect();
    // A page may show the first line of each traceback in place of its last.
    let shows_each = shows_traceback >= answers.iter().filter(|answer| has_traceback(answer)).count();
    let mut failures = Vec::new();
    for answer in answers.into_iter().filter(|answer| has_prompt(&answer[0], snippet.prompt.as_ref())) {
        let error = match has_traceback(answer) {
            true => answer.last().filter(|_| !shows_each),
            false => answer[1..].iter().find(|line| ERROR.is_match(line)),
        };
        let (command, last_line) = (answer[0].clone(), error.cloned());
        failures.extend(error.map(|_| Failure { command, status: 1, last_line, status_reader: None, is_typed: true }));
    }
    failures
}

pub(crate) fn last_line(printed: &[u8]) -> Option<String> {
    const ENOUGH: usize = 16 << 10;
    shown_lines(&printed[printed.len().saturating_sub(ENOUGH)..]).pop()
}

/// Whether a status comes from one of the signals with which people end a job.
pub(crate) fn is_stopped(status: u8) -> bool {
    [libc::SIGHUP, libc::SIGINT, libc::SIGKILL, libc::SIGPIPE, libc::SIGTERM].contains(&(i32::from(status) - 128))
}

fn is_wait_for_job(command: &str) -> bool {
    command.starts_with("wait ")
}

impl Suspect {
    /// `code` is the page's command and the shell's functions as `declare -f` prints them, which is with
    /// each list of `&&` and `||` on one line. `has_error_trap` is false if the page has taken that trap.
    pub(crate) fn is_failure(&self, code: &str, has_error_trap: bool) -> bool {
        let (own, callers) = (uses(code, &self.failure.command), uses(code, &self.caller));
        if !own.is_empty() && own.iter().all(|&each| each == Use::Substituted) {
            self.failure.last_line.is_some()
        } else if own.iter().chain(&callers).any(|&each| each == Use::Tested) {
            false
        } else if own.iter().chain(&callers).any(|&each| each == Use::BeforeAnd) {
            self.failure.last_line.is_some()
        } else {
            !has_error_trap && !own.is_empty()
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// In a condition, or before `||`.
    Tested,
    /// In a substitution within an `if`, which tests what it printed and never sees its status.
    Substituted,
    BeforeAnd,
    Alone,
}

/// How `command` is used, on each line of `code` that has it.
fn uses(code: &str, command: &str) -> Vec<Use> {
    let first_line = command.lines().next().unwrap_or_default();
    let places = code.lines().filter_map(|line| line.split_once(first_line));
    let classify = |(before, after): (&str, &str)| {
        let has_word = |text: &str, words: &[&str]| text.split([' ', '(']).any(|word| words.contains(&word));
        let is_condition = |text: &str| has_word(text, &["if", "elif", "while", "until", "!"]);
        // An assignment alone does have the status of its substitution. A loop may be polling until that works.
        let is_substituted = before.rsplit_once("$(").is_some_and(|(outside, inside)| {
            let is_assigned = outside.trim_end_matches('"').ends_with('=') && !outside.contains('[');
            has_word(outside, &["if", "elif"]) && !is_assigned && !inside.contains(')') && !is_condition(inside)
        });
        if is_substituted && !after.contains(" || ") {
            Use::Substituted
        } else if is_condition(before) || after.contains(" || ") {
            Use::Tested
        } else if after.contains(" && ") {
            Use::BeforeAnd
        } else {
            Use::Alone
        }
    };
    places.map(classify).collect()
}
