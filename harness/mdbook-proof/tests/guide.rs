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
