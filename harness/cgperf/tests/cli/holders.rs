//! The account of the pools, on copies of hosts. The lab holds it against running kernels.

use predicates::prelude::*;
use predicates::str::contains;
use serde_json::{Value, json};

use crate::root::{KB_2M, Root, cgperf, column, lines};

const MIB: u64 = 1 << 20;

/// One node, with a pool of 512 pages.
fn host(used: u64, reserved: u64) -> Root {
    let root = Root::v2();
    root.pool(KB_2M, [512, 512 - used, reserved]).node(0, "0", 8 << 20, &[[KB_2M, 512, 512 - used]]);
    root
}

/// A process with one mapping of `pages`, of which it has touched some.
fn mapper(root: &Root, pid: u32, cgroup: &str, (permissions, file): (&str, &str), [pages, touched]: [u64; 2]) {
    let smaps = format!(
        "40000000-{:x} {permissions} 00000000 00:0f {file}\nKernelPageSize: 2048 kB\nPrivate_Hugetlb: {} kB\nVmFlags: ht\n",
        0x4000_0000 + pages * 2 * MIB,
        touched * KB_2M
    );
    root.process(pid, 1, "", cgroup)
        .file(&format!("proc/{pid}/smaps"), smaps)
        .file(&format!("proc/{pid}/comm"), "vm\u{1b}");
}

fn account(root: &Root) -> Value {
    root.json("hugepages --cgroups")["account"][0].take()
}

fn holdings(account: &Value, key: &str) -> Value {
    column(account["holdings"].as_array().unwrap(), key)
}

#[test]
fn a_service_and_a_lone_process_are_named_without_the_controller() {
    let root = host(303, 5);
    for pid in [40, 41, 42] {
        mapper(&root, pid, "/system.slice/postgresql.service", ("rw-s", "7 /anon_hugepage (deleted)"), [300, 300]);
    }
    mapper(&root, 50, "/user.slice/a.scope", ("rw-p", "8 /anon_hugepage (deleted)"), [8, 3]);
    let account = account(&root);
    assert_eq!(holdings(&account, "name"), json!(["service:postgresql", "vm\u{1b}"]));
    assert_eq!(holdings(&account, "nodes"), json!([{"0": 600 * MIB}, {"0": 6 * MIB}]));
    assert_eq!(holdings(&account, "reserved_bytes"), json!([0, 10 * MIB]));
    assert_eq!(account["unattributed"], json!({"used_bytes": 0, "reserved_bytes": 0, "nodes": {}, "reasons": []}));
    root.run("hugepages --cgroups").success().stdout(contains("600Mi").and(contains("pid:50 (vm\\u{1b})")));
}

#[test]
fn a_segment_that_two_holders_map_counts_once() {
    let root = host(10, 0);
    for (pid, cgroup) in [(40, "/system.slice/a.service"), (41, "/system.slice/b.service")] {
        mapper(&root, pid, cgroup, ("rw-s", "0 /SYSV00000000 (deleted)"), [10, 10]);
    }
    assert_eq!(holdings(&account(&root), "used_bytes"), json!([20 * MIB]));
}

#[test]
fn pages_that_nothing_explains_are_one_line_with_the_reason() {
    let root = host(512, 0);
    let left = account(&root)["unattributed"].take();
    assert_eq!(json!([left["used_bytes"], left["nodes"]]), json!([1024 * MIB, {"0": 1024 * MIB}]));
    root.run("hugepages --cgroups")
        .success()
        .stdout(contains("unattributed").and(contains("lacks processes' mappings")));
    host(0, 0).run("hugepages --cgroups").success().stdout(contains("No pool page is used or reserved."));
}

#[test]
fn holders_beyond_the_pool_leave_an_unknown_remainder() {
    let root = host(2, 0);
    mapper(&root, 40, "/a", ("rw-p", "8 /anon_hugepage (deleted)"), [8, 8]);
    let left = account(&root)["unattributed"].take();
    assert_eq!(json!([left["used_bytes"], left["reasons"]]), json!([null, ["the pool changed while it was read"]]));
}

#[test]
fn the_controller_stands_in_for_processes_and_counts_no_page_twice() {
    let root = host(12, 2);
    for (cgroup, used, reserved) in [("system.slice", 20, 24), ("system.slice/db.service", 16, 20)] {
        root.file(&format!("sys/fs/cgroup/{cgroup}/hugetlb.2MB.current"), (used * MIB).to_string())
            .file(&format!("sys/fs/cgroup/{cgroup}/hugetlb.2MB.rsvd.current"), (reserved * MIB).to_string());
    }
    let account = account(&root);
    assert_eq!(holdings(&account, "name"), json!(["service:db", "/system.slice"]));
    assert_eq!(holdings(&account, "used_bytes"), json!([16 * MIB, 4 * MIB]));
    assert_eq!(holdings(&account, "reserved_bytes"), json!([4 * MIB, 0]));
    assert_eq!(json!([account["source"], account["unattributed"]["used_bytes"]]), json!(["controller", 4 * MIB]));
}

#[test]
fn a_capture_keeps_the_account_and_a_damaged_one_says_so() {
    let (root, out) = (host(3, 5), Root::new());
    mapper(&root, 50, "/system.slice/a.service", ("rw-p", "8 /anon_hugepage (deleted)"), [8, 3]);
    root.command("capture").arg(out.path("copy")).assert().success();
    let replay = || cgperf(&out.path("copy"), "hugepages --cgroups --format json").assert().success();
    assert_eq!(lines(&replay())[0]["account"][0], account(&root));
    out.file("copy/hugepages.json", "[{");
    let damaged = replay().stderr(contains("hugepages.json"));
    assert_eq!(lines(&damaged)[0]["account"][0]["unattributed"]["used_bytes"], 6 * MIB);
}

#[test]
fn the_account_alone_is_a_table_or_csv_that_adds_up() {
    let root = host(4, 5);
    mapper(&root, 50, "/system.slice/a.service", ("rw-p", "8 /anon_hugepage (deleted)"), [8, 3]);
    assert_eq!(root.json("hugepages --holders")["account"][0], account(&root));
    let table = root.run("hugepages --holders").success().stdout(predicate::str::starts_with("HOLDER"));
    table.stderr(contains("controller").not());
    let csv = root.run("hugepages --holders --format csv").success();
    let csv = String::from_utf8_lossy(&csv.get_output().stdout);
    let columns = |line: &str| [0, 1, 2, 6, 7, 8].map(|place| line.split(',').nth(place).unwrap()).join(" ");
    let expected = [
        "size_bytes kind name used_bytes reserved_bytes nodes",
        "2097152 service service:a 6291456 10485760 N0=6291456",
        "2097152 unattributed  2097152 0 N0=2097152",
    ];
    assert_eq!(Vec::from_iter(csv.lines().map(columns)), expected);
}
