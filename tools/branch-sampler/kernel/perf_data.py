"""Writes samples of a kernel as `perf record -b -a` does, and as `perf script -F ip,brstack --show-mmap-events`."""

import struct
from dataclasses import dataclass
from pathlib import Path

KERNEL_IMAGE = "[kernel.kallsyms]"
KERNEL_PID = -1
# The emulator does not know which process runs.
PID = 1

RECORD_MMAP, RECORD_COMM, RECORD_SAMPLE, RECORD_MMAP2, RECORD_FINISHED_ROUND = 1, 3, 9, 10, 68
MISC_KERNEL, MISC_MMAP_BUILD_ID, MISC_BUILD_ID_SIZE = 1, 1 << 14, 1 << 15
SAMPLE_IP, SAMPLE_TID, SAMPLE_TIME, SAMPLE_CPU, SAMPLE_PERIOD, SAMPLE_BRANCH_STACK = 1, 2, 4, 1 << 7, 1 << 8, 1 << 11
EXCLUDE_USER, EXCLUDE_HV, MMAP, COMM, SAMPLE_ID_ALL, MMAP2 = 1 << 4, 1 << 6, 1 << 8, 1 << 9, 1 << 18, 1 << 23
HW_BRANCH_INSTRUCTIONS = 4
BRANCH_KERNEL, BRANCH_ANY = 2, 8
PREDICTED = 2
FEATURE_BUILD_ID = 2

HEADER_SIZE, ATTR_SIZE, SECTION_SIZE = 104, 128, 16
SAMPLES_PER_ROUND = 1000

# The sources and targets of a sample's branches, newest first.
Sample = list[tuple[int, int]]


@dataclass(frozen=True)
class Mapping:
    path: str
    start: int
    size: int
    build_id: bytes

    @property
    def name(self) -> str:
        """The image's mapping names the symbol whose address it has in place of an offset."""
        return f"{KERNEL_IMAGE}_text" if self.path == KERNEL_IMAGE else self.path

    @property
    def offset(self) -> int:
        return self.start if self.path == KERNEL_IMAGE else 0


def record(kind: int, misc: int, body: bytes) -> bytes:
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def padded(text: str) -> bytes:
    encoded = text.encode()
    return encoded + bytes(8 - len(encoded) % 8)


def made_up_record(kind: int, misc: int, body: bytes) -> bytes:
    """perf makes up records for what existed before it started. Their task, time and CPU are zero."""
    return record(kind, misc, body + bytes(24))


def mapping_record(mapping: Mapping, has_build_id: bool) -> bytes:
    extent = struct.pack("<iIQQQ", KERNEL_PID, 0, mapping.start, mapping.size, mapping.offset)
    if not has_build_id:
        return made_up_record(RECORD_MMAP, MISC_KERNEL, extent + padded(mapping.name))
    # perf leaves the protection and the flags zero.
    identity = struct.pack("<B3x20s8x", len(mapping.build_id), mapping.build_id)
    return made_up_record(RECORD_MMAP2, MISC_KERNEL | MISC_MMAP_BUILD_ID, extent + identity + padded(mapping.name))


def build_id_record(mapping: Mapping) -> bytes:
    identity = struct.pack("<i20sB3x", KERNEL_PID, mapping.build_id, len(mapping.build_id))
    return record(0, MISC_KERNEL | MISC_BUILD_ID_SIZE, identity + padded(mapping.path))


def sample_record(sample: Sample, time: int, period: int) -> bytes:
    fields = struct.pack("<QIIQ8xQQ", sample[0][1], PID, PID, time, period, len(sample))
    entries = b"".join(struct.pack("<QQQ", source, target, PREDICTED) for source, target in sample)
    return record(RECORD_SAMPLE, MISC_KERNEL, fields + entries)


def event(period: int) -> bytes:
    """A `perf_event_attr`, and its empty section of ids."""
    fields = SAMPLE_IP | SAMPLE_TID | SAMPLE_TIME | SAMPLE_CPU | SAMPLE_PERIOD | SAMPLE_BRANCH_STACK
    flags = EXCLUDE_USER | EXCLUDE_HV | MMAP | COMM | SAMPLE_ID_ALL | MMAP2
    branches = BRANCH_KERNEL | BRANCH_ANY
    attr = struct.pack("<4xIQQQ8xQ24xQ", ATTR_SIZE, HW_BRANCH_INSTRUCTIONS, period, fields, flags, branches)
    return attr.ljust(ATTR_SIZE + SECTION_SIZE, b"\0")


def write_data(path: Path, mappings: list[Mapping], samples: list[Sample], period: int, *, buildid_mmap: bool) -> None:
    records = [mapping_record(mapping, buildid_mmap) for mapping in mappings]
    records.append(made_up_record(RECORD_COMM, 0, struct.pack("<II", PID, PID) + padded("init")))
    for number, sample in enumerate(samples, 1):
        records.append(sample_record(sample, number * 1000, period))
        if number % SAMPLES_PER_ROUND == 0:
            records.append(record(RECORD_FINISHED_ROUND, 0, b""))
    data = b"".join(records)

    attrs = event(period)
    data_start = HEADER_SIZE + len(attrs)
    features, trailer = 0, b""
    if not buildid_mmap:
        table = b"".join(map(build_id_record, mappings))
        features = 1 << FEATURE_BUILD_ID
        trailer = struct.pack("<QQ", data_start + len(data) + SECTION_SIZE, len(table)) + table
    sections = struct.pack("<QQQQ16x", HEADER_SIZE, len(attrs), data_start, len(data))
    header = struct.pack("<8sQQ", b"PERFILE2", HEADER_SIZE, len(attrs)) + sections + features.to_bytes(32, "little")
    path.write_bytes(header + attrs + data + trailer)


def write_script(path: Path, mappings: list[Mapping], samples: list[Sample]) -> None:
    with path.open("w") as script:
        for mapping in mappings:
            extent = f"{mapping.start:#x}({mapping.size:#x}) @ {hex(mapping.offset) if mapping.offset else 0}"
            print(f"PERF_RECORD_MMAP {KERNEL_PID}/0: [{extent}]: x {mapping.name}", file=script)
        for sample in samples:
            entries = "".join(f" {source:#x}/{target:#x}/P/-/-/0/ " for source, target in sample)
            print(f" {sample[0][1]:16x}{entries}", file=script)
