//! The account of a pool, through a seeded series of mappings, forks, touches and exits.
//!
//! Three services share no memory, and only one acts at a time. So whatever the kernel's counters gain or lose in a step
//! is that service's, which gives the right answer for each holder. `ACCOUNT_SEED` and `ACCOUNT_STEPS` choose another series.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::allocator::PAGE;
use crate::rig::{Cgroup, Process, cgperf, online_cpus, run, wait_until};
use crate::scale::Test;

pub(crate) const TESTS: [Test; 1] = [("hugepages::the_account_equals_the_kernels_counters", &["lab"], series)];

const SERVICES: [&str; 3] = ["red", "green", "blue"];
const MOST_WORKERS: usize = 9;

/// Bytes by what they are: `used`, `reserved`, or the id of the node on which they are used.
type Figures = BTreeMap<String, i64>;

fn kernel_figures() -> Figures {
    let bytes = |pool: &Path, name: &str| {
        let file = pool.join(format!("hugepages/hugepages-2048kB/{name}_hugepages"));
        fs::read_to_string(file).unwrap().trim().parse::<i64>().unwrap() * PAGE as i64
    };
    let used = |pool: &Path| bytes(pool, "nr") - bytes(pool, "free");
    let host = Path::new("/sys/kernel/mm");
    let mut figures = Figures::from([("used".into(), used(host)), ("reserved".into(), bytes(host, "resv"))]);
    for entry in fs::read_dir("/sys/devices/system/node").unwrap().map(Result::unwrap) {
        if let Some(id) = entry.file_name().to_str().unwrap().strip_prefix("node") {
            figures.insert(id.to_owned(), used(&entry.path()));
        }
    }
    figures
}

/// What some holdings give for `key`, and whether they claim to give all of it.
fn accounted<'a>(holdings: impl IntoIterator<Item = &'a Value>, key: &str) -> (i64, bool) {
    holdings.into_iter().fold((0, true), |(sum, is_whole), holding| {
        let placed: i64 = holding["nodes"].as_object().unwrap().values().map(|bytes| bytes.as_i64().unwrap()).sum();
        let (bytes, is_known) = match key {
            "used" => (&holding["used_bytes"], true),
            "reserved" => (&holding["reserved_bytes"], !holding["reserved_bytes"].is_null()),
            node => (&holding["nodes"][node], holding["used_bytes"] == placed),
        };
        (sum + bytes.as_i64().unwrap_or(0), is_whole && is_known)
    })
}

struct Worker {
    service: usize,
    pid: u32,
    stream: BufReader<UnixStream>,
}

impl Worker {
    fn accept(listener: &UnixListener, service: usize) -> Self {
        let mut worker = Self { service, pid: 0, stream: BufReader::new(listener.accept().unwrap().0) };
        worker.pid = worker.answer().unwrap().parse().unwrap();
        worker
    }

    /// `None` if it has died, as of SIGBUS when the pool is empty.
    fn answer(&mut self) -> Option<String> {
        let mut line = String::new();
        (self.stream.read_line(&mut line).ok()? > 0).then(|| line.trim().to_owned())
    }

    fn order(&mut self, order: &str) -> Option<String> {
        writeln!(self.stream.get_mut(), "{order}").ok()?;
        self.answer()
    }

    fn end(self) {
        let stat = format!("/proc/{}/stat", self.pid);
        drop(self);
        wait_until("a worker has ended", || fs::read_to_string(&stat).ok().is_none_or(|stat| stat.contains(") Z ")));
    }
}

struct World {
    random: fastrand::Rng,
    directory: tempfile::TempDir,
    listener: UnixListener,
    cgroups: Vec<Cgroup>,
    workers: Vec<Worker>,
    children: Vec<Process>,
    /// The service that made each segment, by its name in the account.
    segments: BTreeMap<String, usize>,
}

impl World {
    fn mount(&self) -> PathBuf {
        self.directory.path().join("mount")
    }

    /// Returns the service that acted, and what it did.
    fn step(&mut self, leftovers: &[Value]) -> (usize, String) {
        let choice = self.random.u32(0..100);
        if let Some(leftover) = self.random.choice(leftovers).filter(|_| choice < 8) {
            return (self.service_of(leftover), free(leftover));
        }
        if self.workers.is_empty() || (choice < 16 && self.workers.len() < MOST_WORKERS) {
            let service = self.random.usize(..SERVICES.len());
            let mut command = Command::new(std::env::current_exe().unwrap());
            command
                .args(["--pages", "obey"])
                .arg(self.directory.path().join("socket"))
                .arg(self.cgroups[service].dir());
            self.children.push(Process(command.spawn().unwrap()));
            self.workers.push(Worker::accept(&self.listener, service));
            return (service, "start".to_owned());
        }
        let place = self.random.usize(..self.workers.len());
        let (service, pid) = (self.workers[place].service, self.workers[place].pid);
        let file = format!("{}/{}-{}", self.mount().display(), SERVICES[service], self.random.char('a'..='b'));
        let ways = ["mmap", "mmap", "unreserved", "shared", "memfd", "shmget", &file, &format!("private:{file}")];
        let order = match choice {
            ..38 => format!("map {} {}", self.random.choice(ways).unwrap(), self.random.usize(1..5)),
            38..68 => format!("write {} {}", self.random.u8(..), self.random.u8(..)),
            68..76 => format!("read {} {}", self.random.u8(..), self.random.u8(..)),
            76..86 if self.workers.len() < MOST_WORKERS => "fork".to_owned(),
            86..91 => format!("unmap {}", self.random.u8(..)),
            _ => "exit".to_owned(),
        };
        self.workers[place].order(&format!("cpu {}", self.random.usize(..online_cpus())));
        match (order != "exit").then(|| self.workers[place].order(&order)).flatten() {
            None => self.workers.remove(place).end(),
            Some(_) if order == "fork" => self.workers.push(Worker::accept(&self.listener, service)),
            Some(id) if !id.is_empty() => drop(self.segments.insert(format!("segment {id}"), service)),
            Some(_) => {}
        }
        (service, format!("{pid}: {order}"))
    }

