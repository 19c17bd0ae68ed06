"""An SVG chart of RSS over time: both tools on one scale, and below it profgen alone, with its stages."""

import json
import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from itertools import accumulate, pairwise
from pathlib import Path

import measure
import table
from cases import Case
from measure import Cost, Timeline

WIDTH, HEIGHT = 800, 610
LEFT, RIGHT = 80, 770
PANEL_HEIGHT = 190
OUR_COLOUR, THEIR_COLOUR, INK, GRID = "#0072b2", "#d55e00", "#222", "#ccc"
STAGE_SHADES = ("#eef2f6", "#dde5ed")
# Room for the longest name of a stage.
LABEL_WIDTH = 68


def text(x: float, y: float, content: str, anchor: str = "start", colour: str = INK, weight: str = "normal") -> str:
    style = f'text-anchor="{anchor}" fill="{colour}" font-weight="{weight}"'
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(content)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, colour: str = GRID) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}"/>'


def ticks(limit: float) -> list[float]:
    """At most seven round numbers from zero to `limit`."""
    power = 10.0 ** math.floor(math.log10(limit / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if limit / (power * factor) <= 6)
    return [step * index for index in range(int(limit / step) + 1)]


def extent(timeline: Timeline) -> Cost:
    return Cost(max(mebibytes for _, mebibytes in timeline), timeline[-1][0])


@dataclass(frozen=True)
class Panel:
    top: int
    limits: Cost

    def x(self, seconds: float) -> float:
        return LEFT + (RIGHT - LEFT) * seconds / self.limits.seconds

    def y(self, mebibytes: float) -> float:
        return self.top + PANEL_HEIGHT * (1 - mebibytes / (self.limits.mebibytes * 1.05))

    def axes(self) -> Iterator[str]:
        for mebibytes in ticks(self.limits.mebibytes * 1.05):
            yield line(LEFT, self.y(mebibytes), RIGHT, self.y(mebibytes))
            yield text(LEFT - 6, self.y(mebibytes) + 4, f"{mebibytes:,g} MiB", "end")
        for seconds in ticks(self.limits.seconds):
            yield line(self.x(seconds), self.y(0), self.x(seconds), self.y(0) + 5, INK)
            yield text(self.x(seconds), self.y(0) + 19, f"{seconds:g} s", "middle")

    def curve(self, timeline: Timeline, colour: str) -> str:
        points = " ".join(f"{self.x(seconds):.1f},{self.y(mebibytes):.1f}" for seconds, mebibytes in timeline)
        return f'<polyline points="{points}" fill="{colour}" fill-opacity="0.2" stroke="{colour}" stroke-width="2"/>'

    def stages(self, stages: list[tuple[str, float]]) -> Iterator[str]:
        """Bands, with names above them that move apart where the stages are short."""
        edges = list(pairwise(self.x(end) for end in accumulate((seconds for _, seconds in stages), initial=0.0)))
        earliest = LEFT - LABEL_WIDTH / 4
        for index, ((name, _), (start, end)) in enumerate(zip(stages, edges, strict=True)):
            shade, middle = STAGE_SHADES[index % 2], (start + end) / 2
            label = min(max(middle, earliest), RIGHT - LABEL_WIDTH * (len(stages) - 1 - index))
            earliest = label + LABEL_WIDTH
            yield f'<path d="M{start:.1f} {self.top}H{end:.1f}v{PANEL_HEIGHT}H{start:.1f}z" fill="{shade}"/>'
            yield line(label, self.top - 14, middle, self.top, INK)
            yield text(label, self.top - 19, name, "middle")


def draw(case: Case, ours: Timeline, theirs: Timeline, stages: list[tuple[str, float]]) -> Iterator[str]:
    both, alone = Panel(64, extent(sorted(ours + theirs))), Panel(380, extent(ours))
    size = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield text(LEFT, 26, f"Resident memory over time: {case.name}", weight="bold")
    yield from both.axes()
    tools = [(case.llvm_profgen, theirs, THEIR_COLOUR, LEFT), ("profgen", ours, OUR_COLOUR, WIDTH // 2)]
    for tool, timeline, colour, x in tools:
        cost = extent(timeline)
        yield text(x, 50, f"{tool}: {table.memory(cost)}, {table.time(cost)}", colour=colour, weight="bold")
        yield both.curve(timeline, colour)
    yield text(LEFT, 326, "profgen alone, enlarged from the lower left corner above", weight="bold")
    yield from alone.stages(stages)
    yield from alone.axes()
    yield alone.curve(ours, OUR_COLOUR)
    yield "</svg>\n"


def write(case: Case, profgen: Path, path: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        profile, statistics = Path(scratch, "profile"), Path(scratch, "statistics")
        measure.warm(case.binary, case.trace, case.llvm_trace)
        ours = measure.timeline([*case.profgen_command(profgen, profile), "--stats-json", statistics])
        theirs = measure.timeline(case.llvm_command(profile))
        stages = [(stage["name"], stage["seconds"]) for stage in json.loads(statistics.read_text())["stages"]]
    path.write_text("\n".join(draw(case, ours, theirs, stages)))
