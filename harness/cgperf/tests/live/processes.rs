//! Counting through processes, as an ordinary user must. The oracles are known page faults and `cpu.stat`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ChildStdout, Command, Stdio};
use std::time::SystemTime;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;

use crate::rig::{Cgroup, Process, Stream, program, run, through, wait_until};
use crate::scale::Test;
use crate::workload::{FAULTS, FAULTS_PER_THREAD, NOBODY, SLACK};

const NEEDS: &[&str] = &["root", "paranoid-2", "cgroup-perf", "util-linux"];

macro_rules! tests {
    ($($test:ident),* $(,)?) => { &[$((concat!("processes::", stringify!($test)), NEEDS, $test)),*] };
}

pub(crate) const TESTS: &[Test] = tests![
    a_process_is_counted_once_from_joining_to_leaving,
    a_task_that_joins_as_root_is_counted_once_it_is_the_users,
    threads_that_are_born_during_the_attach_are_counted_once,
    an_unseen_joiner_is_marked,
    an_unseen_leaver_is_marked,
    an_execute_only_program_is_marked_and_what_it_starts_is_counted,
    an_instance_is_held_against_its_processes_times,
    an_instance_includes_the_helpers_of_its_image,
    work_outside_a_cgroup_makes_it_incomplete,
    directory_users_are_named_and_a_silent_directory_stops_nothing,
    only_a_stranger_that_runs_is_marked,
    an_orphan_is_counted_once,
    a_loop_of_forks_leaves_rows_complete,
    descriptors_are_closed_as_processes_end,
    hidepid_is_named_with_its_fix,
    run_marks_an_execute_only_program_that_works_in_the_kernel,
];

/// Copies of the programs where any user can reach them.
struct Programs(tempfile::TempDir);

impl Programs {
    fn new() -> Self {
        let programs = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(&programs.0, PermissionsExt::from_mode(0o755)).unwrap();
        let worker = std::env::current_exe().unwrap();
        for (from, name, mode) in
            [(program(), "cgperf", 0o755), (worker, "worker", 0o755), ("/bin/sh".into(), "execute-only", 0o711)]
        {
            fs::copy(from, programs.path(name)).unwrap();
            fs::set_permissions(programs.path(name), PermissionsExt::from_mode(mode)).unwrap();
        }
        programs
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn as_user(&self, mut command: Command) -> Command {
        command.uid(NOBODY).gid(NOBODY).current_dir(&self.0);
        command
    }

    fn cgperf(&self, args: &str) -> Command {
        self.as_user(through(&[], &self.path("cgperf"), args))
    }

    fn shell(&self) -> Servant {
        Servant::start(&mut self.as_user(Command::new("sh")), "; echo")
    }

    /// Runs the steps of `workload`.
    fn worker(&self, user: u32) -> Servant {
        Servant::start(Command::new(self.path("worker")).args(["--job", "obey"]).uid(user).gid(user), "")
    }

    fn stat(&self, target: &str) -> Stat {
        let stat = Stat(Stream::start(&mut self.cgperf(&format!("stat {target} -e task-clock,page-faults -I 100ms"))));
        stat.0.until(|_| true);
        stat
    }
}

/// A process that runs each line that it is sent, and answers when it is done. It is killed with its descendants.
struct Servant {
    process: Process,
    answers: BufReader<ChildStdout>,
    line_end: &'static str,
}

impl Servant {
    fn start(command: &mut Command, line_end: &'static str) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut servant = Self { process: Process(child), answers, line_end };
        servant.run(if line_end.is_empty() { "" } else { ":" });
        servant
    }

    fn send(&mut self, line: &str) {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{line}{}", self.line_end).unwrap();
    }

    fn answer(&mut self) -> String {
        let mut answer = String::new();
        assert!(self.answers.read_line(&mut answer).unwrap() > 0, "it ended without an answer");
        answer.trim().to_owned()
    }

    fn run(&mut self, line: &str) -> String {
        self.send(line);
        self.answer()
    }

    fn move_to(&self, cgroup: &Cgroup) {
        fs::write(cgroup.dir().join("cgroup.procs"), self.process.0.id().to_string()).unwrap();
    }
}

impl Drop for Servant {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.process.0), Signal::KILL);
    }
}

