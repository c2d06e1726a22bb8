//! Turns the gathered pieces of one snippet into a [`Snippet`], and checks that they fit together.
//!
//! An attribute or a directive that could have no effect is an error.

use crate::book::attributes::Attributes;
use crate::book::config::Config;
use crate::book::directives::Directive;
use crate::book::info::Info;
use crate::book::markdown::{Block, Kind};
use crate::book::problem::{Parsed, Problem};
use crate::book::snippet::{Cue, File, Form, Snippet, Step, Typed};
use crate::book::steps::{parse_script, parse_session, trim_blank_lines};
use crate::book::unrun::line_with_own_fence;
use crate::book::{interpreter, python};
use crate::compare::pattern::{Pattern, Rules};

pub(crate) struct Draft<'a> {
    form: Form,
    block: &'a Block,
    info: Info,
    lines: Vec<&'a str>,
    first_line: usize,
    pub last_line: usize,
    pub files: Vec<File>,
    pub output: Option<&'a Block>,
    pub directives: Vec<Directive>,
}

impl<'a> Draft<'a> {
    pub(crate) const NEVER_CLOSED: &'static str = "this block is never closed. Add its closing fence";

    /// `lines` are those of `block` that hold the commands, from `first_line` on.
    pub(crate) fn new(form: Form, block: &'a Block, info: Info, lines: Vec<&'a str>, first_line: usize) -> Self {
        let (files, output, directives) = Default::default();
        Self { form, block, info, lines, first_line, last_line: block.last_line, files, output, directives }
    }

    pub(crate) fn is_hidden(&self) -> bool {
        matches!(self.form, Form::Hidden | Form::HiddenCheck)
    }

    pub(crate) fn awaits_output(&self) -> bool {
        self.form == Form::Script && self.output.is_none()
    }

    pub(crate) fn finish(self, config: &Config) -> Parsed<Snippet> {
        let line = self.block.line;
        let mut attributes = Attributes::parse(&self.info).map_err(|why| Problem::error(line, why))?;
        if matches!(self.block.kind, Kind::Fenced { is_closed: false, .. }) {
            return Err(Problem::error(line, Self::NEVER_CLOSED));
        }
        for block in [Some(self.block), self.output].into_iter().flatten() {
            if let Some(line) = line_with_own_fence(block) {
                let why = "this fence lies in a block that was never closed. Close the block above, or give that a longer fence than this one";
                return Err(Problem::error(line, why));
            }
        }
        attributes.tty |= config.tty && !self.is_hidden();
        let mut snippet = Snippet {
            form: self.form,
            line,
            last_line: self.last_line.max(self.output.map_or(0, |output| output.last_line)),
            span: self.block.span.clone(),
            output_span: if matches!(self.form, Form::Session | Form::Python) { Some(self.block) } else { self.output }
                .map(|b| b.span.clone()),
            id: String::new(),
            rules: Rules {
                vary_numbers: attributes.vary,
                unordered: attributes.unordered,
                all_literal: attributes.literal,
                ..config.rules.clone()
            },
            attributes,
            bounds: Vec::new(),
            files: self.files,
            heading: Vec::new(),
            steps: Vec::new(),
            ready: None,
            stops_servers: false,
            captures: Vec::new(),
            prompt: None,
        };
        let mut inputs = Vec::new();
        for directive in self.directives {
            match directive {
                Directive::Range(bound) => snippet.bounds.push(bound),
                Directive::Varies(regex) => snippet.rules.varying.push(regex),
                Directive::Optional(regex) => snippet.rules.optional.push(regex),
                // The first of a name wins, so a block's own goes before the book's.
                Directive::Placeholder(name, regex) => snippet.rules.placeholders.insert(0, (name, regex)),
                Directive::Literal(text) => snippet.rules.literal_lines.push(text),
                Directive::Type { line, text, after } => inputs.push((line, text, after)),
                Directive::Ready(regex) => snippet.ready = Some(regex),
                Directive::Capture(regex) => snippet.captures.push(regex),
                Directive::Prompt(regex) => snippet.prompt = Some(regex),
                Directive::Stop => snippet.stops_servers = true,
            }
        }
        // Only a terminal shows what is typed.
        snippet.attributes.tty |= !inputs.is_empty();
        snippet.rules.expand_tabs = snippet.attributes.tty || snippet.attributes.server || self.form == Form::Python;

        if self.form == Form::Script {
            let mut step = Step { commands: parse_script(&self.lines, self.first_line)?, ..Step::default() };
            step.output_line = self.output.map_or(self.block.last_line + 1, |output| output.text_line);
            step.expected = self.output.iter().flat_map(|output| output.text.lines()).map(String::from).collect();
            trim_blank_lines(&mut step.expected);
            snippet.steps.push(step);
            snippet.heading = self.lines.iter().map(|&line| line.to_owned()).collect();
        } else if self.form == Form::Python {
            if snippet.attributes.server || snippet.prompt.is_some() || !inputs.is_empty() {
                let why = "`server`, `prompt` and `type` need a command. Start this session with `$ python3 -q`";
                return Err(Problem::error(line, why));
            }
            (snippet.heading, snippet.steps) = python::parse_session(&self.lines, self.first_line);
        } else {
            (snippet.heading, snippet.steps) = parse_session(&self.lines, self.first_line, &snippet.rules)?;
        }
        if let Some(last) = snippet.steps.last_mut().filter(|_| snippet.attributes.server) {
            last.is_interrupted = last.expected.pop_if(|line| line.trim() == "^C").is_some();
            trim_blank_lines(&mut last.expected);
        }
        place_inputs(&mut snippet.steps, inputs, &snippet.rules)?;
        if !matches!(self.form, Form::Script | Form::Python) && !snippet.attributes.server {
            interpreter::add_input(&mut snippet.steps, snippet.prompt.as_ref(), &mut snippet.rules);
        }
        check_fit(&snippet)?;
        Ok(snippet)
    }
}

