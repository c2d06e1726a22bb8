//! The rules that turn facts into findings, and every threshold that they use.
//!
//! A rule finds something, finds nothing, or says why it could not look. A finding's cost is the share of the time
//! that it took; those whose cost cannot be estimated come last, in the order of [`RULES`].

use std::collections::BTreeMap;

use serde_json::json;

use super::facts::{Facts, Hugetlb, OomDoubt, Pages, Reservation, Threads};
use super::{Evidence, Finding, HostSummary, Report, Suspect, Unchecked, advice};
use crate::error::listing;
use crate::text::size;

/// Ours. Start-up rules anything shorter, and the scheduler's own periods are a tenth of a second.
const MIN_SECONDS: f64 = 0.5;
/// Ours. Fewer samples of the threads give no mean worth judging.
const MIN_SAMPLES: u32 = 4;
/// A wait is worth a finding from this share of the time. AWS's aperf reports a loss of 10% in IPC.
const NOTABLE: f64 = 0.10;
/// Short stalls hurt a service's latency. The Kubernetes mixin's CPUThrottlingHigh fires at 25% of the periods; the
/// floor on their cost is ours.
const THROTTLED_PERIODS: f64 = 0.25;
const MIN_THROTTLED: f64 = 0.02;
/// Runnable threads for each CPU. ClusterCockpit tags a job whose load is over 1.2 times its cores.
const OVERLOAD: f64 = 1.2;
/// Princeton's jobstats marks a job in red under 65% of its CPUs.
const LOW_CPU_USE: f64 = 0.65;
/// Google's CPI2 passes over a task that uses under a quarter of a CPU.
const BUSY_CPUS: f64 = 0.25;
/// Ours, from a thrashing job in the lab, which stalled for 7% of the time on memory and 37% on I/O.
const MEMORY_STALL: f64 = 0.05;
const REREADS_PER_SECOND: f64 = 10.0;
/// Ours. A storm in the lab had 40,000 faults for each second of CPU, 94% of it in the kernel. Memory that is
/// touched once takes one fault for each page that it gains, which is no storm.
const FAULTS_PER_CPU_SECOND: f64 = 5000.0;
const SYSTEM_SHARE: f64 = 0.4;
const FAULTS_PER_GAINED_PAGE: f64 = 2.0;
/// Ours. Starting Python through a version manager's scripts took 9,400.
const START_UP_FAULTS: f64 = 20_000.0;
/// Ours. A second-level TLB of 2,048 entries reaches 8 MiB of small pages, and caches hide placement well past that.
const LARGE_MEMORY: u64 = 128 << 20;
const FEW_HUGEPAGES: f64 = 0.25;
const TLB_MISSES_PER_KILO_INSTRUCTION: f64 = 1.0;
const MUCH_REMOTE: f64 = 0.3;
/// Ours. Published scores blame bystanders because they ignore size, so a suspect needs a real one: this many CPUs,
/// and this share of what all others ran there. All others together must account for half of the wait.
const SUSPECT_CPUS: f64 = 0.05;
const SUSPECT_SHARE: f64 = 0.15;
/// Shares of the pipeline's slots, from Intel's thresholds in perf's metric files. The first two also need
/// [`BACKEND_BOUND`]. AMD publishes none for SMT contention, so that one is ours.
const MEMORY_BOUND: f64 = 0.20;
const CORE_BOUND: f64 = 0.10;
const BACKEND_BOUND: f64 = 0.20;
const FRONTEND_BOUND: f64 = 0.15;
const BAD_SPECULATION: f64 = 0.15;
const SMT_CONTENTION: f64 = 0.20;
/// AWS's aperf takes this many misses of the second level, for each thousand instructions, as too many.
const L2_MISSES_PER_KILO_INSTRUCTION: f64 = 10.0;

/// The POP centre of excellence calls a load balance under 80% a problem.
const IMBALANCE: f64 = 0.2;
/// Ours. A node where only the launcher's daemons run uses fewer CPUs than this.
const UNUSED_NODE_CPUS: f64 = 0.05;

