//! `hugepages --cgroups`.

use predicates::prelude::*;
use predicates::str::contains;
use serde_json::{Value, json};

use crate::root::{KB_2M, Root, UID, column, lines};

const MIB: u64 = 1 << 20;

fn files(root: &Root, prefix: &str, files: &[(&str, &str)]) {
    for (name, text) in files {
        root.file(&format!("sys/fs/cgroup{prefix}.{name}"), format!("{text}\n"));
    }
}

fn cgroups(root: &Root) -> Vec<Value> {
    root.json("hugepages --cgroups")["cgroups"].as_array().unwrap().clone()
}

#[test]
fn v2_gives_use_reservations_limits_hits_and_nodes() {
    let root = Root::v2();
    root.instance("ann", "db", 100, Some("/db")).file("sys/fs/cgroup/db/memory.stat", "anon 1\nanon_thp 4194304\n");
    let figures = [
        ("current", "6291456"),
        ("rsvd.current", "8388608"),
        ("max", "8388608"),
        ("rsvd.max", "max"),
        ("events", "max 2"),
        ("numa_stat", "total=6291456 N0=0 N1=6291456"),
    ];
    files(&root, "/db/hugetlb.2MB", &figures);
    files(&root, "/unused/hugetlb.2MB", &[("current", "0"), ("max", "max")]);
    let [db] = cgroups(&root).try_into().unwrap();
    assert_eq!(json!([db["name"], db["source"], db["transparent_bytes"]]), json!(["db", "controller", 4 * MIB]));
    assert_eq!(
        db["pools"],
        json!([{"size_bytes": 2 * MIB, "usage_bytes": 6 * MIB, "reserved_bytes": 8 * MIB, "limit_bytes": 8 * MIB, "reserved_limit_bytes": null,
                "limit_hits": 2, "nodes": {"0": 0, "1": 6 * MIB}, "effective_limit_bytes": 8 * MIB, "effective_limit_cgroup": "/db"}])
    );
}

#[test]
fn sizes_come_from_the_cgroups_own_files() {
    let root = Root::v2();
    for size in ["64KB", "16MB", "16GB"] {
        files(
            &root,
            &format!("/a/hugetlb.{size}"),
            &[("current", "65536"), ("events", "max 0"), ("max", "9223372036854771712")],
        );
    }
    let pools = cgroups(&root)[0]["pools"].as_array().unwrap().clone();
    assert_eq!(column(&pools, "size_bytes"), json!([64 << 10, 16 * MIB, 16u64 << 30]));
    assert_eq!(
        json!([pools[0]["limit_hits"], pools[0]["limit_bytes"], pools[0]["reserved_bytes"]]),
        json!([0, null, null])
    );
}

#[test]
fn v1_counts_descendants_and_both_kinds_of_hit() {
    let root = Root::v2();
    root.file("proc/self/mountinfo", "1 0 0:1 / /sys/fs/cgroup/hugetlb rw - cgroup cgroup rw,hugetlb\n");
    let numa = "total=0 N0=0\nhierarchical_total=2097152 N0=2097152";
    files(
        &root,
        "/hugetlb/docker/0123456789abcdef/hugetlb.2MB",
        &[
            ("usage_in_bytes", "2097152"),
            ("limit_in_bytes", "0"),
            ("failcnt", "1"),
            ("rsvd.failcnt", "2"),
            ("numa_stat", numa),
        ],
    );
    let [docker] = cgroups(&root).try_into().unwrap();
    let pool = &docker["pools"][0];
    assert_eq!(
        json!([docker["kind"], pool["limit_bytes"], pool["limit_hits"], pool["nodes"]]),
        json!(["docker", 0, 3, {"0": 2 * MIB}])
    );
}

#[test]
fn one_bad_cgroup_does_not_lose_the_others() {
    let root = Root::v2();
    files(&root, "/bad/hugetlb.2MB", &[("current", "lots")]);
    files(&root, "/good/hugetlb.2MB", &[("current", "2097152")]);
    let assert = root
        .run("hugepages --cgroups --format json")
        .success()
        .stderr(contains("bad/hugetlb.2MB.current: expected a whole number"));
    assert_eq!(column(lines(&assert)[0]["cgroups"].as_array().unwrap(), "source"), json!([null, "controller"]));
}

#[test]
fn a_missing_controller_gives_nulls_and_advice() {
    let root = Root::v2();
    root.pool(KB_2M, [8, 4, 0]).run("hugepages --cgroups").success().stderr(contains("hugetlb controller is off"));
    assert_eq!(root.json("hugepages --cgroups")["cgroups"], Value::Null);
    root.instance("ann", "db", 100, Some("/db"));
    assert_eq!(cgroups(&root)[0]["pools"][0]["usage_bytes"], Value::Null);
}

