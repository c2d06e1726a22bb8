//! Builds a synthetic root and runs cgperf on it.

use std::fs;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use assert_cmd::assert::Assert;
use serde_json::{Value, json};

pub(crate) const KB_2M: u64 = 2048;
pub(crate) const KB_1G: u64 = 1 << 20;
pub(crate) const GIB: u64 = 1 << 30;
pub(crate) const UID: &str = "2fc932ce-fdcc-454b-97bd-aadfdeb4c340";
const SECOND: u64 = 1_000_000_000;

pub(crate) struct Root(tempfile::TempDir);

/// cgperf on `root`. `args` is split at spaces.
pub(crate) fn cgperf(root: &Path, args: &str) -> Command {
    let mut command = assert_cmd::cargo::cargo_bin_cmd!("cgperf");
    command
        .env_clear()
        .env("CGPERF_ROOT", root)
        .args(args.split_whitespace())
        .timeout(std::time::Duration::from_secs(60));
    command
}

pub(crate) fn lines(assert: &Assert) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    std::str::from_utf8(&assert.get_output().stdout).unwrap().lines().map(parse).collect()
}

/// One field of each object.
pub(crate) fn column<'a>(rows: impl IntoIterator<Item = &'a Value>, key: &str) -> Value {
    rows.into_iter().map(|row| row[key].clone()).collect()
}

/// A recorded reading; its times are in milliseconds.
pub(crate) fn reading(second: u64, cgroup: &str, cpu: u32, [enabled, running]: [u64; 2], values: &[u64]) -> Value {
    json!({"t_ns": second * SECOND, "cgroup": cgroup, "cpu": cpu, "enabled_ns": enabled * 1_000_000, "running_ns": running * 1_000_000, "values": values})
}

impl Root {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With cgroup v2 at its usual place, and the host name `n1`.
    pub(crate) fn v2() -> Self {
        let root = Self::new();
        root.file("proc/self/mountinfo", "30 1 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
        root.file("proc/sys/kernel/hostname", "n1\n").file("proc/meminfo", "MemTotal: 8388608 kB\n").cgroup("/");
        root
    }

    pub(crate) fn path(&self, inside: &str) -> PathBuf {
        self.0.path().join(inside)
    }

    pub(crate) fn file(&self, path: &str, text: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
        self
    }

    pub(crate) fn cgroup(&self, path: &str) -> &Self {
        self.file(&format!("sys/fs/cgroup{path}/cgroup.events"), "populated 1\n")
    }

    pub(crate) fn pool(&self, size_kb: u64, [total, free, reserved]: [u64; 3]) -> &Self {
        for (name, pages) in [("nr", total), ("free", free), ("resv", reserved), ("surplus", 0)] {
            self.file(&format!("sys/kernel/mm/hugepages/hugepages-{size_kb}kB/{name}_hugepages"), format!("{pages}\n"));
        }
        self
    }

    /// A node with its pools' sizes, total pages and free pages.
    pub(crate) fn node(&self, id: u32, cpus: &str, memory_kb: u64, pools: &[[u64; 3]]) -> &Self {
        let dir = format!("sys/devices/system/node/node{id}");
        for [size_kb, total, free] in pools {
            for (name, pages) in [("nr", total), ("free", free), ("surplus", &0)] {
                self.file(&format!("{dir}/hugepages/hugepages-{size_kb}kB/{name}_hugepages"), format!("{pages}\n"));
            }
        }
        self.file(&format!("{dir}/cpulist"), format!("{cpus}\n"))
            .file(&format!("{dir}/meminfo"), format!("Node {id} MemTotal: {memory_kb} kB\n"))
    }

    pub(crate) fn process(&self, pid: u32, parent: u32, title: &str, cgroup: &str) -> &Self {
        self.file(&format!("proc/{pid}/cmdline"), format!("{title}\0\0"))
            .file(&format!("proc/{pid}/cgroup"), format!("0::{cgroup}\n"));
        self.file(&format!("proc/{pid}/status"), format!("State:\tS\nPPid:\t{parent}\n")).cgroup(cgroup)
    }

    /// A running Apptainer instance whose monitor is `pid - 1`, with its file in the user's home.
    pub(crate) fn instance(&self, user: &str, name: &str, pid: u32, cgroup: Option<&str>) -> &Self {
        self.process(pid - 1, 1, &format!("Apptainer instance: {user} [{name}]"), "/session").process(
            pid,
            pid - 1,
            "appinit",
            cgroup.unwrap_or("/session"),
        );
        let file = json!({"pid": pid, "ppid": pid - 1, "name": name, "user": user, "cgroup": cgroup.is_some(), "config": "SECRET"});
        self.file(&format!("home/{user}/.apptainer/instances/app/n1/{user}/{name}/{name}.json"), file.to_string())
    }

    pub(crate) fn recording(&self, events: &[&str], rows: &[Value]) -> &Self {
        let header = json!({"format": 1, "events": events, "scope": "user+kernel"});
        self.file(
            "counters.jsonl",
            [&header].into_iter().chain(rows).map(|line| format!("{line}\n")).collect::<String>(),
        )
    }

    /// A recording in which each cgroup has a CPI of 1.5 for a second.
    pub(crate) fn steady(&self, cgroups: &[&str]) -> &Self {
        let at = |second| {
            cgroups
                .iter()
                .map(move |cgroup| reading(second, cgroup, 0, [second * 1000; 2], &[second * 900, second * 600]))
        };
        self.recording(&["cycles", "instructions"], &at(0).chain(at(1)).collect::<Vec<_>>())
    }

    pub(crate) fn command(&self, args: &str) -> Command {
        cgperf(self.0.path(), args)
    }

    pub(crate) fn run(&self, args: &str) -> Assert {
        self.command(args).assert()
    }

    pub(crate) fn rows(&self, args: &str) -> Vec<Value> {
        lines(&self.run(&format!("{args} --format json")).success())
    }

    pub(crate) fn json(&self, args: &str) -> Value {
        let [only] = self.rows(args).try_into().unwrap();
        only
    }

    /// Checks that a command fails with an error of `kind` that says each of `texts`.
    #[track_caller]
    pub(crate) fn fails(&self, args: &str, kind: &str, texts: &[&str]) {
        let error =
            lines(&self.run(&format!("{args} --format json")).code(if kind == "usage" { 2 } else { 1 })).remove(0);
        let message = error["error"]["message"].as_str().unwrap();
        assert!(
            error["schema"] == 1 && error["error"]["kind"] == kind && texts.iter().all(|text| message.contains(text)),
            "{error}"
        );
    }
}
