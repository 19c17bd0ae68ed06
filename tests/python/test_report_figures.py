"""The figures of the report are true of the whole profile, or say what they leave out."""

import functools
import random
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect
from report_page import BINARY, column, contexts, frame, name_in, open_report, open_stored, rows, width
from support import TESTDATA

Totals = dict[tuple[str, ...], int]


def share(part: int, whole: int) -> str:
    text = f"{100 * part / whole:.1f}%"
    return "<0.1%" if part and text == "0.0%" else text


@functools.cache
def demangled(symbol: str) -> str:
    stem, dot, suffix = symbol.partition(".")
    if not stem.startswith("_Z"):
        return symbol
    name = subprocess.run(["c++filt", stem], check=True, capture_output=True, text=True).stdout.strip()
    return f"{name} [{dot}{suffix}]" if dot else name


def under(totals: Totals, *chain: str) -> int:
    """The counts of the contexts that have these functions in a row."""
    length = len(chain)
    return sum(total for path, total in totals.items() if any(path[i : i + length] == chain for i in range(len(path))))


def many_contexts() -> Totals:
    """More contexts than the graph has room for. `put` is hot only through its callees, and `size` only in sum."""
    generator = random.Random(1)
    totals: Totals = {("main", "put", f"hot{index}"): 2000 + index for index in range(600)}
    for _ in range(9000):
        path = ("main", *(f"f{generator.randrange(40)}" for _ in range(3)))
        totals[path] = generator.randrange(50, 99)
        totals[(*path, "size")] = generator.randrange(1, 20)
    totals["main", "f1", "f1", "f1", "f1", "rare"] = 1
    return totals


def test_the_table_and_the_callers_of_a_run_agree_with_its_profile(page: Page) -> None:
    folder = TESTDATA / "probes"
    unrefined = ["--csspgo-preinliner=0", "--csprof-merge-cold-context=0", "--gen-cs-nested-profile=0"]
    inputs = [f"--binary={folder / 'machine'}", f"--perf={folder / 'perf.script'}"]
    open_report(page, *inputs, *unrefined, "--format=text", "--output=profile.txt")

    # Contexts that differ only in their call sites have one path.
    totals: Totals = {}
    listed: list[tuple[str, int]] = []
    calls: Counter[tuple[str, str]] = Counter()
    for context, total, body in re.findall(
        r"^\[(.*)\]:(\d+):\d+\n((?: .*\n)*)", Path("profile.txt").read_text(), re.MULTILINE
    ):
        path = tuple(demangled(name.split(":")[0]) for name in context.split(" @ "))
        totals[path] = totals.get(path, 0) + int(total)
        listed.append((path[-1], int(total)))
        for callee, count in re.findall(r" ([a-z_]\S*):(\d+)", body):
            calls[path[-1], demangled(callee)] += int(count)
    whole = sum(totals.values())
    names = {name for path, total in totals.items() for name in path if total}

    expected = []
    for name in names:
        own = [total for function, total in listed if function == name and total]
        expected.append([name, share(sum(own), whole), share(under(totals, name), whole), str(len(own))])
    assert len(expected) > 10
    assert sorted(row[:4] for row in rows(page, "#functions")) == sorted(expected)
    expect(page.locator("#figures")).to_contain_text(f"Functions{len(names)}with counts")
    expect(page.locator("#figures")).to_contain_text(f"Written{len(listed)}contexts")

    def edge(caller: str, callee: str) -> list[str]:
        total, count = under(totals, caller, callee), calls[caller, callee]
        return [share(total, whole) if total else "–", f"{count:,}" if count else "–"]

    for name in names:
        name_in(page, "#functions", name).dispatch_event("click")
        callers = [[other, *edge(other, name)] for other in names]
        callees = [[other, *edge(name, other)] for other in names]
        for part, neighbours in (("#callers", callers), ("#callees", callees)):
            assert sorted(rows(page, part)) == sorted(row for row in neighbours if row[1:] != ["–", "–"]), name


