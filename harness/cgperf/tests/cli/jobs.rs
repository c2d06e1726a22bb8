//! Slurm's jobs and Podman's and Docker's containers, by the names that people use.

use predicates::prelude::*;
use predicates::str::contains;
use serde_json::{Value, json};

use crate::root::{Root, column};

const SCOPE: &str = "/system.slice/slurmstepd.scope";

pub(crate) fn listed(root: &Root, keys: &[&str]) -> Value {
    let report = root.json("ls");
    report["workloads"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| keys.iter().map(|key| it[key].clone()).collect::<Value>())
        .collect()
}

/// A process with a real user. Its arguments and its variables are split at `|`.
pub(crate) fn process(root: &Root, [pid, parent, uid]: [u32; 3], arguments: &str, variables: &str, cgroup: &str) {
    root.process(pid, parent, &arguments.replace('|', "\0"), cgroup)
        .file(&format!("proc/{pid}/status"), format!("State:\tS\nPPid:\t{parent}\nUid:\t{uid}\t0\t0\t0\n"))
        .file(&format!("proc/{pid}/environ"), format!("TOKEN=SECRET|{variables}|").replace('|', "\0"));
}

/// A job as it is before its first task: the extern step, whose `sleep` is root's. Its processes begin at 10 times its number.
fn allocate(root: &Root, number: u32) -> String {
    let (job, pid) = (format!("{SCOPE}/job_{number}"), number * 10);
    root.file(
        "etc/passwd",
        "root:x:0:0::/root:/bin/sh\nann:x:1001:1001:SECRET:/home/ann:/bin/sh\nbob:x:1002:1::/home/bob:\n",
    );
    process(root, [pid, 1, 0], &format!("slurmstepd: [{number}.extern]"), "", &format!("{job}/step_extern/slurm"));
    process(root, [pid + 1, pid, 0], "sleep|100000000", "", &format!("{job}/step_extern/user/task_0"));
    job
}

/// A job whose batch script runs.
fn batch_job(root: &Root, number: u32, uid: u32, variables: &str) -> String {
    let (job, pid) = (allocate(root, number), number * 10);
    process(root, [pid + 2, 1, 0], &format!("slurmstepd: [{number}.batch]"), "", &format!("{job}/step_batch/slurm"));
    let variables = format!("SLURM_JOB_ID={number}|{variables}");
    process(root, [pid + 5, pid + 2, uid], "sh|SECRET", &variables, &format!("{job}/step_batch/user/task_0"));
    job
}

/// The array 6. As in Slurm, its last task has the array's own number.
fn array(root: &Root) -> [String; 3] {
    [(7, 1), (8, 10), (6, 11)].map(|(number, task)| {
        batch_job(root, number, 1001, &format!("SLURM_JOB_NAME=sweep|SLURM_ARRAY_JOB_ID=6|SLURM_ARRAY_TASK_ID={task}"))
    })
}

fn container_id(digit: char) -> String {
    digit.to_string().repeat(64)
}

fn podman(root: &Root, pid: u32, uid: u32, digit: char, name: &str) -> String {
    let id = container_id(digit);
    let slice =
        if uid == 0 { "/machine.slice".to_owned() } else { format!("/user.slice/user-{uid}.slice/user@{uid}.service") };
    let arguments = format!("/usr/bin/conmon|--api-version|1|-c|{id}|-u|{id}|-n|{name}|--exit-command-arg|SECRET");
    process(root, [pid, 1, uid], &arguments, "", &format!("{slice}/libpod-conmon-{id}.scope"));
    let cgroup = format!("{slice}/libpod-{id}.scope");
    root.cgroup(&cgroup);
    cgroup
}

fn docker(root: &Root, data: &str, digit: char, name: &str) -> String {
    let (id, config) =
        (container_id(digit), json!({"Config": {"Env": ["A=SECRET"], "Name": "no"}, "Name": format!("/{name}")}));
    let cgroup = format!("/system.slice/docker-{id}.scope");
    root.cgroup(&cgroup).file(&format!("{data}/containers/{id}/config.v2.json"), config.to_string());
    cgroup
}

