"""How cgperf's cost grows: with changes of the cgroup tree, ten times the input, 100,000 cgroups and 256 CPUs.

ci/bench starts this in a private cgroup tree. The cgroups are named as Docker's containers, and are idle.
"""

import argparse
import contextlib
import hashlib
import itertools
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

MOUNT = Path("/sys/fs/cgroup")
EVENTS = ["-e", "task-clock,page-faults"]
CHANGES_PER_SECOND = 10
SYNTHETIC_CPUS = 256

Process = subprocess.Popen[str]


def container_id(number: int) -> str:
    return hashlib.sha256(str(number).encode()).hexdigest()


def cgroup(number: int) -> str:
    return f"/docker/{container_id(number)}"


def folder(number: int) -> Path:
    return MOUNT / cgroup(number)[1:]


@contextlib.contextmanager
def containers(count: int) -> Iterator[None]:
    print(f"{count} containers", file=sys.stderr)
    for number in range(count):
        folder(number).mkdir(parents=True)
    yield
    for number in range(count):
        folder(number).rmdir()


@contextlib.contextmanager
def churn(first_number: int) -> Iterator[None]:
    """Makes and removes containers in turn. Each lives for a second and a half."""
    stop = threading.Event()

    def change() -> None:
        living: list[Path] = []
        for number in itertools.count(first_number):
            if stop.wait(1 / CHANGES_PER_SECOND):
                break
            if len(living) > 7:
                living.pop(0).rmdir()
            else:
                living.append(folder(number))
                living[-1].mkdir()
        for path in living:
            path.rmdir()

    thread = threading.Thread(target=change)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def read_each(paths: Iterable[Path]) -> Iterator[str]:
    """Leaves out the threads and descriptors that have gone since they were listed."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            yield path.read_text()


def cpu_ms(pid: int) -> float:
    accounts = read_each(thread / "schedstat" for thread in Path(f"/proc/{pid}/task").iterdir())
    return sum(int(account.split()[0]) for account in accounts) / 1e6


def memory_mib(pid: int) -> float:
    """Peak resident memory, and BPF maps."""
    (peak_kib,) = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    infos = read_each(Path(f"/proc/{pid}/fdinfo").iterdir())
    map_bytes = sum(int(re.findall(r"memlock:\s+(\d+)", info)[0]) for info in infos if "map_type" in info)
    return int(peak_kib) / 2**10 + map_bytes / 2**20


@contextlib.contextmanager
def running(command: list[str], stdout: int = subprocess.DEVNULL, stdin: IO[str] | None = None) -> Iterator[Process]:
    """A program that must last as long as the block. It is ended even if the block fails."""
    with subprocess.Popen(command, stdin=stdin, stdout=stdout, text=True) as process:
        try:
            yield process
            if process.poll() is not None:
                sys.exit(f"error: {' '.join(command[:3])} ended early")
        finally:
            process.terminate()


@contextlib.contextmanager
def stat_all(cgperf: str, backend: str) -> Iterator[int]:
    """The id of a `stat --all` that has printed its first row, and whose output goes to a pipe."""
    command = [cgperf, "stat", "--all", "-I", "1s", "--format", "json", "--backend", backend, *EVENTS]
    with running(command, stdout=subprocess.PIPE) as stat:
        if not stat.stdout or not stat.stdout.readline():
            sys.exit(f"error: {' '.join(command)} printed nothing")
        with running(["cat"], stdin=stat.stdout):
            time.sleep(0.5)
            yield stat.pid


def ms_per_second(pid: int, seconds: int) -> float:
    before = cpu_ms(pid)
    time.sleep(seconds)
    return (cpu_ms(pid) - before) / seconds


def churn_row(cgperf: str, count: int, backend: str, seconds: int) -> str:
    with stat_all(cgperf, backend) as pid:
        quiet = ms_per_second(pid, seconds)
        with churn(count):
            time.sleep(2)
            changing = ms_per_second(pid, seconds)
        memory = memory_mib(pid)
    return f"| {count:,} | {backend} | {quiet:.2f} | {changing:.2f} | {changing / quiet:.1f} | {memory:.0f} |"


def usage_of(command: list[str]) -> resource.struct_rusage:
    """What a command used. It must succeed."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"error: {' '.join(command[:5])} ... failed")
    return usage


def command_ms(command: list[str]) -> float:
    usage = usage_of(command)
    return (usage.ru_utime + usage.ru_stime) * 1000


