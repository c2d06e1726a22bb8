//! `cgperf serve`.

mod exporter;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGUSR1, SIGUSR2};

use super::options::{How, duration};
use super::signals::{Signals, Ticker};
use super::{Context, Outcome};
use crate::app::output::{self, Format};
use crate::counter::bpf::RingSize;
use crate::error::{Error, Result};
use crate::host::{Host, RECORDING};
use crate::monitor::{Monitor, Options};
use crate::note::Code;
use crate::workload::selection::Selection;
use crate::workload::target::Target;
use exporter::{Activity, Exporter, Naming};

/// How often requests to release the counters are looked for, whatever the interval.
const RELEASE_CHECK: Duration = Duration::from_millis(500);
/// The pause after a failure to open the counters. It doubles up to [`MAX_RETRY`].
const RETRY: Duration = Duration::from_secs(2);
const MAX_RETRY: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
#[command(after_help = "SIGUSR1 closes the counters, for a job that needs the PMU. SIGUSR2 opens them again.")]
pub(super) struct Args {
    /// Where to listen. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9847", value_parser = address)]
    listen: SocketAddr,
    /// Count each direct child of this cgroup [default: every workload]
    #[arg(long, value_name = "CGROUP")]
    under: Option<Target>,
    #[command(flatten)]
    how: How,
    /// How often to read the counters. A recording keeps its own pace
    #[arg(short = 'I', long, value_parser = duration, value_name = "TIME", default_value = "1s")]
    interval: Duration,
    /// Keep the counters closed while this folder holds a file
    #[arg(long, value_name = "DIR")]
    release_while: Option<PathBuf>,
    /// Also serve koordlet_container_cpi, with koordlet's labels
    #[arg(long)]
    koordlet: bool,
    /// The node label of that metric and of cgperf_workload_info [default: the host's name]
    #[arg(long, value_name = "NAME")]
    node_name: Option<String>,
    /// Give pods' pause containers no series. Their pods' totals still include them
    #[arg(long, conflicts_with = "under")]
    no_pause: bool,
    /// Also count each of systemd's system services
    #[arg(long, conflicts_with = "under")]
    services: bool,
    /// If the counters cannot be opened, serve hugepages and the reason, and try again
    #[arg(long)]
    keep_trying: bool,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = match text.rsplit_once(':') {
        Some(("localhost", port)) => &format!("127.0.0.1:{port}"),
        // As in Prometheus's own exporters, no host means every address.
        Some(("", port)) => &format!("0.0.0.0:{port}"),
        _ => text,
    };
    address.parse().map_err(|_| "expected an IP address and a port, such as 127.0.0.1:9847, :9847 or [::]:9847")
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    crate::heap::use_small_pages();
    let host = context.host.clone();
    let mut options = args.how.options()?;
    options.with_services = args.services;
    options.ring_size = RingSize::Small;
    let node = args.node_name.or_else(|| host.hostname());
    if args.koordlet && node.is_none() {
        let error = Error::not_found("this root does not name its host, and koordlet's metric has a node label");
        return Err(error.with_fix("add --node-name NAME").into());
    }
    let release = Release::watch(args.release_while)?;
    let signals = context.catch_signals()?;
    let selection = args.under.map_or(Selection::All, Selection::Under);
    let can_count = host.is_live() || host.has_recording();
    if !can_count {
        // Without pools either, there would be nothing to serve.
        host.hugepages()?;
        host.warn(
            Code::FileMissing,
            format_args!("{} is missing, so only hugepages are served", host.shown(RECORDING).display()),
        );
    }
    let mut counting = Counting { host: host.clone(), selection, options, interval: args.interval, running: None };
    let exporter =
        Exporter::start(&host, args.listen, args.interval, Naming::new(&host, node, args.no_pause), args.koordlet)?;
    let mut is_released = release.is_asked()?;
    let failed = |code: Code, error: &Error| {
        exporter.count_error();
        host.warn(code, format_args!("{}; fix: {}", error.cause(), error.fix().unwrap_or("run `cgperf doctor`")));
    };
    if can_count
        && !is_released
        && let Err(error) = counting.start(&exporter)
    {
        if !args.keep_trying {
            return Err(error.into());
        }
        failed(Code::NotOpened, &error);
        exporter.note_refusal(error);
    }
    exporter.announce(counting.activity(is_released))?;
    let url = format!("http://{}/metrics", exporter.address);
    let warnings = context.take_warnings();
    exporter.count_warnings(&warnings);
    context.print(&match context.format {
        Format::Json => output::json(serde_json::json!({ "url": url }), &warnings),
        Format::Csv => format!("url\n{url}\n"),
        Format::Table => format!("{url}\n"),
    })?;