#[test]
fn a_dump_without_the_tree_is_not_said_to_have_the_controller_off() {
    let root = Root::new();
    root.pool(KB_2M, [8, 4, 0]).file("proc/mounts", "cgroup /sys/fs/cgroup/hugetlb cgroup rw,hugetlb 0 0\n");
    root.run("hugepages --cgroups").success().stderr(contains("no cgroup tree").and(contains("is off").not()));
}

#[test]
fn without_the_controller_processes_are_summed_and_shared_pages_count_once() {
    let root = Root::v2();
    root.pool(KB_2M, [64, 0, 0])
        .instance("ann", "db", 100, Some("/db"))
        .file("sys/fs/cgroup/db/cgroup.procs", "100\n101\n");
    let mapping = |inode, shared, private| {
        format!(
            "7f00-7f80 rw-s 00000000 00:10 {inode} /a: b\nKernelPageSize: 2048 kB\nShared_Hugetlb: {shared} kB\nPrivate_Hugetlb: {private} kB\nVmFlags: ht\n"
        )
    };
    root.file("proc/100/smaps", mapping(1, 8192, 0) + &mapping(2, 0, 2048))
        .file("proc/101/smaps", mapping(1, 8192, 2048));
    let [db] = cgroups(&root).try_into().unwrap();
    assert_eq!(
        json!([db["source"], db["pools"][0]["usage_bytes"], db["pools"][0]["limit_hits"]]),
        json!(["process", 12 * MIB, null])
    );

    root.file("sys/fs/cgroup/db/cgroup.procs", "100\n").file("proc/100/smaps", mapping(2, 0, 6144));
    root.file("proc/100/numa_maps", "7f00 default file=/x huge dirty=3 N0=1 N1=2 kernelpagesize_kB=2048\n7f80 default anon=1 N0=1 kernelpagesize_kB=4\n");
    assert_eq!(cgroups(&root)[0]["pools"][0]["nodes"], json!({"0": 2 * MIB, "1": 4 * MIB}));
}

fn table_row(root: &Root, title: &str) -> Vec<String> {
    let output = root.run("hugepages --cgroups").success().get_output().stdout.clone();
    let table = String::from_utf8(output).unwrap();
    let line = table.lines().find(|line| line.split(' ').next() == Some(title)).unwrap_or_else(|| panic!("{table}"));
    line.split_whitespace().skip(1).map(str::to_owned).collect()
}

#[test]
fn a_dump_gives_a_shared_segment_once_or_not_at_all() {
    // Each process's private and shared MiB of one segment of 16.
    for (views, expected) in [
        (&[(12, 4), (12, 4), (12, 4)][..], Some(16)),
        (&[(16, 0), (2, 0)], Some(16)),
        (&[(6, 0)], Some(6)),
        (&[(6, 0), (6, 0)], None),
        (&[(0, 4), (0, 6), (0, 2)], None),
    ] {
        let root = Root::v2();
        root.pool(KB_2M, [64, 0, 0]).instance("ann", "db", 100, Some("/db"));
        let mut pids = String::new();
        for (pid, (private, shared)) in (100..).zip(views) {
            let (private, shared) = (private * 1024, shared * 1024);
            let smaps = format!(
                "40000000-41000000 rw-s 00000000 00:0f 7 /SYSV0 (deleted)\nKernelPageSize: 2048 kB\n\
                 Shared_Hugetlb: {shared} kB\nPrivate_Hugetlb: {private} kB\n"
            );
            root.file(&format!("proc/{pid}/smaps"), smaps);
            pids += &format!("{pid}\n");
        }
        root.file("sys/fs/cgroup/db/cgroup.procs", pids);
        assert_eq!(cgroups(&root)[0]["pools"][0]["usage_bytes"], json!(expected.map(|mib| mib * MIB)), "{views:?}");
    }
}

#[test]
fn transparent_pages_that_forks_may_share_are_not_added_up() {
    for (proportional_kb, expected) in [(8192, Some(16 * MIB)), (4096, None)] {
        let root = Root::v2();
        root.instance("ann", "db", 100, Some("/db")).file("sys/fs/cgroup/db/cgroup.procs", "101\n102\n");
        for pid in [101, 102] {
            let rollup = format!("Pss_Anon: {proportional_kb} kB\nAnonymous: 8192 kB\nAnonHugePages: 8192 kB\n");
            root.file(&format!("proc/{pid}/status"), "HugetlbPages: 0 kB\n")
                .file(&format!("proc/{pid}/smaps_rollup"), rollup);
        }
        assert_eq!(cgroups(&root)[0]["transparent_bytes"], json!(expected));
    }
}

