//! Whose the files are that root writes for the user who ran sudo.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;

use crate::rig::{cgperf, run};
use crate::scale::Test;

pub(crate) const TESTS: [Test; 2] = [
    ("sudo_gives_new_files_to_its_user", &["root"], gives_new_files_to_its_user),
    ("sudo_hands_over_no_file_that_was_there", &["root"], hands_over_no_file_that_was_there),
];

const USER: u32 = 54321;
const GROUP: u32 = 54322;

fn sudo(dir: &Path, args: &str, code: i32) {
    run(cgperf(args).current_dir(dir).env("SUDO_UID", USER.to_string()).env("SUDO_GID", GROUP.to_string()), code);
}

fn directory(owner: u32, mode: u32) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    chown(&dir, Some(owner), None).unwrap();
    fs::set_permissions(&dir, fs::Permissions::from_mode(mode)).unwrap();
    dir
}

fn assert_users_alone(path: &Path) {
    let found = path.symlink_metadata().unwrap();
    assert_eq!((found.uid(), found.gid(), found.mode() & 0o077), (USER, GROUP, 0), "{}", path.display());
    fs::read_dir(path).into_iter().flatten().for_each(|entry| assert_users_alone(&entry.unwrap().path()));
}

fn gives_new_files_to_its_user() {
    for (owner, mode) in [(USER, 0o755), (0, 0o1777), (0, 0o755), (0, 0o700)] {
        let dir = directory(owner, mode);
        fs::create_dir(dir.path().join("empty")).unwrap();
        for args in
            ["capture new / -e task-clock -d 10ms", "capture empty", "run -o runs -- true", "report runs --html page"]
        {
            sudo(dir.path(), args, 0);
        }
        for name in ["new", "new/counters.jsonl", "empty/proc", "empty/ORIGIN.md", "runs", "page"] {
            assert_users_alone(&dir.path().join(name));
        }
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 4);
    }
}

fn hands_over_no_file_that_was_there() {
    let (home, roots) = (directory(USER, 0o755), directory(0, 0o755));
    for name in ["runs", "page"] {
        fs::write(roots.path().join(name), "").unwrap();
    }
    fs::create_dir(roots.path().join("empty")).unwrap();
    for name in ["runs", "page", "empty", "missing"] {
        symlink(roots.path().join(name), home.path().join(name)).unwrap();
    }
    symlink(roots.path(), home.path().join(".new.cgperf-unfinished")).unwrap();
    for args in ["run -o runs -- true", "report runs --html page", "capture empty", "capture new"] {
        sudo(home.path(), args, 0);
    }
    sudo(home.path(), "report runs --html missing", 1);
    let owners = fs::read_dir(&roots).unwrap().map(|entry| entry.unwrap().metadata().unwrap().uid());
    assert_eq!((Vec::from_iter(owners), roots.path().metadata().unwrap().uid()), (vec![0; 3], 0));
}
