"""The browser's screens, worked through Textual's pilot."""

import json
import threading

import pytest

from dsh_resume.tui import list_screen
from tests.support.work import CcSession
from tests.tui.driving import browse
from tests.tui.shop import SESSION_ID, cart_session


def test_an_empty_home_says_so_and_no_key_breaks_it(dsh):
    *_, last = browse("down pagedown tab enter ctrl+r", ">words")
    assert "No sessions and no snapshots yet" in last
    assert not dsh.store.exists()


def test_the_list_has_every_agent_and_project_and_what_only_the_store_has(dsh):
    gone = dsh.session("pi", "Deleted long ago", "Yes.", started=1)
    short_id = dsh.json("capture", "--name", "milestone")["id"][:12]
    gone.path.unlink()
    dsh.session("codex", "Never captured", "Yes.", started=9, cwd=dsh.home / "elsewhere")

    start, second, snapshot, form = browse("down", "tab down", "ctrl+r")
    assert start.index("Never captured") < start.index("Deleted long ago")
    assert "not captured · ~/elsewhere" in start
    assert "only in the store · 1 snapshot" in second
    assert f"└ {short_id} milestone" in snapshot
    assert f"$ dsh restore {short_id} --adapter pi" in form


def test_typing_finds_titles_and_text_and_opens_the_match(dsh):
    cart_session(dsh)
    dsh.session("pi", "Something else", "Yes.")
    dsh("capture", "--all")
    dsh.session("codex", "Tidy checkout.py", "Yes.")

    _, found, _, opened, _, none = browse(">checkout.py", "down", "enter", "escape escape", ">zebra")
    assert "2 of 3 sessions" in found
    assert found.index("Tidy checkout.py") < found.index("Fix the rounding bug")
    assert "The text of 1 session is not searched" in found
    assert "$ dsh search checkout.py" in found
    assert "turn 2 of 4" in opened
    assert "▌  │ checkout.py:52" in opened
    assert "Nothing holds all these words" in none


def test_a_match_on_a_dead_branch_opens_and_restores_that_branch(dsh):
    session = CcSession(dsh)
    session.turn("Start")
    fork = session._last
    session.turn("Try the walrus way")
    session._last = fork
    session.turn("Try another way")
    short_id = dsh.json("capture")["id"][:12]

    *_, opened = browse(">walrus", "enter")
    assert "┃ Try the walrus way" in opened
    assert f"$ dsh restore {short_id} --adapter cc --branch 1" in opened


def test_calls_and_diffs_expand_and_reading_captures_nothing(dsh):
    cart_session(dsh)
    _, last, folded, edit, everything = browse("enter", "left left", "down " * 8 + "enter", "a", size=(120, 50))
    assert "┃ Write the changelog entry" in last
    assert "▸ Edit cart.py (+2 -1)" in folded
    assert "ROUND_HALF_UP" not in folded
    assert "+    return exact.quantize(CENT, ROUND_HALF_UP)" in edit
    assert "48 passed" not in edit
    assert "48 passed" in everything
    assert f"$ dsh switch cc --from cc --session {SESSION_ID} --turn 2" in everything
    assert not dsh.store.exists()


def test_the_form_shows_the_losses_of_the_agent_and_turn_and_writes_no_session(dsh):
    cart_session(dsh)
    before = dsh.files()
    _, own, codex, early, beyond = browse("ctrl+r", "right", "down 1", "1 enter")
    assert "$ dsh switch cc --from cc" in own
    assert "lost   1 thinking block" in codex
    assert "$ dsh switch codex --from cc" in codex
    assert "Nothing of the conversation is lost" in early
    assert "thinking" not in early
    assert "--turn 1" in early
    assert "there is no turn 11" in beyond
    assert dsh.files() == before


def test_a_project_that_is_gone_can_be_given_its_new_folder(dsh):
    dsh.session("pi", cwd=dsh.home / "gone")
    _, refused, _, moved = browse("ctrl+r", "down down", ">~/my project", size=(100, 24))
    assert "--cwd DIR" in refused
    assert "Nothing of the conversation is lost" in moved
    assert "project'" in moved.partition("$ dsh switch")[2].partition("--cwd")[2]


def test_session_text_is_never_markup_or_an_escape_code(dsh):
    text = "[b]x[/] [/no] \x1b[2J\x07\u202e"
    session = CcSession(dsh)
    session.user(text)
    session.call(text, {"given": "nothing"}, text)
    session.assistant(text)
    dsh("capture")

    screens = browse(">[/no]", "enter a", "r right", size=(120, 30))
    assert screens[2].count(r"[b]x[/] [/no] \x1b[2J\x07\u202e") >= 4
    for shown in screens:
        assert "[b]x[/] [/no]" in shown
        assert not set(shown) & set("\x1b\x07\u202e")


def test_a_session_that_vanishes_is_a_message(dsh):
    session = dsh.session("codex")
    *_, opened, back = browse(session.path.unlink, "enter", "left enter a escape")
    assert "no longer has this session" in opened
    assert "No sessions" in back


def test_with_a_ruined_store_the_agents_sessions_can_still_be_read(dsh):
    dsh.session("cc")
    dsh.store.mkdir()
    (dsh.store / "store.db").write_bytes(b"not a database" * 100)
    start, opened = browse("enter")
    assert "Cannot use the store" in start
    assert "It is fixed." in opened


def test_a_bug_in_a_job_is_a_message(dsh, monkeypatch):
    monkeypatch.setattr(list_screen, "list_entries", lambda _: json.loads("["))
    assert "failed unexpectedly: JSONDecodeError" in browse()[0]


def test_jobs_run_away_from_the_event_loop(dsh, monkeypatch):
    threads = []
    monkeypatch.setattr(list_screen, "list_entries", lambda _: threads.append(threading.current_thread()) or [])
    browse()
    assert [thread.daemon for thread in threads] == [True]


@pytest.mark.parametrize("size", [(20, 6), (60, 16)])
def test_a_small_terminal_breaks_no_screen(dsh, size):
    cart_session(dsh)
    assert "Continue" in browse("enter a end r", size=size)[-1]
