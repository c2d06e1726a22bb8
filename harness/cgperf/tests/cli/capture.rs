//! `capture` of a synthetic root. Recording is tested in `tests/live`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::root::{KB_2M, Root, UID, cgperf};

fn host() -> Root {
    let root = Root::v2();
    root.pool(KB_2M, [8, 4, 1])
        .node(0, "0-1", 1 << 20, &[[KB_2M, 8, 4]])
        .file("proc/sys/kernel/perf_event_paranoid", "2\n");
    root.instance("ann", "web", 100, Some("/apptainer/100")).instance("ann", "stray", 200, None);
    root.process(50, 1, "slurmstepd: [812.0]\0SECRET", "/slurmstepd.scope/sEKNKTV3WPV500/step_0/slurm").process(
        60,
        1,
        "mysql -pSECRET",
        "/session",
    );
    root.file("proc/100/environ", "TOKEN=SECRET").file("proc/cmdline", "key=SECRET").file("etc/passwd", "SECRET");
    root.file(
        "proc/self/mountinfo",
        "1 0 0:9 / /mnt rw - cifs //a rw,pass=SECRET\n2 0 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
    );
    root.file(&format!("sys/fs/cgroup/kubepods/pod{UID}/{}/hugetlb.2MB.current", "a".repeat(64)), "2097152\n");
    root.file(&format!("var/log/pods/shop_cart_{UID}/app/0.log"), "SECRET").file("var/log/containers/.keep", "");
    symlink(
        format!("/var/log/pods/shop_cart_{UID}/app/0.log"),
        root.path(&format!("var/log/containers/cart_shop_app-{}.log", "a".repeat(64))),
    )
    .unwrap();
    root
}

/// Fails on what git would not keep, and on anything private.
fn inspect(path: &Path) {
    assert!(!path.is_symlink(), "{}", path.display());
    match fs::read_dir(path) {
        Ok(entries) => {
            assert!(entries.map(|entry| inspect(&entry.unwrap().path())).count() > 0, "{} is empty", path.display())
        }
        Err(_) => assert!(!fs::read_to_string(path).unwrap().contains("SECRET"), "{}", path.display()),
    }
}

#[test]
fn a_capture_answers_as_its_host_did_and_holds_no_secret() {
    let (host, out) = (host(), Root::new());
    host.command("capture").arg(out.path("copy")).assert().success();
    inspect(&out.path("copy"));
    for args in ["ls --format json", "hugepages --cgroups --format json", "topology --node-name n1", "doctor"] {
        cgperf(&out.path("copy"), args).assert().success().stdout(host.run(args).get_output().stdout.clone());
    }
}

#[test]
fn a_capture_never_overwrites() {
    let out = Root::new();
    out.file("copy/precious", "1");
    for dir in ["copy", "copy/precious"] {
        host().fails(&format!("capture {}", out.path(dir).display()), "io", &["never overwrites"]);
    }
    assert_eq!(fs::read_dir(out.path("copy")).unwrap().count(), 1);
}

#[test]
fn what_a_killed_capture_left_is_no_root_and_gives_way_to_the_next() {
    let (host, out) = (host(), Root::new());
    out.file("made/.cgperf-unfinished/proc/meminfo", "half").file(".new.cgperf-unfinished/proc/meminfo", "half");
    cgperf(&out.path("made"), "ls").assert().code(1).stderr(predicates::str::contains("is unfinished"));
    for dir in ["made", "new"] {
        host.command("capture").arg(out.path(dir)).assert().success();
        cgperf(&out.path(dir), "ls").assert().success().stdout(host.run("ls").get_output().stdout.clone());
    }
    assert_eq!(fs::read_dir(out.path("")).unwrap().count(), 2);
}

#[test]
fn a_failure_to_count_leaves_no_folder() {
    let out = Root::new();
    host().fails(&format!("capture {} instance://web", out.path("copy").display()), "not_found", &[]);
    assert_eq!(fs::read_dir(out.path("")).unwrap().count(), 0);
}
