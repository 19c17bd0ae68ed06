"""The report works by pointer and by keyboard, at 800 pixels wide, in light and in dark."""

from typing import Literal

import pytest
from playwright.sync_api import Locator, Page, expect
from report_page import CONTEXTS, column, contexts, frame, name_in, open_report, open_stored, rows, width
from support import TESTDATA

FIND = "Map::find(int)"
MANY: dict[tuple[str, ...], int] = {("main", f"f{index}"): 1000 + index for index in range(600)}

# Gives the colour of an element's text, that of its outline, and the one behind them.
COLOURS = """node => {
  const parse = (colour) => colour.match(/[\\d.]+/g).map(Number);
  let behind = node;
  while (parse(getComputedStyle(behind).backgroundColor)[3] === 0) behind = behind.parentElement;
  const { color, outlineColor, opacity } = getComputedStyle(node);
  if (opacity !== "1") throw new Error("the contrast of a translucent element is not known");
  return { text: parse(color), outline: parse(outlineColor), fill: parse(getComputedStyle(behind).backgroundColor) };
}"""


def contrast(first: list[float], second: list[float]) -> float:
    """The ratio that WCAG defines."""

    def luminance(colour: list[float]) -> float:
        linear = [c / 255 / 12.92 if c <= 10 else ((c / 255 + 0.055) / 1.055) ** 2.4 for c in colour]
        return float(0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2])

    darker, lighter = sorted([luminance(first), luminance(second)])
    return (lighter + 0.05) / (darker + 0.05)


def is_cut(node: Locator) -> bool:
    return bool(node.evaluate("node => node.scrollWidth > node.clientWidth || node.scrollHeight > node.clientHeight"))


def press(page: Page, *keys: str) -> None:
    for key in keys:
        page.keyboard.press(key)


def test_a_function_can_be_selected_anywhere(page: Page) -> None:
    open_stored(page, CONTEXTS)
    page.locator("#functions tr", has_text=FIND).locator("td").nth(2).click()
    expect(page.locator(".whole-name")).to_have_text(FIND)
    expect(page.locator("#selection")).to_be_in_viewport(ratio=0.99)
    expect(page.locator(".frame.selected")).to_have_text([FIND])
    assert (rows(page, "#callers"), rows(page, "#callees")) == (
        [["main", "65.0%", "–"]],
        [["operator<(A, A)", "40.0%", "–"]],
    )

    name_in(page, "#callers", "main").click()
    expect(page.locator(".frame.selected")).to_have_text(["main"])
    expect(page.locator("tr[aria-current=true]")).to_contain_text("main")

    frame(page, "walk").first.click()
    assert rows(page, "#callers") == [["main", "25.0%", "–"], ["walk", "12.0%", "–"]]

    # A mark outside the view makes the graph zoom out.
    name_in(page, "#functions", FIND).click()
    expect(page.locator(".frame.selected")).to_have_text([FIND])


@pytest.mark.parametrize("window", [800, 1280])
def test_names_are_whole_and_distinct(page: Page, window: int) -> None:
    page.set_viewport_size({"width": window, "height": 700})
    long, longest = "wrapped" * 12, "x" * 900
    symbols = [long, longest, "_ZN1AC1Ev", "_ZN1AC2Ev", "_ZL4stepi.__uniq.12", "_ZN1B1fILb1ETnbLb1EEEvv"]
    open_stored(page, contexts({(symbol,): 90 - index for index, symbol in enumerate(symbols)}))
    expect(column(page, 1)).to_have_text(
        [long, longest, "A::A() [_ZN1AC1Ev]", "A::A() [_ZN1AC2Ev]", "step(int) [.__uniq.12]", "B::f<…>"]
    )
    names = page.locator("#functions .name span")
    assert not is_cut(names.first)
    names.first.locator("..").focus()
    press(page, "ArrowDown")
    assert not is_cut(names.nth(1))
    press(page, "Enter")
    expect(page.locator(".whole-name")).to_have_text(longest)
    assert not is_cut(page.locator(".whole-name"))
    assert page.evaluate("document.documentElement.scrollWidth") <= window