    let (mut next_attempt, mut retry) = (Instant::now(), RETRY);
    loop {
        counting.run_until(Instant::now() + RELEASE_CHECK, &signals, &exporter)?;
        if signals.stopped() {
            return Ok(ExitCode::SUCCESS);
        }
        if release
            .is_asked()
            .inspect_err(|error| failed(Code::Unreadable, error))
            .is_ok_and(|is_asked| is_asked != is_released)
        {
            is_released = !is_released;
            context.tell(if is_released { "note: releasing the counters" } else { "note: resuming" });
        }
        if is_released {
            counting.stop(&exporter);
            retry = RETRY;
        } else if can_count
            && counting.running.is_none()
            && Instant::now() >= next_attempt
            && let Err(error) = counting.start(&exporter)
        {
            failed(Code::NotOpened, &error);
            exporter.note_refusal(error);
            next_attempt = Instant::now() + retry;
            retry = MAX_RETRY.min(retry * 2);
        }
        exporter.announce(counting.activity(is_released))?;
        exporter.count_warnings(&context.take_warnings());
    }
}

/// The counters, which can be closed and opened again.
struct Counting {
    host: Host,
    selection: Selection,
    options: Options,
    interval: Duration,
    running: Option<(Monitor, Ticker)>,
}

impl Counting {
    fn start(&mut self, exporter: &Exporter) -> Result<()> {
        let mut monitor = Monitor::start(&self.host, &self.selection, &self.options)?;
        exporter.adopt(&monitor);
        let ticker = Ticker::new(Instant::now(), monitor.next_interval(self.interval)?);
        self.running = Some((monitor, ticker));
        Ok(())
    }

    fn stop(&mut self, exporter: &Exporter) {
        // What has been counted so far is kept.
        if let Some((mut monitor, _)) = self.running.take() {
            exporter.sweep(&mut monitor);
        }
    }

    fn activity(&self, is_released: bool) -> Activity {
        match self.running {
            Some(_) => Activity::Counting,
            None if is_released => Activity::Released,
            None => Activity::Unavailable,
        }
    }

    /// Returns at `end`, after a sweep, or on a signal.
    fn run_until(&mut self, end: Instant, signals: &Signals, exporter: &Exporter) -> Result<()> {
        let Some((monitor, ticker)) = &mut self.running else {
            signals.sleep_until(end);
            return Ok(());
        };
        monitor.wait(Some(end.min(ticker.next)), signals.fd())?;
        if Instant::now() >= ticker.next {
            exporter.sweep(monitor);
            ticker.advance(monitor.next_interval(self.interval)?);
        }
        Ok(())
    }
}

/// Requests to leave the PMU to others. Both kinds take rights on this host, which no scraper has.
struct Release {
    signalled: Arc<AtomicUsize>,
    folder: Option<PathBuf>,
}

impl Release {
    fn watch(folder: Option<PathBuf>) -> Result<Self> {
        let signalled = Arc::new(AtomicUsize::new(0));
        for (signal, value) in [(SIGUSR1, 1), (SIGUSR2, 0)] {
            signal_hook::flag::register_usize(signal, signalled.clone(), value)
                .map_err(|error| Error::system("catch signals", error))?;
        }
        Ok(Self { signalled, folder })
    }

    fn is_asked(&self) -> Result<bool> {
        let is_signalled = self.signalled.load(Ordering::SeqCst) == 1;
        let Some(folder) = self.folder.as_ref().filter(|_| !is_signalled) else { return Ok(is_signalled) };
        match std::fs::read_dir(folder) {
            Ok(mut entries) => Ok(entries.next().is_some()),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
            Err(error) => {
                Err(Error::file("list", folder, error).with_fix("give --release-while a folder that cgperf may list"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_leave_out_its_host() {
        let parsed =
            [":9847", "localhost:1", "[::]:2", "::2", "9847"].map(|text| address(text).ok().map(|a| a.to_string()));
        assert_eq!(
            parsed,
            [Some("0.0.0.0:9847".into()), Some("127.0.0.1:1".into()), Some("[::]:2".into()), None, None]
        );
    }
}
