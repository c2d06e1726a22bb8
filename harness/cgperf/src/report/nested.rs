//! Makes the reports of a whole host add up, where one workload lies inside another.

use std::collections::HashMap;
use std::sync::Arc;

use super::Report;
use crate::error::listing;
use crate::note::{Code, Note};
use crate::workload::Workload;
use crate::workload::target::Subject;

/// Takes each workload's CPU time out of the report of the one around it, whose findings still cover both.
///
/// A pod with containers is left out, unless it has had OOM kills in containers that are gone.
pub(crate) fn count_once(reports: &mut Vec<(Arc<Subject>, Report)>) {
    let whole: Vec<Report> = reports.iter().map(|(_, report)| report.clone()).collect();
    let mut is_kept = vec![true; reports.len()];
    for (outer, inner) in inner_by_outer(reports) {
        let inner: Vec<&Report> = inner.into_iter().map(|place| &whole[place]).collect();
        let (subject, report) = &mut reports[outer];
        if subject.workload.as_ref().is_some_and(Workload::is_pod) {
            let known_kills = inner.iter().filter_map(|container| container.memory.oom_kills).sum();
            is_kept[outer] = report.memory.oom_kills > Some(known_kills);
            report.findings.retain(|finding| finding.id == "oom-killed");
        }
        subtract(report, &inner);
    }
    let mut is_kept = is_kept.into_iter();
    reports.retain(|_| is_kept.next() == Some(true));
}

/// By places in `reports`. One that has no cgroup lies in the job that started it.
fn inner_by_outer(reports: &[(Arc<Subject>, Report)]) -> HashMap<usize, Vec<usize>> {
    let subjects = || reports.iter().map(|(subject, _)| subject).zip(0..);
    let by_cgroup: HashMap<_, _> =
        subjects().filter_map(|(subject, place)| Some((subject.cgroup.clone()?, place))).collect();
    let is_job = |workload: &&Workload| workload.is_job();
    let jobs: HashMap<&str, usize> = subjects()
        .filter_map(|(subject, place)| Some((subject.workload.as_ref().filter(is_job)?.id.as_str(), place)))
        .collect();
    let mut inner: HashMap<usize, Vec<usize>> = HashMap::new();
    for (subject, place) in subjects() {
        let outer = match &subject.cgroup {
            Some(cgroup) => cgroup.and_ancestors().skip(1).find_map(|ancestor| by_cgroup.get(&ancestor)),
            None => subject.workload.as_ref().and_then(|workload| jobs.get(workload.in_job()?)),
        };
        outer.into_iter().for_each(|&outer| inner.entry(outer).or_default().push(place));
    }
    inner
}

fn subtract(report: &mut Report, inner: &[&Report]) {
    let own = |figure: fn(&Report) -> Option<f64>| {
        let inner: f64 = inner.iter().map(|inner| figure(inner)).sum::<Option<f64>>()?;
        Some((figure(report)? - inner).max(0.0))
    };
    let (used_s, user_s, system_s) = (own(Report::used_s), own(|it| it.cpu.user_s), own(|it| it.cpu.system_s));
    report.cpu.used = used_s.map(|used_s| used_s / report.elapsed_s).filter(|used| used.is_finite());
    (report.cpu.user_s, report.cpu.system_s) = (user_s, system_s);
    let names = listing(inner.iter().filter_map(|inner| inner.title.clone()));
    let message = format!("its CPU time leaves out {names}, inside it; its memory, waits and findings do not");
    report.add_note(&Note::new(Code::InnerLeftOut, message));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::cgroup::CgroupPath;
    use crate::report::{Cpu, Memory};

    const POD: &str = "/kubepods/pod2d389a9b-5d4b-4d86-a9ac-4df8784159ca";

    fn report(path: &str, elapsed_s: f64, cpu_s: f64, oom_kills: u64) -> (Arc<Subject>, Report) {
        let subject = Subject::from(crate::workload::identify(&CgroupPath::new(path).unwrap()).unwrap());
        let cpu = Cpu { used: Some(cpu_s / elapsed_s), ..Cpu::default() };
        let memory = Memory { oom_kills: Some(oom_kills), ..Memory::default() };
        (Arc::new(subject), Report { elapsed_s, cpu, memory, ..Report::default() })
    }

    fn cpu_times(mut reports: Vec<(Arc<Subject>, Report)>) -> Vec<f64> {
        count_once(&mut reports);
        reports.iter().map(|(_, report)| report.used_s().unwrap()).collect()
    }

    #[test]
    fn each_level_keeps_only_its_own_time() {
        let job = "/slurmstepd.scope/job_7";
        let outer = format!("{job}/docker-{:064x}.scope", 1);
        let inner = format!("{outer}/libpod-{:064x}.scope", 2);
        let reports = vec![report(job, 4.0, 8.0, 0), report(&outer, 4.0, 5.0, 0), report(&inner, 2.0, 1.0, 0)];
        assert_eq!(cpu_times(reports), [3.0, 4.0, 1.0]);
    }

    #[test]
    fn a_pod_stays_only_for_kills_that_its_containers_do_not_show() {
        let container = format!("{POD}/{:064x}", 1);
        let with_kills =
            |pod, its_container| vec![report(POD, 4.0, 3.0, pod), report(&container, 4.0, 2.0, its_container)];
        assert_eq!(cpu_times(with_kills(1, 1)), [2.0]);
        assert_eq!(cpu_times(with_kills(3, 1)), [1.0, 2.0]);
    }
}