/// Each metric by name.
type Metrics = BTreeMap<String, Option<f64>>;
/// The error is why the rule could not look.
type Verdict = Result<Option<Finding>, &'static str>;
type Rule = fn(&Facts, &Metrics) -> Verdict;

pub(super) const RULES: [(&str, Rule); 17] = [
    ("oom-killed", oom_killed),
    ("hugetlb-limit", hugetlb_limit),
    ("hugepages-short", hugepages_short),
    ("throttled", throttled),
    ("starved", starved),
    ("oversubscribed", oversubscribed),
    ("memory-pressure", memory_pressure),
    ("io-wait", io_wait),
    ("fault-storm", fault_storm),
    ("remote-memory", remote_memory),
    ("small-pages", small_pages),
    ("idle-cpus", idle_cpus),
    ("memory-bound", |facts, metrics| backend(facts, metrics, true)),
    ("core-bound", |facts, metrics| backend(facts, metrics, false)),
    ("frontend-bound", |facts, metrics| slots(facts, metrics, "frontend_bound", FRONTEND_BOUND, "wait for code")),
    ("bad-speculation", |facts, metrics| {
        slots(facts, metrics, "bad_speculation", BAD_SPECULATION, "go to wrong guesses")
    }),
    ("smt-contention", |facts, metrics| {
        slots(facts, metrics, "smt_contention", SMT_CONTENTION, "go to a sibling thread")
    }),
];

const TOO_SHORT: &str = "it was watched for too short a time";
const NO_STATISTICS: &str = "the statistics for it are missing";
const NO_MEMORY: &str = "its memory could not be read, or came and went between two samples";

pub(super) fn check(facts: &Facts, metrics: &Metrics) -> (Vec<Finding>, Vec<Unchecked>) {
    let (mut findings, mut unchecked) = (Vec::new(), Vec::new());
    for (id, rule) in RULES {
        match rule(facts, metrics) {
            Ok(None) => {}
            Ok(Some(finding)) => findings.push(Finding { id: id.to_owned(), ..finding }),
            Err(why) => unchecked.push(Unchecked { id: id.to_owned(), why: why.to_owned() }),
        }
    }
    findings.sort_by(Finding::by_cost);
    (findings, unchecked)
}

/// The rules that take a job's hosts together.
pub(super) fn check_balance(report: &mut Report) {
    let id = "imbalance".to_owned();
    let loads: Option<Vec<(f64, &HostSummary)>> =
        report.per_host.iter().map(|host| Some((host.load()?, host))).collect();
    let Some(mut loads) = loads else {
        return report.unchecked.push(Unchecked { id, why: "the CPU use of a host is unknown".to_owned() });
    };
    loads.sort_by(|a, b| a.0.total_cmp(&b.0));
    let [(least, idlest), .., (most, busiest)] = loads[..] else { return };
    let load = report.cpu.used.zip(report.cpu.allocated).map(|(used, allocated)| used / allocated);
    report.imbalance = load.map(|load| (1.0 - load / most).max(0.0)).filter(|_| most > 0.0);
    if busiest.cpus_used < Some(BUSY_CPUS) {
        return;
    }
    let Some(imbalance) = report.imbalance.filter(|&share| share >= IMBALANCE) else {
        return report.findings.extend(unused_nodes(&report.per_host));
    };
    let (busiest, idlest) = (&busiest.host, &idlest.host);
    report.findings.push(Finding {
        id,
        summary: format!("{busiest} used {} of its CPUs, and {idlest} only {}", percent(most), percent(least)),
        cost: Some(imbalance * most.min(1.0)),
        evidence: evidence(json!({"imbalance_share": imbalance, "busiest": busiest, "idlest": idlest})),
        advice: advice::IMBALANCE.to_owned(),
        suspects: Vec::new(),
    });
    report.findings.sort_by(Finding::by_cost);
}

