"""Says how true each source of samples is to what Lua did, and what recording costs."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .bench import run
from .clang import LINES, PERIOD, PROBES, ClangBuilder, Source

# A location is hot if its true share predicts this count.
HOT_COUNT = 50


def location_counts(profile: Path) -> dict[tuple[str, ...], int]:
    """Each location of a flat text profile, named by its function and the calls that it was inlined through."""
    counts = {}
    scopes: list[str] = []
    for line in profile.read_text().splitlines():
        depth = len(line) - len(line.lstrip())
        place, _, rest = line.strip().partition(": ")
        if depth == 0:
            scopes = [place.rsplit(":", 2)[0]]
        elif rest.split()[0].isdigit() and not place.startswith("!"):
            counts[(*scopes[:depth], place)] = int(rest.split()[0])
        elif not place.startswith("!"):
            scopes[depth:] = [f"{place} {rest.rsplit(':', 1)[0]}"]
    return counts


def distortion(true: Path, other: Path) -> float:
    """The share of the hot locations whose count is off by more than a factor of two."""
    true_counts, counts = location_counts(true), location_counts(other)
    scale = sum(counts.values()) / sum(true_counts.values())
    expected = {place: count * scale for place, count in true_counts.items() if count * scale >= HOT_COUNT}
    return statistics.mean(not 0.5 <= counts.get(place, 0) / count <= 2 for place, count in expected.items())


def wall_seconds(action: Callable[[], object]) -> float:
    start = time.monotonic()
    action()
    return time.monotonic() - start


def print_sources(builder: ClangBuilder) -> None:
    """Compares each source with a far denser emulated trace. A real source gives the median of three runs."""
    print("| Source | Profile | Similarity | Hot locations off by a factor of two | Wall time, recorded to alone |")
    print("| --- | --- | ---: | ---: | ---: |")
    for kind, flags in (("lines", LINES), ("probes", PROBES)):
        program = builder.build(kind, flags)
        dense = builder.record(Source.BRANCH_RECORDS, program, PERIOD // 20)
        true = builder.profile(Source.BRANCH_RECORDS, program, dense)
        for source in Source:
            similarities, distortions, costs = [], [], []
            for _ in range(1 if source is Source.BRANCH_RECORDS else 3):
                alone = wall_seconds(partial(builder.train, [program]))
                start = time.monotonic()
                trace = builder.record(source, program)
                costs.append((time.monotonic() - start) / alone)
                profile = builder.profile(source, program, trace)
                overlap = run(builder.bench.profdata, "overlap", "--sample", true, profile).decode()
                similarities.append(float(overlap.split("similarity: ")[1].split("%")[0]))
                distortions.append(distortion(true, profile))
            cost = "not measured" if source is Source.BRANCH_RECORDS else f"{statistics.median(costs):.2f}"
            quality = f"{statistics.median(similarities):.1f}% | {statistics.median(distortions):.1%}"
            print(f"| {source.value} | {kind} | {quality} | {cost} |")
    print()
