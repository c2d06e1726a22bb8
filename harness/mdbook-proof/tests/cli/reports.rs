//! Reports, annotations and coverage.

use serde_json::Value;

use super::*;

#[test]
fn reports_say_what_ran_and_where() {
    let page = block("", "$ true") + &block("", "$ printf '<&>%%'") + &block("needs=gpu", "$ true");
    let book = Folder::book(NEEDS, &page);
    let mut check = book.command("check --report out/r.json --junit out/r.xml");
    check.env("PROOF_LABEL", "guest").env("GITHUB_ACTIONS", "true");
    let annotation = "\n::error file=src/a.md,line=5,title=mdbook-proof::the output differs (- page, + actual)%0A";
    check.env_remove("GITHUB_WORKSPACE").assert().code(1).stdout(contains(annotation));

    let report: Value = serde_json::from_str(&book.read("out/r.json")).unwrap();
    let system = std::process::Command::new("uname").arg("-srm").output().unwrap().stdout;
    let [label, kernel, architecture] = ["label", "kernel", "architecture"].map(|key| report[key].as_str().unwrap());
    assert_eq!((label, format!("{kernel} {architecture}\n").as_bytes()), ("guest", &system[..]));
    let statuses: Vec<_> = report["snippets"].as_array().unwrap().iter().map(|s| &s["status"]).collect();
    assert_eq!(statuses, ["passed", "failed", "skipped"]);

    let junit = book.read("out/r.xml");
    assert!(junit.contains(r#"tests="3" failures="1" errors="0" skipped="1""#), "{junit}");
    assert!(junit.contains("+ &lt;&amp;&gt;%\n</failure>"), "{junit}");
    assert!(junit.contains(r#"<skipped message="needs gpu (there is no GPU)"/>"#), "{junit}");
}

const MACHINES: &str = r#"
env = ["GPU"]
real-hardware = ["gpu+tpu"]
needs.gpu = { probe = "test $GPU", reason = "no GPU" }
needs.tpu = { probe = "false", reason = "no TPU" }
"#;

fn run_on(book: &Folder, label: &str, gpu: &str) -> Assert {
    let mut check = book.command(&format!("check --report target/proof/{label}.json"));
    check.env("PROOF_LABEL", label).env("GPU", gpu).assert()
}

#[test]
fn coverage_needs_each_snippet_to_pass_somewhere_and_fail_nowhere() {
    let page =
        [block("needs=gpu", "$ test $GPU = good"), block("needs=tpu+gpu", "$ false"), block("skip=why", "$ false")];
    let book = Folder::book(MACHINES, &page.concat());
    book.run("coverage").code(1).stdout(contains("a.md:1: RAN NOWHERE"));
    run_on(&book, "laptop", "").code(1).stderr(contains("nothing was checked"));
    book.run("coverage").code(1).stdout(contains("a.md:1: RAN NOWHERE"));
    run_on(&book, "guest", "good").success();
    book.run("coverage").success().stdout(contains("1 passed, 1 left to real hardware, 1 never run"));
    run_on(&book, "other", "bad").code(1);
    book.run("coverage").code(1).stdout(contains("a.md:1: FAILED on other"));
}

#[test]
fn half_of_a_real_hardware_set_is_no_excuse() {
    let book = Folder::book(MACHINES, &block("needs=tpu", "$ true"));
    book.run("coverage").code(1).stdout(contains("RAN NOWHERE as it is now (needs tpu)"));
}

#[test]
fn a_result_survives_prose_but_no_change_to_what_runs() {
    let page = block("", "$ x=1") + &block("vary", "$ echo N $x\nN 2") + "<!-- proof range N 0..5 -->\n";
    let book = Folder::book("", &page);
    run_on(&book, "host", "").success();
    book.write("src/a.md", format!("# Title\n\n{page}").replace('\n', "\r\n"));
    book.run("coverage").success();
    for (old, new) in [("x=1", "x=3"), ("N $x", "N 1"), ("N 2", "N 3"), ("0..5", "0..4"), ("vary", "")] {
        book.write("src/a.md", page.replace(old, new));
        book.run("coverage").code(1).stdout(contains("a.md:4: RAN NOWHERE"));
    }
}

#[test]
fn a_damaged_report_is_an_error() {
    let book = Folder::book("", &block("", "$ true"));
    book.write("target/proof/cut.json", "{\"schema\":");
    book.run("coverage").code(1).stderr(contains("cut.json is not a report"));
}
