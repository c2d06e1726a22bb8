//! A result is void once a program that it ran has changed, although no setting names the program.

use std::os::unix::fs::PermissionsExt;

use super::*;

fn install(book: &Folder, name: &str, code: &str) {
    book.write(name, format!("#!/bin/sh\n{code}\n"));
    fs::set_permissions(book.path(name), fs::Permissions::from_mode(0o755)).unwrap();
}

fn book_that_runs(commands: &str) -> Folder {
    let page = block("", "$ true") + &block("", &format!("$ {commands}\nold")) + &block("", "$ true");
    let book = Folder::book("setup = 'PATH=$PROOF_BOOK/first:$PROOF_BOOK/bin:$PATH'", &page);
    install(&book, "bin/tool", "echo old");
    install(&book, "bin/wrapper", "exec tool");
    install(&book, "bin/unused", "true");
    book.write("functions", "f() { tool; }");
    book
}

#[test]
fn a_result_is_void_however_the_program_was_started() {
    for commands in [
        "tool",
        "echo $(tool | cat)",
        "env sh -c 'tool'",
        "wrapper",
        "python3 -q\n>>> import os; _ = os.system('tool')",
        "\"$PROOF_BOOK\"/bin/tool",
        "cd $PROOF_BOOK; ./bin/tool",
        "name=too; name+=l\n$ $name",
        ". $PROOF_BOOK/functions\n$ f",
    ] {
        let book = book_that_runs(commands);
        book.run("check").success();
        install(&book, "bin/unused", "false");
        install(&book, "bin/tool", "echo old");
        book.run("coverage").success();
        book.run("check --changed").success().stdout(contains("3 unchanged"));
        install(&book, "bin/tool", "echo new");
        book.run("coverage").code(1).stdout(contains("1 passed, 2 ran nowhere"));
        book.run("check --changed").code(1).stdout(contains("+ new"));
    }
}

#[test]
fn a_result_is_void_once_another_program_comes_first_or_none_is_left() {
    let book = book_that_runs("tool");
    book.run("check").success();
    install(&book, "first/tool", "echo new");
    book.run("coverage").code(1);
    fs::remove_file(book.path("first/tool")).unwrap();
    book.run("coverage").success();
    fs::remove_file(book.path("bin/tool")).unwrap();
    book.run("coverage").code(1);
}

#[test]
fn a_program_that_the_page_makes_for_itself_voids_nothing() {
    let book = book_that_runs("cp $PROOF_BOOK/bin/tool mine; ./mine");
    book.run("check").success();
    book.run("coverage").success();
}

#[test]
fn another_machines_result_does_not_depend_on_the_builds_here() {
    let book = book_that_runs("tool");
    book.run("check --report there.json").success();
    install(&book, "bin/tool", "echo new");
    book.run("coverage . there.json").code(1);
    book.write("there.json", book.read("there.json").replace("\"machine\": \"", "\"machine\": \"other"));
    book.run("coverage . there.json").success();
}

#[test]
fn a_result_that_cannot_be_recorded_is_an_error() {
    let book = Folder::book("reports = 'taken/reports'", &block("", "$ true"));
    book.write("taken", "");
    for command in ["check", "update"] {
        book.run(command).code(1).stderr(contains("a result could not be recorded"));
    }
}
