//! Hashes what a snippet's result depends on besides its own text: settings, fixtures, included files
//! and declared inputs.
//!
//! The hash of a snippet's inputs holds no absolute path, time or owner, so it is the same in every
//! checkout on every machine. Programs differ between machines, so [`program`](super::program) keeps them apart.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sha2::{Digest, Sha256};
use walkdir::{DirEntry, WalkDir};

use crate::book::Book;
use crate::book::config::Config;
use crate::book::page::Page;
use crate::book::snippet::Snippet;
use crate::error::{Error, Result, shown};

/// The state of a book's inputs at one moment.
#[derive(Debug)]
pub(crate) struct Inputs {
    shared: String,
    fixtures: HashMap<String, String>,
    /// For each page's name, the files that it includes.
    included: HashMap<String, String>,
}

impl Inputs {
    pub(crate) fn read(book: &Book) -> Result<Self> {
        let config = &book.config;
        let mut shared = vec![config.fixture_variable().to_owned()];
        shared.extend([config.setup.clone(), config.teardown.clone(), config.env.join(" "), config.programs.join(" ")]);
        for input in &config.inputs {
            let path = config.root.join(input);
            if !path.exists() {
                return Err(Error::Setup(format!("the `inputs` setting names {}, which does not exist", shown(&path))));
            }
            shared.extend([input.display().to_string(), hash_tree(&path, config)?]);
        }
        let mut inputs = Self { shared: hash_texts(&shared), fixtures: HashMap::new(), included: HashMap::new() };
        for page in &book.pages {
            inputs.read_page(page, config)?;
        }
        Ok(inputs)
    }

    /// Takes in a page, or a new version of one.
    pub(crate) fn read_page(&mut self, page: &Page, config: &Config) -> Result<()> {
        let texts: Vec<_> = page.source.files[1..].iter().map(|file| file.text.replace("\r\n", "\n")).collect();
        self.included.insert(page.name.clone(), hash_texts(&texts));
        for name in page.snippets.iter().filter_map(|snippet| snippet.attributes.fixture.as_ref()) {
            if !self.fixtures.contains_key(name) && config.fixture(name).is_dir() {
                self.fixtures.insert(name.clone(), hash_tree(&config.fixture(name), config)?);
            }
        }
        Ok(())
    }

    /// Makes the next [`Inputs::read_page`] hash the fixtures that hold `file` again.
    pub(crate) fn forget(&mut self, file: &Path, config: &Config) {
        self.fixtures
            .retain(|name, _| !config.fixture(name).canonicalize().is_ok_and(|folder| file.starts_with(folder)));
    }

    pub(crate) fn of(&self, page: &Page, snippet: &Snippet, config: &Config) -> String {
        let attributes = &snippet.attributes;
        let timeout = attributes.timeout.map(|limit| limit.as_millis().to_string()).unwrap_or_default();
        let folder = config.working_folder.as_ref().map(|folder| folder.display().to_string()).unwrap_or_default();
        let mut texts = vec![self.shared.as_str(), &self.included[&page.name], &timeout];
        match &attributes.fixture {
            Some(name) => texts.extend(self.fixtures.get(name).map(String::as_str)),
            None => texts
                .extend([&config.live.wrapper, &config.live.setup, &config.live.teardown, &folder].map(String::as_str)),
        }
        texts.extend(attributes.needs.iter().filter_map(|name| config.needs.get(name)).map(|need| need.probe.as_str()));
        hash_texts(&texts)
    }
}

/// Everything at or below `path`, in a fixed order, without what tools keep there for themselves.
pub(crate) fn walk(path: &Path, config: &Config) -> impl Iterator<Item = walkdir::Result<DirEntry>> + use<> {
    let reports = config.reports_folder().canonicalize().ok();
    let is_wanted = move |entry: &DirEntry| {
        let is_cache = entry.file_name() == "target" && entry.path().join("CACHEDIR.TAG").exists();
        entry.depth() == 0 || !(entry.file_name() == ".git" || is_cache || Some(entry.path()) == reports.as_deref())
    };
    WalkDir::new(path.canonicalize().unwrap_or(path.to_owned())).sort_by_file_name().into_iter().filter_entry(is_wanted)
}

fn hash_tree(top: &Path, config: &Config) -> Result<String> {
    let mut texts = Vec::new();
    for entry in walk(top, config).skip(usize::from(top.is_dir())) {
        let entry = entry.map_err(|cause| Error::io(top)(cause.into()))?;
        texts.push(format!("{} {}", entry.depth(), entry.file_name().display()));
        texts.push(describe(&entry).map_err(Error::io(entry.path()))?);
    }
    Ok(hash_texts(&texts))
}

fn describe(entry: &DirEntry) -> io::Result<String> {
    Ok(if entry.file_type().is_symlink() {
        format!("link {}", fs::read_link(entry.path())?.display())
    } else if entry.file_type().is_file() {
        format!("file {} {}", is_executable(&entry.metadata()?), hash_file(entry.path())?)
    } else {
        "folder".into()
    })
}

fn is_executable(file: &fs::Metadata) -> bool {
    file.permissions().mode() & 0o100 != 0
}

pub(crate) fn hash_file(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher) = (File::open(path)?, Sha256::new());
    let mut chunk = [0; 16 << 10];
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(hex(&hasher.finalize())),
            length => hasher.update(&chunk[..length]),
        }
    }
}

/// The first 128 bits of a SHA-256.
pub(crate) fn hash_texts(texts: &[impl AsRef<str>]) -> String {
    let mut hasher = Sha256::new();
    for text in texts {
        hasher.update(text.as_ref());
        hasher.update([0xff]);
    }
    hex(&hasher.finalize()[..16])
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
