//! Snapshots of the screen, on a synthetic recording.

use ratatui::Terminal;
use ratatui::backend::TestBackend;

use super::*;
use crate::host::testing::host;
use crate::measure::tests::{layout_with_new_metric, row, sweep};
use crate::monitor::{Monitor, Options};
use crate::workload::selection::Selection;

/// A cgroup's name, its busy milliseconds in each second, and what its counts grow by in a given second.
type Cgroup = (&'static str, u64, fn(u64) -> [u64; 3]);

/// The screen after four seconds.
fn screen(events: &str, cgroups: &[Cgroup]) -> Screen {
    let mut recording = format!(r#"{{"format":1,"events":{events},"scope":"user+kernel"}}"#);
    for (name, busy_ms, step) in cgroups {
        let mut values = [0; 3];
        for second in 0..5 {
            let (t_ns, busy) = (second * 1_000_000_000, second * busy_ms * 1_000_000);
            let line = serde_json::json!({"t_ns": t_ns, "cgroup": format!("/jobs/{name}"), "cpu": 0, "enabled_ns": busy, "running_ns": busy, "values": values});
            recording += &format!("\n{line}");
            values.iter_mut().zip(step(second)).for_each(|(value, step)| *value += step);
        }
    }
    let (_dir, host) = host(&[
        ("counters.jsonl", &recording),
        ("sys/devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages", "64"),
        ("sys/devices/system/node/node0/hugepages/hugepages-2048kB/free_hugepages", "48"),
        ("sys/devices/system/node/node1/hugepages/hugepages-1048576kB/nr_hugepages", "2"),
        ("sys/devices/system/node/node1/hugepages/hugepages-1048576kB/free_hugepages", "0"),
    ]);
    let mut monitor = Monitor::start(&host, &Selection::Under("/jobs".parse().unwrap()), &Options::default()).unwrap();
    let mut screen = Screen::new(monitor.layout(), Some("n1".into()));
    while let Some(sweep) = monitor.sweep() {
        screen.show(sweep);
    }
    screen.show_hugepages(host.hugepages().ok());
    screen
}

fn with_pmu() -> Screen {
    screen(
        r#"["cycles","instructions","cache-misses"]"#,
        &[
            ("solver", 1000, |_| [2_000_000, 4_000_000, 800]),
            ("graph", 500, |second| [1_000_000 * (second + 1), 1_000_000, 30_000]),
            ("asleep\x1b[2J", 0, |_| [0; 3]),
        ],
    )
}

fn drawn(screen: &mut Screen, keys: &str, width: u16, height: u16) -> String {
    for key in keys.chars() {
        assert!(screen.press(if key == '\n' { KeyCode::Enter } else { KeyCode::Char(key) }.into()));
    }
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| screen.draw(frame)).unwrap();
    terminal.backend().to_string()
}

#[test]
fn screens() {
    insta::assert_snapshot!("by_cpu_use", drawn(&mut with_pmu(), "", 90, 9));
    insta::assert_snapshot!("by_lowest_cpi", drawn(&mut with_pmu(), "<r", 90, 9));
    insta::assert_snapshot!("filtered", drawn(&mut with_pmu(), "/GRA\n", 90, 9));
    insta::assert_snapshot!("help", drawn(&mut with_pmu(), "?", 80, 18));
    insta::assert_snapshot!("narrow", drawn(&mut with_pmu(), "", 40, 9));
    let mut software =
        screen(r#"["task-clock","context-switches","page-faults"]"#, &[("web", 250, |_| [250_000_000, 1200, 7])]);
    software.show_note("no CPI: this host has no hardware counters (no PMU); counting software events");
    insta::assert_snapshot!("without_a_pmu", drawn(&mut software, "", 90, 9));
}

#[test]
fn any_size_of_terminal_can_be_drawn_and_scrolled() {
    let mut screen = with_pmu();
    for (width, height) in (1..30).flat_map(|width| (0..7).map(move |height| (width, height))) {
        assert_eq!(drawn(&mut screen, "jj?", width, height).lines().count() as u16, height);
    }
}

#[test]
fn q_quits_but_not_while_a_filter_is_typed() {
    let mut screen = with_pmu();
    drawn(&mut screen, "/q\n", 80, 9);
    assert_eq!(screen.filter, "q");
    assert!(!screen.press(KeyCode::Char('q').into()));
}

#[test]
fn one_entry_in_the_table_of_metrics_gets_a_column_and_an_incomplete_end_shows() {
    let layout = layout_with_new_metric();
    let mut screen = Screen::new(&layout, None);
    screen.show(sweep(&[row(&layout, "/a", &[(0, 0, vec![9, 9, 50, 20])], false)]));
    let shown = drawn(&mut screen, "", 120, 6);
    assert!(shown.contains("NS/CYCLE") && shown.contains("2.50"), "{shown}");
    screen.show(sweep(&[row(&layout, "/a", &[(0, 0, vec![9, 0, 0, 0])], true)]));
    let shown = drawn(&mut screen, "", 120, 6);
    assert!(shown.contains("gone,partial") && shown.contains("never got a counter"), "{shown}");
}
