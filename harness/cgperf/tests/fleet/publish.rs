//! `topology --publish`, as the DaemonSet's service account unless a test says otherwise.

use std::net::TcpListener;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::{Cluster, shared};
use crate::node::{FREE_2MI, Node};
use crate::rig::{CGPERF, Daemon, assert_has, cgperf, isolated, run};
use crate::{Test, tests};

pub(crate) const WITHOUT_CLUSTER: &[Test] =
    tests!([]: broken_settings_are_errors_that_show_no_secret, a_proxy_is_used_as_kubectl_would);
pub(crate) const TESTS: &[Test] = tests!(["kubernetes"]:
    from_a_missing_crd_through_a_restart,
    both_versions_arrive_whole,
    another_agent_s_object_is_left_alone,
    a_refusal_is_explained,
    a_policy_that_cannot_be_known_is_withdrawn,
    the_service_account_can_do_nothing_else,
);
pub(crate) const IN_POD: &[Test] = tests!(["kubernetes", "mount-namespace"]: the_daemonset_s_arguments_work_in_a_pod);

fn publish(cluster: &Cluster, node: &Node, args: &str) -> Command {
    let mut command = cgperf(node.root(), &format!("topology --publish --node-name {args}"));
    command.env("KUBECONFIG", cluster.kubeconfig("cgperf"));
    command
}

fn printed(node: &Node, name: &str) -> Value {
    let args = format!("topology --format json --node-name {name}");
    serde_json::from_str(&run(&mut cgperf(node.root(), &args), "", 0).0).unwrap()
}

fn from_a_missing_crd_through_a_restart() {
    let (cluster, node) = (Cluster::start(), Node::without_recording());
    for args in ["a", "a -I 50ms"] {
        assert_has(&run(&mut publish(&cluster, &node, args), "", 1).1, "does not serve NodeResourceTopology");
    }
    cluster.install_crd();
    let refused = cluster.writes();
    let publisher = Daemon::start(&mut publish(&cluster, &node, "a -I 100ms"));
    assert_eq!(publisher.line(), "noderesourcetopology/a created");
    assert_eq!(run(&mut publish(&cluster, &node, "a"), "", 0).0, "noderesourcetopology/a unchanged\n");
    node.write(FREE_2MI, 1);
    assert_eq!(publisher.line(), "noderesourcetopology/a configured");
    assert_eq!(cluster.object("a")["zones"][0]["resources"][2]["available"], "2Mi");
    assert_eq!(cluster.writes() - refused, 2);

    cluster.outage(|| publisher.says("will try again"));
    publisher.says("works again");
    node.write(FREE_2MI, 2);
    assert_eq!(publisher.line(), "noderesourcetopology/a configured");
    assert_eq!(cluster.object("a")["zones"][0]["resources"][2]["available"], "4Mi");
    cluster.kubectl("delete noderesourcetopologies a --wait=false", "");
    assert_eq!(publisher.line(), "noderesourcetopology/a created");
    publisher.signal(Signal::TERM);
    assert_eq!(publisher.end(), (Some(0), Vec::new()));
}

fn both_versions_arrive_whole() {
    let (cluster, node) = (shared(), Node::without_recording());
    cluster.kubectl("create -f -", &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "b"}}).to_string());
    let result = |args: &str| {
        let (json, _) = run(&mut publish(cluster, &node, &format!("b --format json {args}")), "", 0);
        serde_json::from_str::<Value>(&json).unwrap()["result"].clone()
    };
    assert_eq!(result(""), "created");
    let object = cluster.object("b");
    let resource = |name, capacity, available| json!({"name": name, "capacity": capacity, "allocatable": capacity, "available": available});
    let resources = [
        resource("cpu", "4", "4"),
        resource("hugepages-1Gi", "2Gi", "2Gi"),
        resource("hugepages-2Mi", "1Gi", "800Mi"),
        resource("memory", "13Gi", "13Gi"),
    ];
    assert_eq!(object["zones"][1], json!({"name": "node-1", "type": "Node", "resources": resources}));
    assert_eq!(object["metadata"]["ownerReferences"][0]["uid"], cluster.json("get node b")["metadata"]["uid"]);

    assert_eq!([result("--api-version v1alpha1"), result("--api-version v1alpha1")], ["configured", "unchanged"]);
    let old = cluster.json("get noderesourcetopologies.v1alpha1.topology.node.k8s.io b");
    assert_eq!((&old["topologyPolicies"], &old["zones"]), (&json!(["None"]), &object["zones"]));
    assert_eq!(result("--no-hugepages"), "configured");
    assert_eq!(cluster.object("b")["zones"][1]["resources"][3]["capacity"], "16Gi");
}