/// A few idle nodes among many hardly move the mean.
fn unused_nodes(hosts: &[HostSummary]) -> Option<Finding> {
    let is_unused = |host: &&HostSummary| host.cpus_used.is_some_and(|used| used < UNUSED_NODE_CPUS);
    let unused: Vec<&str> = hosts.iter().filter(is_unused).map(|host| host.host.as_str()).collect();
    (!unused.is_empty()).then(|| Finding {
        id: "unused-nodes".to_owned(),
        summary: format!("it left {} of its {} nodes idle: {}", unused.len(), hosts.len(), listing(&unused)),
        evidence: evidence(json!({"unused_nodes": unused.len(), "nodes": hosts.len()})),
        advice: advice::unused_nodes(hosts.len() - unused.len()),
        ..Finding::default()
    })
}

fn oom_killed(facts: &Facts, _: &Metrics) -> Verdict {
    let memory = &facts.memory;
    let kills = memory.oom_kills.ok_or(match memory.oom_doubt {
        None => "it has no memory cgroup of its own",
        Some(OomDoubt::CgroupGone) => {
            "the host has had OOM kills, and a cgroup that would have counted its own is gone"
        }
        Some(OomDoubt::VictimUnknown) => "there were OOM kills while it ran, and their victims are unknown",
    })?;
    if kills == 0 {
        return Ok(None);
    }
    let limit = memory.limits.iter().max_by_key(|limit| (limit.hits, std::cmp::Reverse(limit.bytes)));
    let is_recent = memory.recent_oom_kills > 0;
    let when = if is_recent { "" } else { ", before this measurement" };
    found(
        format!("the kernel killed {kills} of its processes for lack of memory{when}"),
        is_recent.then_some(1.0),
        json!({"oom_kills": kills, "peak_bytes": memory.peak(), "limit_bytes": limit.map(|limit| limit.bytes),
            "limit_of": limit.map(|limit| &limit.cgroup)}),
        advice::more_memory(limit),
    )
}

fn hugetlb_limit(facts: &Facts, _: &Metrics) -> Verdict {
    let pools = facts.hugetlb.as_ref().ok_or("the hugetlb controller could not be read")?;
    let Some(pool) = pools.iter().find(|pool| pool.limit_hits > 0) else { return Ok(None) };
    found(
        format!("its limit has refused it {} pages, which ends in SIGBUS or ENOMEM", size(pool.size_bytes)),
        None,
        json!({"limit_hits": pool.limit_hits, "limit_bytes": pool.limit_bytes, "usage_bytes": pool.usage_bytes}),
        advice::hugetlb_limit(facts.runtime, pool),
    )
}

fn hugepages_short(facts: &Facts, _: &Metrics) -> Verdict {
    let pools = facts.hugetlb.as_ref().ok_or("the hugetlb controller could not be read")?;
    for pool in pools {
        let used = pool.usage_bytes.ok_or("it has no hugetlb cgroup of its own")?;
        let Hugetlb { size_bytes, reserved_bytes, limit_bytes, available_bytes, local_free_bytes, .. } = *pool;
        let (available, local) = available_bytes.zip(local_free_bytes).ok_or("the pool could not be read")?;
        // A reservation is kept for it on the host, but not on any one NUMA node.
        let untouched = reserved_bytes.unwrap_or(0).saturating_sub(used);
        let needed = limit_bytes.unwrap_or(0).saturating_sub(used).max(untouched);
        let obtainable = local.min(available.saturating_add(untouched));
        if needed > obtainable {
            let (pages, needed_text, left) = (size(size_bytes), size(needed), size(obtainable));
            return found(
                format!(
                    "it may still take {needed_text} of {pages} pages, but only {left} is there for it: it risks SIGBUS"
                ),
                None,
                json!({"usage_bytes": used, "reserved_bytes": reserved_bytes, "limit_bytes": limit_bytes,
                    "available_bytes": available, "local_free_bytes": local}),
                advice::HUGEPAGES_SHORT.to_owned(),
            );
        }
    }
    Ok(None)
}

