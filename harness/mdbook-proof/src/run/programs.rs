//! Finds the programs that a shell ran, so that its results become void when one of them changes.
//!
//! Any word that names a program counts, in a command, in a function that it called, or in a script that it
//! names. That also finds what `sudo`, `xargs` or `sh -c` started. A word too many only costs a run.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use regex::{Captures, Regex};

use crate::book::program::{Program, find_on_path, is_program};
use crate::run::marks::Done;
use crate::run::scratch::Scratch;

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{([A-Za-z_][A-Za-z0-9_]*)[^}]*\}|\$([A-Za-z_][A-Za-z0-9_]*)").expect("a valid expression")
});

/// A word, and where the shell would have looked for it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Name {
    word: String,
    directory: Arc<str>,
    search_path: Arc<str>,
}

#[derive(Default)]
pub(crate) struct Names {
    seen: HashSet<Name>,
    /// Each name, with the line and the time of the command that first had it.
    first_uses: VecDeque<(Name, usize, SystemTime)>,
}

/// The variables whose values [`Names::note`] needs. Reading `RANDOM` would change its sequence.
pub(crate) fn variables(code: &str) -> Vec<&str> {
    if !code.contains('$') {
        return Vec::new();
    }
    let names = VARIABLE.captures_iter(code).map(|found| variable_name(&found));
    let mut names: Vec<_> = names.filter(|&name| name != "RANDOM").collect();
    names.sort_unstable();
    names.dedup();
    names
}

fn variable_name<'a>(found: &Captures<'a>) -> &'a str {
    found.get(1).or(found.get(2)).map_or("", |name| name.as_str())
}

impl Names {
    /// Takes in code that ran at `line`. `done` has the values of `variables`.
    pub(crate) fn note(&mut self, line: usize, code: &str, variables: &[&str], done: &Done) {
        let value = |found: &Captures<'_>| {
            let index = variables.iter().position(|&name| name == variable_name(found));
            index.and_then(|index| done.values.get(index)).map_or("", String::as_str).to_owned()
        };
        let expanded = if variables.is_empty() { code.into() } else { VARIABLE.replace_all(code, value) };
        let mut search_paths = vec![done.search_path.as_str()];
        let unquoted = expanded.replace(['"', '\''], "");
        search_paths.extend(unquoted.split_whitespace().filter_map(|word| word.strip_prefix("PATH=")));
        for search_path in search_paths {
            let place =
                Name { word: String::new(), directory: done.directory[..].into(), search_path: search_path.into() };
            self.add(&unquoted, &place, line, SystemTime::now());
        }
        // A value may be a path with spaces in it.
        for word in done.values.iter().filter(|value| value.contains(' ') && value.starts_with('/')) {
            let place = Name { word: String::new(), directory: "".into(), search_path: "".into() };
            let tails = expanded.split(word.as_str()).skip(1).map(|rest| rest.trim_start_matches('"'));
            for tail in tails.map(|rest| rest.split(is_separator).next().unwrap_or_default()) {
                self.insert(Name { word: format!("{word}{tail}"), ..place.clone() }, line, SystemTime::now());
            }
        }
    }

    fn add(&mut self, code: &str, place: &Name, line: usize, time: SystemTime) {
        let lines = code.lines().filter(|line| line.starts_with("#!") || !line.trim_start().starts_with('#'));
        let words = lines.flat_map(|line| line.split(is_separator));
        for word in words.filter(|word| !word.starts_with('-') && word.contains(char::is_alphabetic)) {
            self.insert(Name { word: word.to_owned(), ..place.clone() }, line, time);
        }
    }

    fn insert(&mut self, name: Name, line: usize, time: SystemTime) {
        if self.seen.insert(name.clone()) {
            self.first_uses.push_back((name, line, time));
        }
    }

    /// The programs outside the scratch directory, each with the line that first named it.
    pub(crate) fn resolve(mut self, scratch: &Scratch) -> Vec<(usize, Program)> {
        let (mut programs, mut known) = (Vec::new(), HashSet::new());
        while let Some((name, line, time)) = self.first_uses.pop_front() {
            let local = Path::new(&*name.directory).join(&name.word);
            let is_path = name.word.contains('/');
            let on_path = if is_path { None } else { find_on_path(&name.word, &absolute_search_path(&name)) };
            // `bash build.sh` and `source env.sh` need neither a `/` nor the right to execute.
            let is_script = name.word.ends_with(".sh") && local.is_file();
            let path = match on_path.clone() {
                Some(path) => path,
                None if is_script || (is_path && is_program(&local)) => local,
                None => continue,
            };
            if !known.insert(path.clone()) {
                continue;
            }
            if let Some(script) = read_script(&path) {
                self.add(&script, &name, line, time);
            }
            let Ok(real) = path.canonicalize() else { continue };
            if real.starts_with(&scratch.top) || real.starts_with("/proc") {
                continue;
            }
            // A link in the scratch directory will soon be gone.
            let is_lasting = !path.starts_with(&scratch.top);
            let mut program = Program::read(if is_lasting { &path } else { &real });
            if on_path.is_some() && is_lasting {
                program.search_path = absolute_search_path(&name);
            }
            // Replaced since it ran, and not by a page that builds it: nobody knows which build was tested.
            let modified = fs::metadata(&real).and_then(|file| file.modified());
            if modified.is_ok_and(|at| time < at && at <= SystemTime::now()) && !real.starts_with(&scratch.folder) {
                program.forget_build();
            }
            programs.push((line, program));
        }
        programs
    }
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || "\"'`;&|<>(){}[]=!#$,\\".contains(c)
}

fn absolute_search_path(name: &Name) -> String {
    let directories = name.search_path.split(':').map(|entry| Path::new(&*name.directory).join(entry));
    directories.map(|path: PathBuf| path.display().to_string()).collect::<Vec<_>>().join(":")
}

fn read_script(path: &Path) -> Option<String> {
    const MOST: u64 = 256 << 10;
    let mut file = File::open(path).ok()?.take(2);
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    if bytes != b"#!" && path.extension().is_none_or(|extension| extension != "sh") {
        return None;
    }
    file.set_limit(MOST);
    file.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