/// A job's cgroup as Slurm would make it, with the user's shell in it.
struct Job {
    shell: Servant,
    cgroup: Cgroup,
    scope: Cgroup,
    outside: Cgroup,
    _top: Cgroup,
    programs: Programs,
}

impl Job {
    fn new() -> Self {
        let (top, programs) = (Cgroup::new(), Programs::new());
        let (scope, outside) = (top.child("slurmstepd.scope"), top.child("outside"));
        let (cgroup, shell) = (scope.child(format!("job_{}", std::process::id())), programs.shell());
        shell.move_to(&cgroup);
        Self { shell, cgroup, scope, outside, _top: top, programs }
    }

    fn target() -> String {
        format!("job:{}", std::process::id())
    }

    fn stat(&self) -> Stat {
        self.programs.stat(&Self::target())
    }
}

struct Stat(Stream);

impl Stat {
    /// The rows since the last call, up to one whose whole interval lies after this call.
    fn rows(&self) -> Rows {
        let now_s = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        let (mut rows, mut later) = (Vec::new(), 0);
        self.0.until(|row| {
            rows.push(row.clone());
            later += usize::from(row["time"].as_f64().unwrap() > now_s);
            later == 2
        });
        Rows(rows)
    }

    /// The rows of work during which cgperf is stopped, so that only the kernel's accounting can tell of it.
    fn unseen(&self, work: impl FnOnce()) -> Rows {
        let pid = Pid::from_child(&self.0.process.0);
        kill_process(pid, Signal::STOP).unwrap();
        wait_until("cgperf stops", || fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T "));
        work();
        kill_process(pid, Signal::CONT).unwrap();
        self.rows()
    }

    fn counters(&self) -> usize {
        self.0.descriptors().iter().filter(|target| target.contains("perf_event")).count()
    }

    fn watches(&self) -> usize {
        let files = fs::read_dir(format!("/proc/{}/fdinfo", self.0.process.0.id())).unwrap();
        files.flat_map(|file| fs::read_to_string(file?.path())).map(|info| info.matches("inotify wd").count()).sum()
    }
}

#[derive(Debug)]
struct Rows(Vec<Value>);

impl Rows {
    fn sum(&self, event: &str) -> u64 {
        self.0.iter().filter_map(|row| row["counts"][event].as_u64()).sum()
    }

    #[track_caller]
    fn assert_complete(&self) {
        let incomplete = Vec::from_iter(self.0.iter().filter(|row| row["complete"] != true).map(Value::to_string));
        assert!(incomplete.is_empty(), "{incomplete:#?}");
    }

    #[track_caller]
    fn assert_faults(&self, expected: u64) {
        self.assert_complete();
        let counted = self.sum("page-faults");
        assert!((expected..expected + SLACK).contains(&counted), "{counted} faults for {expected}");
    }

    /// The messages of the notes with this code. There must be some.
    #[track_caller]
    fn notes(&self, code: &str) -> Vec<&str> {
        let incomplete = self.0.iter().filter(|row| row["complete"] == false);
        let notes = incomplete.flat_map(|row| row["notes"].as_array().unwrap()).filter(|note| note["code"] == code);
        let messages = Vec::from_iter(notes.map(|note| note["message"].as_str().unwrap()));
        assert!(!messages.is_empty(), "no {code} in {self:?}");
        messages
    }

