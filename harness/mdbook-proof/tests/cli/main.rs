//! The `mdbook-proof` command, driven as an author would.

mod adoption;
mod alterations;
mod badges;
mod bash;
mod captures;
mod check;
mod dialects;
mod edit_loop;
mod evidence;
mod failures;
mod includes;
mod markdown;
mod mkdocs;
mod no_book;
mod preprocess;
mod processes;
mod programs;
mod python;
mod reports;
mod syntax;
mod unread;
mod update;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use assert_cmd::Command;
use assert_cmd::assert::Assert;
use predicates::prelude::*;
use predicates::str::contains;
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_mdbook-proof");

/// Two requirements, of which every host meets one.
const NEEDS: &str = r#"
needs.met = { probe = "true", reason = "unused" }
needs.gpu = { probe = "false", reason = "there is no GPU" }
"#;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A book with one chapter, `src/a.md`, and one fixture, `small`.
    fn book(settings: &str, chapter: &str) -> Self {
        let folder = Self::new();
        folder.write("book.toml", format!("[preprocessor.proof]\n{settings}"));
        folder.write("src/SUMMARY.md", "- [A](a.md)\n");
        folder.write("src/a.md", chapter);
        folder.write("fixtures/small/etc/name", "small\n");
        folder
    }

    fn root(&self) -> &Path {
        self.0.path()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.current_dir(self.root()).args(arguments.split_whitespace());
        for name in ["PROOF_REQUIRE", "PROOF_LABEL", "PROOF_TIMEOUT_SCALE", "GITHUB_ACTIONS"] {
            command.env_remove(name);
        }
        command.timeout(Duration::from_secs(120));
        command
    }

    fn run(&self, arguments: &str) -> Assert {
        self.command(arguments).assert()
    }

    /// Builds the book with mdBook, and this program as its preprocessor.
    fn build(&self) {
        let mut book = mdbook_driver::MDBook::load(self.root()).unwrap();
        book.config.set("preprocessor.proof.command", format!("'{PROGRAM}'")).unwrap();
        mdbook_driver::MDBook::load_with_config(self.root(), book.config).unwrap().build().unwrap();
    }

    #[track_caller]
    fn assert_shows(&self, page: &str, expected: &[&str]) {
        let html = self.read(&format!("book/{page}.html"));
        let main = html.split_once("<main>").unwrap().1.split_once("</main>").unwrap().0;
        for text in expected {
            assert!(main.contains(text), "no {text} in {main}");
        }
    }
}

fn block(attributes: &str, body: &str) -> String {
    format!("```console {attributes}\n{body}\n```\n")
}

fn rules(lines: &str) -> String {
    format!("<!-- proof\n{lines}\n-->\n")
}

fn wait_until(condition: impl Fn() -> bool) {
    for _ in 0..6000 {
        if condition() {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("a minute has passed");
}

#[track_caller]
fn passes(page: &str) {
    Folder::book(NEEDS, page)
        .run("check")
        .append_context("page", page.to_owned())
        .success()
        .stdout(contains(" 0 failed, 0 skipped"));
}

/// The page runs, and fails with `message`.
#[track_caller]
fn fails(page: &str, message: &str) {
    Folder::book(NEEDS, page).run("check").append_context("page", page.to_owned()).code(1).stdout(contains(message));
}

/// The page is refused before anything runs.
#[track_caller]
fn is_refused(page: &str, message: &str) {
    Folder::book(NEEDS, page).run("check").code(1).stdout("").stderr(contains(message));
}