fn another_agent_s_object_is_left_alone() {
    let (cluster, node) = (shared(), Node::without_recording());
    for (name, manager, sign) in [
        ("c1", Some("Koordinator"), "it is managed by Koordinator"),
        ("c2", None, "it lacks the label"),
        // Our label, on zones that another wrote.
        ("c3", Some("cgperf"), r#"conflict with "other""#),
    ] {
        let mut object = printed(&node, name);
        object["zones"] = json!([{"name": "theirs", "type": "Node"}]);
        object["metadata"]["labels"] = json!(manager.map(|name| json!({"app.kubernetes.io/managed-by": name})));
        cluster.kubectl("create --field-manager other -f -", &object.to_string());
        let before = cluster.object(name);
        for interval in ["", "-I 50ms"] {
            let (_, err) = run(&mut publish(cluster, &node, &format!("{name} {interval}")), "", 1);
            assert_has(&err, "is another agent's");
            assert_has(&err, sign);
        }
        assert_eq!(cluster.object(name), before);
    }
}

fn a_refusal_is_explained() {
    let (cluster, node) = (shared(), Node::without_recording());
    cluster.kubectl("create serviceaccount powerless --namespace cgperf", "");
    for (user, token, fix) in
        [("powerless", cluster.token("powerless"), "grant get, create and patch"), ("expired", "x".into(), "renew")]
    {
        cluster.write_kubeconfig(user, &token);
        // The option wins over the variable, which names an account that may.
        let mut command = publish(cluster, &node, "d --format json --kubeconfig");
        let (json, err) = run(command.arg(cluster.kubeconfig(user)), "", 1);
        assert_has(&json, r#""kind":"denied""#);
        assert_has(&err, fix);
    }
    assert_eq!(cluster.kubectl("get noderesourcetopologies d --ignore-not-found", ""), "");
}

fn the_service_account_can_do_nothing_else() {
    let rights = |account: &str| {
        let list = shared().kubectl(&format!("auth can-i --list --as system:serviceaccount:cgperf:{account}"), "");
        list.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect::<Vec<_>>()
    };
    let (mut ours, anyone_s) = (rights("cgperf"), rights("anyone"));
    ours.retain(|right| !anyone_s.contains(right));
    ours.sort();
    assert_eq!(ours, ["noderesourcetopologies.topology.node.k8s.io [] [] [get create patch]", "nodes [] [] [get]"]);
}

/// Stands in for the kubelet: mounts the token, and runs the container's arguments.
fn the_daemonset_s_arguments_work_in_a_pod() {
    let (cluster, node) = (shared(), Node::without_recording());
    let daemonset = cluster.json("get daemonset cgperf-publish --namespace cgperf");
    let container = &daemonset["spec"]["template"]["spec"]["containers"][0];
    let args =
        container["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap().replace("$(NODE_NAME)", "e"));
    let settings = &cluster.json("config view")["clusters"][0]["cluster"];
    let port = settings["server"].as_str().unwrap().strip_prefix("https://127.0.0.1:").unwrap();
    let script = r#"mount -t tmpfs none /var/run && mkdir -p "$MOUNT" && cp "$CA" "$MOUNT/ca.crt" &&
        printf %s "$TOKEN" >"$MOUNT/token" && printf cgperf >"$MOUNT/namespace" && exec "$@""#;
    let mut pod = isolated("unshare");
    pod.args(["--mount", "sh", "-c", script, "sh", CGPERF]).args(args).envs([
        ("MOUNT", "/var/run/secrets/kubernetes.io/serviceaccount"),
        ("CGPERF_ROOT", node.root().to_str().unwrap()),
        ("CA", settings["certificate-authority"].as_str().unwrap()),
        ("TOKEN", &cluster.token("cgperf")),
        ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
        ("KUBERNETES_SERVICE_PORT", port),
    ]);
    assert_eq!(Daemon::start(&mut pod).line(), "noderesourcetopology/e created");
    assert_eq!(cluster.object("e")["zones"], printed(&node, "e")["zones"]);
}

fn broken_settings_are_errors_that_show_no_secret() {
    let node = Node::without_recording();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let command = || cgperf(node.root(), "topology --publish --node-name a");
    assert_has(&run(&mut command(), "", 1).1, "there is no cluster to publish to");

    let config = |cluster: Value| {
        json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
               "clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": {"token": "s3cret"}}]})
    };
    let url = format!("http://{address}");
    node.write("torn", "users:\n- name: u\n  user: {token: s3cret\nclusters: [");
    node.write("empty", "");
    for (file, cause) in [("missing", "No such file"), ("torn", "cannot use the kubeconfig"), ("empty", "context")] {
        // A pod's settings are there as well, and must not be fallen back on.
        let mut command = command();
        command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("KUBERNETES_SERVICE_PORT", address.port().to_string());
        let (_, err) = run(command.env("KUBECONFIG", node.root().join(file)), "", 1);
        assert_has(&err, cause);
        assert!(err.contains("kubeconfig") && !err.contains("s3cret"), "{err}");
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());

    // A server that hangs up on everyone.
    listener.set_nonblocking(false).unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let authority = json!({"server": url, "insecure-skip-tls-verify": true});
    node.write("down", config(authority));
    let down = node.root().join("down");
    assert_has(&run(command().env("KUBECONFIG", &down), "", 1).1, &format!("cannot publish to {url}: "));
    let waiting = Daemon::start(command().args(["-I", "1h"]).env("KUBECONFIG", &down));
    waiting.says("will try again");
    waiting.signal(Signal::TERM);
    assert_eq!(waiting.end(), (Some(0), Vec::new()));
}

