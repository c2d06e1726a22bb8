//! Pools by size and node, and `--fit`.

use predicates::str::contains;
use serde_json::{Value, json};

use crate::root::{GIB, KB_1G, KB_2M, Root, column, lines};

fn list(value: &Value) -> &Vec<Value> {
    value.as_array().unwrap()
}

#[test]
fn meminfo_covers_the_default_size_only() {
    let root = Root::new();
    root.file("proc/meminfo", "HugePages_Total: 2\nHugePages_Free: 2\nHugePages_Rsvd: 0\nHugepagesize: 1048576 kB\n");
    root.pool(KB_1G, [2, 2, 0]).pool(KB_2M, [1024, 1024, 0]).node(
        0,
        "0",
        10 << 20,
        &[[KB_1G, 2, 2], [KB_2M, 1024, 1024]],
    );
    let report = root.json("hugepages");
    assert_eq!(column(list(&report["pools"]), "total"), json!([1024, 2]));
    assert_eq!(report["nodes"][0]["memory_without_hugepages_bytes"], 6 * GIB);
}

#[test]
fn reserved_pages_are_free_but_not_available() {
    let pool = &Root::new().pool(KB_2M, [32161, 9000, 7191]).json("hugepages")["pools"][0];
    assert_eq!(
        *pool,
        json!({"size_bytes": 2 << 20, "total": 32161, "free": 9000, "reserved": 7191, "surplus": 0, "available": 1809, "overcommit": null})
    );
}

#[test]
fn a_host_without_pools_says_so_and_keeps_its_nodes() {
    let root = Root::new();
    let report = lines(
        &root.node(0, "0", 1 << 20, &[]).run("hugepages --format json").success().stderr(contains("no hugepage pools")),
    )
    .remove(0);
    assert_eq!(json!([report["pools"], report["nodes"][0]["memory_without_hugepages_bytes"]]), json!([[], GIB]));
}

#[test]
fn nodes_keep_their_ids_in_numeric_order_with_or_without_cpus() {
    let root = Root::new();
    root.node(1, "0-3", 1 << 20, &[])
        .node(250, "", 1 << 20, &[[KB_2M, 4, 3]])
        .node(8, "4", 0, &[])
        .file("sys/devices/system/cpu/online", "1-2,4\0");
    let report = root.json("hugepages");
    assert_eq!(column(list(&report["nodes"]), "id"), json!([1, 8, 250]));
    assert_eq!(column(list(&report["nodes"]), "cpus"), json!([[1, 2], [4], []]));
    assert_eq!(report["nodes"][2]["pools"], json!([{"size_bytes": 2 << 20, "total": 4, "free": 3, "surplus": 0}]));
    // Only the nodes were captured, and reservations belong to none of them.
    assert_eq!(
        report["pools"],
        json!([{"size_bytes": 2 << 20, "total": 4, "free": 3, "reserved": null, "surplus": 0, "available": null, "overcommit": null}])
    );
}

#[test]
fn an_old_kernel_gives_the_split_in_node_meminfo() {
    let root = Root::new();
    root.file("proc/meminfo", "Hugepagesize:2048 kB\r\nOdd: 7 parsecs\r\n").pool(KB_2M, [512, 500, 0]);
    root.file(
        "sys/devices/system/node/node0/meminfo",
        "\nNode 0 MemTotal: 2097152 kB\nNode 0 HugePages_Total: 512\nNode 0 HugePages_Free: 500\n",
    );
    let node = &root.json("hugepages")["nodes"][0];
    assert_eq!(
        json!([node["memory_without_hugepages_bytes"], node["pools"][0]["free"], node["pools"][0]["surplus"]]),
        json!([GIB, 500, null])
    );
}

#[test]
fn memory_without_pools_is_unknown_where_a_node_hides_its_share() {
    let root = Root::new();
    root.pool(KB_1G, [2, 2, 0]).node(0, "0", 4 << 20, &[]);
    assert_eq!(root.json("hugepages")["nodes"][0]["memory_without_hugepages_bytes"], Value::Null);
    root.fails("topology --node-name n", "not_found", &["node0/hugepages"]);
}

#[test]
fn a_folder_that_is_no_host_is_an_error() {
    Root::new().fails("hugepages", "not_found", &["proc/meminfo"]);
}

