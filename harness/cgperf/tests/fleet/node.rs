//! A synthetic Kubernetes node with a recording, whose right answers are plain to see.

use std::path::Path;

use serde_json::json;
use tempfile::TempDir;

pub(crate) const INTERVALS: u64 = 5;
/// In the order of their numbers. `starved` never gets a counter, and `brief` ends in the third interval.
const PODS: [&str; 5] = ["web", "db", "idle", "starved", "brief"];
pub(crate) const FREE_2MI: &str = "sys/devices/system/node/node0/hugepages/hugepages-2048kB/free_hugepages";

pub(crate) fn container_id(pod: usize) -> String {
    format!("{pod}c").repeat(32)
}

pub(crate) fn cgroup(pod: usize) -> String {
    format!("/kubepods/pod0000000{pod}/cri-containerd-{}.scope", container_id(pod))
}

pub(crate) struct Node(TempDir);

impl Node {
    /// Two NUMA nodes of 4 CPUs and 16Gi, each with 512 pages of 2Mi and 2 of 1Gi.
    pub(crate) fn without_recording() -> Self {
        let node = Self(tempfile::tempdir().unwrap());
        node.write("proc/self/mountinfo", "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 none rw");
        node.write("proc/sys/kernel/hostname", "worker");
        for (kib, total, free) in [(2048, 512, 400), (1 << 20, 2, 2)] {
            let pool = |parent: &str, nodes: u64| {
                for (file, pages) in [("nr", total), ("free", free), ("surplus", 0)] {
                    node.write(&format!("{parent}/hugepages/hugepages-{kib}kB/{file}_hugepages"), pages * nodes);
                }
            };
            pool("sys/kernel/mm", 2);
            pool("sys/devices/system/node/node0", 1);
            pool("sys/devices/system/node/node1", 1);
            node.write(&format!("sys/kernel/mm/hugepages/hugepages-{kib}kB/resv_hugepages"), 1);
        }
        for (id, cpus) in ["0-3", "4-7"].into_iter().enumerate() {
            node.write(&format!("sys/devices/system/node/node{id}/cpulist"), cpus);
            node.write(
                &format!("sys/devices/system/node/node{id}/meminfo"),
                format!("Node {id} MemTotal: 16777216 kB"),
            );
        }
        for (pod, name) in PODS.into_iter().enumerate() {
            node.write(&format!("var/log/containers/{name}_shop_app-{}.log", container_id(pod)), "");
            let hugetlb = match name {
                "db" => ["4194304", "8388608", "max 3", "total=4194304 N0=0 N1=4194304"],
                _ => ["0", "0", "max 0", "total=0 N0=0 N1=0"],
            };
            for (file, text) in ["current", "max", "events", "numa_stat"].into_iter().zip(hugetlb) {
                node.write(&format!("sys/fs/cgroup{}/hugetlb.2MB.{file}", cgroup(pod)), text);
            }
        }
        node
    }

    /// Adds intervals of 100 ms, in which web has a CPI of 1.5, and db one of 2.5 at a running ratio of a half.
    pub(crate) fn new() -> Self {
        let node = Self::without_recording();
        let mut lines = vec![json!({"format": 1, "events": ["cycles", "instructions"], "scope": "user+kernel"})];
        for step in 0..=INTERVALS {
            let t_ns = step * 100_000_000;
            let reading = |pod, cpu, running_ns, values: [u64; 2]| {
                let enabled_ns = if PODS[pod] == "idle" { 0 } else { t_ns };
                json!({"t_ns": t_ns, "cgroup": cgroup(pod), "cpu": cpu,
                       "enabled_ns": enabled_ns, "running_ns": running_ns, "values": values})
            };
            // Web's second interval is partial, since its CPU 1 never counts. What CPU 0 saw then is far off.
            let stray = if step >= 2 { 1_000_000 } else { 0 };
            lines.push(reading(0, 0, t_ns, [3000 * step + stray, 2000 * step]));
            let mut second_cpu = reading(0, 1, 0, [0, 0]);
            second_cpu["enabled_ns"] = json!(if step >= 2 { 100_000_000 } else { 0 });
            lines.push(second_cpu);
            lines.push(reading(1, 0, t_ns / 2, [2500 * step, 1000 * step]));
            lines.push(reading(2, 0, 0, [0, 0]));
            lines.push(reading(3, 0, 0, [0, 0]));
            match step {
                0..3 => lines.push(reading(4, 0, t_ns, [100 * step, 100 * step])),
                3 => lines.push(json!({"t_ns": t_ns, "cgroup": cgroup(4), "gone": true})),
                _ => {}
            }
        }
        node.write("counters.jsonl", lines.iter().map(|line| format!("{line}\n")).collect::<String>());
        node
    }

    pub(crate) fn root(&self) -> &Path {
        self.0.path()
    }

    /// Replaces a file in one step, since it may be being read.
    pub(crate) fn write(&self, path: &str, text: impl ToString) {
        let (path, draft) = (self.root().join(path), self.root().join("draft"));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&draft, text.to_string()).unwrap();
        std::fs::rename(draft, path).unwrap();
    }
}