    fn service_of(&self, holding: &Value) -> usize {
        let name = holding["name"].as_str().unwrap();
        let by_name =
            SERVICES.iter().position(|it| name == format!("service:{it}") || name.contains(&format!("/{it}-")));
        by_name.or_else(|| self.segments.get(name).copied()).unwrap_or_else(|| panic!("a stranger: {holding}"))
    }
}

/// Runs the command that the account gives, as root.
fn free(leftover: &Value) -> String {
    let command = leftover["free_command"].as_str().unwrap().strip_prefix("sudo ").unwrap();
    assert!(Command::new("sh").args(["-c", command]).status().unwrap().success(), "{command}");
    command.to_owned()
}

fn account() -> Value {
    let (report, _) = run(&mut cgperf("hugepages --cgroups --no-kubelet"), 0);
    report[0]["account"].as_array().unwrap().iter().find(|pool| pool["size_bytes"] == PAGE).cloned().unwrap_or_default()
}

fn leftovers(account: &Value) -> Vec<Value> {
    account["holdings"].as_array().into_iter().flatten().filter(|it| it["free_command"].is_string()).cloned().collect()
}

fn series() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (seed, steps) = (setting("ACCOUNT_SEED", 1), setting("ACCOUNT_STEPS", 120));
    let (top, directory) = (Cgroup::new(), tempfile::tempdir().unwrap());
    let mut world = World {
        random: fastrand::Rng::with_seed(seed),
        listener: UnixListener::bind(directory.path().join("socket")).unwrap(),
        directory,
        cgroups: SERVICES.iter().map(|name| top.child(format!("{name}.service"))).collect(),
        workers: Vec::new(),
        children: Vec::new(),
        segments: BTreeMap::new(),
    };
    fs::create_dir(world.mount()).unwrap();
    assert!(Command::new("mount").args(["-t", "hugetlbfs", "none"]).arg(world.mount()).status().unwrap().success());
    let mut before = kernel_figures();
    assert!(before.values().all(|&bytes| bytes == 0), "the pool is in use: {before:?}");

    let mut expected = SERVICES.map(|_| before.clone());
    let (mut history, mut last, mut steps_with_pages) = (Vec::new(), Value::Null, 0);
    // For each figure: the steps that left none of it unattributed, and the holdings that gave all of it.
    let (mut decided, mut all_holdings) = (BTreeMap::<String, (u32, usize)>::new(), 0);
    for _ in 0..steps {
        let (service, what) = world.step(&leftovers(&last));
        history.push(format!("{} {what}", SERVICES[service]));
        let now = kernel_figures();
        expected[service].iter_mut().for_each(|(key, bytes)| *bytes += now[key] - before[key]);
        (last, before) = (account(), now);
        let context = || format!("seed {seed}: {history:#?}\n{expected:?}\n{last}");
        let Some(holdings) = last["holdings"].as_array() else {
            assert!(before.values().all(|&bytes| bytes == 0), "{}", context());
            continue;
        };
        steps_with_pages += 1;
        all_holdings += holdings.len();
        for (key, &kernels) in &before {
            let left = accounted([&last["unattributed"]], key).0;
            assert_eq!(accounted(holdings, key).0 + left, kernels, "{key}; {}", context());
            assert!(
                left == 0 || (key != "used" && last["unattributed"]["reasons"][0].is_string()),
                "{key}; {}",
                context()
            );
            let (whole_steps, whole_holdings) = decided.entry(key.clone()).or_default();
            *whole_steps += u32::from(left == 0);
            *whole_holdings += holdings.iter().filter(|&holding| accounted([holding], key).1).count();
            for (service, figures) in expected.iter().enumerate() {
                let (bytes, is_whole) = accounted(holdings.iter().filter(|it| world.service_of(it) == service), key);
                let is_right = if is_whole { bytes == figures[key] } else { bytes <= figures[key] };
                assert!(is_right, "{key} of {}; {}", SERVICES[service], context());
            }
        }
    }
    println!("known, of {steps_with_pages} steps and {all_holdings} holdings: {decided:?}");
    // An account that declined to answer would pass all the checks above.
    assert!(decided.values().all(|&(_, holdings)| holdings * 3 > all_holdings), "{decided:?} of {all_holdings}");

    world.workers.drain(..).for_each(Worker::end);
    leftovers(&account()).iter().for_each(|leftover| drop(free(leftover)));
    assert!(kernel_figures().values().all(|&bytes| bytes == 0), "the commands did not free it all: {}", account());
    assert!(Command::new("umount").arg(world.mount()).status().unwrap().success());
}