fn check_fit(snippet: &Snippet) -> Parsed<()> {
    let attributes = &snippet.attributes;
    let (exits, commands) = (attributes.exits.len(), snippet.commands().count());
    let shows_output = snippet.steps.iter().any(|step| !step.expected.is_empty());
    let types_to_server = attributes.server && snippet.steps.last().is_some_and(|step| !step.typed.is_empty());
    let shows_line_to_wait_for = || {
        let mut shown = snippet.steps.last().into_iter().flat_map(|step| &step.expected);
        shown.any(|line| !line.trim().is_empty() && !Pattern::new(line, &snippet.rules).is_any_lines())
    };
    let why = if exits > 1 && exits != commands {
        format!("`exit=` lists {exits} statuses for {commands} commands. Give one for each, or one for the last")
    } else if attributes.quiet && shows_output {
        "a `quiet` block shows no output, as none is compared. Remove the output, or `quiet`".into()
    } else if snippet.ready.is_some() && !attributes.server {
        "`ready` is for a server. Add `server` to the fence".into()
    } else if attributes.server && snippet.ready.is_none() && !shows_line_to_wait_for() {
        "nothing says when this server is ready. Show a line that it prints, or give it a `ready` rule".into()
    } else if snippet.prompt.is_some() && !snippet.steps.iter().any(|step| step.has_interpreter) {
        "no line of this session starts with its `prompt`. Correct the rule, or remove it".into()
    } else if types_to_server {
        "nothing can be typed to a server. Remove `type`, or `server`".into()
    } else {
        return Ok(());
    };
    Err(Problem::error(snippet.line, why))
}

/// Gives each input to the step whose output shows it, along with the line that asks for it.
fn place_inputs(steps: &mut [Step], inputs: Vec<(usize, String, Option<String>)>, rules: &Rules) -> Parsed<()> {
    // Each input comes after the one before it: from this line of this step on.
    let mut from = (0, 0);
    for (line, text, after) in inputs {
        let find = |is_wanted: &dyn Fn(&str) -> bool| {
            for (index, step) in steps.iter().enumerate().skip(from.0) {
                let first = if index == from.0 { from.1 } else { 0 };
                if let Some(row) = (first..step.expected.len()).find(|&row| is_wanted(step.expected[row].trim_end())) {
                    return Some((index, row));
                }
            }
            None
        };
        let answers_a_prompt = |shown: &str| {
            let before = shown.strip_suffix(&text).map(str::trim_end);
            before.is_some_and(|before| before.is_empty() || before.ends_with(['?', ':', '>', ']', ')', '$', '#']))
        };
        let found = match &after {
            Some(prompt) => find(&|shown| shown.starts_with(prompt.trim_end())),
            None => find(&answers_a_prompt).or_else(|| find(&|shown| shown.ends_with(&text))),
        };
        let (index, prompt) = match (found, after) {
            (Some((index, _)), Some(prompt)) => (index, Some(prompt)),
            (None, Some(prompt)) => (steps.len() - 1, Some(prompt)),
            (Some((index, row)), None) => {
                let expected = &steps[index].expected;
                let own_line = expected[row].trim_end().strip_suffix(&text).unwrap_or_default();
                let mut earlier = expected[..row].iter().map(String::as_str).chain([own_line]);
                let prompt = earlier.rfind(|shown| !shown.trim().is_empty());
                (index, prompt.filter(|shown| !Pattern::new(shown, rules).is_any_lines()).map(String::from))
            }
            // A terminal does not show the end of input.
            (None, None) if text == "^D" => (from.0, None),
            (None, None) => {
                let why = format!("the block does not show `{text}`. Show it, or write `type {text} after \"PROMPT\"`");
                return Err(Problem::error(line, why));
            }
        };
        from = found.map_or((index, steps[index].expected.len()), |(index, row)| (index, row + 1));
        let row = found.map_or(from.1, |(_, row)| row);
        steps[index].typed.push(Typed { text, row, cue: prompt.map_or(Cue::None, Cue::Line) });
    }
    Ok(())
}
