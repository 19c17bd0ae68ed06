"""The page of --report, in headless Chromium."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright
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


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, chromium_sandbox=os.geteuid() != 0, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def page(browser: Browser, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Page]:
    """Fails the test if the page logs an error, breaks its policy, opens a dialog or requests anything but itself."""
    monkeypatch.chdir(tmp_path)
    events: list[str] = []
    with browser.new_page() as page:
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error.message))
        page.on("dialog", lambda dialog: events.append(dialog.message))
        yield page
    assert events == [(tmp_path / "report.html").as_uri()]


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


def test_the_account_of_a_healthy_run(page: Page) -> None:
    open_report(page, BINARY, TRACE)
    samples = (DEMO / "perf.script").read_text().count("\n 0x")
    expect(page.locator("#verdict")).to_have_text("No warnings")
    expect(page.locator("#figures")).to_contain_text(f"of {samples:,}")
    expect(page.locator("#figures")).to_contain_text("Density104.3")
    expect(page.locator("#stages")).to_contain_text("aggregate")


def test_a_warning_comes_with_its_fix(page: Page) -> None:
    open_report(page, BINARY, TRACE, "--profile-density-threshold=1043")
    expect(page.locator("#verdict")).to_have_text("1 warning")
    expect(page.locator("#warnings")).to_contain_text("Fix: record 10.0x more samples")


@pytest.mark.parametrize("flags", [[], ["--ignore-stack-samples"]])
def test_lines_belong_to_the_innermost_function(page: Page, flags: list[str]) -> None:
    open_report(page, BINARY, TRACE, *flags)
    line = 1 + (DEMO / "demo.c").read_text().split("static int divides")[0].count("\n")
    # Its body is one line. The rest of its instructions have none.
    lines = page.locator("#functions tr", has_text="divides").locator(".line")
    expect(lines).to_have_text([re.compile(rf"^demo\.c:{line} (9\d|100)%$")])


def test_zoom(page: Page) -> None:
    open_profile(page, CONTEXTS)
    assert (width(page, "Map::find(int)"), width(page, "operator<(A, A)")) == (65, 40)
    frame(page, "Map::find(int)").click()
    assert (width(page, "main"), width(page, "Map::find(int)"), width(page, "operator<(A, A)")) == (100, 100, 62)
    expect(frame(page, "walk")).to_have_count(0)
    page.get_by_role("button", name="Reset zoom").click()
    expect(frame(page, "walk")).to_have_count(2)


def test_search_counts_a_recursion_once(page: Page) -> None:
    open_profile(page, CONTEXTS)
    page.get_by_role("searchbox").fill("WAL")
    expect(page.locator(".frame.match")).to_have_text(["walk", "walk"])
    expect(page.locator("output")).to_have_text("25.0% matched")
    expect(column(page, 3)).to_have_text(["25.0%"])
    page.get_by_role("searchbox").clear()
    expect(page.locator(".frame.match")).to_have_count(0)
    expect(column(page, 1)).to_have_count(4)


def test_sort(page: Page) -> None:
    open_profile(page, CONTEXTS)
    expect(column(page, 2)).to_have_text(["40.0%", "25.0%", "25.0%", "10.0%"])
    total = page.locator("thead").get_by_role("button", name="Total")
    total.click()
    expect(column(page, 3)).to_have_text(["100.0%", "65.0%", "40.0%", "25.0%"])
    total.click()
    expect(column(page, 3)).to_have_text(["25.0%", "40.0%", "65.0%", "100.0%"])
    page.locator("thead").get_by_role("button", name="Function").click()
    expect(column(page, 1)).to_have_text(["main", "Map::find(int)", "operator<(A, A)", "walk"])


def test_symbols_stay_text(page: Page) -> None:
    names = [
        "</script><script>alert(1)</script>",
        "<!--<script>",
        "<img/src=x/onerror=alert(1)>",
        "\"'&lt;\\u003c{data}",
    ]
    open_profile(page, "".join(f"{name}:{90 - index}:1\n 1: {90 - index}\n" for index, name in enumerate(names)))
    expect(page.locator(".frame")).to_have_text(["all", *names])
    expect(column(page, 1)).to_have_text(names)


def test_paths_stay_text(page: Page) -> None:
    binary = Path("<!--</script><img src=x>/demo")
    binary.parent.mkdir(parents=True)
    binary.write_bytes((DEMO / "demo").read_bytes().replace(b"demo.c\0", b"<img>c\0"))
    open_report(page, f"--binary={binary}", TRACE)
    expect(page.locator("header")).to_contain_text(str(binary))
    expect(page.locator(".line").first).to_contain_text("<img>c:")
    expect(page.locator("img")).to_have_count(0)


def test_a_large_profile_is_cut_and_says_so(page: Page) -> None:
    open_profile(page, "".join(f"f{count}{'x' * 400}:{count}:1\n 1: {count}\n" for count in range(1, 12_001)))
    assert Path("report.html").stat().st_size < 3_000_000
    expect(page.locator("#flame")).to_contain_text("Only the 10,000 widest frames")
    expect(page.locator("#functions")).to_contain_text("11,500 functions")
    expect(column(page, 1).first).to_contain_text("f12000x")


def test_each_binary_has_a_tab(page: Page) -> None:
    folder = TESTDATA / "shared-library"
    binaries = [f"--binary={folder / name}" for name in ("machine", "libkernels.so")]
    open_report(page, *binaries, f"--perf={folder / 'perf.script'}")
    expect(frame(page, "main")).to_have_count(1)
    page.locator("nav").get_by_role("button", name="libkernels.so").click()
    expect(page.locator("h1")).to_have_text("libkernels.so")
    expect(frame(page, "main")).to_have_count(0)
    expect(page.locator(".line").first).to_contain_text("kernels.")


def test_unsymbolized_counters_have_only_an_account(page: Page) -> None:
    open_report(page, BINARY, TRACE, "--skip-symbolization")
    expect(page.locator("body")).to_contain_text("no flame graph")
    expect(page.locator("#samples")).to_contain_text("used")


def test_an_empty_profile(page: Page) -> None:
    open_profile(page, "main:0:0\n 1: 0\n", "--allow-empty")
    expect(page.locator("body")).to_contain_text("The profile has no counts")
