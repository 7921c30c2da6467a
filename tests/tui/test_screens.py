"""The browser's screens, worked through Textual's pilot."""

import asyncio
import json
import re
import threading

import pytest

from dsh_resume.ops.conversations import Conversations
from dsh_resume.tui import list_screen
from dsh_resume.tui.app import Browser
from tests.convert.test_round_trip import go_on
from tests.support.windows import IS_WINDOWS, slashed
from tests.support.work import CcSession
from tests.tui.driving import browse, screen, settle
from tests.tui.shop import SESSION_ID, cart_session


def test_an_empty_home_says_so_and_no_key_breaks_it(dsh):
    *_, last = browse("down pagedown tab enter ctrl+o ctrl+r", ">words")
    assert "No conversations yet" in last
    assert not dsh.store.exists()


def test_the_list_has_every_agent_and_project_and_what_only_the_store_has(dsh):
    gone = dsh.session("pi", "Deleted long ago", "Yes.", started=1)
    short_id = dsh.json("capture", "--name", "milestone")["id"][:12]
    gone.path.unlink()
    dsh.session("codex", "Never captured", "Yes.", started=9, cwd=dsh.home / "elsewhere")

    start, second, snapshot, form = browse("down", "up tab down down", "ctrl+r")
    assert start.index("Deleted long ago") < start.index("Never captured")
    assert "in the store · 1 snapshot" in start
    assert "not captured · ~/elsewhere" in slashed(second)
    assert f"$ dsh resume {short_id}" in snapshot
    assert f"└ {short_id} milestone" in snapshot
    assert f"$ dsh restore {short_id} --adapter pi" in form


def test_a_conversation_is_one_row_with_a_preview_of_its_head_and_its_sessions_below(dsh):
    session = cart_session(dsh)
    moved = dsh.json("resume", "--in", "pi")
    go_on(dsh, moved, "Release it")
    (conversation,) = dsh.json("status")["conversations"]

    start, head, older, snapshots, closed = browse("tab down", "down", "tab down", "tab up up tab")
    assert start.count("Fix the rounding bug") == 1
    assert "Turn 5 ┃ Release it\n Did: Release it" in start
    assert f"$ dsh resume {conversation['id'][:12]}" in start
    assert re.search(rf"session {moved['session_id'][:13]} +head +pi +5 .*\n.*session {session.id[:13]} +cc +4", head)
    assert "It is under Fixed." in older
    assert ["Enter continues the newest state" in shown for shown in (start, head, older)] == [False, False, True]
    assert f"└ {moved['snapshot'][:12]}" in snapshots
    assert closed == start


def test_of_several_heads_none_is_read_or_restored_unasked(dsh):
    session = cart_session(dsh)
    go_on(dsh, dsh.json("resume", "--in", "pi"), "Round it")
    session.turn("Floor it")
    for key in ("ctrl+o", "ctrl+r"):
        start, listed = browse(key)
        assert "2 heads" in start
        assert len(re.findall(r"session \S+ +head", listed)) == 2


def test_sessions_can_be_resumed_before_any_is_read_and_the_cursor_stays_with_its_own(dsh, monkeypatch):
    cart_session(dsh)
    go_on(dsh, dsh.json("resume", "--in", "pi"), "Release it")
    dsh.session("codex", "Newest", "Yes.", started=10**7)
    dsh.session("codex", "Elsewhere", "Yes.", cwd="/elsewhere")
    may_read, of_project = threading.Event(), Conversations.of_project
    monkeypatch.setattr(Conversations, "of_project", lambda self: may_read.wait(60) and of_project(self))

    async def drive():
        async with Browser().run_test() as pilot, asyncio.timeout(60):
            while "Newest" not in screen(pilot):
                await pilot.pause()
            await pilot.press("down")
            rough = screen(pilot)
            may_read.set()
            await settle(pilot)
            return rough, screen(pilot)

    rough, final = asyncio.run(drive())
    assert (rough.count("Fix the rounding"), "Elsewhere" in rough, "reading…" in rough) == (2, False, True)
    assert (final.count("Fix the rounding"), "Elsewhere" in final, "reading…" in final) == (1, True, False)
    assert "▌▸ Fix the rounding" in final
    resumed = [dsh.json("resume", re.search(r"dsh resume (\w+)", shown)[1]) for shown in (rough, final)]
    assert resumed[0] == resumed[1]


