//! Adds intervals up into counters that never fall.
//!
//! Any two counters that a scrape shows for a workload cover the same time, so their ratio is right. An interval is
//! added if it is complete, or if its CPI is valid; an event that it then lacks is withheld until that is long past.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use slab::Slab;

use super::exposition::{Exposition, Labels};
use super::identity::{self, Naming, WAIT_OF_A_SANDBOX};
use super::koordlet::{self, Window};
use super::moment::Moment;
use super::pods::Pods;
use super::totals::Totals;
use crate::measure::{Layout, Row, Status};
use crate::workload::id::WorkloadId;
use crate::workload::target::Subject;
use crate::workload::{Kind, Workload};

/// How many ended cgroups keep their totals. One that returns then goes on from where it was: Prometheus notices a
/// reset only in a counter that is lower than at the last scrape, which may hold for cycles and not for instructions.
const REMEMBERED: usize = 1024;
/// The same for those that are still shown.
const MAX_LINGERING: usize = 16 * REMEMBERED;

const STATUSES: [Status; 5] = [Status::Ok, Status::Idle, Status::NotCounted, Status::Partial, Status::Gone];

struct Account {
    subject: Arc<Subject>,
    /// The row's id, and the time of the first of an unbroken run of rows.
    row_id: u64,
    first_seen: Duration,
    /// Its series are shown from then on, and their labels stay.
    is_published: bool,
    may_have_new_names: bool,
    labels: Labels,
    join_labels: Option<Labels>,
    /// Its key among the pods.
    pod: Option<usize>,
    totals: Totals,
    counted: Duration,
    /// The number of the last sweep that had a row for it, and what that row said.
    last_sweep: u64,
    was_added: bool,
    running_ratio: Option<f64>,
    metrics: Vec<Option<f64>>,
    incomplete: Vec<&'static str>,
    window: Option<Window>,
    /// When it ended, if it is still shown.
    lingers_since: Option<Moment>,
}

#[derive(Default)]
pub(super) struct SeriesTotals {
    naming: Naming,
    pods: Pods,
    layout: Option<Arc<Layout>>,
    keeps_windows: bool,
    accounts: Slab<Account>,
    by_workload: HashMap<WorkloadId, usize>,
    /// The account of each row of the last sweep.
    last_rows: Vec<usize>,
    now: Moment,
    /// Whether the last sweep is from before the counters were closed.
    is_paused: bool,
    intervals: [u64; STATUSES.len()],
}

impl SeriesTotals {
    /// Windows are for koordlet's metric.
    pub(super) fn new(naming: Naming, keeps_windows: bool) -> Self {
        Self { naming, keeps_windows, ..Self::default() }
    }

    pub(super) fn set_layout(&mut self, layout: &Arc<Layout>) {
        if self.layout.as_ref().is_none_or(|known| known.events != layout.events) {
            (self.accounts, self.pods, self.by_workload, self.last_rows) = Default::default();
        }
        self.layout = Some(layout.clone());
    }

    /// Hides every workload until the next sweep: a counter that stood still would read as a rate of 0.
    pub(super) fn pause(&mut self) {
        self.is_paused = true;
        self.accounts.iter_mut().for_each(|(_, account)| account.window = None);
    }

    pub(super) fn count_scrape(&mut self) {
        self.now.scrapes += u64::from(!self.is_paused);
    }

    pub(super) fn add(&mut self, rows: &[Row], length: Duration) {
        self.now.sweeps += 1;
        self.now.time += length;
        self.is_paused = false;
        let cpi_columns = self.cpi_columns();
        let sandboxes = LazyCell::new(|| identity::sandboxes(rows));
        self.last_rows.resize(rows.len(), usize::MAX);
        for (place, row) in rows.iter().enumerate() {
            if let Some(status) = STATUSES.iter().position(|&status| status == row.status()) {
                self.intervals[status] += 1;
            }
            let key = self.account_for(row, self.last_rows[place]);
            self.last_rows[place] = key;
            let account = &mut self.accounts[key];
            if account.last_sweep + 1 < self.now.sweeps || account.lingers_since.is_some() {
                account.window = None;
            }
            account.name(row, &self.naming, self.now, || sandboxes.contains(&row.id));
            account.add(row, cpi_columns, self.now.time);
            account.last_sweep = self.now.sweeps;
            account.lingers_since = row.ended().then_some(self.now);
            if let Some(columns) = cpi_columns.filter(|_| self.keeps_windows && !row.ended()) {
                let counts = columns.map(|column| row.counts()[column].filter(|_| account.was_added));
                account.window.get_or_insert_default().add(row.elapsed(), counts[0].zip(counts[1]).map(Into::into));
            }
            if let Some(pod) = account.pod {
                self.pods.add(pod, row, account.was_added, self.now);
            }
        }
        self.forget_ended_pods();
        if self.accounts.len() > rows.len() {
            self.forget_ended();
        }
    }