def write_synthetic_host(root: Path, count: int, cpus_each: int) -> None:
    """A saved host of SYNTHETIC_CPUS, with a recording in which each container runs on `cpus_each` of them."""
    files = {
        "proc/self/mountinfo": "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw",
        "sys/fs/cgroup/cgroup.controllers": "cpu",
        "sys/devices/system/cpu/online": f"0-{SYNTHETIC_CPUS - 1}",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    with (root / "counters.jsonl").open("w") as recording:
        print(json.dumps({"format": 1, "events": ["cycles", "instructions"]}), file=recording)
        for seconds, number, turn in itertools.product(range(3), range(count), range(cpus_each)):
            (root / folder(number).relative_to("/")).mkdir(parents=True, exist_ok=True)
            ran_ns = seconds * 10**6
            place = {"t_ns": seconds * 10**9, "cgroup": cgroup(number), "cpu": (number + turn) % SYNTHETIC_CPUS}
            counts = {"enabled_ns": ran_ns, "running_ns": ran_ns, "values": [ran_ns, ran_ns]}
            print(json.dumps(place | counts), file=recording)


def synthetic_host_row(cgperf: str, count: int, cpus_each: int) -> str:
    with tempfile.TemporaryDirectory() as root:
        write_synthetic_host(Path(root), count, cpus_each)
        usage = usage_of([cgperf, "--root", root, "stat", "--all", "-I", "1s", "--format", "json"])
    return f"| {count:,} | {cpus_each} | {usage.ru_maxrss / 2**10:.0f} |"


def serve_ms(cgperf: str) -> float:
    """The CPU time up to the end of a scrape after the first interval."""
    command = [cgperf, "serve", "--listen", "127.0.0.1:0", *EVENTS]
    with running(command, stdout=subprocess.PIPE) as server:
        url = server.stdout.readline().strip() if server.stdout else ""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        time.sleep(1.5)
        while b"cgperf_events_total{" not in opener.open(url).read():
            time.sleep(0.5)
        return cpu_ms(server.pid)


def command_costs(cgperf: str, count: int) -> dict[str, float]:
    paths = [cgroup(number) for number in range(count)]
    names = [f"container:{container_id(number)[:12]}" for number in range(count)]
    stat = [cgperf, "stat", *EVENTS, "-d", "10ms"]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as capture:
        replay = [cgperf, "--root", capture]
        commands = {
            "`ls`": [cgperf, "ls"],
            "`hugepages --cgroups`": [cgperf, "hugepages", "--cgroups"],
            "`stat --all`": [*stat, "--all"],
            "`stat`, each by path": [*stat, *paths],
            "`stat`, each by name": [*stat, *names],
            "`capture --all`": [cgperf, "capture", capture, "--all", *EVENTS, "-d", "1s", "-I", "250ms"],
            "`ls` of that capture": [*replay, "ls"],
            "`stat --all -I` of it": [*replay, "stat", "--all", "-I", "1s"],
            "`stat` of it, each by name": [*replay, "stat", *names],
        }
        costs = {label: command_ms(command) for label, command in commands.items()}
    return costs | {"`serve`, to its first page": serve_ms(cgperf)}


def median_costs(cgperf: str, count: int, rounds: int) -> dict[str, float]:
    runs = [command_costs(cgperf, count) for _ in range(rounds)]
    return {label: statistics.median(run[label] for run in runs) for label in runs[0]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="ci/bench scale", description=__doc__)
    parser.add_argument("--cgperf", required=True, help="the program to measure")
    parser.add_argument("--size", type=int, default=1000, help="the usual number of cgroups; 10 and 100 times follow")
    parser.add_argument("--seconds", type=int, default=10, help="the length of each measurement of churn")
    parser.add_argument("--rounds", type=int, default=3, help="the runs of each command to take the median of")
    parser.add_argument("--out", type=Path, help="where to write scale.md")
    args = parser.parse_args()
    usual, large, largest = args.size, 10 * args.size, 100 * args.size

    lines = ["| Containers | Backend | Quiet, ms/s | Changing, ms/s | Ratio | MiB |", "|--:|---|--:|--:|--:|--:|"]
    with containers(usual):
        lines += [churn_row(args.cgperf, usual, backend, args.seconds) for backend in ("perf", "bpf")]
        usual_ms = median_costs(args.cgperf, usual, args.rounds)
    with containers(large):
        lines.append(churn_row(args.cgperf, large, "bpf", args.seconds))
        large_ms = median_costs(args.cgperf, large, args.rounds)
    with containers(largest):
        lines.append(churn_row(args.cgperf, largest, "bpf", args.seconds))

    lines += ["", f"| Command | CPU ms at {usual:,} | At {large:,} | Ratio |", "|---|--:|--:|--:|"]
    for label, cost in usual_ms.items():
        lines.append(f"| {label} | {cost:.0f} | {large_ms[label]:.0f} | {large_ms[label] / cost:.1f} |")
    lines += ["", f"| Containers on {SYNTHETIC_CPUS} synthetic CPUs | CPUs that each ran on | MiB |", "|--:|--:|--:|"]
    lines += [synthetic_host_row(args.cgperf, *shape) for shape in [(large, 1), (large, 4), (large, 16), (largest, 1)]]
    text = "\n".join(lines) + "\n"
    print(text)
    if args.out:
        (args.out / "scale.md").write_text(text)


if __name__ == "__main__":
    main()