fn throttled(facts: &Facts, _: &Metrics) -> Verdict {
    facts.quotas.as_ref().ok_or(NO_STATISTICS)?;
    let Some(quota) = facts.worst_quota() else { return Ok(None) };
    long_enough(facts)?;
    let (cost, periods) = (facts.cost_of(quota), quota.throttled_periods as f64 / quota.periods.max(1) as f64);
    if cost < if periods >= THROTTLED_PERIODS { MIN_THROTTLED } else { NOTABLE } {
        return Ok(None);
    }
    found(
        format!("a quota of {:.2} CPUs stopped it for {} of the time", quota.cpus, percent(cost)),
        Some(cost),
        json!({"quota_of": quota.cgroup, "quota_cpus": quota.cpus, "periods": quota.periods,
            "throttled_periods": quota.throttled_periods, "throttled_s": quota.throttled_s}),
        advice::throttled(quota, facts),
    )
}

fn starved(facts: &Facts, _: &Metrics) -> Verdict {
    long_enough(facts)?;
    let cost = facts.kept_off_cpus().ok_or(NO_STATISTICS)? - facts.waited_for_quota().ok_or(NO_STATISTICS)?;
    if cost < NOTABLE {
        return Ok(None);
    }
    let suspects = suspects(facts, cost);
    // Samples of the threads cannot tell bursts of waiting for one another from waiting for strangers.
    if facts.pressure.cpu.full_s.is_none() && suspects.is_empty() {
        let threads = threads(facts)?;
        if threads.runnable > threads.wanted_cpus * OVERLOAD {
            return Err("without pressure files of its own, its threads' waits for one another hide any for others");
        }
    }
    let finding = found(
        format!("other work kept it off its CPUs for {} of the time", percent(cost)),
        Some(cost),
        json!({"cpus_used": facts.cpus_used(), "waited_share": facts.waited_for_cpu(),
            "quota_share": facts.waited_for_quota()}),
        advice::starved(facts.runtime),
    )?;
    Ok(finding.map(|finding| Finding { suspects, ..finding }))
}

/// `lost` is the share of the time that the workload lost to others.
fn suspects(facts: &Facts, lost: f64) -> Vec<Suspect> {
    let neighbours = &facts.neighbours;
    if neighbours.watched_s < MIN_SECONDS || neighbours.total_s < lost * neighbours.watched_s / 2.0 {
        return Vec::new();
    }
    let mut suspects = Vec::new();
    for neighbour in &neighbours.busiest {
        let (cpus_used, share) = (neighbour.ran_s / neighbours.watched_s, neighbour.ran_s / neighbours.total_s);
        if cpus_used >= SUSPECT_CPUS && share >= SUSPECT_SHARE {
            suspects.push(Suspect {
                cgroup: neighbour.cgroup.clone(),
                name: Some(neighbour.name.clone()),
                evidence: evidence(json!({"cpus_used": cpus_used, "on_cpus": neighbour.cpus, "others_share": share})),
            });
        }
    }
    suspects
}

fn oversubscribed(facts: &Facts, _: &Metrics) -> Verdict {
    let threads = threads(facts)?;
    let (runnable, cpus) = (threads.runnable, f64::from(threads.usable_cpus));
    // Half a thread too many is a helper process, or the start of the next one.
    if cpus == 0.0 || runnable <= (cpus * OVERLOAD).max(cpus + 0.5) {
        return Ok(None);
    }
    found(
        format!("{runnable:.0} threads take turns on {}", counted_cpus(threads.usable_cpus)),
        Some((1.0 - cpus / runnable) * (1.0 - facts.kept_off_cpus().unwrap_or(0.0))),
        json!({"runnable_threads": runnable, "usable_cpus": threads.usable_cpus, "waited_share": facts.waited_for_cpu()}),
        advice::oversubscribed(facts, threads),
    )
}

