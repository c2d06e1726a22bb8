//! Makes one report of the parts of one run: those of a job's hosts, and those of a recorder that was restarted.
//!
//! Amounts are added, and each ratio is worked out again from the sums. Memory is that of the fullest host, since it is
//! asked for by the node.

use std::collections::{BTreeMap, BTreeSet};

use super::counted::Ratio;
use super::overlap::{self, Period};
use super::{Cpu, Finding, HostSummary, Memory, Report, Waited, clocks, rules};
use crate::error::listing;
use crate::measure::metric::CPI;
use crate::note::{Code, Note};
use crate::workload::runtime::hostlist;

/// `parts` are those of one run, as [`super::runs::split`] finds them. There is at least one.
pub(crate) fn merge(parts: Vec<Report>) -> Report {
    // One that was merged before has nothing more to learn.
    if let [report] = &parts[..]
        && !report.per_host.is_empty()
    {
        return report.clone();
    }
    let mut by_host: BTreeMap<Vec<String>, Vec<Report>> = BTreeMap::new();
    parts.into_iter().for_each(|part| by_host.entry(part.hosts.clone()).or_default().push(part));
    let mut hosts: Vec<Report> = by_host.into_values().map(one_after_another).collect();
    let reported: BTreeSet<String> = hosts.iter().flat_map(node_names).collect();
    let host_count = hosts.len();
    let skew = clocks::align(&mut hosts);
    let mut report = if host_count == 1 { hosts.remove(0) } else { side_by_side(&hosts) };
    match skew {
        Some(skew) if skew.is_in_doubt => report.mark_incomplete(&skew.note),
        Some(skew) => report.add_note(&skew.note),
        None => {}
    }
    note_missing_hosts(&mut report, &reported, host_count);
    report
}

/// The parts of one host.
fn one_after_another(mut all: Vec<Report>) -> Report {
    if all.len() == 1 {
        return all.remove(0);
    }
    let (mut parts, counted) =
        (overlap::disjoint(&all, Period::of_statistics), overlap::disjoint(&all, Period::of_counts));
    let is_whole = parts.iter().all(Report::is_whole_life);
    let (started, elapsed_s) = span(if is_whole { &parts } else { &all });
    if parts.len() == 1
        && (is_whole || (parts == counted && parts[0].elapsed_s >= elapsed_s * (1.0 - overlap::TOLERANCE)))
    {
        return parts.remove(0);
    }
    let mut report = combine(&parts, |part| part.elapsed_s);
    (report.started, report.elapsed_s, report.memory) = (started, elapsed_s, memory(&all));
    set_counts(&mut report, &counted);
    let covered_s: f64 = parts.iter().map(|part| part.elapsed_s).sum();
    report.cpu.used = sum(&parts, Report::used_s).map(|cpu_s| cpu_s / if is_whole { elapsed_s } else { covered_s });
    report.cpu.used = report.cpu.used.filter(|used| used.is_finite());
    report.cpu.allocated = parts.iter().filter_map(|part| part.cpu.allocated).reduce(f64::max);
    report.cpu.cores_allocated = parts.iter().filter_map(|part| part.cpu.cores_allocated).reduce(f64::max);
    // Each part has its cgroup's kills since its creation.
    all.sort_by(|a, b| a.ended().total_cmp(&b.ended()));
    let kills_by_life: BTreeMap<_, _> = all.iter().map(|part| (part.life_id(), part.memory.oom_kills)).collect();
    report.memory.oom_kills = known_kills(kills_by_life.into_values());
    report.life = all[all.len() - 1].life.clone();
    report.life.iter_mut().for_each(|life| life.from_birth = is_whole);
    if !is_whole {
        let unseen = [Code::StartedBefore, Code::StillRunning].map(Code::as_str);
        let has_ended = report.life.as_ref().is_some_and(|life| life.has_ended);
        report.notes.retain(|note| !unseen.contains(&note.code.as_str()) || (!has_ended && note.code == unseen[1]));
        let counted_s: f64 = counted.iter().map(|part| Period::of_counts(part).length()).sum();
        let why = format!("the recorder was restarted, and saw {counted_s:.1} s of it in {} parts", all.len());
        report.mark_incomplete(&Note::new(Code::SeenInParts, why));
    }
    report
}

