"""Prints, for each processor, the events that perf opens and the shares that it derives from seeded random counts.

perf runs on a synthetic sysfs, with counts.c in the place of the kernel. Usage: ask.py FOLDER_OF_THE_TWO_PERFS
"""

import json
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from processors import PROCESSORS, Processor

TRIALS = 3
CYCLES_AND_SLOTS = ("3c", "76", "11", "400")
# Intel's dropped uops and machine clears.
CORRECTIONS = ("100d", "10ad", "104010d")
PMU_TYPES = {"cpu": 4, "cpu_core": 4, "cpu_atom": 10, "cpu_lowpower": 11, "armv8_pmuv3_0": 8}
METRICS_FIELDS = "retiring bad-spec fe-bound be-bound heavy-ops br-mispredict fetch-lat mem-bound".split()


def describe_pmu(processor: Processor, pmu: str) -> dict[str, str]:
    if processor.is_arm:
        return {"format/event": "config:0-15", "cpus": "0-1", "caps/slots": f"{processor.slots:#010x}"}
    bits = {"event": "0-7,32-35" if "AMD" in processor.cpuid else "0-7", "umask": "8-15", "cmask": "24-31"}
    files = {
        f"format/{name}": f"config:{bits}" for name, bits in (bits | {"edge": "18", "any": "21", "inv": "23"}).items()
    }
    if pmu != "cpu":
        files["cpus"] = "1" if pmu == processor.pmu else "0"
    if processor.has_metrics_register and pmu in ("cpu", "cpu_core"):
        files["events/slots"] = "event=0x00,umask=0x4"
        files |= {f"events/topdown-{name}": f"event=0x00,umask=0x8{place}" for place, name in enumerate(METRICS_FIELDS)}
    return files


def write_sysfs(root: Path, processor: Processor) -> None:
    files = {f"devices/system/cpu/{name}": "0-1" for name in ("online", "possible", "present")}
    files["devices/system/cpu/smt/active"] = str(int(processor.has_smt))
    for cpu in (0, 1):
        files[f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"] = "0-1" if processor.has_smt else str(cpu)
        if processor.is_arm:
            files[f"devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"] = processor.cpuid
    for pmu in {"cpu_core", "cpu_atom", processor.pmu} if processor.pmu.startswith("cpu_") else {processor.pmu}:
        described = describe_pmu(processor, pmu) | {"type": str(PMU_TYPES[pmu])}
        files |= {f"bus/event_source/devices/{pmu}/{name}": text for name, text in described.items()}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")


def perf_stat(processor: Processor, arguments: list[str], counts: dict[str, int]) -> tuple[list[str], str]:
    """Each event that perf opened, as TYPE:CONFIG, and all that it printed."""
    root = Path(sys.argv[1]) / ("arm64" if processor.is_arm else "amd64")
    if processor.is_arm:
        libraries = root / "usr/lib/aarch64-linux-gnu"
        loader = ["qemu-aarch64-static", "-L", root, libraries / "ld-linux-aarch64.so.1"]
    else:
        libraries = root / "usr/lib/x86_64-linux-gnu"
        loader = [libraries / "ld-linux-x86-64.so.2"]
    perf = [*loader, "--preload", root / "counts.so", "--library-path", libraries, root / "usr/bin/perf"]
    with tempfile.TemporaryDirectory() as sysfs:
        write_sysfs(Path(sysfs), processor)
        variables = {"PATH": "/usr/bin", "SYSFS_PATH": sysfs, "PERF_CPUID": processor.cpuid}
        variables["COUNTS"] = "".join(f" {event}={count}" for event, count in counts.items())
        command = [str(word) for word in [*perf, "stat", "--json", *arguments, "true"]]
        result = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"error: perf stat {' '.join(arguments)} failed for {processor.name}:\n{result.stderr}")
    # The software events, of type 1, are perf's own clocks.
    return sorted(set(re.findall(r"^opened ((?!1:)\w+:\w+)=", result.stderr, re.MULTILINE))), result.stderr


def encode(processor: Processor, names: str) -> list[str]:
    events = ",".join(f"{processor.pmu}/{name}/" for name in names.split())
    return perf_stat(processor, ["-e", events], {})[0] if events else []


def random_count(config: str, seeded: random.Random) -> int:
    """Small beside the cycles or slots, so that few shares are cut off at 0."""
    if config in CYCLES_AND_SLOTS:
        return seeded.randint(9 * 10**8, 10**9)
    return seeded.randint(10**7, 2 * 10**8) // (20 if config in CORRECTIONS else 1)


def derive(processor: Processor, seeded: random.Random) -> list[dict[str, object]]:
    arguments = ["--metric-no-threshold", "-M", ",".join(processor.shares.values())]
    if processor.pmu.startswith("cpu_"):
        arguments += ["--cputype", processor.pmu]
    opened, _ = perf_stat(processor, arguments, {})
    twins = {encode(processor, one)[0]: encode(processor, other)[0] for one, other in processor.twins.items()}
    events = sorted({twins.get(event, event) for event in opened})
    trials: list[dict[str, object]] = []
    for _ in range(TRIALS):
        counts = {event: random_count(event.split(":")[1], seeded) for event in events}
        printed = perf_stat(processor, arguments, counts | {one: counts[other] for one, other in twins.items()})[1]
        values = {
            name: value
            for value, name in re.findall(r'"metric-value" : "([^"]+)", "metric-unit" : "[^"]*?(\w+)"', printed)
        }
        trials.append(
            {"counts": counts, "percent": {ours: float(values[theirs]) for ours, theirs in processor.shares.items()}}
        )
    return trials


def main() -> None:
    for processor in PROCESSORS:
        print(processor.name, file=sys.stderr)
        answer: dict[str, object] = {"name": processor.name, "cpuid": processor.cpuid, "pmu": processor.pmu}
        answer["smt"] = processor.has_smt
        answer["events"] = {purpose: encode(processor, names) for purpose, names in processor.events.items()}
        answer["trials"] = derive(processor, random.Random(processor.name)) if processor.shares else []
        print(json.dumps(answer))


if __name__ == "__main__":
    main()
