"""The Lua interpreter. It trains on one script, and is measured on another."""

from dataclasses import dataclass
from pathlib import Path

from .bench import REPOSITORY, Bench, Command, run
from .clang import ClangBuilder

FILES = REPOSITORY / "testdata/record/lua"


@dataclass(frozen=True)
class Lua:
    bench: Bench

    def builder(self) -> ClangBuilder:
        library = self.bench.crate("lua-src", "551.1.1") / "lua-5.4.9"
        # The crate has the library alone.
        sources = [*sorted(library.glob("*.c")), FILES / "main.c"]
        return ClangBuilder(self.bench, "lua", sources, ["-DLUA_USE_POSIX", f"-I{library}"], ["-lm"], self.train)

    def builds(self) -> dict[str, Path]:
        return self.builder().compared_builds()

    def train(self, command: Command) -> None:
        run(*command, FILES / "train.lua")

    def measure(self, command: Command) -> bytes:
        return run(*command, FILES / "measure.lua")