    /// The places of cycles and instructions among the counts.
    fn cpi_columns(&self) -> Option<[usize; 2]> {
        let layout = self.layout.as_ref()?;
        Some(layout.cpi_inputs()?.map(|place| layout.events.column_of(place)))
    }

    /// `likely` is the account of the row that stood in this one's place last time.
    fn account_for(&mut self, row: &Row, likely: usize) -> usize {
        if self.accounts.get(likely).is_some_and(|account| Arc::ptr_eq(&account.subject, &row.subject)) {
            return likely;
        }
        let key = *self.by_workload.entry(row.subject.key()).or_insert_with(|| self.accounts.insert(Account::new(row)));
        let account = &mut self.accounts[key];
        account.subject = row.subject.clone();
        account.may_have_new_names = true;
        account.pod = row.subject.workload.as_ref().and_then(|member| self.pods.join(member, &self.naming));
        key
    }

    fn forget_ended(&mut self) {
        let (mut lingering, mut hidden) = (Vec::new(), Vec::new());
        for (key, account) in self.accounts.iter_mut().filter(|(_, account)| account.last_sweep < self.now.sweeps) {
            account.window = None;
            account.lingers_since.take_if(|end| !self.now.at_next_scrape().still_shows(*end));
            if account.lingers_since.is_some() { &mut lingering } else { &mut hidden }.push((account.last_sweep, key));
        }
        for (mut accounts, kept) in [(lingering, MAX_LINGERING), (hidden, REMEMBERED)] {
            if accounts.len() > 2 * kept {
                accounts.sort_unstable();
                for &(_, key) in &accounts[..accounts.len() - kept] {
                    self.by_workload.remove(&self.accounts.remove(key).subject.key());
                }
            }
        }
    }

    fn forget_ended_pods(&mut self) {
        // A pod is remembered for as long as any of its containers is.
        if self.pods.len() > self.accounts.len() + REMEMBERED {
            self.pods.keep_only(&self.accounts.iter().filter_map(|(_, account)| account.pod).collect());
        }
    }

    fn shown(&self) -> impl Iterator<Item = &Account> {
        let is_shown = |account: &&Account| {
            let is_current = account.last_sweep == self.now.sweeps || account.lingers_since.is_some();
            is_current && account.is_published
        };
        self.accounts.iter().map(|(_, account)| account).filter(is_shown).filter(|_| !self.is_paused)
    }

    pub(super) fn render(&self, page: &mut Exposition) {
        page.gauge("cgperf_cpi_available", "1 if both cycles and instructions are among the events.")
            .set(self.layout.as_ref().map(|layout| u8::from(layout.cpi_inputs().is_some())));
        let mut family = page.counter("cgperf_intervals_total", "Intervals of all workloads, by status.");
        for (count, status) in self.intervals.iter().zip(STATUSES) {
            family.sample(&[&Labels::new("status", status.as_str())], Some(count));
        }
        if let Some(layout) = &self.layout {
            self.render_counters(page, layout);
            self.render_gauges(page, layout);
        }
        if let Some(node) = self.naming.node.as_deref().filter(|_| self.keeps_windows) {
            let living = self.shown().filter(|account| account.lingers_since.is_none());
            koordlet::render(
                page,
                node,
                living.filter_map(|account| Some((&*account.subject, account.window.as_ref()?))),
            );
        }
    }

    fn render_counters(&self, page: &mut Exposition, layout: &Layout) {
        let events: Vec<Labels> = layout.events.names().map(|name| Labels::new("event", name)).collect();
        let help =
            "Events in the intervals that were counted in full, scaled for multiplexing. Clocks count nanoseconds.";
        let mut family = page.counter("cgperf_events_total", help);
        for account in self.shown().filter(|account| account.was_added || account.lingers_since.is_some()) {
            account.totals.render(&mut family, &account.labels, &events, self.now.time);
        }
        if !self.is_paused {
            self.pods.render(page, &events, self.now);
        }
        let mut family = page.counter("cgperf_counted_seconds_total", "The time that cgperf_events_total covers.");
        for account in self.shown() {
            family.sample(&[&account.labels], Some(account.counted.as_secs_f64()));
        }
    }

