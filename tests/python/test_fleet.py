"""The Dask driver, on clusters of two workers on loopback."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from distributed import Client, Nanny, Scheduler, SpecCluster
from support import PROFGEN, REPOSITORY, TESTDATA

PROGRAM = TESTDATA / "probes"
TRACES = 10
"""More than one task merges, so that the tree has two levels."""
WORKERS = ("east", 0)


@pytest.fixture
def traces(tmp_path: Path) -> list[Path]:
    """The stored trace's samples, dealt into files that each have all its mappings."""
    script = (PROGRAM / "perf.script").read_text()
    mapping = re.compile(r"^PERF_RECORD.*\n", re.MULTILINE)
    samples = mapping.sub("", script).strip("\n").split("\n\n")
    assert len(samples) > TRACES
    paths = [tmp_path / f"host-{index}.script" for index in range(TRACES)]
    for index, path in enumerate(paths):
        path.write_text("".join(mapping.findall(script)) + "".join(f"\n{text}\n" for text in samples[index::TRACES]))
    return paths


@pytest.fixture(scope="module")
def client() -> Iterator[Client]:
    scheduler = {"cls": Scheduler, "options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}}
    worker = {"cls": Nanny, "options": {"host": "127.0.0.1", "nthreads": 1}}
    cluster = SpecCluster(scheduler=scheduler, workers=dict.fromkeys(WORKERS, worker))
    with cluster, Client(cluster) as client:
        yield client


def drive(folder: Path, *arguments: str | Path, profgen: Path = PROFGEN) -> subprocess.CompletedProcess[str]:
    driver = [sys.executable, REPOSITORY / "tools/fleet/profgen-fleet", f"--profgen={profgen}"]
    job = [f"--binary={PROGRAM / 'machine'}", "--output=profile", "--profile-flags=--format=text --llvm-compat"]
    command = [str(word) for word in [*driver, *job, *arguments]]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300, check=False)


def test_a_local_cluster_gives_the_single_runs_profile(tmp_path: Path, traces: list[Path]) -> None:
    run = drive(tmp_path, "--trace-flags=--ignore-stack-samples", *traces)
    assert run.returncode == 0, run.stderr
    assert (tmp_path / "profile").read_text() == (PROGRAM / "expected/flat.txt").read_text()


def test_a_trace_is_read_by_the_worker_that_it_names(tmp_path: Path, traces: list[Path], client: Client) -> None:
    scheduler, trace = f"--scheduler={client.scheduler_info()['address']}", PROGRAM / "perf.script"
    readers, wrapper = tmp_path / "readers", tmp_path / "profgen"
    # The parent of each run is the worker's process.
    wrapper.write_text(f"""#!/bin/sh
        case "$*" in *--perf=*) echo "$PPID" >>{shlex.quote(str(readers))}; esac
        exec {shlex.quote(str(PROFGEN))} "$@"
    """)
    wrapper.chmod(0o755)
    for name in WORKERS:
        readers.write_text("")
        run = drive(tmp_path, scheduler, *(f"{name}:{path}" for path in traces), profgen=wrapper)
        assert run.returncode == 0, run.stderr
        assert (tmp_path / "profile").read_text() == (PROGRAM / "expected/cs.txt").read_text()
        pids = dict(client.run(lambda dask_worker: (dask_worker.name, os.getpid())).values())
        assert readers.read_text().split() == [str(pids[name])] * TRACES

    run = drive(tmp_path, scheduler, f"127.0.0.1:{trace}")
    assert run.returncode == 0, run.stderr

    run = drive(tmp_path, scheduler, f"absent:{trace}")
    assert run.returncode == 1 and "no worker or host named absent" in run.stderr


def test_without_a_usable_trace_there_is_no_profile(tmp_path: Path, client: Client) -> None:
    run = drive(tmp_path, f"--scheduler={client.scheduler_info()['address']}", "missing-1", "missing-2")
    assert run.returncode == 1 and "no trace could be used" in run.stderr
    assert not (tmp_path / "profile").exists()


def test_a_killed_worker_and_a_corrupt_trace(tmp_path: Path, traces: list[Path], client: Client) -> None:
    corrupt, killed, wrapper = tmp_path / "corrupt.data", tmp_path / "killed", tmp_path / "profgen"
    corrupt.write_bytes(b"PERFILE2" + bytes(range(256)))
    # The first merge kills its worker, which by then holds shards that must be made again.
    wrapper.write_text(f"""#!/bin/sh
        case "$*" in *--unsymbolized-profile*--skip-symbolization*)
            ln -s "$PPID" {shlex.quote(str(killed))} 2>/dev/null && kill -KILL "$PPID" && exit 1
        esac
        exec {shlex.quote(str(PROFGEN))} "$@"
    """)
    wrapper.chmod(0o755)
    workers = client.run(os.getpid).values()

    run = drive(tmp_path, f"--scheduler={client.scheduler_info()['address']}", corrupt, *traces, profgen=wrapper)
    assert int(killed.readlink().name) in workers
    assert run.returncode == 3, run.stderr
    assert f"left out {corrupt}" in run.stderr and f"{TRACES} of {TRACES + 1} used" in run.stderr
    assert (tmp_path / "profile").read_text() == (PROGRAM / "expected/cs.txt").read_text()
