"""Runs the released programs and today's on the same input. ci/compat starts this.

What the release gave must still be given. Today's programs may add flags, fields, series and trailing columns, may
give a value where the release gave null, and may reword what is written for people.
"""

import csv
import json
import math
import os
import re
import shlex
import subprocess
import tempfile
import time
import unittest
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SOURCE = Path(os.environ["RELEASED"]) / "source"
RELEASED = Path(os.environ["RELEASED"]) / "bin"
CURRENT = Path(os.environ["CURRENT"])
# The release's own copies, since today's may have been captured again.
FIXTURES = sorted(path for path in (SOURCE / "fixtures").iterdir() if path.is_dir())

# Fields that hold sentences, which need only keep their type.
PROSE = {"message", "detail", "explanation", "summary", "commands", "security_cost", "reason"}

FIT = """hugepages --fit '{"numaNodeResources": [{"node": %d, "resources": {"hugepages-1Gi": "1Gi"}}]}'"""
# Each runs on every fixture, where some succeed and some fail.
COMMANDS = [
    "doctor",
    "ls",
    "stat --all",
    "stat --all -I 1s",
    "stat --under / -e instructions,cycles",
    "stat instance://solver job:4242",
    "stat pod:net/dpdk-0 pod:batch/report-0/report",
    "stat container:a",
    "stat /no/such/cgroup",
    "stat --all -e no-such-event",
    "stat --all -d soon",
    "stat --no-such-flag",
    "stat",
    "hugepages",
    "hugepages --cgroups",
    FIT % 0,
    FIT % 1,
    "topology --node-name n1",
    "topology --node-name n1 --no-hugepages --api-version v1alpha1",
]


def environment(programs: Path) -> dict[str, str]:
    return {"PATH": f"{programs}:/usr/bin:/bin", "COLUMNS": "1000"}