/// Whether it is at a memory limit, and reads in again what that made it give up. Its waits for I/O are then memory's.
fn is_thrashing(facts: &Facts) -> bool {
    let is_short = facts.memory.limits.iter().any(|limit| limit.hits > 0)
        || facts.share(facts.pressure.memory.some_s) >= Some(MEMORY_STALL);
    let rereads = [facts.work.refaults, facts.work.major_faults].map(|count| facts.rate(count));
    is_short && rereads.iter().any(|&rate| rate >= Some(REREADS_PER_SECOND))
}

fn memory_pressure(facts: &Facts, _: &Metrics) -> Verdict {
    long_enough(facts)?;
    let stalled = facts.share(facts.pressure.memory.some_s);
    let rereading = facts.waited_for_io().filter(|_| is_thrashing(facts));
    let cost = stalled.unwrap_or(0.0).max(rereading.unwrap_or(0.0));
    if cost < MEMORY_STALL {
        let is_known = stalled.is_some() || (facts.threads.is_some() && facts.work.major_faults.is_some());
        return if is_known { Ok(None) } else { Err(NO_STATISTICS) };
    }
    let limit = facts.memory.limits.iter().filter(|limit| limit.hits > 0).max_by_key(|limit| limit.hits);
    found(
        format!("it waited for {} of the time because memory is short", percent(cost)),
        Some(cost),
        json!({"stalled_share": stalled, "io_share": rereading, "limit_of": limit.map(|limit| &limit.cgroup),
            "limit_bytes": limit.map(|limit| limit.bytes), "limit_hits": limit.map(|limit| limit.hits),
            "major_faults": facts.work.major_faults, "refaults": facts.work.refaults}),
        advice::more_memory(limit),
    )
}

fn io_wait(facts: &Facts, _: &Metrics) -> Verdict {
    long_enough(facts)?;
    let cost = match facts.share(facts.pressure.io.full_s) {
        Some(stalled) => stalled,
        None => {
            // A sample or two can meet a short wait by chance.
            let threads = threads(facts)?;
            threads.blocked - 1.0 / f64::from(threads.samples)
        }
    };
    if cost < NOTABLE || is_thrashing(facts) {
        return Ok(None);
    }
    // Pressure is a mean over CPUs, so it also grows while other threads compute.
    let did_nothing_else =
        facts.pressure.io.full_s.is_none() || facts.cpus_used().is_some_and(|used| used + cost <= 1.05);
    found(
        match did_nothing_else {
            true => format!("it did nothing but wait for I/O for {} of the time", percent(cost)),
            false => format!("waits for I/O took {} of the time, as a mean over its CPUs", percent(cost)),
        },
        Some(cost),
        json!({"waited_share": facts.waited_for_io(), "cpus_used": facts.cpus_used()}),
        advice::io_wait(facts.runtime),
    )
}

fn fault_storm(facts: &Facts, _: &Metrics) -> Verdict {
    long_enough(facts)?;
    let work = &facts.work;
    let ((faults, cpu_s), system_s) = work.faults.zip(work.cpu_s).zip(work.system_s).ok_or(NO_STATISTICS)?;
    let cost = system_s / facts.elapsed_s.max(cpu_s);
    let is_storm = faults >= START_UP_FAULTS.max(cpu_s * FAULTS_PER_CPU_SECOND)
        && system_s >= cpu_s * SYSTEM_SHARE
        && faults >= facts.memory.gained_pages.unwrap_or(0) as f64 * FAULTS_PER_GAINED_PAGE;
    if !is_storm || cost < NOTABLE || is_thrashing(facts) {
        return Ok(None);
    }
    let (rate, system_share) = (faults / facts.elapsed_s, (system_s / cpu_s).min(1.0));
    found(
        format!(
            "it takes {rate:.0} page faults a second, and spends {} of its CPU time in the kernel",
            percent(system_share)
        ),
        Some(cost.min(1.0)),
        json!({"faults": faults, "system_s": system_s, "user_s": work.user_s}),
        advice::FAULT_STORM.to_owned(),
    )
}

