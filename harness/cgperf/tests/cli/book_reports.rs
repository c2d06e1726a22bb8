//! The book's live reports must be able to fail. Each is compared, under its page's own rules, with false versions of
//! itself. That takes no guest, so it also covers the reports that only the lab can run.

use std::fs;
use std::path::{Path, PathBuf};

use mdbook_proof::{Book, Options, Status};

struct ShownReport {
    place: String,
    lines: Vec<String>,
    rules: String,
}

fn shown_reports() -> Vec<ShownReport> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let chapters = fs::read_dir(top.join("book/src")).unwrap().map(|entry| entry.unwrap().path());
    let pages: Vec<PathBuf> = chapters.filter(|path| path.extension() == Some("md".as_ref())).collect();
    let mut reports = Vec::new();
    for page in pages.into_iter().chain([top.join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        for (before, after) in
            text.match_indices("\n```\n<!-- proof\n").map(|(at, end)| (&text[..at], &text[at + end.len()..]))
        {
            let rules = after.split("-->").next().unwrap();
            if !rules.contains("rules/report.txt") {
                continue;
            }
            let block: Vec<&str> = before.rsplit("```console").next().unwrap().lines().collect();
            let is_command = |at: usize| block[at].starts_with("$ ") || (at > 0 && block[at - 1].ends_with('\\'));
            let output = &block[(0..block.len()).rfind(|&at| is_command(at)).unwrap() + 1..];
            let read = |name: &str| fs::read_to_string(page.with_file_name(name.trim_end_matches("}}"))).unwrap();
            let expand = |line: &str| line.strip_prefix("{{#include ").map_or(format!("{line}\n"), read);
            reports.push(ShownReport {
                place: format!("{}:{}", page.file_name().unwrap().display(), before.lines().count()),
                lines: output.iter().map(|line| (*line).to_owned()).collect(),
                rules: rules.lines().take_while(|line| !line.starts_with("$ ")).map(expand).collect(),
            });
        }
    }
    reports
}

/// Every number becomes `digit`.
fn with_figures(lines: &[String], digit: &str) -> Vec<String> {
    let change = |word: &str| match word.split_once('=').map_or(word, |(_, value)| value).chars().next() {
        Some('0'..='9') if !word.ends_with('.') => word.replace(|c: char| c.is_ascii_digit(), digit),
        _ => word.to_owned(),
    };
    lines.iter().map(|line| line.split(' ').map(change).collect::<Vec<_>>().join(" ")).collect()
}

/// What a run might have printed instead.
fn false_versions(lines: &[String]) -> Vec<(String, Vec<String>)> {
    let after = |label: &str, added: &str| {
        let place = lines.iter().rposition(|line| line.starts_with(label)).unwrap() + 1;
        [&lines[..place], &[added.to_owned()], &lines[place..]].concat()
    };
    let without = |start: usize| {
        let length = 1 + lines[start + 1..].iter().take_while(|line| line.starts_with("   ")).count();
        [&lines[..start], &lines[start + length..]].concat()
    };
    let mut versions = vec![
        ("all figures 0".to_owned(), with_figures(lines, "0")),
        ("all figures far higher".to_owned(), with_figures(lines, "99")),
        ("incomplete".to_owned(), after("Hugepages", "Incomplete:  it left 1 of its processes running")),
    ];
    for id in ["oom-killed", "memory-pressure", "oversubscribed", "idle-cpus", "small-pages", "bad-speculation"] {
        versions.push((format!("a false {id}"), after("Hugepages", &format!("9. {id}: false"))));
    }
    for (start, line) in lines.iter().enumerate() {
        let is_finding = line.split_once(". ").is_some_and(|(number, _)| number.parse::<u8>().is_ok());
        if is_finding || ["CPU  ", "Memory  ", "Hugepages", "CPI  "].iter().any(|label| line.starts_with(label)) {
            versions.push((format!("no `{line}`"), without(start)));
        }
    }
    versions
}

#[test]
fn a_false_report_fails_its_page() {
    let reports = shown_reports();
    assert!(reports.len() >= 12, "only {} reports were found", reports.len());
    let mut holes = Vec::new();
    for ShownReport { place, lines, rules } in reports {
        let directory = tempfile::tempdir().unwrap();
        // The true one comes last, to show that the failures before it do not fail it too.
        let versions = [false_versions(&lines), vec![("true".to_owned(), lines.clone())]].concat();
        let mut page = String::new();
        for (number, (_, printed)) in versions.iter().enumerate() {
            let file = directory.path().join(format!("{number}.txt"));
            fs::write(&file, printed.join("\n") + "\n").unwrap();
            page += &format!(
                "```console vary\n$ cat {}\n{}\n```\n<!-- proof\n{rules}-->\n\n",
                file.display(),
                lines.join("\n")
            );
        }
        let file = directory.path().join("page.md");
        fs::write(&file, page).unwrap();
        let mut log = Vec::new();
        let mut results = Book::open(&file).unwrap().check(&Options::default(), &mut log).unwrap().snippets;
        assert_eq!(results.len(), versions.len());
        let log = String::from_utf8_lossy(&log);
        assert_eq!(
            results.pop().unwrap().status,
            Status::Passed,
            "{place}: {}",
            log.rsplit("page.md:").next().unwrap()
        );
        let passed = results.iter().zip(versions).filter(|(result, _)| result.status != Status::Failed);
        holes.extend(passed.map(|(_, (what, _))| format!("{place}: {what}")));
    }
    assert!(holes.is_empty(), "these false reports pass:\n{}", holes.join("\n"));
}
