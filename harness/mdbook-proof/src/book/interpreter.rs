//! Finds what is typed at an interpreter's prompt, such as Python's `>>>`, in the output that a page shows.

use std::sync::LazyLock;

use regex::Regex;

use crate::book::snippet::{Cue, Step, Typed};
use crate::compare::pattern::{ANY_LINES, Rules};

/// Python, IPython, the debuggers, Ruby and the SQL shells. A bare `>` is too common in plain output.
static KNOWN: LazyLock<Regex> = LazyLock::new(|| {
    let prompts =
        r">>>|In \[[0-9]+\]:|\((gdb|lldb|Pdb)\)|irb\(main\):[0-9]+(:[0-9]+)?[>*]|(sqlite|mysql)>|[a-z_0-9]+=#";
    Regex::new(&at_line_start(prompts)).expect("a valid expression")
});

/// What interpreters print while a statement goes on.
static CONTINUATION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&at_line_start(r" *\.\.\.[:>]?| +->|[a-z_0-9]+[-(][#>]")).expect("a valid expression"));

/// An expression for a prompt, and the space after it.
pub(crate) fn at_line_start(prompt: &str) -> String {
    format!("^(?:{prompt})(?: |$)")
}

/// Whether `line` is a prompt with nothing after it. `own` is the block's, if it names one.
pub(crate) fn is_bare_prompt(line: &str, own: Option<&Regex>) -> bool {
    [own.unwrap_or(&KNOWN), &CONTINUATION].iter().any(|prompt| prompt.find(line).is_some_and(|m| m.end() == line.len()))
}

pub(crate) fn has_known_prompt(line: &str) -> bool {
    line.contains(['>', '#', ')', ']', '*']) && KNOWN.is_match(line)
}

/// Whether something was typed on `line`, at the block's `own` prompt or else at a known one.
pub(crate) fn has_prompt(line: &str, own: Option<&Regex>) -> bool {
    own.unwrap_or(&KNOWN).is_match(line)
}

/// Adds the lines at prompts to each step's typed input.
pub(crate) fn add_input(steps: &mut [Step], own: Option<&Regex>, rules: &mut Rules) {
    let mut typed_ellipses = 0;
    for step in steps.iter_mut() {
        // The text of the line before, if that was typed, and whether it continued a statement.
        let mut previous: Option<(&str, bool)> = None;
        for (row, line) in step.expected.iter().enumerate() {
            let line = line.trim_end();
            // After a whole statement, `...` is the wildcard.
            let goes_on = previous.is_some_and(|(text, is_continued)| {
                line != ANY_LINES || (is_continued && text.starts_with([' ', '\t'])) || text.contains(": ")
            });
            let may_be_prompt = own.is_some() || line.contains(['>', '#', ')', ']', '*']);
            let first = may_be_prompt.then(|| own.unwrap_or(&KNOWN).find(line)).flatten();
            let prompt = first.or_else(|| goes_on.then(|| CONTINUATION.find(line)).flatten());
            let prompt = prompt.filter(|_| !rules.literal_lines.iter().any(|literal| literal == line.trim()));
            previous = prompt.map(|prompt| (&line[prompt.end()..], first.is_none()));
            let Some((text, _)) = previous else { continue };
            step.has_interpreter = true;
            typed_ellipses += usize::from(line == ANY_LINES);
            if !step.typed.iter().any(|typed| typed.row == row) {
                step.typed.push(Typed { text: text.to_owned(), row, cue: Cue::Prompt });
            }
        }
        step.typed.sort_by_key(|typed| typed.row);
    }
    let ellipses = steps.iter().flat_map(|step| &step.expected).filter(|line| line.trim() == ANY_LINES);
    if typed_ellipses > 0 && typed_ellipses == ellipses.count() {
        rules.literal_lines.push(ANY_LINES.into());
    }
}
