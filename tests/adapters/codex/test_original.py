"""Putting a saved thread back, without Codex itself."""

import json
import shutil
from pathlib import Path

import pytest
import zstandard

from dsh_resume.ops.runtime import Runtime
from dsh_resume.sdk import Target
from tests.support.work import kinds

FORK = "01a20000-0000-7000-8000-00000000f02c"


def lines(path):
    data = path.read_bytes()
    data = zstandard.ZstdDecompressor().decompressobj().decompress(data) if path.suffix == ".zst" else data
    return [json.loads(line) for line in data.splitlines()]


def write(path, records, first=0):
    path.write_text("".join(json.dumps(record | {"ordinal": first + at}) + "\n" for at, record in enumerate(records)))


def name(dsh, thread, title):
    with (dsh.home / ".codex/session_index.jsonl").open("a") as index:
        print(json.dumps({"id": thread, "thread_name": title}), file=index)


def family(dsh):
    """A thread of two turns, and a fork that reads the first of them from that file."""
    base = dsh.session("codex", "One", "1", "Two", "2")
    header, *said = lines(base.path)
    write(base.path, [header, *said])
    header["payload"] |= {"id": FORK, "history_base": {"thread_id": base.id, "end_ordinal_exclusive": 3}}
    fork = base.path.with_name(base.path.name.replace(base.id, FORK))
    write(fork, [header, *json.loads(json.dumps(said[2:]).replace("Two", "Else"))], 3)
    return base, fork


def test_the_last_title_comes_back_although_the_file_did_not_change(dsh):
    session = dsh.session("codex")
    for title in ("Old name", "New name"):
        name(dsh, session.id, title)
        dsh.json("capture")
    shutil.rmtree(dsh.home / ".codex")
    dsh.json("restore", session.id, "--original")
    assert [each["title"] for each in dsh.json("sessions")] == ["New name"]


@pytest.mark.parametrize("longer", ["the base's own", "the fork's copy"])
@pytest.mark.parametrize("ref", [FORK, "--all"])
def test_a_base_comes_back_at_its_longest_and_with_its_title(dsh, longer, ref):
    base, fork = family(dsh)
    whole, records = base.path.read_bytes(), lines(base.path)
    name(dsh, base.id, "The base")
    write(base.path, records[:3])
    first, second = (FORK, base.id) if longer == "the base's own" else (base.id, FORK)
    dsh.json("capture", "--session", first)
    base.path.write_bytes(whole)
    dsh.json("capture", "--session", second)
    shutil.rmtree(dsh.home / ".codex")
    dsh.json("restore", ref, "--original")
    assert (base.path.read_bytes(), fork.exists()) == (whole, True)
    assert "The base" in [each["title"] for each in dsh.json("sessions")]


def test_a_base_that_is_there_is_used_only_if_it_has_the_past(dsh):
    base, fork = family(dsh)
    dsh.json("capture", "--session", FORK)
    fork.unlink()
    archived = dsh.home / ".codex/archived_sessions" / f"{base.path.name}.zst"
    archived.parent.mkdir()
    whole = base.path.read_bytes()
    base.path.unlink()
    archived.write_bytes(zstandard.compress(whole.splitlines(keepends=True)[0]))
    assert str(archived) in dsh("restore", FORK, "--original").refusal()
    archived.write_bytes(zstandard.compress(whole))
    dsh.json("restore", FORK, "--original")
    assert set(dsh.files()) == {archived, fork}


@pytest.mark.parametrize("packed", [False, True])
def test_a_move_only_repeats_the_last_settings(dsh, packed):
    session = dsh.session("codex", cwd="/old")
    settings = {"cwd": "/old", "runtime_workspace_roots": ["/old", "/older"], "model": "m"}
    applied = {"type": "event_msg", "payload": {"type": "thread_settings_applied", "thread_settings": settings}}
    write(session.path, [*lines(session.path), applied])
    before = lines(session.path)
    if packed:
        session.path.with_suffix(".jsonl.zst").write_bytes(zstandard.compress(session.path.read_bytes()))
        session.path.unlink()
    dsh.json("capture", "--all")
    shutil.rmtree(dsh.home / ".codex")
    *kept, added = lines(Path(dsh.json("restore", session.id, "--original", "--cwd", ".")["path"]))
    moved = {"cwd": str(dsh.project), "runtime_workspace_roots": [str(dsh.project), "/older"], "model": "m"}
    assert (kept, added["ordinal"], added["payload"]["thread_settings"]) == (before, len(before), moved)


def test_another_provider_is_a_warning(dsh):
    session = dsh.session("codex")
    session.path.write_text(session.path.read_text().replace('"source"', '"model_provider": "acme", "source"'))
    dsh.json("capture")
    session.path.unlink()
    assert "acme" in kinds(dsh.json("restore", "latest", "--original"))["provider-differs"]["message"]


def test_a_thread_that_is_named_by_its_file_opens_in_its_own_home(dsh):
    session = dsh.session("codex")
    other = (dsh.home / ".codex").rename(dsh.home / "work")
    with Runtime() as runtime:
        target = Target(session_id=session.id, path=next(other.rglob("*.jsonl")), cwd=dsh.project, now=runtime.now())
        assert runtime.adapters.get("codex").resume_command(target)[:2] == ("env", f"CODEX_HOME={other}")
