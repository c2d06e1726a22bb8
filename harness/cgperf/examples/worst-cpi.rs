//! Prints the workload with the highest CPI in each of five intervals. Usage: worst-cpi [ROOT]

use std::time::Duration;

use cgperf::{Host, Monitor, Options, Selection};

fn main() -> cgperf::Result<()> {
    let host = Host::open(std::env::args().nth(1).unwrap_or("/".into()))?;
    let mut monitor = Monitor::start(&host, &Selection::All, &Options::default())?;
    host.take_warnings().iter().for_each(|warning| eprintln!("note: {}", warning.message()));
    for _ in 0..5 {
        std::thread::sleep(Duration::from_millis(200));
        let Some(sweep) = monitor.sweep() else { break };
        // A row that cannot be trusted has no CPI, so it drops out here.
        let known = sweep.rows.iter().filter_map(|row| Some((row.cpi()?, row.workload()?)));
        if let Some((cpi, workload)) = known.max_by(|a, b| a.0.total_cmp(&b.0)) {
            println!("{cpi:.2} {}", workload.target());
        }
    }
    Ok(())
}
