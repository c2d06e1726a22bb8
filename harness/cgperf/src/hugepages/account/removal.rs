//! The command that removes some files of a hugetlbfs mount, and no others.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use super::scan::File;
use crate::text::{is_active, shell_word};

/// More files than this are given by a pattern, where one fits.
const MAX_LISTED: usize = 3;

/// All of `files` begin with `stem`. `all_names` are the names of all files in the mounts.
pub(super) fn command(files: &[&File], stem: &str, all_names: &BTreeSet<PathBuf>) -> Option<String> {
    let only_name = |file: &&File| word(&file.path).filter(|_| file.inode.links == 1);
    let Some(names) = files.iter().map(only_name).collect::<Option<Vec<String>>>() else { return by_inode(files) };
    let from_stem = all_names.range::<Path, _>((Bound::Included(Path::new(stem)), Bound::Unbounded));
    let matching = from_stem.take_while(|name| name.as_os_str().as_encoded_bytes().starts_with(stem.as_bytes()));
    let pattern = (names.len() > MAX_LISTED && matching.count() == names.len()).then(|| by_pattern(stem));
    pattern.flatten().or_else(|| Some(format!("sudo rm {}", names.join(" "))))
}

/// A path as a word for the shell, if it can be shown as it is.
fn word(path: &Path) -> Option<String> {
    path.to_str().filter(|text| !text.contains(is_active)).map(shell_word)
}

/// `find` expands the pattern as root, in a directory that the user's shell may not be allowed to list.
fn by_pattern(stem: &str) -> Option<String> {
    let (directory, start) = stem.rsplit_once('/').filter(|(_, start)| !start.contains(['*', '?', '[', '\\']))?;
    let (directory, pattern) = (shell_word(directory), shell_word(&format!("{start}*")));
    Some(format!("sudo find {directory} -maxdepth 1 -type f -name {pattern} -delete"))
}

/// For a file whose name cannot be typed, or that has several names.
fn by_inode(files: &[&File]) -> Option<String> {
    let tests: Vec<String> = files.iter().map(|file| format!("-inum {}", file.inode.number)).collect();
    Some(format!("sudo find {} -xdev -type f '(' {} ')' -delete", word(&files.first()?.mount)?, tests.join(" -o ")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::hugetlbfs::Inode;

    fn removal(names: &[&str], stem: &str, links: u32, others: &[&str]) -> String {
        let file = |(number, name): (u64, &&str)| {
            let inode = Inode { device: 1, number, page_size: 2, size_bytes: 2, used_bytes: 2, uid: 0, links };
            File { path: name.into(), mount: "/h".into(), inode }
        };
        let files: Vec<File> = (7..).zip(names).map(file).collect();
        command(&Vec::from_iter(&files), stem, &names.iter().chain(others).map(PathBuf::from).collect()).unwrap()
    }

    #[test]
    fn a_pattern_is_used_only_where_it_matches_no_other_file() {
        let names = ["/h/map_0", "/h/map_1", "/h/map_2", "/h/map_10"];
        assert_eq!(
            removal(&names, "/h/map_", 1, &["/h/a", "/h/z"]),
            "sudo find /h -maxdepth 1 -type f -name 'map_*' -delete"
        );
        assert_eq!(removal(&names, "/h/map_", 1, &["/h/map_live"]), "sudo rm /h/map_0 /h/map_1 /h/map_2 /h/map_10");
    }

    #[test]
    fn a_name_never_becomes_a_command() {
        assert_eq!(removal(&["/h/a; $(b)'"], "/h/a", 1, &[]), r"sudo rm '/h/a; $(b)'\'''");
        for (name, links) in [("/h/a\nb", 1), ("/h/linked", 2)] {
            assert_eq!(removal(&[name], name, links, &[]), "sudo find /h -xdev -type f '(' -inum 7 ')' -delete");
        }
    }
}
