//! Measures a collector from outside, the same way for each.

use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

use perf_event::Builder;
use perf_event::events::Tracepoint;

use crate::jobs::{self, Job};
use crate::switches::{self, SwitchTimes};

const OUT_OF_DESCRIPTORS: &str = "out of descriptors";

pub(crate) fn is_limit(failure: &str) -> bool {
    failure == OUT_OF_DESCRIPTORS
}

/// Long enough for a collector to go back to sleep after its last line.
const SETTLE: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Cost {
    /// With every cgroup idle, and with some busy.
    pub interval_ms: [f64; 2],
    /// CPU time up to the end of the first interval.
    pub start_ms: f64,
    pub system_calls: f64,
    pub descriptors: f64,
    /// Peak resident memory, and BPF maps.
    pub memory_mib: f64,
    /// While it runs, and just before it started.
    pub switch_ns: SwitchTimes,
    pub bare_switch_ns: SwitchTimes,
}

impl Cost {
    pub(crate) fn of_rounds(costs: &[Self]) -> Self {
        let of = |figure: fn(&Self) -> f64| median(costs.iter().map(figure).collect());
        Self {
            interval_ms: [of(|cost| cost.interval_ms[0]), of(|cost| cost.interval_ms[1])],
            start_ms: of(|cost| cost.start_ms),
            system_calls: of(|cost| cost.system_calls),
            descriptors: of(|cost| cost.descriptors),
            memory_mib: of(|cost| cost.memory_mib),
            switch_ns: switches::best(costs.iter().map(|cost| cost.switch_ns)),
            bare_switch_ns: switches::best(costs.iter().map(|cost| cost.bare_switch_ns)),
        }
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

struct Running {
    job: Job,
    output: BufReader<ChildStdout>,
    lines_per_interval: usize,
}

pub(crate) fn collector(mut command: Command, lines_per_interval: usize, intervals: usize) -> Result<Cost, String> {
    let uncounted = switches::measure();
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| format!("{:?}: {error}", command.get_program()))?;
    let (output, mut errors) = child.stdout.take().zip(child.stderr.take()).expect("both pipes were asked for");
    let mut running =
        Running { job: Job(child), output: BufReader::with_capacity(1 << 20, output), lines_per_interval };
    let costs = running.costs(intervals, uncounted);
    drop(running);
    costs.map_err(|error| {
        let mut said = String::new();
        let _ = errors.read_to_string(&mut said);
        let is_out = ["Too many open files", "Too many events", "descriptors"].iter().any(|text| said.contains(text));
        if is_out {
            OUT_OF_DESCRIPTORS.to_owned()
        } else {
            format!("{error}: {}", said.lines().next().unwrap_or_default())
        }
    })
}

impl Running {
    fn costs(&mut self, intervals: usize, bare_switch_ns: SwitchTimes) -> io::Result<Cost> {
        self.skip_heading()?;
        let start_ms = self.next_interval()?;
        let idle_ms = self.interval_ms(intervals)?;
        let load = jobs::load();
        let busy_ms = self.interval_ms(intervals)?;
        drop(load);
        // Tracing slows system calls, so they are counted in an interval of their own.
        self.next_interval()?;
        let id = fs::read_to_string("/sys/kernel/tracing/events/raw_syscalls/sys_enter/id")?;
        let mut calls = Builder::new(Tracepoint::with_id(id.trim().parse().map_err(io::Error::other)?))
            .observe_pid(self.job.0.id() as i32)
            .include_kernel()
            .enabled(true)
            .build()?;
        self.next_interval()?;
        let system_calls = calls.read()? as f64;
        drop(calls);

        let descriptors: Vec<_> = fs::read_dir(self.proc("fdinfo"))?.collect::<io::Result<_>>()?;
        let map_bytes = |entry: &fs::DirEntry| {
            field(&fs::read_to_string(entry.path()).ok().filter(|info| info.contains("map_type"))?, "memlock:")
        };
        let status = fs::read_to_string(self.proc("status"))?;
        Ok(Cost {
            interval_ms: [idle_ms, busy_ms],
            start_ms,
            system_calls,
            descriptors: descriptors.len() as f64,
            memory_mib: (field(&status, "VmHWM:").unwrap_or(f64::NAN)
                + descriptors.iter().filter_map(map_bytes).sum::<f64>() / 1024.0)
                / 1024.0,
            switch_ns: switches::measure(),
            bare_switch_ns,
        })
    }

    /// perf begins its file with a comment and an empty line.
    fn skip_heading(&mut self) -> io::Result<()> {
        if self.output.fill_buf()?.starts_with(b"#") {
            self.output.skip_until(b'\n')?;
            self.output.skip_until(b'\n')?;
        }
        Ok(())
    }

    fn proc(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.job.0.id())
    }

    fn interval_ms(&mut self, intervals: usize) -> io::Result<f64> {
        let totals = (0..=intervals).map(|_| self.next_interval()).collect::<io::Result<Vec<_>>>()?;
        Ok(median(totals.windows(2).map(|pair| pair[1] - pair[0]).collect()))
    }

    /// Reads one interval's output, and returns the CPU time of all threads so far, user and kernel, in milliseconds.
    fn next_interval(&mut self) -> io::Result<f64> {
        for _ in 0..self.lines_per_interval {
            if self.output.skip_until(b'\n')? == 0 {
                return Err(io::Error::other("it ended"));
            }
        }
        std::thread::sleep(SETTLE);
        let thread_ns = |thread: io::Result<fs::DirEntry>| {
            Ok(field(&fs::read_to_string(thread?.path().join("schedstat"))?, "").unwrap_or(f64::NAN))
        };
        Ok(fs::read_dir(self.proc("task"))?.map(thread_ns).sum::<io::Result<f64>>()? / 1e6)
    }
}

fn field(text: &str, key: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}
