//! `Suite`, seen from outside. With `BOOK` set, this program is a book's test. Without it, it runs
//! itself on small books, as cargo and nextest would.

use std::process::ExitCode;
use std::{env, fs};

use assert_cmd::Command;
use libtest_mimic::{Arguments, Trial};
use predicates::prelude::*;
use predicates::str::contains;
use tempfile::TempDir;

const SETTINGS: &str = "[preprocessor.proof]\nenv = ['BOOK']\nneeds.gpu = { probe = 'false', reason = 'no GPU' }";
const CHAPTER: &str = "\
```console fixture=small
$ mdbook-proof --version; echo ran >> $PROOF_BOOK/log
mdbook-proof [..]
```
```console needs=gpu
$ true
```
";

fn main() -> ExitCode {
    if let Some(book) = env::var_os("BOOK") {
        return mdbook_proof::Suite::new(book).run();
    }
    let tests: [(&str, fn()); 6] = [
        ("parts_run_once_and_skips_give_reasons", parts_run_once_and_skips_give_reasons),
        ("nextest_never_sees_a_skip_as_a_pass", nextest_never_sees_a_skip_as_a_pass),
        ("a_required_skip_fails", a_required_skip_fails),
        ("a_wrong_or_empty_book_fails", a_wrong_or_empty_book_fails),
        ("a_skip_is_named_after_its_line_on_disk", a_skip_is_named_after_its_line_on_disk),
        ("a_failure_in_a_pipeline_fails", a_failure_in_a_pipeline_fails),
    ];
    let trials = tests.map(|(name, test)| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.into()).exit_code()
}

fn book(chapter: &str) -> TempDir {
    let book = TempDir::new().unwrap();
    for folder in ["src", "fixtures/small"] {
        fs::create_dir_all(book.path().join(folder)).unwrap();
    }
    for (name, text) in [("book.toml", SETTINGS), ("src/SUMMARY.md", "[A](a.md)"), ("src/a.md", chapter)] {
        fs::write(book.path().join(name), text).unwrap();
    }
    book
}

fn suite(book: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.env_clear().env("PATH", "/usr/bin:/bin").env("BOOK", book.path());
    command.args(arguments.split_whitespace());
    command
}

fn parts_run_once_and_skips_give_reasons() {
    let book = book(CHAPTER);
    suite(&book, "")
        .assert()
        .success()
        .stdout(predicate::str::is_match(r"a::live::line_5_needs_gpu +\.\.\. ignored.*no GPU").unwrap())
        .stdout(contains("alterations were caught").and(contains("2 passed; 0 failed; 1 ignored")));
    assert_eq!(fs::read_to_string(book.path().join("log")).unwrap(), "ran\n");
    assert!(book.path().join("target/proof/host.a.fixture.small.json").exists());
}

fn nextest_never_sees_a_skip_as_a_pass() {
    let book = book(CHAPTER);
    let nextest = |arguments| suite(&book, arguments).env("NEXTEST", "1").assert();
    nextest("--list --format terse --ignored").success().stdout("a::live::line_5_needs_gpu: test\n");
    nextest("--exact a::live::line_5_needs_gpu").failure().stdout(contains("no GPU"));
    nextest("--exact a::fixture::small").success().stdout(contains("1 passed"));
}

fn a_required_skip_fails() {
    let book = book(CHAPTER);
    let result = suite(&book, "live").env("PROOF_REQUIRE", "gpu").assert();
    result.failure().stdout(contains("a.md:5: PROOF_REQUIRE demands gpu"));
}

fn a_wrong_or_empty_book_fails() {
    let wrong = book(&CHAPTER.replace("[..]", "0.0.0"));
    suite(&wrong, "").assert().failure().stdout(contains("a.md:2: the output differs"));
    suite(&book(""), "").assert().failure().stderr(contains("found no `console` block"));
}

fn a_skip_is_named_after_its_line_on_disk() {
    let book = book(&format!("{{{{#include b.md}}}}\n{CHAPTER}"));
    fs::write(book.path().join("src/b.md"), CHAPTER).unwrap();
    let list = suite(&book, "--list --format terse --ignored").assert().success();
    list.stdout("a::live::line_1_5_needs_gpu: test\na::live::line_6_needs_gpu: test\n");
}

fn a_failure_in_a_pipeline_fails() {
    let book = book("```console\n$ false | cat\n```\n");
    suite(&book, "").assert().failure().stdout(contains("a.md:2: a command in a pipeline failed"));
}
