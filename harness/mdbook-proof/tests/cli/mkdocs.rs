//! MkDocs's `--8<--` includes, and its fences.

use super::*;

const PARTS: &str = "one\n# --8<-- [start:middle]\ntwo\nthree\n# --8<-- [end:middle]\nfour\n";

fn site(page: &str) -> Folder {
    let folder = Folder::new();
    folder.write("mkdocs.yml", "site_name: A\n");
    folder.write("docs/a.md", page);
    folder.write("parts.txt", PARTS);
    folder
}

#[test]
fn each_form_picks_its_lines() {
    for (link, lines) in [
        ("--8<-- \"parts.txt\"", "one two three four"),
        ("-8<- 'parts.txt:middle'", "two three"),
        ("--8<-- \"parts.txt:4\"", "three four"),
        ("--8<-- \"parts.txt::1,-1\"", "one four"),
        ("--8<--\nparts.txt:1:1\n; gone.txt\n\nparts.txt:3:3\n--8<--", "one two"),
        ("--8<-- \"; gone.txt\"\n;--8<--", "--8\\<--"),
    ] {
        site(&block("", &format!("$ printf '%s\\n' {lines}\n{link}"))).run("check docs").success();
    }
}

#[test]
fn an_included_session_runs_in_its_tab_and_is_updated_without_the_indentation() {
    let page =
        "=== \"Linux\"\n\n    --8<-- \"session.txt\"\n\n    ```console\n    $ seq 2\n    --8<-- \"out.txt\"\n    ```\n";
    let folder = site(page);
    folder.write("session.txt", block("", "$ echo ' new'\nold"));
    folder.write("out.txt", "1\r\n");
    folder.run("check docs").code(1).stdout(contains("session.txt:2: the output differs").and(contains("2 failed")));
    folder.run("update docs").success();
    assert_eq!(folder.read("session.txt"), block("", "$ echo ' new'\n new"));
    assert_eq!([folder.read("out.txt"), folder.read("docs/a.md")], ["1\r\n2\r\n", page]);
    folder.run("check docs").success();
}

#[test]
fn an_include_that_cannot_be_followed_is_refused() {
    for (target, message) in [
        ("gone.md", "`include-paths`"),
        ("parts.txt:end", "no section or line `end`"),
        ("parts.txt:9", "no section or line `9`"),
        ("docs/a.md", "includes itself"),
        ("https://example.com/a.md", "is not fetched"),
    ] {
        site(&format!("\n--8<-- \"{target}\"\n"))
            .run("check docs")
            .code(1)
            .stderr(contains("a.md:2: ").and(contains(message)));
    }
}

#[test]
fn a_byte_order_mark_hides_no_include() {
    site("\u{feff}--8<-- \"gone.md\"\r\n").run("check docs").code(1).stderr(contains("cannot find `gone.md`"));
}

#[test]
fn the_settings_may_name_other_directories() {
    let folder = site(&block("", "$ echo shared\n--8<-- \"parts.txt\""));
    folder.write("proof.toml", "include-paths = ['shared', '.']");
    folder.write("shared/parts.txt", "shared");
    folder.run("check").success();
    Folder::book("include-paths = ['.']", "").run("check").code(1).stderr(contains("is for MkDocs"));
}

#[test]
fn a_fence_that_mkdocs_would_not_show_is_refused() {
    let page = block("title=\"A\" exit=1", "$ false");
    let folder = site(&page);
    folder.run("check docs").code(1).stderr(contains("Start it with `{ .console title=\"A\" exit=1 }`"));
    folder.write("docs/a.md", "```{ .console title=\"A\" exit=1 }\n$ false\n```\n");
    folder.write("README.md", page);
    folder.run("check").success().stdout(contains("2 passed"));
}

#[test]
fn a_comment_that_mkdocs_would_show_is_refused() {
    let comment = "<!-- proof\n$ true\n\n$ true\n-->\n";
    site(comment).run("check docs").success();
    let note = comment.lines().fold("!!! note\n\n".to_owned(), |note, line| format!("{note}    {line}\n"));
    site(&note).run("check docs").code(1).stderr(contains("a.md:3: MkDocs would show this indented comment"));
}

#[test]
fn scissors_are_plain_text_outside_mkdocs() {
    let page = block("", "$ printf '%s\\n' '---8<---' patch\n---8<---\npatch");
    passes(&page);
    let folder = Folder::new();
    folder.write("a.md", page);
    folder.run("check a.md").success();
}