#[test]
fn an_arrays_tasks_are_named_as_in_squeue() {
    let root = Root::v2();
    let [first, second, last] = array(&root);
    let other = batch_job(&root, 61, 1001, "SLURM_ARRAY_JOB_ID=61|SLURM_ARRAY_TASK_ID=1");
    root.steady(&[&first, &second, &last, &other]);
    assert_eq!(root.json("stat job:6_1")["cgroup"], first);
    assert_eq!(column(&root.rows("stat job:6_* job:7"), "cgroup"), json!([first, second, last]));
    assert_eq!(root.json("stat job:7")["cgroup"], first);
    assert_eq!(root.json("stat job:6_11")["cgroup"], last);
    root.fails("stat job:6_2", "not_found", &["job:6_1, job:6_10", "job:6 names them all"]);
    root.fails("stat job:9_*", "not_found", &["job:9_* is not running here"]);
}

#[test]
fn an_arrays_number_means_all_its_tasks() {
    let root = Root::v2();
    let tasks = array(&root);
    let steps = tasks.each_ref().map(|task| format!("{task}/step_batch"));
    root.steady(&Vec::from_iter(tasks.iter().chain(&steps).map(String::as_str)));
    for command in ["stat", "explain"] {
        assert_eq!(column(&root.rows(&format!("{command} job:6")), "cgroup"), json!(tasks));
    }
    assert_eq!(column(&root.rows("stat job:6.batch"), "cgroup"), json!(steps));
    root.run("stat job:6.batch").success().stdout(contains("job:6_11.batch"));
    // Each target that `ls` prints names its own row alone.
    assert_eq!(listed(&root, &["target"]), json!([["job:6_11"], ["job:7"], ["job:8"]]));

    let elsewhere = Root::v2();
    let job = batch_job(&elsewhere, 7, 1001, "SLURM_ARRAY_JOB_ID=6|SLURM_ARRAY_TASK_ID=1");
    assert_eq!(elsewhere.steady(&[&job]).json("stat job:6")["cgroup"], job);
}

/// A job with the variables of a task of the array 6, in the order that Slurm gives them or that bash leaves.
fn with_array_variables(root: &Root, number: u32, is_appended: bool, arguments: &str, output: &str) -> String {
    let between = if is_appended { "" } else { "SLURM_PRIO_PROCESS=0|" };
    let job = batch_job(root, number, 1001, &format!("SLURM_ARRAY_JOB_ID=6|{between}SLURM_ARRAY_TASK_ID=1"));
    let process = format!("proc/{}", number * 10 + 5);
    root.file(&format!("{process}/cmdline"), arguments.replace('|', "\0")).file(&format!("{process}/fd/0"), "");
    std::os::unix::fs::symlink(format!("/home/ann/6_1/{output}"), root.path(&format!("{process}/fd/1"))).unwrap();
    job
}

const SCRIPT: &str = "/bin/bash|/var/spool/slurmd/job00020/slurm_script";

#[test]
fn a_job_that_a_task_submits_is_not_in_the_array() {
    for (number, is_appended, arguments, output, is_task) in [
        (20, true, SCRIPT, "log", true),
        (20, true, SCRIPT, "slurm-20.out", true),
        (20, false, SCRIPT, "slurm-20.out", false),
        (20, false, SCRIPT, "log", false),
        (20, false, SCRIPT, "after-6.log", false),
        // Tasks of an array that another array's task has submitted.
        (20, false, SCRIPT, "slurm-6_1.out", true),
        (20, false, SCRIPT, "sweep.001.6", true),
        (6, false, SCRIPT, "log", true),
        // The script has ended with `exec`.
        (20, false, "solver", "slurm-20.out", false),
        (20, false, "solver", "log", true),
    ] {
        let (root, copy) = (Root::v2(), Root::new());
        with_array_variables(&root, number, is_appended, arguments, output);
        root.command("capture").arg(copy.path("")).assert().success();
        let expected = if is_task { json!([[6, 1]]) } else { json!([[null, null]]) };
        for host in [root, copy] {
            assert_eq!(
                listed(&host, &["array_job_id", "array_task_id"]),
                expected,
                "{is_appended} {arguments} {output}"
            );
        }
    }

    let root = Root::v2();
    let follower = with_array_variables(&root, 20, false, SCRIPT, "log");
    root.steady(&[&follower]).fails("stat job:6_1", "not_found", &["job:20 will not count as part of job:6"]);
    let task = with_array_variables(&root, 7, true, SCRIPT, "log");
    root.steady(&[&task, &follower]);
    assert_eq!(column(&root.rows("stat job:6 job:6_1"), "cgroup"), json!([task]));
    root.run("stat job:6").success().stderr(contains("job:20 will not count as part of job:6"));
    assert_eq!(root.json("stat job:20")["cgroup"], follower);
}

