"""Builds the programs in benches/workloads, and records them under QEMU. Whatever is already there is kept."""

import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from measure import Failure, run

REPOSITORY = Path(__file__).resolve().parents[2]
SOURCES = REPOSITORY / "benches/workloads"
TARGET = "x86_64-unknown-linux-gnu"

OPTIMIZED = "-O2 -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer"
PROBES = "-gdwarf-5 -fpseudo-probe-for-profiling"
UNIQUE_PROBES = f"{PROBES} -funique-internal-linkage-names"
LINES = "-gdwarf-4 -fdebug-info-for-profiling"

# The logging makes the tool run more of its own code.
CEPH_CONFIGURATION = """\
[global]
log_file = /dev/null
admin_socket =
debug_rocksdb = 20
debug_kstore = 20
enable_experimental_unrecoverable_data_corrupting_features = *
"""


def build_with_cargo(package: str, c_flags: str, rust_flags: str, scratch: Path) -> Path:
    run(
        ["cargo", "build", "--release", "--locked", f"--target={TARGET}", f"--package={package}", "--examples"],
        SOURCES,
        CARGO_TARGET_DIR=str(scratch),
        CC="clang-22",
        CXX="clang++-22",
        CFLAGS=f"{OPTIMIZED} {c_flags}",
        CXXFLAGS=f"{OPTIMIZED} {c_flags}",
        LIBCLANG_PATH="/usr/lib/llvm-22/lib",
        RUSTFLAGS=f"-C force-frame-pointers=yes {rust_flags}",
    )
    return scratch / TARGET / "release" / "examples" / package


def build_with_clang(source: Path, scratch: Path) -> Path:
    run(["clang-22", *OPTIMIZED.split(), *PROBES.split(), "-fuse-ld=lld", source, "-o", "program"], scratch)
    return scratch / "program"


def build_maze(scratch: Path) -> Path:
    (scratch / "maze.c").write_bytes(run([sys.executable, SOURCES / "maze.py"]))
    return build_with_clang(Path("maze.c"), scratch)


def build_compiler(scratch: Path) -> Path:
    run([SOURCES / "compiler/build"], scratch)
    return scratch / "build/gcc/cc1plus"


def fetch_ceph(scratch: Path) -> Path:
    """Debian's GCC build of an offline Ceph tool, joined with its debug file."""
    run(["apt-get", "download", "ceph-osd", "ceph-osd-dbg"], scratch)
    for package in scratch.glob("*.deb"):
        run(["dpkg", "--extract", package, scratch])
    tool = scratch / "usr/bin/ceph-objectstore-tool"
    build_id = re.search(r"Build ID: (\w\w)(\w+)", run(["eu-readelf", "--notes", tool]).decode())
    if build_id is None:
        raise Failure(f"{tool.name} has no build ID")
    debug_file = scratch / f"usr/lib/debug/.build-id/{build_id[1]}/{build_id[2]}.debug"
    run(["eu-unstrip", tool, debug_file, "-o", scratch / "ceph"])
    return scratch / "ceph"


BUILDERS: dict[str, Callable[[Path], Path]] = {
    "sqlua-line": partial(build_with_cargo, "sqlua", LINES, "-C relocation-model=static"),
    "sqlua-probe": partial(build_with_cargo, "sqlua", UNIQUE_PROBES, ""),
    "kv-probe": partial(build_with_cargo, "kv", UNIQUE_PROBES, ""),
    "maze": build_maze,
    "recursion": partial(build_with_clang, SOURCES / "recursion.c"),
    "ceph": fetch_ceph,
    "cc1plus": build_compiler,
}


@dataclass(frozen=True)
class Recording:
    """How to make NAME.script and NAME.data. In its arguments, `store` is an empty folder and `unit.ii` is C++."""

    name: str
    program: str
    period: int
    samples: int
    arguments: str = ""

    def make(self, folder: Path) -> tuple[Path, Path]:
        """Return the binary and the text trace."""
        binary, script = folder / self.program, folder / f"{self.name}.script"
        folder.mkdir(parents=True, exist_ok=True)
        if not binary.exists():
            print(f"building {self.program}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                shutil.move(BUILDERS[self.program](Path(scratch)), binary)
        if not script.exists() or script.stat().st_mtime < binary.stat().st_mtime:
            print(f"recording {self.name}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                self.record(binary, Path(scratch))
                # The text goes last, as it marks the pair as complete.
                for suffix in (".data", ".script"):
                    Path(scratch, f"perf{suffix}").rename(script.with_suffix(suffix))
        return binary, script

    def record(self, binary: Path, scratch: Path) -> None:
        sources = sorted((REPOSITORY / "tools/branch-sampler").glob("*.c"))
        run(["cc", "-O2", "-shared", "-fPIC", *sources, "-o", "sampler.so"], scratch)
        (scratch / "ceph.conf").write_text(CEPH_CONFIGURATION)
        (scratch / "store").mkdir()
        if "unit.ii" in self.arguments:
            run(["g++", "-std=c++17", "-E", SOURCES / "compiler/unit.cpp", "-o", "unit.ii"], scratch)
        plugin = f"./sampler.so,out={scratch}/perf,period={self.period},samples={self.samples}"
        run(["qemu-x86_64", "-plugin", plugin, binary, *self.arguments.split()], scratch, CEPH_CONF="ceph.conf")
