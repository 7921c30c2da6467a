"""Has PowerShell 7, on Linux, read the lines that are printed on Windows. It needs `pwsh` on PATH."""

import json
import shutil
import subprocess
import sys

import pytest

from dsh_resume.system import windows_shell

PWSH = shutil.which("pwsh")
pytestmark = [
    pytest.mark.thorough,
    pytest.mark.skipif(not PWSH, reason="needs pwsh"),
    pytest.mark.posix("test_windows.py uses the real shells there"),
]


@pytest.fixture
def paste(dsh):
    """Returns the folder, the variable `X` and the arguments of the program that a line starts."""
    record = "import json, os, sys; print(json.dumps([os.getcwd(), os.environ.get('X'), *sys.argv[1:]]))"
    for name in ("cmd", "claude", "my python"):
        dsh.program(name, f'exec "{sys.executable}" -c "{record}" "$@"')
    dsh.program("powershell", f'exec "{PWSH}" "$@"')
    env = {"PATH": f"{dsh.bin}:/usr/bin:/bin", "HOME": str(dsh.home), "POWERSHELL_TELEMETRY_OPTOUT": "1"}
    env |= {"POWERSHELL_UPDATECHECK": "Off", "LANG": "C.UTF-8"}
    return lambda line: json.loads(subprocess.check_output([PWSH, "-NoProfile", "-Command", line], env=env))


def test_a_line_for_cmd_reaches_it_whole(paste):
    line = windows_shell.line(["claude", "--resume", "1"], r"C:\R&D (it's) [é]", {"X": "a b"})
    assert paste(line)[2:] == ["/c", r"cd /d C:\R^&D ^(it's^) [é] && set X=a b&& claude --resume 1"]


def test_any_other_text_arrives_as_it_is(dsh, paste):
    folder = dsh.home / "$HOME `n %OS% [a] it's ’ “!”"
    folder.mkdir()
    line = windows_shell.line(["claude", "a; $b\nc"], str(folder), {"X": "$y"})
    assert not set(line.partition('"')[2][:-1]) & set('"%!\n')  # So cmd, too, leaves it alone.
    assert paste(line) == [str(folder), "$y", "a; $b\nc"]


def test_a_hook_runs_although_its_program_has_a_space(dsh, paste):
    assert paste(windows_shell.hook_line([str(dsh.bin / "my python"), "-EP", r"A=C:\a b", "B="]))[2:] == [
        "-EP",
        "A=C:/a b",
        "B=",
    ]
