//! The Prometheus exporter. Counting and the hugepage reader write into one [`State`], and scrapes only read it.

mod exposition;
mod gauges;
mod http;
mod identity;
mod koordlet;
mod moment;
mod page;
mod pods;
mod series;
mod survey;
mod totals;
mod users;

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::counter::probe;
use crate::error::{Error, ErrorKind, Result, Topic};
use crate::host::Host;
use crate::measure::Source;
use crate::monitor::Monitor;
use crate::note::Note;
pub(super) use identity::Naming;
use series::SeriesTotals;
use survey::{Survey, Surveyor};

/// Counting has stalled when its thread has been silent for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// What the counters are doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    Counting,
    /// Closed on request.
    Released,
    /// They could not be opened, or the root has no recording.
    Unavailable,
}

/// What one kind of work has cost.
#[derive(Debug, Clone, Copy, Default)]
struct Effort {
    runs: u64,
    cpu: Duration,
    errors: u64,
}

/// All that a scrape shows.
struct State {
    /// Changes whenever the page would.
    generation: u64,
    /// When the counting thread was last heard from.
    heard: Instant,
    activity: Activity,
    source: Option<Source>,
    scope: Option<&'static str>,
    has_pmu: Option<bool>,
    is_capture: bool,
    /// Why the counters last failed to open, until they do.
    refusal: Option<Error>,
    series: SeriesTotals,
    survey: Survey,
    sweeps: Effort,
    /// How many there have been of each code.
    warnings: BTreeMap<&'static str, u64>,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.lock();
        change(&mut state);
        state.generation += 1;
    }
}

/// A running exporter. Its threads hold nothing that needs tidying, and end with the process.
pub(crate) struct Exporter {
    shared: Shared,
    threads: [std::thread::JoinHandle<()>; 2],
    pub address: SocketAddr,
}

impl Exporter {
    /// Reads the hugepages once, and starts to answer on `address`.
    pub(crate) fn start(
        host: &Host,
        address: SocketAddr,
        interval: Duration,
        naming: Naming,
        with_koordlet: bool,
    ) -> Result<Self> {
        let (listener, address) = listen(address)?;
        let shared = Shared(Arc::new(Mutex::new(State {
            generation: 0,
            heard: Instant::now(),
            activity: Activity::Unavailable,
            source: None,
            scope: None,
            has_pmu: host.has_live_counters().then(|| !probe::lacks_pmu(host)),
            is_capture: host.is_capture(),
            series: SeriesTotals::new(naming.clone(), with_koordlet),
            refusal: None,
            survey: Survey::default(),
            sweeps: Effort::default(),
            warnings: BTreeMap::new(),
        })));
        let mut surveyor = Surveyor::new(host.clone(), shared.clone(), naming, interval);
        surveyor.read();
        let site = page::Pages::new(shared.clone());
        let threads = [spawn("hugepages", || surveyor.run())?, spawn("http", || http::serve(listener, site))?];
        Ok(Self { shared, threads, address })
    }

    /// Says what the counters do from now on. Each call is also a sign of life.
    pub(crate) fn announce(&self, activity: Activity) -> Result<()> {
        if let Some(thread) = self.threads.iter().find(|thread| thread.is_finished()) {
            let name = thread.thread().name().unwrap_or_default();
            return Err(Error::new(ErrorKind::Io, format!("the {name} thread has ended"))
                .with_fix("start cgperf again, and report this as a bug"));
        }
        let mut state = self.shared.lock();
        state.heard = Instant::now();
        if std::mem::replace(&mut state.activity, activity) != activity {
            state.series.pause();
            state.generation += 1;
        }
        Ok(())
    }

    /// Takes note of what a new monitor counts.
    pub(crate) fn adopt(&self, monitor: &Monitor) {
        self.shared.update(|state| {
            state.refusal = None;
            state.series.set_layout(monitor.layout());
            if monitor.layout().cpi_inputs().is_some() {
                state.has_pmu = Some(true);
            }
        });
    }

    /// Ends an interval. The counters are read outside the lock.
    pub(crate) fn sweep(&self, monitor: &mut Monitor) {
        let start = thread_cpu();
        let (rows, length) = monitor.sweep().map(|sweep| (sweep.rows, sweep.length)).unwrap_or_default();
        self.shared.update(|state| {
            state.series.add(rows, length);
            if let Some(row) = rows.first() {
                (state.source, state.scope) = (Some(row.source()), Some(row.scope()));
            }
            state.sweeps.runs += 1;
            state.sweeps.cpu += thread_cpu() - start;
        });
    }

    pub(crate) fn count_warnings(&self, warnings: &[Note]) {
        for warning in warnings {
            self.shared.update(|state| *state.warnings.entry(warning.code()).or_default() += 1);
        }
    }

    pub(crate) fn note_refusal(&self, error: Error) {
        self.shared.update(|state| state.refusal = Some(error));
    }

    pub(crate) fn count_error(&self) {
        self.shared.update(|state| state.sweeps.errors += 1);
    }
}

fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let bind = || {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let bound = listener.local_addr()?;
        Ok((listener, bound))
    };
    bind().map_err(|error: std::io::Error| {
        Error::system(format_args!("listen on {address}"), error)
            .about(Topic::Listening)
            .with_fix("give --listen an address of this host and a free port above 1023; port 0 picks one")
    })
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<std::thread::JoinHandle<()>> {
    std::thread::Builder::new()
        .name(name.to_owned())
        .spawn(work)
        .map_err(|error| Error::system("start a thread", error))
}

fn thread_cpu() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