def test_typing_finds_titles_and_text_and_opens_the_match(dsh):
    cart_session(dsh)
    dsh.session("pi", "Something else", "Yes.")
    dsh("capture", "--all")
    dsh.session("codex", "Tidy checkout.py", "Yes.")

    _, found, previewed, opened, _, none = browse(">checkout.py", "down", "ctrl+o", "escape escape", ">zebra")
    assert "2 of 3 conversations" in found
    assert found.index("Tidy checkout.py") < found.index("Fix the rounding bug")
    assert "Turn 2, 4 calls ┃ Fix it, and keep the receipts" in previewed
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
    *_, opened = browse(">walrsu", "ctrl+o")
    assert "┃ Try the walrus way" in opened
    assert re.search(r"\$ dsh switch cc --from cc --session \S+\s+--branch 1", opened)

    short_id = dsh.json("capture")["id"][:12]
    session.path.unlink()
    *_, opened = browse(">walrus", "ctrl+o")
    assert "┃ Try the walrus way" in opened
    assert f"$ dsh restore {short_id} --adapter cc --branch 1" in opened


def test_calls_and_diffs_expand_and_reading_captures_nothing(dsh):
    cart_session(dsh)
    _, last, folded, edit, everything = browse("ctrl+o", "left left", "down " * 8 + "enter", "a", size=(120, 50))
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
    dsh.program("codex", "true")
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


def test_the_picked_agent_is_on_the_screen_however_many_there_are(dsh):
    cart_session(dsh)
    _, first, last = browse("ctrl+r", "left", size=(80, 24))
    assert ("Synapse" in first, "Claude Code" in first) == (False, True)
    assert "Synapse" in next(line for line in last.splitlines() if " In " in line)


def test_a_project_that_is_gone_can_be_given_its_new_folder(dsh):
    dsh.session("pi", cwd=dsh.home / "gone")
    _, refused, _, moved = browse("ctrl+r", "down down", ">~/my project", size=(100, 24))
    assert "--cwd DIR" in refused
    assert "Nothing of the conversation is lost" in moved
    assert ('project"' if IS_WINDOWS else "project'") in moved.partition("$ dsh switch")[2].partition("--cwd")[2]


def test_session_text_is_never_markup_or_an_escape_code(dsh):
    text = "[b]x[/] [/no] \x1b[2J\x07\u202e"
    session = CcSession(dsh)
    session.user(text)
    session.call(text, {"given": "nothing"}, text)
    session.assistant(text)
    dsh("capture")

    screens = browse(">[/no]", "ctrl+o a", "r right", size=(120, 30))
    assert screens[2].count(r"[b]x[/] [/no] \x1b[2J\x07\u202e") >= 4
    for shown in screens:
        assert "[b]x[/] [/no]" in shown
        assert not set(shown) & set("\x1b\x07\u202e")


def test_a_session_that_vanishes_is_a_message(dsh):
    session = dsh.session("codex")
    *_, opened, back = browse(session.path.unlink, "ctrl+o", "left enter a escape")
    assert "no longer has this session" in opened
    assert "No conversations" in back


def test_with_a_ruined_store_the_agents_sessions_can_still_be_read(dsh):
    dsh.session("cc")
    dsh.store.mkdir()
    (dsh.store / "store.db").write_bytes(b"not a database" * 100)
    start, opened = browse("ctrl+o")
    assert "--repair" in start
    assert "It is fixed." in opened


def test_a_bug_in_a_job_is_a_message(dsh, monkeypatch):
    monkeypatch.setattr(list_screen, "list_in_stages", lambda _: json.loads("["))
    assert "failed unexpectedly: JSONDecodeError" in browse()[0]


def test_jobs_run_away_from_the_event_loop(dsh, monkeypatch):
    threads = []
    monkeypatch.setattr(list_screen, "list_in_stages", lambda _: threads.append(threading.current_thread()) or [])
    browse()
    assert [thread.daemon for thread in threads] == [True]


@pytest.mark.parametrize("size", [(20, 6), (60, 16)])
def test_a_small_terminal_breaks_no_screen(dsh, size):
    cart_session(dsh)
    assert "Continue" in browse("ctrl+o a end r", size=size)[-1]
