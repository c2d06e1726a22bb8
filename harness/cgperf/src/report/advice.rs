//! What to do about each finding, in the terms of the runtime that can do it.

use super::facts::{Facts, Hugetlb, Memory, MemoryLimit, ModeSource, Pages, Quota, Threads};
use crate::host::memory::THP;
use crate::text::{shell_word, size};
use crate::workload::Kind::{self, Apptainer, Container, Docker, Kubernetes, Podman, Singularity, Slurm};
use crate::workload::job::JobOptions;

pub(super) const HUGEPAGES_SHORT: &str = "Enlarge the pool on its NUMA nodes, or free pages there. \
    `cgperf hugepages --cgroups` shows who holds them.";

pub(super) const IMBALANCE: &str = "Share the work out more evenly, or ask for fewer nodes. A program that is not \
    started with srun or mpirun runs on the first node alone.";

pub(super) const FAULT_STORM: &str = "Reuse memory instead of freeing and mapping it again, and start fewer short \
    processes. With glibc's malloc, try MALLOC_TRIM_THRESHOLD_=1000000000 MALLOC_MMAP_MAX_=0.";

/// How a job asks for resources, if the runtime is a batch system.
fn job(runtime: Option<Kind>) -> Option<JobOptions> {
    runtime?.job_options()
}

pub(super) fn unused_nodes(used: usize) -> String {
    format!("Ask for {used} nodes, or start enough tasks for all of them.")
}

/// The threads for each process that come to `cpus` in all. `None` if there are more processes than that.
fn threads_each(facts: &Facts, cpus: f64) -> Option<f64> {
    Some((cpus / facts.busy_processes()).floor()).filter(|&threads| threads >= 1.0)
}

/// A job's option is for each task, and several processes may be one task or many.
fn job_cpus(job: JobOptions, facts: &Facts, cpus: f64) -> String {
    match facts.busy_processes() {
        1.0 => format!("{}{cpus}", job.cpus),
        _ => format!("{cpus} CPUs on each node, over all its tasks"),
    }
}

pub(super) fn throttled(quota: &Quota, facts: &Facts) -> String {
    let raise = match quota.owner {
        Some(Kubernetes) => "Raise resources.limits.cpu, or remove it and keep the request".to_owned(),
        Some(Docker | Podman | Container | Apptainer | Singularity) => "Raise --cpus".to_owned(),
        other => match job(other) {
            Some(job) => format!("Ask for more CPUs with {}, or ask the administrator about the quota", job.cpus),
            None => {
                format!("Raise the quota of {} (cpu.max, v1's cpu.cfs_quota_us, or systemd's CPUQuota=)", quota.cgroup)
            }
        },
    };
    let fitting = quota.cpus.ceil();
    if facts.threads.as_ref().is_none_or(|threads| threads.cpus_when_awake <= fitting + 0.5) {
        return format!("{raise}.");
    }
    match threads_each(facts, fitting) {
        Some(each) => {
            format!("{raise}. Or run fewer threads, so that it lasts: OMP_NUM_THREADS={each} or GOMAXPROCS={each}.")
        }
        None => format!("{raise}. Or run no more than {fitting} of its processes at a time, so that it lasts."),
    }
}

pub(super) fn starved(runtime: Option<Kind>) -> String {
    if let Some(job) = job(runtime) {
        return format!("Use {}, or tell the administrator who else runs on the job's CPUs.", job.exclusive);
    }
    let remedy = match runtime {
        Some(Kubernetes) => "Raise resources.requests.cpu, which sets its weight, or move a neighbour to another node",
        Some(Docker | Podman | Container | Apptainer | Singularity) => {
            "Give it other CPUs with --cpuset-cpus, or raise --cpu-shares"
        }
        _ => "Move it or a neighbour to other CPUs (taskset, cpuset.cpus), or raise its cpu.weight (v1's cpu.shares)",
    };
    format!("{remedy}.")
}

