//! `cgperf profile`, on a C program whose shares are known.

#[path = "../needs/mod.rs"]
mod needs;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use libtest_mimic::Arguments;
use serde_json::Value;

const ANYONE: &[&str] = &["cc", "may-count"];
const ROOT: &[&str] = &["cc", "root", "make-cgroups", "cgroup-perf", "mount-namespace", "util-linux", "paranoid-2"];

fn main() {
    let arguments = Arguments::from_args();
    let mut host = needs::Needs::new(&arguments);
    macro_rules! trials {
        ($($needs:ident $test:ident,)*) => { vec![$(host.trial(stringify!($test).to_owned(), $needs, $test)),*] };
    }
    let trials = trials![
        ANYONE shares_stacks_and_lines_are_the_known_ones,
        ANYONE page_faults_add_up_also_in_short_processes,
        ANYONE a_replaced_file_keeps_its_own_names,
        ANYONE a_library_that_is_loaded_late_has_names,
        ANYONE stripped_code_has_offsets_until_it_has_a_debug_file,
        ANYONE a_damaged_file_costs_only_its_own_names,
        ANYONE a_name_in_a_jit_map_stays_text,
        ANYONE it_ends_as_its_command_does_and_replaces_no_other_file,
        ROOT a_cgroup_gets_the_names_of_its_own_mounts,
        ROOT an_ordinary_user_samples_their_own_running_process,
        ROOT root_reads_no_map_that_the_workload_may_not,
    ];
    libtest_mimic::run(&arguments, trials).exit();
}

/// A directory with the program `known`, and `other`, which is the same under other names.
struct Bench(tempfile::TempDir);

impl Bench {
    fn new() -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(&bench.0, fs::Permissions::from_mode(0o777)).unwrap();
        fs::write(bench.0.path().join("known.c"), include_str!("known.c")).unwrap();
        bench.run(&format!("cp '{}' cgperf", needs::program().display()));
        bench.run("build known; build other -Dhot=wrong_hot -Dwarm=wrong_warm");
        bench
    }

    /// Returns the script's standard error.
    fn run(&self, script: &str) -> String {
        let functions = r#"
            build() { cc -O1 -g -fomit-frame-pointer known.c -o "$@" -ldl; }
            profile() { ./cgperf profile -e cpu-clock -F 499 -o out.json -o out.folded "$@"; }
            nobody="setpriv --reuid 54321 --regid 54321 --clear-groups""#;
        let mut bash = Command::new("bash");
        bash.args(["-ec", &format!("{functions}\n{script}")]).current_dir(&self.0).env_remove("CGPERF_ROOT");
        let output = bash.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(output.status.success(), "{script}\n{said}");
        said
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn profile(&self) -> Value {
        serde_json::from_str(&self.read("out.json")).unwrap()
    }

    /// Of the functions whose names start so.
    fn share(&self, start: &str) -> f64 {
        let profile = self.profile();
        let named = |function: &&Value| function["name"].as_str().unwrap().starts_with(start);
        profile["functions"].as_array().unwrap().iter().filter(named).map(|it| it["self"].as_f64().unwrap()).sum()
    }

    fn assert_known_shares(&self) {
        let (hot, warm) = (self.share("hot"), self.share("warm"));
        assert!(hot + warm > 0.8 && (hot / (hot + warm) - 0.75).abs() < 0.08, "{}", self.profile());
        assert!(!self.read("out.folded").contains("wrong"));
    }
}

fn shares_stacks_and_lines_are_the_known_ones() {
    let bench = Bench::new();
    bench.run("profile -- sh -c './known 0.5 & ./known 0.5; wait'");
    bench.assert_known_shares();
    let folded = bench.read("out.folded");
    let stacks: Vec<&str> = folded.lines().filter(|line| line.contains(";hot ")).collect();
    assert!(stacks.len() == 1 && stacks[0].starts_with("known;_start;") && stacks[0].contains(";main;both;hot "));
    let line = 1 + include_str!("known.c").lines().position(|line| line.contains("int hot(")).unwrap();
    assert_eq!(bench.profile()["functions"][0]["lines"][0]["line"], line);
}

fn page_faults_add_up_also_in_short_processes() {
    let bench = Bench::new();
    let job = "for i in $(seq 100); do ./known 0; done; ./known 0 touch 20000";
    bench.run(&format!("./cgperf profile -e page-faults -o out.json -o out.folded -- sh -c '{job}'"));
    bench.run(&format!("./cgperf run -e page-faults -o run.json -- sh -c '{job}'"));
    let counted =
        serde_json::from_str::<Value>(&bench.read("run.json")).unwrap()["counts"]["page-faults"].as_f64().unwrap();
    let sum: f64 =
        bench.read("out.folded").lines().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
    assert!((sum / counted - 1.0).abs() < 0.05, "{sum} of {counted}");
    let (lost, touched) = (bench.profile()["lost"].as_f64().unwrap() * 199.0, bench.share("touch") * sum);
    assert!((19_000.0 - lost..21_000.0).contains(&touched), "{}", bench.profile());
}

