//! Opening counters: descriptors, memory, the choice of backend, and events from sysfs.

use std::collections::HashSet;

use crate::rig::{Cgroup, Stream, cgperf, count, online_cpus, program, run, slowness, through};
use crate::workload::{self, FAULTS, SLACK};

pub(crate) type Test = (&'static str, &'static [&'static str], fn());

pub(crate) const TESTS: [Test; 6] = [
    ("a_missing_software_event_is_not_blamed_on_the_pmu", &[], a_missing_software_event_is_not_blamed_on_the_pmu),
    ("the_soft_limit_is_raised_and_the_hard_one_explained", &[], the_soft_limit_is_raised_and_the_hard_one_explained),
    ("bpf_descriptors_do_not_grow_with_cgroups", &["bpf"], bpf_descriptors_do_not_grow_with_cgroups),
    ("auto_moves_to_bpf_as_cgroups_multiply", &["bpf"], auto_moves_to_bpf_as_cgroups_multiply),
    ("auto_falls_back_and_says_why", &["root", "util-linux"], auto_falls_back_and_says_why),
    ("sysfs_events_count", &["msr"], sysfs_events_count),
];

fn children(top: &Cgroup, names: std::ops::Range<usize>) -> Vec<Cgroup> {
    names.map(|name| top.child(name)).collect()
}

/// Waits until each of `cgroups` has had a row with `status`.
fn see_all(stat: &Stream, cgroups: impl IntoIterator<Item = String>, status: &str) {
    let mut unseen: HashSet<String> = cgroups.into_iter().collect();
    stat.until(|row| row["status"] == status && unseen.remove(row["cgroup"].as_str().unwrap()) && unseen.is_empty());
}

fn names(cgroups: &[Cgroup]) -> Vec<String> {
    cgroups.iter().map(Cgroup::to_string).collect()
}

/// 10,000 creations and removals, or fewer by `PROOF_TIMEOUT_SCALE` squared on an emulated machine.
pub(crate) fn churn_leaves_nothing_behind(backend: &'static str) {
    const BATCH: usize = 200;
    let batches = ((10_000 / BATCH) as f64 / slowness().powi(2)).ceil() as usize;
    let top = Cgroup::new();
    let keeper = top.child("keeper");
    let stat = Stream::start(&mut cgperf(&format!("stat --under {top} -e task-clock -I 30ms --backend {backend}")));
    let churn = |batch: usize| {
        let cgroups = children(&top, batch * BATCH..(batch + 1) * BATCH);
        let names = names(&cgroups);
        see_all(&stat, names.clone(), "idle");
        drop(cgroups);
        see_all(&stat, names, "gone");
        stat.until(|row| keeper.owns(row));
    };
    stat.until(|row| keeper.owns(row));
    let descriptors = stat.descriptors().len();
    // The first batch sets how much the allocator keeps at hand.
    churn(0);
    let memory_kb = stat.status("RssAnon");
    (1..=batches).for_each(churn);
    assert_eq!(stat.descriptors().len(), descriptors);
    assert!(stat.status("RssAnon") <= memory_kb + 400, "{memory_kb} kB became {} kB", stat.status("RssAnon"));
    assert_eq!(stat.status("Threads"), 1);
}

fn the_soft_limit_is_raised_and_the_hard_one_explained() {
    let top = Cgroup::new();
    let _cgroups = children(&top, 0..40);
    let args = format!("stat --under {top} -e task-clock,cs,faults -d 1ms --backend perf");
    let limited = |flag: &str, limit: usize| {
        through(&["sh", "-c", &format!("ulimit {flag} {limit} && exec \"$0\" \"$@\"")], &program(), &args)
    };
    let cpus = online_cpus();
    // One for each cgroup, event and CPU. On any number of CPUs, that is enough to start but not to count.
    let counters = 40 * 3 * cpus;
    assert_eq!(run(&mut limited("-Sn", counters), 0).0.len(), 40);

    let (error, said) = run(&mut limited("-n", counters), 1);
    assert_eq!(error[0]["error"]["kind"], "limit");
    let advised = said.split_once("`ulimit -n ").and_then(|(_, rest)| rest.split_once('`')?.0.parse().ok());
    let advised: usize = advised.unwrap_or_else(|| panic!("no limit is advised: {said}"));
    assert!(said.contains(&format!("needs {advised} descriptors")), "{said}");
    // The advice is enough, and not much more than enough.
    assert_eq!(run(&mut limited("-n", advised), 0).0.len(), 40);
    assert!(advised <= counters + 4 * cpus + 128, "{said}");
}

fn bpf_descriptors_do_not_grow_with_cgroups() {
    let top = Cgroup::new();
    let first = top.child("first");
    let stat = Stream::start(&mut cgperf(&format!("stat --under {top} -e page-faults -I 200ms --backend bpf")));
    stat.until(|row| first.owns(row));
    let descriptors = stat.descriptors().len();
    let more = children(&top, 0..400);
    see_all(&stat, names(&more), "idle");
    assert_eq!(stat.descriptors().len(), descriptors);
    assert_counts_faults(&stat, &first, "bpf");
}

fn assert_counts_faults(stat: &Stream, cgroup: &Cgroup, source: &str) {
    workload::command(Some(cgroup), "faults").status().unwrap();
    let mut faults = 0;
    let last = stat.until(|row| {
        faults += if cgroup.owns(row) { row["counts"]["page-faults"].as_u64().unwrap_or(0) } else { 0 };
        faults >= FAULTS
    });
    assert!(faults < FAULTS + SLACK, "{faults}");
    assert_eq!(last["source"], source);
}

fn auto_moves_to_bpf_as_cgroups_multiply() {
    let top = Cgroup::new();
    let first = top.child("first");
    let stat = Stream::start(&mut cgperf(&format!("stat --under {top} -e page-faults -I 200ms")));
    assert_eq!(stat.until(|row| first.owns(row))["source"], "perf");
    let _more = children(&top, 0..260);
    stat.until(|row| first.owns(row) && row["source"] == "bpf");
    assert_counts_faults(&stat, &first, "bpf");
}

/// Without CAP_BPF and CAP_SYS_ADMIN where that is enough to count; on cgroup v1, BPF is refused anyway.
fn auto_falls_back_and_says_why() {
    let top = Cgroup::new();
    let _cgroups = children(&top, 0..260);
    let without_bpf = ["setpriv", "--bounding-set=-bpf,-sys_admin"];
    let needs_admin = !through(&without_bpf, &program(), "doctor").output().unwrap().status.success();
    let stat = |backend: &str| {
        let mut command = through(
            if needs_admin { &[] } else { &without_bpf },
            &program(),
            &format!("stat --under {top} -e cs -d 1ms --backend {backend}"),
        );
        crate::privilege::forbid(&mut command, if needs_admin { libc::SYS_bpf } else { libc::SYS_acct });
        command
    };
    let (rows, said) = run(&mut stat("auto"), 0);
    assert!(rows.len() == 260 && rows[0]["source"] == "perf");
    assert!(said.contains("BPF cannot be used") && said.contains("counting with perf_event instead"), "{said}");
    assert!(run(&mut stat("bpf"), 1).1.contains("use --backend perf"));
}

fn sysfs_events_count() {
    let cgroup = Cgroup::new();
    let _spinner = cgroup.start("spin");
    let (rows, _) = run(&mut cgperf(&format!("stat {cgroup} -e {{task-clock,msr/tsc/,msr/event=0/,tsc}} -d 300ms")), 0);
    let gigahertz = |event| count(&rows[0], event) as f64 / count(&rows[0], "task-clock") as f64;
    assert!(
        ["msr/tsc/", "msr/event=0/", "tsc"].iter().all(|event| (0.3..10.0).contains(&gigahertz(event))),
        "{}",
        rows[0]
    );
}

fn a_missing_software_event_is_not_blamed_on_the_pmu() {
    let cgroup = Cgroup::new();
    let (_, said) = run(&mut cgperf(&format!("stat {cgroup} -e software/config=999/ -d 1ms")), 1);
    assert!(said.contains("does not offer it"), "{said}");
}
