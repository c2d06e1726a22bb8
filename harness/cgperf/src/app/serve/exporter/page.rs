//! What each path answers. The metrics are rendered at most once for each change and encoding, however many clients ask.

use std::sync::Arc;

use procfs::WithCurrentSystemInfo;
use procfs::process::Process;

use super::exposition::{Exposition, Labels};
use super::http::{Body, Response, Site};
use super::{Activity, STALL_TIMEOUT, Shared, State, gauges};

const INDEX: &str = "cgperf serves /metrics and /healthz\n";

#[derive(Default)]
struct Page {
    /// `None` until it has been rendered.
    generation: Option<u64>,
    body: Body,
}

pub(super) struct Pages {
    shared: Shared,
    plain: Page,
    gzipped: Page,
    bad_clients: u64,
}

impl Pages {
    pub(super) fn new(shared: Shared) -> Self {
        Self { shared, plain: Page::default(), gzipped: Page::default(), bad_clients: 0 }
    }

    fn metrics(&mut self, gzip: bool) -> Response {
        let mut state = self.shared.lock();
        state.series.count_scrape();
        let generation = Some(state.generation);
        let (page, other) =
            if gzip { (&mut self.gzipped, &mut self.plain) } else { (&mut self.plain, &mut self.gzipped) };
        // One look with curl should not hold megabytes for good.
        if other.generation != generation {
            *other = Page::default();
        }
        if page.generation != generation {
            let last_size = std::mem::take(&mut page.body).len();
            let mut text = Exposition::new(gzip, last_size + last_size / 16);
            render(&mut text, &state, self.bad_clients);
            drop(state);
            render_process(&mut text);
            *page = Page { generation, body: Arc::new(text.finish()) };
        }
        let headers =
            if gzip { "Content-Encoding: gzip\r\nVary: Accept-Encoding\r\n" } else { "Vary: Accept-Encoding\r\n" };
        Response {
            status: "200 OK",
            content_type: "text/plain; version=0.0.4; charset=utf-8",
            headers,
            body: page.body.clone(),
        }
    }
}

impl Site for Pages {
    fn get(&mut self, path: &str, gzip: bool) -> Response {
        let has_stalled = self.shared.lock().heard.elapsed() > STALL_TIMEOUT;
        match path {
            // Old figures must not pass for new ones.
            "/metrics" | "/healthz" if has_stalled => {
                Response::text("503 Service Unavailable", "counting has stalled\n")
            }
            "/metrics" => self.metrics(gzip),
            "/healthz" => Response::text("200 OK", "ok\n"),
            "/" => Response::text("200 OK", INDEX),
            _ => Response::text("404 Not Found", INDEX),
        }
    }

    fn count_bad_client(&mut self) {
        self.bad_clients += 1;
    }
}

fn render(page: &mut Exposition, state: &State, bad_clients: u64) {
    let info = Labels::new("version", env!("CARGO_PKG_VERSION"))
        .with_known("source", state.source.map(|source| source.as_str()))
        .with_known("scope", state.scope);
    page.gauge("cgperf_info", "The version, where counts come from, and the processor modes they cover.")
        .sample(&[&info], Some(1));
    page.gauge("cgperf_capture", "1 if the figures come from a capture, and not from the running host.")
        .set(Some(u8::from(state.is_capture)));
    page.gauge("cgperf_pmu_available", "1 if the host has hardware counters.").set(state.has_pmu.map(u8::from));
    page.gauge("cgperf_counting", "1 while the counters are open.")
        .set(Some(u8::from(state.activity == Activity::Counting)));
    page.gauge("cgperf_released", "1 while the counters are closed on request.")
        .set(Some(u8::from(state.activity == Activity::Released)));
    if let Some(error) = &state.refusal {
        let why =
            Labels::new("kind", error.kind().as_str()).with("cause", error.cause()).with_known("fix", error.fix());
        page.gauge("cgperf_not_counting_info", "Why the counters cannot be opened.").sample(&[&why], Some(1));
    }
    state.series.render(page);
    gauges::render(page, &state.survey);

    let parts = [("counters", state.sweeps), ("pools", state.survey.pool_reads), ("hugetlb", state.survey.walks)]
        .map(|(part, effort)| (Labels::new("part", part), effort));
    let mut family = page.counter("cgperf_reads_total", "Sweeps of the counters, the pools and the hugetlb files.");
    parts.iter().for_each(|(part, effort)| family.sample(&[part], Some(effort.runs)));
    let mut family = page.counter("cgperf_read_cpu_seconds_total", "The CPU time of those sweeps.");
    parts.iter().for_each(|(part, effort)| family.sample(&[part], Some(effort.cpu.as_secs_f64())));
    let mut family =
        page.counter("cgperf_errors_total", "Failures to open or read, and clients that were turned away.");
    parts.iter().for_each(|(part, effort)| family.sample(&[part], Some(effort.errors)));
    family.sample(&[&Labels::new("part", "http")], Some(bad_clients));
    let mut family = page.counter("cgperf_warnings_total", "Warnings on standard error, by code.");
    state.warnings.iter().for_each(|(code, count)| family.sample(&[&Labels::new("code", code)], Some(count)));
}

/// The exporter's own cost, under the names that Prometheus's client libraries use.
fn render_process(page: &mut Exposition) {
    let Ok(process) = Process::myself() else { return };
    let stat = process.stat().ok();
    let seconds = |ticks: u64| ticks as f64 / procfs::ticks_per_second() as f64;
    page.counter("process_cpu_seconds_total", "The exporter's CPU time.")
        .set(stat.as_ref().map(|stat| seconds(stat.utime + stat.stime)));
    page.gauge("process_resident_memory_bytes", "The exporter's resident memory.")
        .set(stat.as_ref().map(|stat| stat.rss_bytes().get()));
    page.gauge("process_open_fds", "The exporter's open descriptors.").set(process.fd_count().ok());
}

#[cfg(test)]
mod tests {
    use super::super::Exporter;
    use super::*;

    #[test]
    fn a_stall_is_an_error_and_not_old_figures() {
        let (_dir, host) = crate::host::testing::host(&[]);
        let exporter =
            Exporter::start(&host, ([127, 0, 0, 1], 0).into(), STALL_TIMEOUT, Default::default(), false).unwrap();
        let mut pages = Pages::new(exporter.shared.clone());
        let mut statuses = || ["/metrics", "/healthz"].map(|path| pages.get(path, false).status);
        exporter.shared.lock().heard -= 2 * STALL_TIMEOUT;
        assert_eq!(statuses(), ["503 Service Unavailable"; 2]);
        exporter.announce(Activity::Counting).unwrap();
        assert_eq!(statuses(), ["200 OK"; 2]);
    }
}
