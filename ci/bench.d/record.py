"""What `cgperf record` costs beside running jobs, and how long `cgperf report` takes in a large folder.

ci/bench starts this in a private cgroup tree. The cgroups are named as Slurm's are, and the folder is synthetic:
copies of one report that the recorder saved, with other hosts and numbers and a full timeline.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scale import EVENTS, MOUNT, memory_mib, ms_per_second, running

SCOPE = MOUNT / "slurmstepd.scope"
# Four processes, each of which wakes ten times a second.
JOB = 'echo $$ >"$1/cgroup.procs"; for _ in 1 2 3 4; do perl -e "select undef, undef, undef, 0.1 while 1" & done; wait'
USERS = 100
STEPS = 75


@contextlib.contextmanager
def jobs(count: int) -> Iterator[list[str]]:
    """Running jobs, by their cgroups."""
    folders = [SCOPE / f"job_{number}" for number in range(1, count + 1)]
    SCOPE.mkdir()
    for parent in (MOUNT, SCOPE):
        if "memory" in (parent / "cgroup.controllers").read_text():
            (parent / "cgroup.subtree_control").write_text("+memory")
    shells = []
    for folder in folders:
        (folder / "step_0/user/task_0").mkdir(parents=True)
        environment = {**os.environ, "SLURM_JOB_ID": folder.name.removeprefix("job_"), "SLURM_JOB_NAME": "solver"}
        shells.append(subprocess.Popen(["sh", "-c", JOB, "-", folder / "step_0/user/task_0"], env=environment))
    yield [str(folder.relative_to(MOUNT)) for folder in folders]
    (SCOPE / "cgroup.kill").write_text("1")
    for shell in shells:
        shell.wait()
    while "populated 1" in (SCOPE / "cgroup.events").read_text():
        time.sleep(0.1)
    for path, _, _ in os.walk(SCOPE, topdown=False):
        os.rmdir(path)


@contextlib.contextmanager
def started(command: list[str]) -> Iterator[int]:
    with running(command) as process:
        time.sleep(1)
        yield process.pid


def recorder_rows(cgperf: str, folder: Path, count: int, seconds: int) -> list[str]:
    with started([cgperf, "record", *EVENTS, str(folder)]) as recorder, jobs(count) as cgroups:
        at_births = ms_per_second(recorder, 10) * 10
        ours, our_mib = ms_per_second(recorder, seconds) / 10, memory_mib(recorder)
        peer = ["perf", "stat", "-a", "-I", "1000", "-x,", "-o", os.devnull, *EVENTS]
        with started([*peer, "--for-each-cgroup", ",".join(cgroups)]) as perf:
            theirs = ms_per_second(perf, min(seconds, 20)) / 10
    return [
        f"| `record` beside {count} jobs | {ours:.3f}% of a CPU, {our_mib:.0f} MiB "
        f"| {ours / theirs:.1f}× the CPU of `perf stat -I 1000` on their cgroups |",
        f"| The first 10 s of each job | {at_births / count:.1f} ms of CPU | |",
    ]


def save(folder: Path, model: dict[str, Any], job: int, host: int, hosts: int) -> None:
    report = {**model, "id": str(job), "title": f"job:{job}", "hosts": [f"n{host}"], "job": {"nodes": f"n[1-{hosts}]"}}
    report["life"] = {"id": f"{host}/{job}", "from_birth": True, "has_ended": True}
    path = folder / str(1000 + job % USERS) / f"job+{job}+" / f"n{host}+1.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(report, separators=(",", ":")))


def seconds_of(command: list[str], expected: str) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        times.append(time.perf_counter() - start)
        if expected not in printed:
            sys.exit(f"error: {' '.join(command[:5])} did not print {expected!r}")
    return statistics.median(times)


def report_rows(cgperf: str, model: dict[str, Any], folder: Path, hosts: int, saved: int) -> list[str]:
    steps = {"end_s": 1234.567, "cpus": 3.987, "cpi": 0.876, "memory_bytes": 12345678901}
    model["timelines"][0].update({name: [value] * STEPS for name, value in steps.items()})
    for host in range(1, hosts + 1):
        save(folder, model, 0, host, hosts)
    for job in range(1, saved):
        save(folder, model, job, 1, 1)
    os.sync()
    report, wanted = [cgperf, "report", "--from", str(folder)], saved // 2
    files = [str(path) for path in folder.glob("*/job+0+/*.json")]
    merge = seconds_of([*report, "job:0"], f"on {hosts} hosts")
    jq = seconds_of(["jq", "-s", "length", *files], str(hosts))
    lookup = seconds_of([*report, f"job:{wanted}"], f"job:{wanted}")
    find = seconds_of(["find", str(folder), "-maxdepth", "2", "-name", f"job+{wanted}+*"], str(wanted))
    listing = seconds_of(report, "job:")
    return [
        f"| Merging {hosts:,} hosts, among {saved:,} jobs | {merge:.2f} s | {merge / jq:.1f}× `jq` on their files |",
        f"| Finding one job there | {lookup:.2f} s | {lookup / find:.1f}× `find` by its name |",
        f"| Listing them all | {listing:.1f} s | |",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="ci/bench record", description=__doc__)
    parser.add_argument("--cgperf", required=True, help="the program to measure")
    parser.add_argument("--jobs", type=int, default=100, help="running jobs; 10× hosts and 1,000× saved jobs")
    parser.add_argument("--seconds", type=int, default=120, help="for how long the recorder is measured")
    parser.add_argument("--out", type=Path, help="where to write record.md")
    args = parser.parse_args()

    lines = ["| What | Cost | Against its peer |", "|---|--:|---|"]
    with tempfile.TemporaryDirectory() as scratch:
        lines += recorder_rows(args.cgperf, Path(scratch, "real"), args.jobs, args.seconds)
        model = json.loads(next(Path(scratch).glob("real/*/job+1+/*.json")).read_text())
        lines += report_rows(args.cgperf, model, Path(scratch, "copies"), 10 * args.jobs, 1000 * args.jobs)
    text = "\n".join(lines) + "\n"
    print(text)
    if args.out:
        (args.out / "record.md").write_text(text)


if __name__ == "__main__":
    main()