/// One report from each host.
fn side_by_side(hosts: &[Report]) -> Report {
    let (_, elapsed_s) = span(hosts);
    // A job holds a node from its start to its end, also where its cgroup was there for only part of that time.
    let time_of = |host: &Report| if host.is_whole_life() { elapsed_s } else { host.elapsed_s };
    let used = |host: &Report| Some(host.used_s()? / time_of(host)).filter(|used| used.is_finite());
    let mut report = combine(hosts, time_of);
    (report.cpu.used, report.cpu.allocated) = (sum(hosts, used), sum(hosts, |host| host.cpu.allocated));
    if hosts.iter().any(|host| host.cpu.cores_allocated.is_some()) {
        report.cpu.cores_allocated = sum(hosts, |host| host.cpu.cores_allocated.or(host.cpu.allocated));
    }
    // CPUs are asked for alike on each node, so fewer would slow the hosts that use theirs.
    if !hosts.iter().all(|host| host.findings.iter().any(|finding| finding.id == "idle-cpus")) {
        report.findings.retain(|finding| finding.id != "idle-cpus");
    }
    report.memory.oom_kills = known_kills(hosts.iter().map(|host| host.memory.oom_kills));
    report.job.iter_mut().for_each(|job| job.node = None);
    report.per_host = hosts.iter().map(|host| summary(host, used(host))).collect();
    for finding in &mut report.findings {
        let has_it = |host: &&Report| host.findings.iter().any(|other| other.id == finding.id);
        let worst = hosts.iter().find(|host| host.findings.contains(finding));
        let (count, worst) = (hosts.iter().filter(has_it).count(), worst.map(|host| host.hosts.join(" ")));
        let place = match count {
            1 => format!("on {}", worst.as_deref().unwrap_or_default()),
            _ => format!("on {count} of {} hosts, such as {}", hosts.len(), worst.as_deref().unwrap_or_default()),
        };
        finding.summary = format!("{place}, {}", finding.summary);
        finding.evidence.extend([("host".to_owned(), worst.into()), ("hosts".to_owned(), count.into())]);
    }
    for note in &mut report.notes {
        let noted = hosts.iter().filter(|host| host.notes.iter().any(|other| other.code == note.code));
        if noted.clone().count() < hosts.len() {
            note.message = format!("on {}: {}", listing(noted.flat_map(|host| &host.hosts)), note.message);
        }
    }
    rules::check_balance(&mut report);
    report
}