def test_figures_hold_where_frames_are_left_out(page: Page) -> None:
    totals = many_contexts()
    whole = sum(totals.values())
    open_stored(page, contexts(totals))
    expect(page.locator("#flame")).to_contain_text("None of the others has more than")

    # One count of functions.
    expect(page.locator("#figures")).to_contain_text("Functions644")
    expect(page.locator("#functions")).to_contain_text("The first 200 of 644 are shown")
    page.get_by_role("button", name="Show more").click()
    expect(column(page, 1)).to_have_count(400)

    # The ranking by total has the functions without counts of their own.
    page.locator("thead").get_by_role("button", name="Total").click()
    put = share(under(totals, "put"), whole)
    assert rows(page, "#functions")[:2] == [["main", "0.0%", "100.0%", "0"], ["put", "0.0%", put, "0"]]

    # A search gives the row's total, and a mark.
    search = page.get_by_role("searchbox")
    search.fill("size")
    size = share(under(totals, "size"), whole)
    expect(page.locator("output")).to_have_text(f"{size} matched")
    expect(column(page, 3)).to_have_text([size])
    expect(page.locator(".frame.match").first).to_be_visible()

    # Callers are summed over all contexts, and the marks say that they are not.
    column(page, 1).click()
    expect(page.locator("#selection")).to_contain_text("The graph has frames for")
    expected = [[f"f{index}", share(under(totals, f"f{index}", "size"), whole), "–"] for index in range(40)]
    assert sorted(rows(page, "#callers")) == sorted(expected)

    # Where matches may nest, only a bound is known.
    search.fill("f1")
    matched = re.fullmatch(r"at least (.*)% matched", page.locator("output").inner_text())
    truth = 100 * sum(total for path, total in totals.items() if any("f1" in name for name in path)) / whole
    assert matched and 0.9 * truth < float(matched[1]) <= truth + 0.05

    # The coldest function has a frame too.
    search.fill("rare")
    column(page, 1).click()
    expect(page.locator(".frame.selected")).to_have_count(1)
    page.get_by_role("button", name="Zoom to its widest frame").click()
    expect(frame(page, "rare")).to_be_focused()
    assert width(page, "rare") == 100


def test_a_narrow_function_of_a_flat_profile_is_marked_and_can_be_reached(page: Page) -> None:
    narrow = "".join(f"cold{index}:1:1\n 1: 1\n" for index in range(3000))
    open_stored(page, f"main:9000:1\n 1: 9000 auxsort:7\n{narrow}auxsort:1:7\n 1: 1\n")
    page.get_by_role("searchbox").fill("auxsort")
    page.locator(".frame.match").click()
    frame(page, "auxsort").click()
    assert width(page, "auxsort") == 100
    assert rows(page, "#callers") == [["main", "–", "7"]]


@pytest.mark.parametrize("flags", [[], ["--ignore-stack-samples"]])
def test_every_row_has_a_line_or_says_why_not(page: Page, flags: list[str]) -> None:
    folder = TESTDATA / "probes"
    open_report(page, f"--binary={folder / 'machine'}", f"--perf={folder / 'perf.script'}", *flags)
    cells = [row[4] for row in rows(page, "#functions")]
    reasons = [cell for cell in cells if not re.match(r"\w+\.[ch]:\d+ \d+%", cell)]
    assert len(reasons) < len(cells)
    assert set(reasons) <= {"no instruction of its own ran", "its instructions have no line"}


def test_a_caller_whose_code_was_not_sampled_says_so(page: Page) -> None:
    # The ranges of one sample are all in `is_prime`, and only its call stack has `main`.
    Path("trace").write_text(
        "PERF_RECORD_MMAP2 7/7: [0x5001000(0x1000) @ 0 fe:00 1 0]: r-xp /bin/demo\n\n"
        "\t50017e0\n\t50018f7\n 0x50017f8/0x50017e0/P/-/-/0  0x5001845/0x50017c0/P/-/-/0\n"
    )
    open_report(page, BINARY, "--perf=trace")
    assert [row[4] for row in rows(page, "#functions") if row[0] == "main"] == ["no instruction of its own ran"]
