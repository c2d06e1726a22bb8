//! A saved host never passes for the live one.

use predicates::prelude::*;
use predicates::str::contains;

use crate::root::{KB_2M, Root, cgperf, column, lines};

const NOTE: &str = "note: reading a capture of host n1, from CGPERF_ROOT\n";

fn saved() -> Root {
    let root = Root::v2();
    root.pool(KB_2M, [8, 4, 1]).node(0, "0-1", 1 << 20, &[[KB_2M, 8, 4]]).cgroup("/a");
    root
}

#[test]
fn every_command_says_so_first_and_once_in_every_format() {
    let (root, out) = (saved(), Root::new());
    root.steady(&["/a"]);
    for format in ["table", "json", "csv"] {
        let capture = format!("capture {}", out.path(format).display());
        let commands =
            ["doctor", "ls", "explain /a", "stat /a", "stat job:1", "hugepages", "topology --node-name n1", &capture];
        for command in commands {
            let ran = root.run(&format!("{command} --format {format}"));
            let errors = String::from_utf8_lossy(&ran.get_output().stderr);
            assert!(errors.starts_with(NOTE) && errors.matches(NOTE).count() == 1, "{command}: {errors}");
            if format == "json" && command.starts_with("topology") {
                assert_eq!(lines(&ran)[0]["metadata"]["annotations"]["cgperf/read-from"], "capture");
            } else if format == "json" {
                assert_eq!(column(lines(&ran)[0]["warnings"].as_array().unwrap(), "code")[0], "capture", "{command}");
            }
        }
    }
}

#[test]
fn the_note_names_what_chose_the_capture_and_the_live_host_has_none() {
    let root = saved();
    let live = |args: &str| cgperf("".as_ref(), args).assert().success();
    live(&format!("--root {} hugepages", root.path("").display())).stderr(contains("of host n1, from --root\n"));
    live("hugepages").stderr(contains("capture").not());
    root.run("man").success().stderr("");
}

#[test]
fn a_report_of_a_capture_says_so_wherever_it_is_shown() {
    let (root, out) = (saved(), Root::new());
    out.file("a.json", &root.steady(&["/a"]).run("explain /a --format json").get_output().stdout);
    for args in ["report a.json", "report a.json --format csv", "compare a.json a.json", "report a.json --html a.html"]
    {
        cgperf("".as_ref(), args).current_dir(out.path("")).assert().success().stderr(contains("from a capture"));
    }
    assert!(std::fs::read_to_string(out.path("a.html")).unwrap().contains("from a capture"));
}