/// Its memory, if it computes on so much that pages and their placement matter.
fn large_working_memory(facts: &Facts) -> Result<Option<Pages>, &'static str> {
    long_enough(facts)?;
    if facts.rate(facts.work.user_s.or(facts.work.cpu_s)).ok_or(NO_STATISTICS)? < BUSY_CPUS {
        return Ok(None);
    }
    Ok(Some(facts.memory.pages_in_use().ok_or(NO_MEMORY)?).filter(|pages| pages.bytes() >= LARGE_MEMORY))
}

fn remote_memory(facts: &Facts, _: &Metrics) -> Verdict {
    let memory = &facts.memory;
    if memory.host_nodes == Some(1)
        || large_working_memory(facts)?.is_none_or(|pages| pages.private_bytes < LARGE_MEMORY)
    {
        return Ok(None);
    }
    let remote = memory.remote_share().ok_or("the NUMA nodes of its memory could not be read")?;
    if remote < MUCH_REMOTE {
        return Ok(None);
    }
    found(
        format!("{} of its memory is on NUMA nodes where it does not run", percent(remote)),
        None,
        json!({"remote_share": remote, "runs_on_nodes": memory.local_nodes, "bytes_by_node": memory.anon_by_node}),
        advice::remote_memory(facts.runtime),
    )
}

fn small_pages(facts: &Facts, metrics: &Metrics) -> Verdict {
    let Some(pages) = large_working_memory(facts)? else { return Ok(None) };
    let huge = facts.huge_share().ok_or("its transparent hugepages could not be read")?;
    let tlb_misses = metric(metrics, "dtlb_mpki").or(metric(metrics, "dTLB-load-misses/ki"));
    if huge >= FEW_HUGEPAGES || tlb_misses.is_some_and(|misses| misses < TLB_MISSES_PER_KILO_INSTRUCTION) {
        return Ok(None);
    }
    let cause = advice::SmallPages::cause(&facts.memory, pages);
    found(
        format!("it computes on {} of memory, of which {} is on hugepages", size(pages.bytes()), percent(huge)),
        None,
        json!({"anon_bytes": pages.bytes(), "huge_share": huge, "transparent_mode": facts.memory.transparent_mode,
            "cause": cause.as_ref(), "dtlb_mpki": tlb_misses}),
        cause.advice(&facts.memory),
    )
}

fn idle_cpus(facts: &Facts, _: &Metrics) -> Verdict {
    let allocated = facts.cpus_allocated().ok_or(NO_STATISTICS)?;
    // One thread for each core is full use.
    let cores = facts.cores_allocated().unwrap_or(allocated);
    if facts.reservation == Reservation::None || cores < 2.0 {
        return Ok(None);
    }
    let used = facts.cpus_used().ok_or(NO_STATISTICS)?;
    // A job's totals are enough where its threads were not seen: it wanted what it used, and what it waited for.
    let waited = facts.share(facts.pressure.cpu.some_s).filter(|_| facts.reservation == Reservation::Job);
    let threads = match (&facts.threads, waited) {
        (None, Some(_)) => long_enough(facts).map(|()| None)?,
        _ => Some(threads(facts)?),
    };
    let wanted =
        threads.map_or(used / (1.0 - waited.unwrap_or(0.0)).max(0.01), |threads| used.max(threads.wanted_cpus));
    let is_asleep = wanted < BUSY_CPUS && facts.reservation != Reservation::Job;
    // One that fills its CPUs in bursts needs them, and so does one whose threads are bound to too few of them.
    let needed = wanted.max(threads.map_or(0.0, |threads| threads.cpus_when_awake.max(threads.runnable)));
    if is_asleep || needed >= cores * LOW_CPU_USE {
        return Ok(None);
    }
    found(
        format!("it uses {used:.2} of the {allocated:.0} CPUs that are set aside for it"),
        None,
        json!({"cpus_used": used, "allocated_cpus": allocated, "allocated_cores": facts.cores_allocated(),
            "runnable_threads": threads.map(|threads| threads.runnable),
            "usable_cpus": threads.map(|threads| threads.usable_cpus)}),
        advice::idle_cpus(
            facts,
            wanted.max(threads.map_or(0.0, |threads| threads.runnable)).round().max(1.0),
            allocated,
        ),
    )
}

