//! Sessions in included files, and the limits on what a page includes.

use super::*;

#[test]
fn includes_must_resolve() {
    let check = |link: &str| {
        let book = Folder::book("", &format!("{link}\n\n{}", block("", "$ true")));
        book.write("src/code.rs", "// ANCHOR: main\nfn main() {}\n// ANCHOR_END: main\n");
        book.write("src/outer.md", "{{#include gone.md}}");
        book.run("check")
    };
    for good in ["code.rs", "code.rs:main", "code.rs:2", "code.rs::2", "code.rs:2:"] {
        check(&format!("{{{{#include {good}}}}}")).success();
    }
    check(r"\{{#include gone.md}}").success();
    for (bad, message) in [
        ("gone.md", "cannot include `gone.md`"),
        ("outer.md", "cannot include `gone.md`"),
        ("code.rs:mai", "`code.rs` has no anchor or line `mai`"),
        ("code.rs:9:", "`code.rs` has no anchor or line `9:`"),
    ] {
        check(&format!("{{{{#include {bad}}}}}")).code(1).stderr(contains(format!("a.md:1: {message}")));
    }
}

#[test]
fn an_included_session_runs_and_is_updated_where_it_is() {
    let fenced = |text: &str| format!("```console\n{text}\n```\n");
    for (page, before, after) in [
        (fenced("{{#include out.txt}}"), "$ seq 2\r\n9\r\n", "$ seq 2\r\n1\r\n2\r\n"),
        (fenced("{{#include out.txt}}"), "\u{feff}$ seq 2", "\u{feff}$ seq 2\n1\n2"),
        (fenced("$ seq 2\n{{#include out.txt}}"), "2\n", "1\n2\n"),
        (fenced("$ seq 2\n{{#include out.txt}}"), "", "1\n2\n"),
        (
            fenced("{{#include out.txt:a}}"),
            "x\nANCHOR: a\n$ seq 1\nANCHOR_END: a\n",
            "x\nANCHOR: a\n$ seq 1\n1\nANCHOR_END: a\n",
        ),
        ("{{#include out.txt}}\n\n{{#include out.txt}}\n".into(), &fenced("$ seq 1"), &fenced("$ seq 1\n1")),
    ] {
        let book = Folder::book("", &page);
        book.write("src/out.txt", before);
        book.run("check").code(1);
        book.run("update").success();
        assert_eq!((book.read("src/a.md"), book.read("src/out.txt").as_str()), (page, after));
        book.run("check").success();
        book.run("coverage").success();
    }
}

#[test]
fn a_file_that_something_else_relies_on_is_not_updated() {
    let new = block("", "$ echo new\n{{#include out.txt}}");
    for other in [block("", "$ echo old\n{{#include out.txt}}"), "```text file=f\n{{#include out.txt}}\n```\n".into()] {
        let book = Folder::book("", &format!("{other}\n{new}"));
        book.write("src/out.txt", "old\n");
        book.run("update").code(1).stdout(contains("out.txt is also included in"));
        assert_eq!(book.read("src/out.txt"), "old\n");
    }
}

#[test]
fn a_failure_names_the_included_file() {
    let book = Folder::book("", "# A\n\n```console\n{{#include deep/out.txt:2:3}}\n```\n");
    book.write("src/deep/out.txt", "not shown\n$ seq 2\n1\nnot shown\n");
    book.run("check").code(1).stdout(contains("src/deep/out.txt:2: the output differs"));
    book.run("check --only out.txt:3").code(1).stdout(contains("1 failed"));
    book.run("update").code(1).stdout(contains("is included by line numbers"));
    assert_eq!(book.read("src/deep/out.txt"), "not shown\n$ seq 2\n1\nnot shown\n");
}

#[test]
fn an_escaped_link_is_text() {
    let book = Folder::book("", &block("", r"$ printf '{%s}\n' '{#include b.rs}'"));
    book.run("update").success();
    assert!(book.read("src/a.md").contains("\n\\{{#include b.rs}}\n"));
    book.run("check").success();
    book.build();
    book.assert_shows("a", &["</kbd>\n{{#include b.rs}}</span></samp>"]);
}

#[test]
fn loops_and_pages_past_the_limits_are_refused() {
    let book = Folder::book("", "{{#include 0.md}}");
    let refused = |message| book.run("check").code(1).stderr(contains(message));
    book.write("src/0.md", "{{#include a.md}}");
    refused("a.md:1: `0.md` includes itself");
    for level in 0..11 {
        book.write(&format!("src/{level}.md"), format!("{{{{#include {}.md}}}}", level + 1));
    }
    refused("more than 10 includes deep");
    // Nine levels of ten links each would be a thousand million.
    for level in 0..9 {
        book.write(&format!("src/{level}.md"), format!("{{{{#include {}.md}}}}", level + 1).repeat(10));
    }
    book.write("src/9.md", "");
    refused("more than 8 MiB or 10000 links");
    book.write("src/0.md", "{{#include /dev/zero}}");
    refused("it is not a plain file");
    book.write("src/a.md", vec![b'a'; (8 << 20) + 1]);
    refused("larger than 8 MiB");
}
