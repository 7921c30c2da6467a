"""Another program may be the `dsh` on PATH. Every command that we print must still run this one."""

import re
import subprocess

import pytest

BARE = re.compile(r"(?<![\w/.-])dsh [a-z]+")


@pytest.fixture
def clash(dsh):
    dsh.program("dsh", "echo the other program; exit 9")
    dsh.session("cc", "Explain `dsh resume` to me.", "Run: dsh resume --in codex")
    return dsh


@pytest.mark.parametrize(
    "arguments",
    [("status",), ("status", "--json"), ("list",), ("init",), ("show", "nothing"), ("browse", "--json"), ("hook", "x")],
    ids=" ".join,
)
def test_advice_names_our_other_command(clash, arguments):
    clash.program("dsh-resume", "")
    done = clash(*arguments)
    advice = [line for line in (done.out + done.err).splitlines() if not line.startswith(("Usage:", "Try "))]
    assert "dsh-resume " in "\n".join(advice)
    assert [line for line in advice if BARE.search(line) and "Explain" not in line] == []


def test_the_help_names_it_too(clash):
    clash.program("dsh-resume", "")
    shown = clash.process("remote", "--help").out
    assert ("  dsh-resume remote list" in shown, BARE.findall(shown)) == (True, [])


def test_without_that_command_the_printed_one_still_runs_us(clash):
    command = re.search(r"`(.*) capture`", clash("list").out)[1]
    assert subprocess.check_output(["sh", "-c", f"{command} --version"], text=True).startswith("dsh-resume")


def test_what_a_session_says_stays(clash):
    assert "Run: dsh resume --in codex" in clash("show").out
    assert "Explain `dsh resume` to me." in clash("sessions", "--json").out


def test_our_own_launcher_is_no_clash(dsh):
    dsh.program("dsh", "from dsh_resume.__main__ import main")
    dsh.program("dsh-resume", "")
    assert "`dsh capture`" in dsh("list").out