    /// What was counted and what the notes admit to must make up what the kernel charged.
    #[track_caller]
    fn assert_admits(&self, charged_ns: u64) {
        let amount = |message: &&str| message.split(' ').nth(1).unwrap().parse::<u64>().unwrap() * 1_000_000;
        let known_ns = self.sum("task-clock") + self.notes("process_missed").iter().map(amount).sum::<u64>();
        assert!(known_ns > charged_ns * 7 / 10, "{known_ns} of {charged_ns} ns in {self:?}");
    }
}

fn a_process_is_counted_once_from_joining_to_leaving() {
    let job = Job::new();
    let (stat, step) = (job.stat(), job.cgroup.child("step_0"));
    let mut worker = job.programs.worker(NOBODY);
    for (cgroup, expected) in [(&step, FAULTS), (&job.cgroup, FAULTS), (&job.outside, 0), (&step, FAULTS)] {
        worker.move_to(cgroup);
        stat.rows();
        worker.run("faults");
        stat.rows().assert_faults(expected);
    }
}

fn a_task_that_joins_as_root_is_counted_once_it_is_the_users() {
    let job = Job::new();
    let (stat, mut task) = (job.stat(), job.programs.worker(0));
    task.move_to(&job.cgroup);
    stat.rows();
    task.run("nobody");
    stat.rows();
    let before_ns = job.cgroup.cpu_time_ns();
    task.run("faults+burn");
    let rows = stat.rows();
    rows.assert_faults(FAULTS);
    assert!(rows.sum("task-clock") > (job.cgroup.cpu_time_ns() - before_ns) * 95 / 100, "{rows:?}");
}

fn threads_that_are_born_during_the_attach_are_counted_once() {
    let job = Job::new();
    let mut worker = job.programs.worker(NOBODY);
    worker.move_to(&job.cgroup);
    worker.run("breed");
    let stat = job.stat();
    let threads: u64 = worker.run("stop-breeding").parse().unwrap();
    worker.answer();
    stat.rows();
    worker.run("brood-faults");
    stat.rows().assert_faults(threads * FAULTS_PER_THREAD);
}

fn an_unseen_joiner_is_marked() {
    let job = Job::new();
    let (stat, mut worker) = (job.stat(), job.programs.worker(NOBODY));
    let before_ns = job.cgroup.cpu_time_ns();
    let rows = stat.unseen(|| {
        worker.move_to(&job.cgroup);
        worker.run("burn");
        drop(worker);
    });
    rows.assert_admits(job.cgroup.cpu_time_ns() - before_ns);
    stat.rows().assert_complete();
}

fn an_unseen_leaver_is_marked() {
    let mut job = Job::new();
    let stat = job.stat();
    let rows = stat.unseen(|| {
        let child = job.shell.run("sh -c 'echo $$; read go; exec ./worker --job burn'");
        fs::write(job.outside.dir().join("cgroup.procs"), child).unwrap();
        job.shell.run("go");
    });
    rows.notes("process_left");
    stat.rows().assert_complete();
}

/// As setuid Singularity does, it ends by running an ordinary program.
fn an_execute_only_program_is_marked_and_what_it_starts_is_counted() {
    let mut job = Job::new();
    let (stat, before_ns) = (job.stat(), job.cgroup.cpu_time_ns());
    let script = "trap 'exec ./worker --job say+obey' USR1; echo \\$\\$; while :; do :; done";
    let pid: i32 = job.shell.run(&format!("./execute-only -c \"{script}\"")).parse().unwrap();
    wait_until("it has run", || job.cgroup.cpu_time_ns() > before_ns + 300_000_000);
    let mut rows = stat.rows();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::USR1).unwrap();
    job.shell.answer();
    rows.0.extend(stat.rows().0);
    rows.assert_admits(job.cgroup.cpu_time_ns() - before_ns);
    assert!(rows.notes("process_missed").concat().contains(&format!("process {pid} (execute-only)")), "{rows:?}");
    job.shell.line_end = "";
    job.shell.run("faults");
    stat.rows().assert_faults(FAULTS);
}

fn an_instance_is_held_against_its_processes_times() {
    let (programs, name) = (Programs::new(), format!("audit{}", std::process::id()));
    let mut monitor = programs.as_user(Command::new("sh"));
    monitor.arg0(format!("Apptainer instance: nobody [{name}]")).args(["-c", "sh; :"]);
    let mut init = Servant::start(&mut monitor, "; echo");
    let stat = programs.stat(&format!("instance://{name}"));
    init.run("./worker --job faults+burn");
    stat.rows().assert_faults(FAULTS);
    let rows = stat.unseen(|| _ = init.run("./execute-only -c './worker --job burn'"));
    rows.assert_admits(crate::workload::BURN.as_nanos() as u64);
    stat.rows().assert_complete();
}

/// An instance's monitor, with two children that run the lines of the pipes `init` and `helper`.
struct Instance {
    monitor: Servant,
    pid: u32,
    target: String,
}

