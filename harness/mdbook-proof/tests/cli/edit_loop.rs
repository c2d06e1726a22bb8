//! `check --changed` and `watch` run what changed, and nothing else.

use std::process::Stdio;

use super::*;

/// Two chapters, each of which notes in `log` that it ran.
fn book() -> Folder {
    let book = Folder::book("", "");
    book.write("src/SUMMARY.md", "- [A](a.md)\n- [B](b.md)\n");
    book.write("src/a.md", block("fixture=small", "$ printf a >>$PROOF_BOOK/log"));
    book.write("src/b.md", block("", "$ printf b >>$PROOF_BOOK/log; test -e $PROOF_BOOK/ok"));
    book
}

#[test]
fn changed_runs_the_shells_that_changed_or_failed() {
    let book = book();
    book.run("check --changed --jobs 1").code(1);
    book.write("ok", "");
    book.run("check --changed").success().stdout(contains("2 passed, 0 failed, 0 skipped (1 unchanged"));
    book.write("src/a.md", format!("Prose.\n\n{}", book.read("src/a.md")));
    book.run("check --changed").success().stdout(contains("(2 unchanged"));
    assert_eq!(book.read("log"), "abb");
    book.write("fixtures/small/etc/name", "new");
    book.run("check --changed").success();
    book.run("check --jobs 1").success();
    assert_eq!(book.read("log"), "abbaab");
}

#[test]
fn a_recorded_result_makes_a_server_rebuild() {
    let book = book();
    let settings = fs::File::open(book.path("book.toml")).unwrap();
    let is_touched_by_check = || {
        settings.set_modified(std::time::UNIX_EPOCH).unwrap();
        book.run("check");
        settings.metadata().unwrap().modified().unwrap() != std::time::UNIX_EPOCH
    };
    assert!(is_touched_by_check());
    assert!(!is_touched_by_check());
    book.write("ok", "");
    assert!(is_touched_by_check());
}

/// `watch`, which writes to the book's file `said` until it is dropped.
struct Watcher(std::process::Child);

impl Watcher {
    fn start(book: &Folder, arguments: &[&str]) -> Self {
        let mut command = std::process::Command::new(PROGRAM);
        command.current_dir(book.root()).arg("watch").args(arguments).env_remove("PROOF_REQUIRE").stdin(Stdio::null());
        Self(command.stdout(fs::File::create(book.path("said")).unwrap()).spawn().unwrap())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn a_source_that_is_saved_during_the_build_is_built_too() {
    let book = Folder::book("inputs = ['source']", &block("", "$ cat $PROOF_BOOK/built\nold"));
    book.write("source", "old");
    let _watcher = Watcher::start(&book, &["--build", "cp source built; grep -q new source || echo new >source"]);
    wait_until(|| book.read("said").contains("Watching"));
    assert!(book.read("said").contains("+ new"), "{}", book.read("said"));
}

#[test]
fn watch_rechecks_the_page_that_was_edited() {
    let book = book();
    let _watcher = Watcher::start(&book, &[]);
    let wait_for_round = |round| wait_until(|| book.read("said").matches("Watching").count() >= round);
    // An editor's save is one step.
    let save = |text: String| {
        book.write("new", text);
        fs::rename(book.path("new"), book.path("src/a.md")).unwrap();
    };
    wait_for_round(1);
    save(block("varry", "$ true"));
    wait_for_round(2);
    assert!(book.read("said").contains("unknown attribute `varry`"));
    save(block("fixture=small", "$ printf c >>$PROOF_BOOK/log"));
    wait_for_round(3);
    assert_eq!(&book.read("log")[2..], "c");
    assert!(
        book.read("said")
            .ends_with("1 passed, 1 failed, 0 skipped (1 unchanged, and not run again)\nWatching for changes\n")
    );
}

#[test]
fn watch_rechecks_a_page_whose_program_was_rebuilt() {
    let book = Folder::book("", &block("", "$ sh $PROOF_BOOK/tool.sh\nold"));
    book.write("tool.sh", "echo old");
    let _watcher = Watcher::start(&book, &[]);
    wait_until(|| book.read("said").contains("Watching"));
    book.write("tool.sh", "echo new");
    wait_until(|| book.read("said").contains("+ new"));
}
