//! `hugepages --fit SIZE`, on copies of hosts. The lab holds the predictions and the cures against a running kernel.

use predicates::str::contains;
use serde_json::{Value, json};

use crate::root::{KB_1G, KB_2M, Root, lines};

/// Nodes with 8 and 24 free pages, of which 4 are reserved, and a service of user 7 that may use `nodes`.
fn host(nodes: &str) -> Root {
    let root = Root::v2();
    root.pool(KB_2M, [40, 32, 4]).pool(KB_1G, [0, 0, 0]).file("proc/meminfo", "Hugepagesize: 2048 kB\n");
    root.node(0, "0", 8 << 20, &[[KB_2M, 16, 8]]).node(1, "1", 8 << 20, &[[KB_2M, 24, 24]]);
    root.process(40, 1, "db", "/system.slice/db.service").file("proc/sys/vm/hugetlb_shm_group", "0\n");
    let status = format!("Uid:\t7 7 7 7\nGid:\t8 8 8 8\nGroups:\t9\nCapEff:\t0\nMems_allowed_list:\t{nodes}\n");
    root.file("proc/40/status", status).file("sys/fs/cgroup/system.slice/db.service/cgroup.procs", "40\n");
    root
}

/// The error, and the commands for now.
fn predicted(root: &Root, args: &str) -> Value {
    let assert = root.run(&format!("hugepages --format json --for service:db --fit {args}"));
    let fit = lines(&assert).remove(0)["fit"].take();
    assert.code(if fit["fits"] == true { 0 } else { 1 });
    let cures = fit["checks"].as_array().unwrap().iter().filter_map(|check| check["cure"]["now"].as_array());
    let mut commands: Vec<&Value> = cures.flatten().collect();
    commands.dedup();
    json!([fit["error"], commands])
}

#[test]
fn reserved_pages_are_not_there_and_sizes_round_up() {
    let root = host("0-1");
    assert_eq!(predicted(&root, "56Mi --via mmap"), json!([null, []]));
    assert_eq!(predicted(&root, "57MB --via mmap"), json!(["ENOMEM", ["sudo sysctl vm.nr_hugepages=41"]]));
    root.file("sys/kernel/mm/hugepages/hugepages-2048kB/nr_overcommit_hugepages", "1");
    assert_eq!(predicted(&root, "57MB --via mmap"), json!([null, []]));
    root.run("hugepages --fit 58Mi").success().stdout(contains("Risk: overcommit must find"));
    assert_eq!(predicted(&root, "2Mi --page-size 16Mi"), json!(["EINVAL", []]));
    let gigantic = "echo 2 | sudo tee /sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages";
    assert_eq!(predicted(&root, "2G --page-size 1G --via mmap"), json!(["ENOMEM", [gigantic]]));
}

#[test]
fn a_bound_program_has_only_its_nodes() {
    let cure = "echo 17 | sudo tee /sys/devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages";
    assert_eq!(predicted(&host("0"), "18Mi --via mmap"), json!(["ENOMEM", [cure]]));
    let by_policy = host("0-1");
    by_policy.file("proc/40/numa_maps", "400000 bind:0 file=/db\n");
    assert_eq!(predicted(&by_policy, "18Mi --via mmap"), json!(["ENOMEM", [cure]]));
    by_policy.run("hugepages --fit 16Mi --for db.service").success().stdout(contains("it gets SIGBUS"));
}

#[test]
fn a_pool_is_not_grown_beyond_the_free_memory() {
    let root = host("0");
    root.file("sys/devices/system/node/node0/meminfo", "Node 0 MemTotal: 8388608 kB\nNode 0 MemFree: 4096 kB\n");
    assert_eq!(predicted(&root, "1Gi --via mmap"), json!(["ENOMEM", []]));
}

#[test]
fn a_limit_on_use_gives_sigbus_and_one_on_reservations_comes_first() {
    let root = host("0-1");
    let slice = "sys/fs/cgroup/system.slice/hugetlb.2MB";
    let raise = |file| format!("echo 10485760 | sudo tee /{slice}.{file}");
    root.file(&format!("{slice}.current"), "2097152").file(&format!("{slice}.max"), "8388608");
    assert_eq!(predicted(&root, "6Mi --via mmap"), json!([null, []]));
    assert_eq!(predicted(&root, "8Mi --via mmap"), json!(["SIGBUS", [raise("max")]]));
    root.file(&format!("{slice}.rsvd.current"), "2097152").file(&format!("{slice}.rsvd.max"), "8388608");
    assert_eq!(predicted(&root, "8Mi --via mmap"), json!(["ENOMEM", [raise("rsvd.max"), raise("max")]]));
    root.file(&format!("{slice}.max"), "lots");
    root.run("hugepages --fit 2Mi --for service:db").code(1).stdout(contains("may or may not"));
}