fn fit(reserved: u64, nodes: Value) -> (bool, Value) {
    let root = Root::new();
    root.pool(KB_1G, [8, 6, reserved]).node(0, "0-3", 8 << 20, &[[KB_1G, 4, 2]]).node(
        1,
        "4-7",
        8 << 20,
        &[[KB_1G, 4, 4]],
    );
    let assert = root
        .command("hugepages --format json --fit")
        .arg(json!({"cpuset": "0-1", "numaNodeResources": nodes}).to_string())
        .assert();
    let fit = lines(&assert).remove(0)["fit"].take();
    assert.code(if fit["fits"] == true { 0 } else { 1 });
    (fit["fits"] == true, column(list(&fit["nodes"]), "fits"))
}

#[test]
fn fit_goes_node_by_node() {
    let wants = |node, amount| json!({"node": node, "resources": {"hugepages-1Gi": amount}});
    assert_eq!(fit(0, json!([wants(0, "2Gi"), wants(1, "4096Mi")])), (true, json!([true, true])));
    assert_eq!(fit(0, json!([wants(0, "3Gi"), wants(1, "1Gi")])), (false, json!([false, true])));
    assert_eq!(fit(0, json!([wants(0, "2Gi"), wants(0, "1Gi")])), (false, json!([false])));
    assert_eq!(fit(0, json!([wants(5, "1Gi"), {"node": 6}])), (false, json!([false, false])));
}

#[test]
fn fit_allows_for_reservations_which_have_no_node() {
    let wants = |node, amount| json!({"node": node, "resources": {"hugepages-1Gi": amount}});
    assert!(fit(2, json!([wants(1, "4Gi")])).0);
    assert!(!fit(3, json!([wants(1, "4Gi")])).0);
    assert!(!fit(2, json!([wants(0, "2Gi"), wants(1, "3Gi")])).0);
}

#[test]
fn fit_checks_cpu_memory_and_absent_sizes() {
    let wants = |resources| fit(0, json!([{"node": 0, "resources": resources}])).0;
    assert!(wants(json!({"cpu": "3500m", "memory": 4 * GIB, "example.org/gpu": "1", "hugepages-2Mi": "0"})));
    assert!(!wants(json!({"cpu": 5})) && !wants(json!({"memory": "5Gi"})) && !wants(json!({"hugepages-2Mi": "2Mi"})));
}

#[test]
fn a_mistyped_annotation_never_fits() {
    for annotation in [
        "{}",
        "nope",
        r#"{"numaNodeResources":[{"node":0,"resource":{}}]}"#,
        r#"{"numaNodeResources":[{"node":0,"resources":{"cpu":"lots"}}]}"#,
    ] {
        Root::v2().command("hugepages --fit").arg(annotation).assert().code(2).stderr(contains("resource-status"));
    }
}

/// Two nodes of 8 GiB, each with 4 pages of 2 MiB, of which 2 are free, and 1 free page of 1 GiB.
fn two_pools() -> Root {
    let root = Root::v2();
    root.pool(KB_2M, [8, 4, 1]).pool(KB_1G, [2, 2, 0]);
    for id in 0..2 {
        root.node(id, &id.to_string(), 8 << 20, &[[KB_2M, 4, 2], [KB_1G, 1, 1]]);
    }
    root
}

/// The JSON pointers at which two values differ.
fn differences(a: &Value, b: &Value, at: &str) -> Vec<String> {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => {
            a.iter().flat_map(|(key, a)| differences(a, &b[key], &format!("{at}/{key}"))).collect()
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            (0..a.len()).flat_map(|place| differences(&a[place], &b[place], &format!("{at}/{place}"))).collect()
        }
        _ if a == b => Vec::new(),
        _ => vec![at.to_owned()],
    }
}

