//! The jobs of OpenPBS, in the cgroups that its `pbs_cgroups` hook makes.

use predicates::str::contains;
use serde_json::json;

use crate::jobs::{listed, process};
use crate::root::{Root, column};

const JOBS: &str = "/pbs_jobs.service/jobid";

/// A job of ann's, whose oldest process is still a copy of root's `pbs_mom`.
fn job(root: &Root, pid: u32, id: &str, name: &str) -> String {
    let cgroup = format!("{JOBS}/{id}");
    root.file("etc/passwd", "ann:x:1001:1001::/home/ann:\nbob:x:1002:1::/home/bob:\n");
    process(root, [pid, 1, 0], "pbs_mom", "", &cgroup);
    let variables = format!("PBS_JOBID={id}|PBS_JOBNAME={name}|PBS_JOBCOOKIE=SECRET|PBS_O_LOGNAME=bob|USER=bob");
    process(root, [pid + 1, 1, 1001], "-bash", &variables, &cgroup);
    cgroup
}

#[test]
fn each_of_the_hooks_layouts_gives_the_id() {
    for (path, id) in [
        ("/pbs_jobs.service/jobid/7.head", Some("7.head")),
        ("/site.service/jobid/8[12].head-1.example.org", Some("8[12].head-1.example.org")),
        ("/pbspro.slice/pbspro-7.head.slice", Some("7.head")),
        (r"/pbspro.slice/pbspro-8\x5b12\x5d.head\x2d1.slice", Some("8[12].head-1")),
        ("/pbspro/pbspro-7.head.slice", Some("7.head")),
        ("/pbspro/7.head", Some("7.head")),
        ("/pbs_jobs.service/jobid/7.head.orphan", None),
        ("/pbspro.slice/pbspro-7.head.slice.orphan", None),
        ("/pbs_jobs.service/jobid/8[].head", None),
        ("/pbs_jobs.service/jobid/tools", None),
        ("/pbs_jobs.service/jobs/7.1", None),
        ("/user.slice/user-1000.slice", None),
        ("/batch/jobid/7.head", None),
    ] {
        let expected = Vec::from_iter(id.map(|id| json!(["pbs", id, format!("job:{id}")])));
        assert_eq!(listed(Root::v2().cgroup(path), &["kind", "id", "target"]), json!(expected), "{path}");
    }
}

#[test]
fn jobs_and_subjobs_are_named_as_in_qstat() {
    let root = Root::v2();
    let plain = job(&root, 10, "7.head.example.org", "solver");
    let subjobs = [job(&root, 20, "8[2].head", "sweep"), job(&root, 30, "8[10].head", "sweep")];
    let like_a_step = job(&root, 40, "80.batch", "other");
    root.steady(&[&plain, &subjobs[0], &subjobs[1], &like_a_step]);
    for command in ["stat", "explain"] {
        let cgroups = |id: &str| column(&root.rows(&format!("{command} job:{id}")), "cgroup");
        for id in ["7", "7.head", "7.head.example.org"] {
            assert_eq!(cgroups(id), json!([plain]), "{id}");
        }
        for id in ["8", "8.head", "8[]", "8[].head"] {
            assert_eq!(cgroups(id), json!(subjobs), "{id}");
        }
        assert_eq!([cgroups("8[2]"), cgroups("8[10].head")], [json!([subjobs[0]]), json!([subjobs[1]])]);
        assert_eq!(cgroups("80.batch"), json!([like_a_step]));
    }
    for id in ["7.hea", "7.other", "7[]", "7[0]", "8[1]", "8[2].other", "8.other", "7.0"] {
        root.fails(&format!("stat job:{id}"), "not_found", &["is not running here"]);
    }
    let refusal = root.run("stat job:9[1]").code(1).stderr(contains("job:8[2].head"));
    assert!(!String::from_utf8_lossy(&refusal.get_output().stderr).contains("squeue"));
}

#[test]
fn two_servers_may_issue_one_number() {
    let root = Root::v2();
    let [east, west] = [job(&root, 10, "7.east", "a"), job(&root, 20, "7.west", "b")];
    root.steady(&[&east, &west]).fails("stat job:7", "ambiguous", &["7.east", "7.west"]);
    assert_eq!(root.json("stat job:7.west")["name"], "b");
}

#[test]
fn the_owner_is_the_kernels_and_the_name_is_the_jobs_own() {
    let (root, copy) = (Root::v2(), Root::new());
    let cgroup = job(&root, 10, "7.head", "solver");
    // Another job's environment.
    process(&root, [20, 1, 1002], "sh", "PBS_JOBID=7.head|PBS_JOBNAME=solver", &format!("{JOBS}/8[3].head"));
    root.instance("ann", "db", 200, Some("/apptainer/200")).file("proc/199/cgroup", format!("0::{cgroup}\n"));
    let expected =
        json!([["db", "ann", null, null, "7.head"], ["solver", "ann", null, null, null], [null, "bob", 8, 3, null]]);
    root.command("capture").arg(copy.path("")).assert().success();
    for host in [&root, &copy] {
        assert_eq!(listed(host, &["name", "user", "array_job_id", "array_task_id", "in_job"]), expected);
    }
    let search = std::process::Command::new("grep").args(["-rl", "SECRET"]).arg(copy.path("")).output().unwrap();
    assert_eq!(search.status.code(), Some(1));
    root.steady(&[&cgroup, "/apptainer/200"]);
    root.run("stat job:7").success().stderr(contains("instance://db was started in job:7.head"));
}

#[test]
fn on_cgroup_v1_a_job_is_listed_once() {
    let root = Root::v2();
    let mount = |name| format!("cgroup /sys/fs/cgroup/{name} cgroup rw,{name} 0 0\n");
    root.file("proc/self/mountinfo", ["perf_event", "cpuacct", "memory"].map(mount).concat()).cgroup("/perf_event");
    process(&root, [90, 1, 1001], "sh", "PBS_JOBID=8[1].head|PBS_JOBNAME=sweep", "/");
    let job = format!("{JOBS}/8[1].head");
    root.file("proc/90/cgroup", format!("3:memory:{job}\n2:cpuacct:{job}\n1:perf_event:/\n"));
    for tree in ["cpuacct", "memory"] {
        root.file(&format!("sys/fs/cgroup/{tree}{job}/cgroup.procs"), "90\n")
            .file(&format!("sys/fs/cgroup/{tree}{JOBS}/6.head/cgroup.procs"), "");
    }
    assert_eq!(listed(&root, &["target", "cgroup", "name", "uid"]), json!([["job:8[1].head", null, "sweep", 1001]]));
}
