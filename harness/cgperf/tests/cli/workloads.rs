//! `ls`, and the targets that name workloads.

use predicates::prelude::*;
use predicates::str::contains;
use serde_json::{Value, json};

use crate::root::{Root, UID, column, lines};

fn listed(root: &Root, key: &str) -> Value {
    column(root.json("ls")["workloads"].as_array().unwrap(), key)
}

fn id(digit: char) -> String {
    digit.to_string().repeat(64)
}

#[test]
fn an_instance_is_found_through_its_pid_not_a_template() {
    let root = Root::v2();
    root.instance("ann", "web", 100, Some("/odd/place"))
        .cgroup("/apptainer/555")
        .steady(&["/odd/place", "/apptainer/555"]);
    let row = root.json("stat instance://web");
    assert_eq!(
        json!([row["cgroup"], row["kind"], row["name"], row["cpi"]]),
        json!(["/odd/place", "apptainer", "web", 1.5])
    );
    assert_eq!(root.json("stat pid:100")["name"], "web");
    root.run("ls --format json").stdout(contains("SECRET").not());
}

#[test]
fn a_shared_cgroup_is_never_an_instances_own() {
    let root = Root::v2();
    root.instance("ann", "stray", 100, None).instance("ann", "in-root", 200, Some("/")).instance(
        "ann",
        "with-monitor",
        300,
        Some("/session"),
    );
    assert_eq!(listed(root.steady(&["/session", "/"]), "cgroup"), json!([null, null, null]));
    root.instance("ann", "web", 400, Some("/web")).steady(&["/session", "/", "/web"]);
    root.run("stat --all").success().stderr(contains("left out").and(contains("instance://stray")));
    root.fails("stat instance://stray", "not_found", &["no cgroup of its own"]);
    root.fails("stat pid:200", "not_found", &["no cgroup of its own"]);
}