#[test]
fn a_strangers_array_does_not_pass_for_one_job() {
    let root = Root::v2();
    let jobs = [(7, 10), (8, 20), (6, 30), (9, 40)].map(|(number, pid)| {
        let job = format!("{SCOPE}/job_{number}");
        process(&root, [pid, 1, 1001], "sh", "", &job);
        root.file(&format!("sys/fs/cgroup{job}/cgroup.procs"), format!("{pid}\n"));
        job
    });
    root.steady(&jobs.each_ref().map(String::as_str));
    root.run("stat job:6").success().stderr(contains("they may be among job:7, job:8\n"));
    root.run("stat job:7").success().stderr(contains("array").not());
}

#[test]
fn scripts_that_run_before_a_task_take_nothing_from_its_job() {
    let root = Root::v2();
    let jobs = [(1, 1001, "prolog_task"), (2, 0, "prolog_task"), (3, 1001, "prolog_srun"), (4, 1001, "epilog_slurmd")];
    for (number, uid, context) in jobs {
        let place = format!("SLURM_ARRAY_JOB_ID=9|SLURM_ARRAY_TASK_ID={number}");
        batch_job(&root, number, uid, &format!("SLURM_SCRIPT_CONTEXT={context}|SLURM_JOB_NAME=sweep|{place}"));
    }
    let expected = jobs.map(|(number, uid, _)| json!(["sweep", number, uid]));
    assert_eq!(listed(&root, &["name", "array_task_id", "uid"]), json!(expected));
}

/// What every task of the heterogeneous job 2 has, whose components are the jobs 2, 3 and 4.
const HETEROGENEOUS: &str = "SLURM_JOB_ID=2|SLURM_JOB_NAME=ocean|SLURMD_NODENAME=n1|SLURM_JOB_NODELIST=n[0-2]|\
    SLURM_JOB_ID_HET_GROUP_0=2|SLURM_JOB_NAME_HET_GROUP_0=ocean|SLURM_JOB_NODELIST_HET_GROUP_0=n0|\
    SLURM_JOB_ID_HET_GROUP_1=3|SLURM_JOB_NAME_HET_GROUP_1=air|SLURM_JOB_NODELIST_HET_GROUP_1=n[1-2]|\
    SLURM_JOB_ID_HET_GROUP_2=4|SLURM_JOB_NODELIST_HET_GROUP_2=n2";

#[test]
fn a_heterogeneous_jobs_components_are_named_as_in_squeue() {
    let root = Root::v2();
    let components = [2, 3, 4].map(|number| {
        let job = allocate(&root, number);
        process(&root, [number * 10 + 5, number * 10, 1001], "sh", HETEROGENEOUS, &format!("{job}/step_0"));
        job
    });
    // It was submitted from inside, and has inherited the variables.
    let follower = batch_job(&root, 5, 1001, &HETEROGENEOUS.replace("SLURM_JOB_ID=2|SLURM_JOB_NAME=ocean", "A=1"));
    let expected = json!([["job:2+0", "ocean"], ["job:3", "air"], ["job:4", "ocean"], ["job:5", null]]);
    assert_eq!(listed(&root, &["target", "name"]), expected);
    root.run("ls").success().stdout(contains("2+1  ann   air"));
    root.steady(&[&components[0], &components[1], &components[2], &follower]);
    assert_eq!(column(&root.rows("stat job:2"), "cgroup"), json!(components));
    assert_eq!(column(&root.rows("stat job:2+2 job:3 job:2+0"), "id"), json!(["4", "3", "2"]));
    root.fails("stat job:2+3", "not_found", &["job:2+0, job:2+1, job:2+2", "job:2 names them all"]);

    let copy = Root::new();
    root.command("capture").arg(copy.path("")).assert().success();
    assert_eq!(listed(&copy, &["target", "name"]), expected);
}

