//! Builds this repository's book, as `mdbook build` would.

use std::fs;

use mdbook_driver::MDBook;
use mdbook_driver::book::Chapter;

#[test]
fn the_guide_builds_with_a_badge_on_every_snippet() {
    let output = tempfile::tempdir().unwrap();
    let mut book = MDBook::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../book")).unwrap();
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
fn the_examples_in_the_manual_pass() {
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../book/src/snippets.md")).unwrap();
    let examples = manual.split("````markdown\n").skip(1).map(|rest| rest.split_once("````").unwrap().0);
    // The server's example takes a fixed port, which a test cannot count on.
    let examples: Vec<&str> = examples.filter(|example| !example.contains("8000")).collect();
    assert_eq!(examples.len(), 3);
    for example in examples {
        let folder = tempfile::tempdir().unwrap();
        let page = folder.path().join("page.md");
        fs::write(&page, example).unwrap();
        let mut check = assert_cmd::Command::new(env!("CARGO_BIN_EXE_mdbook-proof"));
        check.arg("check").arg(page).env_remove("PROOF_REQUIRE").assert().success();
    }
}
