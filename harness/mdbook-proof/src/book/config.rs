//! The `[preprocessor.proof]` table of `book.toml`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::error::{Error, Result, shown};

/// Paths are relative to the folder of `book.toml`.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Config {
    /// Holds one folder for each fixture.
    pub fixtures: PathBuf,
    /// The variable that points at a fixture's copy.
    pub fixture_variable: String,
    /// Markdown files outside the book that are checked with it.
    pub also: Vec<PathBuf>,
    /// Where reports are kept.
    pub reports: PathBuf,
    /// Sets of requirements, each joined with `+`, that no test machine is expected to meet.
    pub real_hardware: Vec<String>,
    pub needs: BTreeMap<String, Requirement>,
    pub live: Live,
    pub paste: Paste,
    #[serde(skip)]
    pub src: PathBuf,
    // These five belong to mdBook.
    command: IgnoredAny,
    renderers: IgnoredAny,
    before: IgnoredAny,
    after: IgnoredAny,
    optional: IgnoredAny,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Requirement {
    /// Shell code that exits 0 where the requirement is met.
    pub probe: String,
    /// What to say where it is not.
    pub reason: String,
}

/// Shell code around each live shell.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Live {
    pub wrapper: String,
    pub setup: String,
    pub teardown: String,
}

/// The line that the copy button puts before a snippet's commands.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Paste {
    /// What readers are told to run once, in the folder that holds the fixtures folder.
    pub setup: String,
    /// `{name}` stands for the fixture.
    pub fixture: String,
    pub live: String,
}

impl Paste {
    pub(crate) fn line(&self, fixture: Option<&str>) -> String {
        fixture.map_or_else(|| self.live.clone(), |name| self.fixture.replace("{name}", name))
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            fixtures: "fixtures".into(),
            fixture_variable: "PROOF_FIXTURE".into(),
            also: Vec::new(),
            reports: "target/proof".into(),
            real_hardware: Vec::new(),
            needs: BTreeMap::new(),
            live: Live::default(),
            paste: Paste::default(),
            src: "src".into(),
            command: IgnoredAny,
            renderers: IgnoredAny,
            before: IgnoredAny,
            after: IgnoredAny,
            optional: IgnoredAny,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BookToml {
    book: BookTable,
    preprocessor: Preprocessors,
}

#[derive(Default, Deserialize)]
struct BookTable {
    src: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Preprocessors {
    proof: Config,
}

impl Config {
    pub(crate) fn read(root: &Path) -> Result<Self> {
        let path = root.join("book.toml");
        let text = fs::read_to_string(&path).map_err(Error::io(&path))?;
        let invalid = |why: String| Error::Setup(format!("{}: {why}", shown(&path)));
        let file: BookToml = toml::from_str(&text).map_err(|e| invalid(e.to_string()))?;
        let mut config = file.preprocessor.proof;
        if let Some(src) = file.book.src {
            config.src = src;
        }
        for name in config.real_hardware.iter().flat_map(|set| set.split('+')) {
            config.requirement(name).map_err(|why| invalid(format!("real-hardware: {why}")))?;
        }
        Ok(config)
    }

    pub(crate) fn requirement(&self, name: &str) -> Result<&Requirement, String> {
        self.needs.get(name).ok_or_else(|| {
            format!(
                "unknown requirement `{name}`. Give it a `probe` and a `reason` under \
                 [preprocessor.proof.needs.{name}] in book.toml"
            )
        })
    }

    pub(crate) fn needs_real_hardware(&self, needs: &[String]) -> bool {
        let needed = |name| needs.iter().any(|need| need == name);
        self.real_hardware.iter().any(|set| set.split('+').all(needed))
    }
}
