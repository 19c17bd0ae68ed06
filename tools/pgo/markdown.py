"""pulldown-cmark, the Markdown parser of rustdoc and mdBook, optimized by `cargo profgen`.

It trains on the pages of one published crate, and is measured on those of another.
"""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from .bench import Bench, Command, run

NAME = "pulldown-cmark"
EXTENSIONS = ["--enable-tables", "--enable-footnotes", "--enable-strikethrough"]


@dataclass(frozen=True)
class Markdown:
    bench: Bench

    def document(self, crate: str, version: str, copies: int) -> Path:
        document = self.bench.subfolder(NAME) / f"{crate}.md"
        if not document.exists():
            pages = sorted(self.bench.crate(crate, version).glob("*.md"))
            document.write_bytes(b"".join(page.read_bytes() + b"\n" for page in pages) * copies)
        return document

    def training_arguments(self) -> Command:
        return [*EXTENSIONS, self.document("rayon", "1.12.0", copies=2000)]

    def train(self, command: Command) -> None:
        run(*command, *self.training_arguments())

    def measure(self, command: Command) -> bytes:
        return run(*command, *EXTENSIONS, self.document("regex", "1.10.0", copies=200))

    def builds(self) -> dict[str, Path]:
        source = self.bench.folder / NAME / "source"
        if not source.exists():
            shutil.copytree(self.bench.crate(NAME, "0.13.6"), source)
        return {
            "`--release`": self.build("plain", []),
            "`cargo profgen`, the recorder": self.with_samples(),
            "Instrumented PGO": self.with_counters(),
        }

    def cargo_options(self, variant: str) -> Command:
        folder = self.bench.folder / NAME
        return [
            "--release",
            "--locked",
            f"--manifest-path={folder}/source/Cargo.toml",
            f"--target-dir={folder}/{variant}",
        ]

    def build(self, variant: str, flags: list[str]) -> Path:
        program = self.bench.folder / NAME / variant / "release" / NAME
        if not program.exists():
            print(f"building {NAME}: {variant}", file=sys.stderr)
            variables = {"CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags)}
            run("cargo", "build", *self.cargo_options(variant), variables=variables)
        return program

    def with_samples(self) -> Path:
        program = self.bench.folder / NAME / "sampled/profgen/optimized/release" / NAME
        if not program.exists():
            print(f"building {NAME}: sampled", file=sys.stderr)
            # The run is short, so it is sampled often.
            sampling = ["--sampler=software", "--frequency=5000"]
            command = [self.bench.profgen.with_name("cargo-profgen"), "run", *sampling, *self.cargo_options("sampled")]
            run(*command, "--", *self.training_arguments(), variables={"CARGO_ENCODED_RUSTFLAGS": ""})
        return program

    def with_counters(self) -> Path:
        counters = self.bench.folder / NAME / "counters"
        profile = counters.with_suffix(".profdata")
        if not profile.exists():
            self.train([self.build("instrumented-training", [f"-Cprofile-generate={counters}"])])
            run(self.bench.profdata, "merge", counters, "-o", profile)
        return self.build("instrumented", [f"-Cprofile-use={profile}"])