impl Instance {
    fn start(programs: &Programs) -> Self {
        let name = format!("fuse{}", std::process::id());
        let made =
            Command::new("mkfifo").args(["-m", "666", "init", "helper", "done"]).current_dir(&programs.0).status();
        assert!(made.unwrap().success());
        let mut monitor = programs.as_user(Command::new("bash"));
        let mut monitor = Servant::start(monitor.arg0(format!("Apptainer instance: nobody [{name}]")), "; echo");
        // As in Apptainer, the helper may have the lower id.
        monitor.run("(exec -a squashfuse_ll sh <> helper) & :");
        let pid = monitor.run("(exec -a appinit sh <> init) & printf $!").parse().unwrap();
        let mut instance = Self { monitor, pid, target: format!("instance://{name}") };
        instance.run("init", ":");
        instance
    }

    fn run(&mut self, child: &str, line: &str) {
        self.monitor.run(&format!("echo '{line}; echo > done' > {child}; read -r < done"));
    }
}

fn an_instance_includes_the_helpers_of_its_image() {
    let programs = Programs::new();
    let mut instance = Instance::start(&programs);
    let stat = programs.stat(&instance.target);
    instance.run("init", "./worker --job faults+burn");
    instance.run("helper", "./worker --job faults+burn");
    let rows = stat.rows();
    rows.assert_complete();
    assert!((2 * FAULTS..2 * (FAULTS + SLACK)).contains(&rows.sum("page-faults")), "{rows:?}");
}

fn work_outside_a_cgroup_makes_it_incomplete() {
    let job = Job::new();
    let job_stat = job.stat();
    // The instance starts after counting did. Its monitor and its helper stay in the job.
    let mut instance = Instance::start(&job.programs);
    instance.monitor.move_to(&job.cgroup);
    let cgroup = job.outside.child(format!("apptainer-{}.scope", instance.pid));
    fs::write(cgroup.dir().join("cgroup.procs"), instance.pid.to_string()).unwrap();
    let instance_stat = job.programs.stat(&instance.target);
    instance.run("init", "./worker --job burn");
    let row = job_stat.0.until(|row| row["notes"][0]["code"] == "work_elsewhere");
    assert_eq!((&row["status"], &row["complete"]), (&"partial".into(), &false.into()));
    assert!(row["notes"][0]["message"].as_str().unwrap().contains(&instance.target), "{row}");
    instance_stat.rows().assert_complete();
    job_stat.rows();
    job_stat.rows().assert_complete();

    instance.run("helper", "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done");
    instance_stat.rows().notes("work_elsewhere");
    instance_stat.rows().assert_complete();
    drop(instance);
}

fn directory_users_are_named_and_a_silent_directory_stops_nothing() {
    let (job, log) = (Job::new(), "getent.log");
    let scope = job.scope.child("others.slurmstepd.scope");
    let strangers = [54321, 54322].map(|uid| {
        let (worker, cgroup) = (job.programs.worker(uid), scope.child(format!("job_{uid}")));
        worker.move_to(&cgroup);
        (worker, cgroup)
    });
    let script = format!("#!/bin/sh\necho $2 >> {log}\n[ $2 = 54321 ] || exec sleep 1000\necho carol:x:$2:1::/:\n");
    fs::write(job.programs.path("getent"), script).unwrap();
    fs::set_permissions(job.programs.path("getent"), PermissionsExt::from_mode(0o755)).unwrap();
    let cgperf = |args| {
        let mut command = crate::rig::cgperf(args);
        command.env("PATH", job.programs.0.path()).current_dir(&job.programs.0);
        command
    };
    let (listed, _) = run(&mut cgperf("ls"), 0);
    let user_of =
        |id: &str| &listed[0]["workloads"].as_array().unwrap().iter().find(|it| it["id"] == id).unwrap()["user"];
    assert_eq!([user_of("54321"), user_of("54322")], ["carol", "54322"]);

    fs::remove_file(job.programs.path(log)).unwrap();
    let stream = Stream::start(&mut cgperf("stat --all -e task-clock -I 20ms"));
    (0..20).for_each(|_| _ = stream.until(|row| row["id"] == "54322"));
    wait_until("both are looked up", || fs::read_to_string(job.programs.path(log)).is_ok_and(|it| it.len() > 6));
    assert_eq!(fs::read_to_string(job.programs.path(log)).unwrap().matches("54322").count(), 1);
    drop(strangers);
}

