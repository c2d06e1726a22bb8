//! Small books in the styles of well-known ones, taken from `init` to a built book with passes.

use super::*;

/// An mdBook that has never heard of this crate.
fn existing_book(chapter: &str) -> Folder {
    let book = Folder::new();
    book.write("book.toml", "[book]\ntitle = \"T\"\n");
    book.write("src/SUMMARY.md", "# Summary\n\n- [A](a.md)\n- [Later](later.md)\n");
    book.write("src/a.md", chapter);
    book
}

fn add_settings(book: &Folder, settings: &str) {
    book.write(
        "book.toml",
        book.read("book.toml").replace("optional = true\n", &format!("optional = true\n{settings}\n")),
    );
}

#[track_caller]
fn ends_with_passes(book: &Folder, count: usize) {
    book.run("check").success();
    book.build();
    assert_eq!(book.read("book/a.html").matches("Passed on host").count(), count);
}

/// As in the Rust book: each listing is a project, and holds the session that a chapter includes.
#[test]
fn sessions_that_are_included_from_listings() {
    let book = existing_book(
        "```console\n{{#include ../listings/01/output.txt}}\n```\n\n```console\nerror: only output\n```\n",
    );
    book.write("listings/01/run.sh", "echo \"Compiling hello ($PWD)\"; echo \"Finished in 0.$$s\"; echo Hello\n");
    let session = |last| format!("$ sh run.sh\nCompiling hello (file:///projects/hello)\nFinished in 0.25s\n{last}\n");
    book.write("listings/01/output.txt", session("Hullo"));
    let init = book.run("init").success();
    init.stdout(
        contains("listings/01/output.txt:1: would run: sh run.sh").and(contains("a.md:6: output comes before")),
    );
    book.build();

    book.write("src/a.md", book.read("src/a.md").replace("console\nerror", "console ignore\nerror"));
    add_settings(
        &book,
        r"include-folders = true
varies = ['in [\d.]+s$', '\(.+\)$']",
    );
    book.run("update").success().stdout(contains("a.md:1: updated"));
    assert_eq!(book.read("listings/01/output.txt"), session("Hello"));
    ends_with_passes(&book, 1);
    book.run("coverage").success();
    book.write("listings/01/run.sh", "false");
    book.run("coverage").code(1);
}

/// As in just's manual: a file, then a session that uses it, fenced as `sh`.
#[test]
fn a_file_and_then_a_session() {
    let page = "```make\ngreet() { echo hello; }\n```\n\n```sh\n$ . ./recipes; greet\nhello\n```\n\n```sh\ncurl example | sh\n```\n";
    let book = existing_book(page);
    book.run("init").success().stdout(contains("a.md:6: would run: . ./recipes; greet").and(contains("curl").not()));
    book.run("check").code(1);
    book.write("src/a.md", page.replace("```make", "```make file=recipes"));
    ends_with_passes(&book, 1);
    book.assert_shows("a", &["language-make"]);
}

/// As in ripgrep's guide: fences without a name, and output that programs give only to a terminal.
#[test]
fn output_from_a_terminal() {
    let book = existing_book("```\n$ ls\nREADME  src\n$ grep --color=auto -n fast README\n2:it is fast\n```\n");
    book.write("project/README", "A tool\nit is fast\n");
    book.write("project/src/main", "");
    book.run("init").success().stdout(contains("Snippets found: 1. Mistakes: 0"));
    add_settings(&book, "working-folder = 'project'");
    book.run("check").code(1);
    add_settings(&book, "tty = true");
    ends_with_passes(&book, 1);
}

/// As for trycmd: wildcards, placeholders, ignored blocks, and a status under the command.
#[test]
fn pages_written_for_trycmd() {
    let page = "```console\n$ echo tool 1.2; seq 3\ntool[EXE] [..]\n...\n\n```\n\n```console,ignore\n$ tool --install\n```\n\n\
                ```console\n$ sh -c 'echo bad; exit 2'\n? 2\nbad\n\n```\n";
    let book = existing_book(page);
    book.run("init").success();
    add_settings(&book, r"placeholders.EXE = '(\.exe)?'");
    book.run("check")
        .code(1)
        .stdout(contains("exit status 2, not 0").and(contains("1 passed, 1 failed, 0 skipped, 1 ignored")));
    book.write("src/a.md", page.replace("console\n$ sh", "console exit=2\n$ sh").replace("? 2\n", ""));
    ends_with_passes(&book, 2);
}

#[test]
fn init_leaves_a_summary_alone_that_it_cannot_extend() {
    for (summary, page) in
        [("- [A](a.md)\n\n```\n", "src/other.md"), ("- [A](a.md)\n- [Mine](evidence.md)\n", "src/evidence.md")]
    {
        let book = existing_book("{{#include gone.md}}");
        book.write("src/SUMMARY.md", summary);
        book.write(page, "mine");
        book.run("init").success().stdout(contains("For an evidence page"));
        assert_eq!((book.read("src/SUMMARY.md").as_str(), book.read(page).as_str()), (summary, "mine"));
        book.build();
    }
}
