//! Decides which commands run under the traps of `traps.sh`.
//!
//! Only a call of one program or builtin does without them, since its exit status tells all. That saves
//! time, and keeps the descriptor for marks from the program. Any doubt goes the other way.

/// The builtins and keywords that run other commands, or change how later ones run.
const INDIRECT: [&str; 15] = [
    ".", "alias", "builtin", "command", "coproc", "disown", "eval", "exec", "fc", "set", "shopt", "source", "time",
    "trap", "wait",
];

/// The name that a command calls, if calling it is all that the command does. It may be a function's or an alias's.
pub(crate) fn only_call(command: &str) -> Option<&str> {
    let name = command.split_whitespace().next()?;
    let is_plain_name = name.chars().all(|c| c.is_alphanumeric() || "_-./~+".contains(c));
    let has_operator = command.replace(">&", "").contains([';', '&', '|', '(', '`', '\n']);
    (is_plain_name && !has_operator && !INDIRECT.contains(&name)).then_some(name)
}

/// Whether a command has a lone `&`, or a `>(...)`, for which bash does not wait either. One in quotes counts
/// too, since a substitution or `sh -c` may run it.
pub(crate) fn starts_job(command: &str) -> bool {
    command.contains(">(")
        || command.match_indices('&').any(|(at, _)| {
            let (before, after) = (&command[..at], &command[at + 1..]);
            !before.ends_with(['&', '>', '<', '|', ';'])
                && (after.is_empty() || after.starts_with([' ', '\t', '\n', ')']))
        })
}
