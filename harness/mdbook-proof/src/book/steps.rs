//! Splits the text of a block into commands and their expected output.
//!
//! Bash says where each command ends. Every other line after a command is its output, so no line of a
//! block goes unchecked, apart from comments before the first command.

use crate::book::problem::{Parsed, Problem};
use crate::book::snippet::{Command, Step, is_comment, strip_prompt};
use crate::book::syntax::{self, Syntax};
use crate::compare::pattern::Rules;

const PROMPTS: [&str; 2] = ["$ ", ""];
const COLOURED: &str = "this line holds a terminal's colour codes. Remove them";

/// Gives the comments before the first command, and the steps. `lines` start at `first_line`.
pub(crate) fn parse_session(lines: &[&str], first_line: usize, rules: &Rules) -> Parsed<(Vec<String>, Vec<Step>)> {
    let mut heading = Vec::new();
    let mut steps: Vec<Step> = Vec::new();
    let mut index = 0;
    while let Some(&text) = lines.get(index) {
        let line = first_line + index;
        let is_marked_as_output = rules.literal_lines.iter().any(|literal| literal == text.trim());
        // An included file may start with a byte order mark.
        if let Some(start) = strip_prompt(text.trim_start_matches('\u{feff}'))
            && !is_marked_as_output
        {
            if let Some(previous) = steps.last_mut() {
                trim_blank_lines(&mut previous.expected);
            }
            if start.split(' ').next().is_some_and(|program| program.contains('\x1b')) {
                return Err(Problem::error(line, COLOURED));
            }
            let command = read_command(start, &lines[index + 1..], line)?;
            index += command.text.split('\n').count();
            steps.push(Step { commands: vec![command], output_line: first_line + index, ..Step::default() });
            continue;
        }
        if let Some(step) = steps.last_mut() {
            step.expected.push(text.to_owned());
        } else if is_comment(text) {
            heading.push(text.to_owned());
        } else if text.starts_with("$\u{a0}") || text.starts_with("#\u{a0}") {
            return Err(Problem::error(
                line,
                "a no-break space (U+00A0) follows the first sign. Make it a plain space",
            ));
        } else if text.contains('\x1b') {
            return Err(Problem::error(line, COLOURED));
        } else if !text.trim().is_empty() {
            let why = "output comes before any command. Start a command with `$ `, or add `ignore` to the fence";
            return Err(Problem::error(line, why));
        }
        index += 1;
    }
    let Some(last) = steps.last_mut() else {
        return Err(no_command(first_line - 1, "Start one with `$ `"));
    };
    trim_blank_lines(&mut last.expected);
    Ok((heading, steps))
}

/// Gives the commands of a block without prompts. Comments go with the command that follows them.
pub(crate) fn parse_script(lines: &[&str], first_line: usize) -> Parsed<Vec<Command>> {
    let mut commands = Vec::new();
    let mut index = 0;
    while let Some(text) = lines.get(index) {
        let line = first_line + index;
        if strip_prompt(text).is_some() {
            return Err(Problem::error(
                line,
                "a block with `run` has no prompts. Remove the `$ `, or make it `console`",
            ));
        }
        let (count, syntax) = measure(&lines[index..], line)?;
        if !text.trim().is_empty() && !text.trim_start().starts_with('#') {
            let text = lines[index..index + count].join("\n");
            commands.push(Command { line, text, syntax, prompts: PROMPTS });
        }
        index += count;
    }
    if commands.is_empty() { Err(no_command(first_line - 1, "Write one")) } else { Ok(commands) }
}

fn no_command(line: usize, fix: &str) -> Problem {
    Problem::error(line, format!("this block has no command. {fix}, or add `ignore` to the fence"))
}

fn read_command(start: &str, rest: &[&str], line: usize) -> Parsed<Command> {
    // Most commands have one line, and for those the rest of the block need not be looked at.
    if let Ok((_, syntax)) = measure(&[start], line) {
        return Ok(Command { line, text: start.to_owned(), syntax, prompts: PROMPTS });
    }
    let mut lines = vec![start];
    for &text in rest {
        lines.push(strip_continuation_prompt(text).unwrap_or(text));
    }
    let (count, syntax) = measure(&lines, line)?;
    let later_lines = || rest[..count - 1].iter().filter(|text| !text.trim().is_empty());
    let prompted = later_lines().filter(|text| strip_continuation_prompt(text).is_some()).count();
    if prompted > 0 && prompted < later_lines().count() {
        let why = "only some lines of this command start with the prompt `> `. Put it before each later \
                   line, or indent a `>` that is part of the command";
        return Err(Problem::error(line, why));
    }
    let prompts = if prompted > 0 { ["$ ", "> "] } else { PROMPTS };
    Ok(Command { line, text: lines[..count].join("\n"), syntax, prompts })
}

fn measure(lines: &[&str], line: usize) -> Parsed<(usize, Syntax)> {
    match syntax::first_command(lines) {
        Ok((_, Syntax::Unfinished)) => {
            let why = "the block ends inside this command. Close its quote, loop or here-document (with no space \
                       after the end word), or remove its trailing `\\`, `|` or `&&`";
            Err(Problem::error(line, why))
        }
        Ok(found) => Ok(found),
        Err(cause) => Err(Problem::error(line, format!("cannot run bash, which snippets need on PATH: {cause}"))),
    }
}

fn strip_continuation_prompt(line: &str) -> Option<&str> {
    if line == ">" { Some("") } else { line.strip_prefix("> ") }
}

pub(crate) fn trim_blank_lines(lines: &mut Vec<String>) {
    while lines.pop_if(|line| line.trim().is_empty()).is_some() {}
}
