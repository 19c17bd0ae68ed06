"""Takes a C program through build, record, profgen and rebuild. A build that is in the folder already is kept."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from .bench import REPOSITORY, Bench, Command, run

THIN_LTO = ["-flto=thin"]
LINES = ["-gline-tables-only", "-fdebug-info-for-profiling", "-funique-internal-linkage-names"]
PROBES = ["-g", "-fpseudo-probe-for-profiling", "-funique-internal-linkage-names"]
FRAME_POINTERS = ["-fno-omit-frame-pointer", "-mno-omit-leaf-frame-pointer"]

# The taken branches between two emulated samples. Lua's training script then gives about 5,000.
PERIOD = 360_000


class Source(Enum):
    BRANCH_RECORDS = "branch records"
    RECORDER = "the recorder"
    INSTRUCTION_POINTERS = "instruction pointers"


@dataclass(frozen=True)
class ClangBuilder:
    bench: Bench
    name: str
    sources: Sequence[Path]
    flags: Sequence[str]
    libraries: Sequence[str | Path]
    train: Callable[[Command], None]

    def compared_builds(self) -> dict[str, Path]:
        builds = {
            "`-O2`": self.build("plain", []),
            "AutoFDO, the recorder": self.with_autofdo(Source.RECORDER),
            "Instrumented PGO": self.with_counters("instrumented", []),
        }
        if self.bench.has_all_modes:
            for source in (Source.BRANCH_RECORDS, Source.INSTRUCTION_POINTERS):
                builds[f"AutoFDO, {source.value}"] = self.with_autofdo(source)
            builds["ThinLTO"] = self.build("lto", THIN_LTO)
            builds["ThinLTO, CSSPGO, the recorder"] = self.with_samples(
                "lto-csspgo", THIN_LTO + PROBES, Source.RECORDER, contexts=True
            )
            builds["ThinLTO, instrumented PGO"] = self.with_counters("lto-instrumented", THIN_LTO)
        return builds

    def with_autofdo(self, source: Source) -> Path:
        return self.with_samples(source.name, LINES, source)

    def path_of(self, variant: str) -> Path:
        return self.bench.subfolder(f"{self.name}/{variant}") / self.name

    def build(self, variant: str, flags: Sequence[str]) -> Path:
        program = self.path_of(variant)
        if program.exists():
            return program
        print(f"building {self.name}: {variant}", file=sys.stderr)
        clang = [self.bench.clang, "-O2", *self.flags, *flags]

        def compile_file(source: Path) -> Path:
            output = program.with_name(f"{source.stem}.o")
            run(*clang, "-c", source, "-o", output)
            return output

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compile_file, self.sources))
        run(*clang, "-fuse-ld=lld", *objects, *self.libraries, "-o", program)
        return program

    def record(self, source: Source, program: Path, period: int = PERIOD) -> Path:
        """Records one run of the training workload. Only the emulator takes a period."""
        trace = program.with_name(f"{source.name}-{period}.data")
        if source is Source.BRANCH_RECORDS:
            plugin = f"{self.branch_sampler()},out={trace.with_suffix('')},period={period}"
            self.train(["qemu-x86_64", "-plugin", plugin, program])
        elif source is Source.RECORDER:
            self.train([self.bench.profgen, "record", "-o", trace, "--", program])
        else:
            self.train(["perf", "record", "-N", "-e", "cpu-clock:u", "-F", "10000", "-o", trace, "--", program])
        return trace

    def branch_sampler(self) -> Path:
        plugin = self.bench.folder / "branch-sampler.so"
        if not plugin.exists():
            sources = sorted((REPOSITORY / "tools/branch-sampler").glob("*.c"))
            run("cc", "-O2", "-shared", "-fPIC", *sources, "-o", plugin)
        return plugin

    def profile(self, source: Source, program: Path, trace: Path, *, contexts: bool = False) -> Path:
        profile = trace.with_suffix(".prof")
        if source is Source.INSTRUCTION_POINTERS:
            mode = ["--basic-events", "--format=text"]
        else:
            mode = [] if contexts else ["--ignore-stack-samples", "--format=text"]
        run(self.bench.profgen, "--binary", program, "--perf", trace, "-o", profile, *mode)
        return profile

    def with_samples(self, variant: str, flags: Sequence[str], source: Source, *, contexts: bool = False) -> Path:
        if self.path_of(variant).exists():
            return self.path_of(variant)
        trainee = self.build("contexts", [*flags, *FRAME_POINTERS]) if contexts else self.build("lines", flags)
        profile = self.profile(source, trainee, self.record(source, trainee), contexts=contexts)
        advised = ["-fsample-profile-use-profi"] if source is Source.INSTRUCTION_POINTERS else []
        return self.build(variant, [*flags, *advised, f"-fprofile-sample-use={profile}"])

    def with_counters(self, variant: str, flags: Sequence[str]) -> Path:
        program = self.path_of(variant)
        if program.exists():
            return program
        counters = program.with_name("counters")
        profile = program.with_name("counters.profdata")
        shutil.rmtree(counters, ignore_errors=True)
        self.train([self.build(f"{variant}-training", [*flags, f"-fprofile-generate={counters}"])])
        run(self.bench.profdata, "merge", counters, "-o", profile)
        return self.build(variant, [*flags, f"-fprofile-use={profile}"])