fn metric(metrics: &Metrics, name: &str) -> Option<f64> {
    metrics.get(name).copied().flatten()
}

/// Where the processor cannot split the backend's slots, its cache misses put them down to memory or to the core.
fn backend(facts: &Facts, metrics: &Metrics, is_memory: bool) -> Verdict {
    let has_many_misses = metric(metrics, "l2_mpki").map(|misses| misses >= L2_MISSES_PER_KILO_INSTRUCTION);
    let unsplit = metric(metrics, "backend_bound").filter(|_| metric(metrics, "memory_bound").is_none());
    let (name, threshold, fate) = match (unsplit.and(has_many_misses), is_memory) {
        (None, true) => ("memory_bound", MEMORY_BOUND, "wait for memory"),
        (None, false) => ("core_bound", CORE_BOUND, "wait for execution units"),
        (Some(true), true) => ("backend_bound", BACKEND_BOUND, "wait in the backend, with many cache misses"),
        (Some(false), false) => ("backend_bound", BACKEND_BOUND, "wait in the backend, with few cache misses"),
        (Some(_), _) => return Ok(None),
    };
    let advice = advice::top_down(facts.runtime, if is_memory { "memory_bound" } else { "core_bound" }).to_owned();
    Ok(slots(facts, metrics, name, threshold, fate)?.map(|finding| Finding { advice, ..finding }))
}

/// The rule for a top-down metric, which is a share of the pipeline's slots.
fn slots(facts: &Facts, metrics: &Metrics, name: &str, threshold: f64, fate: &str) -> Verdict {
    let is_backend = matches!(name, "backend_bound" | "memory_bound" | "core_bound");
    if is_backend && metric(metrics, "backend_bound").is_some_and(|backend| backend <= BACKEND_BOUND) {
        return Ok(None);
    }
    let share = metric(metrics, name).ok_or(match (metric(metrics, "retiring"), metric(metrics, "cpi")) {
        (Some(_), _) => "this processor's counters do not tell",
        (None, Some(_)) if !metrics.contains_key("retiring") => "it takes -M topdown, on a processor that has it",
        (None, Some(_)) => "top-down gave no shares",
        _ => "it takes top-down counters",
    })?;
    let used = facts.cpus_used().ok_or(NO_STATISTICS)?;
    if share <= threshold || used < BUSY_CPUS {
        return Ok(None);
    }
    let misses = |name| metric(metrics, name).filter(|_| is_backend);
    found(
        format!("{} of the processor's slots {fate}", percent(share)),
        Some(share * used.min(1.0)),
        json!({name: share, "cpi": metric(metrics, "cpi"), "l2_mpki": misses("l2_mpki"), "llc_mpki": misses("llc_mpki")}),
        advice::top_down(facts.runtime, name).to_owned(),
    )
}

fn long_enough(facts: &Facts) -> Result<(), &'static str> {
    if facts.elapsed_s < MIN_SECONDS { Err(TOO_SHORT) } else { Ok(()) }
}

fn threads(facts: &Facts) -> Result<&Threads, &'static str> {
    long_enough(facts)?;
    let threads = facts.threads.as_ref().ok_or("its threads could not be seen")?;
    if threads.samples < MIN_SAMPLES { Err("there was no time for enough samples of its threads") } else { Ok(threads) }
}

fn found(summary: String, cost: Option<f64>, figures: serde_json::Value, advice: String) -> Verdict {
    Ok(Some(Finding { summary, cost, evidence: evidence(figures), advice, ..Finding::default() }))
}

/// The figures that are known.
fn evidence(figures: serde_json::Value) -> Evidence {
    let serde_json::Value::Object(mut evidence) = figures else { unreachable!("evidence is written as an object") };
    evidence.retain(|_, value| !value.is_null());
    evidence
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

fn counted_cpus(count: u32) -> String {
    format!("{count} CPU{}", if count == 1 { "" } else { "s" })
}
