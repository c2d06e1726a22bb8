//! The NodeResourceTopology object. Vectors A to E are koordlet's own.

use predicates::str::contains;
use serde_json::{Value, json};

use crate::root::{KB_1G, KB_2M, Root, column};

const MEMORY_KB: u64 = 157_286_400;
const POOLS: &[[u64; 3]] = &[[KB_2M, 30, 30], [KB_1G, 30, 30]];

/// Each zone as `name=capacity` words.
fn zones(root: &Root, flags: &str) -> Vec<String> {
    let word =
        |resource: &Value| format!("{}={}", resource["name"].as_str().unwrap(), resource["capacity"].as_str().unwrap());
    let zone = |zone: &Value| zone["resources"].as_array().unwrap().iter().map(word).collect::<Vec<_>>().join(" ");
    root.json(&format!("topology --node-name n1 {flags}"))["zones"].as_array().unwrap().iter().map(zone).collect()
}

#[test]
fn vector_a_has_no_pools_or_the_gate_off() {
    let expected = ["cpu=2 hugepages-1Gi=0 hugepages-2Mi=0 memory=150Gi"];
    assert_eq!(zones(Root::new().node(0, "0-1", MEMORY_KB, &[]), ""), expected);
    assert_eq!(zones(Root::new().node(0, "0-1", MEMORY_KB, POOLS), "--no-hugepages"), expected);
}

#[test]
fn vectors_b_and_c_take_the_pools_off_memory() {
    assert_eq!(
        zones(Root::new().node(0, "0-1", MEMORY_KB, POOLS), ""),
        ["cpu=2 hugepages-1Gi=30Gi hugepages-2Mi=60Mi memory=122820Mi"]
    );
    let root = Root::new();
    root.node(0, "0-3", MEMORY_KB, POOLS).node(1, "4-7", MEMORY_KB, POOLS);
    assert_eq!(zones(&root, ""), ["cpu=4 hugepages-1Gi=30Gi hugepages-2Mi=60Mi memory=122820Mi"; 2]);
}

#[test]
fn vector_d_gaps_and_cpuless_nodes_lose_nothing() {
    let root = Root::new();
    root.node(2, "0", 16 << 20, &[[KB_1G, 10, 10], [KB_2M, 20, 20]]).node(10, "", 1 << 20, &[]);
    assert_eq!(
        zones(&root, ""),
        [
            "cpu=1 hugepages-1Gi=10Gi hugepages-2Mi=40Mi memory=6104Mi",
            "cpu=0 hugepages-1Gi=0 hugepages-2Mi=0 memory=1Gi"
        ]
    );
    assert_eq!(
        column(root.json("topology --node-name n1")["zones"].as_array().unwrap(), "name"),
        json!(["node-2", "node-10"])
    );
}

#[test]
fn vector_e_names_what_is_missing() {
    let root = Root::new();
    root.node(0, "0-1", MEMORY_KB, &[]).file("sys/devices/system/node/node1/cpulist", "2-3\n");
    root.fails("topology --node-name n1", "not_found", &["node1/meminfo"]);
    Root::v2().fails("topology --node-name n1", "not_found", &["no NUMA node"]);
}

#[test]
fn other_sizes_appear_and_available_is_free_pages() {
    let root = Root::new();
    root.node(0, "0", 1 << 20, &[[64, 32, 16]]);
    assert_eq!(zones(&root, ""), ["cpu=1 hugepages-1Gi=0 hugepages-2Mi=0 hugepages-64Ki=2Mi memory=1022Mi"]);
    let resources = root.json("topology --node-name n1")["zones"][0]["resources"].take();
    assert_eq!(column(resources.as_array().unwrap(), "available"), json!(["1", "0", "0", "1Mi", "1022Mi"]));
    assert_eq!(resources[3]["allocatable"], "2Mi");
}

#[test]
fn versions_and_names() {
    let root = Root::new();
    let object = root.node(0, "0", 1024, &[]).json("topology --node-name n1");
    assert_eq!(
        json!([object["apiVersion"], object["schema"], object["topologyPolicies"]]),
        json!(["topology.node.k8s.io/v1alpha2", null, null])
    );
    assert_eq!(
        object["metadata"],
        json!({"name": "n1", "labels": {"app.kubernetes.io/managed-by": "cgperf"},
               "annotations": {"cgperf/read-from": "capture", "cgperf/source": "koordlet"}})
    );
    assert_eq!(root.json("topology --node-name n1 --api-version v1alpha1")["topologyPolicies"], json!(["None"]));
    for name in ["no", "10.0", "1e3"] {
        root.run(&format!("topology --node-name {name}")).stdout(contains(format!("name: \"{name}\"\n")));
    }
    root.run("topology --node-name N_1").code(2);
}
