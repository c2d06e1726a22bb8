//! The exporter, on a recording.

use std::collections::HashMap;
use std::io::{Read, Write};

use rustix::process::Signal;

use crate::node::{FREE_2MI, INTERVALS, Node, cgroup, container_id};
use crate::rig::{Exporter, Scrape, assert_has, cgperf, run};
use crate::{Test, tests};

pub(crate) const TESTS: &[Test] = tests!([]:
    counters_only_rise_and_keep_their_ratio,
    hugepages_are_served_by_size_node_and_cgroup,
    a_failed_read_is_absent_and_counted,
    koordlet_s_metric_has_its_labels,
    a_release_hides_counts_and_a_resume_continues_them,
    a_folder_of_files_holds_the_release,
    requests_get_the_right_answers,
    bad_clients_neither_stall_nor_accumulate,
    it_takes_no_transparent_hugepages,
    it_ends_cleanly_on_sigterm,
    a_start_that_cannot_work_says_why,
);

fn cpi(scrape: &Scrape, workload: &str) -> Option<f64> {
    Some(scrape.count(workload, "cycles")? / scrape.count(workload, "instructions")?)
}

fn counters_only_rise_and_keep_their_ratio() {
    let node = Node::new();
    let exporter = Exporter::start(node.root(), "");
    let mut highest: HashMap<String, f64> = HashMap::new();
    let mut brief_was_there = Vec::new();
    let last = exporter.scrape_until("three loops", |scrape| {
        for (series, value) in scrape.samples().filter(|(series, _)| series.contains("_total")) {
            assert!(highest.insert(series.to_owned(), value) <= Some(value), "{series} fell to {value}");
        }
        assert!([None, Some(1.5)].contains(&cpi(scrape, "shop/web")), "{}", scrape.0);
        assert_eq!(scrape.count("shop/starved", "cycles"), None);
        brief_was_there.push(scrape.0.contains("shop/brief"));
        brief_was_there.dedup();
        let has_come_and_gone = brief_was_there.windows(3).any(|run| run == [true, false, true]);
        scrape.sweeps() > 3.0 * INTERVALS as f64 && has_come_and_gone && cpi(scrape, "shop/web").is_some()
    });
    let db = format!(
        r#"{{cgroup="{}",workload="pod:shop/db/app",kind="kubernetes",namespace="shop",pod="db",container="app""#,
        cgroup(1)
    );
    assert_eq!(last.count(&db, "cycles"), Some(5000.0 * last.sweeps()));
    assert_eq!(last.count(&db, "instructions"), Some(2000.0 * last.sweeps()));
    assert_eq!(
        last.get("cgperf_counted_seconds_total", &[&db]).map(|seconds| (seconds * 10.0).round()),
        Some(last.sweeps())
    );
    assert_eq!(last.get("cgperf_running_ratio", &[&db]), Some(0.5));
    assert_eq!(last.count("shop/idle", "cycles"), Some(0.0));
    assert_eq!(last.get("cgperf_running_ratio", &["shop/idle"]), None);
    assert_eq!(last.get("cgperf_counted_seconds_total", &["shop/starved"]), Some(0.0));
    assert_eq!(last.get("cgperf_intervals_total", &["not_counted"]), Some(last.sweeps()));
    assert!(last.get("cgperf_intervals_total", &["partial"]) >= Some(3.0));
    assert!(last.get("process_resident_memory_bytes", &[]) > Some(1e6));
    assert!(!last.0.contains("koordlet"));
}

