//! Feeds arbitrary bytes to every parser of ours, and recordings on through the loop and the outputs.
//! The fuzz targets and the property tests both start here.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use crate::app::options;
use crate::app::output::Format;
use crate::app::output::stat::StatWriter;
use crate::counter::recording::read::Recording;
use crate::event::{Events, sysfs};
use crate::host::cgroup::CgroupPath;
use crate::host::{Host, cpus, memory, mounts};
use crate::hugepages::{controller, mappings};
use crate::kubernetes::pod::Pod;
use crate::kubernetes::{fit, quantity};
use crate::measure::{Row, Status, metric};
use crate::monitor::Options;
use crate::monitor::replay::Replay;
use crate::text;
use crate::workload::runtime::{apptainer, kubernetes, slurm};
use crate::workload::selection::Selection;
use crate::workload::target::Target;

/// What people type: events, targets, quantities and annotations. What is printed of them must read back the same.
pub fn arguments(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(events) = text.parse::<Events>() {
        let again: Events = events.to_string().parse().expect("a printed list is a list");
        assert_eq!(again.list.len(), events.list.len());
        assert!(events.list.iter().all(|event| again.list.contains(event)));
    }
    if let Ok(target) = text.parse::<Target>() {
        let again: Target = target.to_string().parse().expect("a printed target is a target");
        assert_eq!(again, target);
    }
    if let Some(bytes) = quantity::parse_millis(&text).and_then(|millis| u64::try_from(millis / 1000).ok()) {
        assert_eq!(quantity::parse_millis(&quantity::binary(bytes)), Some(u128::from(bytes) * 1000));
    }
    let _ = (
        text.parse::<fit::annotation::Annotation>(),
        Pod::from_list(&text),
        Pod::from_manifest(&text),
        options::duration(&text),
    );
    assert!(!text::printable(&text).contains(char::is_control));
    let field = text::csv_field(&text);
    let cell = field.strip_prefix('"').unwrap_or(&field);
    assert!(!cell.trim_start().starts_with(['=', '+', '-', '@']));
}

/// What the kernel and runtimes write.
pub fn host_files(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for cpus in [cpus::parse_list(&text), cpus::parse_mask(&text)].into_iter().flatten() {
        assert!(cpus.last().is_none_or(|&last| last < cpus::MAX_CPUS));
    }
    for mount in mounts::parse_table(&text).mounts {
        assert!(!mounts::escape(&mount.point).contains(char::is_whitespace));
    }
    let _ = memory::Meminfo::new("meminfo".into(), text.to_string()).bytes("MemTotal");
    let _ = mappings::parse(text.lines());
    let _ = (controller::parse_numa_stat(&text), controller::split_name(&text), sysfs::Field::parse(&text));
    let _ = (kubernetes::parse_pod(&text), kubernetes::parse_container(&text), slurm::parse_title(&text));
    if let Some(title) = apptainer::Title::parse(&text) {
        assert_eq!(title.text(), text);
    }
    if let Some(cgroup) = CgroupPath::new(OsStr::from_bytes(bytes)) {
        assert_eq!(CgroupPath::from_text(&cgroup.text()).as_ref(), Some(&cgroup));
        assert_eq!(CgroupPath::from_text(&text::printable(&cgroup.text())).as_ref(), Some(&cgroup));
        let _ = crate::workload::identify(&cgroup);
    }
}

/// A recording, replayed in every way that `stat` can, with its rows written in every format.
pub fn recording(bytes: &[u8]) {
    // A root that tells nothing but its processor.
    static HOST: LazyLock<Host> =
        LazyLock::new(|| Host::open(concat!(env!("CARGO_MANIFEST_DIR"), "/src/fuzzing/zen4")).unwrap());
    let parse = || Recording::parse(bytes, Path::new("counters.jsonl"));
    let Ok(recording) = parse() else { return };
    let targets = recording.cgroups.iter().filter_map(|cgroup| cgroup.text().parse().ok()).collect();
    let under = Selection::Under("/".parse().expect("the root is a target"));
    for (selection, replay_whole, events, format) in [
        (Selection::Targets(targets), false, None, Format::Json),
        (Selection::All, false, None, Format::Table),
        (Selection::All, true, None, Format::Json),
        (under, true, Some(Events::cpi()), Format::Csv),
    ] {
        let mut options = events.into_iter().fold(Options::default(), Options::events);
        options.replay_whole = replay_whole;
        options.request.topics = if replay_whole { metric::topics() } else { Vec::new() };
        let replay = parse().and_then(|recording| Replay::new(&HOST, recording, &selection, &options));
        let Ok(mut monitor) = replay.and_then(Replay::into_monitor) else { continue };
        let mut writer = StatWriter::new(format, monitor.layout(), None, !replay_whole);
        while let Some(sweep) = monitor.sweep() {
            sweep.rows.iter().for_each(check_row);
            let mut output = Vec::new();
            writer.write(sweep, &HOST.take_warnings(), &mut output).expect("memory takes any output");
            let output = String::from_utf8(output).expect("output is text");
            assert!(!output.contains(|c: char| c.is_control() && c != '\n'));
            if format == Format::Json {
                let objects = output.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
                assert_eq!(objects.count(), sweep.rows.len());
            }
        }
    }
}

/// What holds for every row, whatever was read.
fn check_row(row: &Row) {
    assert!(row.cpi().is_none_or(|cpi| cpi.is_normal() && cpi > 0.0));
    assert!(row.running_ratio().is_none_or(|ratio| (0.0..=1.0).contains(&ratio)));
    let mut shares = row.metrics().filter(|(name, _)| name.ends_with("_bound")).filter_map(|(_, share)| share);
    assert!(shares.all(|share| (0.0..=1.0).contains(&share)));
    assert!(row.complete() == matches!(row.status(), Status::Ok | Status::Idle | Status::Gone));
    let has_unknown = row.counts().contains(&None) || row.metrics().any(|(_, value)| value.is_none());
    assert!(!row.notes().is_empty() || (row.complete() && !has_unknown));
    if row.status() == Status::Idle {
        assert!(row.counts().iter().flatten().all(|&count| count == 0));
    }
}

#[cfg(test)]
mod properties;
