//! Programs that end with their test, and a client for the exporter.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(180);

pub(crate) const CGPERF: &str = env!("CARGO_BIN_EXE_cgperf");

pub(crate) fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A program that knows of no cluster and no proxy.
pub(crate) fn isolated(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", "/dev/null").env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command
}

pub(crate) fn cgperf(root: &Path, args: &str) -> Command {
    let mut command = isolated(CGPERF);
    command.arg("--root").arg(root).args(args.split_whitespace());
    command
}

/// Runs a command to its end, checks its exit status, and returns its stdout and stderr.
#[track_caller]
pub(crate) fn run(command: &mut Command, input: &str, code: i32) -> (String, String) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{command:?}\n{out}{err}");
    (out, err)
}

#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// A program in the background. It is sent SIGTERM when this is dropped, or when the thread that started it dies.
pub(crate) struct Daemon {
    child: Child,
    out: Receiver<String>,
    err: Receiver<String>,
}

impl Daemon {
    pub(crate) fn start(command: &mut Command) -> Self {
        #[allow(unsafe_code)]
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe {
            command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?));
        }
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { out: lines(child.stdout.take().unwrap()), err: lines(child.stderr.take().unwrap()), child }
    }

    #[track_caller]
    pub(crate) fn line(&self) -> String {
        self.out.recv_timeout(PATIENCE).unwrap_or_else(|_| panic!("no line came; stderr: {}", self.rest_of_stderr()))
    }

    /// Waits for a line on stderr.
    #[track_caller]
    pub(crate) fn says(&self, part: &str) {
        let mut others = Vec::new();
        while let Ok(line) = self.err.recv_timeout(PATIENCE) {
            if line.contains(part) {
                return;
            }
            others.push(line);
        }
        panic!("{part:?} never came on stderr, which had {others:?}");
    }

    fn rest_of_stderr(&self) -> String {
        std::iter::from_fn(|| self.err.recv_timeout(Duration::from_secs(1)).ok()).collect::<Vec<_>>().join("\n")
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// What each of its descriptors points at.
    pub(crate) fn descriptors(&self) -> Vec<String> {
        let links = std::fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap();
        links.filter_map(|link| Some(std::fs::read_link(link.ok()?.path()).ok()?.display().to_string())).collect()
    }

    pub(crate) fn kernel_status(&self) -> String {
        std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap()
    }

    /// Waits for its end, and returns the exit status and the lines of stdout that have not been taken.
    pub(crate) fn end(mut self) -> (Option<i32>, Vec<String>) {
        let status = eventually("the program to end", || self.child.try_wait().unwrap());
        (status.code(), self.out.iter().collect())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            self.signal(Signal::TERM);
            let _ = self.child.wait();
        }
    }
}

fn lines(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        BufReader::new(pipe).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    receiver
}

/// `cgperf serve` on a free port.
pub(crate) struct Exporter {
    pub daemon: Daemon,
    pub url: String,
}

impl Exporter {
    pub(crate) fn start(root: &Path, args: &str) -> Self {
        let daemon = Daemon::start(&mut cgperf(root, &format!("serve --listen 127.0.0.1:0 {args}")));
        Self { url: daemon.line(), daemon }
    }

    pub(crate) fn address(&self) -> &str {
        self.url.trim_start_matches("http://").trim_end_matches("/metrics")
    }

    pub(crate) fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// The head and the body of the response.
    pub(crate) fn ask(&self, request: &[u8]) -> (String, Vec<u8>) {
        let (mut stream, mut response) = (self.connect(), Vec::new());
        stream.write_all(request).unwrap();
        stream.read_to_end(&mut response).unwrap();
        let end = response.windows(4).position(|bytes| bytes == b"\r\n\r\n").expect("a whole head");
        let body = response.split_off(end + 4);
        (String::from_utf8(response).unwrap(), body)
    }

    pub(crate) fn scrape(&self) -> Scrape {
        let (head, body) = self.ask(b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n");
        assert_has(&head, "HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4");
        assert_has(&head, &format!("Content-Length: {}\r\n", body.len()));
        Scrape(String::from_utf8(body).unwrap())
    }

    #[track_caller]
    pub(crate) fn scrape_until(&self, what: &str, mut wanted: impl FnMut(&Scrape) -> bool) -> Scrape {
        eventually(what, || Some(self.scrape()).filter(&mut wanted))
    }
}

pub(crate) struct Scrape(pub String);

impl Scrape {
    /// Each series, with its value.
    pub(crate) fn samples(&self) -> impl Iterator<Item = (&str, f64)> {
        let lines = self.0.lines().filter(|line| !line.starts_with('#'));
        lines.map(|line| line.rsplit_once(' ').unwrap()).map(|(series, value)| (series, value.parse().unwrap()))
    }

    /// The value of the metric's one series whose labels hold all of `parts`.
    #[track_caller]
    pub(crate) fn get(&self, metric: &str, parts: &[&str]) -> Option<f64> {
        let mut found = self.samples().filter(|(series, _)| {
            series.split('{').next() == Some(metric) && parts.iter().all(|part| series.contains(part))
        });
        let first = found.next();
        assert_eq!(found.next(), None, "{first:?} is not the only one");
        first.map(|(_, value)| value)
    }

    pub(crate) fn count(&self, workload: &str, event: &str) -> Option<f64> {
        self.get("cgperf_events_total", &[workload, &format!("event=\"{event}\"")])
    }

    pub(crate) fn sweeps(&self) -> f64 {
        self.get("cgperf_reads_total", &["counters"]).unwrap()
    }
}