fn hugepages_are_served_by_size_node_and_cgroup() {
    let node = Node::without_recording();
    let exporter = Exporter::start(node.root(), "");
    exporter.daemon.says("only hugepages are served");
    let scrape = exporter.scrape();
    for (metric, labels, value) in [
        ("cgperf_counting", &[][..], Some(0)),
        ("cgperf_pmu_available", &[], None),
        ("cgperf_capture", &[], Some(1)),
        ("cgperf_hugepages_pool_pages", &["2Mi"], Some(1024)),
        ("cgperf_hugepages_available_pages", &["2Mi"], Some(799)),
        ("cgperf_numa_hugepages_free_pages", &[r#"{numa_node="1",size="1Gi"}"#], Some(2)),
        ("cgperf_numa_memory_without_hugepages_bytes", &[r#""0""#], Some(13_u64 << 30)),
        // Without labels to go by, these also show that the pods with a limit of 0 have no series.
        ("cgperf_hugetlb_usage_bytes", &[], Some(4 << 20)),
        ("cgperf_hugetlb_limit_bytes", &[], Some(8 << 20)),
        ("cgperf_hugetlb_reserved_bytes", &[], None),
        ("cgperf_hugetlb_limit_hits_total", &["pod:shop/db/app", "2Mi"], Some(3)),
        ("cgperf_hugetlb_numa_usage_bytes", &[r#"numa_node="1""#], Some(4 << 20)),
    ] {
        assert_eq!(scrape.get(metric, labels), value.map(|value| value as f64), "{metric}");
    }
    node.write(FREE_2MI, 7);
    std::fs::rename(node.root().join(format!("sys/fs/cgroup{}", cgroup(1))), node.root().join("removed")).unwrap();
    let scrape = exporter.scrape_until("the changes", |scrape| {
        scrape.get("cgperf_numa_hugepages_free_pages", &[r#""0""#, "2Mi"]) == Some(7.0)
            && scrape.get("cgperf_hugetlb_usage_bytes", &[]).is_none()
    });
    assert_eq!(scrape.get("cgperf_hugetlb_limit_hits_total", &["pod:shop/db/app"]), Some(3.0));
}

fn a_failed_read_is_absent_and_counted() {
    let node = Node::new();
    let exporter = Exporter::start(node.root(), "");
    node.write(FREE_2MI, "many");
    let scrape = exporter.scrape_until("an error", |scrape| scrape.get("cgperf_errors_total", &["pools"]) > Some(0.0));
    let free = |scrape: &Scrape, node| scrape.get("cgperf_numa_hugepages_free_pages", &[node, "2Mi"]);
    assert!(free(&scrape, r#""0""#).is_none() && free(&scrape, r#""1""#).is_some(), "{}", scrape.0);
    assert_has(&scrape.0, "cgperf_hugetlb_usage_bytes");
    exporter.daemon.says("free_hugepages: expected");
    node.write(FREE_2MI, 400);
    exporter.scrape_until("recovery", |scrape| {
        free(scrape, r#""0""#) == Some(400.0) && cpi(scrape, "shop/db") == Some(2.5)
    });
}

fn koordlet_s_metric_has_its_labels() {
    let node = Node::new();
    let exporter = Exporter::start(node.root(), "--koordlet");
    let scrape = exporter.scrape_until("a loop", |scrape| scrape.sweeps() >= INTERVALS as f64);
    let count = |field| {
        let labels = format!(
            r#"{{node="worker",container_id="containerd://{}",container_name="app",pod_uid="00000000",pod_name="web",pod_namespace="shop",cpi_field="{field}"}}"#,
            container_id(0)
        );
        scrape.get("koordlet_container_cpi", &[&labels]).unwrap()
    };
    assert_eq!(count("cycles") / count("instructions"), 1.5);
    assert_eq!(scrape.get("koordlet_container_cpi", &["starved"]), None);
}

fn await_release(exporter: &Exporter, is_released: bool) -> Scrape {
    exporter.scrape_until("the release to change", |scrape| {
        scrape.get("cgperf_released", &[]) == Some(is_released.into())
            && scrape.get("cgperf_counting", &[]) == Some((!is_released).into())
            && scrape.0.contains("cgperf_events_total") != is_released
    })
}

fn a_release_hides_counts_and_a_resume_continues_them() {
    let node = Node::new();
    let exporter = Exporter::start(node.root(), "");
    await_release(&exporter, false);
    exporter.daemon.signal(Signal::USR1);
    assert_has(&await_release(&exporter, true).0, "cgperf_hugepages_pool_pages");
    assert_has(&exporter.ask(b"GET /healthz HTTP/1.0\r\n\r\n").0, "200 OK");
    exporter.daemon.signal(Signal::USR2);
    let resumed = await_release(&exporter, false);
    assert_eq!(resumed.count("shop/db", "cycles"), Some(5000.0 * resumed.sweeps()));
}

fn a_folder_of_files_holds_the_release() {
    let node = Node::new();
    let [first, second] = ["holds/1", "holds/2"].map(|name| {
        node.write(name, "");
        node.root().join(name)
    });
    let exporter = Exporter::start(node.root(), &format!("--release-while {}/holds", node.root().display()));
    assert_eq!(exporter.scrape().get("cgperf_released", &[]), Some(1.0));
    std::fs::remove_file(first).unwrap();
    let later =
        exporter.scrape_until("time to pass", |scrape| scrape.get("cgperf_reads_total", &["pools"]) > Some(2.0));
    assert_eq!(later.sweeps(), 0.0);
    std::fs::remove_file(second).unwrap();
    await_release(&exporter, false);
    node.write("holds/3", "");
    await_release(&exporter, true);
}

fn requests_get_the_right_answers() {
    let node = Node::new();
    let exporter = Exporter::start(node.root(), "");
    let long = format!("GET / HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(100_000));
    for (request, status) in [
        ("GET /healthz?verbose HTTP/1.1\r\n\r\n", "200"),
        ("GET /release HTTP/1.1\r\n\r\n", "404"),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi", "405"),
        ("\x16\x03\x01\x02\x00", "400"),
        (&long, "431"),
    ] {
        assert_has(&exporter.ask(request.as_bytes()).0, &format!("HTTP/1.1 {status} "));
    }
    assert_eq!(exporter.ask(b"HEAD /metrics HTTP/1.1\r\n\r\n").1, b"");
    let (head, body) = exporter.ask(b"GET /metrics HTTP/1.1\r\naccept-encoding: gzip\r\n\r\n");
    assert_has(&head, "Content-Encoding: gzip");
    assert_has(&std::io::read_to_string(flate2::read::GzDecoder::new(&body[..])).unwrap(), "cgperf_counting 1\n");
    exporter.scrape_until("three errors", |scrape| scrape.get("cgperf_errors_total", &["http"]) == Some(3.0));
}

fn bad_clients_neither_stall_nor_accumulate() {
    let node = Node::new();
    let exporter = Exporter::start(node.root(), "");
    let before = exporter.daemon.descriptors().len();
    let requests = ["", "GET /metr", "GET /metrics HTTP/1.1\r\n\r\n"];
    let mut clients: Vec<_> = (0..300)
        .map(|n| {
            let mut client = exporter.connect();
            let _ = client.write_all(requests[n % 3].as_bytes());
            client
        })
        .collect();
    let start = exporter.scrape().sweeps();
    // 64 clients, one on its way in, and the few files that are being read.
    assert!(exporter.daemon.descriptors().len() <= before + 70);
    exporter.scrape_until("more sweeps", |scrape| scrape.sweeps() >= start + 3.0);
    // The newest of the silent ones is hung up on too, in time.
    assert_eq!(clients[297].read(&mut [0]).unwrap(), 0);
    exporter.scrape_until("all to be counted", |scrape| scrape.get("cgperf_errors_total", &["http"]) >= Some(200.0));
}

fn it_takes_no_transparent_hugepages() {
    let node = Node::new();
    let status = Exporter::start(node.root(), "").daemon.kernel_status();
    assert!(status.contains("THP_enabled:\t0"), "{status}");
}

fn it_ends_cleanly_on_sigterm() {
    for node in [Node::new(), Node::without_recording()] {
        let exporter = Exporter::start(node.root(), "-I 1h");
        let _silent = exporter.connect();
        exporter.daemon.signal(Signal::TERM);
        assert_eq!(exporter.daemon.end(), (Some(0), Vec::new()));
    }
}

fn a_start_that_cannot_work_says_why() {
    let node = Node::new();
    let exporter = Exporter::start(node.root(), "");
    let root = node.root().display();
    for (args, code, cause) in [
        (format!("--listen {}", exporter.address()), 1, "Address already in use"),
        ("--listen 9847".to_owned(), 2, "expected an IP address and a port"),
        ("--listen localhost:0 --under /nowhere".to_owned(), 1, "no child of /nowhere"),
        ("--listen localhost:0 -e cache-misses".to_owned(), 1, "cache-misses"),
        (format!("--listen localhost:0 --release-while {root}/counters.jsonl"), 1, "Not a directory"),
    ] {
        let (out, err) = run(&mut cgperf(node.root(), &format!("serve {args}")), "", code);
        assert_eq!(out, "");
        assert_has(&err, cause);
    }
    let empty = tempfile::tempdir().unwrap();
    assert_has(&run(&mut cgperf(empty.path(), "serve --listen localhost:0"), "", 1).1, "says nothing about memory");
}
