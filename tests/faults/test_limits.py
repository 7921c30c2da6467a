"""Up to a limit a record is read. Past it the bytes are saved, and the record is skipped with a note."""

import hashlib
import json
import shutil

import pytest
import zstandard

from dsh_resume.sdk.jsonl import MAX_LINE
from dsh_resume.sdk.reading import MAX_DEPTH
from tests.support.registry import capable


def captured(dsh, path):
    """Capture a file, check that all of it is saved, and return the snapshot and the kinds of its losses."""
    snapshot = dsh.json("capture", "--session", path)
    (file,) = dsh.json("inspect", snapshot["id"])["files"]
    assert file["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    return snapshot, [note["kind"] for note in snapshot["notes"] if note["level"] == "loss"]


@pytest.mark.parametrize(
    ("length", "messages", "losses"), [(20_000_000, 4, []), (MAX_LINE, 3, ["record-too-large"])], ids=["20 MB", "past"]
)
def test_a_long_line(dsh, length, messages, losses):
    session = dsh.session("codex", "Look", "LONG", "And then?", "Done.")
    session.path.write_bytes(session.path.read_bytes().replace(b"LONG", b"x" * length))
    snapshot, kinds = captured(dsh, session.path)
    assert (snapshot["messages"], kinds) == (messages, losses)


@pytest.mark.parametrize("depth", [MAX_DEPTH, MAX_DEPTH + 1, 700, 100_000])
def test_deep_arguments_never_stop_a_restore(dsh, depth):
    session = dsh.session("cc")
    call = {"type": "tool_use", "id": "call", "name": "Deep", "input": "ARGUMENTS"}
    record = {"type": "assistant", "uuid": "deep", "parentUuid": "m1", "message": {"id": "reply", "content": [call]}}
    session.append(json.dumps(record).replace('"ARGUMENTS"', '{"a":' * depth + "1" + "}" * depth).encode() + b"\n")
    snapshot, losses = captured(dsh, session.path)
    assert (snapshot["messages"], losses) == ((3, []) if depth <= MAX_DEPTH else (2, ["record-too-large"]))
    dsh.prepare(*capable("write"))
    for agent in capable("write"):
        assert dsh.json("restore", snapshot["id"], "--adapter", agent)["written"]


def test_a_packed_file_that_grows_without_end(dsh):
    session = dsh.session("codex")
    packed = session.path.with_suffix(".jsonl.zst")
    zeros = zstandard.compress(bytes(MAX_LINE))
    packed.write_bytes(zstandard.compress(session.path.read_bytes()) + zeros * 4)
    session.path.unlink()
    snapshot, losses = captured(dsh, packed)
    assert (snapshot["messages"], losses) == (2, ["packing-too-large"])


@pytest.mark.parametrize("fate", ["deleted", "garbled", "a file"])
def test_the_cache_can_go_at_any_time(dsh, fate):
    for agent in ("cc", "codex", "pi"):
        dsh.session(agent)
    dsh.json("capture", "--all")
    before = dsh.json("sessions", "--all"), dsh.json("list")
    cache = dsh.data / "cache"
    files = [path for path in cache.rglob("*") if path.is_file()]
    assert files
    assert len(before[0]) == len(before[1]) == 3
    for file in files:
        file.write_bytes(file.read_bytes()[::-1])
    if fate != "garbled":
        shutil.rmtree(cache)
    if fate == "a file":
        cache.touch()
    assert (dsh.json("sessions", "--all"), dsh.json("list")) == before
    assert dsh.json("restore", "latest", "--adapter", "pi")["written"]