/// What parts come to, whichever way they lie. `time_of` is the time that a part stands for.
fn combine(parts: &[Report], time_of: impl Fn(&Report) -> f64) -> Report {
    let first_known = |field: fn(&Report) -> &Option<String>| parts.iter().find_map(|part| field(part).clone());
    let common = |field: fn(&Report) -> &Option<String>| {
        field(&parts[0]).clone().filter(|_| parts.iter().all(|part| field(part) == field(&parts[0])))
    };
    let waited = |share: fn(&Waited) -> Option<f64>| {
        let waited_s = sum(parts, |part| Some(share(&part.waited)? * part.elapsed_s))?;
        Some(waited_s / parts.iter().map(&time_of).sum::<f64>()).filter(|share| share.is_finite())
    };
    let (started, elapsed_s) = span(parts);
    let common_or_mixed = |field| common(field).or_else(|| first_known(field).map(|_| "mixed".to_owned()));
    let mut report = Report {
        kind: first_known(|part| &part.kind),
        id: first_known(|part| &part.id),
        name: first_known(|part| &part.name),
        user: first_known(|part| &part.user),
        cgroup: common(|part| &part.cgroup),
        title: parts.iter().find(|part| part.name.is_some()).unwrap_or(&parts[0]).title.clone(),
        hosts: parts.iter().flat_map(|part| part.hosts.clone()).collect::<BTreeSet<_>>().into_iter().collect(),
        processor: common(|part| &part.processor),
        started,
        elapsed_s,
        complete: Some(parts.iter().all(|part| part.complete == Some(true))),
        cpu: Cpu {
            user_s: sum(parts, |part| part.cpu.user_s),
            system_s: sum(parts, |part| part.cpu.system_s),
            throttled_s: sum(parts, |part| part.cpu.throttled_s),
            is_reserved: parts.iter().all(|part| part.cpu.is_reserved),
            ..Cpu::default()
        },
        memory: memory(parts),
        waited: Waited {
            cpu: waited(|waited| waited.cpu),
            memory: waited(|waited| waited.memory),
            io: waited(|waited| waited.io),
            quota: waited(|waited| waited.quota),
        },
        source: common_or_mixed(|part| &part.source),
        scope: common_or_mixed(|part| &part.scope),
        running_ratio: parts.iter().filter_map(|part| part.running_ratio).reduce(f64::min),
        job: parts.iter().filter_map(|part| part.job.clone()).max_by_key(|job| job.nodes.is_some()),
        ..Report::default()
    };
    set_counts(&mut report, parts);
    add_verdicts(&mut report, parts);
    report
}

/// `None` unless every part knows it.
fn sum(parts: &[Report], figure: impl Fn(&Report) -> Option<f64>) -> Option<f64> {
    parts.iter().map(figure).sum()
}

/// A kill that one part saw counts even if another could not read the figure.
fn known_kills(kills: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    let kills: Vec<Option<u64>> = kills.collect();
    let seen = kills.iter().flatten().fold(0, |sum: u64, kills| sum.saturating_add(*kills));
    (seen > 0 || !kills.contains(&None)).then_some(seen)
}

/// The first start, and the time from then to the last end.
fn span(parts: &[Report]) -> (Option<f64>, f64) {
    let started = parts.iter().filter_map(|part| part.started).reduce(f64::min);
    let until_end = |part: &Report| part.started.zip(started).map_or(0.0, |(own, first)| own - first) + part.elapsed_s;
    (started, parts.iter().map(until_end).fold(0.0, f64::max))
}

fn memory(parts: &[Report]) -> Memory {
    let fullest = &parts.iter().max_by_key(|part| part.memory.peak_bytes).unwrap_or(&parts[0]).memory;
    let working_bytes = |part: &Report| Some(part.memory.working_bytes? as f64);
    let share = |share: fn(&Memory) -> Option<f64>| {
        let bytes = sum(parts, |part| match working_bytes(part)? {
            0.0 => Some(0.0),
            bytes => Some(share(&part.memory)? * bytes),
        });
        Some(bytes? / sum(parts, working_bytes)?).filter(|share| share.is_finite())
    };
    Memory {
        peak_is_exact: fullest.peak_bytes.map(|_| parts.iter().all(|part| part.memory.peak_is_exact == Some(true))),
        needed_bytes: parts.iter().filter_map(|part| part.memory.needed_bytes).max(),
        huge_share: share(|memory| memory.huge_share),
        remote_share: share(|memory| memory.remote_share),
        ..fullest.clone()
    }
}

