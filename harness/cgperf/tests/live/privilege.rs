//! Ordinary users, namespaces and seccomp.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::rig::{Cgroup, Process, Stream, cgperf, count, program, run, through, wait_until};
use crate::scale::Test;
use crate::workload::{self, NOBODY};

const AS_USER: &[&str] = &["root", "paranoid-2"];

pub(crate) const TESTS: [Test; 7] = [
    (
        "a_refusal_gives_the_cause_the_fix_and_cpu_use",
        &["root", "paranoid-2", "cgroup-perf"],
        a_refusal_gives_the_cause_the_fix_and_cpu_use,
    ),
    ("a_user_counts_their_job_through_its_processes", AS_USER, a_user_counts_their_job_through_its_processes),
    (
        "an_instance_without_a_cgroup_is_followed_until_it_ends",
        &[],
        an_instance_without_a_cgroup_is_followed_until_it_ends,
    ),
    ("doctor_sees_a_user_namespace", &["util-linux", "paranoid-2"], doctor_sees_a_user_namespace),
    ("doctor_sees_seccomp", &[], doctor_sees_seccomp),
    (
        "paths_are_the_hosts_inside_a_cgroup_namespace",
        &["root", "util-linux"],
        paths_are_the_hosts_inside_a_cgroup_namespace,
    ),
    ("a_host_mounted_elsewhere_is_counted_live", &["root", "util-linux"], a_host_mounted_elsewhere_is_counted_live),
];

/// A copy of cgperf that any user can reach, and a way to run it as one.
fn as_nobody() -> impl Fn(&str) -> Command {
    let dir = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&dir, PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::copy(program(), dir.path().join("cgperf")).unwrap();
    move |args| {
        let mut command = through(&[], &dir.path().join("cgperf"), args);
        command.uid(NOBODY).gid(NOBODY);
        command
    }
}

/// Makes one system call fail with EPERM, as a container's seccomp profile does.
#[allow(unsafe_code)]
pub(crate) fn forbid(command: &mut Command, call: libc::c_long) {
    let instruction =
        |code: u32, skip_if_false, k| libc::sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let install = move || {
        rustix::thread::set_no_new_privs(true)?;
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SAFETY: `program` points to `len` instructions, which outlive the call.
        match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    };
    // SAFETY: `install` makes two system calls and does not allocate.
    unsafe { command.pre_exec(install) };
}

fn a_refusal_gives_the_cause_the_fix_and_cpu_use() {
    let (cgroup, nobody) = (Cgroup::new(), as_nobody());
    let (error, said) = run(&mut nobody(&format!("stat {cgroup} -d 1ms")), 1);
    assert_eq!(error[0]["error"]["kind"], "denied");
    for text in ["perf_event_paranoid is 2", "setcap cap_perfmon=ep", "cpu.stat of", "0.00 CPUs busy"] {
        assert!(said.contains(text), "{said}");
    }
    let report = &run(&mut nobody("doctor"), 1).0[0];
    assert_eq!((&report["cause"], &report["can_count_own_processes"]), (&"paranoid_level".into(), &true.into()));
}

fn a_user_counts_their_job_through_its_processes() {
    let (top, nobody) = (Cgroup::new(), as_nobody());
    let scope = top.child("slurmstepd.scope");
    let number = std::process::id();
    let job = scope.child(format!("job_{number}"));
    let start = |steps| {
        let process = job.start(steps);
        let status = || std::fs::read_to_string(format!("/proc/{}/status", process.0.id())).unwrap();
        wait_until("the job has dropped root", || status().contains(&format!("Uid:\t{NOBODY}")));
        process
    };
    let _ticker = start("nobody+tick");
    let stat = Stream::start(&mut nobody(&format!("stat job:{number} -e task-clock,context-switches -I 200ms")));
    let row = stat.until(|row| row["status"] != "idle");
    assert_eq!([&row["status"], &row["source"], &row["scope"], &row["kind"]], ["ok", "process", "user", "slurm"]);
    assert!(count(&row, "task-clock") > 0 && row["counts"]["context-switches"].is_null(), "{row}");
}

/// A stand-in with a monitor's title; the book's walkthrough counts a real instance.
fn an_instance_without_a_cgroup_is_followed_until_it_ends() {
    let name = format!("test{}", std::process::id());
    let monitor = Process(
        workload::command(None, "fork+fork+tick").arg0(format!("Apptainer instance: nobody [{name}]")).spawn().unwrap(),
    );
    let listed = || {
        run(&mut cgperf("ls"), 0).0[0]["workloads"]
            .as_array()
            .unwrap()
            .iter()
            .find(|workload| workload["name"] == name.as_str())
            .cloned()
    };
    wait_until("the instance is listed", || listed().is_some());
    assert!(listed().unwrap()["cgroup"].is_null());
    let stat = Stream::start(&mut cgperf(&format!("stat instance://{name} -e task-clock -I 100ms")));
    let row = stat.until(|row| row["counts"]["task-clock"].as_u64() > Some(0));
    assert!(row["source"] == "process" && row["cgroup"].is_null(), "{row}");
    drop(monitor);
    assert_eq!(stat.finish().last().unwrap()["status"], "gone");
}

fn doctor_sees_a_user_namespace() {
    assert_eq!(run(&mut through(&["unshare", "-Ur"], &program(), "doctor"), 1).0[0]["cause"], "user_namespace");
}

fn doctor_sees_seccomp() {
    let mut doctor = cgperf("doctor");
    forbid(&mut doctor, libc::SYS_perf_event_open);
    assert_eq!(run(&mut doctor, 1).0[0]["cause"], "seccomp");
}

fn paths_are_the_hosts_inside_a_cgroup_namespace() {
    let top = Cgroup::new();
    let (ours, theirs) = (top.child("ours"), top.child("theirs"));
    let sleeper = theirs.start("sleep");
    let enter = format!("echo $$ > {}/cgroup.procs && exec unshare -C \"$0\" \"$@\"", ours.dir().display());
    let (rows, _) =
        run(&mut through(&["sh", "-c", &enter], &program(), &format!("stat pid:{} -e cs -d 1ms", sleeper.0.id())), 0);
    assert!(theirs.owns(&rows[0]), "{}", rows[0]);
}

/// As a DaemonSet sees its node.
fn a_host_mounted_elsewhere_is_counted_live() {
    let (cgroup, root) = (Cgroup::new(), tempfile::tempdir().unwrap());
    let _ticker = cgroup.start("tick");
    let root = root.path().display();
    let mount = format!("mkdir {root}/sys && mount -o rbind /sys {root}/sys && exec \"$0\" \"$@\"");
    let args = format!("--root {root} stat {cgroup} -e task-clock -d 300ms");
    let (rows, _) = run(&mut through(&["unshare", "-m", "sh", "-c", &mount], &program(), &args), 0);
    assert_eq!([&rows[0]["source"], &rows[0]["status"]], ["perf", "ok"]);
}