def run(program: Path, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    """Whichever mdbook-proof this is, its snippets get the released cgperf, whose output the released book shows."""
    command = [program, *arguments]
    return subprocess.run(command, env=environment(RELEASED), capture_output=True, text=True, timeout=600)


def losses(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """Describes each part of the JSON value `old` that `new` has not kept."""
    if old is None:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            if key not in new:
                yield f"{path}/{key} is missing"
            elif key not in PROSE or type(old[key]) is not type(new[key]):
                yield from losses(old[key], new[key], f"{path}/{key}")
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) == len(new):
            for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
                yield from losses(old_item, new_item, f"{path}/{index}")
            return
        # Items may have been added between the old ones, which keep their order.
        remaining = iter(new)
        for index, old_item in enumerate(old):
            if all(any(losses(old_item, new_item)) for new_item in remaining):
                yield f"{path}/{index} is missing: {old_item}"
                return
    elif isinstance(old, float) and isinstance(new, int | float):
        if not math.isclose(old, new, rel_tol=1e-6):
            yield f"{path} was {old}, and is {new}"
    elif type(old) is not type(new) or old != new:
        yield f"{path} was {old!r}, and is {new!r}"


def parse_json(text: str) -> Any:
    """One document, or a list of the documents on each line."""
    if text.startswith("{\n"):
        return json.loads(text)
    return [json.loads(line) for line in text.splitlines()]


def parse_csv(text: str) -> list[dict[str, Any]]:
    """Each row by its columns' names, with an empty field as None."""

    def value(field: str) -> Any:
        return float(field) if re.fullmatch(r"-?\d+\.\d+", field) else field or None

    return [{name: value(field) for name, field in row.items()} for row in csv.DictReader(text.splitlines())]


def interface(program: Path, *command: str) -> set[str]:
    """What `-h` offers, as one sentence for each command, flag, value, default and environment variable."""
    offered = set()
    section = ""
    # A wrapped description continues on a line that is indented further than any flag.
    for line in re.sub(r"\n {8,}", " ", run(program, *command, "-h").stdout).splitlines():
        if not line.startswith(" "):
            section = line
            continue
        entry = line.strip().split("  ")[0]
        if section == "Commands:":
            offered.add(" ".join([*command, entry]))
            if entry != "help":
                offered |= interface(program, *command, entry)
        elif flag := re.fullmatch(r"(?:(-\w), )?(--[\w-]+)(?: <(.*)>)?(?:\.\.\.)?", entry):
            short, long, placeholder = flag.groups()
            facts = ["takes a value" if placeholder else "takes no value"]
            if short:
                facts.append(f"is also {short}")
            listed = re.search(r"\[possible values: (.*?)]", line)
            if listed or "|" in (placeholder or ""):
                facts += [f"accepts {value}" for value in re.split(r", |\|", listed[1] if listed else placeholder)]
            facts += re.findall(r"\[(default: \S+|env: \w+)=?]", line)
            offered |= {" ".join([*command, long, fact]) for fact in facts}
    return offered


def scrapes(programs: Path, root: Path) -> Iterator[set[str]]:
    """For each scrape of a replay: the metrics' types, their series, and the values that a replay does not change."""
    command: list[str | Path] = [programs / "cgperf", "--root", root, "serve", "--listen", "127.0.0.1:0", "--koordlet"]
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, env={}, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().strip()
            while True:
                page = client.open(url, timeout=60).read().decode()
                facts = set()
                for line in re.sub(r'version="[^"]*"', "version", page).splitlines():
                    if line.startswith("# TYPE") or re.match(r"cgperf_(numa|huge)", line):
                        facts.add(line)
                    elif not line.startswith("#"):
                        facts.add(line.rpartition(" ")[0])
                yield facts
                time.sleep(0.1)
        finally:
            server.terminate()


class Compatibility(unittest.TestCase):
    maxDiff = None

    def setUp(self) -> None:
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def both(self, program: str, *arguments: str | Path) -> tuple[str, str]:
        """The released and the current output of a command, whose exit status must not have changed."""
        old, new = run(RELEASED / program, *arguments), run(CURRENT / program, *arguments)
        self.assertEqual(old.returncode, new.returncode, f"the exit status changed\n{new.stdout}{new.stderr}")
        return old.stdout, new.stdout

    def assert_kept(self, old: Any, new: Any) -> None:
        self.assertEqual(list(losses(old, new))[:5], [])

    def test_flags(self) -> None:
        for program, sample in (("cgperf", "stat --backend accepts bpf"), ("mdbook-proof", "check --jobs is also -j")):
            with self.subTest(program):
                old = interface(RELEASED / program)
                self.assertIn(sample, old)
                self.assertEqual(sorted(old - interface(CURRENT / program)), [])

    def test_exit_statuses_and_json_fields(self) -> None:
        for root in FIXTURES:
            for command in COMMANDS:
                with self.subTest(command, root=root.name):
                    self.both("cgperf", "--root", root, *shlex.split(command))
                    old, new = self.both("cgperf", "--root", root, "--format", "json", *shlex.split(command))
                    self.assert_kept(parse_json(old), parse_json(new))

    def test_csv_columns(self) -> None:
        for root in FIXTURES:
            for command in COMMANDS:
                with self.subTest(command, root=root.name):
                    old, new = self.both("cgperf", "--root", root, "--format", "csv", *shlex.split(command))
                    if old:
                        # Scripts take a column by its position.
                        header, new_header = (next(csv.reader(text.splitlines()), []) for text in (old, new))
                        self.assertEqual(header, new_header[: len(header)])
                        self.assert_kept(parse_csv(old), parse_csv(new))

    def test_metrics(self) -> None:
        for root in FIXTURES:
            with self.subTest(root=root.name):
                for missing in scrapes(RELEASED, root):
                    if any(fact.startswith("cgperf_events_total{") for fact in missing):
                        break
                # The replay loops, so a series that comes and goes has several chances.
                deadline = time.monotonic() + 30
                for facts in scrapes(CURRENT, root):
                    missing -= facts
                    if not missing or time.monotonic() > deadline:
                        break
                self.assertEqual(sorted(missing), [])

    def test_a_capture_that_the_release_makes_now(self) -> None:
        self.assertIn("CGPERF_SANDBOX", os.environ, "a live capture takes root, and perf_event on cgroup v2")
        root = self.scratch / "capture"
        counting = "/shell -e task-clock,{page-faults,cs} -d 500ms -I 100ms --backend perf"
        made = run(RELEASED / "cgperf", "capture", root, *counting.split())
        self.assertEqual(made.returncode, 0, made.stderr)
        for command in ("stat /shell", "stat /shell -I 100ms", "hugepages --cgroups", "doctor"):
            with self.subTest(command):
                old, new = self.both("cgperf", "--root", root, "--format", "json", *command.split())
                self.assertNotIn('"error"', old)
                self.assert_kept(parse_json(old), parse_json(new))

    def test_the_released_book_its_settings_and_its_report(self) -> None:
        reports = []
        for programs in (RELEASED, CURRENT):
            path = self.scratch / "report.json"
            checked = run(programs / "mdbook-proof", "check", SOURCE / "book", "--part", "fixture", "--report", path)
            self.assertEqual(checked.returncode, 0, checked.stdout + checked.stderr)
            report = json.loads(path.read_text())
            # These must be there, but differ from run to run.
            report["time"] = type(report["time"])
            for snippet in report["snippets"]:
                snippet["seconds"] = type(snippet["seconds"])
            reports.append(report)
        self.assert_kept(*reports)

    def test_a_stored_report_and_the_exit_statuses_of_mdbook_proof(self) -> None:
        book, report = self.scratch, self.scratch / "report.json"
        (book / "src").mkdir()
        (book / "book.toml").write_text("[preprocessor.proof]\n")
        (book / "src/SUMMARY.md").write_text("- [Page](page.md)\n")
        (book / "src/page.md").write_text("```console\n$ echo one\none\n```\n")
        run(RELEASED / "mdbook-proof", "check", book, "--report", report)
        covered = run(CURRENT / "mdbook-proof", "coverage", book, report)
        self.assertEqual(covered.returncode, 0, covered.stdout + covered.stderr)

        (book / "src/page.md").write_text("```console\n$ echo two\none\n```\n")
        for command in (f"check {book}", f"coverage {book} {report}", "check /no/book", "check --no-such-flag"):
            with self.subTest(command):
                self.both("mdbook-proof", *command.split())
        for renderer in ("html", "epub"):
            self.both("mdbook-proof", "supports", renderer)


if __name__ == "__main__":
    unittest.main()
