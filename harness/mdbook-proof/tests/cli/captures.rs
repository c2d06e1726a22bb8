//! A page shows a sample of a value that differs in each run, and later commands get the real one.

use super::*;

fn submit(id: &str) -> String {
    block("", &format!("$ id={id}; touch job-$id.out; echo Submitted job $id\nSubmitted job 4242"))
        + &rules(r"capture job (\d+)")
}

#[test]
fn commands_files_and_input_get_the_real_value() {
    let page = [
        submit("7$RANDOM"),
        block("", "$ ls job-4242.out; test 4242 = $id; echo 14242\njob-4242.out\n14242"),
        "```text file=wanted\n4242\n```\n".into(),
        block("", "$ grep -cx $id wanted\n1"),
        block("", "$ read -p 'Job: ' n; test $n = $id\nJob: 4242") + &rules("type 4242"),
    ];
    passes(&page.concat());
}

#[test]
fn later_output_must_have_the_real_value_where_the_page_has_the_sample() {
    passes(&(submit("2") + &block("", "$ printf '%6s  2 CPUs\\n' $id\n  4242  2 CPUs")));
    fails(&(submit("2") + &block("", "$ echo job 3\njob 4242")), "+ job 3");
    fails(&(submit("2") + &block("", "$ echo job $id, 3 CPUs\njob 4242, 2 CPUs")), "differs");
}

#[test]
fn a_command_never_runs_with_the_sample() {
    let cancel = block("", "$ touch $PROOF_BOOK/cancelled-4242");
    for first in [submit("none"), submit("7").replace("console", "console needs=gpu")] {
        let book = Folder::book(NEEDS, &(first + &cancel));
        book.run("check").code(1).stdout(contains("no value was captured for `4242`"));
        assert!(!book.path("cancelled-4242").exists());
    }
    let syntax = block("", "$ echo 'id a;b'\nid x7") + &rules(r"capture id (\S+)") + &block("", "$ echo x7\nx7");
    fails(&syntax, "no value was captured for `x7`");
}

#[test]
fn a_rule_that_captures_nothing_fails() {
    fails(&(block("", "$ echo a\na") + &rules(r"capture \d+")), "matches nothing in what the block printed");
    fails(&(block("", "$ echo 1\n...") + &rules(r"capture \d+")), "matches nothing on the page");
}

#[test]
fn update_keeps_the_sample() {
    let page = |state| submit("77$RANDOM") + &block("", &format!("$ echo 4242 is done\n4242 is {state}"));
    let book = Folder::book("", &page("running"));
    book.run("update").success();
    assert_eq!(book.read("src/a.md"), page("done"));
}

#[test]
fn update_names_a_new_sample_and_drops_no_old_one() {
    let page = |shown| block("", &format!("$ echo task 77{shown}")) + &rules(r"capture task (\d+)");
    Folder::book("", &page("")).run("update").success().stdout(contains("`77` is now the sample"));
    let book = Folder::book("", &page("\nid 4242"));
    book.run("update").code(1).stdout(contains("finds no sample on the page"));
    assert_eq!(book.read("src/a.md"), page("\nid 4242"));
}
