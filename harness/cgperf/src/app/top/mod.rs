//! `cgperf top`.

mod inspector;
mod profile;
mod screen;

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyEventKind};

use super::options::{How, What, duration};
use super::signals::Signals;
use super::{Context, Outcome, Stop};
use crate::app::output::Format;
use crate::error::Error;
use crate::host::Host;
use crate::measure::metric;
use crate::monitor::{Monitor, Sampling, Wake};
use crate::note::Code;
use crate::workload::selection::Selection;
use inspector::Inspector;
use profile::ProfilePane;
use screen::Screen;

/// How soon a signal or a new size of window is noticed.
const TICK: Duration = Duration::from_millis(200);

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    what: What,
    #[command(flatten)]
    how: How,
    /// Refresh this often; a recording keeps its own pace
    #[arg(short = 'I', long, value_parser = duration, value_name = "TIME", default_value = "1s")]
    interval: Duration,
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    if !io::stdin().is_terminal() || !context.out.is_terminal() || context.format != Format::Table {
        return Err(Error::usage("top needs a terminal, and has no other format")
            .with_fix("use `cgperf stat --all -I 1s` in pipes and scripts")
            .into());
    }
    let mut options = args.how.options()?;
    options.request.optional_topics = vec![metric::CACHE, metric::BRANCH];
    (options.await_restarts, options.statistics) = (true, Some(Sampling::OnRequest));
    let signals = context.catch_signals()?;
    let mut monitor = Monitor::start(&context.host, &args.what.selection().unwrap_or(Selection::All), &options)?;
    let shown = ratatui::try_init()
        .map_err(Stop::from)
        .and_then(|terminal| show(terminal, &mut monitor, &context.host, &signals, args.interval));
    let restored = ratatui::try_restore();
    shown?;
    restored?;
    Ok(ExitCode::SUCCESS)
}

fn show(
    mut terminal: DefaultTerminal,
    monitor: &mut Monitor,
    host: &Host,
    signals: &Signals,
    interval: Duration,
) -> Result<(), Stop> {
    let mut screen = Screen::new(monitor.layout(), host_label(host));
    let (mut inspector, mut profile) = (Inspector::new(host)?, ProfilePane::default());
    if inspector.knows_waits() {
        screen.add_wait_columns();
    }
    let pace = |monitor: &mut Monitor| monitor.next_interval(interval).map(|length| Instant::now() + length);
    // A recording's first interval may be long, and an empty screen looks like a hang.
    let (mut due, mut is_stale) = (pace(monitor)?.min(Instant::now() + interval), true);
    screen.show_hugepages(host.tolerate(host.hugepages()));
    while !signals.stopped() {
        if std::mem::take(&mut is_stale) {
            host.take_warnings().iter().for_each(|note| screen.show_note(note.message()));
            let explanation = inspector.explain(monitor, screen.explained());
            screen.show_explanation(explanation.or(profile.show(monitor, host, screen.profiled())));
            terminal.draw(|frame| screen.draw(frame))?;
        }
        let wake = monitor.wait(Some(due.min(Instant::now() + TICK)), io::stdin().as_fd())?;
        // A terminal that has hung up is always readable, and never has a key.
        if !io::stdin().is_terminal() {
            break;
        }
        if wake == Wake::Finished || Instant::now() >= due {
            let Some(sweep) = monitor.sweep() else {
                host.warn(Code::TargetsEnded, "every target is gone");
                break;
            };
            screen.show(sweep);
            screen.show_waits(&inspector.waits(sweep.rows));
            screen.show_hugepages(host.tolerate(host.hugepages()));
            (due, is_stale) = (pace(monitor)?, true);
        }
        while event::poll(Duration::ZERO)? {
            is_stale = true;
            if matches!(event::read()?, Event::Key(key) if key.kind == KeyEventKind::Press && !screen.press(key)) {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// The host's name in the title, which a narrow window cuts from the right.
fn host_label(host: &Host) -> Option<String> {
    if !host.is_capture() {
        return host.hostname();
    }
    Some(host.hostname().map_or("capture".to_owned(), |name| format!("capture of {name}")))
}
