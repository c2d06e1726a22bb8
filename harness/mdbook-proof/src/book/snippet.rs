//! One `console` block: its attributes, its commands and their expected output.

use std::ops::Range;
use std::time::Duration;

use crate::book::continuation::is_complete;
use crate::compare::range::Bound;

#[derive(Debug, Clone)]
pub(crate) struct Snippet {
    /// The line of the opening fence, counted from 1.
    pub line: usize,
    /// The block's bytes in the page, from the opening fence to the closing one.
    pub span: Range<usize>,
    /// A digest of this snippet and of the commands that its shell runs before it.
    pub id: String,
    pub attributes: Attributes,
    pub steps: Vec<Step>,
    pub bounds: Vec<Bound>,
}

/// A command and the output that the page shows for it.
#[derive(Debug, Clone)]
pub(crate) struct Step {
    pub line: usize,
    pub command: String,
    pub expected: Vec<String>,
}

impl Step {
    /// The line at which the expected output starts.
    pub(crate) fn output_line(&self) -> usize {
        self.line + self.command.split('\n').count()
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Attributes {
    pub fixture: Option<String>,
    pub needs: Vec<String>,
    pub exit: u8,
    pub timeout: Option<Duration>,
    pub vary: bool,
    pub skip: Option<String>,
}

impl Attributes {
    /// Reads a fence's info string. Gives `None` for a block that is not a snippet.
    pub(crate) fn parse(info: &str) -> Result<Option<Self>, String> {
        let words = split_words(info);
        let Some((language, words)) = words.split_first() else {
            return Ok(None);
        };
        if !language.eq_ignore_ascii_case("console") {
            let ours = |word: &str| word.starts_with("fixture=") || word.starts_with("needs=");
            if ours(language) || words.iter().any(|word| ours(word)) {
                return Err("this block would never run. Start its fence with `console`".into());
            }
            return Ok(None);
        }
        if info.matches('"').count() % 2 == 1 {
            return Err("an attribute's closing `\"` is missing".into());
        }
        let mut attributes = Self::default();
        let mut seen = Vec::new();
        for word in words {
            let (key, value) = word.split_once('=').map_or((&**word, None), |(k, v)| (k, Some(v)));
            if seen.contains(&key) {
                return Err(format!("`{key}` is given twice. Keep one"));
            }
            seen.push(key);
            attributes.set(key, value)?;
        }
        Ok(Some(attributes))
    }

    fn set(&mut self, key: &str, value: Option<&str>) -> Result<(), String> {
        let misused = |example: &str| format!("bad attribute `{key}`. Write it like `{example}`");
        let text = value.map(str::trim).filter(|value| !value.is_empty());
        match key {
            "fixture" => {
                let name = text.filter(|name| !name.contains('/') && !name.starts_with('.'));
                self.fixture = Some(name.ok_or_else(|| misused("fixture=NAME"))?.into());
            }
            "needs" => {
                let names = text.filter(|names| !names.split('+').any(str::is_empty));
                let names = names.ok_or_else(|| misused("needs=NAME+NAME"))?;
                self.needs = names.split('+').map(String::from).collect();
            }
            "exit" => {
                self.exit = text.and_then(|n| n.parse().ok()).ok_or_else(|| misused("exit=1"))?;
            }
            "timeout" => {
                let time = text.and_then(|time| humantime::parse_duration(time).ok());
                let time = time.filter(|time| !time.is_zero());
                self.timeout = Some(time.ok_or_else(|| misused("timeout=30s"))?);
            }
            "vary" if value.is_none() => self.vary = true,
            "vary" => return Err(misused("vary")),
            "skip" => self.skip = Some(text.ok_or_else(|| misused("skip=\"a reason\""))?.into()),
            _ => {
                return Err(format!(
                    "unknown attribute `{key}`. Use fixture=, needs= (joined with +), exit=, \
                     timeout=, vary or skip= (quoted, if it has spaces)"
                ));
            }
        }
        Ok(())
    }
}

/// Splits at spaces and commas, as mdBook does, except within double quotes.
fn split_words(info: &str) -> Vec<String> {
    let mut quoted = false;
    let separator = |c: char| {
        quoted ^= c == '"';
        !quoted && (c.is_whitespace() || c == ',')
    };
    info.split(separator).filter(|w| !w.is_empty()).map(|w| w.replace('"', "")).collect()
}

/// Splits a block's text, which starts at `first_line`, into steps. An error carries its line.
pub(crate) fn parse_steps(text: &str, first_line: usize) -> Result<Vec<Step>, (usize, String)> {
    let mut steps: Vec<Step> = Vec::new();
    let mut lines = (first_line..).zip(text.lines());
    while let Some((line, content)) = lines.next() {
        if let Some(command) = strip_prompt(content) {
            let mut command = command.to_owned();
            while !is_complete(&command) {
                let Some((_, more)) = lines.next() else {
                    let why = "the block ends inside this command. Close its quote or \
                               here-document, or remove its trailing `\\`, `|` or `&&`";
                    return Err((line, why.into()));
                };
                command = format!("{command}\n{more}");
            }
            steps.push(Step { line, command, expected: Vec::new() });
        } else if let Some(step) = steps.last_mut() {
            step.expected.push(content.to_owned());
        } else if !content.trim().is_empty() {
            let why = "output comes before any command. Start a command with `$ `, or make this \
                       a `text` block";
            return Err((line, why.into()));
        }
    }
    if steps.is_empty() {
        let why = "this block has no command. Start one with `$ `, or remove the block";
        return Err((first_line - 1, why.into()));
    }
    for step in &mut steps {
        while step.expected.pop_if(|line| line.trim().is_empty()).is_some() {}
    }
    Ok(steps)
}

pub(crate) fn strip_prompt(line: &str) -> Option<&str> {
    line.strip_prefix('$')?.strip_prefix([' ', '\t'])
}
