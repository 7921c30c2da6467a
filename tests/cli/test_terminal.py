"""What a person sees: questions, tables, colour, progress and completion."""

import json
import os
import sys
import threading

import pytest
from rich.cells import cell_len

from dsh_resume.cli.console import ProgressBar
from tests.support.sessions import AGENTS
from tests.support.windows import IS_WINDOWS

HOSTILE = "a\x1b]0;title\x07b\x1b[2Jc\x9b31md\u202ee\rf"


@pytest.fixture
def ambiguous(dsh):
    """Return the session that was active last, and another that was started last."""
    return dsh.session("cc", "古い" * 60, "1", active=30), dsh.session("pi", started=10)


def test_an_ambiguous_latest_session_is_listed_off_a_terminal(dsh, ambiguous):
    message = dsh("capture").refusal()
    assert all(session.id in message for session in ambiguous)
    assert max(map(cell_len, message.splitlines())) <= 80
    error = dsh.json("switch", "codex", code=1)["error"]
    assert [candidate["id"] for candidate in error["candidates"]] == [session.id for session in ambiguous]
    assert dsh.json("list") == []


def test_an_ambiguity_is_a_question_on_a_terminal_but_never_with_json(dsh, ambiguous):
    assert dsh.terminal("capture", "--json").code == 1
    assert dsh.terminal("capture", keys="\x04").code == 1
    assert dsh.json("list") == []
    assert "Which one?" in dsh.terminal("capture", keys="7\n2\n").out
    assert [row["session_id"] for row in dsh.json("list")] == [ambiguous[1].id]


def test_a_prefix_or_a_name_that_matches_several(dsh):
    for number in range(12):
        dsh.session("cc", session_id=f"same-{number:02}")
    assert "and 2 more" in dsh("capture", "--session", "same").refusal()
    ids = [dsh.json("capture", "--session", f"same-0{number}", "--name", "twin")["id"] for number in (1, 2)]
    message = dsh("restore", "twin").refusal()
    assert all(snapshot_id in message for snapshot_id in ids)
    assert "2 sessions match" in dsh("list", "--session", "same").refusal()
    assert "Restored snapshot" in dsh.terminal("restore", "twin", keys="1\n").out


@pytest.mark.parametrize("agent", AGENTS)
def test_escape_sequences_never_get_through(dsh, agent):
    if agent == "pi" and IS_WINDOWS:
        pytest.skip("Windows has no file with a control character in its name")
    dsh.session(agent, HOSTILE, HOSTILE, cwd=dsh.home / "odd\x1b[2J", session_id="id\x1b[2J" if agent == "pi" else None)
    [captured] = dsh.json("capture", "--all")
    key = captured["id"]
    lines = [
        "sessions --all",
        "list",
        f"show {key}",
        f"inspect {key} --transcript",
        f"restore {key}",
        f"restore {key} --cwd .",
    ]
    for line in (*lines, *(f"{line} --json" for line in lines)):
        result = dsh(*line.split())
        assert result.out + result.err
        assert not set(result.out + result.err) & set("\x1b\x07\x9b\u202e\r"), line
    assert "c\\x9b31md" in dsh("inspect", key, "--transcript").out
    assert json.dumps(HOSTILE) in json.dumps(dsh.json("inspect", key, "--transcript"))


@pytest.mark.parametrize("line", ["sessions", "sessions --all", "list", "adapters", "capture --adapter cc", "-h"])
def test_output_fits_80_columns(dsh, line):
    dsh.session("cc", "修复解析器的错误🙂" * 12, "好")
    dsh.session("pi", "word " * 40, "ok", cwd="/项目" + "名" * 30)
    dsh.json("capture", "--all")
    assert 40 < max(map(cell_len, dsh(*line.split()).out.splitlines())) <= 80


def test_columns_line_up_after_wide_text(dsh):
    for folder in ("/项目", "/plain", "/项目" + "名" * 30):
        dsh.session("cc", "TITLE", "ok", cwd=folder)
    rows = dsh("sessions", "--all").out.splitlines()
    assert len(rows) == 4
    assert len({cell_len(row.partition("TITLE")[0]) for row in rows}) == 1


def test_colour_is_for_terminals_without_no_color(dsh, monkeypatch):
    dsh.session("cc")
    assert "\x1b[2mSESSION" in dsh.terminal("sessions").out
    assert "\x1b" not in dsh.process("sessions").out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\nSESSION" in "\n" + dsh.terminal("sessions").out.rpartition("\x1b[2K")[2]  # After any progress bar.


def test_warnings_come_before_the_command_to_paste(dsh):
    dsh.session("cc")
    dsh.configure("adapters: {unheard-of: {}}")
    shown = dsh.terminal("switch", "pi").out
    assert shown.count("Warning") == 1
    assert "&& pi" in shown.splitlines()[-1]


def test_progress_appears_during_one_long_step(dsh, monkeypatch):
    drawn = threading.Event()

    class Terminal:
        encoding = "utf-8"

        def isatty(self):
            return True

        def write(self, text):
            if "Saving" in text:
                drawn.set()

        def flush(self):
            pass

    monkeypatch.setattr(sys, "stderr", Terminal())
    bar = ProgressBar()
    bar.update("Saving", 0, 0)
    shown = drawn.wait(30)
    bar.end()
    assert shown


def completions(dsh, prefix):
    asked = {"_DSH_COMPLETE": "zsh_complete", "COMP_WORDS": f"dsh show {prefix}", "COMP_CWORD": "2"}
    lines = dsh.process(env=os.environ | asked).out.splitlines()
    return dict(zip(lines[1::3], lines[2::3], strict=True))


def test_completion_offers_each_conversation_once_and_reads_no_session(dsh):
    dsh.session("cc", HOSTILE, "Yes.", started=9)
    dsh.json("resume", "--in", "pi")
    dsh.session("codex", "Never captured", "Yes.", started=5)
    dsh.session("codex", "Elsewhere", "Yes.", cwd="/elsewhere")
    moved, plain, far = (row["id"][:12] for row in dsh.json("status", "--all")["conversations"])
    for path in dsh.files():
        path.unlink()
    offered = completions(dsh, "")
    assert offered.keys() == {"latest", moved, plain, dsh.json("list")[0]["id"][:12]}
    assert offered[plain] == "Never captured"
    assert offered[moved].isprintable()
    assert completions(dsh, far[:6]) == {far: "Elsewhere"}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("cap", "capture"), ("switch co", "codex"), ("restore be", "before"), ("list --li", "--limit")],
)
def test_completion_in_bash(dsh, typed, offered):
    dsh.session("cc")
    dsh.json("capture", "--name", "before")
    dsh.program("dsh", f'exec "{sys.executable}" -m dsh_resume "$@"')
    dsh.program("env", 'exec /usr/bin/env "$@"')
    script = (
        f'eval "$(dsh completion bash)"; COMP_WORDS=(dsh {typed}); COMP_CWORD={len(typed.split())}; '
        'set -- $(complete -p dsh); "${@: -2:1}" dsh; printf "%s\\n" "${COMPREPLY[@]}"'
    )
    assert offered in dsh.process(prefix=["bash", "-c", script]).out.split()