fn only_a_stranger_that_runs_is_marked() {
    let mut job = Job::new();
    let mut stranger = job.programs.worker(0);
    stranger.move_to(&job.cgroup);
    let stat = job.stat();
    job.shell.run("./worker --job faults+burn");
    stat.rows().assert_faults(FAULTS);
    let before_ns = job.cgroup.cpu_time_ns();
    stranger.run("burn");
    stat.rows().assert_admits(job.cgroup.cpu_time_ns() - before_ns);
    stat.rows().assert_complete();
}

fn an_orphan_is_counted_once() {
    let mut job = Job::new();
    let stat = job.stat();
    // The orphan takes over the shell's input.
    job.shell.run("exec 3<&0; (sh <&3 &); echo; exec sleep 1000");
    stat.rows().assert_complete();
    job.shell.run("./worker --job faults+burn");
    stat.rows().assert_faults(FAULTS);
}

fn a_loop_of_forks_leaves_rows_complete() {
    let mut job = Job::new();
    job.shell.run("while :; do (:); done & :");
    // The more members a group has, the longer a child's copy is partial.
    let events = "{task-clock,page-faults,minor-faults,major-faults,alignment-faults,emulation-faults}";
    let stat = Stream::start(&mut job.programs.cgperf(&format!("stat {} -e {events} -I 10ms", Job::target())));
    let rows = Rows(Vec::from_iter((0..200).map(|_| stat.until(|_| true))));
    assert!(!format!("{rows:?}").contains("read_failed"), "{rows:?}");
    drop(stat);
    // Now and then a child ends while its group is being opened.
    for _ in 0..(60.0 / crate::rig::slowness()) as u32 {
        Stream::start(&mut job.programs.cgperf(&format!("stat {} -e {events} -d 1ms", Job::target()))).finish();
    }
    let stat = Stream::start(&mut job.programs.cgperf(&format!("stat {} -e {events} -d 1s", Job::target())));
    let rows = Rows(stat.finish());
    rows.assert_complete();
    assert!(rows.sum("page-faults") > 0);
}

fn descriptors_are_closed_as_processes_end() {
    let job = Job::new();
    let stat = job.stat();
    let at_rest = (stat.counters(), stat.watches());
    for number in 0..5 {
        let step = job.cgroup.child(format!("step_{number}"));
        let tasks = [0; 4].map(|user| job.programs.worker(user)).map(|mut task| {
            task.move_to(&step);
            task.run("nobody");
            task
        });
        wait_until("each task is counted", || stat.counters() == at_rest.0 * (1 + tasks.len()));
    }
    wait_until("the tasks' counters and watches are closed", || (stat.counters(), stat.watches()) == at_rest);
}

fn hidepid_is_named_with_its_fix() {
    let job = Job::new();
    let stat = |level: u32, user: u32, target: &str, code| {
        let as_user = format!("setpriv --reuid {user} --regid {user} --clear-groups");
        let script = format!("mount -t proc -o hidepid={level} proc /proc && exec {as_user} \"$0\" \"$@\"");
        let launcher = ["unshare", "--mount", "--propagation", "private", "sh", "-c", &script];
        run(
            &mut through(&launcher, &job.programs.path("cgperf"), &format!("stat {target} -e task-clock -d 10ms")),
            code,
        )
    };
    let shell = format!("pid:{}", job.shell.process.0.id());
    for (level, target) in [(1, &*Job::target()), (2, &Job::target()), (1, &shell), (2, &shell), (2, "instance://web")]
    {
        let (_, said) = stat(level, NOBODY - 1, target, 1);
        assert!(said.contains("mounted with hidepid") && said.contains("or as root"), "{said}");
    }
    assert_eq!(stat(2, NOBODY, &Job::target(), 0).0[0]["complete"], true);
}

fn run_marks_an_execute_only_program_that_works_in_the_kernel() {
    let programs = Programs::new();
    let dd = "dd if=/dev/zero of=/dev/null bs=1M count=5000 status=none";
    for (shell, is_complete) in [("sh", true), ("./execute-only", false)] {
        let (_, said) = run(programs.cgperf("run -e page-faults --").args([shell, "-c", dd]), 0);
        let report: Value = serde_json::from_str(said.lines().last().unwrap()).unwrap();
        assert_eq!(report["complete"], is_complete, "{report}");
        assert_eq!(report["notes"].to_string().contains("process_missed"), !is_complete, "{report}");
    }
}
