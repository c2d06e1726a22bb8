//! MkDocs's includes: `--8<-- "FILE"`, or a list of files between two `--8<--`.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::project;
use crate::book::config::Config;

/// What each of its marks contains.
pub(crate) const SCISSORS: &str = "-8<-";

/// The `;` that escape it, and the quoted target unless it starts or ends a list.
static INCLUDE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"^[\s\u{feff}]*(;*)-+8<-+(?:[ \t]+["'](.+)["'])?\s*$"#).expect("a valid expression"));
/// The `;` that escape it, `start` or `end`, and the name.
static SECTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(;*)-+8<-+[ \t]+\[[ \t]*(start|end)[ \t]*:[ \t]*([\w-]+)[ \t]*\]").expect("a valid expression")
});

pub(crate) enum Line<'a> {
    Text(String),
    Include {
        margin: &'a str,
        target: &'a str,
    },
    /// Readers do not see it.
    Mark,
}

/// What each line of `text` is. Outside an MkDocs project, a bare `--8<--` is only a drawing of scissors.
pub(crate) fn lines(text: &str, is_project: bool) -> impl Iterator<Item = Line<'_>> {
    let mut is_in_list = false;
    text.split_inclusive('\n').map(move |line| {
        let margin = &line[..line.len() - line.trim_start_matches([' ', '\t']).len()];
        let include = |target| match target {
            "" => Line::Mark,
            _ if target.starts_with(';') => Line::Mark,
            _ => Line::Include { margin, target },
        };
        let (found, section) = (INCLUDE.captures(line), SECTION.captures(line));
        if let Some(escape) = found.as_ref().or(section.as_ref()).and_then(|mark| mark.get(1)).filter(|m| !m.is_empty())
        {
            return Line::Text([&line[..escape.start()], &line[escape.start() + 1..]].concat());
        }
        match found.map(|found| found.get(2)) {
            Some(Some(target)) => include(target.as_str().trim()),
            Some(None) if is_project => {
                is_in_list = !is_in_list;
                Line::Mark
            }
            _ if is_in_list => include(line.trim()),
            _ if section.is_some() => Line::Mark,
            _ => Line::Text(line.to_owned()),
        }
    })
}

/// Where the includes of `page` are looked for. There is no such directory outside an MkDocs project.
pub(crate) fn directories(page: &Path, config: &Config) -> Vec<PathBuf> {
    if !config.include_paths.is_empty() {
        return config.include_paths.iter().map(|directory| config.root.join(directory)).collect();
    }
    project(page).map(Path::to_owned).into_iter().collect()
}

/// The file that `name` stands for.
pub(crate) fn find(name: &str, directories: &[PathBuf]) -> Result<PathBuf, String> {
    if name.starts_with("http://") || name.starts_with("https://") {
        return Err(
            "an include from the web is not fetched. Save the file, or leave this page out under `pages`".into()
        );
    }
    directories.iter().map(|directory| directory.join(name)).find(|path| path.is_file()).ok_or_else(|| {
        format!("cannot find `{name}`. Correct it, or list MkDocs's `base_path` under `include-paths` in proof.toml")
    })
}

/// Whether `selection` is a section's name, and not a list of lines.
pub(crate) fn is_section(selection: &str) -> bool {
    selection.starts_with(char::is_alphabetic)
}

/// The numbers of the lines that a section's name or a list such as `1:3,8:` picks. `None` if it is neither.
pub(crate) fn select(lines: &[&str], selection: &str) -> Option<Vec<usize>> {
    if is_section(selection) {
        let is_mark = |line: &str, side: &str| {
            SECTION.captures(line).is_some_and(|mark| (&mark[1], &mark[2], &mark[3]) == ("", side, selection))
        };
        let start = lines.iter().position(|line| is_mark(line, "start"))? + 1;
        let length = lines[start..].iter().take_while(|line| !is_mark(line, "end")).count();
        return Some((start + 1..=start + length).collect());
    }
    // A negative number counts from the end.
    let number = |text: &str, default: usize| match text.strip_prefix('-') {
        _ if text.is_empty() => Some(default),
        Some(back) => Some((lines.len() + 1).saturating_sub(back.parse().ok()?)),
        None => text.parse().ok(),
    };
    let mut numbers = Vec::new();
    for range in selection.split(',') {
        let (first, last) = range.split_once(':').unwrap_or((range, ""));
        numbers.extend(number(first, 1)?.max(1)..=number(last, lines.len())?.min(lines.len()));
    }
    Some(numbers).filter(|numbers| !numbers.is_empty() || selection.is_empty())
}
