"""The bars in a terminal, and the page in a browser."""

from datetime import timedelta

import pytest
from rich.cells import cell_len

from tests.ops.stats.build import worked

MARKUP = '</th><img src="x.png" onerror="document.title=1"><b>&amp;'


@pytest.fixture
def odd(dsh):
    """Three turns, an idle week, and a turn without usage. The names are long, wide, or look like markup."""
    session = worked(dsh, "one", "two", "three")
    session.edit(f"{'项目/' * 30}\x1b[2J{MARKUP}.py")
    session.finish(session.start(MARKUP), failed=True)
    session.now += timedelta(weeks=2)
    session.user("four")
    session.assistant("done", model=MARKUP, usage=None)
    session.capture()
    return dsh


@pytest.mark.parametrize("width", [90, 100])
def test_the_bars_fit_and_are_in_proportion(odd, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    out = odd("stats").out
    assert max(map(cell_len, out.splitlines())) == width
    assert "\x1b" not in out
    bars = [line.count("█") for line in out.splitlines() if line.startswith("  2026-")]
    assert bars == [width // 4, width // 4 // 3]
    monkeypatch.setenv("COLUMNS", "60")
    assert max(map(cell_len, odd("stats").out.splitlines())) <= 60


def test_the_page_shows_names_as_text_and_loads_nothing(odd, browser):
    assert odd("stats", "--html", "stats.html").out == f"Wrote {odd.project / 'stats.html'}\n"
    page, colours = odd.project / "stats.html", set()
    for dark in (False, True):
        browser.open(page, dark=dark, width=400)
        colours.update(browser.each("rect:not(.unknown)", "getComputedStyle(e).fill"))
    assert len(colours) == 2
    assert (browser.requests, browser.problems, browser.each("img, b, script")) == ([], [], [])
    assert sum(MARKUP in label for label in browser.each("tbody th")) == 3
    assert browser.js("document.documentElement.scrollWidth") == 400
    assert browser.each("dd") == ["1", "4", "5", "≥34.6k", "unpriced"]
    heights = browser.each("[aria-label='Turns each week'] rect", "e.getBBox().height")
    assert heights == pytest.approx([3 * heights[2], 0, heights[2]])
    tokens = [title.partition(": ")[2] for title in browser.each("[aria-label='Tokens each week'] title")]
    assert tokens == ["34.6k", "0", "unknown"]


def test_the_page_replaces_no_file_and_goes_with_json(odd):
    (odd.project / "taken").write_text("mine")
    assert "exists already" in odd("stats", "--html", "taken").refusal()
    assert "taken" in odd("stats", "--html", "taken/below.html").refusal()
    assert (odd.project / "taken").read_text() == "mine"
    assert odd.json("stats", "--html", "new.html") == odd.json("stats")
    assert (odd.project / "new.html").read_text().endswith("</html>\n")
