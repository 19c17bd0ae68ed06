"""Makes and opens a report, and finds its parts."""

import subprocess
from pathlib import Path

from playwright.sync_api import Locator, Page
from support import PROFGEN, TESTDATA

DEMO = TESTDATA / "demo"
BINARY, TRACE = f"--binary={DEMO / 'demo'}", f"--perf={DEMO / 'perf.script'}"

# Each context is a profile of its own, so the whole is 1,000 and a count of 10 is 1%.
CONTEXTS = """\
[main]:100:1
 1: 100
[main:1 @ _ZN3Map4findEi]:200:1
 1: 200
[main:2 @ _ZN3Map4findEi]:50:1
 1: 50
[main:1 @ _ZN3Map4findEi:1 @ _Zlt1AS_]:400:1
 1: 400
[main:3 @ walk]:130:1
 1: 130
[main:3 @ walk:1 @ walk]:120:1
 1: 120
"""


def open_report(page: Page, *flags: str) -> None:
    subprocess.run([PROFGEN, "--report=report.html", *flags], check=True)
    page.goto(Path("report.html").absolute().as_uri())


def open_profile(page: Page, text: str, *flags: str) -> None:
    Path("input.txt").write_text(text)
    open_report(page, BINARY, "--llvm-sample-profile=input.txt", *flags)


def frame(page: Page, name: str) -> Locator:
    return page.locator("#flame").get_by_role("button", name=name, exact=True)


def width(page: Page, name: str) -> int:
    """In hundredths of the graph."""
    box, whole = frame(page, name).bounding_box(), page.locator(".frames").bounding_box()
    assert box and whole
    return round(100 * box["width"] / whole["width"])


def column(page: Page, number: int) -> Locator:
    return page.locator(f"#functions tr:visible td:nth-child({number})")


def open_stored(page: Page, text: str) -> None:
    Path("input.txt").write_text(text)
    subprocess.run([PROFGEN, "show", "input.txt", "--report=report.html"], check=True, stdout=subprocess.DEVNULL)
    page.goto(Path("report.html").absolute().as_uri())


def name_in(page: Page, part: str, name: str) -> Locator:
    return page.locator(part).get_by_role("button", name=name, exact=True)


def rows(page: Page, part: str) -> list[list[str]]:
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return list(page.locator(f"{part} tbody tr").evaluate_all(script))


def contexts(totals: dict[tuple[str, ...], int]) -> str:
    """A profile with one line in each context."""
    return "".join(f"[{':1 @ '.join(path)}]:{total}:1\n 1: {total}\n" for path, total in totals.items())
