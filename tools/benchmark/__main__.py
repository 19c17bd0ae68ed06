"""Measure profgen beside llvm-profgen, and check that their profiles are equal.

The standard cases are built from benches/workloads and recorded under QEMU, so their traces are emulated.
"""

import argparse
import shlex
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

import chart
import side_by_side
from cases import LLVM_RELEASES, STANDARD, Case
from growth import Growth
from measure import Failure, run
from workloads import REPOSITORY


def positive(word: str) -> int:
    if int(word) < 1:
        raise ValueError(word)
    return int(word)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/benchmark", description=__doc__, epilog=f"Cases: {', '.join(STANDARD)}.")
    parser.add_argument("cases", nargs="*", metavar="CASE", help="names, with wildcards (default: all but short-*)")
    parser.add_argument(
        "--folder",
        type=Path,
        default=REPOSITORY / "target/benchmark",
        help="where binaries and traces are kept; only missing ones are made (default: target/benchmark)",
    )
    parser.add_argument("--perf-data", action="store_true", help="give profgen perf.data; llvm-profgen still gets text")
    parser.add_argument("--binary", type=Path, help="your own binary, in place of the standard cases")
    parser.add_argument("--trace", type=Path, help="its trace, as text or perf.data")
    parser.add_argument("--flags", type=shlex.split, default=[], help="more flags for both tools: --flags='-a -b'")
    parser.add_argument("--profgen", type=Path, help="the command to measure (default: a release build, made now)")
    parser.add_argument(
        "--llvm",
        type=int,
        choices=LLVM_RELEASES,
        default=LLVM_RELEASES[0],
        help="the release N of the llvm-profgen-N to run (default: %(default)s)",
    )
    parser.add_argument("--runs", type=positive, default=3, help="runs of profgen per figure (default: %(default)s)")
    parser.add_argument("--llvm-runs", type=positive, default=1, help="runs of llvm-profgen (default: %(default)s)")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--chart", type=Path, metavar="SVG", help="draw RSS over time for one case instead")
    mode.add_argument("--growth", action="store_true", help="measure how profgen alone scales; takes one case")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes of the inputs that --growth makes")
    options = parser.parse_args()

    if (options.binary is None) != (options.trace is None):
        parser.error("--binary and --trace go together")
    if options.binary and (options.cases or options.perf_data):
        parser.error("case names and --perf-data are for the standard cases, not for --binary")
    for pattern in options.cases:
        if not any(fnmatch(name, pattern) for name in STANDARD):
            parser.error(f"no case matches {pattern}; --help lists them")
    if (options.chart or options.growth) and not options.binary and len(chosen_names(options.cases)) != 1:
        parser.error("--chart and --growth need exactly one case")
    return options


def chosen_names(patterns: list[str]) -> list[str]:
    if not patterns:
        return [name for name in STANDARD if not name.startswith("short-")]
    return [name for name in STANDARD if any(fnmatch(name, pattern) for pattern in patterns)]


def prepare_cases(options: argparse.Namespace) -> list[Case]:
    if options.binary:
        return [Case(options.binary.name, options.binary, options.trace, options.trace, options.flags, options.llvm)]
    cases = []
    for name in chosen_names(options.cases):
        recording, flags = STANDARD[name]
        binary, script = recording.make(options.folder.resolve())
        trace = script.with_suffix(".data") if options.perf_data else script
        cases.append(Case(name, binary, trace, script, flags + options.flags, options.llvm))
    return cases


def build_profgen() -> Path:
    print("building profgen", file=sys.stderr)
    run(["cargo", "build", "--release", "--locked", "--target-dir=target"], REPOSITORY)
    return REPOSITORY / "target/release/profgen"


def main() -> None:
    options = parse_arguments()
    profgen = options.profgen.resolve() if options.profgen else build_profgen()
    cases = prepare_cases(options)
    if options.chart:
        chart.write(cases[0], profgen, options.chart)
    elif options.growth:
        Growth(profgen, options.folder.resolve(), options.runs, options.scale).print_table(cases[0])
    elif not side_by_side.print_table(cases, profgen, options.runs, options.llvm_runs):
        raise Failure("the profiles differ")


if __name__ == "__main__":
    try:
        main()
    except (Failure, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
