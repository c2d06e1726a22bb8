//! Finds failures that a pipeline hides behind the status of its last stage.
//!
//! `set -o pipefail` would change what commands do: `yes | head -1 && echo ok` would print nothing. So
//! the shell only reports each stage's status. For the last pipeline of a command that is free. For the
//! others it takes DEBUG and RETURN traps, which are set only while a command that may hold one runs.

use std::sync::LazyLock;

use regex::Regex;

const SIGPIPE_STATUS: u8 = 128 + 13;

/// Whether a status says that a program could not be started.
pub(crate) fn is_not_started(status: u8) -> bool {
    matches!(status, 126 | 127)
}

/// The failure that matters most among a command's pipelines, given the statuses of their stages.
pub(crate) fn hidden_status(command: &str, earlier: &[Vec<u8>], last: &[u8]) -> Option<u8> {
    let mut failures = Vec::new();
    for stages in earlier.iter().map(Vec::as_slice).chain([last]) {
        // If the last stage failed, the command has seen a failure and may have dealt with it.
        if let [others @ .., 0] = stages {
            failures.extend(others.iter().filter(|&&status| status != 0 && status != SIGPIPE_STATUS));
        }
    }
    if let [others @ .., _] = last {
        failures.extend(others.iter().filter(|&&status| is_not_started(status)));
    }
    let not_started = failures.iter().copied().find(|&status| is_not_started(status));
    not_started.or(failures.first().copied().filter(|_| !forgives_failure(command)))
}

/// Whether a command says `|| true`, and does so after each pipeline that it spells out.
fn forgives_failure(command: &str) -> bool {
    let code = without_quotes_and_comments(command).replace("|\n", "| ");
    let is_forgiven = |statement: &str| {
        let fallback = statement.rsplit_once("||").map(|(_, fallback)| fallback.trim_matches([' ', ')']));
        matches!(fallback, Some("true" | ":"))
    };
    let statements = || code.split([';', '\n']);
    statements().any(is_forgiven) && statements().filter(|statement| has_pipe(statement)).all(is_forgiven)
}

pub(crate) fn has_pipe(code: &str) -> bool {
    code.replace("||", "").contains('|')
}

/// The part of a command in which `;`, `&` and `|` are operators.
fn without_quotes_and_comments(command: &str) -> String {
    static INERT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)\\.|'[^']*'|"(\\.|[^"\\])*"|(^|[ \t\n])#[^\n]*"#).expect("a valid expression")
    });
    INERT.replace_all(command, " ").into_owned()
}

/// Decides which commands of one shell need the traps.
#[derive(Default)]
pub(crate) struct Watch {
    /// The functions and aliases that hold a pipeline.
    names: Vec<String>,
    /// A file that was read with `source` may hold pipelines, or define functions that do.
    has_sourced: bool,
    is_trap_taken: bool,
}

impl Watch {
    pub(crate) fn is_needed_for(&mut self, command: &str) -> bool {
        let words: Vec<&str> =
            command.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).filter(|w| !w.is_empty()).collect();
        self.is_trap_taken |= words.contains(&"trap") && (words.contains(&"DEBUG") || words.contains(&"RETURN"));
        let mut first_words =
            command.split([';', '&', '(', '{', '\n']).filter_map(|part| part.split_whitespace().next());
        self.has_sourced |= first_words.any(|word| word == "source" || word == ".");
        // `trap -p` would show ours.
        let may_call_sourced = self.has_sourced && !words.contains(&"trap");
        let calls_pipeline = may_call_sourced || words.iter().any(|word| self.names.iter().any(|name| name == word));
        if !calls_pipeline && !has_pipe(command) {
            return false;
        }
        for (index, word) in words.iter().enumerate() {
            let is_declared = index > 0 && matches!(words[index - 1], "function" | "alias");
            if is_declared || command.contains(&format!("{word}()")) || command.contains(&format!("{word} ()")) {
                self.names.push((*word).to_owned());
            }
        }
        let is_one_pipeline =
            !calls_pipeline && !["&&", "||", ";", "\n", "(", "`"].iter().any(|mark| command.contains(mark));
        // The trap would make `$!` a subshell instead of the program, and a job's failures come too late anyway.
        let has_job = starts_job(command) && starts_job(&without_quotes_and_comments(command));
        !is_one_pipeline && !self.is_trap_taken && !has_job
    }
}

/// Whether a command has a lone `&`. One in quotes counts too, since a substitution or `sh -c` may run it.
pub(crate) fn starts_job(command: &str) -> bool {
    command.match_indices('&').any(|(at, _)| {
        let (before, after) = (&command[..at], &command[at + 1..]);
        !before.ends_with(['&', '>', '<', '|', ';']) && (after.is_empty() || after.starts_with([' ', '\t', '\n', ')']))
    })
}