/// Sets what comes from the counters: counts, metrics and timelines.
fn set_counts(report: &mut Report, parts: &[Report]) {
    (report.counts, report.metrics, report.metric_bases) = Default::default();
    report.timelines = parts.iter().flat_map(|part| part.timelines.clone()).collect();
    for name in parts.iter().flat_map(|part| part.counts.keys()).collect::<BTreeSet<_>>() {
        let total = parts.iter().try_fold(0, |sum: u64, part| sum.checked_add((*part.counts.get(name)?)?));
        report.counts.insert(name.clone(), total);
    }
    let mut names: BTreeSet<&str> = parts.iter().flat_map(|part| part.metrics.keys()).map(String::as_str).collect();
    names.extend(parts.iter().any(|part| part.cpi.is_some()).then_some(CPI));
    for name in names {
        let mut ratio = Ratio::default();
        for part in parts {
            let (value, base) = (part.metrics.get(name).copied().flatten(), part.metric_bases.get(name).copied());
            let instructions = || Some((*part.counts.get("instructions")?)? as f64);
            match name {
                CPI => ratio.add(part.cpi, base.or_else(instructions), part.used_s()),
                _ => ratio.add(value, base, part.used_s()),
            }
        }
        let known = ratio.total(sum(parts, Report::used_s));
        report.metrics.insert(name.to_owned(), known.map(|(value, _)| value));
        report.metric_bases.extend(known.map(|(_, base)| (name.to_owned(), base)));
    }
    report.cpi = report.metrics.get(CPI).copied().flatten();
}

/// Each finding is that of the part that it cost the most.
fn add_verdicts(report: &mut Report, parts: &[Report]) {
    let mut findings: Vec<&Finding> = parts.iter().flat_map(|part| &part.findings).collect();
    findings.sort_by(|a, b| Finding::by_cost(a, b));
    let mut seen = BTreeSet::new();
    report.findings = findings.into_iter().filter(|finding| seen.insert(&finding.id)).cloned().collect();
    let unchecked = parts.iter().flat_map(|part| &part.unchecked);
    report.unchecked = unchecked.filter(|unchecked| seen.insert(&unchecked.id)).cloned().collect();
    let mut seen = BTreeSet::new();
    report.notes = parts.iter().flat_map(|part| &part.notes).filter(|note| seen.insert(&note.code)).cloned().collect();
}

fn summary(host: &Report, cpus_used: Option<f64>) -> HostSummary {
    HostSummary {
        host: host.hosts.join(" "),
        elapsed_s: host.elapsed_s,
        complete: host.complete,
        cpus_used,
        cpus_allocated: host.cpu.allocated,
        cpi: host.cpi,
        peak_bytes: host.memory.peak_bytes,
        oom_kills: host.memory.oom_kills,
        findings: host.findings.iter().map(|finding| finding.id.clone()).collect(),
    }
}

/// What Slurm may call a report's host.
fn node_names(host: &Report) -> Vec<String> {
    let short = host.hosts.iter().filter_map(|name| Some(name.split_once('.')?.0.to_owned()));
    short.chain(host.hosts.clone()).chain(host.job.as_ref().and_then(|job| job.node.clone())).collect()
}

fn note_missing_hosts(report: &mut Report, reported: &BTreeSet<String>, host_count: usize) {
    let Some(job) = &report.job else { return };
    let nodes = job.nodes.as_deref().and_then(hostlist::expand);
    let Some(expected) = nodes.as_ref().map(Vec::len).or(job.node_count.map(|count| count as usize)) else {
        let why = "its list of nodes could not be read, so there is no telling whether a host is missing";
        return report.add_note(&Note::new(Code::NodesUnknown, why));
    };
    if host_count >= expected || report.notes.iter().any(|note| note.code == Code::HostMissing.as_str()) {
        return;
    }
    report.missing_hosts = nodes.into_iter().flatten().filter(|node| !reported.contains(node)).collect();
    let missing = expected - host_count;
    // A host whose name is not Slurm's for it cannot be crossed off the list.
    if report.missing_hosts.len() != missing {
        report.missing_hosts.clear();
    }
    let which =
        if report.missing_hosts.is_empty() { String::new() } else { format!(" ({})", listing(&report.missing_hosts)) };
    let why = format!(
        "there is no report from {missing} of its {expected} nodes{which}: \
         nothing was started there, it has not ended there, or no recorder ran there"
    );
    report.mark_incomplete(&Note::new(Code::HostMissing, why));
}
