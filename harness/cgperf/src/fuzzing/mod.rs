//! Feeds arbitrary bytes to every parser of ours. The fuzz targets and the property tests both start here.

use std::path::Path;

use crate::counter::recording::read::Recording;
use crate::event::{Events, sysfs};
use crate::host::cgroup::CgroupPath;
use crate::host::{cpus, memory, mounts};
use crate::hugepages::{cgroups, mappings};
use crate::kubernetes::fit;
use crate::kubernetes::quantity;
use crate::measure::{Layout, Measurement, Status, Tally};
use crate::text;
use crate::workload::runtime::{apptainer, kubernetes, slurm};
use crate::workload::shapes;
use crate::workload::target::Target;

/// What people type: events, targets, quantities and annotations. What is printed of them must read back the same.
pub fn arguments(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(events) = text.parse::<Events>() {
        let again: Events = events.to_string().parse().expect("a printed list is a list");
        assert_eq!(again.list.len(), events.list.len());
    }
    if let Ok(target) = text.parse::<Target>() {
        assert!(!target.to_string().is_empty());
    }
    if let Some(bytes) = quantity::parse_millis(&text).and_then(|millis| u64::try_from(millis / 1000).ok()) {
        assert_eq!(quantity::parse_millis(&quantity::binary(bytes)), Some(u128::from(bytes) * 1000));
    }
    let _ = text.parse::<fit::Request>();
    assert!(!text::printable(&text).contains(char::is_control));
    assert!(
        !text::csv_field(&text).trim_start_matches(['"', ' ']).starts_with(['=', '+', '-', '@']) || text.contains('"')
    );
}

/// What the kernel and runtimes write.
pub fn host_files(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for cpus in [cpus::parse_list(&text), cpus::parse_mask(&text)].into_iter().flatten() {
        assert!(cpus.last().is_none_or(|&last| last < cpus::MAX_CPUS));
    }
    for mount in mounts::parse_table(&text).unwrap_or_default() {
        assert!(!mounts::escape(&mount.point).contains(char::is_whitespace));
    }
    let _ = memory::Meminfo::new("meminfo".into(), text.to_string()).bytes("MemTotal");
    let _ = mappings::Mapped::default().add(text.lines().map(str::to_owned));
    let _ = (cgroups::parse_numa_stat(&text), cgroups::split_name(&text), sysfs::Field::parse(&text));
    let _ = (kubernetes::parse_pod(&text), kubernetes::parse_container(&text), slurm::parse_title(&text));
    if let Some(title) = apptainer::Title::parse(&text) {
        assert_eq!(title.text(), text);
    }
    if let Some(cgroup) = CgroupPath::new(&*text) {
        assert!(cgroup.text().starts_with('/') && !cgroup.text().contains("/../"));
        let _ = shapes::classify(&cgroup);
    }
}

/// A recording, and the arithmetic on whatever it holds.
pub fn recording(bytes: &[u8]) {
    let Ok(mut recording) = Recording::parse(bytes, Path::new("counters.jsonl")) else { return };
    let _ = recording.keep_only(&Events::cpi());
    let layout = Layout::new(&recording.events, recording.scope);
    let (mut tally, mut measurement) = (Tally::new(&layout), Measurement::default());
    for sweep in &recording.sweeps {
        recording.records[sweep.clone()]
            .iter()
            .filter_map(|record| recording.reading(record))
            .for_each(|reading| tally.observe(&layout, reading));
        tally.end_round();
        tally.close(&layout, false, &mut measurement);
        assert!(measurement.cpi.is_none_or(|cpi| cpi.is_normal() && measurement.status == Status::Ok));
        assert!(measurement.running_ratio.is_none_or(|ratio| (0.0..=1.0).contains(&ratio)));
    }
}

#[cfg(test)]
mod properties;