#[test]
fn shared_and_page_cache_transparent_pages_are_shown() {
    let root = Root::v2();
    root.instance("ann", "vm", 100, Some("/vm"))
        .file("sys/fs/cgroup/vm/memory.stat", "anon_thp 0\nfile_thp 2097152\nshmem_thp 8589934592\n");
    files(&root, "/vm/hugetlb.2MB", &[("current", "0")]);
    assert_eq!(table_row(&root, "instance://vm"), ["0", "8Gi", "2Mi"]);
    let [vm] = cgroups(&root).try_into().unwrap();
    assert_eq!(json!([vm["transparent_shmem_bytes"], vm["transparent_file_bytes"]]), json!([8u64 << 30, 2 * MIB]));
}

#[test]
fn the_limit_is_the_lowest_on_the_way_up() {
    // The limits of the top, the middle and the cgroup itself.
    for (limits, shown, holder) in [
        (["max", "max", "max"], "none", None),
        (["max", "4194304", "max"], "4Mi*", Some("/a/b")),
        (["2097152", "4194304", "8388608"], "2Mi*", Some("/a")),
        (["4194304", "4194304", "4194304"], "4Mi", Some("/a/b/c")),
        (["lots", "max", "max"], "-", None),
        (["lots", "max", "4194304"], "-", None),
    ] {
        let root = Root::v2();
        for (cgroup, limit) in ["/a", "/a/b", "/a/b/c"].into_iter().zip(limits) {
            files(&root, &format!("{cgroup}/hugetlb.2MB"), &[("current", "2097152"), ("rsvd.max", limit)]);
        }
        assert_eq!(table_row(&root, "/a/b/c")[3], shown, "{limits:?}");
        assert_eq!(cgroups(&root)[2]["pools"][0]["effective_limit_cgroup"], json!(holder));
    }
}

#[test]
fn one_bad_file_loses_only_its_own_figure() {
    let good = [("current", "2097152"), ("rsvd.current", "4194304"), ("max", "8388608"), ("events", "max 3")];
    for (place, bad) in [(0, "-1"), (0, "18446744073707454464"), (1, ""), (2, "\u{1}"), (3, "min 3")] {
        let root = Root::v2();
        files(&root, "/a/hugetlb.2MB", &good);
        files(&root, "/a/hugetlb.2MB", &[(good[place].0, bad)]);
        let mut expected = ["2Mi", "4Mi", "8Mi", "3"];
        expected[place] = "-";
        assert_eq!(table_row(&root, "/a")[1..5], expected);
    }
}

/// A v1 pod `shop/db` whose containers have these hits, and whose log links name these containers.
fn v1_pod_hits(living: &[(char, &str)], logged: &[char]) -> Value {
    let root = Root::v2();
    root.file("proc/self/mountinfo", "1 0 0:1 / /sys/fs/cgroup/hugetlb rw - cgroup cgroup rw,hugetlb\n");
    let id = |digit: char| digit.to_string().repeat(64);
    let cgroup = |below: &str, hits| {
        let figures = [("usage_in_bytes", "0"), ("limit_in_bytes", "4194304"), ("failcnt", hits)];
        files(&root, &format!("/hugetlb/kubepods/pod{UID}{below}/hugetlb.2MB"), &figures);
    };
    cgroup("", "0");
    living.iter().for_each(|&(digit, hits)| cgroup(&format!("/{}", id(digit)), hits));
    for &digit in logged {
        let link = root.path(&format!("var/log/containers/db_shop_app-{}.log", id(digit)));
        std::fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(format!("/var/log/pods/shop_db_{UID}/app/0.log"), link).unwrap();
    }
    let pod = cgroups(&root).remove(0);
    json!([pod["name"], pod["pools"][0]["limit_hits"]])
}

#[test]
fn a_v1_pod_has_its_containers_hits_and_never_a_false_zero() {
    assert_eq!(v1_pod_hits(&[('a', "2"), ('b', "3")], &['a', 'b']), json!(["db", 5]));
    assert_eq!(v1_pod_hits(&[('a', "0"), ('b', "0")], &['b']), json!(["db", 0]));
    // Between two crashes only the pause container is left, and the pod's name is in the link's target.
    assert_eq!(v1_pod_hits(&[('a', "0")], &['b']), json!(["db", null]));
    assert_eq!(v1_pod_hits(&[('a', "0"), ('c', "0")], &['b', 'c']), json!(["db", null]));
}
