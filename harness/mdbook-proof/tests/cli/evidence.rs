//! The evidence page, and what the copy button gives.

use super::*;

/// What lies between each `start` in `html` and the next `end`.
fn each_between<'a>(html: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    html.split(start).skip(1).map(|rest| rest.split_once(end).unwrap().0).collect()
}

fn with_evidence_page(settings: &str, chapter: &str) -> Folder {
    let book = Folder::book(settings, chapter);
    book.write("src/SUMMARY.md", "- [A](a.md)\n- [B](b.md)\n- [Evidence](evidence.md)\n");
    book.write("src/b.md", block("", "$ : first"));
    book.write("src/evidence.md", "{{#proof evidence}}\n");
    book
}

/// The row that each badge of a chapter leads to.
fn rows_of_badges(book: &Folder, chapter: &str) -> Vec<String> {
    let (html, evidence) = (book.read(&format!("book/{chapter}.html")), book.read("book/evidence.html"));
    let ids = each_between(&html, "<b class=\"proof-result\"><a href=\"evidence.html#", "\"");
    let row = |id| match each_between(&evidence, &format!(" id=\"{id}\">"), "</li>")[..] {
        [row] => row.to_owned(),
        ref rows => panic!("{id} has the rows {rows:?}"),
    };
    ids.into_iter().map(row).collect()
}

#[test]
fn each_badge_leads_to_its_own_row_and_failures_come_first() {
    let page = [
        block("", "$ : first"),
        block("", "$ : checked") + &rules("$ : fine") + &rules("$ test -e missing"),
        block("skip=slow", "$ : same"),
        block("skip=slow", "$ : same"),
        block("", "$ exit 3"),
        block("", "$ : later"),
    ];
    let book = with_evidence_page("", &page.concat());
    book.run("check").code(1).stdout(contains("4 passed, 3 failed, 2 skipped"));
    book.build();
    book.assert_shows("a", &["Failed on host, in a hidden check: exit status 1, not 0"]);
    let rows = rows_of_badges(&book, "a");
    let expected =
        [": first", "Hidden check <code>test -e missing</code> after", ": same", ": same", "exit 3", ": later"];
    assert_eq!(rows.len(), expected.len());
    for (row, text) in rows.iter().zip(expected) {
        assert!(row.contains(text), "no {text} in {row}");
    }
    assert!(rows_of_badges(&book, "b")[0].contains("b.html#snippet-"));

    let counts = "3 failed (1 of them not reached), 4 passed, 2 not checked";
    let (total, machine) = (format!("this build: {counts}."), format!("<b>host</b>: {counts}<"));
    book.assert_shows(
        "evidence",
        &[&total, &machine, " UTC</small>", "There are 9 in all: 7 shown in the chapters, 2 hidden."],
    );
    let evidence = book.read("book/evidence.html");
    assert_eq!(each_between(&evidence, "<h2 id=\"", "\""), ["failures", "machines", "every-snippet"]);
    assert_eq!(each_between(&evidence, "<h2 id=\"failures\"", "<h2")[0].matches("<li ").count(), 3);
}

#[test]
fn a_fresh_clone_lists_the_recorded_results() {
    let page = block("", "$ : good") + &block("", "$ : checked") + &rules("$ false");
    let book = with_evidence_page("recorded = 'kept'", &page);
    book.command("check --report kept/lab.json").env("PROOF_LABEL", "lab\n\n[x](y)").assert().code(1);
    fs::remove_dir_all(book.path("target")).unwrap();
    book.write("src/b.md", block("", "$ : edited"));
    book.build();
    book.assert_shows("a", &[", in a hidden check</span>"]);
    book.assert_shows(
        "evidence",
        &[
            "recorded with the book: 1 failed, 2 passed, 1 without a record.</strong> No snippet was run",
            "<h2 id=\"failures\"",
            "<b>lab  [x](y)</b>: 1 failed, 2 passed<",
        ],
    );
    assert!(rows_of_badges(&book, "a")[0].contains("Recorded elsewhere: passed on lab"));
}

#[test]
fn a_copied_block_leaves_the_fixture_variable_as_it_was() {
    let page = block(
        "fixture=small",
        "$ declare name=$(sh -c 'cat \"$ROOT/etc/name\"') # It's kept\n$ cat <<'E'\n$ROOT\nE\n$ROOT",
    ) + &block("fixture=small", "$ echo $name\nsmall");
    let book = Folder::book("fixture-variable = 'ROOT'\npaste.fixture-path = '$PWD/fixtures/{name}'", &page);
    book.run("check --part pasted").success().stdout(contains("2 passed"));
    book.build();
    book.assert_shows("a", &["Copying adds <code>ROOT=\"$PWD/fixtures/small\"</code>"]);
    let html = book.read("book/a.html");
    let copied = each_between(&html, "data-copy=\"", "\"").concat();
    let copied = copied.replace("&#39;", "'").replace("&quot;", "\"").replace("&lt;", "<").replace("&#92;", "\\");
    for before in ["unset ROOT", "ROOT=", "ROOT=mine", "export ROOT=mine"] {
        let state = "state() { declare -p ROOT 2>/dev/null; }";
        let script = format!("{state}; {before}; was=$(state)\n{copied}test \"$was\" = \"$(state)\"");
        Command::new("bash").current_dir(book.root()).args(["-c", &script]).assert().success().stdout("$ROOT\nsmall\n");
    }
}
