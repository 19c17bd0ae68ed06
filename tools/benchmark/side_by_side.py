"""The table of both tools' peak RSS and wall time."""

import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import equality
import measure
import table
from cases import Case


def print_table(cases: Iterable[Case], profgen: Path, runs: int, llvm_runs: int) -> bool:
    """Return whether both tools gave the same profile in every case."""
    table.print_heading(
        "Case", "llvm-profgen RSS", "profgen RSS", "Leaner", "llvm-profgen time", "profgen time", "Faster", "Profile"
    )
    verdicts = [print_case(case, profgen, runs, llvm_runs) for case in cases]
    return equality.Verdict.DIFFERENT not in verdicts


def print_case(case: Case, profgen: Path, runs: int, llvm_runs: int) -> equality.Verdict:
    with tempfile.TemporaryDirectory() as scratch:
        our_profile, their_profile = Path(scratch, "profgen.prof"), Path(scratch, "llvm-profgen.prof")
        measure.warm(case.binary, case.trace, case.llvm_trace)
        ours = measure.median_cost(case.profgen_command(profgen, our_profile), runs)
        theirs = measure.median_cost(case.llvm_command(their_profile), llvm_runs)
        verdict = equality.compare(our_profile, their_profile)
        if verdict is equality.Verdict.DIFFERENT:
            kept = shutil.copytree(scratch, tempfile.mkdtemp(prefix="profgen-benchmark-"), dirs_exist_ok=True)
            print(f"the two profiles of {case.name} are in {kept}", file=sys.stderr)
    memory = table.memory(theirs), table.memory(ours), table.ratio(theirs.mebibytes / ours.mebibytes)
    time = table.time(theirs), table.time(ours), table.ratio(theirs.seconds / ours.seconds)
    table.print_row(f"`{case.name}`", *memory, *time, verdict.value)
    return verdict
