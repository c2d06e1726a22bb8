//! Writes files so that a reader never meets half of one, and relates paths to each other.

use std::fs;
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use crate::error::{Error, Result};

/// Replaces or creates a file, so that readers see all of the old text or all of the new.
pub(crate) fn write_atomically(path: &Path, text: &str) -> Result<()> {
    replace(path, text, true)
}

/// The same without waiting for the disk, for what can be made again after a power cut.
pub(crate) fn write_atomically_unsynced(path: &Path, text: &str) -> Result<()> {
    replace(path, text, false)
}

fn replace(path: &Path, text: &str, sync: bool) -> Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    let write = || {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        if path.exists() && !path.is_file() {
            return fs::write(&path, text); // Such as /dev/stdout.
        }
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        let usual = fs::Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(usual).tempfile_in(folder)?;
        file.write_all(text.as_bytes())?;
        if let Ok(old) = fs::metadata(&path) {
            // Only root can give a file away, and only root needs to.
            let _ = fchown(file.as_file(), Some(old.uid()), Some(old.gid()));
            file.as_file().set_permissions(old.permissions())?;
        }
        if sync {
            file.as_file().sync_all()?;
        }
        file.persist(&path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(Error::io(path))
}

/// The path that leads from `folder` to `target`. Both are absolute, and have no `..`.
pub(crate) fn relative_path(folder: &Path, target: &Path) -> PathBuf {
    let shared = folder.components().zip(target.components()).take_while(|(a, b)| a == b).count();
    let mut path: PathBuf = folder.components().skip(shared).map(|_| "..").collect();
    path.extend(target.components().skip(shared));
    path
}

/// Resolves each `..` by its text alone, so the path need not exist.
pub(crate) fn without_parent_steps(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for step in path.components() {
        if step == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(step);
        }
    }
    plain
}