    fn render_gauges(&self, page: &mut Exposition, layout: &Layout) {
        let mut family = page.gauge("cgperf_workload_info", "Always 1. Its labels are for joins.");
        for account in self.shown() {
            if let Some(join_labels) = &account.join_labels {
                family.sample(&[&account.labels, join_labels], Some(1));
            }
        }
        let help = "The share of the last interval's CPU time for which the least served group was on the PMU.";
        let mut family = page.gauge("cgperf_running_ratio", help);
        for account in self.shown() {
            family.sample(&[&account.labels], account.running_ratio);
        }
        let metrics: Vec<Labels> = layout.metrics.iter().map(|metric| Labels::new("metric", &metric.name)).collect();
        let mut family = page.gauge("cgperf_metric", "A metric such as cpi, over the last interval.");
        for account in self.shown() {
            for (metric, value) in metrics.iter().zip(&account.metrics) {
                family.sample(&[&account.labels, metric], *value);
            }
        }
        let mut family = page.gauge("cgperf_incomplete", "1 for each reason why the last interval is incomplete.");
        for account in self.shown() {
            for code in &account.incomplete {
                family.sample(&[&account.labels, &Labels::new("code", code)], Some(1));
            }
        }
    }
}

impl Account {
    fn new(row: &Row) -> Self {
        Self {
            subject: row.subject.clone(),
            row_id: row.id,
            first_seen: Duration::ZERO,
            is_published: false,
            may_have_new_names: true,
            labels: Labels::default(),
            join_labels: None,
            pod: None,
            totals: Totals::default(),
            counted: Duration::ZERO,
            last_sweep: 0,
            was_added: false,
            running_ratio: None,
            metrics: Vec::new(),
            incomplete: Vec::new(),
            window: None,
            lingers_since: None,
        }
    }

    /// Settles its labels, once it has its names or will get no more.
    fn name(&mut self, row: &Row, naming: &Naming, now: Moment, is_sandbox: impl FnOnce() -> bool) {
        let goes_on = self.is_published && self.row_id == row.id && self.last_sweep + 1 == now.sweeps;
        if !std::mem::take(&mut self.may_have_new_names) && goes_on {
            return;
        }
        let has_lapsed = self.last_sweep + 1 < now.sweeps && !naming.awaits_link(&row.subject);
        let is_new = self.last_sweep == 0 || self.row_id != row.id || has_lapsed;
        // The kubelet puts an ID in each cgroup's name, so a row that comes back is the same workload's.
        let is_in_kubernetes = row.subject.workload.as_ref().is_some_and(|workload| workload.kind == Kind::Kubernetes);
        if is_new && !(self.is_published && is_in_kubernetes) {
            (self.row_id, self.first_seen, self.is_published, self.join_labels) = (row.id, now.time, false, None);
        }
        if !self.is_published && !naming.skips(&row.subject) {
            // A pod's own row ends when its first container starts, and comes back after its last.
            let is_over = row.ended() && !row.subject.workload.as_ref().is_some_and(Workload::is_pod);
            let age = now.time - self.first_seen;
            if is_over || age >= naming.wait_for(&row.subject) || (age >= WAIT_OF_A_SANDBOX && is_sandbox()) {
                (self.is_published, self.labels) = (true, Labels::of(&row.subject));
            }
        }
        if self.is_published && self.join_labels.is_none() {
            self.join_labels = naming.for_joins(&row.subject);
        }
    }

    fn add(&mut self, row: &Row, cpi_columns: Option<[usize; 2]>, now: Duration) {
        let measurement = row.measurement();
        self.running_ratio = measurement.running_ratio;
        self.metrics.clone_from(&measurement.metrics);
        self.incomplete.clear();
        self.incomplete.extend(measurement.why_incomplete().iter().map(|note| note.code()));
        let is_valid = |column: usize| measurement.valid_counts >> column & 1 == 1;
        self.was_added = row.complete() || cpi_columns.is_some_and(|columns| columns.into_iter().all(is_valid));
        if !self.was_added {
            return;
        }
        self.counted += row.elapsed();
        self.totals.add(row, now);
    }
}

#[cfg(test)]
mod tests {
    use super::super::moment::{MAX_LINGER, SCRAPES_AFTER_END};
    use super::super::totals::WITHHELD_FOR;
    use super::*;
    use crate::measure::tests::{Counted, layout, layout_with_new_metric, row};

