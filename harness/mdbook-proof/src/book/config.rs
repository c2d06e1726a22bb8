//! The settings: the `[preprocessor.proof]` table of `book.toml`, or all of `proof.toml` where there is no book.
//!
//! mdBook's `MDBOOK_*` variables override a book's as they do for a build. An unknown key is an error, and so
//! is a setting of ours in any other table. The rest of the file is mdBook's to judge.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use mdbook_preprocessor::config::Config as MdbookConfig;
use serde::Deserialize;

use crate::book::paste::Paste;
use crate::book::{defaults, directives, misplaced};
use crate::compare::pattern::Rules;
use crate::error::{Error, Result, shown};

pub(crate) const BOOK_TOML: &str = "book.toml";
pub(crate) const PROOF_TOML: &str = "proof.toml";

/// Paths are relative to `root`. The manual describes each setting.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Config {
    /// Patterns for the chapters to check. Without it, all are.
    pub pages: Option<Vec<String>>,
    /// Markdown files outside the book that are checked with it.
    pub also: Vec<PathBuf>,
    /// The names, besides `console`, of fences that hold sessions.
    pub fences: Vec<String>,
    /// The attributes that the blocks of each language have without naming them.
    pub defaults: BTreeMap<String, String>,
    /// Words on a fence that belong to other tools.
    pub other_attributes: Vec<String>,
    fixtures: Option<PathBuf>,
    fixture_variable: Option<String>,
    /// What badges say about each fixture, by its name.
    pub fixture_labels: BTreeMap<String, String>,
    reports: Option<PathBuf>,
    /// Reports that are kept with the book. Badges show them, and nothing counts them.
    pub recorded: Option<PathBuf>,
    /// Where live shells start, instead of an empty folder.
    pub working_folder: Option<PathBuf>,
    /// Whether a session in an included file runs in a copy of that file's folder.
    pub include_folders: bool,
    /// Where MkDocs looks for included files, if not beside its own settings.
    pub include_paths: Vec<PathBuf>,
    pub tty: bool,
    /// The caller's variables that snippets get.
    pub env: Vec<String>,
    /// Shell code around every shell.
    pub setup: String,
    pub teardown: String,
    /// Files and folders on which every result depends.
    pub inputs: Vec<PathBuf>,
    /// The same for programs, which differ between machines.
    pub programs: Vec<String>,
    varies: Vec<String>,
    placeholders: BTreeMap<String, String>,
    /// Sets of requirements, each joined with `+`, that no test machine is expected to meet.
    pub real_hardware: Vec<String>,
    pub needs: BTreeMap<String, Requirement>,
    pub live: Live,
    pub paste: Paste,

    /// The directory of the settings file, or of pages that have none.
    #[serde(skip)]
    pub root: PathBuf,
    #[serde(skip)]
    pub is_book: bool,
    #[serde(skip)]
    pub src: PathBuf,
    /// Whether mdBook makes the chapters that are missing.
    #[serde(skip)]
    pub create_missing: bool,
    /// `varies` and `placeholders`, compiled.
    #[serde(skip)]
    pub rules: Rules,

    // These five belong to mdBook.
    command: Option<String>,
    renderers: Option<Vec<String>>,
    before: Option<Vec<String>>,
    after: Option<Vec<String>>,
    optional: Option<bool>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Requirement {
    /// Shell code that exits 0 where the requirement is met.
    pub probe: String,
    /// What to say where it is not.
    pub reason: String,
    /// What badges call it, in place of its name.
    pub label: Option<String>,
}

/// Shell code around each live shell.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Live {
    pub wrapper: String,
    pub setup: String,
    pub teardown: String,
}

/// Whether a fixture's name is the path that `include-folders` made, which no author can write.
pub(crate) fn is_include_folder(fixture: &str) -> bool {
    fixture.starts_with("./")
}

/// Reading the file into this gives errors that name their line.
#[derive(Default, Deserialize)]
#[serde(default)]
struct BookToml {
    preprocessor: Preprocessors,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Preprocessors {
    #[serde(rename = "proof")]
    _proof: Config,
}

impl Config {
    /// The settings for pages in `root` that have no settings file.
    pub(crate) fn without_book(root: &Path) -> Self {
        Self { root: root.to_owned(), ..Self::default() }
    }

    pub(crate) fn read_standalone(root: &Path) -> Result<Self> {
        let path = root.join(PROOF_TOML);
        let mut config: Self =
            toml::from_str(&read_toml(&path)?).map_err(|cause| invalid(&path, &cause.to_string()))?;
        let Self { command, renderers, before, after, optional, .. } = &config;
        if command.is_some() || renderers.is_some() || before.is_some() || after.is_some() || optional.is_some() {
            let why = "`command`, `renderers`, `before`, `after` and `optional` are mdBook's settings. Remove them";
            return Err(invalid(&path, why));
        }
        config.root = root.to_owned();
        config.prepare().map_err(|why| invalid(&path, &why))?;
        Ok(config)
    }

    pub(crate) fn read_book(root: &Path) -> Result<Self> {
        let path = root.join(BOOK_TOML);
        let mdbook = read_for_mdbook(&read_toml(&path)?).map_err(|why| invalid(&path, &why))?;
        Self::from_mdbook(root, &mdbook)
    }