#[test]
fn an_impossible_or_malformed_figure_is_unknown_and_takes_no_other() {
    let (pool, node) = ("sys/kernel/mm/hugepages/hugepages-2048kB", "sys/devices/system/node/node0");
    let wrapped = "18446744073709551600";
    let memory = ["/nodes/0/memory_bytes", "/nodes/0/memory_without_hugepages_bytes"];
    let clean = two_pools().json("hugepages");
    for (path, text, lost) in [
        (format!("{pool}/resv_hugepages"), wrapped, &["/pools/0/available", "/pools/0/reserved"][..]),
        (format!("{pool}/resv_hugepages"), "9", &["/pools/0/available", "/pools/0/reserved"]),
        (format!("{pool}/free_hugepages"), "", &["/pools/0/available", "/pools/0/free"]),
        (format!("{pool}/free_hugepages"), "9", &["/pools/0/available", "/pools/0/free"]),
        (format!("{pool}/surplus_hugepages"), wrapped, &["/pools/0/surplus"]),
        // The nodes' shares give it.
        (format!("{pool}/nr_hugepages"), "-1", &[]),
        (format!("{node}/hugepages/hugepages-2048kB/free_hugepages"), "5", &["/nodes/0/pools/0/free"]),
        (format!("{node}/cpulist"), "0-4294967295", &["/nodes/0/cpus"]),
        (format!("{node}/meminfo"), "Node 0 MemTotal: 5 MB", &memory),
        ("sys/kernel/mm/hugepages/hugepages-old/nr_hugepages".to_owned(), "1", &[]),
        ("proc/meminfo".to_owned(), "\u{1}ELF", &[]),
        ("proc/meminfo".to_owned(), "AnonHugePages: -2048 kB\nHugepagesize: 2 MB", &[]),
    ] {
        let mut damaged = two_pools().file(&path, text).json("hugepages");
        let warnings = std::mem::replace(&mut damaged["warnings"], clean["warnings"].clone());
        assert!(warnings.to_string().contains("malformed"), "{path}: {warnings}");
        let mut changed = differences(&clean, &damaged, "");
        changed.sort();
        assert_eq!(changed, lost, "{path}: {text}");
        assert!(lost.iter().all(|figure| damaged.pointer(figure).unwrap().is_null()), "{damaged}");
    }
}

#[test]
fn a_pool_of_unknown_size_is_not_taken_for_an_empty_one() {
    let root = two_pools();
    for dir in ["kernel/mm", "devices/system/node/node0"] {
        root.file(&format!("sys/{dir}/hugepages/hugepages-1048576kB/nr_hugepages"), "?");
    }
    let report = root.json("hugepages");
    assert_eq!(json!([column(list(&report["pools"]), "total"), report["unknown_sizes"]]), json!([[8], [GIB]]));
    assert_eq!(report["nodes"][0]["memory_without_hugepages_bytes"], Value::Null);
    let request = r#"{"numaNodeResources":[{"node":0,"resources":{"hugepages-1Gi":"1Gi"}}]}"#;
    root.fails(&format!("hugepages --fit {request}"), "not_found", &["cannot tell"]);
}

#[test]
fn pools_larger_than_their_node_leave_the_rest_of_its_memory_unknown() {
    let report = Root::new().node(0, "0", 1024, &[[KB_2M, 1, 1]]).json("hugepages");
    assert_eq!(
        json!([report["pools"][0]["total"], report["nodes"][0]["memory_without_hugepages_bytes"]]),
        json!([1, null])
    );
    assert!(report["warnings"].to_string().contains("fit in MemTotal"));
}

#[test]
fn fit_allows_for_overcommit_which_the_nodes_share() {
    let fits = |overcommit: u64, free_kb: u64, pages: [u64; 2]| {
        let root = two_pools();
        root.pool(KB_2M, [8, 4, 0])
            .file("sys/kernel/mm/hugepages/hugepages-2048kB/nr_overcommit_hugepages", overcommit.to_string())
            .file("sys/devices/system/node/node0/meminfo", format!("MemTotal: 8388608 kB\nMemFree: {free_kb} kB\n"));
        let nodes = [0, 1].map(|node| json!({"node": node, "resources": {"hugepages-2Mi": pages[node] * (2 << 20)}}));
        let assert = root.run(&format!("hugepages --format json --fit {}", json!({"numaNodeResources": nodes})));
        lines(&assert)[0]["fit"]["fits"].as_bool().unwrap()
    };
    let plenty = 1 << 20;
    assert!(!fits(0, plenty, [3, 0]));
    assert!(fits(10, plenty, [12, 2]) && !fits(10, plenty, [13, 0]));
    assert!(fits(10, plenty, [7, 7]) && !fits(10, plenty, [8, 7]));
    assert!(fits(u64::MAX, 4096, [4, 0]) && !fits(u64::MAX, 4096, [5, 0]));
}

#[test]
fn transparent_settings_include_the_sizes_that_overrule_the_host() {
    let root = two_pools();
    for (name, text) in [
        ("enabled", "always madvise [never]"),
        ("shmem_enabled", "always [within_size] advise never"),
        ("hugepages-16kB/enabled", "always inherit [never]"),
        ("hugepages-64kB/enabled", "[always] inherit never"),
        ("hugepages-2048kB/enabled", "always [inherit] never"),
    ] {
        root.file(&format!("sys/kernel/mm/transparent_hugepage/{name}"), text);
    }
    root.run("hugepages").stdout(contains("settings: shmem_enabled=within_size, 64Ki enabled=always\n"));
}
