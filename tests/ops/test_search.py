"""`dsh search`: in snapshots, in a folder, and for the files that a session wrote."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from dsh_resume.ops.snapshot_reader import SnapshotReader
from tests.support.windows import is_private, split_command


def capture(dsh, *messages, agent="cc", **details):
    session = dsh.session(agent, *messages, **details)
    return session, dsh.json("capture", "--session", session.path)["id"]


def record(session, key, parent, role, *content):
    line = {"type": role, "uuid": key, "parentUuid": parent, "sessionId": session.id}
    session.append(json.dumps(line | {"message": {"role": role, "content": content}}).encode() + b"\n")


def hits(dsh, *args):
    return [(hit["id"], hit["turn"]) for hit in dsh.json("search", *args)]


def test_words_are_text_in_any_script(dsh):
    text = '修复数据库连接 in src/app/db_pool.py: parseHTTPConfig(a) => "x" NOT near* Größe \x1b[2J'
    session, key = capture(dsh, "Hello", "Hi", text, "Done")
    session.path.unlink()
    found = [
        "连接",
        "数据库",
        "库",
        "app/db_p",
        "pool.py",
        "parsehttpconfig",
        "HTTPConfig(a",
        "config",
        "=>",
        '"x" NOT',
    ]
    for word in [*found, "near*", "größe", "py: parsehttpconfig(a"]:
        assert hits(dsh, word) == [(key, 2)], word
    for word in ["接连", "db-pool", "Hello OR Done", "text:Hello", "^Hello", "\udcff'"]:
        assert hits(dsh, word) == [], word
    shown = dsh("search", "Größe").out
    assert "turn 2" in shown
    assert "\x1b" not in shown


def test_filters(dsh):
    _, first = capture(dsh, "walrus", "no")
    _, second = capture(dsh, "no", "walrus", agent="pi", cwd=dsh.home / "gone", started=14400)
    assert hits(dsh, "walrus") == [(second, 1), (first, 1)]
    for option in [("--adapter", "claude"), ("--project", "."), ("--until", "2026-01-08"), ("--kind", "user")]:
        assert hits(dsh, "walrus", *option) == [(first, 1)]
    for option in [("--since", "2026-01-08"), ("--project", dsh.home / "gone"), ("--limit", 1)]:
        assert hits(dsh, "walrus", *option) == [(second, 1)]
    assert "codex" in dsh("search", "walrus", "--adapter", "codx").refusal()
    assert dsh("search", " ").code == 2


def test_a_growing_session_is_read_once_and_has_one_hit(dsh, monkeypatch):
    from dsh_resume.store import Store

    details = {"title": "", "cwd": None, "updated": None, "observed": b"", "trigger": "mid-turn"}
    with Store(dsh.store) as store:
        for turns in range(1, 9):
            path = dsh.session("cc", "walrus", *["more"] * turns, session_id="one").path
            newest, _ = store.save("cc", "one", [(path.name, lambda path=path: path.open("rb"))], **details)
    read, session = [], SnapshotReader.session
    monkeypatch.setattr(SnapshotReader, "session", lambda reader: read.append(reader.snapshot.id) or session(reader))
    assert hits(dsh, "walrus") == hits(dsh, "walrus") == [(newest.id, 1)]
    assert read == [newest.id]


def test_rewritten_text_and_dead_branches_are_found_until_they_are_gone(dsh):
    from dsh_resume.store import Store

    session, old = capture(dsh, "walrus", "narwhal")
    assert hits(dsh, "walrus") == [(old, 1)]
    session, _ = capture(dsh, "walrus", "otter", "beluga", "ok", session_id=session.id)
    record(session, "x", "m1", "user", {"type": "text", "text": "instead"})
    new = dsh.json("capture")["id"]
    assert (hits(dsh, "walrus"), hits(dsh, "narwhal")) == ([(new, 1)], [(old, 1)])
    assert [(hit["branch"], hit["turn"]) for hit in dsh.json("search", "beluga")] == [(1, 2)]
    with Store(dsh.store) as store:  # As pruning does, this leaves the cache alone.
        store.collector(lambda *_: None).forget([old])
    assert (hits(dsh, "walrus"), hits(dsh, "narwhal")) == ([(new, 1)], [])
    dsh.json("forget", "--session", session.id, "--yes")
    assert not (dsh.data / "cache" / "search.sqlite").exists()
    assert hits(dsh, "walrus") == []


@pytest.mark.parametrize("damage", ["delete", "garble", "cut", "version"])
def test_the_index_is_rebuilt(dsh, damage):
    _, key = capture(dsh, "walrus", "ok")
    hits(dsh, "walrus")
    file = dsh.data / "cache" / "search.sqlite"
    if damage == "delete":
        shutil.rmtree(file.parent)
    elif damage == "version":
        with closing(sqlite3.connect(file)) as db:
            db.executescript("DELETE FROM place; PRAGMA user_version = 99")
    else:
        file.write_bytes(b"junk" * 999 if damage == "garble" else file.read_bytes()[:5000])
    assert hits(dsh, "walrus") == [(key, 1)]
    assert is_private(file)


def test_written_files_come_back_by_the_listed_command(dsh):
    subprocess.run(["git", "init", "-q"], check=True)
    session, parent = dsh.session("cc", "walrus", "ok"), "m1"
    for name in ("here", "it's gone", "kept", "refused"):
        arguments = {"file_path": str(dsh.project / name), "content": "written\n"}
        record(
            session, name, parent, "assistant", {"type": "tool_use", "id": name, "name": "Write", "input": arguments}
        )
        result = {"type": "tool_result", "tool_use_id": name, "content": "", "is_error": name == "refused"}
        record(session, parent := f"{name} done", name, "user", result)
    for name in ("here", "kept"):
        (dsh.project / name).write_text("on disk\n")
    dsh.json("capture", "--with-workspace")
    (dsh.project / "kept").unlink()
    files = dsh.json("search", "walrus")[0]["files"]
    assert [(each["exists"], each["source"]) for each in files] == [
        (True, None),
        (False, "write"),
        (False, "workspace"),
    ]
    assert [dsh(*split_command(each["command"])[1:]).out for each in files[1:]] == ["written\n", "on disk\n"]
    assert files[1]["command"] in dsh("search", "walrus", "--files").out
    assert "it's gone" not in dsh("search", "walrus").out
    assert "does not hold" in dsh("search", "--recover", "latest", "other").refusal()


def test_a_file_of_a_session_from_windows_has_one_spelling(dsh):
    session, parent = dsh.session("cc", "walrus", "ok", cwd=r"C:\shop"), "m1"
    for key, path in enumerate([r"C:\shop\src\a.py", "C:/shop/src/a.py", r"lib\..\src/a.py"]):
        call = {"type": "tool_use", "id": str(key), "name": "Write", "input": {"file_path": path, "content": path}}
        record(session, f"call {key}", parent, "assistant", call)
        parent = f"call {key}"
    snapshot = dsh.json("capture", "--session", session.path)["id"]
    assert [file["path"] for file in dsh.json("search", "walrus")[0]["files"]] == [r"C:\shop\src\a.py"]
    assert dsh("search", "--recover", snapshot, r"C:\shop\src\a.py").out == path


def test_a_folder_is_searched_without_its_secrets(dsh):
    found = [".codex/history.jsonl", "a/AGENTS.md", "a/连接.txt"]
    for name in [*found, ".codex/auth.json", "a/other.md", "node_modules/AGENTS.md", "a/b/c/AGENTS.md"]:
        (dsh.home / name).parent.mkdir(parents=True, exist_ok=True)
        (dsh.home / name).write_text(json.dumps({"text": "连接"}, ensure_ascii=name.endswith("l")), "utf-8")
    (dsh.home / "CLAUDE.md").symlink_to(dsh.home / ".codex/auth.json")
    done = dsh("search", "连接", "--in", dsh.home, "--depth", 2, "--json")
    assert [each["path"] for each in json.loads(done.out)] == [str(dsh.home / name) for name in found]
    assert "deeper than --depth" in done.err
    assert "absent" in dsh("search", "x", "--in", "absent").refusal()


def test_a_session_is_named_as_sessions_and_log_name_it(dsh):
    session, _ = capture(dsh, "Hello", "Hi")
    for command in (["search", "hello"], ["sessions"], ["log"]):
        assert session.id[:13] in dsh(*command).out.replace(":", " ").split(), command


def test_a_title_is_a_hit_whatever_the_sessions_around_it_say(dsh):
    for said in ("walrus before", "narwhal", "walrus after"):
        session = dsh.session("cc", said, "ok")
        session.append(json.dumps({"type": "custom-title", "customTitle": "walrus"}).encode() + b"\n")
        dsh.json("capture", "--session", session.id)
        found = dsh.json("search", "walrus")
    assert sorted(hit["kind"] for hit in found) == ["title", "user", "user"]


def test_a_title_is_a_hit_unless_a_message_is(dsh):
    session = dsh.session("cc", "narwhal", "ok")
    session.append(json.dumps({"type": "custom-title", "customTitle": "narwhal and walrus"}).encode() + b"\n")
    key = dsh.json("capture")["id"]
    assert [(hit["id"], hit["kind"], hit["turn"]) for hit in dsh.json("search", "walrus")] == [(key, "title", None)]
    assert hits(dsh, "narwhal") == [(key, 1)]
    for option in [("--kind", "user"), ("--until", "2025-01-01"), ("--adapter", "pi")]:
        assert hits(dsh, "walrus", *option) == []
