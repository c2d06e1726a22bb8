//! Seeded random tests of the parser, the matcher and `update`. A failure names its seed.

use fastrand::Rng;

use crate::compare::diff::Edit;
use crate::compare::lines::{edits, matches};
use crate::compare::pattern::Rules;
use crate::compare::range::Bound;
use crate::run::terminal::shown_lines;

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
        assert_eq!(matches(&expected, &actual, &Rules::default()), truth, "seed {seed}");
        let unchanged = edits(&expected, &actual, &Rules::default()).iter().all(|e| matches!(e, Edit::Keep(_)));
        assert_eq!(unchanged, truth, "seed {seed}");
        matched += usize::from(truth);
    }
    assert!(matched > 2000, "the cases are too one-sided");
}

#[test]
fn lines_match_in_any_order_exactly_when_they_match_in_some_order() {
    fn in_some_order(expected: &[String], actual: &mut [String], fixed: usize) -> bool {
        if fixed == actual.len() {
            return matches(expected, actual, &Rules::default());
        }
        (fixed..actual.len()).any(|other| {
            actual.swap(fixed, other);
            let found = in_some_order(expected, actual, fixed + 1);
            actual.swap(fixed, other);
            found
        })
    }
    let unordered = Rules { unordered: true, ..Rules::default() };
    let mut matched = 0;
    for (seed, mut rng) in seeds(5000) {
        let expected: Vec<String> =
            (0..rng.usize(..5)).map(|_| text(&mut rng, &["a", "b", "[..]", "[..]", "..."], 2)).collect();
        let mut actual = lines(&mut rng, &["a", "b"], 4);
        let truth = in_some_order(&expected, &mut actual, 0);
        assert_eq!(matches(&expected, &actual, &unordered), truth, "seed {seed}");
        matched += usize::from(truth);
    }
    assert!(matched > 250, "the cases are too one-sided");
}

#[test]
fn vary_accepts_any_numbers_and_padding_but_no_other_word() {
    let vary = Rules { vary_numbers: true, ..Rules::default() };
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
        assert!(matches(&line(&words), &line(&words), &vary), "seed {seed}");
        let mut other = words.clone();
        other[seed as usize % 3].push(if seed % 2 == 0 { 'y' } else { '1' });
        assert!(!matches(&line(&words), &line(&other), &vary), "seed {seed}");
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
    let bound = Bound::parse("range N 0..1", 1).unwrap();
    let mut parsed = 0;
    for (_, mut rng) in seeds(20_000) {
        let text = text(&mut rng, &pieces, 14);
        bound.values(&shown_lines(text.as_bytes()));
        parsed += super::page(&text);
    }
    assert!(parsed > 100, "the cases are too one-sided");
}

#[test]
fn any_output_can_be_written_into_any_page_as_it_was_printed() {
    let margins = [("", ""), ("- ", "  "), ("> ", "> "), (">", ">"), ("1. > ", "   > "), ("-\t", "\t")];
    let printed =
        ["a", "7", " ", "\t", "$ ", "```", "~~~", "...", "[..]", "> ", "\r", "\0", "é", "<!--", "{{#a}}", "# "];
    for (seed, mut rng) in seeds(3000) {
        let (first, margin) = rng.choice(margins).unwrap();
        let fence = rng.choice(["```", "~~~", "````"]).unwrap();
        let newline = rng.choice(["\n", "\r\n"]).unwrap();
        let vary = rng.choice(["", " vary"]).unwrap();
        let old: String = lines(&mut rng, &["b", "1x"], 4).iter().map(|line| format!("{margin}{line}\n")).collect();
        let page =
            format!("before \n\n{first}{fence}console{vary}\n{margin}$ x\n{margin}old\n{old}{margin}{fence}\n\nafter");
        let page = page.replace('\n', newline);
        let output = lines(&mut rng, &printed, 5).join("\n");

        let new = super::update(&page, output.as_bytes()).unwrap_or_else(|| panic!("seed {seed}: {page}\n{output:?}"));
        let book = super::book(&new).unwrap();
        assert_eq!(book.pages[0].snippets[0].steps[0].expected, shown_lines(output.as_bytes()), "seed {seed}");
        assert_eq!(new.replace(newline, "").find(['\r', '\n']), None, "seed {seed}");
    }
}
