"""Debian's vmlinux, and made-up traces of it: random walks along its direct jumps and calls."""

import random
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from measure import Failure, run

BRANCHES_PER_SAMPLE = 32
KASLR_SLIDE = 0x1A40_0000
INSTRUCTION = re.compile(r"([0-9a-f]{16}):\t(?:cs )?(\S+)\s*([0-9a-f]{16})?")


@dataclass(frozen=True)
class Instruction:
    address: int
    mnemonic: str
    target: int | None


def fetch(folder: Path) -> Path:
    image = folder / "vmlinux"
    if not image.exists():
        depends = re.search(r"Depends: (\S+)", run(["apt-cache", "depends", "linux-image-cloud-amd64-dbg"]).decode())
        if depends is None:
            raise Failure("apt knows no linux-image-cloud-amd64-dbg; run apt-get update")
        with tempfile.TemporaryDirectory(dir=folder) as name:
            scratch = Path(name)
            run(["apt-get", "download", depends[1]], scratch)
            run(["dpkg", "--extract", next(scratch.glob("*.deb")), scratch])
            shutil.move(next(scratch.glob("usr/lib/debug/boot/vmlinux-*")), image)
    return image


def disassemble(image: Path) -> list[Instruction]:
    command = ["objdump", "--disassemble", "--no-show-raw-insn", "--section=.text", str(image)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as objdump:
        matches = filter(None, map(INSTRUCTION.match, objdump.stdout or ()))
        code = [Instruction(int(each[1], 16), each[2], int(each[3], 16) if each[3] else None) for each in matches]
    if objdump.returncode != 0:
        raise Failure(f"objdump cannot read {image}")
    return code


def walk(code: list[Instruction], indices: dict[int, int], choices: random.Random) -> list[tuple[int, int]]:
    """The branches taken from a random place, oldest first, as far as the code alone shows them."""
    branches: list[tuple[int, int]] = []
    callers: list[int] = []
    index = choices.randrange(len(code))
    while index < len(code) and len(branches) < BRANCHES_PER_SAMPLE:
        instruction, index = code[index], index + 1
        if instruction.mnemonic == "ret" and callers:
            index = callers.pop()
        elif instruction.target is None or instruction.target not in indices:
            if instruction.mnemonic in ("ret", "jmp", "call", "ud2", "int3"):
                break
            continue
        elif instruction.mnemonic in ("jmp", "call") or choices.random() < 0.5:
            if instruction.mnemonic == "call":
                callers.append(index)
            index = indices[instruction.target]
        else:
            continue
        branches.append((instruction.address, code[index].address))
    return branches


def make_trace(image: Path, samples: int) -> Path:
    path = image.with_name(f"vmlinux-{samples}.script")
    if not path.exists():
        code = disassemble(image)
        indices = {instruction.address: index for index, instruction in enumerate(code)}
        start, size = code[0].address + KASLR_SLIDE, code[-1].address + 1 - code[0].address
        lines = [f"PERF_RECORD_MMAP -1/0: [{start:#x}({size:#x}) @ {start:#x}]: x [kernel.kallsyms]_text"]
        choices = random.Random(1)
        while len(lines) <= samples:
            newest_first = [(a + KASLR_SLIDE, b + KASLR_SLIDE) for a, b in reversed(walk(code, indices, choices))]
            if len(newest_first) > 1:
                entries = "  ".join(f"{source:#x}/{target:#x}/P/-/-/0" for source, target in newest_first)
                lines.append(f" {newest_first[0][1]:x} {entries}")
        path.write_text("\n".join([*lines, ""]))
    return path
