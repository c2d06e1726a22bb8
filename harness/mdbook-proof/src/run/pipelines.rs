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

/// The status and the name of the failed stage that matters most among a command's pipelines.
pub(crate) fn hidden_failure(command: &str, marks: &[Mark], last: &[u8]) -> Option<(u8, String)> {
    // Each is a pipeline, and the index of a stage.
    let mut failures: Vec<(&[u8], usize)> = Vec::new();
    let early_stages = |stages: &[u8]| 0..stages.len().saturating_sub(1);
    // If the last stage failed, the command has seen a failure and may have dealt with it.
    for stages in traps(marks).map(|(_, trap)| &trap.stages[..]).chain([last]).filter(|stages| stages.ends_with(&[0])) {
        let failed = early_stages(stages).filter(|&index| ![0, SIGPIPE_STATUS].contains(&stages[index]));
        failures.extend(failed.map(|index| (stages, index)));
    }
    failures.extend(early_stages(last).filter(|&index| is_not_started(last[index])).map(|index| (last, index)));
    let not_started = failures.iter().find(|(stages, index)| is_not_started(stages[*index]));
    let &(stages, index) = not_started.or(failures.first().filter(|_| !forgives_failure(command)))?;
    Some((stages[index], name_stage(command, index, stages.len())))
}

/// Bash gives only a stage's place. Its text is known if the command spells out just one pipeline of that length.
fn name_stage(command: &str, index: usize, count: usize) -> String {
    let code = without_quotes_and_comments(command).replace("|\n", "| ").replace("||", ";").replace("&&", ";");
    let pipelines = code.split([';', '\n', '(']).map(|statement| statement.split('|').collect::<Vec<_>>());
    let place = format!("stage {} of {count}", index + 1);
    let [stages] = &pipelines.filter(|stages| stages.len() == count).collect::<Vec<_>>()[..] else { return place };
    let is_keyword = |word: &&str| ["do", "then", "else", "if", "{", "}", "done", "fi", ")"].contains(word);
    match stages[index].split_whitespace().find(|word| !is_keyword(word)) {
        Some(program) => format!("`{program}`, {place}"),
        None => place,
    }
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
