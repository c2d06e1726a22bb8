//! Types each input of a step once the terminal shows what asks for it.

use std::collections::VecDeque;
use std::io::Write;
use std::time::{Duration, Instant};

use crate::book::interpreter::is_bare_prompt;
use crate::book::snippet::{Cue, Snippet, Typed};
use crate::compare::pattern::Pattern;
use crate::run::shell::Channel;
use crate::run::terminal::shown_lines;

const END_OF_INPUT: &str = "\x04";

pub(crate) struct Typist<'a> {
    snippet: &'a Snippet,
    inputs: VecDeque<Typed>,
    has_interpreter: bool,
    /// After this long, an input is typed anyway, so that a changed prompt gives a diff and not a hang.
    patience: Duration,
    waiting_since: Instant,
    /// How much the terminal had shown when it was last looked at, and when something was last typed.
    seen: usize,
    typed_at: Option<usize>,
    /// Where the prompt starts at which the page had nothing more to type, and the input was ended.
    pub last_prompt: Option<usize>,
}

impl<'a> Typist<'a> {
    pub(crate) fn new(
        snippet: &'a Snippet,
        inputs: VecDeque<Typed>,
        has_interpreter: bool,
        patience: Duration,
    ) -> Self {
        let (seen, typed_at, last_prompt) = Default::default();
        Self { snippet, inputs, has_interpreter, patience, waiting_since: Instant::now(), seen, typed_at, last_prompt }
    }

    /// Each command has a terminal of its own.
    pub(crate) fn next_terminal(&mut self) {
        (self.seen, self.typed_at, self.last_prompt) = Default::default();
    }

    pub(crate) fn observe(&mut self, channel: &mut Channel) {
        let shown = &channel.stream.bytes;
        let has_grown = shown.len() > std::mem::replace(&mut self.seen, shown.len());
        let prompt = self.open_prompt(shown);
        let keys = match self.inputs.front() {
            Some(input) => {
                let is_asked = match &input.cue {
                    Cue::None => true,
                    Cue::Prompt => prompt.is_some(),
                    Cue::Line(line) => has_grown && self.ends_with(shown, line),
                };
                if !is_asked && self.waiting_since.elapsed() <= self.patience {
                    return;
                }
                if input.text == "^D" { END_OF_INPUT.into() } else { format!("{}\n", input.text) }
            }
            None if prompt.is_some() => {
                self.last_prompt = self.last_prompt.or(prompt);
                END_OF_INPUT.into()
            }
            None => return,
        };
        if let Some(terminal) = &mut channel.file {
            // If the command has ended, its output shows that the input is missing.
            let _ = terminal.write_all(keys.as_bytes());
            self.inputs.pop_front();
            (self.waiting_since, self.typed_at) = (Instant::now(), Some(self.seen));
        }
    }

    /// Where the unfinished last line starts, if it is an interpreter's prompt that has not been answered.
    fn open_prompt(&self, shown: &[u8]) -> Option<usize> {
        let start = memchr::memrchr(b'\n', shown).map_or(0, |at| at + 1);
        let is_new = self.has_interpreter && self.typed_at.is_none_or(|typed_at| start > typed_at);
        let is_prompt = || is_bare_prompt(&shown_lines(&shown[start..]).concat(), self.snippet.prompt.as_ref());
        (is_new && is_prompt()).then_some(start)
    }

    fn ends_with(&self, shown: &[u8], cue: &str) -> bool {
        const LAST_SCREEN: usize = 8 << 10;
        let lines = shown_lines(&shown[shown.len().saturating_sub(LAST_SCREEN)..]);
        lines
            .last()
            .is_some_and(|line| Pattern::new(cue, &self.snippet.rules).matches(line) || line.ends_with(cue.trim_end()))
    }
}
