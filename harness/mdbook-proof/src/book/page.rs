//! One page: its snippets, the shell that each belongs to, and the ids by which reports know them.

use std::collections::HashMap;
use std::hash::Hasher;
use std::path::{Path, PathBuf};

use fnv::FnvHasher;

use crate::book::attributes::Attributes;
use crate::book::config::Config;
use crate::book::parse::{Contents, parse};
use crate::book::problem::Problem;
use crate::book::snippet::{Form, Snippet};
use crate::book::source::{Source, SourceFile};
use crate::book::{includes, mkdocs};
use crate::error::{Mistake, shown};
use crate::files::relative_path;

#[derive(Debug)]
pub(crate) struct Page {
    pub path: PathBuf,
    /// The path from the book's folder, which is the same on every machine.
    pub name: String,
    pub title: String,
    pub source: Source,
    pub snippets: Vec<Snippet>,
    pub errors: Vec<Mistake>,
    /// How many sessions have `ignore`.
    pub ignored: usize,
}

impl Page {
    /// Parses `files[0]`. Any other `files` stand in for included files on disk.
    pub(crate) fn new(name: String, title: String, files: Vec<SourceFile>, config: &Config) -> Self {
        let path = files[0].path.clone();
        let (source, mut errors) = includes::expand(files, config);
        let Contents { mut snippets, mut problems, ignored } = parse(&source.text, config);
        if !config.is_book {
            problems.extend(mkdocs::rendering::examine(&path, &source.text));
        }
        if config.include_folders {
            for snippet in snippets.iter_mut().filter(|snippet| snippet.attributes.fixture.is_none()) {
                let (file, _) = source.locate(snippet.steps[0].line());
                if let Some(folder) = file.parent().filter(|_| file != path) {
                    snippet.attributes.fixture = Some(format!("./{}", relative_path(&config.root, folder).display()));
                }
            }
        }
        place_hidden_snippets(&mut snippets);
        identify(&mut snippets);
        for Snippet { attributes, line, .. } in &snippets {
            problems.extend(unknown_names(attributes, config).into_iter().map(|why| Problem::error(*line, why)));
        }
        let locate = |Problem { line, message }| {
            let (path, line) = source.locate(line);
            Mistake { path: path.to_owned(), line, message }
        };
        errors.extend(problems.into_iter().map(locate));
        Self { path, name, title, source, snippets, errors, ignored }
    }

    /// `file:line`, for a message.
    pub(crate) fn place(&self, line: usize) -> String {
        let (path, line) = self.source.locate(line);
        format!("{}:{line}", shown(path))
    }

    /// `file:line` from the book's folder, for a report.
    pub(crate) fn portable_place(&self, line: usize) -> String {
        let (path, line) = self.source.locate(line);
        let from_page = relative_path(self.path.parent().unwrap_or(path), path);
        let name =
            if path == self.path { self.name.clone().into() } else { Path::new(&self.name).with_file_name(from_page) };
        format!("{}:{line}", name.display())
    }
}

fn unknown_names(attributes: &Attributes, config: &Config) -> Vec<String> {
    let mut messages: Vec<String> = attributes.needs.iter().filter_map(|name| config.requirement(name).err()).collect();
    if let Some(name) = attributes.fixture.as_ref().filter(|name| !config.fixture(name).is_dir()) {
        messages.push(format!("unknown fixture `{name}`: there is no folder {}", shown(&config.fixture(name))));
    }
    messages
}

/// A hidden check runs in the shell of the block that it follows, and has its requirements. Any
/// other hidden snippet is set-up, and runs in the shell of the next block, or else of the last.
fn place_hidden_snippets(snippets: &mut [Snippet]) {
    for index in 0..snippets.len() {
        let (before, rest) = snippets.split_at_mut(index);
        let Some((snippet, after)) = rest.split_first_mut().filter(|(snippet, _)| snippet.is_hidden()) else {
            continue;
        };
        let previous = before.iter().rfind(|other| !other.is_hidden());
        let next = after.iter().find(|other| !other.is_hidden());
        let is_check = snippet.form == Form::HiddenCheck;
        let Some(model) = (if is_check { previous } else { next.or(previous) }) else { continue };
        if snippet.attributes.fixture.is_none() {
            snippet.attributes.fixture.clone_from(&model.attributes.fixture);
        }
        if is_check && snippet.attributes.needs.is_empty() {
            snippet.attributes.needs.clone_from(&model.attributes.needs);
        }
    }
}

/// Gives each snippet an id that survives edits to the prose, but not to what the snippet runs,
/// shows or inherits from its shell. Stored reports hold these ids, so syntax that a snippet does
/// not use must add nothing to its digest.
fn identify(snippets: &mut [Snippet]) {
    let mut shells: HashMap<Option<String>, u64> = HashMap::new();
    for snippet in snippets {
        let Snippet { attributes, rules, steps, .. } = &*snippet;
        let shell = shells.entry(attributes.fixture.clone()).or_insert(FnvHasher::default().finish());

        let mut actions: Vec<String> = Vec::new();
        actions.extend(snippet.files.iter().map(|file| format!("file={}\n{}", file.path, file.text)));
        *shell = digest(*shell, &actions);
        actions = snippet.commands().map(|command| command.text.clone()).collect();
        actions.extend(attributes.cwd.iter().map(|folder| format!("cwd={folder}")));
        actions.extend(steps.iter().flat_map(|step| &step.typed).map(|typed| format!("type {}", typed.text)));
        actions.extend(snippet.ready.iter().map(|regex| format!("ready {regex}")));
        actions.extend(snippet.captures.iter().map(|regex| format!("capture {regex}")));
        let is_interrupted = steps.iter().any(|step| step.is_interrupted);
        actions.extend(flags(&[(attributes.tty, "tty"), (attributes.server, "server"), (attributes.fresh, "fresh")]));
        actions.extend(flags(&[(is_interrupted, "^C"), (snippet.stops_servers, "stop")]));
        actions.extend(flags(&[(snippet.form == Form::Python, "python")]));
        let after_actions = digest(*shell, &actions);
        if attributes.skip.is_none() {
            *shell = after_actions;
        }

        let (needs, exits) = (attributes.needs.join("+"), attributes.exits_text());
        let mut claims = vec![attributes.fixture.clone().unwrap_or_default()];
        claims.push(format!("{needs} {exits} {} {}", attributes.vary, attributes.skip.is_some()));
        claims.extend(steps.iter().map(|step| step.expected.join("\n")));
        claims.extend(snippet.bounds.iter().map(|bound| bound.to_string()));
        claims.extend(flags(&[
            (rules.unordered, "unordered"),
            (rules.all_literal, "literal"),
            (attributes.quiet, "quiet"),
        ]));
        claims.extend(rules.literal_lines.iter().map(|line| format!("literal {line}")));
        claims.extend(rules.varying.iter().map(|regex| format!("varies {regex}")));
        claims.extend(rules.optional.iter().map(|regex| format!("optional {regex}")));
        claims.extend(rules.placeholders.iter().map(|(name, regex)| format!("placeholder {name} {regex}")));
        snippet.id = format!("{:016x}", digest(after_actions, &claims));
    }
}

fn flags(flags: &[(bool, &str)]) -> Vec<String> {
    flags.iter().filter(|(is_set, _)| *is_set).map(|(_, name)| (*name).to_owned()).collect()
}

fn digest(state: u64, texts: &[String]) -> u64 {
    let mut hasher = FnvHasher::with_key(state);
    for text in texts {
        hasher.write(text.as_bytes());
        hasher.write_u8(0xff);
    }
    hasher.finish()
}