def test_the_graph_by_keyboard(page: Page) -> None:
    open_stored(page, CONTEXTS)
    press(page, "Tab", "Tab", "ArrowDown", "ArrowDown", "ArrowRight")
    expect(frame(page, "walk").first).to_be_focused()
    press(page, "ArrowLeft", "Enter")
    expect(frame(page, FIND)).to_be_focused()
    expect(page.locator(".whole-name")).to_have_text(FIND)
    press(page, "ArrowDown", "Enter")
    assert width(page, "operator<(A, A)") == 100
    press(page, "Escape")
    assert width(page, "operator<(A, A)") == 62
    press(page, "Escape")
    assert width(page, "operator<(A, A)") == 40
    expect(frame(page, "operator<(A, A)")).to_be_focused()


def test_the_table_and_the_callers_by_keyboard(page: Page) -> None:
    open_stored(page, contexts(MANY))
    # The search, the graph, four headings, and then the rows.
    press(page, *["Tab"] * 7, "ArrowDown", "PageDown", "Enter")
    row = name_in(page, "#functions", "f588")
    expect(row).to_be_focused()
    row_box, panel_box = row.bounding_box(), page.locator("#selection").bounding_box()
    assert row_box and panel_box and row_box["y"] + row_box["height"] <= panel_box["y"]

    # "Show more", the two buttons of the panel, and then the callers.
    press(page, *["Tab"] * 4, "Enter")
    expect(page.locator(".whole-name")).to_have_text("main")
    press(page, "Escape")
    expect(page.locator("#selection")).to_be_hidden()
    expect(row).to_be_focused()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_marks_and_focus_are_legible(page: Page, scheme: Literal["light", "dark"]) -> None:
    page.emulate_media(color_scheme=scheme)
    open_stored(page, CONTEXTS + "[main:1 @ _ZN3Map4findEi:2 @ thin]:1:1\n 1: 1\n")
    page.get_by_role("searchbox").focus()
    press(page, "Tab", "ArrowDown", "ArrowDown", "Enter", "ArrowDown")

    def check_text() -> None:
        for node in page.locator(".frame, .name, th, .number, .note:visible, small, dt").all():
            colours = node.evaluate(COLOURS)
            assert contrast(colours["text"], colours["fill"]) >= 4.5, node.text_content()

    check_text()
    focused = page.locator(".frame:focus-visible").evaluate(COLOURS)
    assert contrast(focused["outline"], focused["fill"]) >= 3
    assert contrast(page.locator(".frame.selected").evaluate(COLOURS)["fill"], focused["fill"]) >= 3

    press(page, "Escape")
    page.get_by_role("searchbox").fill("thin")
    check_text()
    mark = page.locator(".frame.match")
    box = mark.bounding_box()
    assert box and box["width"] >= 4
    for neighbour in (frame(page, "main"), page.locator("#flame")):
        assert contrast(mark.evaluate(COLOURS)["fill"], neighbour.evaluate(COLOURS)["fill"]) >= 3


def test_sorting_shows_the_top_of_the_new_order(page: Page) -> None:
    open_stored(page, contexts(MANY))
    column(page, 1).last.scroll_into_view_if_needed()
    page.locator("thead").get_by_role("button", name="Total").click()
    assert page.locator("#functions .scroll").evaluate("node => node.scrollTop") == 0
    expect(column(page, 1).first).to_have_text("main")


def test_a_search_outlives_a_change_of_tabs_and_ignores_a_trailing_space(page: Page) -> None:
    folder = TESTDATA / "shared-library"
    binaries = [f"--binary={folder / name}" for name in ("libkernels.so", "machine")]
    open_report(page, *binaries, f"--perf={folder / 'perf.script'}")
    page.get_by_role("searchbox").fill("main ")
    expect(page.locator("#functions")).to_contain_text("No function matches", use_inner_text=True)
    tab = page.locator("nav").get_by_role("button", name="machine")
    tab.press("Enter")
    expect(tab).to_be_focused()
    expect(page.get_by_role("searchbox")).to_have_value("main ")
    expect(column(page, 1)).to_have_text(["main"])