#[test]
fn stale_files_and_other_hosts_are_ignored_and_kept() {
    let root = Root::v2();
    root.instance("ann", "web", 100, Some("/apptainer/100")).instance("ann", "dead", 200, Some("/apptainer/200"));
    root.process(199, 1, "bash", "/session").file("sys/fs/cgroup/apptainer/200/cgroup.events", "populated 0\n");
    root.file("home/ann/.apptainer/instances/app/n0/ann/web/web.json", r#"{"pid":200,"ppid":99,"cgroup":true}"#);
    assert_eq!(listed(&root, "cgroup"), json!(["/apptainer/100"]));
    assert!(root.path("home/ann/.apptainer/instances/app/n1/ann/dead/dead.json").exists());
}

#[test]
fn instance_files_are_found_in_any_home_or_config_folder() {
    let root = Root::v2();
    root.process(9, 1, "Apptainer instance: bob [a]", "/").process(10, 7, "appinit", "/own/a");
    root.process(19, 1, "Singularity instance: bob [b]", "/").process(20, 7, "sinit", "/own/b");
    root.file("etc/passwd", "bobby:x:1:1::/wrong:/bin/sh\nbob:x:2:2::/nfs/bob:/bin/sh\n");
    root.file("scratch/instances/app/n1/bob/a/a.json", r#"{"pid":10,"ppid":9,"cgroup":true}"#);
    root.file("nfs/bob/.singularity/instances/sing/n1/bob/b/b.json", r#"{"pid":20,"ppid":19,"cgroup":true}"#);
    let report = lines(&root.command("ls --format json").env("APPTAINER_CONFIGDIR", "/scratch").assert()).remove(0);
    assert_eq!(column(report["workloads"].as_array().unwrap(), "kind"), json!(["apptainer", "singularity"]));
}

#[test]
fn a_huge_instance_file_is_not_parsed_and_a_helper_is_not_taken_for_the_init() {
    let root = Root::v2();
    root.instance("bob", "a", 20, None).process(10, 19, "squashfuse_ll", "/session");
    let points = r#"{"x":0},"#.repeat(200_000);
    root.file("home/bob/.apptainer/instances/app/n1/bob/a/a.json", format!(r#"{{"points":[{points}0]}}"#));
    root.run("ls").success().stderr(predicates::str::contains("over the limit of 1 MiB"));
    assert_eq!(root.json("ls")["workloads"][0]["id"], "20");
}

#[test]
fn without_a_readable_file_the_monitors_child_is_the_instance() {
    let root = Root::v2();
    root.process(9, 1, "Apptainer instance: bob [a]", "/").process(
        10,
        9,
        "appinit",
        "/system.slice/apptainer-10.scope",
    );
    root.file("home/bob/.apptainer/instances/app/n1/bob/a/a.json", r#"{"config":"SECRET"#);
    root.run("ls")
        .success()
        .stdout(contains("instance://a"))
        .stderr(contains("a.json: expected").and(contains("SECRET").not()));
}

#[test]
fn ambiguous_and_unknown_names_list_the_candidates() {
    let root = Root::v2();
    root.instance("ann", "web", 100, Some("/a")).instance("bob", "web", 200, Some("/b")).steady(&["/a", "/b"]);
    root.fails("stat instance://web", "ambiguous", &["instance://ann/web", "instance://bob/web"]);
    root.fails("stat instance://wbe", "not_found", &["instance://web"]);
    assert_eq!(column(&root.rows("stat instance://bob/web instance://ann/100"), "cgroup"), json!(["/b", "/a"]));
}

#[test]
fn a_pod_is_counted_once() {
    let root = Root::v2();
    let pod = format!("/kubepods.slice/kubepods-pod{}.slice", UID.replace('-', "_"));
    let [app, pause] = ['a', 'b'].map(|digit| format!("{pod}/cri-containerd-{}.scope", id(digit)));
    root.cgroup(&app).cgroup(&pause).steady(&[&pod, &app, &pause]);
    root.file(&format!("var/log/pods/shop_cart-0_{UID}/x"), "")
        .file(&format!("var/log/containers/cart-0_shop_my-app-{}.log", id('a')), "");
    assert_eq!(listed(&root, "target"), json!(["pod:shop/cart-0", "pod:shop/cart-0/my-app", "container:bbbbbbbbbbbb"]));
    assert_eq!(listed(&root, "pod_uid"), json!([UID, UID, UID]));
    assert_eq!(column(&root.rows(&format!("stat pod:shop/cart-0 pod:cart-0 pod:{UID}")), "cgroup"), json!([pod]));
    assert_eq!(column(&root.rows("stat --all"), "cgroup"), json!([app, pause]));
    assert_eq!(root.json("stat pod:shop/cart-0/my-app container:aaa container:containerd://aaaa")["name"], "my-app");
    root.fails("stat pod:shop/cart", "not_found", &["candidates: pod:shop/cart-0;"]);
    root.fails("stat pod:shop/cart-0/crashed", "not_found", &["name the pod: pod:shop/cart-0"]);
}

#[test]
fn with_mismatched_drivers_a_pod_is_its_containers() {
    let root = Root::v2();
    let slice = format!("kubepods-burstable-pod{}.slice", UID.replace('-', "_"));
    let (empty, app) = (
        format!("/kubepods.slice/{slice}"),
        format!("/system.slice/containerd.service/{slice}:cri-containerd:{}", id('a')),
    );
    root.cgroup(&empty)
        .cgroup(&app)
        .steady(&[&empty, &app])
        .file(&format!("var/log/containers/web_ns_app-{}.log", id('a')), "");
    assert_eq!(listed(&root, "id"), json!([UID, id('a')]));
    assert_eq!(root.json("stat pod:ns/web")["cgroup"], app);
    assert_eq!(root.json("stat --all")["cgroup"], app);
}

#[test]
fn a_link_that_kubelet_cut_short_still_names_its_container() {
    let root = Root::v2();
    let link = format!("{}_ns_app-{}", "p".repeat(220), id('a'));
    root.cgroup(&format!("/kubepods/pod{UID}/{}", id('a'))).file(&format!("var/log/containers/{link:.251}.log"), "");
    assert_eq!(listed(&root, "name")[1], "app");
}

#[test]
fn nested_runtimes_each_keep_their_own_work() {
    let root = Root::v2();
    let node = format!("/system.slice/docker-{}.scope", id('d'));
    let (inner, podman) =
        (format!("{node}/kubelet/kubepods/pod{UID}/{}", id('a')), format!("/machine.slice/libpod-{}.scope", id('e')));
    root.cgroup(&inner).cgroup(&format!("{podman}/container")).steady(&[&node, &inner, &podman]);
    let rows = root.rows("stat --all");
    assert_eq!(column(&rows, "kind"), json!(["podman", "docker", "kubernetes"]));
    assert_eq!(column(&rows, "parent"), json!([null, null, node]));
    assert_eq!(column(rows.iter().map(|row| &row["counts"]), "cycles"), json!([900, 0, 900]));
    assert_eq!(root.json("stat container:ddd")["counts"]["cycles"], 900);
}

#[test]
fn slurm_jobs_by_number_and_by_sluid() {
    let root = Root::v2();
    let [old, new] = ["job_7", "sEKNKTV3WPV500"].map(|name| format!("/system.slice/n1_slurmstepd.scope/{name}"));
    root.cgroup(&old)
        .process(50, 1, "slurmstepd: [812.batch]", &format!("{new}/step_batch/slurm"))
        .steady(&[&old, &new]);
    assert_eq!(listed(&root, "id"), json!(["7", "812"]));
    assert_eq!(column(&root.rows("stat job:812 job:sEKNKTV3WPV500 job:7"), "cgroup"), json!([new, old]));
}

#[test]
fn a_slurm_v1_job_has_no_cgroup_to_count() {
    let root = Root::v2();
    let mount = |name| format!("cgroup /sys/fs/cgroup/{name} cgroup rw,{name} 0 0\n");
    root.file("proc/self/mountinfo", mount("perf_event") + &mount("freezer") + &mount("cpuset")).cgroup("/perf_event");
    root.cgroup("/freezer/slurm/uid_5/job_9/step_0").cgroup("/cpuset/slurm/uid_5/job_9");
    assert_eq!(json!([listed(&root, "target"), listed(&root, "cgroup")]), json!([["job:9"], [null]]));
}

#[test]
fn names_stay_text_everywhere() {
    let root = Root::v2();
    let name = "=SUM(1,\"2\")\x1b[2J\u{9b}";
    root.cgroup(&format!("/kubepods/pod{UID}"))
        .file(&format!("var/log/pods/ns_{name}_{UID}/x"), "")
        .steady(&[&format!("/kubepods/pod{UID}")]);
    assert_eq!(json!([listed(&root, "name")[0], root.json("stat --all")["name"]]), json!([name, name]));
    for args in ["ls", "stat --all", "stat pod:nope"]
        .iter()
        .flat_map(|args| ["table", "csv", "json"].map(|format| format!("{args} --format {format}")))
    {
        let output = root.command(&args).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(printed.contains("SUM") && !printed.contains(['\x1b', '\u{9b}']), "{args}: {printed}");
    }
    root.run("ls --format csv").stdout(contains(r#","'=SUM(1,""2"")"#));
}
