//! Finds failures that a pipeline hides behind the status of its last stage.
//!
//! `set -o pipefail` would change what commands do: `yes | head -1 && echo ok` would print nothing. So
//! the shell only reports each stage's status. For the last pipeline of a command that is free. For the
//! others it takes a DEBUG trap, which is set only while a command that may hold one runs.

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
    let is_forgiven = command.trim_end().ends_with("|| true") || command.trim_end().ends_with("|| :");
    let not_started = failures.iter().copied().find(|&status| is_not_started(status));
    not_started.or(failures.first().copied().filter(|_| !is_forgiven))
}

/// Decides which commands of one shell need the DEBUG trap.
#[derive(Default)]
pub(crate) struct Watch {
    /// The functions and aliases that hold a pipeline.
    names: Vec<String>,
    is_trap_taken: bool,
}

impl Watch {
    pub(crate) fn is_needed_for(&mut self, command: &str) -> bool {
        let words: Vec<&str> =
            command.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).filter(|w| !w.is_empty()).collect();
        self.is_trap_taken |= words.contains(&"trap") && words.contains(&"DEBUG");
        let calls_pipeline = words.iter().any(|word| self.names.iter().any(|name| name == word));
        if !calls_pipeline && !command.replace("||", "").contains('|') {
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
        !is_one_pipeline && !self.is_trap_taken && !starts_job(command)
    }
}

/// Whether a command has a lone `&`. One in quotes counts too, which does no harm.
pub(crate) fn starts_job(command: &str) -> bool {
    command.match_indices('&').any(|(at, _)| {
        let (before, after) = (&command[..at], &command[at + 1..]);
        !before.ends_with(['&', '>', '<', '|', ';']) && (after.is_empty() || after.starts_with([' ', '\t', '\n', ')']))
    })
}
