"""How profgen's cost grows with trace length, threads, contexts, stack depth, mapping events and binary size."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import kernel
import measure
import table
from cases import MAZE, Case
from measure import Cost
from workloads import Recording

MAZE_SAMPLES = 2_000_000
RECURSION_SAMPLES = 200_000
MAPPINGS = 1_000_000
KERNEL_SAMPLES = 2000
# The deepest call stack that perf records by default.
STACK_DEPTH = 127
UNREFINED = ["--csspgo-preinliner=0", "--csprof-merge-cold-context=0", "--gen-cs-nested-profile=0"]


def write_with_mappings(script: Path, count: int, path: Path) -> None:
    """Spread mappings of distinct files, such as a JIT compiler causes, evenly between the samples of a trace."""
    with script.open("rb") as lines:
        samples = sum(line == b"\n" for line in lines)
    with script.open("rb") as lines, path.open("wb") as out:
        seen = 0
        for line in lines:
            if line == b"\n":
                for number in range(count * seen // samples, count * (seen + 1) // samples):
                    place = f"{0x7000_0000_0000 + number * 0x2000:#x}(0x1000) @ 0 fe:00 {number} 0"
                    out.write(f"PERF_RECORD_MMAP2 4242/4242: [{place}]: r-xp /jit/jitted-{number}.so\n".encode())
                seen += 1
            out.write(line)


@dataclass(frozen=True)
class Growth:
    profgen: Path
    folder: Path
    runs: int
    scale: float

    def print_table(self, case: Case) -> None:
        table.print_heading("Run", "Peak RSS", "Of the first", "Time", "Of the first")
        self.copies(case)
        self.jobs(case)
        self.contexts()
        self.recursion()
        self.mappings()
        self.large_binary()

    def copies(self, case: Case) -> None:
        # Copies of a perf.data file cannot be joined end to end.
        piped = replace(case, trace=Path("-"))
        first = self.row(f"`{case.name}`, through a pipe", piped, piped=[case.llvm_trace])
        self.row("ten copies", piped, first, piped=[case.llvm_trace] * 10)

    def jobs(self, case: Case) -> None:
        one, two, many = (replace(case, flags=[*case.flags, f"--jobs={jobs}"]) for jobs in (1, 2, 32))
        first = self.row(f"`{case.name}`, `--jobs 1`", one)
        self.row("`--jobs 2`", two, first)
        self.row("`--jobs 32`", many, first)

    def contexts(self) -> None:
        first = None
        for samples in (self.scaled(MAZE_SAMPLES // 10), self.scaled(MAZE_SAMPLES)):
            case = self.maze(samples)
            cost = self.row(f"maze, {samples:,} samples, {self.count_contexts(case):,} contexts", case, first)
            first = first or cost

    def recursion(self) -> None:
        first, samples = None, self.scaled(RECURSION_SAMPLES)
        for depth in (STACK_DEPTH // 4, STACK_DEPTH):
            case = self.case_of(Recording(f"recursion-{depth}-{samples}", "recursion", 503, samples, str(depth)))
            cost = self.row(f"recursion {depth} deep, {samples:,} samples", case, first)
            first = first or cost

    def mappings(self) -> None:
        samples, count = self.scaled(MAZE_SAMPLES // 100), self.scaled(MAPPINGS)
        case = self.maze(samples)
        first = self.row(f"maze, {samples:,} samples", case)
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            trace = Path(scratch, "mappings.script")
            write_with_mappings(case.trace, count, trace)
            self.row(f"with {count:,} mmap events", replace(case, trace=trace), first)

    def large_binary(self) -> None:
        first, image = None, kernel.fetch(self.folder)
        for samples in (self.scaled(KERNEL_SAMPLES // 10), self.scaled(KERNEL_SAMPLES)):
            trace = kernel.make_trace(image, samples)
            label = f"vmlinux of {image.stat().st_size / 1e6:.0f} MB, {samples:,} samples"
            cost = self.row(label, Case(trace.stem, image, trace, trace, ["--kernel"]), first)
            first = first or cost

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def maze(self, samples: int) -> Case:
        return self.case_of(replace(MAZE, name=f"maze-{samples}", samples=samples))

    def case_of(self, recording: Recording) -> Case:
        binary, script = recording.make(self.folder)
        return Case(recording.name, binary, script, script, [])

    def count_contexts(self, case: Case) -> int:
        """The distinct contexts, before any are merged."""
        command = [*case.profgen_command(self.profgen, Path("/dev/null")), *UNREFINED, "--stats-json=-"]
        return int(json.loads(measure.run(command))["profiles"][0]["contexts"])

    def row(self, label: str, case: Case, first: Cost | None = None, piped: Sequence[Path] = ()) -> Cost:
        """Measure and print a run. `first` is the run that it is compared with, unless it starts a group."""
        measure.warm(case.binary, piped[0] if piped else case.trace)
        with tempfile.TemporaryDirectory() as scratch:
            cost = measure.median_cost(case.profgen_command(self.profgen, Path(scratch, "profile")), self.runs, piped)
        if first is None:
            table.print_row(f"**{label}**", table.memory(cost), "", table.time(cost), "")
        else:
            memory, time = table.ratio(cost.mebibytes / first.mebibytes), table.ratio(cost.seconds / first.seconds)
            table.print_row(label, table.memory(cost), memory, table.time(cost), time)
        return cost