#[test]
fn shmget_takes_the_group() {
    let root = host("0-1");
    assert_eq!(
        predicted(&root, "2Mi --via shmget"),
        json!([
            "EPERM",
            [
                "sudo groupadd --system --force hugepages",
                "sudo mkdir -p /etc/systemd/system/db.service.d",
                "echo '[Service]' | sudo tee /etc/systemd/system/db.service.d/group-hugepages.conf",
                "echo SupplementaryGroups=hugepages | sudo tee -a /etc/systemd/system/db.service.d/group-hugepages.conf",
                "sudo systemctl daemon-reload",
                "sudo sysctl vm.hugetlb_shm_group=$(getent group hugepages | cut -d: -f3)"
            ]
        ])
    );
    root.run("hugepages --fit 2Mi --for service:db").success().stdout(contains("would fail with EPERM"));
    root.file("proc/sys/vm/hugetlb_shm_group", "9\n");
    assert_eq!(predicted(&root, "2Mi --via shmget"), json!([null, []]));
    root.file("proc/sys/vm/hugetlb_shm_group", "10\n");
    let asked = || root.run("hugepages --fit 2Mi --for service:db --via shmget").code(1);
    root.file("etc/group", "hugepages:x:10:\n");
    asked().stdout(contains("SupplementaryGroups=hugepages"));
    root.file("etc/group", "alice:x:10:\n");
    asked().stdout(contains("it is not in group alice"));
    assert_eq!(predicted(&root, "2Mi --via shmget"), json!(["EPERM", []]));
    root.file("etc/group", "hugepages:x:10:\n").file("etc/passwd", "hugepages:x:10:10::/:/bin/sh\n");
    assert_eq!(predicted(&root, "2Mi --via shmget"), json!(["EPERM", []]));
}

fn pool_cure(root: &Root, size: &str) -> Value {
    let fit = lines(&root.run(&format!("hugepages --format json --for service:db --via mmap --fit {size}"))).remove(0);
    fit["fit"]["checks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|check| &check["cure"])
        .find(|it| !it.is_null())
        .unwrap()
        .clone()
}

const BOOT_FILE: &str = "etc/tmpfiles.d/zz-hugepages-2048kB.conf";

fn boot_line(node: &str, pages: &str) -> String {
    format!("w /sys/devices/system/node/node{node}/hugepages/hugepages-2048kB/nr_hugepages - - - - {pages}")
}

fn at_boot([first, second]: [u64; 2]) -> Value {
    json!([format!("printf '{}\\n' 0 {first} 1 {second} | sudo tee /{BOOT_FILE}", boot_line("%s", "%s"))])
}

#[test]
fn a_cure_at_boot_states_every_node_and_lowers_nothing() {
    assert_eq!(pool_cure(&host("0-1"), "64Mi")["at_boot"], at_boot([18, 26]));
    let bound = host("0");
    assert_eq!(pool_cure(&bound, "18Mi")["at_boot"], at_boot([17, 24]));
    bound.file(BOOT_FILE, [boot_line("0", "10"), boot_line("1", "52")].join("\n"));
    assert_eq!(pool_cure(&bound, "18Mi")["at_boot"], at_boot([17, 52]));
    bound.file("etc/sysctl.d/db.conf", "vm.nr_hugepages = 73\n");
    assert_eq!(pool_cure(&bound, "18Mi")["at_boot"], at_boot([19, 54]));
}

/// A host whose account has one holder, of 8 used and 4 reserved pages.
fn held_by(kind: &str, name: &str, free_command: Option<&str>) -> Root {
    let holding = json!({
        "kind": kind, "name": name, "used_bytes": 16 << 20, "reserved_bytes": 8 << 20, "is_lower_bound": false,
        "nodes": {"0": 16 << 20}, "free_command": free_command,
    });
    let account = json!([{
        "size_bytes": 2 << 20, "used_bytes": 16 << 20, "source": "process", "holdings": [holding],
        "unattributed": {"reasons": []},
    }]);
    let root = host("0-1");
    root.file("hugepages.json", account.to_string());
    root
}

#[test]
fn leftovers_are_named_first_and_left_out_at_boot() {
    let root = held_by("file", "/dev/hugepages/old", Some("sudo rm /dev/hugepages/old"));
    let cure = pool_cure(&root, "88Mi");
    assert!(cure["first"][0].as_str().unwrap().contains("hold 24Mi. First see `sudo cgperf hugepages --holders`"));
    assert_eq!([&cure["now"], &cure["at_boot"]], [&json!(["sudo sysctl vm.nr_hugepages=56"]), &at_boot([18, 26])]);
    assert_eq!(pool_cure(&root, "80Mi")["at_boot"], json!([]));
    root.run("hugepages --fit 88Mi --format csv").code(1).stdout(contains("hold 24Mi"));
    assert_eq!(pool_cure(&held_by("file", "/dev/hugepages/old", None), "88Mi")["at_boot"], json!([]));
}

#[test]
fn what_a_service_holds_is_not_stored_twice() {
    let root = held_by("service", "service:db", None);
    root.pool(KB_2M, [40, 4, 4]);
    let cure = pool_cure(&root, "24Mi");
    assert_eq!(cure["first"][0], "It already holds 24Mi. This answer is for 24Mi more, on top of that.");
    assert_eq!(cure["at_boot"], json!([]));
}

#[test]
fn what_is_no_size_or_no_program_is_refused() {
    let root = host("0-1");
    for size in ["512", "0Gi", "8X"] {
        root.fails(&format!("hugepages --fit {size}"), "usage", &["is no size"]);
    }
    root.run("hugepages --fit 72").code(2).stderr(contains("72 pages of 2Mi are 144Mi"));
    root.fails("hugepages --fit 8Ei", "usage", &["more memory"]);
    root.fails("hugepages --fit cpu=1 --via mmap", "usage", &["not a pod"]);
    root.fails("hugepages --fit 2Mi --for service:none", "not_found", &["none.service"]);
    root.fails("hugepages --fit 2Mi --via /tmp", "not_found", &["no hugetlbfs mount"]);
    root.run("hugepages --fit 2Mi --for postgres").code(2).stderr(contains("user:NAME"));
}
