//! A snippet: commands, the output that the page shows for them, and how the two are compared.
//!
//! Lines count from 1 in the page's text with its includes expanded. [`Source`](super::source::Source)
//! turns them into places on disk.

use std::ops::Range;

use regex::Regex;

use crate::book::attributes::Attributes;
use crate::book::syntax::Syntax;
use crate::compare::pattern::Rules;
use crate::compare::range::Bound;

#[derive(Debug, Clone)]
pub(crate) struct Snippet {
    pub form: Form,
    /// The line of the opening fence, or of a hidden snippet's comment.
    pub line: usize,
    /// The last line that belongs to it, with its output block and its comments.
    pub last_line: usize,
    /// The bytes of the block or comment that holds the commands.
    pub span: Range<usize>,
    /// The bytes of the fenced block that holds the output, if one does.
    pub output_span: Option<Range<usize>>,
    /// A digest of this snippet and of the commands that its shell runs before it.
    pub id: String,
    pub attributes: Attributes,
    pub rules: Rules,
    pub bounds: Vec<Bound>,
    /// Written before its first command.
    pub files: Vec<File>,
    /// What readers see before the first step: a session's opening comments, or all of a script.
    pub heading: Vec<String>,
    /// There is at least one.
    pub steps: Vec<Step>,
    /// Matches the line by which a server shows that it is ready.
    pub ready: Option<Regex>,
    /// Whether the shell's servers are stopped after it.
    pub stops_servers: bool,
    /// Each finds a value in the output that later commands use.
    pub captures: Vec<Regex>,
    /// Matches an interpreter's prompt, in place of the well-known ones.
    pub prompt: Option<Regex>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Form {
    /// Commands after `$ `, each followed by its output.
    Session,
    /// The same with Python's statements, after `>>> `.
    Python,
    /// `sh run`: commands without prompts. They make one step, whose output is in a later block.
    Script,
    /// A session in a `<!-- proof` comment.
    Hidden,
    /// The same, directly after a block, whose badge then depends on it.
    HiddenCheck,
}

/// A block with `file=PATH`.
#[derive(Debug, Clone)]
pub(crate) struct File {
    pub line: usize,
    pub path: String,
    pub text: String,
}

/// Commands, and the output that the page shows for them together.
#[derive(Debug, Clone, Default)]
pub(crate) struct Step {
    /// One, unless the snippet is a script.
    pub commands: Vec<Command>,
    /// The line at which `expected` starts, or would.
    pub output_line: usize,
    pub expected: Vec<String>,
    pub typed: Vec<Typed>,
    /// Whether `expected` shows an interpreter's prompts.
    pub has_interpreter: bool,
    /// Whether the page shows `^C` after a server's output.
    pub is_interrupted: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Command {
    pub line: usize,
    /// Without prompts.
    pub text: String,
    pub syntax: Syntax,
    /// What stands before its first line, and before each later one.
    pub prompts: [&'static str; 2],
}

/// A line of input.
#[derive(Debug, Clone)]
pub(crate) struct Typed {
    pub text: String,
    /// Which line of its step's output shows it, or would.
    pub row: usize,
    pub cue: Cue,
}

/// What asks for a line of input.
#[derive(Debug, Clone)]
pub(crate) enum Cue {
    /// It is typed at once.
    None,
    /// This line of output.
    Line(String),
    /// Any of an interpreter's prompts.
    Prompt,
}

impl Snippet {
    pub(crate) fn is_hidden(&self) -> bool {
        matches!(self.form, Form::Hidden | Form::HiddenCheck)
    }

    pub(crate) fn commands(&self) -> impl Iterator<Item = &Command> {
        self.steps.iter().flat_map(|step| &step.commands)
    }

    pub(crate) fn command_texts(&self) -> Vec<&str> {
        self.commands().map(|command| command.text.as_str()).collect()
    }

    /// The first line of the first command, by which people know the snippet.
    pub(crate) fn title(&self) -> &str {
        self.steps[0].commands[0].text.lines().next().unwrap_or_default()
    }
}

impl Step {
    pub(crate) fn line(&self) -> usize {
        self.commands[0].line
    }
}

pub(crate) fn is_comment(line: &str) -> bool {
    line.trim_end() == "#" || line.starts_with("# ")
}

pub(crate) fn strip_prompt(line: &str) -> Option<&str> {
    line.strip_prefix('$')?.strip_prefix([' ', '\t'])
}
