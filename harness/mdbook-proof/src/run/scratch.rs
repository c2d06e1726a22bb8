//! The temporary folder of one shell: its working folder, its home, and its copies of fixtures.
//!
//! Snippets get the fixtures themselves only when whole pages are pasted, so otherwise they can change what they like.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use rustix::fs::{CWD, Mode, OFlags};
use tempfile::TempDir;

use crate::book::config::{Config, is_include_folder};
use crate::book::inputs::walk;
use crate::book::part::{Pasting, Stage};
use crate::error::{Error, Result, shown};
use crate::files::without_parent_steps;

pub(crate) struct Scratch {
    _guard: TempDir,
    pub top: PathBuf,
    /// Where the shell starts.
    pub folder: PathBuf,
    pub home: PathBuf,
    /// The copies of fixtures.
    pub copies: Vec<PathBuf>,
}

impl Scratch {
    /// With `is_fresh`, a live shell gets an empty directory even where the settings name a working one.
    pub(crate) fn new(config: &Config, stage: &Stage<'_>, is_fresh: bool) -> Result<Self> {
        let temp = env::temp_dir();
        let guard = tempfile::Builder::new().prefix("proof-").tempdir().map_err(Error::io(&temp))?;
        let top = guard.path().canonicalize().map_err(Error::io(&temp))?;
        // Snippets may switch to another user, who must still reach the working folder.
        fs::set_permissions(&top, fs::Permissions::from_mode(0o711)).map_err(Error::io(&top))?;
        let make = |folder: &Path| fs::create_dir_all(folder).map_err(Error::io(folder));

        // No fixture's name starts with a dot.
        let (home, work) = (top.join(".home"), top.join("work"));
        make(&home)?;
        let mut copies = Vec::new();
        let folder = match (stage, config.working_folder.as_ref().filter(|_| !is_fresh)) {
            (Stage::Live, Some(folder)) => {
                let folder = config.root.join(folder);
                let missing = || {
                    Error::Setup(format!("the `working-folder` setting names {}, which is no folder", shown(&folder)))
                };
                folder.canonicalize().ok().filter(|folder| folder.is_dir()).ok_or_else(missing)?
            }
            (Stage::Live, None) => make(&work).map(|()| work)?,
            (Stage::Fixture(name), _) => {
                let copy = top.join(Path::new(name).file_name().unwrap_or("work".as_ref()));
                copy_fixture(name, &copy, config)?;
                copies.push(copy.clone());
                copy
            }
            (Stage::Pasted(names, Pasting::Everything), _) => {
                let fixtures = without_parent_steps(&config.root.join(config.fixtures()));
                copies.extend(names.iter().map(|name| fixtures.join(name)));
                fixtures.parent().unwrap_or(&config.root).to_owned()
            }
            (Stage::Pasted(names, Pasting::Fixtures), _) => {
                let parent = work.join(config.fixtures().file_name().unwrap_or_default());
                make(&parent)?;
                for name in names {
                    copy_fixture(name, &parent.join(name), config)?;
                    copies.push(parent.join(name));
                }
                work
            }
        };
        Ok(Self { _guard: guard, top, folder, home, copies })
    }

    /// Makes a named pipe, and gives its path and its reading end.
    pub(crate) fn make_pipe(&self, number: usize) -> io::Result<(File, String)> {
        let path = self.top.join(format!(".job-{number}"));
        rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?;
        let file = rustix::fs::open(&path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
        Ok((file.into(), path.display().to_string()))
    }
}

fn copy_fixture(name: &str, to: &Path, config: &Config) -> Result<()> {
    let from = config.fixture(name);
    let from = from.canonicalize().map_err(Error::io(&from))?;
    // A fixture is copied whole. A listing's folder is copied without what a build left in it.
    let entries: Box<dyn Iterator<Item = _>> = if is_include_folder(name) {
        Box::new(walk(&from, config))
    } else {
        Box::new(walkdir::WalkDir::new(&from).into_iter())
    };
    for entry in entries {
        let entry = entry.map_err(|cause| Error::io(&from)(cause.into()))?;
        let (source, kind) = (entry.path(), entry.file_type());
        let target = to.join(source.strip_prefix(&from).expect("the walk starts there"));
        let copied = if kind.is_dir() {
            fs::create_dir(&target)
        } else if kind.is_symlink() {
            fs::read_link(source).and_then(|link| symlink(link, &target))
        } else if kind.is_file() {
            fs::copy(source, &target).map(drop)
        } else {
            Err(io::Error::other("a fixture can hold only files, folders and links. Remove this"))
        };
        copied.map_err(Error::io(source))?;
    }
    Ok(())
}
