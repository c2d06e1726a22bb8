//! Jobs by name, on real cgroups and processes that are laid out as the schedulers do it.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::rig::{Cgroup, Process, cgperf, count, parse_row, program, run, through, wait_until};
use crate::scale::Test;
use crate::workload::NOBODY;

pub(crate) const TESTS: [Test; 3] = [
    (
        "jobs_with_sluids_are_found_by_their_owner_under_hidepid",
        &["root", "cgroup-perf", "mount-namespace", "util-linux"],
        sluids_under_hidepid,
    ),
    ("jobs_of_pbs_are_named_in_perf_events_tree", &["root", "cgroup-perf"], pbs_in_perf_events_tree),
    ("jobs_of_pbs_are_named_on_cgroup_v1", &["root", "cgroup-perf", "limits", "v1-limits"], pbs_on_cgroup_v1),
];

const STRANGER: u32 = NOBODY - 1;

/// Starts `command` in the cgroup with this directory.
fn start_in(dir: &Path, command: &mut Command) -> Process {
    let process = Process(command.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
    fs::write(dir.join("cgroup.procs"), process.0.id().to_string()).unwrap();
    process
}

/// A busy process with only these variables. It pauses, since one that never does can stall an emulated machine.
fn task(uid: u32, variables: &[(&str, &str)]) -> Command {
    let mut command = Command::new("/bin/bash");
    let work = "while :; do for ((i = 0; i < 2000; i++)); do :; done; read -t 0.01; done";
    command.args(["-c", work]).env_clear().envs(variables.iter().copied()).uid(uid).gid(uid);
    command
}

/// A job as Slurm 26.05 lays it out, with root's daemons and the extern step. It ends when it is dropped.
fn slurm_job(scope: &Cgroup, sluid: &str, number: u32, uid: u32) -> (Vec<Process>, Vec<Cgroup>) {
    let (mut processes, mut cgroups) = (Vec::new(), vec![scope.child(sluid)]);
    let variables = [("SLURM_JOB_ID", &*number.to_string()), ("SLURM_JOB_NAME", "solver")];
    let mut keeper = Command::new("sleep");
    keeper.arg("100000000");
    for (name, mut command) in [("extern", keeper), ("batch", task(uid, &variables))] {
        let step = cgroups[0].child(format_args!("step_{name}"));
        let (daemon, user) = (step.child("slurm"), step.child("user"));
        let first_task = user.child("task_0");
        processes.push(start_in(&daemon.dir(), Command::new("cat").arg0(format!("slurmstepd: [{number}.{name}]"))));
        processes.push(start_in(&first_task.dir(), &mut command));
        cgroups.extend([step, daemon, user, first_task]);
    }
    cgroups.reverse();
    (processes, cgroups)
}

fn sluids_under_hidepid() {
    let dir = tempfile::tempdir().unwrap();
    let copy = dir.path().join("cgperf");
    fs::set_permissions(dir.path(), PermissionsExt::from_mode(0o755)).unwrap();
    fs::copy(program(), &copy).unwrap();
    let top = Cgroup::new();
    let scope = top.child("slurmstepd.scope");
    let (own, other) = (std::process::id() + (1 << 24), std::process::id() + (1 << 25));
    let [own_sluid, other_sluid] = [own, other].map(|number| format!("s{number:013}"));
    let _jobs = [slurm_job(&scope, &own_sluid, own, NOBODY), slurm_job(&scope, &other_sluid, other, STRANGER)];

    for level in [0, 1, 2] {
        let as_user = format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups");
        let script = format!("mount -t proc -o hidepid={level} proc /proc && exec {as_user} \"$0\" \"$@\"");
        let launcher = ["unshare", "--mount", "--propagation", "private", "sh", "-c", &script];
        let cgperf = |args: String, code| run(&mut through(&launcher, &copy, &args), code);
        let names = |job: &Value| json!([job["id"], job["name"]]);

        let listing = cgperf("ls".into(), 0).0.remove(0);
        let listed = |sluid: &str| {
            let mut jobs = listing["workloads"].as_array().unwrap().iter();
            let job = jobs.find(|job| job["cgroup"] == format!("{scope}/{sluid}")).unwrap();
            json!([names(job), job["uid"]])
        };
        assert_eq!(listed(&own_sluid), json!([[own.to_string(), "solver"], NOBODY]));
        let stranger =
            if level == 0 { json!([[other.to_string(), null], STRANGER]) } else { json!([[other_sluid, null], null]) };
        assert_eq!(listed(&other_sluid), stranger);

        for (target, id) in [
            (own.to_string(), own.to_string()),
            (own_sluid.clone(), own.to_string()),
            (format!("{own}.batch"), format!("{own}.batch")),
        ] {
            let row = cgperf(format!("stat job:{target} -e task-clock -d 300ms"), 0).0.remove(0);
            assert_eq!(names(&row), json!([id, "solver"]));
            assert!(row["complete"] == true && count(&row, "task-clock") > 0, "hidepid={level}: {row}");
            let report = cgperf(format!("explain job:{target} -d 300ms"), 0).0.remove(0);
            assert_eq!(names(&report), json!([id, "solver"]));
            assert!(
                report["complete"] == true && report["cpu"]["used"].as_f64() > Some(0.0),
                "hidepid={level}: {report}"
            );
        }
        if level > 0 {
            for target in [other.to_string(), other_sluid.clone()] {
                let (_, said) = cgperf(format!("stat job:{target} -e task-clock -d 10ms"), 1);
                assert!(said.contains("mounted with hidepid"), "{said}");
            }
        }
    }
}

/// Cgroups in any trees, which are removed in reverse order.
#[derive(Default)]
struct Made(Vec<PathBuf>);

impl Made {
    fn make(&mut self, dir: PathBuf) -> PathBuf {
        fs::create_dir(&dir).unwrap();
        self.0.push(dir.clone());
        dir
    }
}

impl Drop for Made {
    fn drop(&mut self) {
        self.0.iter().rev().for_each(|dir| _ = fs::remove_dir(dir));
    }
}

fn pbs_in_perf_events_tree() {
    let top = Cgroup::new();
    pbs_subjobs(&[top.dir()], |_| {});
}

/// The hook's default: no cgroup for perf_event.
fn pbs_on_cgroup_v1() {
    let table = fs::read_to_string("/proc/self/mounts").unwrap();
    let is_wanted = |options: &str| options.split(',').any(|name| ["cpu", "cpuacct", "memory"].contains(&name));
    let mounts = table.lines().map(|line| Vec::from_iter(line.split(' ')));
    let trees: BTreeSet<PathBuf> =
        mounts.filter(|fields| fields[2] == "cgroup" && is_wanted(fields[3])).map(|fields| fields[1].into()).collect();
    pbs_subjobs(&Vec::from_iter(trees), |report| {
        let findings = report["findings"].as_array().unwrap();
        let throttled =
            findings.iter().find(|finding| finding["id"] == "throttled").unwrap_or_else(|| panic!("{report}"));
        assert!(throttled["advice"].as_str().unwrap().starts_with("Ask for more CPUs with ncpus="), "{throttled}");
    });
}

/// Stages two subjobs in each of `trees` while `record` and `serve` run, and finds them with every command.
fn pbs_subjobs(trees: &[PathBuf], check_report: fn(&Value)) {
    let reports = tempfile::tempdir().unwrap();
    let mut recorder =
        Process(cgperf("record -e task-clock").arg(reports.path()).stderr(Stdio::piped()).spawn().unwrap());
    let mut messages = BufReader::new(recorder.0.stderr.take().unwrap()).lines();
    assert!(messages.any(|line| line.unwrap().contains("recording to")));
    let mut serve = Command::new(program());
    serve.args(["serve", "--listen", "127.0.0.1:0", "-e", "task-clock", "-I", "100ms"]).env_remove("CGPERF_ROOT");
    let mut exporter = Process(serve.stdout(Stdio::piped()).spawn().unwrap());
    let url = BufReader::new(exporter.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let metrics = || {
        let mut stream = TcpStream::connect(url.trim_start_matches("http://").trim_end_matches("/metrics")).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let mut text = String::new();
        stream.read_to_string(&mut text).map(|_| text).unwrap()
    };

    let array = fastrand::u32(1 << 26..1 << 30);
    let ids = [1, 2].map(|index| format!("{array}[{index}].head-1"));
    let mut made = Made::default();
    let service = |tree: &PathBuf| tree.join(format!("cgperf-test-{}.service", std::process::id()));
    let parents = Vec::from_iter(trees.iter().map(|tree| {
        let service = made.make(service(tree));
        made.make(service.join("jobid"))
    }));
    let processes = ids.each_ref().map(|id| {
        let dirs = Vec::from_iter(parents.iter().map(|parent| made.make(parent.join(id))));
        let process = start_in(&dirs[0], &mut task(NOBODY, &[("PBS_JOBID", id), ("PBS_JOBNAME", "sweep")]));
        for dir in dirs {
            fs::write(dir.join("cgroup.procs"), process.0.id().to_string()).unwrap();
            if dir.join("cpu.cfs_quota_us").exists() {
                fs::write(dir.join("cpu.cfs_quota_us"), "2000").unwrap();
            }
        }
        process
    });

    let names = |job: &Value| json!([job["kind"], job["id"], job["name"]]);
    let names_of = |jobs: &[Value]| Vec::from_iter(jobs.iter().map(names));
    let expected = ids.each_ref().map(|id| json!(["pbs", id, "sweep"]));
    let rows = |args: String| run(&mut cgperf(&args), 0).0;
    let listed = names_of(rows("ls".into())[0]["workloads"].as_array().unwrap());
    assert!(expected.iter().all(|job| listed.contains(job)), "{listed:?}");
    let counted = rows(format!("stat job:{array} -e task-clock -d 500ms"));
    assert_eq!(names_of(&counted), expected);
    assert!(counted.iter().all(|row| count(row, "task-clock") > 0), "{counted:?}");
    let explained = rows(format!("explain job:{} -d 2s", ids[1]));
    assert_eq!(names_of(&explained), expected[1..]);
    assert_eq!(explained[0]["user"], "nobody");
    check_report(&explained[0]);
    for id in &ids {
        let label = format!("workload=\"job:{id}\"");
        let is_its_info = |line: &str| {
            ["cgperf_workload_info", &label, "kind=\"pbs\"", "owner=\"nobody\""].iter().all(|part| line.contains(part))
        };
        wait_until("the exporter names the subjob", || metrics().lines().any(is_its_info));
    }

    drop((processes, made));
    let saved = |target: &str| {
        let output = cgperf("report --from").arg(reports.path()).arg(format!("job:{target}")).output().unwrap();
        let mut runs = Vec::from_iter(String::from_utf8(output.stdout).unwrap().lines().map(parse_row));
        runs.retain(|run| run["life"]["has_ended"] == true);
        runs.sort_by_key(|run| run["id"].to_string());
        names_of(&runs)
    };
    wait_until("both reports are saved", || saved(&array.to_string()).len() == 2);
    assert_eq!(saved(&format!("{array}[]")), expected);
    assert_eq!([saved(&format!("{array}[1]")), saved(&ids[1])], [&expected[..1], &expected[1..]]);
}
