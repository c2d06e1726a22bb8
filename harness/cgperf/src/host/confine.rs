//! Opens paths as if a folder were `/`.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

/// The kernel's own limit on links in one path.
const MAX_LINKS: usize = 40;

pub(crate) fn open(root: &OwnedFd, path: &Path, flags: OFlags) -> Result<OwnedFd> {
    match rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS) {
        // Kernels before 5.6 and some seccomp profiles lack openat2; a concurrent rename gives EAGAIN.
        Err(Errno::NOSYS | Errno::PERM | Errno::AGAIN) => open_stepwise(root, path, flags),
        result => result,
    }
}

/// Resolves one name at a time, never letting the kernel follow a link or `..`.
fn open_stepwise(root: &OwnedFd, path: &Path, flags: OFlags) -> Result<OwnedFd> {
    let mut pending = reversed_steps(path);
    let mut folders: Vec<OwnedFd> = Vec::new();
    let mut links = 0;
    while let Some(name) = pending.pop() {
        let here = folders.last().unwrap_or(root);
        if name == ".." {
            folders.pop();
        } else if let Ok(target) = rustix::fs::readlinkat(here, &name, Vec::new()) {
            links += 1;
            if links > MAX_LINKS {
                return Err(Errno::LOOP);
            }
            let target = PathBuf::from(OsString::from_vec(target.into_bytes()));
            if target.is_absolute() {
                folders.clear();
            }
            pending.extend(reversed_steps(&target));
        } else if pending.is_empty() {
            return rustix::fs::openat(here, &name, flags | OFlags::NOFOLLOW, Mode::empty());
        } else {
            let folder = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            folders.push(rustix::fs::openat(here, &name, folder, Mode::empty())?);
        }
    }
    rustix::fs::openat(folders.last().unwrap_or(root), ".", flags, Mode::empty())
}

fn reversed_steps(path: &Path) -> Vec<OsString> {
    let is_step = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().rev().filter(is_step).map(|part| part.as_os_str().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs::{self, File};
    use std::os::unix::fs::symlink;

    #[test]
    fn neither_resolver_leaves_the_root() {
        let outer = tempfile::tempdir().unwrap();
        let root = outer.path().join("root");
        fs::create_dir_all(root.join("dir")).unwrap();
        fs::write(outer.path().join("file"), "outside").unwrap();
        fs::write(root.join("file"), "inside").unwrap();
        symlink("../../file", root.join("dir/up")).unwrap();
        symlink("/file", root.join("dir/absolute")).unwrap();
        symlink(outer.path(), root.join("out")).unwrap();
        symlink("loop", root.join("loop")).unwrap();
        let root = OwnedFd::from(File::open(root).unwrap());

        for resolver in [open, open_stepwise] {
            let read = |path| {
                resolver(&root, Path::new(path), OFlags::RDONLY)
                    .map(|fd| std::io::read_to_string(File::from(fd)).unwrap())
            };
            for path in ["/file", "../file", "/dir/../../file", "/dir/up", "/dir/absolute"] {
                assert_eq!(read(path).as_deref(), Ok("inside"), "{path}");
            }
            assert_eq!(read("/out/file"), Err(Errno::NOENT));
            assert_eq!(read("/loop"), Err(Errno::LOOP));
        }
    }
}
