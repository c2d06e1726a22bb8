//! `hugepages --fit` for a pod, on a node whose kubelet is absent or unwell. The lab has a kubelet that answers.

use predicates::prelude::*;
use predicates::str::contains;
use serde_json::{Value, json};

use crate::root::{KB_2M, Root, UID, column, lines};

const MANIFEST: &str = "kind: Pod\nspec:\n  containers:\n  - name: caf\u{e9}\n    resources:\n      limits: {cpu: 1, memory: 1Gi, hugepages-2Mi: 24Mi}\n";

/// A pool of 64 MiB, of which a pod has requested this much, with this many pages free.
fn node(requested_mib: u64, free: u64) -> Root {
    let root = Root::v2();
    root.pool(KB_2M, [32, free, 0]).node(0, "0-1", 8 << 20, &[[KB_2M, 32, free]]);
    let pod = format!("kubepods/burstable/pod{UID}");
    for (cgroup, limit) in [("kubepods", 64 << 20), ("kubepods/burstable", 1 << 62), (&pod, requested_mib << 20)] {
        root.file(&format!("sys/fs/cgroup/{cgroup}/hugetlb.2MB.max"), limit.to_string())
            .file(&format!("sys/fs/cgroup/{cgroup}/hugetlb.2MB.current"), "0");
    }
    root
}

fn outcome(root: &Root, request: &str) -> Value {
    let assert = root.run(&format!("hugepages --format json --fit {request}"));
    let fit = lines(&assert).remove(0)["fit"].take();
    assert.code(if fit["fits"] == true { 0 } else { 1 });
    fit["outcome"].clone()
}

#[test]
fn requests_count_though_their_pages_are_free() {
    assert_eq!(outcome(&node(40, 32), "hugepages-2Mi=24Mi"), "pages_free");
    assert_eq!(outcome(&node(42, 32), "hugepages-2Mi=24Mi"), "pending");
    assert_eq!(outcome(&node(0, 11), "hugepages-2Mi=24Mi"), "short_of_pages");
    assert_eq!(outcome(&node(0, 32), "hugepages-2Mi=2Mi,cpu=3"), "pending");
    assert_eq!(outcome(&node(0, 32), "hugepages-1Gi=1Gi"), "short_of_pages");
    node(0, 32).run("hugepages --fit hugepages-2Mi=2Mi").stdout(contains("Not checked: admission"));
}

