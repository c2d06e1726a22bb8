//! `update` changes what it must, and nothing else.

use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

#[track_caller]
fn updates(before: &str, after: &str) {
    let book = Folder::book(NEEDS, before);
    book.run("check").code(1);
    book.run("update --report new.json").success();
    assert_eq!(book.read("src/a.md"), after);
    book.run("check").success();
    book.run("coverage . new.json").success();
}

#[test]
fn only_output_changes_however_the_page_is_saved() {
    let layouts = [
        "\u{feff}```console\n$ printf 'a\\n\\n\\tb\\n'\n@```",
        "~~~~ console\n$\tprintf 'a\\n\\n\\tb\\n'  \n@\n~~~~  \ntext \n\n",
    ];
    for layout in layouts {
        for newline in ["\n", "\r\n"] {
            let page = |output| layout.replace('@', output).replace('\n', newline);
            updates(&page("old\n"), &page("a\n\n\tb\n"));
        }
    }
}

#[test]
fn fences_in_lists_and_quotes_keep_their_margin() {
    for (first, margin) in
        [("- ", "  "), ("10. ", "    "), ("> ", "> "), ("> 1. > ", ">    > "), ("-\t", " \t"), ("  ", "  ")]
    {
        let page = |lines: &[&str]| {
            let lines = lines.iter().map(|line| format!("{margin}{line}").trim_end().to_owned() + "\n");
            let output: String = lines.collect();
            format!("{first}```console\n{margin}$ printf ' a\\n\\nb\\n'\n{output}{margin}```\n")
        };
        updates(&page(&["old"]), &page(&[" a", "", "b"]));
    }
}

#[test]
fn valid_numbers_and_wildcards_stay() {
    let page = |word| {
        block(
            "vary",
            &format!("$ printf '%s\\n' 'took 7 s' 'id xyz' a b 'state new'\ntook  1.5 s\nid [..]\n...\nstate {word}"),
        )
    };
    updates(&page("old"), &page("new"));
}

#[test]
fn a_shown_number_out_of_range_is_replaced() {
    let page = |shown| block("vary", &format!("$ echo CPI 2\nCPI {shown}")) + "<!-- proof range CPI 1..3 -->\n";
    updates(&page(9), &page(2));
}

#[test]
fn output_that_looks_like_markup_reads_back_as_output() {
    let command = r"$ printf '%b\n' '$ ls' '\x60\x60\x60' ... '\e[1m' $PWD";
    updates(&block("", command), &block("", &format!("{command}\n[..] ls\n[..]```\n[..]...\n[..][1m\n[..]")));
}

#[test]
fn real_failures_and_skips_are_not_written_over() {
    let page = [
        block("", "$ echo a; false"),
        block("needs=gpu", "$ echo a"),
        block("", "$ echo N 5") + "<!-- proof range N 1..2 -->\n",
    ];
    let book = Folder::book(NEEDS, &page.concat());
    book.run("update").code(1).stdout(contains("0 passed, 2 failed, 1 skipped"));
    assert_eq!(book.read("src/a.md"), page.concat());
}

#[test]
fn an_edit_made_during_the_run_is_not_lost() {
    let page = block("", "$ echo edit | tee -a $PROOF_BOOK/src/a.md");
    let book = Folder::book("", &page);
    book.run("update").code(1).stdout(contains("it changed while its snippets ran"));
    assert_eq!(book.read("src/a.md"), page + "edit\n");
}

#[test]
fn the_page_is_replaced_whole_and_keeps_its_mode_and_links() {
    let folder = Folder::new();
    let before = block("", "$ echo a");
    folder.write("real.md", &before);
    fs::set_permissions(folder.path("real.md"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("real.md", folder.path("link.md")).unwrap();
    let reader = fs::File::open(folder.path("real.md")).unwrap();
    folder.run("update link.md").success();
    assert_eq!(std::io::read_to_string(reader).unwrap(), before);
    assert_eq!(folder.read("real.md"), block("", "$ echo a\na"));
    assert!(folder.path("link.md").is_symlink());
    assert_eq!(folder.path("real.md").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(fs::read_dir(folder.root()).unwrap().count(), 2);
}
