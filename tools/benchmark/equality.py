"""Decides whether two profiles are the same."""

from enum import Enum
from pathlib import Path

from measure import Failure, run

LLVM_PROFDATA = "llvm-profdata-22"
WAS_INLINED = 1

# Where a function's inlined and out-of-line copies share a line-based context, llvm-profgen picks its was-inlined mark
# by hash order. More differences than this cannot be put down to that.
MOST_UNSTABLE_MARKS = 5


class Verdict(Enum):
    SAME = "same"
    SAME_BUT_MARKS = "same but for marks"
    DIFFERENT = "DIFFERENT"


def split_marks(text: bytes) -> tuple[list[bytes], set[tuple[int, bytes]]]:
    """A text profile's lines without the was-inlined marks, and the places that had one."""
    lines: list[bytes] = []
    marks = set()
    for line in text.splitlines():
        indent, label, value = line.partition(b"!Attributes: ")
        if not label:
            lines.append(line)
            continue
        if int(value) & WAS_INLINED:
            marks.add((len(lines), indent))
        if others := int(value) & ~WAS_INLINED:
            lines.append(b"%s%s%d" % (indent, label, others))
    return lines, marks


def compare_texts(ours: bytes, theirs: bytes) -> Verdict:
    if ours == theirs:
        return Verdict.SAME
    if b"!CFGChecksum" in theirs:
        return Verdict.DIFFERENT
    (our_lines, our_marks), (their_lines, their_marks) = split_marks(ours), split_marks(theirs)
    is_close = our_lines == their_lines and 0 < len(our_marks ^ their_marks) <= MOST_UNSTABLE_MARKS
    return Verdict.SAME_BUT_MARKS if is_close else Verdict.DIFFERENT


def as_text(profile: Path) -> bytes:
    return run([LLVM_PROFDATA, "merge", "--sample", "--text", profile, "--output=-"])


def section_table(profile: Path) -> bytes:
    """It holds the flags that the text form omits."""
    return run([LLVM_PROFDATA, "show", "--sample", "--show-sec-info-only", profile])


def compare(ours: Path, theirs: Path) -> Verdict:
    if ours.read_bytes() == theirs.read_bytes():
        return Verdict.SAME
    # Equal profiles can differ as bytes, since llvm-profgen writes extbinary metadata in hash-table order.
    try:
        if section_table(ours) != section_table(theirs):
            return Verdict.DIFFERENT
        return compare_texts(as_text(ours), as_text(theirs))
    except Failure:
        # llvm-profdata reads neither damaged profiles nor unsymbolized counters.
        return Verdict.DIFFERENT
