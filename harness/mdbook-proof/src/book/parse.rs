//! Decides what each block of a page is, and gathers the pieces of each snippet.
//!
//! A snippet's pieces may lie apart: files before it, an output block and comments after it. A block
//! with a mistake yields a problem and no snippet, and the rest of the page is still read.

use std::path::{Component, Path};

use crate::book::attributes::{Attributes, Info};
use crate::book::config::Config;
use crate::book::directives;
use crate::book::draft::Draft;
use crate::book::markdown::{self, Block, Kind};
use crate::book::problem::{Parsed, Problem};
use crate::book::snippet::{File, Form, Snippet};
use crate::book::{misspelt, unrun};

const MISPLACED: &str = "this `proof` comment applies to nothing. Put it directly after a `console` block";

/// What a page holds.
#[derive(Debug, Default)]
pub(crate) struct Contents {
    pub snippets: Vec<Snippet>,
    pub problems: Vec<Problem>,
    /// How many sessions have `ignore`.
    pub ignored: usize,
}

pub(crate) fn parse(text: &str, config: &Config) -> Contents {
    let blocks = markdown::blocks(text);
    let mut parser =
        Parser { text, config, drafts: Vec::new(), files: Vec::new(), open: None, contents: Contents::default() };
    for block in &blocks {
        if !block.follows_block {
            parser.open = None;
        }
        if let Err(problem) = parser.add(block) {
            parser.contents.problems.push(problem);
        }
    }
    parser.contents.problems.extend(misspelt::examine_prose(text, &blocks));
    parser.finish()
}

struct Parser<'a> {
    text: &'a str,
    config: &'a Config,
    drafts: Vec<Draft<'a>>,
    /// Those that wait for the next snippet.
    files: Vec<File>,
    /// The draft that a comment here would apply to.
    open: Option<usize>,
    contents: Contents,
}

impl<'a> Parser<'a> {
    fn add(&mut self, block: &'a Block) -> Parsed<()> {
        match (&block.kind, directives::body(&block.text)) {
            (Kind::Fenced { info, is_closed }, _) => self.add_fenced(block, Info::parse(info), *is_closed),
            (Kind::Comment { is_closed: true }, Some(body)) => self.add_comment(block, body),
            (Kind::Comment { .. }, Some(_)) => {
                Err(Problem::error(block.line, "this comment is never closed. Add `-->`"))
            }
            (Kind::InlineComment, Some(_)) => Err(Problem::error(block.line, MISPLACED)),
            (Kind::Comment { is_closed: false }, None) if block.text.contains("```console") => {
                let why = "this comment is never closed, so the blocks after it would not run. Add `-->`";
                Err(Problem::error(block.line, why))
            }
            (Kind::Comment { .. } | Kind::InlineComment, None) => misspelt::examine_comment(block).map_or(Ok(()), Err),
            _ => unrun::examine(block, self.text).map_or(Ok(()), Err),
        }
    }

    fn add_fenced(&mut self, block: &'a Block, info: Info, is_closed: bool) -> Parsed<()> {
        self.open = None;
        let is_listed = self.config.fences.contains(&info.language) && unrun::starts_with_prompt(&block.text);
        let is_session = info.language == "console" || is_listed;
        let is_script = info.has("run") && matches!(info.language.as_str(), "sh" | "bash" | "shell" | "console");
        let waiting_script = self.drafts.iter().rposition(|draft| !draft.is_hidden());
        let waiting_script = waiting_script.filter(|&index| self.drafts[index].awaits_output());

        // On a file, as in `rust,ignore`, the word is meant for rustdoc.
        if let Some(path) = info.value("file") {
            self.add_file(block, path)?;
        } else if info.has("ignore") {
            self.contents.ignored += usize::from(is_session || is_script || unrun::starts_with_prompt(&block.text));
        } else if let Some(index) = waiting_script.filter(|_| info.has("output")) {
            if let Some(word) = info.words.iter().find(|word| Attributes::parse(&Info::parse_words(word)).is_ok()) {
                return Err(Problem::error(
                    block.line,
                    format!("`{word}` does nothing here. Move it to the `run` block"),
                ));
            }
            self.drafts[index].output = Some(block);
            self.open = Some(index);
        } else if is_session || is_script {
            let form = if is_script { Form::Script } else { Form::Session };
            self.open = Some(self.drafts.len());
            self.push(Draft::new(form, block, info, block.text.lines().collect(), block.line + 1));
            return Ok(());
        } else if info.value("fixture").or(info.value("needs")).is_some() {
            return Err(Problem::error(block.line, "this block would never run. Start its fence with `console`"));
        } else if info.words.iter().any(|word| word == "run" || word == "output") {
            let why =
                "this block would not be checked. `run` goes on an `sh` block, and `output` on one block after it";
            return Err(Problem::error(block.line, why));
        } else {
            let misspelt = misspelt::examine_fence(&info, block.line);
            return misspelt.or_else(|| unrun::examine(block, self.text)).map_or(Ok(()), Err);
        }
        // A block that is left out, or is data, may still have swallowed a snippet.
        let swallowed = unrun::examine(block, self.text).filter(|problem| problem.line > block.line);
        match swallowed {
            Some(problem) => Err(problem),
            None if is_closed || info.has("ignore") => Ok(()),
            None => Err(Problem::error(block.line, Draft::NEVER_CLOSED)),
        }
    }

    fn add_file(&mut self, block: &Block, path: &str) -> Parsed<()> {
        let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if path.is_empty() || path.ends_with('/') || !Path::new(path).components().all(stays_inside) {
            let why = "this file would not be written. Name a file below the working folder or below `~/`";
            return Err(Problem::error(block.line, why));
        }
        self.files.push(File { line: block.line, path: path.to_owned(), text: block.text.clone() });
        Ok(())
    }

    fn add_comment(&mut self, block: &'a Block, body: &'a str) -> Parsed<()> {
        let skipped = &block.text[..block.text.len() - body.len()];
        let mut comment = directives::parse(body, block.line + skipped.matches('\n').count())?;
        if let Some(index) = self.open {
            self.drafts[index].directives.append(&mut comment.directives);
            self.drafts[index].last_line = block.last_line;
        } else if comment.session.is_empty() {
            return Err(Problem::error(block.line, MISPLACED));
        }
        if !comment.session.is_empty() {
            let form = if self.open.is_some() { Form::HiddenCheck } else { Form::Hidden };
            let mut draft = Draft::new(form, block, comment.info, comment.session, comment.session_line);
            draft.directives = comment.directives;
            self.push(draft);
        }
        Ok(())
    }

    fn push(&mut self, mut draft: Draft<'a>) {
        draft.files = std::mem::take(&mut self.files);
        self.drafts.push(draft);
    }

    fn finish(self) -> Contents {
        let mut contents = self.contents;
        for file in self.files {
            let why = "no snippet follows this file, so nothing would use it. Move it up, or remove `file=`";
            contents.problems.push(Problem::error(file.line, why));
        }
        for draft in self.drafts {
            match draft.finish(self.config) {
                Ok(snippet) => contents.snippets.push(snippet),
                Err(problem) => contents.problems.push(problem),
            }
        }
        contents.problems.sort_by_key(|problem| problem.line);
        contents
    }
}