fn a_replaced_file_keeps_its_own_names() {
    for build_id in ["sha1", "none"] {
        let bench = Bench::new();
        bench.run(&format!("build known -Wl,--build-id={build_id}; profile -- ./known 1 become other"));
        bench.assert_known_shares();
    }
}

fn a_library_that_is_loaded_late_has_names() {
    let bench = Bench::new();
    bench.run("build late.so -shared -fPIC -Dhot=late; profile -- ./known 0.5 load ./late.so");
    assert!(bench.share("late") > 0.8, "{}", bench.profile());
    assert_eq!(bench.profile()["libraries"][0]["name"], "late.so");
}

fn stripped_code_has_offsets_until_it_has_a_debug_file() {
    let bench = Bench::new();
    bench.run("objcopy --only-keep-debug known known.debug; objcopy -S --add-gnu-debuglink known.debug known");
    bench.run("profile -- ./known 1");
    bench.assert_known_shares();
    bench.run("objcopy --only-keep-debug other known.debug; profile -- ./known 0.5");
    assert!(bench.share("known+0x") > 0.8, "{}", bench.profile());
}

fn a_damaged_file_costs_only_its_own_names() {
    let bench = Bench::new();
    // The offset of its section headers, which the loader does not read.
    bench.run("printf '\\377\\377\\377\\177' | dd of=other bs=1 seek=40 conv=notrunc");
    bench.run("profile -- sh -c './other 0.5; ./known 0.5'");
    assert!(bench.share("hot") > 0.25 && bench.share("other+0x") > 0.35, "{}", bench.profile());
}

fn a_name_in_a_jit_map_stays_text() {
    let bench = Bench::new();
    let said = bench.run(r"profile -o out.html -- ./known 0.5 compile $'=</script><b>;\e[2J'");
    assert!(bench.share("=</script><b>;\x1b[2J") > 0.8, "{}", bench.profile());
    assert!(!said.contains('\x1b') && !bench.read("out.html").contains("<b>;"));
    assert!(bench.read("out.folded").contains(";=</script><b>:"));
}

fn it_ends_as_its_command_does_and_replaces_no_other_file() {
    let bench = Bench::new();
    bench.run("profile -- sh -c 'echo said; exit 7' >output || echo $? >>output");
    assert_eq!(bench.read("output"), "said\n7\n");
    bench.run("echo {} >kept.json; for file in kept.json no/a.html a.svg; do profile -o $file -- touch ran || :; done");
    assert!(bench.read("kept.json") == "{}\n" && !bench.0.path().join("ran").exists());
}

/// Starts `command` in a new cgroup, and profiles that for as long as the command runs.
fn in_a_cgroup(command: &str, profiler: &str) -> String {
    format!(
        r#"cgroup=$(findmnt -nt cgroup2 -o TARGET | head -1)/cgperf-test-$$; mkdir $cgroup; trap 'wait; rmdir $cgroup' EXIT
        mkfifo -m 666 go; (echo $BASHPID >$cgroup/cgroup.procs; exec {command}) &
        exec 3>go; {profiler} --format json profile -e cpu-clock -F 499 -o out.json -o out.folded $cgroup >/dev/null 3>&- &
        until ls -l /proc/$!/fd | grep -q perf_event; do kill -0 $!; sleep 0.05; done; sleep 0.3; exec 3>&-; wait $!"#
    )
}

fn a_cgroup_gets_the_names_of_its_own_mounts() {
    let bench = Bench::new();
    bench.run(&in_a_cgroup("unshare -m sh -c 'mount --bind known other; cat go; exec ./other 1'", "./cgperf"));
    bench.assert_known_shares();
    assert_eq!(bench.profile()["scope"], "user+kernel");
}

fn an_ordinary_user_samples_their_own_running_process() {
    let bench = Bench::new();
    bench.run(&in_a_cgroup("$nobody sh -c 'cat go; ./known 1'", "$nobody ./cgperf"));
    bench.assert_known_shares();
    assert_eq!(bench.profile()["scope"], "user");
}

fn root_reads_no_map_that_the_workload_may_not() {
    for (mode, may_read) in [("600", true), ("000", false)] {
        let bench = Bench::new();
        bench.run(&format!("echo '1000 7fffffffffff secret' >map; chown 54321 map; chmod {mode} map"));
        bench.run("profile -- $nobody ./known 0.5 link-map $PWD/map");
        assert!(bench.share(if may_read { "secret" } else { "[jit]" }) > 0.7, "{}", bench.profile());
    }
}
