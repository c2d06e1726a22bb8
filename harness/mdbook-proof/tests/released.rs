//! Reports that a release wrote still open.

use mdbook_proof::{Report, Status};

/// `check --report` of commit 9037b0d wrote the file, on a page of three snippets. Never make it again.
#[test]
fn a_report_of_schema_1_opens_whole() {
    let report = Report::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/9037b0d.json").as_ref()).unwrap();
    assert_eq!([&report.label, &report.architecture, &report.time], ["laptop", "x86_64", "2027-01-02T10:41:04.181Z"]);
    let entries = report.snippets.iter().map(|entry| (&*entry.file, entry.line, &*entry.command, entry.status));
    let expected = [
        ("src/intro.md", 1, "echo hello", Status::Passed),
        ("src/intro.md", 6, "echo gpu", Status::Skipped),
        ("src/intro.md", 11, "echo three", Status::Failed),
    ];
    assert_eq!(Vec::from_iter(entries), expected);
    assert_eq!(report.snippets[1].message.as_deref(), Some("needs gpu (there is no GPU)"));
}
