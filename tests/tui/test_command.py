"""`dsh browse` as a process: without a terminal, and on one."""

import os
import select
import shlex
import subprocess
from contextlib import suppress

from tests.convert.test_round_trip import go_on
from tests.ops.test_resume import LIMIT
from tests.support.dsh import COMMAND
from tests.support.windows import pty
from tests.support.work import branch, words
from tests.tui.shop import cart_session


def converse(*exchanges, arguments=("browse",)):
    """Wait for each text, and then type its keys. Return the exit code and what follows the full screen."""
    ours, theirs = pty.openpty()
    environment = {**os.environ, "COLUMNS": "120", "LINES": "30"}
    with subprocess.Popen(
        [*COMMAND, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        shown = b""
        try:
            for text, keys in exchanges:
                while text.encode() not in shown:
                    assert select.select([ours], [], [], 60)[0], (text, shown[-2000:])
                    shown += os.read(ours, 65536)
                shown = b""
                os.write(ours, keys.encode())
            with suppress(OSError):  # Linux reports the end of a terminal as an error.
                while select.select([ours], [], [], 60)[0] and (chunk := os.read(ours, 65536)):
                    shown += chunk
            process.wait(10)
        finally:
            process.kill()
            os.close(ours)
    return process.returncode, shown.decode(errors="replace").rpartition("\x1b[?1049l")[2]


def test_without_a_terminal_it_names_the_commands_for_scripts(dsh):
    assert "dsh status --all" in dsh.process("browse").refusal()
    assert "dsh list --json" in dsh("browse", "--json").refusal(code=2)


def test_a_turn_continues_in_another_agent_as_the_shown_command_would_have_it(dsh):
    cart_session(dsh)
    dsh.program("codex", 'echo "started $* in $PWD"')
    code, after = converse(
        ("rounding", "\x0f"),
        ("turn 4 of 4", "\x1b[D\x1b[D"),
        ("round once", "r"),
        ("Claude Code is not on PATH", "\x1b[C"),
        ("written as the shell", "\r"),
    )
    (written,) = dsh.json("sessions", "--adapter", "codex")
    assert code == 0
    assert f"started resume {written['session_id']} in {dsh.project}" in after

    *command, launch = shlex.split(after.partition("$ dsh ")[2].partition("\x1b")[0])
    assert launch == "--launch"
    for restored in (written, dsh.json(*command)):
        history = words(branch(dsh, restored).history())
        assert "keep the receipts" in history
        assert "three items" not in history


def test_dsh_alone_opens_the_browser_and_enter_resumes_with_the_agents_exit_code(dsh):
    session = cart_session(dsh)
    dsh.program("claude", 'echo "started $*"; exit 7')
    before = dsh.files()
    code, after = converse(("under Fixed", "\r"), arguments=())
    assert (code, f"started --resume {session.id}" in after) == (7, True)
    assert (dsh.files(), dsh.store.exists()) == (before, False)


def test_dsh_alone_prints_the_help_without_a_full_screen_or_inside_an_agent(dsh, monkeypatch):
    assert "Usage: dsh" in dsh.process().err
    for name, value in (("TERM", "dumb"), ("CODEX_THREAD_ID", "any")):
        with monkeypatch.context() as changed:
            changed.setenv(name, value)
            assert "Usage: dsh" in dsh.terminal().out
    dsh.configure("storage: [")
    assert "Usage: dsh" in dsh.terminal().out


def test_enter_asks_which_head_and_offers_another_agent_at_a_usage_limit(dsh):
    session = cart_session(dsh)
    go_on(dsh, dsh.json("resume", "--in", "codex"), "Round it")
    session.turn("Floor it")
    session.record("assistant", message=LIMIT, isApiErrorMessage=True)
    dsh.program("pi", "echo PI STARTED")
    code, after = converse(("2 heads", "\r"), ("Which one?", "2\n"), ("Continue in pi", "1\n"))
    assert (code, "PI STARTED" in after) == (0, True)
    assert "Floor it" in words(branch(dsh, dsh.json("sessions", "--adapter", "pi")[0]).history())


def test_quitting_writes_nothing(dsh):
    dsh.session("pi")
    before = dsh.files()
    assert converse(("parser", "\x03"))[0] == 0
    assert dsh.files() == before
