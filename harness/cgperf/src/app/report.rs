//! `cgperf report`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::archive::name::Wanted;
use super::archive::read::{Filter, each_run, read_file};
use super::options::{last_moment, moment};
use super::output::{self, Format};
use super::{Context, Outcome, private};
use crate::error::{Error, Result, Topic};
use crate::host::{Host, users};
use crate::note::Code;
use crate::report::{Report, merge, runs};
use crate::workload::job::is_job_kind;

/// How many lines a list has, unless it is for a program.
const LISTED: usize = 20;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Files of reports; with --from, one target: job:N, instance://NAME, container:NAME or pod:NAMESPACE/NAME
    #[arg(value_name = "FILE|TARGET", required_unless_present = "from")]
    names: Vec<PathBuf>,
    /// The directory of `cgperf record`. With no target, list its reports, the most wasteful first
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
    /// Only this user's, by name or id
    #[arg(short, long, requires = "from")]
    user: Option<String>,
    /// Only what ran after this: a date, a local time such as 2026-03-01T14:00, or 7d for that long ago
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<f64>,
    /// Only what ran before this, or on this date
    #[arg(long, value_name = "WHEN", value_parser = last_moment)]
    until: Option<f64>,
    /// List this many [default: 20 in a table or page, else all]
    #[arg(short = 'n', long, value_name = "N", requires = "from", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Write one self-contained web page, with a timeline, instead
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    let filter = Filter {
        target: target(&args)?,
        uid: args.user.as_deref().map(uid_of).transpose()?,
        since: args.since,
        until: args.until,
    };
    if args.since.zip(args.until).is_some_and(|(since, until)| since > until) {
        return Err(Error::usage("--since is later than --until").with_fix("swap them").into());
    }
    let is_for_people = context.format == Format::Table || args.html.is_some();
    let limit = args.limit.map(|limit| limit as usize).or(is_for_people.then_some(LISTED));
    let list = |dir| most_wasteful(&context.host, dir, &filter, limit, args.html.is_some());
    let (reports, is_list) = match &args.from {
        None => (from_files(&context.host, &args.names, &filter)?, false),
        Some(dir) if filter.target.as_ref().is_none_or(|target| target.is_array) => (list(dir)?, true),
        Some(dir) => match runs_of_target(&context.host, dir, &filter, &args.names[0].to_string_lossy())? {
            Some(runs) => (runs, false),
            None => (list(dir)?, true),
        },
    };
    context.warn_of_replays(&reports);
    let warnings = context.take_warnings();
    if let Some(path) = &args.html {
        if reports.is_empty() {
            let error = Error::not_found(format!("there is no report to show, so {} was not written", path.display()));
            return Err(error.about(Topic::Reports).with_fix("leave out some of --since, --until and --user").into());
        }
        write_page(path, &output::html::page(&reports, &warnings))?;
        return Ok(ExitCode::SUCCESS);
    }
    context.print(&match context.format {
        Format::Table if is_list => output::jobs::list(&reports),
        format => output::report::render(&reports, format, &warnings),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn target(args: &Args) -> Result<Option<Wanted>> {
    match (&args.from, &args.names[..]) {
        (None, _) | (_, []) => Ok(None),
        (_, [target]) => target.to_string_lossy().parse().map(Some),
        _ => Err(Error::usage("--from takes one target").with_fix("name one, or none for a list")),
    }
}

fn uid_of(user: &str) -> Result<u32> {
    let unknown = || {
        Error::not_found(format!("this host knows no user {user:?}, or its directory service did not answer"))
            .about(Topic::Reports)
            .with_fix("give the number that `id -u USER` prints")
    };
    user.parse().ok().or_else(|| users::uid_of(user)).ok_or_else(unknown)
}

fn from_files(host: &Host, files: &[PathBuf], filter: &Filter) -> Result<Vec<Report>> {
    let reports = files.iter().map(|file| read_file(host, file)).collect::<Result<Vec<_>>>()?.concat();
    let runs: Vec<Report> =
        runs::split(reports).into_iter().map(merge::merge).filter(|run| filter.is_in_time(run)).collect();
    if runs.is_empty() {
        host.warn(Code::NoWorkloads, "none of the reports lies between --since and --until");
    }
    Ok(runs)
}

/// `None` if the target means several jobs: an array's tasks, or a heterogeneous job's components.
fn runs_of_target(host: &Host, dir: &Path, filter: &Filter, target: &str) -> Result<Option<Vec<Report>>> {
    let (mut found, mut has_several_jobs) = (Vec::<Report>::new(), false);
    let has_others = each_run(host, dir, filter, |run| match found.first() {
        Some(first) if first.id != run.id && run.kind.as_deref().is_some_and(is_job_kind) => has_several_jobs = true,
        _ => found.push(run),
    })?;
    if has_several_jobs {
        return Ok(None);
    }
    if found.is_empty() {
        return Err(nothing_found(dir, filter, has_others));
    }
    found.sort_by(|a, b| a.ended().total_cmp(&b.ended()));
    if found.len() > 1 {
        let count = found.len();
        host.warn(
            Code::SeveralRuns,
            format_args!("{target} has {count} runs, shown oldest first; choose with --since and --until"),
        );
    }
    Ok(Some(found))
}

fn nothing_found(dir: &Path, filter: &Filter, has_others: bool) -> Error {
    let is_narrowed = filter.uid.is_some() || filter.since.is_some() || filter.until.is_some();
    let (yours, fitting) =
        (if has_others { " of yours" } else { "" }, if is_narrowed { " that fits the filters" } else { "" });
    Error::not_found(format!("{} holds no such report{yours}{fitting}", dir.display()))
        .about(Topic::Reports)
        .with_fix("a report is saved within seconds of the end; with no target, they are listed")
}

/// Memory stays small however many reports there are, unless all are wanted.
fn most_wasteful(
    host: &Host,
    dir: &Path,
    filter: &Filter,
    limit: Option<usize>,
    keep_timelines: bool,
) -> Result<Vec<Report>> {
    let limit = limit.unwrap_or(usize::MAX);
    let keep_worst = |runs: &mut Vec<Report>| {
        let waste = |run: &Report| run.wasted_s().unwrap_or(-1.0);
        runs.sort_by(|a, b| waste(b).total_cmp(&waste(a)).then(b.ended().total_cmp(&a.ended())));
        runs.truncate(limit);
    };
    let (mut runs, mut count) = (Vec::new(), 0);
    let has_others = each_run(host, dir, filter, |mut run| {
        if !keep_timelines {
            run.timelines = Vec::new();
        }
        count += 1;
        runs.push(run);
        if runs.len() / 2 > limit {
            keep_worst(&mut runs);
        }
    })?;
    keep_worst(&mut runs);
    match count {
        0 if filter.target.is_some() => return Err(nothing_found(dir, filter, has_others)),
        0 => host.warn(Code::NoWorkloads, nothing_found(dir, filter, has_others).cause()),
        _ if count > limit => {
            host.warn(Code::MoreReports, format_args!("these are {limit} of {count} reports; list more with -n"))
        }
        _ => {}
    }
    Ok(runs)
}

/// `--html a.json b.json` is an easy slip, so only a page is ever replaced.
fn write_page(path: &Path, page: &str) -> Result<()> {
    if path.to_str().is_some_and(|name| name.parse::<Wanted>().is_ok() && !name.ends_with(".html")) {
        return Err(Error::usage(format!("--html takes a file's name, not {}", path.display()))
            .with_fix("write --html FILE TARGET"));
    }
    private::check_replaceable(path, output::html::START.as_bytes(), "a web page", "--html")?;
    private::replace_contents(path, page.as_bytes()).map_err(|error| Error::file("write", path, error))
}
