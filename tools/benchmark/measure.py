"""Runs commands, and measures their wall time and resident memory."""

import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]
# Seconds since the start, and the resident MiB at that time.
Timeline = list[tuple[float, float]]

MIB = 1 << 20


class Failure(Exception):
    """A step that failed, in words for the user."""


@dataclass(frozen=True)
class Cost:
    mebibytes: float
    seconds: float


def check(command: Command, status: int, messages: bytes) -> None:
    if status != 0:
        last_lines = messages.decode(errors="replace").splitlines()[-10:]
        raise Failure("\n".join([f"exit status {status} from {shlex.join(map(str, command))}", *last_lines]))


def run(command: Command, folder: Path | None = None, **environment: str) -> bytes:
    """Return the standard output. Messages are shown only if the command fails."""
    process = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, check=False)
    check(command, process.returncode, process.stderr)
    return process.stdout


def cost(command: Command, piped: Sequence[Path] = ()) -> Cost:
    """Measure one run, with the files in `piped` on its standard input."""
    with (
        tempfile.NamedTemporaryFile("r") as usage,
        subprocess.Popen(["cat", os.devnull, *piped], stdout=subprocess.PIPE) as source,
    ):
        # A child's peak starts at its parent's size, so the parent has to be smaller than Python.
        timed: Command = ["/usr/bin/time", "--format=%M", f"--output={usage.name}", *command]
        start = time.perf_counter()
        process = subprocess.run(timed, stdin=source.stdout, capture_output=True, check=False)
        seconds = time.perf_counter() - start
        check(command, process.returncode, process.stderr)
        return Cost(int(usage.read()) * 1024 / MIB, seconds)


def median_cost(command: Command, runs: int, piped: Sequence[Path] = ()) -> Cost:
    """The median time and the highest peak."""
    costs = [cost(command, piped) for _ in range(runs)]
    return Cost(max(each.mebibytes for each in costs), sorted(each.seconds for each in costs)[runs // 2])


def timeline(command: Command) -> Timeline:
    points = [(0.0, 0.0)]
    with tempfile.TemporaryFile() as messages:
        with subprocess.Popen(command, stdout=messages, stderr=messages) as process:
            start = time.perf_counter()
            while process.poll() is None:
                pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
                seconds = time.perf_counter() - start
                points.append((seconds, pages * os.sysconf("SC_PAGE_SIZE") / MIB))
                # Some hundreds of points, however long the run is.
                time.sleep(max(0.002, seconds / 200))
            points.append((time.perf_counter() - start, 0.0))
        messages.seek(0)
        check(command, process.returncode, messages.read())
    return points


def warm(*paths: Path) -> None:
    """Read files into the page cache, so that neither tool pays for the disk."""
    subprocess.run(["cat", *paths], stdout=subprocess.DEVNULL, check=True)
