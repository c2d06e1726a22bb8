//! `cgperf stat`.

use std::ffi::OsString;
use std::process::{Child, Command, ExitCode};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::options::{How, What, duration};
use super::signals::{Signals, Ticker};
use super::{Context, Outcome, Stop};
use crate::app::output::stat::StatWriter;
use crate::error::Error;
use crate::monitor::{Monitor, Wake};

/// How long a command has to end after SIGTERM.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
#[command(mut_group("selection", |group| group.required(true)))]
pub(super) struct Args {
    #[command(flatten)]
    what: What,
    #[command(flatten)]
    how: How,
    /// Count for this long, such as 10s [default: until Ctrl-C or the targets end]
    #[arg(short, long, value_parser = duration, value_name = "TIME")]
    duration: Option<Duration>,
    /// Print the counts of each interval of this length, such as 100ms
    #[arg(short = 'I', long, value_parser = duration, value_name = "TIME")]
    interval: Option<Duration>,
    /// Count for as long as this runs. It is not itself a target
    #[arg(last = true, conflicts_with = "duration")]
    command: Vec<OsString>,
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    let selection = args.what.selection().expect("clap requires a selection");
    let mut options = args.how.options()?;
    options.replay_whole = args.interval.is_none();
    let signals = Signals::catch()?;
    let mut monitor = Monitor::start(&context.host, &selection, &options)?;
    let start = Instant::now();
    let mut writer =
        StatWriter::new(context.format, monitor.events(), context.host.hostname(), args.interval.is_some());
    let mut report = |monitor: &mut Monitor, context: &mut Context| {
        let Some(sweep) = monitor.sweep() else { return Ok(false) };
        context.print_advice();
        writer.write(sweep, &mut context.out).map(|()| true).map_err(Stop::from)
    };

    if monitor.is_replay() {
        if !args.command.is_empty() {
            context.host.advise("the command is not run, since a recording has its own length");
        }
        while report(&mut monitor, context)? {}
        return Ok(ExitCode::SUCCESS);
    }
    if args.duration.is_none() && args.interval.is_none() && args.command.is_empty() {
        context.host.advise("counting until Ctrl-C; -d 10s sets a length");
    }
    context.print_advice();
    let mut command =
        args.command.split_first().map(|(program, args)| Running::spawn(program, args, context)).transpose()?;
    let mut should_stop = || signals.stopped() || command.as_mut().is_some_and(Running::has_ended);
    count(&mut monitor, &signals, start, args.duration, args.interval, &mut should_stop, |monitor| {
        report(monitor, context)
    })?;
    drop(monitor);
    Ok(command.map_or(ExitCode::SUCCESS, |command| command.finish(&signals, context)))
}

/// Calls `report` at the end of each interval and of the run, until it returns false.
pub(super) fn count(
    monitor: &mut Monitor,
    signals: &Signals,
    start: Instant,
    length: Option<Duration>,
    interval: Option<Duration>,
    should_stop: &mut dyn FnMut() -> bool,
    mut report: impl FnMut(&mut Monitor) -> Result<bool, Stop>,
) -> Result<(), Stop> {
    let end = length.map(|length| start + length);
    let mut ticker = interval.map(|interval| Ticker::new(start, interval));
    loop {
        let deadline = [end, ticker.as_ref().map(|ticker| ticker.next)].into_iter().flatten().min();
        let wake = monitor.wait(deadline, signals.fd())?;
        if wake == Wake::Interrupt && !should_stop() {
            continue;
        }
        let is_last = wake != Wake::Deadline || end.is_some_and(|end| Instant::now() >= end);
        if !report(monitor)? || is_last {
            return Ok(());
        }
        ticker.iter_mut().for_each(Ticker::advance);
    }
}

/// The command that sets how long to count. It never outlives cgperf.
struct Running(Child);

impl Running {
    fn spawn(program: &OsString, args: &[OsString], context: &Context) -> Result<Self, Stop> {
        let mut command = Command::new(program);
        // Its output must not end up in the middle of JSON or CSV.
        if context.format != crate::app::output::Format::Table {
            command.stdout(std::io::stderr());
        }
        let failed = |error| {
            Error::system(format_args!("run {}", program.display()), error).with_fix("check the command after `--`")
        };
        Ok(Self(command.args(args).spawn().map_err(failed)?))
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    /// Lets the command finish, unless we are told to stop. Its status is told, but is not ours: the counting worked.
    fn finish(mut self, signals: &Signals, context: &Context) -> ExitCode {
        while !signals.stopped() {
            if let Ok(Some(status)) = self.0.try_wait() {
                if !status.success() {
                    context.host.advise(format!("the command ended with {status}"));
                }
                break;
            }
            let _ = rustix::event::poll(
                &mut [rustix::event::PollFd::from_borrowed_fd(signals.fd(), rustix::event::PollFlags::IN)],
                None,
            );
        }
        ExitCode::SUCCESS
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.has_ended() {
            let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
            let asked = Instant::now();
            while !self.has_ended() && asked.elapsed() < GRACE {
                std::thread::sleep(Duration::from_millis(10));
            }
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }
}
