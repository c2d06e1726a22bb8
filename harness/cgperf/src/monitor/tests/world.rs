//! A scripted world for the loop: folders for cgroups, and a clock, notices and counters that do as they are told.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::counter::scripted::Script;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Events, Scope};
use crate::host::cgroup::CgroupPath;
use crate::host::notify::{Notice, Notifier};
use crate::host::{Host, testing};
use crate::measure::{Layout, Row, Source, TIMES};
use crate::monitor::backend::{Opened, Opener, Reason};
use crate::monitor::clock::Clock;
use crate::monitor::engine::{Ending, Engine, Parts};
use crate::monitor::follower::Follower;
use crate::monitor::live::{Plan, plan};
use crate::workload::selection::Selection;

#[derive(Default)]
pub(super) struct State {
    now: Duration,
    notices: Vec<Notice>,
    /// Whether notices are dropped, as when inotify's queue is full.
    pub is_deaf: bool,
    pub fails_to_open: bool,
    /// The number of cgroups from which other counters take over.
    pub upgrades_at: Option<usize>,
}

#[derive(Clone)]
pub(super) struct World {
    pub host: Host,
    pub script: Script,
    events: Events,
    dir: Arc<tempfile::TempDir>,
    state: Arc<Mutex<State>>,
    /// Stands in for the descriptor of notices, which no test waits on.
    file: Arc<File>,
}

impl World {
    /// With two CPUs that count every group.
    pub(super) fn new(events: &str) -> Self {
        let (dir, host) =
            testing::host(&[("proc/self/mountinfo", "1 0 0:1 / /cg rw - cgroup2 none rw"), ("cg/cpu.stat", "")]);
        let file = Arc::new(File::open(dir.path()).unwrap());
        let (events, state) = (events.parse().unwrap(), Arc::default());
        let world = Self { host, script: Script::default(), events, dir: Arc::new(dir), state, file };
        world.set_counters(|_cpu, _group| true, 2);
        world
    }

