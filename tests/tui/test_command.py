"""`dsh browse` as a process: without a terminal, and on one."""

import os
import pty
import select
import shlex
import subprocess
from contextlib import suppress

from tests.support.dsh import COMMAND
from tests.support.work import branch, words
from tests.tui.shop import cart_session


def converse(*exchanges):
    """Wait for each text, and then type its keys. Return the exit code and what follows the full screen."""
    ours, theirs = pty.openpty()
    environment = {**os.environ, "COLUMNS": "120", "LINES": "30"}
    with subprocess.Popen([*COMMAND, "browse"], stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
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
    assert "dsh sessions --all" in dsh.process("browse").refusal()
    assert "dsh list --json" in dsh("browse", "--json").refusal(code=2)


def test_a_turn_continues_in_another_agent_as_the_shown_command_would_have_it(dsh):
    cart_session(dsh)
    dsh.program("codex", 'echo "started $* in $PWD"')
    code, after = converse(
        ("rounding", "\r"),
        ("under Fixed", "\x1b[D\x1b[D"),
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


def test_quitting_writes_nothing(dsh):
    dsh.session("pi")
    before = dsh.files()
    assert converse(("parser", "\x03"))[0] == 0
    assert dsh.files() == before