#[test]
fn a_manifest_is_read_as_people_save_it() {
    let root = node(42, 32);
    let utf16: Vec<u8> = format!("\u{feff}{MANIFEST}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json =
        json!({"spec": {"containers": [{"name": "a", "resources": {"limits": {"cpu": 1, "hugepages-2Mi": "24Mi"}}}]}});
    for bytes in
        [MANIFEST.into(), format!("\u{feff}{}", MANIFEST.replace('\n', "\r\n")).into(), utf16, json.to_string().into()]
    {
        root.file("a=b.yaml", &bytes);
        assert_eq!(outcome(&root, root.path("a=b.yaml").to_str().unwrap()), "pending");
        root.command("hugepages --fit -").write_stdin(bytes).assert().code(1).stdout(contains("Pending"));
    }
}

#[test]
fn a_request_that_cannot_be_read_is_no_verdict() {
    let root = node(0, 32);
    root.fails("hugepages --fit missing.yaml", "usage", &["missing.yaml"]);
    root.fails("hugepages --fit /dev/zero", "usage", &["is over"]);
    for (text, why) in [
        (String::new(), "no Pod"),
        ([MANIFEST; 2].join("---\n").replace(", hugepages-2Mi: 24Mi", ""), "none of its 2"),
        ("a: [".into(), "manifest"),
    ] {
        root.file("pod.yaml", text).fails(
            &format!("hugepages --fit {}", root.path("pod.yaml").display()),
            "usage",
            &[why],
        );
    }
}

#[test]
fn a_bundle_is_judged_by_the_templates_that_ask_for_hugepages() {
    let deployment = |name, limits| {
        format!(
            "kind: Deployment\nmetadata: {{name: {name}}}\nspec: {{template: {{spec: {{containers: [{{name: a, resources: {{limits: {{{limits}}}}}}}]}}}}}}\n"
        )
    };
    let bundle = |second| {
        [deployment("web", "cpu: 64"), deployment("db", "cpu: 1, hugepages-2Mi: 16Mi"), deployment("cache", second)]
            .join("---\n")
    };
    let root = node(40, 32);
    let run = |args, second| root.command(args).write_stdin(bundle(second)).assert();
    let fit =
        lines(&run("hugepages --fit - --format json", "cpu: 1, hugepages-2Mi: 26Mi").code(1)).remove(0)["fit"].take();
    let templates = fit["templates"].as_array().unwrap();
    assert_eq!(column(templates, "name"), json!(["Deployment/db", "Deployment/cache"]));
    assert_eq!(json!([column(templates, "outcome"), fit["outcome"]]), json!([["pages_free", "pending"], "pending"]));
    run("hugepages --fit -", "cpu: 1, hugepages-2Mi: 16Mi").success().stdout(contains("together they ask for 32Mi"));
    run("hugepages --fit - --format csv", "cpu: 1").success().stdout(contains(",Deployment/db\n"));
    run("hugepages --fit -", "cpu: 1, hugepages-1G: 1Gi")
        .code(2)
        .stderr(contains("Deployment/cache").and(contains("hugepages-1Gi")));
}

#[test]
fn explain_says_what_is_left_of_a_pod_that_has_ended() {
    let (root, id) = (node(4, 32), "a".repeat(64));
    let link = root.path(&format!("var/log/containers/db_shop_app-{id}.log"));
    std::fs::create_dir_all(link.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(format!("/var/log/pods/shop_db_{UID}/app/3.log"), link).unwrap();
    root.steady(&["/"]).file(&format!("sys/fs/cgroup/kubepods/burstable/pod{UID}/hugetlb.2MB.events"), "max 4");
    root.fails("explain pod:shop/db/app", "not_found", &["after restart 3", "cannot be read", "hits for 2Mi pages: 4"]);

    let status =
        json!({"Version": "v1", "FinishedAt": 1_700_000_000_000_000_000u64, "ExitCode": 135, "Reason": "Error"});
    root.file(&format!("var/lib/containerd/io.containerd.grpc.v1.cri/containers/{id}/status"), status.to_string());
    std::fs::remove_dir_all(root.path("sys/fs/cgroup/kubepods")).unwrap();
    for target in ["pod:shop/db", &format!("pod:{UID}"), "container:aaaaaaaaaaaa"] {
        let known = ["2023-11-14T22:13:20Z", "135 (SIGBUS", "cgperf_hugetlb_limit_hits_total"];
        root.fails(&format!("explain {target}"), "not_found", &known);
    }
    for (finished_at, code, reason, expected) in [
        (1, 137, "OOMKilled", "raise its memory limit"),
        (1, i32::MIN, "", "exit code -2147483648"),
        (0, 0, "", "is starting or ending"),
    ] {
        let status = json!({"FinishedAt": finished_at, "ExitCode": code, "Reason": reason}).to_string();
        root.file(&format!("var/lib/containerd/io.containerd.grpc.v1.cri/containers/{id}/status"), status);
        root.fails("explain pod:shop/db", "not_found", &[expected]);
    }
    root.fails("explain pod:shop/other", "not_found", &["it was deleted"]);
}

#[test]
#[cfg(feature = "kube")]
fn a_kubelet_that_is_dead_or_talks_nonsense_is_a_note_and_no_verdict() {
    for is_dead in [true, false] {
        let root = node(0, 32);
        root.file("var/lib/kubelet/pod-resources/other", "");
        let listener =
            std::os::unix::net::UnixListener::bind(root.path("var/lib/kubelet/pod-resources/kubelet.sock")).unwrap();
        if is_dead {
            drop(listener);
        } else {
            let babble = |mut client| drop(std::io::Write::write_all(&mut client, b"HTTP/1.1 200 OK\r\n\r\nhello"));
            std::thread::spawn(move || listener.incoming().flatten().for_each(babble));
        }
        root.fails("hugepages --fit hugepages-2Mi=2Mi", "unsupported", &["the kubelet is not ready"]);
        assert_eq!(outcome(&root, "hugepages-2Mi=2Mi --no-kubelet"), "pages_free");
        root.fails("topology --node-name a", "io", &["the kubelet is not ready"]);
        root.run("topology --node-name a --no-kubelet").success().stdout(contains("source: koordlet"));
        root.fails("topology --node-name a --publish", "io", &["the kubelet is not ready"]);
    }
}
