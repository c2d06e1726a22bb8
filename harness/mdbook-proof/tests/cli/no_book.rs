//! A README or a directory of Markdown, with its settings in `proof.toml` or with none.

use std::process::Stdio;

use super::*;

fn project() -> Folder {
    let project = Folder::new();
    project.write("proof.toml", "\u{feff}setup = '''\r\nNAME=demo\r\n'''\r\n");
    for name in ["README.md", "docs/a.md", "docs/deep/b.markdown"] {
        project.write(name, block("", "$ echo $NAME\ndemo"));
    }
    project
}

#[test]
fn settings_apply_to_every_file_and_directory_below_them() {
    let project = project();
    for (path, count) in [(".", 3), ("README.md", 1), ("docs", 2), ("docs/deep/b.markdown", 1), ("README.md docs", 3)] {
        project.run(&format!("check {path}")).success().stdout(contains(format!("\n{count} passed, 0 failed")));
    }
    project.run("check --changed").success().stdout(contains("3 unchanged"));
    project.run("coverage").success();
    project.write("proof.toml", "setup = 'NAME=other'\npages = ['!docs/deep/*']");
    project.run("update docs").success().stdout(contains("`pages` in proof.toml leaves out 1 of the Markdown files"));
    let is_updated =
        ["README.md", "docs/a.md", "docs/deep/b.markdown"].map(|name| project.read(name).contains("other"));
    assert_eq!(is_updated, [false, true, false]);
}

#[test]
fn only_the_projects_own_documents_run() {
    let project = project();
    project.write(".git/HEAD", "");
    project.write(".gitignore", "/site\n");
    project.write("env/pyvenv.cfg", "");
    project.write("out/CACHEDIR.TAG", "");
    for directory in ["node_modules/x", ".hidden", "site", "env/lib", "out", "fixtures/small"] {
        project.write(&format!("{directory}/README.md"), block("", "$ false"));
    }
    project.run("check").success().stdout(contains("3 passed"));
    project.run("check .hidden").code(1).stdout(contains("0 passed, 1 failed"));
}

#[test]
fn without_settings_nothing_is_left_behind() {
    let folder = Folder::new();
    folder.run("check").code(1).stderr(contains("found no `console` block"));
    folder.write("a.md", block("skip=slow", "$ true"));
    folder.run("check").code(1).stderr(contains("every snippet was skipped"));
    folder.write("b.md", block("", "$ touch made"));
    folder.run("check").success();
    assert_eq!(fs::read_dir(folder.root()).unwrap().count(), 2);
}

#[test]
fn settings_that_would_be_ignored_are_refused() {
    let utf16: Vec<u8> = "\u{feff}tty = true".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (file, text, message) in [
        ("proof.toml", &b"\nfence = ['sh']"[..], "proof.toml: TOML parse error at line 2"),
        ("proof.toml", b"[preprocessor.proof]", "unknown field `preprocessor`"),
        ("proof.toml", b"optional = true", "are mdBook's settings"),
        ("proof.toml", &utf16, "proof.toml: this is not UTF-8"),
        ("book.toml", b"", "proof.toml would be ignored"),
        ("docs/.proof.toml", b"", "Rename it to proof.toml"),
        ("docs/deep/book.toml", b"", "docs/deep has settings of its own"),
    ] {
        let project = project();
        project.write(file, text);
        project.run("check docs").code(1).stdout("").stderr(contains(message));
    }
}

#[test]
fn list_shows_every_command_and_runs_none() {
    let folder = Folder::new();
    let mark = format!("touch {}", folder.path("ran").display());
    folder.write("proof.toml", format!("setup = '{mark}'\nneeds.a = {{ probe = '{mark}', reason = '' }}"));
    let page = [
        "```text file=in\n```\n".into(),
        block("needs=a", &format!("$ true &&\n> {mark}")) + &rules("$ : \x1b[2K"),
        block("skip=slow", "$ reboot"),
        block("ignore", "$ halt"),
    ];
    folder.write("a.md", page.concat());
    folder.run("list").success().stdout(format!(
        "proof.toml: would run as `setup`: {mark}\n\
         proof.toml: would run as `needs.a.probe`: {mark}\n\
         a.md:1: would write: in\n\
         a.md:4: would run (needs a): true &&\n    {mark}\n\
         a.md:8: would run (hidden, needs a): : \u{fffd}[2K\n\
         a.md:10: would skip (slow): reboot\n\
         Snippets found: 3. Ignored: 1. Mistakes: 0\n"
    ));
    folder.write("b.md", block("varry", "$ true"));
    folder.run("list").code(1).stdout(contains("a.md:4: would run")).stderr(contains("b.md:1: unknown attribute"));
    assert!(!folder.path("ran").exists() && !folder.path("target").exists());
}

#[test]
fn init_writes_settings_once() {
    let folder = Folder::new();
    folder.write("README.md", "```sh\n$ echo a\na\n```\n");
    folder.run("init").success().stdout(contains("wrote ./proof.toml").and(contains("README.md:2: would run: echo a")));
    folder.run("init").success().stdout(contains("proof.toml is set up already"));
    folder.run("check").success();
}

#[test]
fn watch_notices_a_new_page_and_new_settings() {
    let folder = Folder::new();
    folder.write("docs/a.md", block("", "$ echo \"[$X]\"\n[]"));
    let mut command = std::process::Command::new(PROGRAM);
    command.args(["watch", "docs"]).current_dir(folder.root()).env_remove("PROOF_REQUIRE").stdin(Stdio::null());
    let mut watcher = command.stdout(fs::File::create(folder.path("log")).unwrap()).spawn().unwrap();
    let outcome = std::panic::catch_unwind(|| {
        let wait_for =
            |summary| wait_until(|| folder.read("log").ends_with(&format!("{summary}\nWatching for changes\n")));
        wait_for("1 passed, 0 failed, 0 skipped");
        folder.write("docs/new/b.md", block("", "$ true"));
        wait_for("2 passed, 0 failed, 0 skipped");
        folder.write("docs/proof.toml", "setup = 'X=1'");
        wait_for("1 passed, 1 failed, 0 skipped");
    });
    watcher.kill().unwrap();
    watcher.wait().unwrap();
    assert!(outcome.is_ok(), "{}", folder.read("log"));
}
