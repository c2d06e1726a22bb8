//! A program written against the release. `ci/compat` compiles it with today's crates, and never runs it.
//!
//! cargo-semver-checks finds what was removed, but not a parameter, result or field whose type has changed.

use std::collections::BTreeSet;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

/// Compiles only if each expression has exactly that type.
macro_rules! typed {
    ($($value:expr => $type:ty),+ $(,)?) => { $({ let value = $value; let _: std::marker::PhantomData<$type> = type_of(&value); })+ };
}

fn type_of<T>(_: &T) -> std::marker::PhantomData<T> {
    std::marker::PhantomData
}

pub fn counting(host: &cgperf::Host, row: &cgperf::Row, error: &cgperf::Error) -> cgperf::Result<()> {
    use cgperf::*;
    let (target, events): (Target, Events) = ("job:1".parse()?, "cycles".parse()?);
    let _ = Selection::Under(target.clone());
    let options = Options::default().events(events).backend(Backend::Auto);
    let mut monitor: Monitor = Monitor::start(host, &Selection::Targets(vec![target]), &options)?;
    typed! {
        Host::open("/") => Result<Host>,
        Host::open(PathBuf::new()) => std::result::Result<Host, Error>,
        host.take_advice() => Vec<String>,
        host.workloads() => Result<Vec<Workload>>,
        host.hugepages() => Result<Hugepages>,
        monitor.events() => &Events,
        monitor.events().names().len() => usize,
        monitor.events().names().next() => Option<&str>,
        monitor.sweep() => Option<Sweep<'_>>,
        monitor.sweep().unwrap().time_s => f64,
        monitor.sweep().unwrap().rows => &[Row],
        row.cgroup() => Option<&CgroupPath>,
        row.cgroup().unwrap().as_path() => &Path,
        row.workload() => Option<&Workload>,
        row.source() => Source,
        row.scope() => &'static str,
        row.elapsed() => Duration,
        row.status() => Status,
        row.counts() => &[Option<u64>],
        [row.running_ratio(), row.cpi(), row.cpus()] => [Option<f64>; 3],
        error.kind() => ErrorKind,
        error.cause() => &str,
        error.fix() => Option<&str>,
        [row.source().as_str(), row.status().as_str(), error.kind().as_str()] => [&'static str; 3],
    }
    Ok(())
}

pub fn workload(workload: &cgperf::Workload) {
    use cgperf::*;
    typed! {
        &workload.cgroup => &Option<CgroupPath>,
        workload.kind => Kind,
        workload.kind.as_str() => &'static str,
        &workload.id => &String,
        [&workload.name, &workload.pod_uid, &workload.pod_name] => [&Option<String>; 3],
        [&workload.namespace, &workload.user] => [&Option<String>; 2],
        workload.target() => String,
    }
}

pub fn hugepages(pages: &cgperf::Hugepages, pool: &cgperf::Pool, node: &cgperf::Node, share: &cgperf::NodePool) {
    use cgperf::*;
    let transparent = &pages.transparent;
    typed! {
        &pages.pools => &Vec<Pool>,
        &pages.nodes => &Vec<Node>,
        transparent => &Transparent,
        &transparent.mode => &Option<String>,
        [transparent.anon_bytes, transparent.shmem_bytes, transparent.file_bytes] => [Option<u64>; 3],
        [pool.size_bytes, pool.total, share.size_bytes, share.total] => [u64; 4],
        [pool.free, pool.reserved, pool.surplus, pool.available, share.free, share.surplus] => [Option<u64>; 6],
        node.id => u32,
        &node.cpus => &Option<BTreeSet<u32>>,
        [node.memory_bytes, node.memory_without_hugepages_bytes] => [Option<u64>; 2],
        &node.pools => &Vec<NodePool>,
    }
}

pub fn checking(book: &mdbook_proof::Book, options: &mdbook_proof::Options, log: &mut dyn Write) {
    use mdbook_proof::*;
    typed! {
        Book::open("book") => Result<Book>,
        Book::open(PathBuf::new()) => std::result::Result<Book, Error>,
        book.reports_folder() => PathBuf,
        [book.check(options, log), book.update(options, log)] => [Result<Report>; 2],
        [Evidence::of(book), Evidence::read(&[PathBuf::new()])] => [Result<Evidence>; 2],
        Evidence::of(book).unwrap().covers(book, log) => bool,
        Suite::new("book").program("program").program(PathBuf::new()).run() => ExitCode,
        cli::main() => ExitCode,
        Options::from_env() => Result<Options>,
        [&options.require, &options.needing] => [&Vec<String>; 2],
        options.timeout_scale => f64,
        &options.label => &String,
        &options.path => &Vec<PathBuf>,
        options.jobs => NonZeroUsize,
        &options.only => &Vec<Place>,
        options.kind => Option<Kind>,
        Place { file: PathBuf::new(), line: Some(1_usize) } => Place,
        Place::from("page.md:1") => Place,
        Error::Pages(vec![Mistake { path: PathBuf::new(), line: 1_usize, message: String::new() }]) => Error,
        Error::Io { path: PathBuf::new(), source: std::io::Error::other("") } => Error,
        Error::Setup(String::new()) => Error,
    }
}

pub fn reports(report: &mdbook_proof::Report, entry: &mdbook_proof::Entry, path: &Path) {
    use mdbook_proof::*;
    typed! {
        Report::read(path) => Result<Report>,
        [report.write(path), report.write_junit(path)] => [Result<()>; 2],
        report.count(Status::Passed) => usize,
        [&report.label, &report.kernel, &report.architecture, &report.time] => [&String; 4],
        &report.snippets => &Vec<Entry>,
        [&entry.file, &entry.id, &entry.command] => [&String; 3],
        entry.line => usize,
        entry.status => Status,
        &entry.message => &Option<String>,
        entry.seconds => f64,
    }
}
