//! A command must not be able to tell that cgperf started it. Each case runs it alone and under each wrapper, and compares.

#[path = "../needs/mod.rs"]
mod needs;
mod probe;
mod terminal;

use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use libtest_mimic::Arguments;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Wrapper {
    Alone,
    Run,
    Repeated,
    Compare,
    Stat,
}
use Wrapper::{Alone, Compare, Repeated, Run, Stat};

impl Wrapper {
    /// A shell's words that start `command` through it. `compare` documents its shell, input and output.
    fn around(self, command: &str, is_compared: bool) -> String {
        let cgperf = needs::program().display().to_string();
        match self {
            Alone if is_compared => format!("sh -c 'exec {command}' < /dev/null > /dev/null"),
            Alone => command.to_owned(),
            Run => format!("{cgperf} run -- {command}"),
            Repeated => format!("{cgperf} run -r 3 -- {command}"),
            Compare => format!("{cgperf} compare -r 1 --run 'exec {command}' --run true"),
            Stat => format!("{cgperf} stat / -e task-clock -- {command}"),
        }
    }
}

/// Its own process group, whose leader becomes `words` after `set_up`.
fn shell(directory: &Path, set_up: &str, words: &str) -> Command {
    let mut shell = Command::new("bash");
    shell.args(["-c", &format!("{set_up} {words}")]).current_dir(directory).env_remove("CGPERF_ROOT").process_group(0);
    shell.env_remove("SLURM_JOB_ID").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    shell
}

fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn starts_with_the_same_state(wrapper: Wrapper) {
    let set_ups = [
        "exec env --default-signal",
        "exec nohup",
        "exec env --ignore-signal=PIPE,INT,QUIT,CHLD,TSTP,40 --block-signal=USR1,TERM,CHLD,50",
        "exec <&- 2>&-; exec",
        "exec >&- 7< /dev/zero 9> /dev/full; exec",
        "umask 027; ulimit -Sn 70 -Sc 1 -Ss 4000 -Sl 32; exec nice -n 3",
    ];
    let readers = [
        ("cp -f /proc/self/status seen", &["SigIgn", "SigBlk", "ShdPnd", "Umask", "Cpus_allowed", "THP_enabled"][..]),
        ("cp -f /proc/self/limits seen", &[""]),
        ("cp -f /proc/self/environ seen", &[""]),
        (r#"find /proc/self/fd -lname "/dev/*" -fprintf seen "%f %l\n" -o -fprintf others "%f\n""#, &[""]),
    ];
    let directory = tempfile::tempdir().unwrap();
    for (set_up, (reader, keys)) in set_ups.into_iter().flat_map(|set_up| readers.map(|reader| (set_up, reader))) {
        let seen = |starter: Wrapper| {
            let words = starter.around(reader, wrapper == Compare);
            shell(directory.path(), set_up, &words).status().unwrap();
            let take = |name| {
                let text = std::fs::read_to_string(directory.path().join(name));
                let _ = std::fs::remove_file(directory.path().join(name));
                text
            };
            let text = take("seen").expect(&words) + &take("others").unwrap_or_default();
            let is_wanted = |line: &&str| keys.iter().any(|key| line.starts_with(key)) && !line.starts_with("_=");
            text.split(['\n', '\0']).filter(is_wanted).map(str::to_owned).collect::<Vec<_>>()
        };
        assert_eq!(seen(wrapper), seen(Alone), "{set_up} {reader}");
    }
}

fn ends_with_the_same_status(wrapper: Wrapper) {
    let directory = tempfile::tempdir().unwrap();
    for ending in [
        "exit 0",
        "exit 7",
        "exit 143",
        "kill -TERM $$",
        "kill -INT $$",
        "kill -PIPE $$",
        "kill -SEGV $$",
        "kill -KILL $$",
        "kill -40 $$",
    ] {
        let status = |starter: Wrapper| {
            let words = starter.around(&format!("bash -c '{ending}'"), false);
            let status = shell(directory.path(), "ulimit -c 0; exec env --default-signal", &words).status().unwrap();
            (status.code(), status.signal())
        };
        assert_eq!(status(wrapper), status(Alone), "{ending}");
    }
}

/// A running probe. It is killed when it is dropped.
struct Probe {
    leader: Child,
    log: PathBuf,
    directory: tempfile::TempDir,
}

impl Probe {
    fn start(starter: Wrapper, set_up: &str, mode: &str) -> Self {
        Self::start_with(set_up, mode, matches!(starter, Repeated | Compare), |command| starter.around(command, false))
    }

    fn start_with(set_up: &str, mode: &str, is_repeated: bool, around: impl Fn(&str) -> String) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let log = directory.path().join("log");
        if !is_repeated {
            std::fs::write(&log, "").unwrap();
        }
        let command = format!("{} --probe {} {mode}", std::env::current_exe().unwrap().display(), log.display());
        let leader = shell(directory.path(), set_up, &around(&command)).stdout(Stdio::piped()).spawn().unwrap();
        let probe = Self { leader, log, directory };
        probe.wait_for_lines(1);
        probe
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.leader.id() as i32)
    }

    fn lines(&self) -> Vec<String> {
        std::fs::read_to_string(&self.log).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    fn wait_for_lines(&self, count: usize) {
        wait_until(&format!("the probe has written {count} lines"), || self.lines().len() >= count);
    }

    /// The leader and its descendants, the oldest first, each with its command line.
    fn processes(&self) -> Vec<(Pid, String)> {
        let read = |pid: Pid, name: &str| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
        let children = read(self.pid(), &format!("task/{}/children", self.pid()));
        let children = children.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()));
        [self.pid()].into_iter().chain(children).map(|pid| (pid, read(pid, "cmdline").replace('\0', " "))).collect()
    }

    fn send_with_kill(&self, options: &str) {
        let sent = Command::new("env").arg("kill").args(options.split(' ')).arg(self.pid().to_string()).status();
        assert!(sent.unwrap().success());
    }

    /// The signals that it got. A second copy of one would have come before the last signal.
    fn finish(&mut self, expected: usize) -> Vec<String> {
        self.wait_for_lines(1 + expected);
        self.send_with_kill(&format!("-s {}", probe::last_signal()));
        self.leader.wait().unwrap();
        self.lines().into_iter().filter(|line| line.starts_with("signal")).collect()
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        if self.leader.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = self.leader.kill().and_then(|()| self.leader.wait());
        }
    }
}

