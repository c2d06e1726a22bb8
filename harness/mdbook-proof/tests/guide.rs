//! Builds this repository's book, as `mdbook build` would, and checks the crate's manual.

use std::fs;
use std::path::{Path, PathBuf};

use mdbook_driver::MDBook;
use mdbook_driver::book::Chapter;

const BOOK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../book");
const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manual");

#[test]
fn the_guide_builds_with_a_badge_on_every_snippet() {
    let output = tempfile::tempdir().unwrap();
    let mut book = MDBook::load(BOOK).unwrap();
    book.config.build.build_dir = output.path().to_owned();
    book.with_preprocessor(mdbook_proof::Proof).build().unwrap();

    let mut badges = 0;
    for Chapter { path, name, .. } in book.book.chapters() {
        let page = output.path().join(path.as_ref().unwrap()).with_extension("html");
        let html = fs::read_to_string(page).unwrap();
        assert!(!html.contains("class=\"language-console"), "{name} has a snippet without a badge");
        assert!(!html.contains("<p>{{#"), "{name} has a link that nothing expanded");
        badges += html.matches("class=\"proof-result\"").count();
    }
    assert!(badges > 0);
}

#[test]
fn mdbook_serve_watches_every_input_of_the_badges() {
    let book = MDBook::load(BOOK).unwrap();
    let setting = |key| book.config.get::<Vec<PathBuf>>(&format!("preprocessor.proof.{key}")).unwrap().unwrap();
    let mut inputs = [setting("inputs"), setting("also")].concat();
    inputs.extend(["../fixtures", "rules", "recorded"].map(PathBuf::from));
    let watched = &book.config.build.extra_watch_dirs;
    inputs.retain(|input| !input.starts_with("src") && !watched.iter().any(|top| input.starts_with(top)));
    assert!(inputs.is_empty(), "add {inputs:?} to extra-watch-dirs");
    for path in watched {
        assert!(book.root.join(path).exists(), "{} is gone", path.display());
    }
}

fn manual_pages() -> Vec<String> {
    let files = fs::read_dir(MANUAL).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension().unwrap() == "md").map(|file| fs::read_to_string(file).unwrap()).collect()
}

#[test]
fn the_examples_in_the_manual_pass() {
    let manual = manual_pages().concat();
    let examples = manual.split("````markdown\n").skip(1).map(|rest| rest.split_once("````").unwrap().0);
    // The server's example takes a fixed port, which a test cannot count on.
    let examples: Vec<&str> = examples.filter(|example| !example.contains("8000")).collect();
    assert!(examples.len() >= 2);
    for example in examples {
        let folder = tempfile::tempdir().unwrap();
        let page = folder.path().join("page.md");
        fs::write(&page, example).unwrap();
        let mut check = assert_cmd::Command::new(env!("CARGO_BIN_EXE_mdbook-proof"));
        check.arg("check").arg(page).env_remove("PROOF_REQUIRE").assert().success();
    }
}

#[test]
fn the_manual_stands_alone() {
    for page in manual_pages() {
        for word in ["cgperf", "CGPERF", "ci/", "this book", "this repository", "{{#include ../"] {
            assert!(!page.contains(word), "the manual says `{word}`");
        }
        let prose: String = page.lines().filter(|line| !line.starts_with("$ ")).collect();
        for target in prose.split("](").skip(1).map(|rest| rest.split([')', '#']).next().unwrap()) {
            assert!(
                target.starts_with("https:") || Path::new(MANUAL).join(target).exists(),
                "no {target} in the manual"
            );
        }
    }
}
