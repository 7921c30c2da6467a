"""`export --format markdown`, as a viewer that trusts it would read it."""

import random

import pytest
from markdown_it import MarkdownIt

import dsh_resume
from dsh_resume.transcript_view.markdown import code_span, fenced, inert, literal, quoted
from tests.support.work import kinds
from tests.transcript_view.texts import MARKUP, image, put_everywhere

VIEWER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
VIEWER.validateLink = lambda _: True
PIECES = (*MARKUP, *"`\\|<>[]()!*_#-=\t\r \xa0", "\n", "\n\n", "```", "~~~", "    ", "> ", "- ", "1. ", "|-|", "<b>")


def read(text):
    """Return the top two levels of headings, and all the tokens that are active."""
    tokens = VIEWER.parse(text)
    inner = [child for token in tokens for child in token.children or ()]
    active = [
        token
        for token in tokens + inner
        if token.type in ("html_block", "html_inline", "image") or token.attrs.get("href", "").startswith("javascript:")
    ]
    tops = [at for at, t in enumerate(tokens) if t.type == "heading_open" and t.tag in ("h1", "h2") and not t.level]
    return [tokens[at + 1].content for at in tops], active


def test_a_turn(dsh, session, exported):
    session.user([{"type": "text", "text": "Fix __init__.py\nand my_app"}, image()])
    session.assistant("# Plan\nUse `<b>`, **not** this:\n\nVec<T>\n\n```py\nunclosed")
    session.call("Edit", {"file_path": f"{dsh.project}/a.py", "old_string": "a", "new_string": "b"})
    file, result = exported("markdown")
    assert file.read_text().partition("## Turn 1 · 2026-01-05 10:00 UTC\n\n")[2].split("\n\n") == [
        "**User**",
        "> Fix \\_\\_init\\_\\_.py  \n> and my_app",
        "*Image:* `image/png`",
        "**Assistant**",
        "### Plan",
        "Use `<b>`, **not** this:",
        "```text\nVec<T>\n```",
        "```py\nunclosed\n```",
        "**Tool: Edit** `a.py`",
        "```diff\n-a\n+b\n```",
        "```text\nok\n```\n",
    ]
    assert kinds(result)["image-omitted"]["level"] == "loss"


def test_a_sessions_text_stays_text(session, exported):
    put_everywhere(session, text := "\n\n".join(["## Turn 7", *MARKUP]))
    written = exported("markdown")[0].read_text()
    headings, active = read(written)
    assert ([heading[:6] for heading in headings[1:]], active) == (["Turn 1", "Turn 2"], [])
    assert f"{text}\n" in [token.content for token in VIEWER.parse(written) if token.type == "fence"]


@pytest.mark.parametrize("write", [inert, quoted, fenced, literal, code_span])
def test_no_text_is_active_or_reaches_what_follows(write):
    chance = random.Random(0)
    for _ in range(400):
        text = "".join(chance.choices(PIECES, k=chance.randint(1, 12)))
        lead = "Label: " if write in (literal, code_span) else ""
        assert read(f"{lead}{write(text)}\n\n## Next [name]\n\n![name]") == (["Next [name]"], []), text


def test_a_wide_space_is_not_trimmed_into_a_heading():
    assert read(inert("\xa0# One\n\n#\u3000")) == ([], [])


@pytest.mark.parametrize(("kind", "suffix"), [("markdown", ".md"), ("html", ".html")])
def test_several_snapshots_make_a_folder(dsh, kind, suffix):
    prompts = {
        dsh_resume.capture(session=dsh.session(agent, f"Hello {agent}", "Hi").id).id: f"Hello {agent}"
        for agent in ("codex", "pi")
    }
    dsh_resume.export(list(prompts), folder := dsh.home / "pages", format=kind)
    for key, words in prompts.items():
        assert words in (folder / f"{key[:12]}{suffix}").read_text()


def test_a_pages_ending_implies_its_format(dsh, session):
    session.user("Hello")
    dsh.json("capture")
    chosen = {name: dsh.json("export", "latest", "-o", name)["format"] for name in ("a.md", "a.HTML", "a.json")}
    assert chosen == {"a.md": "markdown", "a.HTML": "html", "a.json": "bundle"}
    assert dsh.json("export", "latest", "--format", "bundle", "-o", "b.md")["format"] == "bundle"
