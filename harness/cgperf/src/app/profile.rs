//! `cgperf profile`.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use rustix::fs::{Access, AtFlags, CWD};

use super::options::duration;
use super::output::profile::{self as output, FileFormat};
use super::{Context, Outcome, complaint, private};
use crate::error::{Error, Result};
use crate::event::{Event, Events};
use crate::launch::{self, Launcher, Refusal};
use crate::monitor::profiling::Profiling;
use crate::note::{Code, Note};
use crate::profile::summary::Profile;
use crate::profile::{DEFAULT_FREQUENCY, DEFAULT_PERIOD, Profiler, Request};
use crate::text::shell_word;
use crate::workload::selection::Selection;
use crate::workload::target::Target;

const DEFAULT_LENGTH: Duration = Duration::from_secs(10);
/// How often the progress is shown, and the targets' end is looked for.
const STEP: Duration = Duration::from_millis(100);
/// With fewer samples, a share may be off by over 10 points.
const FEW_SAMPLES: u64 = 100;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// instance://NAME, pod:NAMESPACE/NAME, container:ID, job:N, pid:N or a cgroup path
    #[arg(value_name = "TARGET", required_unless_present = "command")]
    targets: Vec<Target>,
    /// One event, by perf's name [default: cycles, or cpu-clock without a PMU]
    #[arg(short, long)]
    event: Option<String>,
    /// Samples for each second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = DEFAULT_FREQUENCY, value_parser = clap::value_parser!(u32).range(1..=25_000))]
    frequency: u32,
    /// For page faults and other software events: sample one in this many
    #[arg(short = 'c', long, value_name = "N", default_value_t = DEFAULT_PERIOD, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    period: u64,
    /// Sample for this long [default: 10s, or until the command ends]
    #[arg(short, long, value_parser = duration, value_name = "TIME")]
    duration: Option<Duration>,
    /// Also write this file, by its ending: .html, .folded, .pb.gz (pprof) or .json
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// Profile this program, with its threads and children
    #[arg(last = true, conflicts_with = "targets")]
    command: Vec<OsString>,
}

impl Args {
    pub(super) fn has_targets(&self) -> bool {
        !self.targets.is_empty()
    }
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    let request = Request {
        event: args.event.as_deref().map(one_event).transpose()?,
        frequency: args.frequency,
        period: args.period,
    };
    let files = args.output.iter().map(|path| Ok((path.clone(), check_output(path)?))).collect::<Result<Vec<_>>>()?;
    if !args.command.is_empty() {
        return profile_command(&args, &request, &files, context);
    }
    let signals = context.catch_signals()?;
    let mut profiling = Profiling::start(&context.host, &Selection::Targets(args.targets), &request)?;
    let length = args.duration.unwrap_or(DEFAULT_LENGTH);
    let (end, shows_progress) = (Instant::now() + length, context.errors.is_terminal());
    while profiling.watch(end.min(Instant::now() + STEP), signals.fd())? && Instant::now() < end {
        if shows_progress {
            let (profiler, whole_s) = (profiling.profiler(), length.as_secs_f64());
            let (samples, elapsed_s) = (profiler.samples(), profiler.elapsed().as_secs_f64());
            let line = format!("\r{elapsed_s:.0} of {whole_s:.0} s, {samples} samples; Ctrl-C ends it early\x1b[K");
            let _ = context.errors.write_all(line.as_bytes());
        }
    }
    if shows_progress {
        let _ = context.errors.write_all(b"\r\x1b[K");
    }
    profiling.profiler().stop();
    let (profile, warnings) = conclude(profiling.profiler(), context);
    // The files come first, since a reader of the screen may close its pipe.
    let failures: Vec<Error> = write_files(&files, &profile, &warnings).collect();
    context.print(&output::render(&profile, context.format, &warnings))?;
    failures.into_iter().next().map_or(Ok(ExitCode::SUCCESS), |error| Err(error.into()))
}

