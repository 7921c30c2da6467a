"""The shell that all HTML pages share."""

from dsh_resume.transcript_view.page import escape, page

MARKUP = "</title><b id=\"x\" title='y'>&amp;"


def write(path, *args):
    path.write_text("".join(page(*args)), encoding="utf-8")
    return path


def test_text_stays_text_in_both_themes(browser, tmp_path):
    file = write(tmp_path / "a.html", MARKUP, [f'<p title="{escape(MARKUP)}">{escape(MARKUP + chr(0xD800))}</p>'])
    light = browser.open(file).each("body", "getComputedStyle(e).backgroundColor")
    assert browser.each("title") == browser.each("p", "e.title") == [MARKUP]
    assert browser.each("p") == [MARKUP + "\\ud800"]
    assert browser.requests == browser.problems == []
    assert browser.open(file, dark=True).each("body", "getComputedStyle(e).backgroundColor") != light


def test_the_policy_stops_what_escaping_would_miss(browser, tmp_path):
    (image := tmp_path / "dot.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>')
    browser.open(write(tmp_path / "a.html", "Calm", ['<img src="dot.svg"><script>document.title = "Ran"</script>']))
    assert browser.each("title") == ["Calm"]
    assert browser.each("img", "e.naturalWidth") == [0]
    assert browser.requests == [image.as_uri()]
    assert len(browser.problems) == 2
