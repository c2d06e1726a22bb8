//! Reports that a release wrote still open, and still speak for the snippets that they were made from.

use predicates::prelude::*;
use predicates::str::contains;

/// `check --report report.json` of commit 9037b0d wrote the report, on the book beside it. Never make it again.
#[test]
fn a_report_of_schema_1_opens_whole() {
    let mut coverage = assert_cmd::cargo::cargo_bin_cmd!("mdbook-proof");
    coverage.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/9037b0d"));
    let verdicts = contains("intro.md:6: RAN NOWHERE").and(contains("intro.md:11: FAILED on laptop"));
    coverage.args(["coverage", ".", "report.json"]).assert().code(1).stdout(verdicts.and(contains("1 passed")));
}
