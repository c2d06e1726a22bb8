//! Decides what each block of a page is, and gathers the pieces of each snippet.
//!
//! A snippet's pieces may lie apart: files before it, an output block and comments after it. A block
//! with a mistake yields a problem and no snippet, and the rest of the page is still read.

use std::collections::HashSet;
use std::path::{Component, Path};

use crate::book::attributes::Attributes;
use crate::book::config::Config;
use crate::book::defaults::Defaults;
use crate::book::directives::{self, Comment};
use crate::book::draft::Draft;
use crate::book::foreign::is_foreign;
use crate::book::info::{Info, key};
use crate::book::markdown::{self, Block, Kind};
use crate::book::problem::{Parsed, Problem};
use crate::book::snippet::{File, Form, Snippet};
use crate::book::{misspelt, python, unrun};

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
    let mut parser = Parser {
        config,
        defaults: Defaults::new(&config.defaults),
        drafts: Vec::new(),
        files: Vec::new(),
        unused_files: Vec::new(),
        open: None,
        next_attributes: None,
        contents: Contents::default(),
    };
    for (index, block) in blocks.iter().enumerate() {
        if !block.follows_block {
            parser.open = None;
        }
        if let Err(problem) = parser.add(block, blocks.get(index + 1)) {
            parser.contents.problems.push(problem);
        }
    }
    let mut in_prose = misspelt::examine_prose(text, &blocks);
    let reported: HashSet<usize> = parser.contents.problems.iter().map(|problem| problem.line).collect();
    in_prose.retain(|problem| !reported.contains(&problem.line));
    parser.contents.problems.extend(in_prose);
    parser.finish()
}

struct Parser<'a> {
    config: &'a Config,
    defaults: Defaults<'a>,
    drafts: Vec<Draft<'a>>,
    /// Those that wait for the next snippet.
    files: Vec<File>,
    /// The lines of those among them that have `file=` of their own, and not by default.
    unused_files: Vec<usize>,
    /// The draft that a comment here would apply to.
    open: Option<usize>,
    /// What a `<!-- proof next` comment gives to the block after it.
    next_attributes: Option<Info>,
    contents: Contents,
}

impl<'a> Parser<'a> {
    fn add(&mut self, block: &'a Block, next: Option<&Block>) -> Parsed<()> {
        match (&block.kind, directives::body(&block.text)) {
            (Kind::Fenced { info, is_closed, .. }, _) => self.add_fenced(block, Info::parse(info), *is_closed),
            (Kind::Comment { is_closed: true }, Some(body)) => self.add_comment(block, body, next),
            (Kind::Comment { .. }, Some(_)) => {
                Err(Problem::error(block.line, "this comment is never closed. Add `-->`"))
            }
            (Kind::InlineComment, Some(_)) => Err(Problem::error(block.line, MISPLACED)),
            (Kind::Comment { .. } | Kind::InlineComment, None) => {
                let misspelt = || misspelt::examine_comment(block, self.open.is_some());
                unrun::examine(block).or_else(misspelt).map_or(Ok(()), Err)
            }
            _ => unrun::examine(block).map_or(Ok(()), Err),
        }
    }

