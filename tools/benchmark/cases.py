"""What is measured: a binary, a trace and flags, and the command line that each tool needs for them."""

from dataclasses import dataclass
from pathlib import Path

from measure import Command
from workloads import Recording

LLVM_RELEASES = [22, 23]

FLAT = "--ignore-stack-samples"
BY_LINES = "--use-dwarf-correlation"

SQLUA_LINE_SHORT = Recording("sqlua-line-short", "sqlua-line", 20011, 2000, "1000 1")
SQLUA_PROBE_SHORT = Recording("sqlua-probe-short", "sqlua-probe", 20011, 2000, "1000 1")
MAZE_SHORT = Recording("maze-short", "maze", 503, 20_000)
SQLUA_LINE = Recording("sqlua-line", "sqlua-line", 2003, 200_000, "1000 1")
SQLUA_PROBE = Recording("sqlua-probe", "sqlua-probe", 2003, 200_000, "1000 1")
KV = Recording("kv", "kv-probe", 1009, 1_000_000, "store 1000 1")
CEPH = Recording("ceph", "ceph", 61, 200_000, "--no-mon-config --type kstore --data-path store --op mkfs")
MAZE = Recording("maze", "maze", 503, 200_000)
COMPILER = Recording("compiler", "cc1plus", 10007, 200_000, "-quiet -std=c++17 -O2 -g unit.ii -o /dev/null")

STANDARD: dict[str, tuple[Recording, list[str]]] = {
    "short-line-flat": (SQLUA_LINE_SHORT, [FLAT]),
    "short-line-cs": (SQLUA_LINE_SHORT, []),
    "short-probe-flat": (SQLUA_PROBE_SHORT, [FLAT]),
    "short-probe-cs": (SQLUA_PROBE_SHORT, []),
    "short-maze-line-cs": (MAZE_SHORT, [BY_LINES]),
    "short-maze-probe-cs": (MAZE_SHORT, []),
    "sqlua-line-flat": (SQLUA_LINE, [FLAT]),
    "sqlua-line-cs": (SQLUA_LINE, []),
    "sqlua-probe-flat": (SQLUA_PROBE, [FLAT]),
    "sqlua-probe-cs": (SQLUA_PROBE, []),
    "kv-line-flat": (KV, [FLAT, BY_LINES]),
    "kv-line-cs": (KV, [BY_LINES]),
    "kv-probe-flat": (KV, [FLAT]),
    "kv-probe-cs": (KV, []),
    "ceph-line-flat": (CEPH, [FLAT]),
    "ceph-line-cs": (CEPH, []),
    "compiler-probe-flat": (COMPILER, [FLAT]),
    "compiler-probe-cs": (COMPILER, []),
    "maze-line-cs": (MAZE, [BY_LINES]),
    "maze-probe-cs": (MAZE, []),
}


@dataclass(frozen=True)
class Case:
    name: str
    binary: Path
    trace: Path
    # The same samples, in the form that llvm-profgen is given.
    llvm_trace: Path
    flags: list[str]
    llvm_release: int = LLVM_RELEASES[0]

    @property
    def llvm_profgen(self) -> str:
        return f"llvm-profgen-{self.llvm_release}"

    def profgen_command(self, profgen: Path, output: Path) -> Command:
        return [profgen, f"--llvm-compat={self.llvm_release}", "--perf", self.trace, *self.common_arguments(output)]

    def llvm_command(self, output: Path) -> Command:
        with self.llvm_trace.open("rb") as trace:
            flag = "--perfdata" if trace.read(8) == b"PERFILE2" else "--perfscript"
        return [self.llvm_profgen, flag, self.llvm_trace, *self.common_arguments(output)]

    def common_arguments(self, output: Path) -> Command:
        return ["--binary", self.binary, "--output", output, *self.flags]
