//! One build of a program, and whether it is still the one on this machine.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::book::config::Config;
use crate::book::inputs::hash_file;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Program {
    pub path: PathBuf,
    /// Empty if the file may be run but not read.
    pub sha256: String,
    /// The file's identity and times. While they are the same, it is not hashed again.
    #[serde(default)]
    stamp: String,
    /// The `PATH` on which a snippet found it, if it did.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub search_path: String,
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, &self.sha256) == (&other.path, &other.sha256)
    }
}

impl Program {
    pub(crate) fn read(path: &Path) -> Self {
        static HASHES: LazyLock<Mutex<HashMap<String, String>>> = LazyLock::new(Mutex::default);
        let stamp = stamp(path).unwrap_or_default();
        let mut hashes = HASHES.lock().unwrap_or_else(PoisonError::into_inner);
        let sha256 = hashes.entry(stamp.clone()).or_insert_with(|| hash_file(path).unwrap_or_default()).clone();
        Self { path: path.to_owned(), sha256, stamp, search_path: String::new() }
    }

    pub(crate) fn as_it_is_now(&self) -> Self {
        Self { search_path: self.search_path.clone(), ..Self::read(&self.path) }
    }

    /// Makes it differ from every build.
    pub(crate) fn forget_build(&mut self) {
        self.sha256.clear();
        self.stamp.clear();
    }

    pub(crate) fn name(&self) -> &str {
        self.path.file_name().and_then(OsStr::to_str).unwrap_or_default()
    }

    /// Whether the file is gone or different, or another now comes before it on its `PATH`.
    pub(crate) fn has_changed(&self) -> bool {
        let path = find_on_path(self.name(), &self.search_path).unwrap_or_else(|| self.path.clone());
        match stamp(&path) {
            None => true,
            Some(stamp) if stamp == self.stamp => false,
            Some(_) => self.sha256.is_empty() || Self::read(&path).sha256 != self.sha256,
        }
    }
}

fn stamp(path: &Path) -> Option<String> {
    let file = fs::metadata(path).ok()?;
    Some(format!("{} {} {} {}.{}", file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

pub(crate) fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

pub(crate) fn find_on_path(name: &str, search_path: &(impl AsRef<OsStr> + ?Sized)) -> Option<PathBuf> {
    let directories = std::env::split_paths(search_path).filter(|directory| directory.is_absolute());
    directories.map(|directory| directory.join(name)).find(|path| is_program(path))
}

/// Where each declared program is. One that is missing is left out.
pub(crate) fn find_declared(config: &Config, search_path: &OsStr) -> Vec<(String, PathBuf)> {
    let find = |name: &String| match name.contains('/') {
        true => Some(config.root.join(name)).filter(|path| is_program(path)),
        false => find_on_path(name, search_path),
    };
    config.programs.iter().filter_map(|name| Some((name.clone(), find(name)?))).collect()
}

pub(crate) fn read_declared(config: &Config, search_path: &OsStr) -> BTreeMap<String, Program> {
    find_declared(config, search_path).into_iter().map(|(name, path)| (name, Program::read(&path))).collect()
}