#[test]
fn a_heterogeneous_job_has_no_component_of_the_job_that_submitted_it() {
    let root = Root::v2();
    let own = "SLURM_JOB_ID=8|SLURMD_NODENAME=n2|SLURM_JOB_ID_HET_GROUP_0=8|SLURM_JOB_ID_HET_GROUP_1=9|\
        SLURM_JOB_NODELIST_HET_GROUP_0=n0|SLURM_JOB_NODELIST_HET_GROUP_1=n2";
    let inherited =
        "SLURM_JOB_ID_HET_GROUP_2=4|SLURM_JOB_NODELIST_HET_GROUP_2=n2|SLURM_ARRAY_JOB_ID=1|SLURM_ARRAY_TASK_ID=1";
    process(&root, [100, 99, 1001], "sh", &format!("{own}|{inherited}"), &format!("{SCOPE}/sEKNKTV3WPV500/step_0"));
    assert_eq!(listed(&root, &["id", "array_job_id"]), json!([["9", null]]));
}

#[test]
fn under_hidepid_a_sluids_number_comes_from_the_users_own_task() {
    let root = Root::v2();
    let shared_node = HETEROGENEOUS.replace("NODENAME=n1", "NODENAME=n2");
    let jobs = [(100, "SLURM_JOB_ID=7"), (110, HETEROGENEOUS), (120, &shared_node)].map(|(pid, variables)| {
        let job = format!("{SCOPE}/sEKNKTV3WPV{pid}");
        // The cgroups list the step daemon, which /proc hides.
        root.file(&format!("sys/fs/cgroup{job}/step_0/slurm/cgroup.procs"), format!("{}\n", pid - 1));
        root.file(&format!("sys/fs/cgroup{job}/step_0/user/cgroup.procs"), format!("{pid}\n"));
        process(&root, [pid, pid - 1, 1001], "sh", variables, &format!("{job}/step_0/user"));
        job
    });
    root.instance("ann", "db", 200, None).file("proc/199/cgroup", format!("0::{}/step_0/user\n", jobs[0]));
    // Two components have the node n2, so that one's number is unknown.
    let expected = json!([["7", null], ["3", null], ["sEKNKTV3WPV120", null], ["200", "7"]]);
    assert_eq!(listed(&root, &["id", "in_job"]), expected);
    root.steady(&[&jobs[0], &jobs[1], &jobs[2]]);
    assert_eq!(column(&root.rows("stat job:7 job:2+1"), "cgroup"), json!(jobs[..2]));
    assert_eq!(root.rows("stat job:2").len(), 2);
}

#[test]
fn steps_are_counted_apart_from_their_job() {
    let root = Root::v2();
    let [job, ..] = array(&root);
    let [batch, zero, one] = ["batch", "0", "1"].map(|step| format!("{job}/step_{step}"));
    root.cgroup(&zero)
        .file(&format!("sys/fs/cgroup{one}/cgroup.events"), "populated 0\n")
        .steady(&[&job, &batch, &zero]);
    let rows = root.rows("stat job:7.0 job:6_1.batch job:7");
    assert_eq!(column(&rows, "cgroup"), json!([zero, batch, job]));
    assert_eq!(
        [column(&rows, "id"), column(&rows, "name")],
        [json!(["7.0", "7.batch", "7"]), json!(["sweep", "sweep", "sweep"])]
    );
    root.fails("stat job:7.bach", "not_found", &["a step is named by its number, or is batch"]);
    root.run("stat job:7.batch").success().stdout(contains("job:7.batch  ok"));
    root.fails(
        "stat job:7.1",
        "not_found",
        &["job:7.1 is not running here; candidates: job:7.0, job:7.batch, job:7.extern"],
    );
}

#[test]
fn malformed_job_names_are_refused_with_an_example() {
    let root = Root::v2();
    for name in [
        "6_",
        "6_[1-3]",
        "6_+1",
        "6_1_2",
        "6_99999999999",
        "_1",
        "*",
        "3.",
        "3.0.1",
        "3.../x",
        "10+",
        "10+1_2",
        "6_1+2",
        "8[",
        "8[1-3]",
        "8[1]x",
        "8[+1]",
        "8[1].",
        "8[1].a/b",
        "[1]",
    ] {
        root.run(&format!("stat job:{name}")).code(2).stderr(contains("is not a target").and(contains("as in job:")));
    }
}