    const SECOND: Duration = Duration::from_secs(1);

    fn series(events: &str) -> (SeriesTotals, Arc<Layout>) {
        let (mut series, layout) = (SeriesTotals::new(Naming::default(), false), layout(events));
        series.set_layout(&layout);
        (series, layout)
    }

    fn valid(cycles: u64, instructions: u64) -> Counted {
        (0, 0, vec![100, 100, cycles, instructions])
    }

    /// The values of a workload's series whose names begin with `metric`.
    fn shown(series: &SeriesTotals, metric: &str) -> Vec<f64> {
        let mut page = Exposition::default();
        series.render(&mut page);
        let samples = page.text.lines().filter(|line| line.starts_with(metric) && line.contains("{cgroup="));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    }

    #[test]
    fn a_doubtful_interval_adds_nothing_shows_no_count_and_says_why() {
        let (mut series, layout) = series("cycles,instructions");
        series.add(&[row(&layout, "/a", &[valid(30, 20)], false)], SECOND);
        series.add(&[row(&layout, "/a", &[valid(900, 1), (1, 0, vec![100, 0, 0, 0])], false)], SECOND);
        assert!(shown(&series, "cgperf_events").is_empty() && shown(&series, "cgperf_metric").is_empty());
        assert_eq!((shown(&series, "cgperf_counted"), shown(&series, "cgperf_incomplete")), (vec![1.0], vec![1.0]));
        series.add(&[row(&layout, "/a", &[], false)], SECOND);
        assert_eq!((shown(&series, "cgperf_events"), shown(&series, "cgperf_counted")), (vec![30.0, 20.0], vec![2.0]));
    }