    fn add_fenced(&mut self, block: &'a Block, mut info: Info, is_closed: bool) -> Parsed<()> {
        self.open = None;
        info.words.retain(|word| !is_foreign(word, &self.config.other_attributes));
        if let Some(more) = self.next_attributes.take() {
            info.words.extend(more.words);
        }
        let own = info.clone();
        let is_python = python::starts_session(&block.text);
        let is_listed =
            self.config.fences.contains(&info.language) && (is_python || unrun::starts_with_prompt(&block.text));
        let is_session = info.language == "console" || info.language == python::LANGUAGE || is_listed;
        let default_rules = self.defaults.apply(&mut info, is_session);
        let is_script = info.has("run") && matches!(info.language.as_str(), "sh" | "bash" | "shell" | "console");
        let waiting_script = self.drafts.iter().rposition(|draft| !draft.is_hidden());
        let waiting_script = waiting_script.filter(|&index| self.drafts[index].awaits_output());

        // On a file, as in `rust,ignore`, the word is meant for rustdoc.
        if let Some(path) = info.value("file") {
            let is_for_snippets = |word: &&str| Attributes::NAMES.contains(word) && !matches!(*word, "file" | "ignore");
            if let Some(word) = own.words.iter().map(|word| key(word)).find(is_for_snippets) {
                let why = format!("`{word}` does nothing on a file. Move it to the snippet that uses the file");
                return Err(Problem::error(block.line, why));
            }
            self.add_file(block, path)?;
            self.unused_files.extend(own.value("file").map(|_| block.line));
        } else if info.has("ignore") {
            self.contents.ignored += usize::from(
                is_session
                    || is_script
                    || unrun::starts_with_prompt(&block.text)
                    || unrun::starts_in_interpreter(&block.text),
            );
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
            let form = match (is_script, is_python) {
                (true, _) => Form::Script,
                (false, true) => Form::Python,
                (false, false) => Form::Session,
            };
            let mut draft = Draft::new(form, block, info, block.text.lines().collect(), block.text_line);
            draft.directives = default_rules;
            self.open = Some(self.drafts.len());
            self.push(draft);
            return Ok(());
        } else {
            // Other defaults are for those blocks of a language that do run.
            info.words.retain(|word| word == "run" || own.words.contains(word));
            return misspelt::examine_fence(&info, block.line).or_else(|| unrun::examine(block)).map_or(Ok(()), Err);
        }
        // A block that is left out, or is data, may still have swallowed a snippet.
        match unrun::examine_swallowed(block) {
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

    fn add_comment(&mut self, block: &'a Block, body: &'a str, next: Option<&Block>) -> Parsed<()> {
        let line_of = |rest: &str| block.line + block.text[..block.text.len() - rest.len()].matches('\n').count();
        let text = body.trim_start();
        match text.split_at(text.find(char::is_whitespace).unwrap_or(text.len())) {
            ("", _) => Err(Problem::error(block.line, "this comment would do nothing. Put the rules before its `-->`")),
            ("default", rest) => self.defaults.add(rest, line_of(rest)),
            ("next", rest) => self.add_next_attributes(block, rest, next),
            _ => self.add_rules(block, directives::parse(body, line_of(body))?),
        }
    }

    fn add_next_attributes(&mut self, block: &Block, words: &str, next: Option<&Block>) -> Parsed<()> {
        let info = Info::parse_words(words);
        let unknown = info.words.iter().find(|word| !Attributes::NAMES.contains(&key(word).trim_start_matches("no-")));
        let why = if !next.is_some_and(|next| next.follows_block && matches!(next.kind, Kind::Fenced { .. })) {
            "this `proof next` comment applies to nothing. Put it directly before a block".into()
        } else if let Some(word) = unknown {
            format!("unknown attribute `{}`. Only attributes follow `next`; rules go after the block", key(word))
        } else if info.words.is_empty() || info.has_open_quote {
            "cannot read this comment. Write it like `<!-- proof next exit=1 skip=\"a reason\" -->`".into()
        } else {
            self.next_attributes = Some(info);
            return Ok(());
        };
        Err(Problem::error(block.line, why))
    }

    fn add_rules(&mut self, block: &'a Block, mut comment: Comment<'a>) -> Parsed<()> {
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
        self.unused_files.clear();
        self.drafts.push(draft);
    }

    fn finish(self) -> Contents {
        let mut contents = self.contents;
        contents.problems.extend(self.defaults.unused());
        for line in self.unused_files {
            let why = "no snippet follows this file, so nothing would use it. Move it up, or remove `file=`";
            contents.problems.push(Problem::error(line, why));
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
