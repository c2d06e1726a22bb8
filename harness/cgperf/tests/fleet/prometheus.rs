//! A real Prometheus, with the guide's configuration, rules and dashboard.

use std::process::Command;

use serde_json::Value;

use crate::node::Node;
use crate::rig::{Daemon, Exporter, eventually, isolated, repo, run};
use crate::{Test, tests};

pub(crate) const TESTS: &[Test] =
    tests!(["prometheus"]: promtool_finds_no_fault, the_rules_and_the_dashboard_get_answers);

fn promtool_finds_no_fault() {
    let node = Node::new();
    let exporter = Exporter::start(node.root(), "--koordlet");
    let scrape = exporter.scrape_until("counts", |scrape| scrape.0.contains("koordlet"));
    let promtool = |args: &str, input| {
        run(isolated("promtool").current_dir(repo("book/src/deploy")).args(args.split(' ')), input, 0)
    };
    assert_eq!(promtool("check metrics", &scrape.0), Default::default());
    promtool("check config prometheus.yml", "");
    promtool("test rules rules-test.yml", "");
}

fn the_rules_and_the_dashboard_get_answers() {
    let node = Node::new();
    let exporter = Exporter::start(node.root(), "");
    let prometheus = Daemon::start(Command::new(repo("ci/demo/prometheus")).arg(&exporter.url));
    let url = prometheus.line();
    // A series can be absent at one scrape, so this waits for an answer.
    let query = |expr: &str| {
        eventually(expr, || {
            let (json, _) = run(isolated("promtool").args(["query", "instant", "-o", "json", &url, expr]), "", 0);
            serde_json::from_str::<Vec<Value>>(&json).ok().filter(|series| !series.is_empty())
        })
    };
    let value = |series: &Value| series["value"][1].as_str().unwrap().parse::<f64>().unwrap();
    let assert_cpi = |expr: &str| {
        let series = eventually("web, db and brief", || Some(query(expr)).filter(|series| series.len() >= 3));
        for series in series {
            let known = match series["metric"]["workload"].as_str().unwrap() {
                "pod:shop/web/app" => 1.5,
                "pod:shop/db/app" => 2.5,
                "pod:shop/brief/app" => 1.0,
                other => panic!("{other} has no CPI, yet {expr} gives {series}"),
            };
            assert!((value(&series) - known).abs() < 1e-9, "{expr} gives {series}");
        }
    };
    assert_cpi("workload:cgperf_cpi:ratio_rate5m");
    assert_eq!(value(&query(r#"size:cgperf_hugepages_available:ratio{size="1Gi"}"#)[0]), 0.75);

    let read = |file| std::fs::read_to_string(repo("book/src/deploy").join(file)).unwrap();
    let chapter = read("../prometheus.md");
    assert_cpi(chapter.split_once("$ CPI='").unwrap().1.split_once('\'').unwrap().0);

    let fill = |expr: &Value| {
        expr.as_str().unwrap().replace("$__rate_interval", "1m").replace("$instance", ".*").replace("$workload", ".*")
    };
    let dashboard: Value = serde_json::from_str(&read("dashboard.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let exprs: Vec<String> = targets.map(|target| fill(&target["expr"])).collect();
    assert_cpi(&exprs[0]);
    // The recording has only cycles and instructions. The lab's Kubernetes node tries the panels of software events.
    let is_recorded = |expr: &&String| {
        ["task-clock", "context-switches", "page-faults", "not_counting"].iter().all(|it| !expr.contains(it))
    };
    for expr in exprs.iter().filter(is_recorded) {
        assert!(query(expr).iter().all(|series| value(series).is_finite()), "{expr}");
    }
    for variable in dashboard["templating"]["list"].as_array().unwrap().iter().filter(|it| it["type"] == "query") {
        let call = fill(&variable["query"]);
        let (selector, label) = call["label_values(".len()..call.len() - 1].rsplit_once(", ").unwrap();
        assert!(query(selector).iter().all(|series| series["metric"][label].is_string()), "{call}");
    }

    // The rules' own test has made-up series, so it would not notice a metric that was renamed.
    let (rules, scrape) = (read("rules.yml"), exporter.scrape_until("counts", |scrape| scrape.sweeps() > 0.0));
    for word in rules.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).filter(|it| it.starts_with("cgperf_"))
    {
        assert!(scrape.0.contains(&format!("# TYPE {word} ")), "the rules use {word}, which is not served");
    }
}