    #[test]
    fn workloads_without_a_cgroup_have_a_series_each() {
        let (mut series, layout) = series("cycles,instructions");
        let job = |number: u64| {
            let mut row = row(&layout, &format!("/slurm/uid_0/job_{number}"), &[valid(number, 1)], false);
            let workload = crate::workload::identify(row.subject.cgroup.as_ref().unwrap()).unwrap();
            (row.id, row.subject) = (number, Arc::new(Subject::from(Workload { cgroup: None, ..workload })));
            row
        };
        series.add(&[job(7), job(8)], SECOND);
        let mut page = Exposition::default();
        series.render(&mut page);
        for number in [7, 8] {
            let label = format!(r#"workload="job:{number}""#);
            let is_its = |line: &&str| line.contains(&label) && line.contains(r#"event="cycles""#);
            assert!(page.text.lines().find(is_its).unwrap().ends_with(&format!(" {number}")), "{}", page.text);
        }
    }

    fn pods_own_row(layout: &Arc<Layout>, name: Option<&str>) -> Row {
        let mut row = row(layout, "/kubepods/pod2d389a9b-5d4b-4d86-a9ac-4df8784159ca", &[valid(3, 2)], false);
        let mut workload = crate::workload::identify(row.subject.cgroup.as_ref().unwrap()).unwrap();
        name.inspect(|name| workload.set_pod_names("default", name));
        row.subject = Arc::new(Subject::from(workload));
        row
    }

    #[test]
    fn a_pod_whose_row_comes_back_without_its_name_keeps_its_labels() {
        let (mut series, layout) = series("cycles,instructions");
        series.add(&[pods_own_row(&layout, Some("web"))], SECOND);
        series.add(&[], SECOND);
        series.add(&[pods_own_row(&layout, None)], SECOND);
        let mut page = Exposition::default();
        series.render(&mut page);
        let line = page.text.lines().find(|line| line.starts_with("cgperf_counted_seconds_total{")).unwrap();
        assert!(line.contains(r#"workload="pod:default/web""#), "{line}");
    }

    #[test]
    fn a_pod_that_waits_minutes_for_its_first_container_has_no_nameless_series() {
        let (mut series, layout) = series("cycles,instructions");
        series.naming = Naming::on_a_node(false);
        for _ in 0..10 {
            series.add(&[pods_own_row(&layout, None)], 60 * SECOND);
            assert!(shown(&series, "cgperf").is_empty());
        }
        series.add(&[pods_own_row(&layout, Some("web"))], SECOND);
        assert_eq!(shown(&series, "cgperf_events"), [33.0, 22.0]);
    }

    /// A row of one pod's container, with as many of the pod's name and its own as are known.
    fn container(layout: &Arc<Layout>, id: u64, names: &[&str]) -> Row {
        let path = format!("/kubepods/pod2d389a9b-5d4b-4d86-a9ac-4df8784159ca/{}", id.to_string().repeat(64));
        let mut row = row(layout, &path, &[valid(3, 2)], false);
        let mut workload = crate::workload::identify(row.subject.cgroup.as_ref().unwrap()).unwrap();
        names.first().inspect(|pod| workload.set_pod_names("default", pod));
        workload.name = names.get(1).map(|name| (*name).to_owned());
        (row.id, row.subject) = (id, Arc::new(Subject::from(workload)));
        row
    }

    /// The labels after `cgroup` of each series of `metric`.
    fn labels(series: &SeriesTotals, metric: &str) -> Vec<String> {
        let mut page = Exposition::default();
        series.render(&mut page);
        let lines = page.text.lines().filter(|line| line.starts_with(metric));
        lines.map(|line| line.split_once(',').unwrap().1.split_once('}').unwrap().0.replace('"', "")).collect()
    }

    #[test]
    fn containers_that_take_minutes_to_start_begin_with_their_names() {
        let sandbox = "workload=container:111111111111,kind=kubernetes,namespace=default,pod=web";
        let named = |name| {
            format!("workload=pod:default/web/{name},kind=kubernetes,namespace=default,pod=web,container={name}")
        };
        for skips_pause in [false, true] {
            let (mut series, layout) = series("cycles,instructions");
            series.naming = Naming::on_a_node(skips_pause);
            let mut after_two_minutes = |containers: &[&[&str]]| {
                let rows: Vec<_> = (1..).zip(containers).map(|(id, names)| container(&layout, id, names)).collect();
                (0..6).for_each(|_| series.add(&rows, 20 * SECOND));
                labels(&series, "cgperf_counted")
            };
            assert_eq!(after_two_minutes(&[&[]]), [""; 0]);
            assert_eq!(after_two_minutes(&[&["web"], &["web"]]), [""; 0]);
            let mut expected = if skips_pause { vec![] } else { vec![sandbox.to_owned()] };
            expected.push(named("app"));
            assert_eq!(after_two_minutes(&[&["web"], &["web", "app"]]), expected);
            assert_eq!(after_two_minutes(&[&["web"], &["web", "app"], &["web"]]), expected);
            expected.push(named("sidecar"));
            assert_eq!(after_two_minutes(&[&["web"], &["web", "app"], &["web", "sidecar"]]), expected);
            assert!(shown(&series, "cgperf_events").ends_with(&[36.0, 24.0]), "what it did meanwhile is kept");
        }
    }

    #[test]
    fn a_container_that_was_taken_for_a_sandbox_keeps_its_labels() {
        let (mut series, layout) = series("cycles,instructions");
        series.naming = Naming::on_a_node(false);
        (0..2).for_each(|_| series.add(&[container(&layout, 1, &["web"])], 20 * SECOND));
        let first = labels(&series, "cgperf_workload_info");
        series.add(&[container(&layout, 1, &["web", "app"])], SECOND);
        assert_eq!((first.len(), labels(&series, "cgperf_workload_info")), (1, first));
    }

    #[test]
    fn a_job_is_shown_at_once_and_its_info_when_it_has_an_owner() {
        let (mut series, layout) = series("cycles,instructions");
        series.naming = Naming::on_a_node(false);
        let mut row = row(&layout, "/system.slice/slurmstepd.scope/job_7", &[valid(3, 2)], false);
        let mut job = crate::workload::identify(row.subject.cgroup.as_ref().unwrap()).unwrap();
        for (user, info) in [(None, vec![]), (Some("alice"), vec!["workload=job:7,kind=slurm,owner=alice"])] {
            job.user = user.map(str::to_owned);
            row.subject = Arc::new(Subject::from(job.clone()));
            series.add(std::slice::from_ref(&row), SECOND);
            assert_eq!(labels(&series, "cgperf_counted"), ["workload=job:7,kind=slurm"]);
            assert_eq!(labels(&series, "cgperf_workload_info"), info);
        }
    }

    #[test]
    fn a_pod_keeps_its_total_while_thousands_of_others_are_forgotten() {
        let (mut series, layout) = series("cycles,instructions");
        let container = |pod: usize, number: usize| {
            let path = format!("/kubepods/pod{pod:08}-5d4b-4d86-a9ac-4df8784159ca/{number:064}");
            let mut row = row(&layout, &path, &[valid(3, 2)], false);
            let workload = crate::workload::identify(row.subject.cgroup.as_ref().unwrap()).unwrap();
            row.subject = Arc::new(Subject::from(workload));
            row
        };
        let lasting = container(0, 0);
        for sweep in 0..100 {
            let mut rows = vec![lasting.clone(), container(0, sweep + 1)];
            rows.extend((1..=100).map(|pod| container(100 * sweep + pod, 0)));
            series.add(&rows, SECOND);
        }
        assert!(series.pods.len() < 4 * REMEMBERED);
        let mut page = Exposition::default();
        series.render(&mut page);
        let line = page.text.lines().find(|line| line.starts_with(r#"cgperf_pod_events_total{pod_uid="00000000-"#));
        assert!(line.unwrap().ends_with(r#"event="cycles"} 600"#), "{line:?}");
    }

    #[test]
    fn one_entry_in_the_table_of_metrics_gets_a_series() {
        let (mut series, layout) = (SeriesTotals::new(Naming::default(), false), layout_with_new_metric());
        series.set_layout(&layout);
        series.add(&[row(&layout, "/a", &[valid(50, 20)], false)], SECOND);
        assert_eq!(shown(&series, r#"cgperf_metric{cgroup="/a",workload="/a",metric="ns_per_cycle"}"#), [2.5]);
    }

    #[test]
    fn a_starved_group_is_withheld_and_leaves_the_cpi() {
        let (mut series, layout) = series("cycles,instructions,cache-misses");
        let add = |series: &mut SeriesTotals, running, length| {
            series.add(&[row(&layout, "/a", &[valid(30, 20), (0, 1, vec![100, running, 5])], false)], length);
        };
        add(&mut series, 100, SECOND);
        assert_eq!(shown(&series, "cgperf_events"), [30.0, 20.0, 5.0]);
        add(&mut series, 0, SECOND);
        assert_eq!((shown(&series, "cgperf_events"), shown(&series, "cgperf_metric")), (vec![60.0, 40.0], vec![1.5]));
        add(&mut series, 100, SECOND);
        assert_eq!(shown(&series, "cgperf_events"), [90.0, 60.0]);
        add(&mut series, 100, WITHHELD_FOR);
        assert_eq!(shown(&series, "cgperf_events"), [120.0, 80.0, 15.0]);
    }

    #[test]
    fn the_last_interval_is_kept_until_scrapes_have_seen_it() {
        let (mut series, layout) = series("cycles,instructions");
        series.add(&[row(&layout, "/a", &[valid(30, 20)], true)], SECOND);
        for _ in 0..SCRAPES_AFTER_END {
            series.add(&[], 60 * SECOND);
            assert_eq!(shown(&series, "cgperf_events"), [30.0, 20.0]);
            series.count_scrape();
        }
        series.add(&[], SECOND);
        assert!(shown(&series, "cgperf").is_empty());
    }

    #[test]
    fn totals_survive_a_pause_and_a_new_cgroup_of_the_same_name() {
        let (mut series, layout) = series("cycles,instructions");
        series.add(&[row(&layout, "/a", &[valid(30, 20)], false)], SECOND);
        series.pause();
        assert!(shown(&series, "cgperf").is_empty());
        series.add(&[row(&layout, "/a", &[valid(7, 7)], true), row(&layout, "/a", &[valid(3, 2)], true)], SECOND);
        assert_eq!(shown(&series, "cgperf_events"), [40.0, 29.0]);
        series.add(&[], MAX_LINGER);
        assert!(shown(&series, "cgperf").is_empty());
        series.add(&[row(&layout, "/a", &[valid(3, 2)], false)], SECOND);
        assert_eq!(shown(&series, "cgperf_events"), [43.0, 31.0]);
    }

    #[test]
    fn ended_cgroups_are_forgotten_oldest_first() {
        let (mut series, layout) = series("cycles,instructions");
        let busy = |cgroup: &str| row(&layout, cgroup, &[valid(3, 2)], false);
        for sweep in 0..100 {
            series.add(&Vec::from_iter((0..100).map(|number| busy(&format!("/{sweep}/{number}")))), SECOND);
            assert!(series.accounts.len() <= 2 * REMEMBERED + 100);
        }
        series.add(&[busy("/0/0"), busy("/95/0")], SECOND);
        let mut totals = shown(&series, "cgperf_events");
        totals.sort_by(f64::total_cmp);
        assert_eq!(totals, [2.0, 3.0, 4.0, 6.0]);
    }
}
