//! The figures as Markdown and as a plot, as the book includes them.

use std::process::Command;

use crate::collector::{Collector, Programs};
use crate::measure::Cost;
use crate::{INTERVAL, Outcome, jobs, switches};

/// Two significant digits, or a whole number.
fn rounded(value: f64) -> String {
    format!("{value:.*}", (1.0 - value.abs().max(0.001).log10().floor()).max(0.0) as usize)
}

/// One figure with every cgroup idle, and with some busy.
fn pair(figure: impl Fn(usize) -> f64) -> String {
    format!("{}&nbsp;/&nbsp;{}", rounded(figure(0)), rounded(figure(1)))
}

/// The table for one number of cgroups.
fn table(outcomes: &[Outcome]) -> String {
    let costs = || outcomes.iter().filter_map(|outcome| Some((outcome.collector, outcome.cost.as_ref().ok()?)));
    let bare_ns = switches::best(costs().map(|(_, cost)| cost.bare_switch_ns));
    let mut text = format!("**{} cgroups**\n\n", outcomes[0].cgroups);
    text += "| Collector | CPU ms | × less than perf stat | × less than perf stat bpf | Start ms | Calls | Fds | MiB | Switch +ns |\n";
    text += "|---|--:|--:|--:|--:|--:|--:|--:|--:|\n";
    for Outcome { collector, cost, .. } in outcomes {
        let cells = match cost {
            Err(why) => format!("{why}{}", " |".repeat(7)),
            Ok(cost) => {
                let less_than = |wanted: Collector| match costs().find(|(peer, _)| *peer == wanted) {
                    Some((_, peer)) => pair(|load| peer.interval_ms[load] / cost.interval_ms[load]),
                    None => "-".to_owned(),
                };
                let added_ns = [0, 1, 2].map(|pair| format!("{:.0}", cost.switch_ns[pair] - bare_ns[pair]));
                let cells = [
                    pair(|load| cost.interval_ms[load]),
                    less_than(Collector::PerfStat),
                    less_than(Collector::PerfStatBpf),
                    rounded(cost.start_ms),
                    cost.system_calls.to_string(),
                    cost.descriptors.to_string(),
                    rounded(cost.memory_mib),
                    added_ns.join("&nbsp;/&nbsp;"),
                ];
                cells.join(" | ")
            }
        };
        text += &format!("| {} | {cells} |\n", collector.label());
    }
    text + "\n"
}

pub(crate) fn figures(
    outcomes: &[Outcome],
    programs: &Programs<'_>,
    intervals: usize,
    descriptor_limit: Option<u64>,
) -> String {
    let text: String = outcomes.chunk_by(|a, b| a.cgroups == b.cgroups).map(table).collect();
    let costs = outcomes.iter().filter_map(|outcome| outcome.cost.as_ref().ok());
    let [_, bare, _] = switches::best(costs.map(|cost: &Cost| cost.bare_switch_ns));
    let events = programs.events;
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "))
        .map_or("unnamed", |(_, model)| model);
    let perf = Command::new(programs.perf)
        .arg("version")
        .output()
        .map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned());
    text + &format!(
        "Each pair is idle / with {} cgroups busy, the median of {intervals} intervals of {} ms. Events: `{{{events}}}`. \
         Machine: {} CPUs ({model}{}), Linux {}, {}, at most {} descriptors. A switch with no collector took {bare:.0} ns.\n",
        jobs::BUSY,
        INTERVAL.as_millis(),
        std::thread::available_parallelism().map_or(0, usize::from),
        if cpuinfo.contains(" hypervisor") { ", virtual" } else { "" },
        rustix::system::uname().release().to_string_lossy().split('-').next().unwrap_or_default(),
        perf.unwrap_or_default(),
        descriptor_limit.unwrap_or(u64::MAX),
    )
}

/// CPU time per interval against the number of cgroups, both on logarithmic axes. It takes the page's text colour.
pub(crate) fn plot(outcomes: &[Outcome]) -> String {
    let x = |cgroups: f64| 70.0 + (cgroups.log10() - 1.0) * 150.0;
    let y = |ms: f64| 290.0 - (ms.log10() + 2.0) * 54.0;
    let mut svg = String::from(
        "<svg viewBox=\"0 0 640 340\" role=\"img\" font-size=\"13\" fill=\"currentColor\" \
         aria-label=\"CPU time per interval for each collector, against the number of cgroups\">\n",
    );
    for ms in [0.01, 0.1, 1.0, 10.0, 100.0, 1000.0] {
        svg += &format!(
            "<path d=\"M70 {0:.0}H520\" stroke=\"currentColor\" opacity=\".2\"/><text x=\"62\" y=\"{0:.0}\" dy=\"4\" text-anchor=\"end\">{ms} ms</text>\n",
            y(ms)
        );
    }
    for cgroups in [10.0, 100.0, 1000.0, 10000.0] {
        svg += &format!("<text x=\"{:.0}\" y=\"310\" text-anchor=\"middle\">{cgroups}</text>\n", x(cgroups));
    }
    svg += "<text x=\"295\" y=\"332\" text-anchor=\"middle\">cgroups, some busy; a line ends where descriptors run out</text>\n";
    let styles = [
        (Collector::PerfStat, "#d55e00", "none", 10),
        (Collector::PerfStatBpf, "#e69f00", "none", 4),
        (Collector::Reopen, "#cc79a7", "none", -4),
        (Collector::Floor, "currentColor", "4 3", 14),
        (Collector::Perf, "#3b8fd4", "none", -2),
        (Collector::Bpf, "#009e73", "none", 4),
    ];
    for (collector, colour, dashes, nudge) in styles {
        let point =
            |outcome: &Outcome| Some((x(outcome.cgroups as f64), y(outcome.cost.as_ref().ok()?.interval_ms[1])));
        let points: Vec<(f64, f64)> =
            outcomes.iter().filter(|outcome| outcome.collector == collector).filter_map(point).collect();
        let Some((end_x, end_y)) = points.last() else { continue };
        let line: Vec<String> = points.iter().map(|(x, y)| format!("{x:.0},{y:.0}")).collect();
        svg += &format!(
            "<polyline points=\"{}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"2\" stroke-dasharray=\"{dashes}\"/>\n",
            line.join(" ")
        );
        svg += &format!(
            "<text x=\"{end_x:.0}\" y=\"{end_y:.0}\" dx=\"8\" dy=\"{nudge}\" fill=\"{colour}\">{}</text>\n",
            collector.label()
        );
    }
    svg + "</svg>\n"
}
