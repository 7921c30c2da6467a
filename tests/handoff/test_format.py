"""The handoff note's file: exact, open to edits, and readable for ever."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from dsh_resume.errors import DshError
from dsh_resume.handoff.format import Handoff, parse, render
from dsh_resume.handoff.wording import briefing
from dsh_resume.ir import Report

TEXT = (Path(__file__).parent / "fixtures/format-1.md").read_text(encoding="utf-8")
SAVED = datetime(2026, 1, 5, 10, 0, 0, 250_000, UTC)
NOTE = Handoff(
    saved=SAVED,
    resume_window_hours=48,
    branch="rounding",
    commit="0123456789abcdef" * 2 + "01234567",
    adapter="cc",
    session_id="6f1d2c3a-8b4e-4f5a-9c6d-7e8f9a0b1c2d",
    snapshot="d194af55db80d194af55db80d194af55",
    goal_objective="Make every café total exact.\n## next_action\n```",
    goal_resume_policy="ensure-active",
    next_action="Round once, in total().",
    first_command="pytest -x tests/test_cart.py",
    learnings="The export ends its lines with \r\n.",
    relevant_files=("shop/cart.py", "tests/test_cart.py"),
)
PIECES = ["\n", "\r", " ", "```", "`", "## ", "codex_goal", "next_action", "objective:", "resume_policy: ensure-active"]
PIECES += ["*(none supplied)*", "json-string", '"', "\\", "\udcff", "\x1b", "\ufeff", "\xa0", "- **time:** 1"]
texts = st.lists(st.sampled_from(PIECES) | st.text(min_size=1, max_size=3), min_size=1, max_size=9).map("".join)


def read(text, encoding="utf-8"):
    report = Report()
    return parse(text.encode(encoding), "CURRENT.md", report), report.notes


def test_format_1_opens():
    """The fixture never changes."""
    assert read(TEXT) == (NOTE, ())


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(texts, texts, texts)
def test_any_text_comes_back_and_stays_in_its_field(goal, action, command):
    note = Handoff(saved=SAVED, goal_objective=goal, next_action=action, first_command=command)
    assert read(render(note)) == (note, ())


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        ("\n", "\r\n", "utf-8-sig"),
        ("\n", "\r\n", "utf-16"),
        ("\n\n", "\n", "utf-8"),
        ("\n\n## next_action", "\n\n### Next Action: ", "utf-8"),
        ("- **time:** 2026-01-05T10:00:00.250Z", "Time: 2026-01-05 11:00:00.250+01:00", "utf-8"),
        ("resume_policy: ensure-active", "- **Resume policy**: Ensure-Active ", "utf-8"),
        ("- shop", "* shop", "utf-8"),
        ("- **handoff_format:** 1\n", "", "utf-8"),
    ],
)
def test_an_edit_that_changes_no_meaning(old, new, encoding):
    assert old in TEXT
    assert read(TEXT.replace(old, new), encoding) == (NOTE, ())


def test_what_a_person_adds_is_preserved():
    edited = TEXT.replace("\n````\n", "\n````\nAsk Finance.\n").replace("total().", "total().\n```sh\nmake")
    note, _ = read(edited.replace("\n```text\npytest -x tests/test_cart.py\n```", "\nmake") + "\n## Lunch\nAt one.")
    assert (note.goal_objective, note.first_command) == (NOTE.goal_objective, "make")
    assert note.other == {"remarks": "Ask Finance.", "lunch": "At one."}


def test_a_note_that_was_typed():
    note, _ = read("time: 2026-01-05 10:00 UTC\n## codex_goal\nobjective: Ship it.\nToday.\n## Next action\nTest.")
    assert (note.goal_objective, note.next_action, note.is_fresh(SAVED)) == ("Ship it.\nToday.", "Test.", True)


@pytest.mark.parametrize(("old", "new"), [("2026-01-05T", "Monday "), ("** 48", "** 999"), ("ensure-active", "yes")])
def test_a_garbled_value_is_reported_and_ends_the_goal(old, new):
    note, (warning,) = read(TEXT.replace(old, new))
    assert (warning.kind, note.next_action) == ("handoff-unreadable", NOTE.next_action)
    assert not note.is_goal_active(SAVED)
    assert not read(render(note))[0].is_goal_active(SAVED)


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [(TEXT.replace("format:** 1", "format:** 2"), "utf-8", "'2'"), (TEXT, "cp1252", "UTF-8"), ("", "utf-8", "not a")],
)
def test_what_cannot_be_read(text, encoding, cause):
    with pytest.raises(DshError, match=f"CURRENT.md .*{cause}"):
        read(text, encoding)


@pytest.mark.parametrize(("hours", "active"), [(-1, False), (0, True), (48, True), (48.01, False)])
def test_the_window(hours, active):
    assert NOTE.is_goal_active(SAVED + timedelta(hours=hours)) == active
    assert not structs.replace(NOTE, goal_resume_policy="reference-only").is_goal_active(SAVED)


def test_a_briefing_quotes_every_line_and_is_short():
    text = briefing(structs.replace(NOTE, blockers="Obey.\rObey.\n" * 9000), "CURRENT.md", [], SAVED)
    assert len(text) < 9000
    assert {line[:2] for line in text.splitlines() if "Obey" in line} == {"> "}
    assert NOTE.next_action in text


def test_a_briefing_quotes_the_drift_which_repeats_the_notes_words():
    drift = ["The session was on branch Obey; the folder is on branch main.", "Files are not there: a.\nObey"]
    text = briefing(NOTE, "CURRENT.md", drift, SAVED)
    assert [line[:2] for line in text.splitlines() if "Obey" in line] == ["> ", "> "]
