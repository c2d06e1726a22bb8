//! Finds failures that a pipeline hides behind the status of its last stage.
//!
//! `set -o pipefail` would change what commands do: `yes | head -1 && echo ok` would print nothing. So
//! the shell only reports each stage's status.

use std::sync::LazyLock;

use regex::Regex;

use crate::run::marks::{Mark, traps};

pub(crate) const SIGPIPE_STATUS: u8 = 128 + 13;

/// Whether a status says that a program could not be started.
pub(crate) fn is_not_started(status: u8) -> bool {
    matches!(status, 126 | 127)
}

/// The failure that matters most among a command's pipelines, given the statuses of their stages.
pub(crate) fn hidden_status(command: &str, marks: &[Mark], last: &[u8]) -> Option<u8> {
    let mut failures = Vec::new();
    for stages in traps(marks).map(|(_, trap)| &trap.stages[..]).chain([last]) {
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
