"""A command that saves a session and goes on with it parses it once, and always the bytes that it saved."""

import subprocess
from pathlib import Path

import pytest
import zstandard

from dsh_cc import read
from dsh_resume.ir import Log
from dsh_resume.ops import held, restore, snapshot_reader, snapshot_writer
from dsh_resume.store import Store
from tests.convert.test_round_trip import go_on


@pytest.fixture
def parses(monkeypatch):
    calls, real = [], read.read
    monkeypatch.setattr(read, "read", lambda *args: calls.append(1) or real(*args))
    return calls


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(snapshot_reader, "LARGE", 0)
        monkeypatch.setattr(snapshot_writer, "LARGE", 0)
    return request.param


@pytest.mark.parametrize("command", ["switch pi", "switch cc", "switch pi --turn 1", "resume --in pi", "capture"])
def test_one_parse_serves_the_trace_the_workspace_the_ir_and_the_restore(dsh, parses, size, command, monkeypatch):
    subprocess.run(["git", "init", "-q", dsh.project], check=True)
    monkeypatch.setattr(snapshot_writer, "saves_workspace", lambda *_: True)
    dsh.session("cc", "One", "Done.", "Two", "Done.")
    dsh.json(*command.split())
    assert len(parses) == 1


def test_a_session_too_large_to_hold_is_parsed_once_from_the_store(dsh, parses, size, monkeypatch):
    monkeypatch.setattr(held, "_MAX_HELD_BYTES", 10)
    dsh.json("switch", "pi", "--session", dsh.session("cc").id)
    assert len(parses) == 1


def test_a_copy_costs_a_capture_no_second_parse_until_it_has_gone_on(dsh, parses, monkeypatch):
    monkeypatch.setattr(held, "_MAX_HELD_BYTES", 10)
    session = dsh.session("cc", "One", "Done.")
    away = dsh.json("switch", "pi")
    dsh.session("cc", "One", "Done.", "Two", "Done.", session_id=session.id)
    parses.clear()
    assert "went on" not in dsh("capture", "--session", session.id).err
    assert len(parses) == 1
    go_on(dsh, away, "Three")
    assert "went on in pi" in dsh("capture", "--session", session.id).err


def test_switch_writes_what_restore_does_and_leaves_a_large_ir_for_its_first_use(dsh, size):
    session = dsh.session("cc", "One", "Done.", "Two", "Done.")
    switched = dsh.json("switch", "pi")
    with Store(dsh.store) as store:
        assert (store.get(switched["snapshot"]).reader is None) == (size == "large")
    session.path.unlink()
    restored = dsh.json("restore", switched["snapshot"], "--adapter", "pi")

    def messages(result):
        return [line for line in Path(result["path"]).read_text().splitlines() if '"type":"message"' in line]

    assert len(messages(switched)) == 4
    assert messages(switched) == messages(restored)


def test_a_session_that_changes_after_its_trace_is_parsed_again(dsh, parses, monkeypatch):
    session, snapshot_of = dsh.session("cc", "One", "Done."), restore.snapshot_of

    def change_first(*args):
        session.path.write_bytes(session.path.read_bytes().replace(b"Done.", b"Gone."))
        return snapshot_of(*args)

    monkeypatch.setattr(restore, "snapshot_of", change_first)
    assert "Gone." in Path(dsh.json("switch", "pi")["path"]).read_text()
    assert len(parses) == 2


@pytest.mark.parametrize("compressed", [False, True])
def test_a_compressed_file_may_unpack_to_any_size_so_its_nodes_are_spooled(dsh, monkeypatch, compressed):
    path = dsh.session("codex", "One", "Done.").path
    if compressed:
        path.with_name(f"{path.name}.zst").write_bytes(zstandard.compress(path.read_bytes()))
        path.unlink()
    logs = []
    monkeypatch.setattr(held, "Log", lambda nodes, budget=0: logs.append(Log(nodes, budget=budget)) or logs[-1])
    assert dsh.json("capture")["messages"] == 2
    assert {log.in_memory for log in logs} == {not compressed}
