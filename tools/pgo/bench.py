"""The tools and the folder that all programs share, and what a program must offer to be measured."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

REPOSITORY = Path(__file__).resolve().parents[2]

Command = Sequence[str | Path]


class Program(Protocol):
    """A program with two workloads. Each runs `command`, which ends with a build of the program."""

    def builds(self) -> dict[str, Path]:
        """Makes the builds to compare, by their names in the table. The first is without PGO."""

    def train(self, command: Command) -> None: ...

    def measure(self, command: Command) -> bytes:
        """Returns the program's results, which must not depend on the build."""


def run(*command: str | Path, folder: Path | None = None, variables: Mapping[str, str] | None = None) -> bytes:
    """Returns the command's output, or exits with its errors."""
    environment = {**os.environ, **(variables or {})}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=False)
    if result.returncode != 0:
        sys.exit(f"error: {' '.join(map(str, command))} failed:\n{result.stderr.decode(errors='replace')}")
    return result.stdout


@dataclass(frozen=True)
class Bench:
    folder: Path
    profgen: Path
    clang: str
    profdata: str
    # Whether C programs are also built from the other sources of samples, and with ThinLTO.
    has_all_modes: bool

    def subfolder(self, name: str) -> Path:
        folder = self.folder / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def crate(self, name: str, version: str) -> Path:
        """Returns the folder of a published crate in cargo's cache."""
        manifest = self.subfolder(f"fetch-{name}") / "Cargo.toml"
        manifest.write_text(
            '[package]\nname = "fetch"\nedition = "2024"\n[lib]\npath = "lib.rs"\n[workspace]\n'
            f'[dependencies]\n{name} = "={version}"\n'
        )
        packages = json.loads(run("cargo", "metadata", "--format-version=1", "--manifest-path", manifest))["packages"]
        crate = next(package for package in packages if package["name"] == name)
        return Path(crate["manifest_path"]).parent