const PLAIN: &str = "exec env --default-signal";

fn gets_each_signal_once(wrapper: Wrapper) {
    fn to_each(processes: impl Iterator<Item = (Pid, String)>) {
        for (pid, _) in processes {
            kill(pid, Signal::SIGUSR2).unwrap();
            std::thread::sleep(Duration::from_millis(2));
        }
    }
    // The probe's mode, how many signals it should get, and how they are sent.
    type Case = (&'static str, usize, fn(&Probe));
    let cases: [Case; 11] = [
        ("counts", 1, |probe| kill(probe.pid(), Signal::SIGTERM).unwrap()),
        ("counts", 1, |probe| killpg(probe.pid(), Signal::SIGINT).unwrap()),
        ("counts", 1, |probe| killpg(probe.pid(), Signal::SIGTSTP).unwrap()),
        ("counts", 1, |probe| to_each(probe.processes().into_iter())),
        ("counts", 1, |probe| to_each(probe.processes().into_iter().rev())),
        // As `pkill -f` picks them.
        ("counts", 1, |probe| to_each(probe.processes().into_iter().filter(|(_, line)| line.contains("--probe")))),
        ("counts", 3, |probe| {
            ["-q 1 -s 40", "-q 2 -s 40", "-q 3 -s 40"].into_iter().for_each(|it| probe.send_with_kill(it))
        }),
        ("counts", 2, |probe| {
            kill(probe.pid(), Signal::SIGSTOP).unwrap();
            killpg(probe.pid(), Signal::SIGUSR1).unwrap();
            std::thread::sleep(Duration::from_millis(300));
            kill(probe.pid(), Signal::SIGCONT).unwrap();
        }),
        ("leaves-its-group", 1, |probe| killpg(probe.pid(), Signal::SIGINT).unwrap()),
        ("leaves-its-group", 1, |probe| to_each(probe.processes().into_iter())),
        ("signals-its-group", 1, |_| {}),
    ];
    for (number, (mode, expected, send)) in cases.into_iter().enumerate() {
        let [alone, wrapped] = [Alone, wrapper].map(|starter| {
            let mut probe = Probe::start(starter, PLAIN, mode);
            send(&probe);
            probe.finish(expected)
        });
        assert_eq!((&wrapped, alone.len()), (&alone, expected), "case {number}");
    }
}

fn stops_and_continues_as_a_job(wrapper: Wrapper) {
    for starter in [Alone, wrapper] {
        for send in [killpg, kill] {
            let mut probe = Probe::start(starter, PLAIN, "stops");
            send(probe.pid(), Signal::SIGTSTP).unwrap();
            let stopped = WaitStatus::Stopped(probe.pid(), Signal::SIGTSTP);
            assert_eq!(waitpid(probe.pid(), Some(WaitPidFlag::WUNTRACED)), Ok(stopped));
            send(probe.pid(), Signal::SIGCONT).unwrap();
            assert_eq!(probe.finish(1), [format!("signal {} with 0", libc::SIGCONT)], "{starter:?}");
        }
    }
}

fn a_signal_to_cgperf_by_name_is_passed_on() {
    let mut probe = Probe::start(Run, PLAIN, "counts");
    let named = probe.processes().into_iter().filter(|(_, line)| line.contains("cgperf run"));
    named.for_each(|(pid, _)| kill(pid, Signal::SIGTERM).unwrap());
    assert_eq!(probe.finish(1).len(), 1);
}

fn an_ignored_hangup_ends_no_series() {
    for (set_up, last_line) in [("exec nohup", "ran again"), (PLAIN, "signal 1 with 0")] {
        let mut probe = Probe::start(Repeated, set_up, "counts");
        killpg(probe.pid(), Signal::SIGHUP).unwrap();
        probe.finish(1);
        assert_eq!(probe.lines().last().unwrap(), last_line);
    }
}

fn a_reader_sees_the_command_close_its_output() {
    let mut probe = Probe::start(Run, PLAIN, "closes-its-output");
    assert_eq!(probe.leader.stdout.as_mut().unwrap().read(&mut [0]).unwrap(), 0);
    probe.finish(0);
}

fn reports(probe: &Probe, name: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(probe.directory.path().join(name)).unwrap();
    text.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn with_reports(set_up: &str, mode: &str) -> Probe {
    let cgperf = needs::program().display().to_string();
    Probe::start_with(set_up, mode, false, |command| {
        format!("{cgperf} run -o saved --format json -- {command} 2> shown")
    })
}

fn a_job_that_is_killed_leaves_its_report() {
    let at_its_limit = format!("export SLURM_JOB_ID=1 SLURM_JOB_END_TIME=$((EPOCHSECONDS + 5)); {PLAIN}");
    let squeue = r#"echo 'echo 2 1; echo 1 $(($(date "+$SLURM_TIME_FORMAT") + 5))' > squeue; chmod +x squeue"#;
    let under_an_older_slurm = format!("{squeue}; export SLURM_JOB_ID=1 PATH=$PWD:$PATH; {PLAIN}");
    for (set_up, signal) in [(PLAIN, Some(Signal::SIGTERM)), (&at_its_limit, None), (&under_an_older_slurm, None)] {
        let mut probe = with_reports(set_up, "cleans-up");
        killpg(probe.pid(), signal).unwrap();
        wait_until("the report so far is shown", || !reports(&probe, "shown").is_empty());
        killpg(probe.pid(), Signal::SIGKILL).unwrap();
        probe.leader.wait().unwrap();
        let [report] = &reports(&probe, "saved")[..] else { panic!("one report should have been saved") };
        assert!(
            report["complete"] == false && report["exit"].is_null() && report["cpu"]["used"].is_number(),
            "{report}"
        );
        assert!(report["notes"].to_string().contains("still_running"), "{report}");
    }
}

fn the_final_report_replaces_the_one_so_far() {
    let mut probe = with_reports(PLAIN, "counts");
    kill(probe.pid(), Signal::SIGTERM).unwrap();
    wait_until("the report so far is saved", || !reports(&probe, "saved").is_empty());
    probe.finish(1);
    let [report] = &reports(&probe, "saved")[..] else { panic!("one report should have been saved") };
    assert!(report["complete"] == true && report["exit"]["code"] == 0, "{report}");
}

fn main() {
    probe::run_if_asked();
    let arguments = Arguments::from_args();
    let mut host = needs::Needs::new(&arguments);
    let mut trials = Vec::new();
    for (name, test) in [
        ("starts_with_the_same_state", starts_with_the_same_state as fn(Wrapper)),
        ("ends_with_the_same_status", ends_with_the_same_status),
        ("gets_each_signal_once", gets_each_signal_once),
        ("stops_and_continues_as_a_job", stops_and_continues_as_a_job),
    ] {
        // The status of `compare` is its own.
        for wrapper in
            [Run, Repeated, Compare, Stat].into_iter().filter(|it| *it != Compare || !name.ends_with("status"))
        {
            let needs: &[&str] = if wrapper == Stat { &["cgroup-perf"] } else { &[] };
            trials.push(host.trial(format!("{wrapper:?}::{name}").to_lowercase(), needs, move || test(wrapper)));
        }
    }
    for (wrapper, needs) in [(Run, &["util-linux"][..]), (Stat, &["util-linux", "cgroup-perf"])] {
        let name = format!("{wrapper:?}::a_group_of_its_own_keeps_the_terminal").to_lowercase();
        trials.push(host.trial(name, needs, move || terminal::a_group_of_its_own_keeps_the_terminal(wrapper)));
    }
    for (name, test) in [
        ("a_signal_to_cgperf_by_name_is_passed_on", a_signal_to_cgperf_by_name_is_passed_on as fn()),
        ("an_ignored_hangup_ends_no_series", an_ignored_hangup_ends_no_series),
        ("a_reader_sees_the_command_close_its_output", a_reader_sees_the_command_close_its_output),
        ("a_job_that_is_killed_leaves_its_report", a_job_that_is_killed_leaves_its_report),
        ("the_final_report_replaces_the_one_so_far", the_final_report_replaces_the_one_so_far),
    ] {
        trials.push(host.trial(format!("run::{name}"), &[], test));
    }
    libtest_mimic::run(&arguments, trials).exit();
}
