"""The page of --report, in headless Chromium."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect
from report_page import BINARY, CONTEXTS, DEMO, TRACE, column, frame, open_profile, open_report, open_stored, width
from support import TESTDATA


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
    column(page, 1).first.click()
    expect(page.locator(".whole-name")).to_have_text(names[0])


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
    # A row takes about 430 bytes of the 2 MiB. The greatest that is left out has 7,116 of 72,006,000.
    expect(page.locator("#figures")).to_contain_text("Functions12,000")
    expect(page.locator("#functions")).to_contain_text("room for 4,884 of the 12,000 functions")
    expect(page.locator("#functions")).to_contain_text("None of the other 7,116 has a total above 0.0099%")
    expect(page.locator("#flame")).to_contain_text("None of the others has more than 0.0099%")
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


def test_the_page_of_a_stored_profile(page: Page) -> None:
    open_stored(page, CONTEXTS.rstrip())
    expect(page.locator("header")).to_contain_text("line-based, unnested contexts · input.txt")
    expect(page.locator("#warnings")).to_contain_text("no line end")
    expect(page.locator("#figures")).to_contain_text("Total1,000")
    expect(page.locator("#functions")).to_contain_text("a stored profile has no addresses")
    assert width(page, "Map::find(int)") == 65
