//! A badge, the evidence page and `coverage` say only what is still known to be true.

use std::os::unix::fs::PermissionsExt;

use super::*;

const SETTINGS: &str = "setup = 'A=1'\nlive.setup = 'B=1'\ninputs = ['data']\nprograms = ['bin/tool']\n";

fn book_with_inputs() -> Folder {
    let page = block("fixture=small timeout=9s", "$ true") + &block("", "$ true") + "\n{{#include shown.txt}}\n";
    let book = Folder::book(SETTINGS, &page);
    for name in ["src/shown.txt", "data/deep/a", "bin/tool"] {
        book.write(name, "old");
    }
    fs::set_permissions(book.path("bin/tool"), fs::Permissions::from_mode(0o755)).unwrap();
    book
}

#[test]
fn a_result_is_void_once_anything_that_it_depends_on_changes() {
    let settings = |old, new| format!("[preprocessor.proof]\n{}", SETTINGS.replace(old, new));
    let page = book_with_inputs().read("src/a.md");
    for (file, text, summary) in [
        ("fixtures/small/etc/name", "new".into(), "1 passed, 1 ran nowhere"),
        ("fixtures/small/added", String::new(), "1 passed, 1 ran nowhere"),
        ("book.toml", settings("B=1", "B=2"), "1 passed, 1 ran nowhere"),
        ("src/a.md", page.replace("9s", "1ms"), "1 passed, 1 ran nowhere"),
        ("book.toml", settings("A=1", "A=2"), "2 ran nowhere"),
        ("book.toml", settings("inputs", "env = ['A']\ninputs"), "2 ran nowhere"),
        ("src/shown.txt", "new".into(), "2 ran nowhere"),
        ("data/deep/a", "new".into(), "2 ran nowhere"),
        ("bin/tool", "new".into(), "2 ran nowhere"),
        ("book.toml", settings("inputs", "# A remark\ninputs").replace('\n', "\r\n"), "2 passed"),
        ("fixtures/unused/a", String::new(), "2 passed"),
    ] {
        let book = book_with_inputs();
        book.run("check").success();
        book.write(file, &text);
        book.run("coverage").stdout(predicate::str::is_match(format!("(?m)^{summary}$")).unwrap());
    }
}

#[test]
fn a_declared_program_that_is_missing_is_an_error() {
    let book = book_with_inputs();
    book.run("check").success().stdout(contains("warning").not());
    book.write("book.toml", book.read("book.toml").replace("bin/tool", "tool"));
    book.run("check").code(1).stderr(contains("names `tool`, which was not found"));
}

#[test]
fn a_result_holds_in_another_checkout() {
    let (here, there) = (book_with_inputs(), book_with_inputs());
    there.run("check --report r.json").success();
    here.command("coverage .").arg(there.path("r.json")).assert().success();
}

#[test]
fn every_check_replaces_this_machines_last_result() {
    let book = Folder::book("", &(block("", "$ true") + &block("", "$ test -e $PROOF_BOOK/ok")));
    book.run("check").code(1);
    book.run("coverage").code(1).stdout(contains("a.md:4: FAILED on host: exit status 1, not 0"));
    book.run("check src/a.md:1").success();
    book.run("coverage").code(1).stdout(contains("1 passed, 1 failed"));
    book.write("ok", "");
    book.run("check src/a.md").success();
    book.run("coverage").success();
    assert_eq!(fs::read_dir(book.path("target/proof")).unwrap().count(), 1);
}

#[test]
fn a_pass_hides_no_failure_whatever_the_labels_and_clocks() {
    let book = Folder::book("", &block("", "$ test -e $PROOF_BOOK/ok"));
    book.run("check --report failed.json").code(1);
    book.write("ok", "");
    book.run("check --report passed.json").success();
    for year in ["1999", "2099"] {
        let passed = book.read("passed.json");
        let at = passed.find("\"time\": \"").unwrap() + "\"time\": \"".len();
        book.write("passed.json", [&passed[..at], year, &passed[at + 4..]].concat());
        book.run("coverage . passed.json failed.json").code(1).stdout(contains("(in failed.json)"));
    }
}

#[test]
fn books_that_share_a_folder_keep_their_own_results() {
    let folder = Folder::new();
    for (name, command) in [("one", "$ true"), ("two", "$ :")] {
        folder.write(&format!("{name}/book.toml"), "[preprocessor.proof]\nreports = '../target'");
        folder.write(&format!("{name}/src/SUMMARY.md"), "[A](a.md)");
        folder.write(&format!("{name}/src/a.md"), block("", command));
        folder.run(&format!("check {name}")).success();
    }
    folder.write("target/.rustc_info.json", "{}");
    folder.run("coverage one").success().stdout(contains("was passed over"));
    folder.run("coverage two").success();
}

