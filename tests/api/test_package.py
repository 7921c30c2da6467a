"""The Python API, as a user of the package calls and type-checks it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import dsh_resume
from dsh_resume import api

PROGRAM = """\
import dsh_resume as dsh

snapshot: dsh.Captured = dsh.capture(adapter="cc")
command: str = dsh.restore(snapshot.id, adapter="pi").resume_command
kinds: list[str] = [note.kind for note in dsh.inspect("latest").notes]
wrong: int = dsh.sessions()[0].title
dsh.restore("latest", layers="some")
"""


def test_the_main_job(dsh, capsys):
    session = dsh.session("cc")
    assert "cc" in [info.name for info in dsh_resume.adapters()]
    assert [info.session_id for info in dsh_resume.sessions()] == [session.id]
    with os.scandir(session.path.parent) as entries:
        captured = dsh_resume.capture(session=next(entries), name="mine")
    assert [info.id for info in dsh_resume.snapshots()] == [captured.id]
    assert dsh_resume.inspect("mine").turns == 1
    assert Path(dsh_resume.restore("mine", adapter="pi").path).is_file()
    assert not dsh_resume.switch("codex", source="cc", dry_run=True).written
    [file] = dsh_resume.export("mine", "out", format="native").files
    assert Path(file).read_bytes() == session.path.read_bytes()
    assert capsys.readouterr() == ("", "")


def test_no_subpackage_hides_a_public_name():
    assert [name for name in api.__all__ if getattr(dsh_resume, name, None) is not getattr(api, name)] == []


def test_failures_and_warnings(dsh):
    with pytest.raises(dsh_resume.NotFound):
        dsh_resume.inspect("latest")
    dsh.session("cc")
    with pytest.raises(dsh_resume.DshError, match="layers"):
        dsh_resume.switch("pi", layers="everything")
    dsh.configure("adapters: {unheard-of: {}}")
    with pytest.warns(UserWarning, match="unheard-of") as caught:
        dsh_resume.sessions()
    assert caught[0].filename == __file__


@pytest.mark.not_wine("mypy is not installed under Wine")
def test_a_users_type_checker_sees_the_types(tmp_path):
    (tmp_path / "user.py").write_text(PROGRAM)
    result = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "user.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert [line.split(":")[1] for line in result.stdout.splitlines() if ": error:" in line] == ["6", "7"], (
        result.stdout
    )