#[test]
fn a_jobs_owner_comes_from_the_kernel() {
    let root = Root::v2();
    batch_job(&root, 1, 1001, "SLURM_JOB_NAME=a b=c|SLURM_JOB_USER=bob|SLURM_JOB_UID=1002|USER=bob");
    batch_job(&root, 2, 0, "SLURM_JOB_NAME=admin");
    batch_job(&root, 3, 4242, "SLURM_JOB_NAME=stranger");
    // No task yet, but a prolog.
    let waiting = allocate(&root, 4);
    process(&root, [45, 40, 0], "prolog", "SLURM_JOB_ID=4|SLURM_SCRIPT_CONTEXT=prolog_slurmd", &waiting);
    // An older process of another user, as in a rootless container, below one that only calls itself the daemon.
    let nested = batch_job(&root, 5, 1001, "SLURM_JOB_NAME=outer");
    process(&root, [58, 55, 1001], "slurmstepd: [5.0]", "", &nested);
    process(&root, [53, 58, 1002], "sh", "SLURM_JOB_ID=5|SLURM_JOB_NAME=inner", &nested);
    // A task that has cleared its environment, and one that has another job's.
    let bare = allocate(&root, 6);
    process(&root, [65, 60, 1002], "sh", "", &bare);
    process(&root, [66, 60, 1002], "sh", "SLURM_JOB_ID=1|SLURM_JOB_NAME=other", &bare);
    root.cgroup("/user.slice/user-1002.slice/user@1002.service/slurm/uid_1001/job_9");
    assert_eq!(
        listed(&root, &["id", "name", "user", "uid"]),
        json!([
            ["1", "a b=c", "ann", 1001],
            ["2", "admin", "root", 0],
            ["3", "stranger", "4242", 4242],
            ["4", null, null, null],
            ["5", "outer", "ann", 1001],
            ["6", null, "bob", 1002],
            ["9", null, "bob", 1002],
        ])
    );
}

#[test]
fn ls_shows_names_as_text() {
    let root = Root::v2();
    batch_job(&root, 7, 1001, "SLURM_JOB_NAME==1+1\x1b[2J\nx|SLURM_ARRAY_JOB_ID=6|SLURM_ARRAY_TASK_ID=1");
    root.run("ls").success().stdout(
        "TARGET  KIND   CGROUP                                JOB  USER  NAME\n\
         job:7   slurm  /system.slice/slurmstepd.scope/job_7  6_1  ann   =1+1\\u{1b}[2J\\nx\n",
    );
    root.run("ls --format csv").success().stdout(contains(",'=1+1\\u{1b}[2J\\nx,,,,ann,job:7,1001,6,1,\n"));
}

#[test]
fn a_finished_jobs_cgroup_is_not_a_running_job() {
    let root = Root::v2();
    root.cgroup(&format!("{SCOPE}/job_8")).file(&format!("sys/fs/cgroup{SCOPE}/job_7/cgroup.events"), "populated 0\n");
    assert_eq!(listed(&root, &["id"]), json!([["8"]]));
    root.steady(&[&format!("{SCOPE}/job_8")]).fails(
        "stat job:7",
        "not_found",
        &["job:7 is not running here; candidates: job:8"],
    );
}

/// On cgroup v1: job 9 of ann, with an instance in it, and what job 8 has left behind.
fn v1_host() -> Root {
    let root = Root::v2();
    let mount = |name| format!("cgroup /sys/fs/cgroup/{name} cgroup rw,{name} 0 0\n");
    root.file("proc/self/mountinfo", mount("perf_event") + &mount("freezer")).cgroup("/perf_event");
    let step = "/slurm/uid_1001/job_9/step_0";
    process(&root, [90, 1, 1001], "sh|SECRET", "SLURM_JOB_ID=9|SLURM_JOB_NAME=old", "/");
    root.instance("ann", "db", 92, None).file("etc/passwd", "ann:x:1001:1001::/home/ann:\n");
    for pid in 90..=92 {
        root.file(&format!("proc/{pid}/cgroup"), format!("2:freezer:{step}\n1:perf_event:/\n"));
    }
    root.file(&format!("sys/fs/cgroup/freezer{step}/cgroup.procs"), "90\n91\n92\n")
        .file("sys/fs/cgroup/freezer/slurm/uid_1001/job_8/cgroup.procs", "");
    root
}