#[test]
fn each_state_looks_different() {
    let page = [
        block("fixture=small", "$ echo a\na"),
        block("fixture=small", "$ echo b\nb"),
        block("needs=gpu", "$ true"),
        block("skip=slow", "$ true"),
        block("", "$ exit 3"),
        block("", "$ echo later"),
    ];
    let book = Folder::book(NEEDS, &page.concat());
    book.run("check").code(1);
    let page = page.concat().replace("b\nb", "b\n[..]") + &block("fixture=small", "$ : new");
    book.write("src/a.md", page + "\n{{#proof evidence}}\n");
    book.build();
    let html = book.read("book/a.html");
    for (class, text) in [
        ("passed", "Passed on host"),
        ("stale", "Out of date: it or a command before it was edited since it ran"),
        ("skipped", "Skipped on host: needs gpu (there is no GPU)"),
        ("unchecked", "Not checked: slow"),
        ("failed", "Failed on host: the shell itself exited, with status 3"),
        ("unreached", "Not reached on host: an earlier snippet failed"),
        ("unknown", "Not run for this build"),
    ] {
        let figure = html.split_once(&format!("class=\"proof proof-{class}\"")).unwrap().1.split("</figure>").next();
        assert!(figure.unwrap().contains(text), "{figure:?}");
        assert!(html.contains(&format!("<span class=\"proof-result\">{text}</span>")), "no row says {text}");
    }
    book.assert_shows(
        "a",
        &["2 failed (1 of them not reached), 1 passed, 1 out of date, 1 skipped, 1 not run, 1 not checked"],
    );
}

#[test]
fn a_recorded_result_is_shown_with_its_date_and_never_counted() {
    let page = block("", "$ echo a\na") + &rules("$ test ! -e $PROOF_BOOK/broken");
    let book = Folder::book("recorded = 'kept'\ninputs = ['data']", &page);
    let record = |label: &str, status: i32| {
        book.command(&format!("check --report kept/{label}.json")).env("PROOF_LABEL", label).assert().code(status);
        fs::remove_dir_all(book.path("target")).unwrap();
        let report: serde_json::Value = serde_json::from_str(&book.read(&format!("kept/{label}.json"))).unwrap();
        report["time"].as_str().unwrap()[..10].to_owned()
    };
    let shows_a_record = || {
        book.build();
        book.read("book/a.html").contains("Recorded elsewhere")
    };
    book.write("data", "old");
    let day = record("lab", 0);
    book.run("coverage").code(1).stdout(contains("2 ran nowhere"));
    book.write("data", "new");
    book.build();
    book.assert_shows("a", &["Not run for this build", &format!("Recorded elsewhere: passed on lab, {day}")]);

    for edited in [page.replace("a\na", "b\nb"), page.replace("broken", "mended")] {
        book.write("src/a.md", edited);
        assert!(!shows_a_record());
    }
    book.write("src/a.md", &page);
    book.write("broken", "");
    record("other", 1);
    book.build();
    book.assert_shows("a", &["Recorded elsewhere: failed on other"]);
    book.run("check").code(1);
    assert!(!shows_a_record());
}

/// It records no inputs, so nothing says that its passes still hold.
#[test]
fn an_early_report_opens_and_is_out_of_date() {
    let page = block("", "$ x=1") + &block("vary exit=0 needs=met", "$ echo N $x\nN 2") + &rules("range N 0..5");
    let book = Folder::book(NEEDS, &page);
    let entry = |line, id| {
        format!(
            r#"{{"file":"src/a.md","line":{line},"id":"{id}","command":"","status":"passed","message":null,"seconds":0.1}}"#
        )
    };
    let heading =
        r#""schema":1,"label":"host","kernel":"Linux 6.1","architecture":"x86_64","time":"2026-01-01T00:00:00.000Z""#;
    book.write(
        "target/proof/host.json",
        format!(r#"{{{heading},"snippets":[{},{}]}}"#, entry(1, "a1e980046b9389c5"), entry(4, "73dec59b9b0c592e")),
    );
    book.run("coverage").code(1).stdout(contains("2 ran nowhere")).stderr("");
    book.build();
    assert_eq!(book.read("book/a.html").matches("Out of date: its fixture, settings or files").count(), 2);
}