pub(super) fn oversubscribed(facts: &Facts, threads: &Threads) -> String {
    let (cpus, wanted) = (threads.usable_cpus, threads.runnable.round());
    if facts.allowed_cpus > Some(cpus) {
        return "Its threads are bound to only some of its CPUs. Check taskset, OMP_PLACES and the launcher's binding."
            .to_owned();
    }
    let more = match facts.runtime {
        Some(Kubernetes) => "raise the pod's CPU request and limit".to_owned(),
        Some(Docker | Podman | Container | Apptainer | Singularity) => "widen --cpuset-cpus".to_owned(),
        other => match job(other) {
            Some(job) => format!("ask for {}", job_cpus(job, facts, wanted)),
            None => "give it more CPUs".to_owned(),
        },
    };
    match threads_each(facts, cpus.into()) {
        Some(each) => format!("Run one thread for each CPU, as with OMP_NUM_THREADS={each}, or {more}."),
        None => format!("Run no more than {cpus} of its processes at a time, with one thread each, or {more}."),
    }
}

/// `busy` is how many threads it keeps busy. Each should still have a core to itself.
pub(super) fn idle_cpus(facts: &Facts, busy: f64, allocated: f64) -> String {
    let cores = facts.cores_allocated().unwrap_or(allocated);
    let needed = (busy * allocated / cores).ceil();
    let fewer = match facts.runtime {
        Some(Kubernetes) => format!("Lower the pod's CPU request and limit to {needed}"),
        Some(Docker | Podman | Container | Apptainer | Singularity) => "Narrow --cpuset-cpus".to_owned(),
        other => match job(other) {
            // Whether Slurm's CPUs are cores or their threads is up to the site.
            Some(job) if other == Some(Slurm) && cores < allocated => {
                format!("Ask for {} with --hint=nomultithread", job_cpus(job, facts, busy))
            }
            Some(job) => format!("Ask for {}", job_cpus(job, facts, needed)),
            None => "Narrow its cpuset.cpus".to_owned(),
        },
    };
    match threads_each(facts, cores).filter(|each| each * facts.busy_processes() > busy) {
        Some(each) => format!("{fewer}, or run more threads, as with OMP_NUM_THREADS={each}."),
        None => format!("{fewer}, or run {cores} processes."),
    }
}

/// `limit` is the one that was reached, if any was.
pub(super) fn more_memory(limit: Option<&MemoryLimit>) -> String {
    let Some(limit) = limit else {
        return "No limit of its own was reached, so the host is short of memory. Run less on it.".to_owned();
    };
    let setting = match limit.owner {
        Some(Kubernetes) => "resources.limits.memory".to_owned(),
        Some(Docker | Podman | Container | Apptainer | Singularity) => "--memory".to_owned(),
        other => match job(other) {
            Some(job) => job.memory.to_owned(),
            None => format!("the memory limit of {}", limit.cgroup),
        },
    };
    format!("Raise {setting} above {}, or work on less data at a time.", size(limit.bytes))
}

pub(super) fn io_wait(runtime: Option<Kind>) -> String {
    let storage = match runtime {
        Some(kind) if kind.is_job() || matches!(kind, Apptainer | Singularity) => "the node's own scratch space",
        Some(Kubernetes) => "a faster volume or an emptyDir",
        _ => "faster storage",
    };
    format!("Read and write in larger pieces, sync less often, or use {storage}. Check for a limit in io.max.")
}

pub(super) fn remote_memory(runtime: Option<Kind>) -> String {
    let bind = match runtime {
        Some(Slurm) => "Use --cpu-bind=cores --mem-bind=local",
        Some(Kubernetes) => "Use a Guaranteed pod on a node whose topology policy is single-numa-node",
        Some(Docker | Podman | Container | Apptainer | Singularity) => {
            "Give --cpuset-cpus and --cpuset-mems the same node"
        }
        _ => "Start it with numactl --cpunodebind=N --membind=N",
    };
    format!("{bind}, and have each thread be the first to touch its own data.")
}

/// Why a workload's memory is not on transparent hugepages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::AsRefStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum SmallPages {
    Prctl,
    ModeNever,
    ModeMadvise,
    SharedModeNever,
    SharedModeAdvise,
    Fragmentation,
    Mappings,
}