fn profile_command(args: &Args, request: &Request, files: &[(PathBuf, FileFormat)], context: &mut Context) -> Outcome {
    let words: Vec<String> = args.command.iter().map(|word| shell_word(&word.to_string_lossy())).collect();
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    let mut launcher = Launcher::new().map_err(|error| Error::system("catch signals", error))?;
    let relay = launcher.prepare(&command, None);
    let mut profiler = Profiler::of_next_command(&context.host, request, words.join(" "))?;
    let others = context.host.descendants(std::process::id(), &Default::default());
    let mut child = match launcher.spawn(&mut command, None, relay) {
        Ok(child) => child,
        Err(Refusal::NoProgram(error)) => return Ok(super::run::refuse(&words[0], error, context)),
        Err(Refusal::NoProcess(error)) => return Err(Error::system("start a process", error).into()),
    };
    child.adopt_orphans(others);
    launcher.release_callers_pipes();
    let status = loop {
        launcher.wait(&mut child, profiler.due());
        match child.status {
            Some(status) => break status,
            None if args.duration.is_some_and(|length| profiler.elapsed() >= length) => profiler.stop(),
            None => profiler.sample(),
        }
    };
    let is_whole = profiler.due().is_some();
    profiler.stop();
    if is_whole {
        profiler.check_against(child.usage.user, child.usage.system);
    }
    // The signal that ended the command may reach this process only now.
    let _signals = context.catch_signals();
    drop((child, launcher));

    let (profile, warnings) = conclude(&profiler, context);
    drop(profiler);
    write_files(files, &profile, &warnings).for_each(|error| context.tell(complaint(&error)));
    context.tell(output::render(&profile, context.format, &warnings).trim_end());
    Ok(launch::end_like(status))
}

fn one_event(text: &str) -> Result<Event> {
    match &text.parse::<Events>()?.list[..] {
        [event] => Ok(event.clone()),
        [cycles, _] if text == "cycles,instructions" => Ok(cycles.clone()),
        _ => Err(Error::usage("a profile is of one event")
            .with_fix("give one; with cycles, instructions are added for the CPI")),
    }
}

/// Fails before any sampling if the file could not be written, or holds something else.
fn check_output(path: &Path) -> Result<FileFormat> {
    let format = FileFormat::of(path).ok_or_else(|| {
        Error::usage(format!("the ending of {} names no format", path.display()))
            .with_fix("end it in .html, .folded, .pb.gz or .json")
    })?;
    private::check_replaceable(path, format.start(), "such a profile", "-o")?;
    let directory = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    let written = if path.exists() { path } else { directory };
    private::as_owner_or_self(|| Ok(rustix::fs::accessat(CWD, written, Access::WRITE_OK, AtFlags::EACCESS)?))
        .map_err(|error| Error::file("write", path, error))?;
    Ok(format)
}

fn conclude(profiler: &Profiler, context: &mut Context) -> (Profile, Vec<Note>) {
    let profile = profiler.profile();
    let (fewer, more) = if profile.period.is_some() { ("raise -c", "lower -c") } else { ("lower -F", "raise -F") };
    if profile.lost > 0 {
        context.host.warn(Code::SamplesLost, format_args!("samples came faster than they were read; {fewer}"));
    }
    if (1..FEW_SAMPLES).contains(&profile.samples) {
        let message = format!("so few samples give only rough shares; sample for longer, or {more}");
        context.host.warn(Code::FewSamples, message);
    }
    (profile, context.take_warnings())
}

/// Yields the failures.
fn write_files(files: &[(PathBuf, FileFormat)], profile: &Profile, warnings: &[Note]) -> impl Iterator<Item = Error> {
    files.iter().filter_map(|(path, format)| {
        let written = private::replace_contents(path, &format.render(profile, warnings));
        written.err().map(|error| Error::file("write", path, error))
    })
}