fn a_proxy_is_used_as_kubectl_would() {
    let node = Node::without_recording();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let (sender, requests) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for client in proxy.incoming().flatten() {
            let mut line = String::new();
            std::io::BufRead::read_line(&mut std::io::BufReader::new(&client), &mut line).unwrap();
            sender.send(line).unwrap();
        }
    });
    // A port of our own that hangs up. 0.0.0.0 leads to it, but is not a loopback address by its looks.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || server.incoming().for_each(drop));

    for (host, in_kubeconfig, variables, is_proxied) in [
        ("0.0.0.0", "", &[("HTTPS_PROXY", url.as_str())][..], true),
        ("0.0.0.0", "", &[("https_proxy", &url), ("NO_PROXY", "127.0.0.1")], true),
        ("0.0.0.0", "", &[("HTTPS_PROXY", &url), ("no_proxy", ".svc,0.0.0.0/8")], false),
        ("127.0.0.1", "", &[("HTTPS_PROXY", &url)], false),
        ("127.0.0.1", &url, &[("NO_PROXY", "*")], true),
    ] {
        let cluster = json!({"server": format!("https://{host}:{port}"), "insecure-skip-tls-verify": true, "proxy-url": in_kubeconfig});
        let contexts = json!([{"name": "c", "context": {"cluster": "c"}}]);
        node.write(
            "config",
            json!({"current-context": "c", "contexts": contexts, "clusters": [{"name": "c", "cluster": cluster}]}),
        );
        let mut command = cgperf(node.root(), "topology --publish --node-name a");
        command.env("KUBECONFIG", node.root().join("config")).envs(variables.iter().copied());
        assert_has(&run(&mut command, "", 1).1, "cannot publish to");
        let expected = is_proxied.then(|| format!("CONNECT {host}:{port} HTTP/1.1\r\n"));
        assert_eq!(requests.try_iter().last(), expected, "{host} {variables:?}");
    }
}

/// As in the DaemonSet, the kubelet's file is visible, and its flags are not.
fn a_policy_that_cannot_be_known_is_withdrawn() {
    let (cluster, node) = (shared(), Node::without_recording());
    crate::kubelet::start(&node);
    let published = |configuration: &str, args: &str| {
        node.write("var/lib/kubelet/config.yaml", configuration);
        let (_, notes) = run(&mut publish(cluster, &node, &format!("policy {args}")), "", 0);
        let object = cluster.object("policy");
        json!([object["attributes"][0]["value"], object["topologyPolicies"], notes.contains("add --topology-policy")])
    };
    let unknown = json!([null, null, true]);
    assert_eq!(
        published("topologyManagerPolicy: restricted", ""),
        json!(["restricted", ["RestrictedContainerLevel"], false])
    );
    assert_eq!(published("cpuManagerPolicy: static", ""), unknown);
    assert_eq!(published("cpuManagerPolicy: static", "--topology-policy none"), json!(["none", ["None"], false]));
    assert_eq!(published("topologyManagerPolicy: none", ""), unknown);
    assert_eq!(published("topologyManagerPolicy: none", "--api-version v1alpha1"), json!([null, [], true]));
    let (again, _) = run(&mut publish(cluster, &node, "policy --api-version v1alpha1"), "", 0);
    assert_has(&again, "unchanged");
}