impl SmallPages {
    pub(super) fn cause(memory: &Memory, pages: Pages) -> Self {
        let small_bytes = pages.bytes().saturating_sub(pages.huge_bytes.unwrap_or(0));
        let is_shared = pages.shared_bytes > pages.private_bytes;
        let mode = if is_shared { &memory.shared_transparent_mode } else { &memory.transparent_mode };
        let was_refused = memory.fallback_bytes.is_some_and(|bytes| bytes >= small_bytes / 2);
        match (mode.as_deref(), is_shared) {
            _ if memory.has_disabled_hugepages => Self::Prctl,
            (Some("never"), false) => Self::ModeNever,
            (Some("never" | "deny"), true) => Self::SharedModeNever,
            // The refusals may be other programs', so they count only where this one need not ask.
            (Some("madvise") | None, false) if !(was_refused && memory.asks_for_hugepages) => Self::ModeMadvise,
            (Some("advise") | None, true) if !(was_refused && memory.asks_for_hugepages) => Self::SharedModeAdvise,
            _ if was_refused => Self::Fragmentation,
            _ => Self::Mappings,
        }
    }

    pub(super) fn advice(self, memory: &Memory) -> String {
        let ask = match memory.is_java {
            true => "Start Java with -XX:+UseTransparentHugePages",
            false => {
                "Call madvise(MADV_HUGEPAGE) on its large arrays before it fills them, or set GLIBC_TUNABLES=glibc.malloc.hugetlb=1"
            }
        };
        let allow_shared = set_mode("within_size", "shmem_enabled", memory.shared_mode_source.as_ref());
        let remedy = match self {
            Self::Prctl => {
                "It has transparent hugepages turned off by prctl(PR_SET_THP_DISABLE), in its own code or in \
                            what started it, such as a launcher or a service manager. Remove that"
                    .to_owned()
            }
            Self::ModeNever => format!(
                "Transparent hugepages are off on this host. Ask for `{}`, which gives them on request. {ask}",
                set_mode("madvise", "enabled", memory.mode_source.as_ref())
            ),
            Self::ModeMadvise => ask.to_owned(),
            Self::SharedModeNever => format!(
                "Most of it is shared memory, for which transparent hugepages are off. Ask for `{allow_shared}` before \
                 it starts, or map it with MAP_PRIVATE if no other process needs it"
            ),
            Self::SharedModeAdvise => format!(
                "Most of it is shared memory, which gets transparent hugepages here only on request. Call \
                 madvise(MADV_HUGEPAGE) on it, or ask for `{allow_shared}` before it starts"
            ),
            Self::Fragmentation => "The host's memory is fragmented, and the kernel had no hugepages to give. Ask for \
                                    `sudo sysctl vm.drop_caches=1 vm.compact_memory=1` before it starts, or use a pool"
                .to_owned(),
            Self::Mappings => "The host allows transparent hugepages, and has refused few. So its mappings are too \
                               small for them, or opt out: allocate in large blocks, and remove MADV_NOHUGEPAGE"
                .to_owned(),
        };
        format!("{remedy}. It helps only if the accesses are scattered, so check with `cgperf compare`.")
    }
}

/// The command that sets a mode of transparent hugepages: at its `source`, or else in the host's `file`.
fn set_mode(mode: &str, file: &str, source: Option<&ModeSource>) -> String {
    match source {
        Some(ModeSource::Mount(point)) => format!("sudo mount -o remount,huge={mode} {}", shell_word(point)),
        Some(ModeSource::File(path)) => format!("echo {mode} | sudo tee {}", shell_word(path)),
        None => format!("echo {mode} | sudo tee {THP}/{file}"),
    }
}

pub(super) fn hugetlb_limit(runtime: Option<Kind>, pool: &Hugetlb) -> String {
    match runtime {
        Some(Kubernetes) => format!("Raise resources.limits.hugepages-{}, or map less.", size(pool.size_bytes)),
        _ => "Raise its hugetlb limit, or map less. `cgperf hugepages --cgroups` shows where the limit is.".to_owned(),
    }
}

pub(super) fn top_down(runtime: Option<Kind>, metric: &str) -> &'static str {
    match metric {
        "memory_bound" => "Keep data compact, read it in order, and try hugepages.",
        "core_bound" => "Build for this processor (-march=native), and break up long chains such as divisions.",
        "frontend_bound" => "Try profile-guided and link-time optimisation, which bring hot code together.",
        "bad_speculation" => {
            "Find the branches with `cgperf profile -e branch-misses`, and sort or simplify their data."
        }
        _ if runtime == Some(Slurm) => "Run one thread on each core, as with --hint=nomultithread.",
        _ => "Run one thread on each core, as with OMP_PLACES=cores and no more threads than cores.",
    }
}
