//! Seeded random tests of the parser, the matcher and `update`. A failure names its seed.

use std::path::Path;
use std::time::Duration;

use fastrand::Rng;

use crate::book::page::{self, Page};
use crate::command::update::rewrite;
use crate::compare::diff::{Edit, align};
use crate::compare::pattern::matches;
use crate::run::runner::Outcome;
use crate::run::shell::{self, End, Output};

fn seeds(count: u64) -> impl Iterator<Item = (u64, Rng)> {
    (0..count).map(|seed| (seed, Rng::with_seed(seed)))
}

fn text(rng: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

fn lines(rng: &mut Rng, pieces: &[&str], most: usize) -> Vec<String> {
    (0..rng.usize(..=most)).map(|_| text(rng, pieces, 2)).collect()
}

/// Wildcard matching by trying everything. `None` in the pattern stands for any run of items.
fn exhaustive<P, T>(pattern: &[Option<P>], items: &[T], same: &impl Fn(&P, &T) -> bool) -> bool {
    match pattern.split_first() {
        None => items.is_empty(),
        Some((None, rest)) => (0..=items.len()).any(|n| exhaustive(rest, &items[n..], same)),
        Some((Some(first), rest)) => {
            items.first().is_some_and(|item| same(first, item)) && exhaustive(rest, &items[1..], same)
        }
    }
}

#[test]
fn the_matcher_agrees_with_an_exhaustive_search_and_with_the_diff() {
    let same_line = |pattern: &&String, line: &String| {
        let pattern = pattern.replace("[..]", "*");
        let pattern: Vec<_> = pattern.bytes().map(|byte| (byte != b'*').then_some(byte)).collect();
        exhaustive(&pattern, line.as_bytes(), &u8::eq)
    };
    let mut matched = 0;
    for (seed, mut rng) in seeds(20_000) {
        let line = |rng: &mut Rng| {
            if rng.bool() { "...".into() } else { text(rng, &["a", "b", "[..]"], 4) }
        };
        let expected: Vec<String> = (0..rng.usize(..5)).map(|_| line(&mut rng)).collect();
        let actual = lines(&mut rng, &["a", "b", "ab"], 5);
        let pattern: Vec<_> = expected.iter().map(|line| (line != "...").then_some(line)).collect();
        let truth = exhaustive(&pattern, &actual, &same_line);
        assert_eq!(matches(&expected, &actual, false), truth, "seed {seed}");
        let unchanged = align(&expected, &actual, false).iter().all(|e| matches!(e, Edit::Keep(_)));
        assert_eq!(unchanged, truth, "seed {seed}");
        matched += usize::from(truth);
    }
    assert!(matched > 2000, "the cases are too one-sided");
}

#[test]
fn vary_accepts_any_numbers_and_padding_but_no_other_word() {
    let numbers = ["0", "7", "-1", "0.25", "1,234,567", "98765.4", "1e-9"];
    for (seed, mut rng) in seeds(5000) {
        let words: Vec<_> = (0..3).map(|_| text(&mut rng, &["cpu", "é", "_"], 2) + "x").collect();
        let mut line = |words: &[String]| {
            let fields = words.iter().map(|word| {
                let number = rng.choice(numbers).unwrap();
                format!("{word:>0$} ({number:>1$}%) ", rng.usize(..9), rng.usize(..9))
            });
            vec![fields.collect::<String>()]
        };
        assert!(matches(&line(&words), &line(&words), true), "seed {seed}");
        let mut other = words.clone();
        other[seed as usize % 3].push(if seed % 2 == 0 { 'y' } else { '1' });
        assert!(!matches(&line(&words), &line(&other), true), "seed {seed}");
    }
}

#[test]
fn no_text_makes_the_parser_or_a_range_panic() {
    let pieces = [
        "```console\n$ ",
        "```",
        "~~~",
        "\n",
        "\n```\n",
        "\r\n",
        "$ ",
        "> ",
        "- ",
        "\t",
        " ",
        "é",
        "\u{feff}",
        "'",
        "\"",
        "<<",
        "\\",
        "(",
        "N",
        "1",
        ",",
        "│",
        "<!-- proof range N 1..2 -->",
        "<!-- proof\n",
    ];
    let bound = crate::compare::range::Bound::parse("range N 0..1", 1).unwrap();
    let mut parsed = 0;
    for (seed, mut rng) in seeds(20_000) {
        let text = text(&mut rng, &pieces, 14);
        bound.values(&shell::lines(text.as_bytes()));
        for step in page::parse(Path::new(""), &text).into_iter().flatten().flat_map(|s| s.steps) {
            let source = text.lines().nth(step.line - 1);
            assert!(source.is_some_and(|line| line.contains('$')), "seed {seed}");
            parsed += 1;
        }
    }
    assert!(parsed > 100, "the cases are too one-sided");
}

#[test]
fn any_output_can_be_written_into_any_page() {
    let margins = [("", ""), ("- ", "  "), ("> ", "> "), (">", ">"), ("1. > ", "   > "), ("-\t", "\t")];
    let printed = ["a", "7", " ", "\t", "$ ", "```", "~~~", "...", "[..]", "> ", "\r", "\0", "é", "<!--"];
    for (seed, mut rng) in seeds(5000) {
        let (first, margin) = rng.choice(margins).unwrap();
        let fence = rng.choice(["```", "~~~", "````"]).unwrap();
        let newline = rng.choice(["\n", "\r\n"]).unwrap();
        let vary = rng.choice(["", " vary"]).unwrap();
        let head = format!("before \n\n{first}{fence}console{vary}\n{margin}$ x\n").replace('\n', newline);
        let tail = format!("{margin}{fence}\n\nafter").replace('\n', newline);
        let old = lines(&mut rng, &["a", "1", "...", "[..]"], 4);
        let old: String = old.iter().map(|line| format!("{margin}{line}{newline}")).collect();
        let text = format!("{head}{old}{tail}");

        let snippets = page::parse(Path::new(""), &text).unwrap();
        let (path, name, title) = Default::default();
        let page = Page { path, name, title, text, snippets };
        let lines = shell::lines(lines(&mut rng, &printed, 5).join("\n").as_bytes());
        let outcome = Outcome {
            page: &page,
            snippet: &page.snippets[0],
            outputs: vec![Output { lines, end: End::Status(0) }],
            faults: Vec::new(),
            skipped: None,
            time: Duration::ZERO,
        };
        // `rewrite` gives a page only if it parses and passes.
        let new = rewrite(&page, &[&outcome]).unwrap_or_else(|| panic!("seed {seed}: {outcome:?}"));
        assert!(new.starts_with(&head) && new.ends_with(&tail), "seed {seed}");
    }
}
