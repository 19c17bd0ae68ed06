"""Compares the builds of a program with its first: by cachegrind's counts, which repeat, and by time."""

import hashlib
import json
import random
import resource
import statistics
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from .bench import Program, run

# Quartiles need this many.
FEWEST_ROUNDS = 3


@dataclass(frozen=True)
class Build:
    name: str
    path: str
    instructions: int
    # Of conditional and indirect branches, in cachegrind's simple predictor.
    mispredictions: int
    results_digest: str


def count(program: Program, name: str, path: Path) -> Build:
    print(f"counting {path}", file=sys.stderr)
    # Debian 12's valgrind cannot read DWARF 5.
    stripped = path.with_name(f"{path.name}-stripped")
    run("strip", "--strip-debug", "-o", stripped, path)
    output = path.with_name("cachegrind.out")
    options = ["--tool=cachegrind", "--cache-sim=no", "--branch-sim=yes", f"--cachegrind-out-file={output}"]
    results = program.measure(["valgrind", *options, f"--log-file={output.with_suffix('.log')}", stripped])
    lines = dict(
        line.split(":", 1) for line in output.read_text().splitlines() if line.startswith(("events:", "summary:"))
    )
    events = dict(zip(lines["events"].split(), map(int, lines["summary"].split()), strict=True))
    return Build(name, str(path), events["Ir"], events["Bcm"] + events["Bim"], hashlib.sha256(results).hexdigest())


def count_all(program: Program) -> list[Build]:
    builds = [count(program, name, path) for name, path in program.builds().items()]
    for build in builds:
        if build.results_digest != builds[0].results_digest:
            sys.exit(f"error: {build.path} and {builds[0].path} give different results")
    return builds


def save(builds: list[Build], path: Path) -> None:
    path.write_text(json.dumps([asdict(build) for build in builds], indent=2))


def load(path: Path) -> list[Build]:
    return [Build(**fields) for fields in json.loads(path.read_text())]


def children_cpu_seconds() -> float:
    """User and system time together. The kernel knows their sum exactly, and their shares only from timer ticks."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_all(program: Program, builds: list[Build], seconds: float) -> dict[Build, list[float]]:
    """Returns each build's CPU time in each round. Rounds are shuffled, so that drift favours no build."""
    times: dict[Build, list[float]] = {build: [] for build in builds}
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or len(times[builds[0]]) < FEWEST_ROUNDS:
        for build in random.sample(builds, len(builds)):
            before = children_cpu_seconds()
            program.measure([build.path])
            times[build].append(children_cpu_seconds() - before)
    return times


def print_table(name: str, program: Program, builds: list[Build], seconds: float) -> None:
    """With no seconds to spend, the columns of time are left out."""
    first = builds[0]
    times = time_all(program, builds, seconds) if seconds > 0 else {}
    caption = f"{name}: {first.instructions:,} instructions, {first.mispredictions:,} mispredictions"
    headings = ["Instructions", "Mispredictions"]
    if times:
        caption += f", {statistics.median(times[first]):.3f} s in the median of {len(times[first])} rounds"
        headings += ["Time", "Quartiles"]
    print(f"{caption}\n")
    print(f"| Build | {' | '.join(headings)} |")
    print("| --- |" + " ---: |" * len(headings))
    for build in builds:
        cells = [f"{build.instructions / first.instructions:.3f}", f"{build.mispredictions / first.mispredictions:.2f}"]
        if times:
            ratios = [taken / base for taken, base in zip(times[build], times[first], strict=True)]
            low, median, high = statistics.quantiles(ratios)
            cells += [f"{median:.2f}", f"{low:.2f}-{high:.2f}"]
        print(f"| {build.name} | {' | '.join(cells)} |")
    print(flush=True)
