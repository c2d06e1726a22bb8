//! Jobs by name, on real cgroups and processes that are laid out as the schedulers do it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::rig::{Cgroup, Process, count, program, run, through};
use crate::scale::Test;
use crate::workload::NOBODY;

pub(crate) const TESTS: [Test; 1] = [(
    "jobs_with_sluids_are_found_by_their_owner_under_hidepid",
    &["root", "cgroup-perf", "mount-namespace", "util-linux"],
    sluids_under_hidepid,
)];

const STRANGER: u32 = NOBODY - 1;

/// Starts `command` in the cgroup with this directory.
fn start_in(dir: &Path, command: &mut Command) -> Process {
    let process = Process(command.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
    fs::write(dir.join("cgroup.procs"), process.0.id().to_string()).unwrap();
    process
}

/// A process that is always busy, and has only these variables.
fn task(uid: u32, variables: &[(&str, &str)]) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "while :; do :; done"]).env_clear().envs(variables.iter().copied()).uid(uid).gid(uid);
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
