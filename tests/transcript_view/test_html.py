"""`export --format html`, as Chromium shows it."""

import pytest

from dsh_resume.transcript_view.html import MAX_PARSED_LENGTH, render_markdown
from tests.support.work import kinds
from tests.transcript_view.texts import MARKUP, image, put_everywhere

SHOWN = "e.checkVisibility()"


@pytest.fixture
def page(dsh, session, exported):
    session.user([{"type": "text", "text": "Fix __init__.py"}, image()])
    session.assistant(
        "It is **simple**: [docs](https://docs.invalid/a), [here](/src/a.py:3)\n```python\nimport os\n```"
    )
    edit = {"file_path": f"{dsh.project}/a.py", "old_string": "x = 1\nreturn x", "new_string": "x = 1\nreturn 2"}
    session.call("Edit", edit)
    session.call("Read", {"file_path": "a.py"}, "   1\tpass\n   2\t" + "x" * 400)
    session.turn("Build " + "w" * 400, output="line\n" * 200, answer="word\n\n" * 60)
    session.turn("Ship it", answer="word\n\n" * 60)
    return exported("html")[0]


def test_it_shows_prose_code_diffs_and_images(browser, page):
    browser.open(page)
    assert browser.each(".prompt")[0] == "Fix __init__.py"
    assert browser.each(".answer strong") == ["simple"]
    assert browser.each(".answer a", "e.href") == ["https://docs.invalid/a", ""]
    assert browser.each(".k") == ["import", "return", "return", "pass"]
    assert browser.each(".diff > *", "[e.localName, e.textContent]") == [
        ["div", " x = 1"],
        ["del", "-return x"],
        ["ins", "+return 2"],
    ]
    assert browser.each("img", "e.naturalWidth") == [1]
    assert browser.requests == browser.problems == []


def test_a_call_is_collapsed_until_it_is_clicked(browser, page):
    assert browser.open(page).each(".call summary > *")[:3] == ["Edit", "a.py", "+1 −1"]
    assert browser.each(".diff", SHOWN) == [False]
    browser.click(".call summary")
    assert browser.each(".diff", SHOWN) == [True]


@pytest.mark.parametrize("width", [360, 1200])
def test_it_fits_the_window_and_leads_to_a_turn(browser, page, width):
    browser.open(page, width=width).each("details", "e.open = true")
    assert browser.js("document.documentElement.scrollWidth") == width
    if narrow := width < 1000:
        browser.click(".jump")
    browser.click('nav a[href="#turn-3"]')
    assert abs(browser.each("#turn-3", "e.getBoundingClientRect().top")[0]) < 2
    assert browser.each("nav", SHOWN) == [not narrow]


def test_print_is_light_and_cuts_nothing_off(browser, page):
    browser.open(page, dark=True, media="print").each("details", "e.open = true")
    assert browser.each("body", "getComputedStyle(e).backgroundColor") == ["rgb(255, 255, 255)"]
    assert browser.each("nav", SHOWN) == [False]
    assert not any(browser.each("pre", "e.scrollHeight > e.clientHeight || e.scrollWidth > e.clientWidth"))


def test_a_sessions_text_stays_text(browser, session, exported):
    put_everywhere(session, text := "\n\n".join(MARKUP))
    file, result = exported("html")
    browser.open(file)
    assert browser.each("body :is(script, style, img, [onerror], a[href]:not([href^='#']))") == []
    assert browser.requests == browser.problems == []
    assert browser.each(".prompt") == [text, "The end"]
    assert browser.each(".input")[0] == browser.each(".output")[0] == browser.each(".output")[1] == text
    for kind in ("answer", "thinking", "compaction"):
        assert [markup for markup in MARKUP[:-1] if markup not in browser.each(f".{kind}")[0]] == []
    assert "image-invalid" in kinds(result)


@pytest.mark.parametrize(
    "text",
    ["> " * 30 + "kept", "| a |\n|---|\n| `b|kept` |", "[kept]: /unused", "*a* " * MAX_PARSED_LENGTH + "kept"],
    ids=["deep", "extra cell", "definition", "huge"],
)
def test_rendering_drops_no_words(text):
    assert "kept" in render_markdown(text)
