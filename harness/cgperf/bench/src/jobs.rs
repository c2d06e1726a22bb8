//! The benchmark's own child processes: loads, the two ends of a ping-pong, and the model collectors.

use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Signal, set_parent_process_death_signal};

use crate::{cgroup, models, switches};

/// Cgroups that are busy: the first spins, and the others work for 0.2 ms in every 5 ms.
pub(crate) const BUSY: usize = 8;

/// A child that is killed when it is dropped.
pub(crate) struct Job(pub Child);

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub(crate) fn own_file() -> std::path::PathBuf {
    std::env::current_exe().expect("the benchmark knows its file")
}

pub(crate) fn own(job: &str, number: usize) -> Command {
    let mut command = Command::new(own_file());
    command.args(["--job", job, &number.to_string()]);
    command
}

pub(crate) fn load() -> Vec<Job> {
    (0..BUSY).map(|number| Job(own("load", number).spawn().expect("a load starts"))).collect()
}

/// Moves this process into the cgroup with this folder.
pub(crate) fn join(folder: &Path) -> std::io::Result<()> {
    std::fs::write(folder.join("cgroup.procs"), std::process::id().to_string())
}

pub(crate) fn run_if_asked() {
    let args: Vec<String> = std::env::args().collect();
    let [_, flag, job, number] = &args[..] else { return };
    let (true, Ok(number)) = (flag == "--job", number.parse()) else { return };
    set_parent_process_death_signal(Some(Signal::KILL)).expect("a job can be tied to its parent");
    let done = match job.as_str() {
        "floor" => models::floor(number),
        "reopen" => models::reopen(number),
        "load" => join(&cgroup(number)).map(|()| work(number == 0)),
        "ping" => switches::ping(number),
        _ => switches::pong(number),
    };
    std::process::exit(done.inspect_err(|error| eprintln!("{error}")).is_err().into());
}

fn work(spins: bool) {
    loop {
        let start = Instant::now();
        while spins || start.elapsed() < Duration::from_micros(200) {
            std::hint::spin_loop();
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