    pub(super) fn set_counters(&self, counts: impl Fn(u32, usize) -> bool, cpus: u32) {
        let all = (0..cpus).flat_map(|cpu| (0..self.events.groups.len()).map(move |group| (cpu, group)));
        let with_length = |(cpu, group): (u32, usize)| ((cpu, group), TIMES + self.events.groups[group].len());
        self.script.state().counters = all.filter(|&(cpu, group)| counts(cpu, group)).map(with_length).collect();
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(super) fn path(&self, inside: &str) -> PathBuf {
        self.dir.path().join(inside.trim_start_matches('/'))
    }

    fn folder(&self, cgroup: &CgroupPath) -> PathBuf {
        self.path(&format!("cg{cgroup}"))
    }

    fn id(&self, cgroup: &CgroupPath) -> u64 {
        fs::metadata(self.folder(cgroup)).unwrap().ino()
    }

    fn notify(&self, cgroup: &CgroupPath, was_removed: bool) {
        let (parent, name) = (self.id(&cgroup.parent().unwrap()), cgroup.as_path().file_name().unwrap().into());
        let mut state = self.state();
        let notice = if state.is_deaf { Notice::Lost } else { Notice::Touched { parent, name, was_removed } };
        state.notices.push(notice);
    }

    /// Makes a cgroup and any missing ancestors.
    pub(super) fn make(&self, path: &str) {
        let cgroup = CgroupPath::new(path).unwrap();
        if !self.folder(&cgroup).exists() {
            self.make(&cgroup.parent().unwrap().text());
            fs::create_dir(self.folder(&cgroup)).unwrap();
            fs::write(self.folder(&cgroup).join("cpu.stat"), "usage_usec 0").unwrap();
            fs::write(self.folder(&cgroup).join("cgroup.events"), "populated 0").unwrap();
            self.notify(&cgroup, false);
        }
    }

    /// Moves the folder away, so that its inode number is not used again, as on a cgroup file system.
    pub(super) fn remove(&self, path: &str) {
        let cgroup = CgroupPath::new(path).unwrap();
        fs::rename(self.folder(&cgroup), self.path(&format!("removed-{}", self.id(&cgroup)))).unwrap();
        self.notify(&cgroup, true);
    }

    /// A millisecond of work on `cpu`, in which the events of each group that it counts grow by `values`.
    pub(super) fn work(&self, path: &str, cpu: u32, values: &[u64]) {
        for cgroup in std::iter::successors(CgroupPath::new(path), CgroupPath::parent) {
            let mut state = self.script.state();
            let work = state.work.entry(self.id(&cgroup)).or_default();
            for (group, events) in self.events.groups.iter().enumerate() {
                let words = work.entry((cpu, group)).or_insert_with(|| vec![0; TIMES + events.len()]);
                let growth = [1_000_000; TIMES].into_iter().chain(values[events.clone()].iter().copied());
                words.iter_mut().zip(growth).for_each(|(word, growth)| *word += growth);
            }
            let used_ns: u64 = work.iter().filter(|((_, group), _)| *group == 0).map(|(_, words)| words[0]).sum();
            fs::write(self.folder(&cgroup).join("cpu.stat"), format!("usage_usec {}", used_ns / 1000)).unwrap();
            fs::write(self.folder(&cgroup).join("cgroup.events"), "populated 1").unwrap();
        }
    }

    /// Starts the loop, which also records. `targets` is `--all`, `--under CGROUP`, or targets.
    pub(super) fn start(&self, targets: &str) -> Engine {
        let selection = selection(targets);
        let Plan { roster, extent, .. } = plan(&self.host, &selection).unwrap();
        let tree = Follower::new(self.host.perf_hierarchy().unwrap(), extent.unwrap());
        let mut engine = Engine::new(Parts {
            host: self.host.clone(),
            layout: Layout::new(self.events.clone().into(), Scope::UserKernel),
            clock: Box::new(self.clone()),
            roster,
            cgroups: Some((Box::new(tree), Box::new(self.clone()))),
            ending: Ending::PodsEnd,
        });
        engine.open_counters().unwrap();
        engine.start(true);
        engine
    }

    /// Lets time pass, and the loop take in what has happened.
    pub(super) fn pass(&self, engine: &mut Engine, milliseconds: u64) {
        self.state().now += Duration::from_millis(milliseconds);
        engine.keep_up(false);
    }

    /// Ends the interval at the next whole second.
    pub(super) fn sweep(&self, engine: &mut Engine) -> Vec<Row> {
        let next = Duration::from_secs(self.now().as_secs() + 1);
        self.state().now = next;
        engine.sweep().map(|sweep| sweep.rows.to_vec()).unwrap_or_default()
    }

    fn opened(&self, source: Source) -> Opened {
        Opened { counters: Box::new(self.script.open(source)), notifier: Some(Box::new(self.clone())) }
    }
}

pub(super) fn selection(targets: &str) -> Selection {
    match targets.split(' ').collect::<Vec<_>>()[..] {
        ["--all"] => Selection::All,
        ["--under", parent] => Selection::Under(parent.parse().unwrap()),
        ref targets => Selection::Targets(targets.iter().map(|target| target.parse().unwrap()).collect()),
    }
}

impl Clock for World {
    fn now(&self) -> Duration {
        self.state().now
    }

    fn unix_time_s(&self) -> f64 {
        self.now().as_secs_f64()
    }
}

impl Notifier for World {
    fn take(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.state().notices)
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Opener for World {
    fn open(&mut self, _cgroups: usize) -> Result<Opened> {
        if self.state().fails_to_open {
            return Err(Error::new(ErrorKind::Io, "the script refuses"));
        }
        Ok(self.opened(Source::Perf))
    }

    fn improve(&mut self, current: Source, cgroups: usize, _reason: Reason) -> Option<Opened> {
        let is_due = current == Source::Perf && self.state().upgrades_at.is_some_and(|least| cgroups >= least);
        is_due.then(|| self.opened(Source::Bpf))
    }
}
