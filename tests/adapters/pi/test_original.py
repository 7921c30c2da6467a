"""Putting a saved session back, and opening one that pi has."""

import json
import shutil

import pytest

from tests.support.work import kinds


@pytest.mark.parametrize("is_temporary", [True, False])
def test_a_spill_goes_back_only_into_the_temporary_folder(dsh, monkeypatch, is_temporary):
    (spill := dsh.home / "tmp/pi-bash-0a.log").parent.mkdir()
    spill.write_text("Long output")
    session = dsh.session("pi")
    output = {"role": "bashExecution", "command": "make", "output": "Long", "fullOutputPath": str(spill)}
    session.append(json.dumps({"type": "message", "id": "m2", "parentId": "m1", "message": output}).encode() + b"\n")
    dsh.json("capture")
    session.path.unlink()
    spill.unlink()
    monkeypatch.setenv("TMPDIR", str(spill.parent if is_temporary else dsh.home))
    restored = dsh.json("restore", "latest", "--original")
    assert (spill.exists(), "spill-not-restored" not in kinds(restored)) == (is_temporary, is_temporary)


def test_a_session_is_opened_by_its_id_only_if_that_finds_this_file(dsh):
    session = dsh.session("pi")
    assert dsh.json("resume")["argv"] == ["pi", "--session", session.id]
    twin = shutil.copy(session.path, session.path.with_name(f"imported_{session.path.name}"))
    assert dsh.json("resume")["argv"][-1] in (str(session.path), str(twin))
    twin.unlink()
    loose = session.path.rename(session.path.parents[1] / session.path.name)
    assert dsh.json("resume")["argv"][-1] == str(loose)
