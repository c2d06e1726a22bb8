//! The exporter, on cgroups of the test's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Signal;

use crate::rig::{Exporter, cgperf, run};
use crate::{Test, tests};

pub(crate) const TESTS: &[Test] =
    tests!(["cgroup-perf"]: series_follow_cgroups_and_a_release_closes_every_counter, the_lack_of_a_pmu_is_a_metric);

/// A cgroup below this process's own on v2, which is removed with its children.
pub(crate) struct Parent {
    pub dir: PathBuf,
    pub cgroup: String,
}

impl Parent {
    pub(crate) fn new() -> Option<Self> {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let (mounts, own) =
            (fs::read_to_string("/proc/self/mounts").ok()?, fs::read_to_string("/proc/self/cgroup").ok()?);
        let mount = mounts.lines().find(|line| line.contains(" cgroup2 "))?.split(' ').nth(1)?;
        let own = own.lines().find_map(|line| line.strip_prefix("0::/"))?;
        let name = format!("cgperf-serve-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let dir = Path::new(mount).join(own).join(&name);
        let cgroup = Path::new("/").join(own).join(name).display().to_string();
        fs::create_dir(&dir).ok().map(|()| Self { dir, cgroup })
    }

    fn serve(&self, args: &str) -> Exporter {
        Exporter::start(Path::new("/"), &format!("--under {} -I 50ms {args}", self.dir.display()))
    }

    pub(crate) fn work_in(&self, child: &str) {
        let script = r#"echo $$ >"$0/cgroup.procs"; i=0; while [ $i -lt 5000 ]; do i=$((i + 1)); done"#;
        run(Command::new("sh").args(["-c", script]).arg(self.dir.join(child)), "", 0);
    }
}

impl Drop for Parent {
    fn drop(&mut self) {
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            let _ = fs::remove_dir(entry.path());
        }
        let _ = fs::remove_dir(&self.dir);
    }
}

fn series_follow_cgroups_and_a_release_closes_every_counter() {
    // A name with both of the characters that a label must escape.
    let (name, label) = (r#"a"\x2d"#, r#"/a\"\\x2d""#);
    let parent = Parent::new().unwrap();
    let exporter = parent.serve("-e task-clock");
    let counters = || exporter.daemon.descriptors().into_iter().filter(|link| link.contains("perf_event")).count();
    let await_count = |wanted: &dyn Fn(Option<f64>) -> bool| {
        exporter.scrape_until("a count", |scrape| wanted(scrape.count(label, "task-clock"))).count(label, "task-clock")
    };
    fs::create_dir(parent.dir.join(name)).unwrap();
    assert_eq!(await_count(&|count| count.is_some()), Some(0.0));
    parent.work_in(name);
    let before = await_count(&|count| count > Some(0.0));
    assert_ne!(counters(), 0);

    exporter.daemon.signal(Signal::USR1);
    exporter.scrape_until("the release", |scrape| scrape.get("cgperf_released", &[]) == Some(1.0));
    assert_eq!(counters(), 0);
    exporter.daemon.signal(Signal::USR2);
    let resumed = await_count(&|count| count.is_some());
    assert!(resumed >= before);
    parent.work_in(name);
    await_count(&|count| count > resumed);

    fs::remove_dir(parent.dir.join(name)).unwrap();
    exporter.scrape_until("the series to go", |scrape| !scrape.0.contains(label));
}

fn the_lack_of_a_pmu_is_a_metric() {
    let parent = Parent::new().unwrap();
    fs::create_dir(parent.dir.join("idle")).unwrap();
    let stat = cgperf(Path::new("/"), "stat -e cycles -d 1ms").arg(&parent.dir).output().unwrap();
    let has_pmu = stat.status.success();
    let scrape = parent.serve("").scrape_until("a count", |scrape| scrape.0.contains("cgperf_events_total"));
    assert_eq!(scrape.get("cgperf_capture", &[]), Some(0.0));
    assert_eq!(scrape.get("cgperf_pmu_available", &[]), Some(has_pmu.into()));
    assert_eq!(scrape.get("cgperf_cpi_available", &[]), Some(has_pmu.into()));
    assert_eq!(scrape.count("/idle", "cycles"), has_pmu.then_some(0.0));
    assert_eq!(scrape.count("/idle", "task-clock"), (!has_pmu).then_some(0.0));
}