    pub(crate) fn from_mdbook(root: &Path, mdbook: &MdbookConfig) -> Result<Self> {
        let path = root.join(BOOK_TOML);
        let table =
            mdbook.get::<toml::Value>("preprocessor.proof").map_err(|cause| invalid(&path, &format!("{cause:#}")))?;
        let mut config: Self = match table {
            Some(table) => table.try_into().map_err(|cause: toml::de::Error| invalid(&path, &cause.to_string()))?,
            None => Self::default(),
        };
        config.root = root.to_owned();
        if !config.include_paths.is_empty() {
            return Err(invalid(&path, "`include-paths` is for MkDocs, and would do nothing in a book. Remove it"));
        }
        config.is_book = true;
        config.src.clone_from(&mdbook.book.src);
        config.create_missing = mdbook.build.create_missing;
        config.prepare().map_err(|why| invalid(&path, &why))?;
        Ok(config)
    }

    fn prepare(&mut self) -> Result<(), String> {
        // mdBook hands a preprocessor the strings of a CRLF file as they are.
        let live = &mut self.live;
        let code = [&mut self.setup, &mut self.teardown, &mut live.wrapper, &mut live.setup, &mut live.teardown];
        let paste = &mut self.paste;
        let pasted = [&mut paste.setup, &mut paste.fixture, &mut paste.live, &mut paste.unchanged];
        for text in code.into_iter().chain(pasted).chain(self.needs.values_mut().map(|need| &mut need.probe)) {
            *text = text.replace("\r\n", "\n");
        }
        self.paste.variable = self.fixture_variable().to_owned();
        for name in &mut self.fences {
            *name = name.to_lowercase();
        }
        self.defaults =
            self.defaults.iter().map(|(language, words)| (language.to_lowercase(), words.clone())).collect();
        for (language, words) in &self.defaults {
            defaults::check(language, words).map_err(|why| format!("defaults.{language}: {why}"))?;
        }
        for name in self.real_hardware.iter().flat_map(|set| set.split('+')) {
            self.requirement(name).map_err(|why| format!("real-hardware: {why}"))?;
        }
        for source in &self.varies {
            self.rules.varying.push(directives::regex(source).map_err(|fix| format!("cannot read `varies`. {fix}"))?);
        }
        for (name, source) in &self.placeholders {
            let unreadable = |fix| format!("cannot read the placeholder `{name}`. {fix}");
            let mark = directives::placeholder(name).map_err(unreadable)?;
            self.rules.placeholders.push((mark, directives::regex(source).map_err(unreadable)?));
        }
        Ok(())
    }

    /// The settings file, which need not exist.
    pub(crate) fn file(&self) -> PathBuf {
        self.root.join(if self.is_book { BOOK_TOML } else { PROOF_TOML })
    }

    pub(crate) fn fixtures(&self) -> &Path {
        self.fixtures.as_deref().unwrap_or("fixtures".as_ref())
    }

    pub(crate) fn fixture(&self, name: &str) -> PathBuf {
        if is_include_folder(name) { self.root.join(name) } else { self.root.join(self.fixtures()).join(name) }
    }

    /// The variable that points at a fixture's copy.
    pub(crate) fn fixture_variable(&self) -> &str {
        self.fixture_variable.as_deref().unwrap_or("PROOF_FIXTURE")
    }

    pub(crate) fn reports_folder(&self) -> PathBuf {
        self.root.join(self.reports.as_deref().unwrap_or("target/proof".as_ref()))
    }

    pub(crate) fn requirement(&self, name: &str) -> Result<&Requirement, String> {
        self.needs.get(name).ok_or_else(|| {
            let (table, file) = if self.is_book { ("preprocessor.proof.", BOOK_TOML) } else { ("", PROOF_TOML) };
            format!(
                "unknown requirement `{name}`. Give it a `probe` and a `reason` under [{table}needs.{name}] in {file}"
            )
        })
    }

    pub(crate) fn needs_real_hardware(&self, needs: &[String]) -> bool {
        let needed = |name| needs.iter().any(|need| need == name);
        self.real_hardware.iter().any(|set| set.split('+').all(needed))
    }
}

fn read_toml(path: &Path) -> Result<String> {
    match fs::read_to_string(path) {
        // TOML keeps a CR in a multi-line string, where bash would take it for part of a word.
        Ok(text) => Ok(text.replace("\r\n", "\n")),
        Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
            Err(invalid(path, "this is not UTF-8, as TOML must be. Save it as UTF-8"))
        }
        Err(cause) => Err(Error::io(path)(cause)),
    }
}

fn invalid(path: &Path, why: &str) -> Error {
    Error::Setup(format!("{}: {}", shown(path), why.trim_end()))
}

/// Gives mdBook the settings that matter here. With all of them, it would refuse a book for an older version.
fn read_for_mdbook(text: &str) -> Result<MdbookConfig, String> {
    let file: toml::Table = text.parse().map_err(|cause: toml::de::Error| cause.to_string())?;
    toml::from_str::<BookToml>(text).map_err(|cause| cause.to_string())?;
    misplaced::check(&file)?;
    let mut mdbook = MdbookConfig::default();
    for (table, key) in [("book", "src"), ("build", "create-missing"), ("preprocessor", "proof")] {
        if let Some(value) = file.get(table).and_then(|table| table.get(key)) {
            mdbook.set(format!("{table}.{key}"), value).map_err(|cause| format!("{table}.{key}: {cause:#}"))?;
        }
    }
    if env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"MDBOOK_")) {
        mdbook.update_from_env().map_err(|cause| format!("an MDBOOK_ variable cannot be applied: {cause:#}"))?;
    }
    Ok(mdbook)
}