#[test]
fn on_cgroup_v1_jobs_have_names_too() {
    let expected = json!([["instance://db", "db", "ann", "9"], ["job:9", "old", "ann", null]]);
    assert_eq!(listed(&v1_host(), &["target", "name", "user", "in_job"]), expected);
}

#[test]
fn an_instance_is_tied_to_the_job_that_started_it() {
    let root = Root::v2();
    let [job, ..] = array(&root);
    root.instance("ann", "inside", 200, None).instance("ann", "left", 300, Some("/apptainer/300"));
    root.instance("ann", "unrelated", 400, Some("/apptainer/400"));
    for pid in [199, 200, 299] {
        root.file(&format!("proc/{pid}/cgroup"), format!("0::{job}/step_batch/user/task_0\n"));
    }
    let instances = listed(&root, &["name", "in_job"]);
    let instances: Vec<_> = instances.as_array().unwrap().iter().filter(|it| it[0] != "sweep").collect();
    assert_eq!(json!(instances), json!([["left", "7"], ["unrelated", null], ["inside", "7"]]));
    root.steady(&[&job, "/apptainer/300"]);
    let says_left = contains("instance://left was started in job:7 but has a cgroup outside it");
    root.run("stat job:7").success().stderr(says_left.and(contains("inside").not()));
    for command in ["stat", "explain"] {
        let job = root.json(&format!("{command} job:7"));
        assert_eq!(json!([job["complete"], job["notes"][0]["code"]]), json!([false, "work_elsewhere"]));
    }
    // There the instance has a row of its own.
    assert_eq!(column(&root.rows("stat --all"), "complete"), json!([true, true]));
}

#[test]
fn containers_are_found_by_name() {
    let root = Root::v2();
    allocate(&root, 1);
    let (web, mine, db) =
        (podman(&root, 100, 0, 'a', "web"), podman(&root, 200, 1001, 'b', "web"), podman(&root, 300, 0, 'c', "dd"));
    let cache = docker(&root, "var/lib/docker", 'd', "cache");
    let moved = docker(root.file("etc/docker/daemon.json", r#"{"data-root": "/big"}"#), "big", 'e', "moved");
    // Another user's program of the same name, with a lower process id.
    process(&root, [50, 1, 1002], &format!("conmon|-c|{}|-n|forged", container_id('a')), "", "/session");
    root.steady(&[&web, &mine, &db, &cache, &moved]);
    let rows = root.rows("stat container:root/web container:ann/web container:dd container:cache container:moved");
    assert_eq!(column(&rows, "cgroup"), json!([web, mine, db, cache, moved]));
    assert_eq!(root.json("stat container:ddd")["name"], "cache");
    root.fails("stat container:web", "ambiguous", &["container:root/web", "container:ann/web"]);
    root.fails("stat container:forged", "not_found", &["container:web, container:dd, container:cache"]);
    root.fails("stat container:cach", "not_found", &["take a name from"]);
    root.file(&format!("big/containers/{}/config.v2.json", container_id('e')), "{\"SECRET");
    root.fails("stat container:moved", "not_found", &["only the Docker daemon's user can read its names"]);
}

#[test]
fn a_capture_keeps_names_and_no_environment_or_argument() {
    let v2 = Root::v2();
    let [job, ..] = array(&v2);
    batch_job(&v2, 2, 0, "SLURM_JOB_NAME=admin");
    process(&v2, [45, 40, 1002], "sh", "", &allocate(&v2, 4));
    podman(&v2, 100, 1001, 'a', "web");
    docker(v2.file("etc/docker/daemon.json", r#"{"data-root": "/big", "x": "SECRET"}"#), "big", 'd', "cache");
    v2.instance("ann", "db", 200, None).file("proc/199/cgroup", format!("0::{job}\n"));
    for host in [v2, v1_host()] {
        let copy = Root::new();
        host.command("capture").arg(copy.path("")).assert().success();
        assert_eq!(copy.json("ls")["workloads"], host.json("ls")["workloads"]);
        let search = std::process::Command::new("grep").args(["-rl", "SECRET"]).arg(copy.path("")).output().unwrap();
        assert_eq!((search.status.code(), String::from_utf8(search.stdout).unwrap()), (Some(1), String::new()));
    }
}
