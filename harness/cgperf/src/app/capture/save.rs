//! Saves a host as a root that any command can replay. It copies named files only, so that nothing private comes along.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::access::facts::PARANOID;
use crate::error::{Error, ErrorKind, Result};
use crate::host::cgroup::CgroupPath;
use crate::host::hierarchy::{Hierarchy, keyed};
use crate::host::memory::{MEMINFO, POOLS, THP_MODE};
use crate::host::{Host, cpus, mounts, process};
use crate::hugepages::cgroups;
use crate::workload::runtime::{apptainer, kubernetes, slurm};

const HOST_FILES: [&str; 8] = [
    MEMINFO,
    PARANOID,
    THP_MODE,
    cpus::ONLINE,
    "/proc/cgroups",
    "/proc/sys/kernel/hostname",
    "/proc/sys/kernel/osrelease",
    "/proc/sys/kernel/version",
];
const POOL_FILES: [&str; 4] = ["nr_hugepages", "free_hugepages", "resv_hugepages", "surplus_hugepages"];
/// Keeps a folder that would be empty, which git would drop.
const KEEP: &str = ".keep";

pub(crate) struct Capture {
    host: Host,
    dir: PathBuf,
    written: BTreeSet<PathBuf>,
}

impl Capture {
    /// Fails unless `dir` is missing or an empty folder.
    pub(crate) fn check_free(dir: &Path) -> Result<()> {
        let is_free =
            fs::symlink_metadata(dir).is_err() || fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_none());
        is_free.then_some(()).ok_or_else(|| {
            Error::new(ErrorKind::Io, format!("{} already exists, and a capture never overwrites", dir.display()))
                .with_fix("name a new or empty folder")
        })
    }

    /// Saves the host's files into `dir`.
    pub(crate) fn save(host: &Host, dir: &Path) -> Result<Self> {
        Self::check_free(dir)?;
        let mut capture = Self { host: host.clone(), dir: dir.to_owned(), written: BTreeSet::new() };
        HOST_FILES.iter().try_for_each(|file| capture.copy(Path::new(file)))?;
        capture.save_memory()?;
        for pmu in host.tolerate(host.pmus()).unwrap_or_default() {
            ["type", "cpus"].iter().try_for_each(|file| capture.copy(&pmu.dir().join(file)))?;
        }
        let trees = capture.save_cgroups()?;
        capture.save_names(&trees)?;
        capture.save_origin()?;
        Ok(capture)
    }

    pub(crate) fn files(&self) -> usize {
        self.written.len()
    }

    /// Makes a file at its own path under the capture.
    pub(crate) fn create(&mut self, path: &Path) -> Result<File> {
        let inside = CgroupPath::new(path)
            .ok_or_else(|| Error::malformed(path.display(), "a path without `..`", "one with it"))?;
        let target = self.dir.join(inside.as_path().strip_prefix("/").unwrap_or(path));
        let created = target.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create_new(&target));
        self.written.insert(path.to_owned());
        created.map_err(|error| Error::file("create", &target, error))
    }

    fn write(&mut self, path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
        if self.written.contains(path) {
            return Ok(());
        }
        self.create(path)?.write_all(bytes.as_ref()).map_err(|error| Error::file("write into", &self.dir, error))
    }

    fn copy(&mut self, path: &Path) -> Result<()> {
        self.host.tolerate(self.host.read_bytes(path)).flatten().map_or(Ok(()), |bytes| self.write(path, bytes))
    }

    fn save_memory(&mut self) -> Result<()> {
        let mut pool_parents = vec![PathBuf::from(POOLS)];
        for node in self.host.node_dirs()?.into_values() {
            let cpus = if self.host.exists(node.join("cpulist")) { "cpulist" } else { "cpumap" };
            ["meminfo", cpus].iter().try_for_each(|file| self.copy(&node.join(file)))?;
            pool_parents.push(node.join("hugepages"));
        }
        for parent in pool_parents {
            for pool in self.host.pool_dirs(&parent)?.into_values() {
                POOL_FILES.iter().try_for_each(|file| self.copy(&pool.join(file)))?;
            }
        }
        Ok(())
    }

    /// Saves the trees that commands read, and a mount table of them alone. Returns those that place processes.
    fn save_cgroups(&mut self) -> Result<Vec<Hierarchy>> {
        let host = self.host.clone();
        let mut trees: Vec<Hierarchy> = Vec::new();
        let mut saved = BTreeSet::new();
        for controller in ["perf_event", "hugetlb"].into_iter().chain(slurm::V1_CONTROLLERS) {
            let Some(tree) =
                host.hierarchy(controller)?.filter(|tree| trees.iter().all(|known| known.mount != tree.mount))
            else {
                continue;
            };
            let is_whole = trees.is_empty() || controller == "hugetlb";
            let cgroups = if is_whole { tree.subtree(&tree.top) } else { slurm::v1_cgroups(&tree) };
            for cgroup in &cgroups {
                self.save_cgroup(&tree, cgroup)?;
            }
            if !cgroups.is_empty() {
                saved.extend(cgroups);
                trees.push(tree);
            }
        }
        if let Some(memory) = host.hierarchy("memory")? {
            let key = cgroups::transparent_key(&memory);
            let mut any = false;
            for file in saved.iter().filter_map(|cgroup| Some(memory.dir(cgroup).ok()?.join("memory.stat"))) {
                if let Some(bytes) = host.read(&file).ok().flatten().and_then(|stat| keyed(&stat, key)) {
                    self.write(&file, format!("{key} {bytes}\n"))?;
                    any = true;
                }
            }
            trees.extend((any && trees.iter().all(|known| known.mount != memory.mount)).then_some(memory));
        }
        let line = |(number, tree): (usize, &Hierarchy)| {
            let (kind, options) = tree
                .mount
                .v1_options
                .as_ref()
                .map_or(("cgroup2", "rw".to_owned()), |options| ("cgroup", options.join(",")));
            let (top, point) = (mounts::escape(tree.top.as_path()), mounts::escape(&tree.mount.point));
            format!("{} 1 0:{} {top} {point} rw - {kind} {kind} {options}\n", number + 2, number + 2)
        };
        self.write(Path::new("/proc/self/mountinfo"), trees.iter().enumerate().map(line).collect::<String>())?;
        trees.retain(|tree| tree.controller != "memory");
        Ok(trees)
    }

    fn save_cgroup(&mut self, tree: &Hierarchy, cgroup: &CgroupPath) -> Result<()> {
        let dir = tree.dir(cgroup)?;
        let before = self.files();
        let is_wanted = |name: &String| {
            cgroups::is_read(name) || name == "cgroup.events" || (*cgroup == tree.top && name == "cgroup.controllers")
        };
        for name in self.host.tolerate(self.host.names(&dir)).into_iter().flatten().filter(is_wanted) {
            self.copy(&dir.join(name))?;
        }
        if self.files() == before { self.write(&dir.join(KEEP), "") } else { Ok(()) }
    }

    fn save_names(&mut self, trees: &[Hierarchy]) -> Result<()> {
        let host = self.host.clone();
        let names = |dir| host.tolerate(host.names(dir)).into_iter().flatten();
        for folder in names(kubernetes::POD_LOGS).filter(|name| kubernetes::parse_pod(name).is_some()) {
            self.write(&Path::new(kubernetes::POD_LOGS).join(folder).join(KEEP), "")?;
        }
        for link in names(kubernetes::CONTAINER_LOGS).filter(|name| kubernetes::parse_container(name).is_some()) {
            self.write(&Path::new(kubernetes::CONTAINER_LOGS).join(link), "")?;
        }
        for step in slurm::steps(&host) {
            self.save_process(step.pid, Some(&step.title), trees)?;
        }
        let hostname = host.hostname().unwrap_or_else(|| "localhost".to_owned());
        for instance in apptainer::find(&host, host.hierarchy("perf_event")?.as_ref()) {
            let title = &instance.title;
            self.save_process(instance.monitor, Some(&title.text()), trees)?;
            self.save_process(instance.pid, None, trees)?;
            let found_by_title = || serde_json::json!({"pid": instance.pid, "ppid": instance.monitor, "name": title.name, "user": title.user, "cgroup": instance.cgroup.is_some()});
            let file = instance.file.clone().map_or_else(found_by_title, Into::into);
            // A replay has neither the host's passwd nor its environment, so the file goes where it is found without them.
            let mut path = title.file_in(&title.usual_config_dir(), &hostname);
            if self.written.contains(&path) {
                path = title.file_in(&title.usual_config_dir(), &format!("{hostname}.{}", instance.monitor));
                host.advise(format!(
                    "{} has a namesake from another configuration folder, and will be missing from replays",
                    title.text()
                ));
            }
            self.write(&path, format!("{file}\n"))?;
        }
        Ok(())
    }

    fn save_process(&mut self, pid: u32, title: Option<&str>, trees: &[Hierarchy]) -> Result<()> {
        let line = |(number, tree): (usize, &Hierarchy)| {
            let cgroup = tree.cgroup_of(pid).ok()??;
            Some(if tree.is_v2() {
                format!("0::{cgroup}\n")
            } else {
                format!("{}:{}:{cgroup}\n", number + 1, tree.controller)
            })
        };
        let lines: String = trees.iter().enumerate().filter_map(line).collect();
        self.write(&process::file(pid, if lines.is_empty() { KEEP } else { "cgroup" }), lines)?;
        title.map_or(Ok(()), |title| self.write(&process::file(pid, "cmdline"), format!("{title}\0")))
    }

    fn save_origin(&mut self) -> Result<()> {
        let about = |name| self.host.kernel_text(name).unwrap_or_else(|| "unknown".to_owned());
        let origin = format!(
            "Captured by cgperf {} from {}host {}, Linux {}, at {}.\n",
            env!("CARGO_PKG_VERSION"),
            if self.host.is_live() { "" } else { "a copy of " },
            about("hostname"),
            about("osrelease"),
            humantime::format_rfc3339_seconds(std::time::SystemTime::now()),
        );
        self.write(Path::new("/ORIGIN.md"), origin)
    }
}
