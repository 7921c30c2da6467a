import json

import pytest
import zstandard

from dsh_codex import Codex
from dsh_resume.sdk import Setup
from tests.adapters.codex import rollouts as r
from tests.adapters.codex.rollouts import OTHER, THREAD, say
from tests.support.windows import fcntl

BASE = {"thread_id": THREAD, "end_ordinal_exclusive": 2}


def compress(path):
    compressed = path.with_name(path.name + ".zst")
    compressed.write_bytes(zstandard.compress(path.read_bytes()))
    path.unlink()
    return compressed


def test_a_reverted_thread_is_one_session_with_a_dead_branch(tmp_path):
    base = compress(r.rollout(tmp_path, say("user", "one"), say("user", "undone"), folder="archived_sessions"))
    path = r.rollout(tmp_path, say("user", "two"), suffix=f"_{OTHER}", start=2, history_base=BASE)
    adapter = r.codex(tmp_path)
    (source,) = adapter.locate(None)
    assert [stream.name for stream in adapter.collect(source)] == [path.name, base.name]
    session = r.load(tmp_path, path)
    assert r.context_texts(session) == [("user", "one"), ("user", "two")]
    assert len({node.id for node in session.log}) == 3


def test_a_fork_has_only_the_shared_past(tmp_path):
    base = r.rollout(tmp_path, say("user", "one"), say("user", "later"))
    path = r.rollout(tmp_path, say("user", "fork"), thread=OTHER, start=2, history_base=BASE)
    assert [node.text for node in r.load(tmp_path, path).log] == ["one", "fork"]
    base.unlink()
    assert [(note.kind, note.level) for note in r.load(tmp_path, path).head.notes] == [("history-base-missing", "loss")]


def test_a_thread_that_is_its_own_base_is_read_once(tmp_path):
    assert r.context_texts(r.read(tmp_path, say("user", "one"), history_base=BASE)) == [("user", "one")]


def test_damaged_compression_is_a_note(tmp_path):
    path = compress(r.rollout(tmp_path, say("user", "one")))
    with path.open("ab") as file:
        file.write(b"no frame")
    adapter = r.codex(tmp_path)
    (source,) = adapter.locate(None)
    session = r.read_session(adapter, adapter.collect(source))
    assert [note.kind for note in session.head.notes] == ["packing-damaged"]
    assert r.context_texts(session) == [("user", "one")]


@pytest.mark.parametrize("lines_per_frame", [1, 7, 1000])
@pytest.mark.parametrize("start", [b"", b"\x50\x2a\x4d\x18\x01\0\0\0x"], ids=["plain", "skippable-frame"])
def test_a_file_that_ends_inside_a_frame_is_a_loss(tmp_path, lines_per_frame, start):
    path = r.rollout(tmp_path, *(say("user", f"{number**9} " * 200) for number in range(99)))
    lines = path.read_bytes().splitlines(keepends=True)
    frames = [zstandard.compress(b"".join(lines[at : at + lines_per_frame])) for at in range(0, 100, lines_per_frame)]
    path.write_bytes(whole := start + b"".join(frames))
    session = r.load(tmp_path, path)
    assert (len(session.log), session.head.notes) == (99, ())
    for missing in (1, len(frames[-1]) // 9):
        path.write_bytes(whole[:-missing])
        session = r.load(tmp_path, path)
        assert [(note.kind, note.level) for note in session.head.notes] == [("packing-damaged", "loss")]
        assert 0 < len(session.log) < 99


def test_a_base_that_ends_too_early_is_a_loss(tmp_path):
    r.rollout(tmp_path)
    path = r.rollout(tmp_path, say("user", "fork"), thread=OTHER, start=2, history_base=BASE)
    assert [(note.kind, note.level) for note in r.load(tmp_path, path).head.notes] == [("history-base-missing", "loss")]


def test_threads_behind_links_are_found_once_and_their_folders_watched(tmp_path):
    sessions = tmp_path / ".codex/sessions"
    sessions.mkdir(parents=True)
    path = r.rollout(tmp_path, say("user", "one"), folder="../disk/03/04").resolve()
    r.rollout(tmp_path, say("user", "not in the home"), thread=OTHER, folder="../elsewhere")
    links = {"2026": tmp_path / "disk", "again": tmp_path / "disk", "loop": sessions, "up": tmp_path, "gone": "nowhere"}
    for name, target in links.items():
        (sessions / name).symlink_to(target)
    (tmp_path / ".codex/session_index.jsonl").write_text(json.dumps({"id": THREAD, "thread_name": "Named"}))
    adapter = r.codex(tmp_path)
    assert [source.path for source in adapter.locate(None)] == [sessions / "2026/03/04" / path.name]
    assert adapter.watched_folders() == [sessions, tmp_path / "disk"]
    assert adapter.describe(adapter.recognise(path, None)).title == "Named"


@pytest.mark.parametrize("store", [lambda path: path, compress], ids=["plain", "compressed"])
def test_a_thread_is_in_the_folder_of_its_last_turn(tmp_path, store):
    moved = {"type": "turn_context", "payload": {"cwd": "/worktree"}}
    path = store(r.rollout(tmp_path, say("user", "one"), moved, say("user", "two" * 100_000)))
    adapter = r.codex(tmp_path)
    assert adapter.describe(adapter.recognise(path, None)).cwd == "/worktree"
    assert r.load(tmp_path, path).head.environment.cwd == "/worktree"


def test_a_new_title_changes_the_marker_and_other_titles_stay_out(tmp_path):
    path = r.rollout(tmp_path, say("user", "one"))
    adapter = r.codex(tmp_path)
    (before,) = adapter.locate(None)
    names = [(THREAD, "Old"), (THREAD, "New"), (OTHER, "Private")]
    index = "".join(json.dumps({"id": key, "thread_name": name}) + "\n" for key, name in names)
    (tmp_path / ".codex/session_index.jsonl").write_text(index)
    (after,) = adapter.locate(None)
    assert before.marker != after.marker
    assert adapter.describe(after).title == r.load(tmp_path, path).head.title == "New"
    assert b"Private" not in adapter.collect(after)[1].open().read()


def test_a_subagent_belongs_to_its_parent(tmp_path):
    path = r.rollout(tmp_path, say("user", "one"))
    spawn = {"subagent": {"thread_spawn": {"parent_thread_id": THREAD}}}
    child = r.rollout(tmp_path, say("user", "task"), thread=OTHER, source=spawn)
    assert [(subagent.id, subagent.stream) for subagent in r.load(tmp_path, path).head.subagents] == [
        (OTHER, child.name)
    ]
    adapter = r.codex(tmp_path)
    assert adapter.describe(adapter.recognise(child, None)).subagent


def test_setup_alone_is_no_conversation_and_other_files_are_not_recognised(tmp_path):
    adapter = r.codex(tmp_path)
    assert adapter.describe(adapter.recognise(r.rollout(tmp_path, say("user", r.SETUP_TEXT)), None)) is None
    (tmp_path / "pi.jsonl").write_text('{"type":"session","id":"a"}\n{"type":"message","id":"b"}\n')
    assert adapter.recognise(tmp_path / "pi.jsonl", None) is None


def test_another_home_is_named_in_the_resume_command(tmp_path):
    assert r.codex(tmp_path, CODEX_HOME=str(tmp_path / "x")).session_dir == tmp_path / "x/sessions"
    adapter = Codex(Setup(tmp_path, session_dir=tmp_path / "y/sessions"))
    target = adapter.target(tmp_path, r.NOW)
    assert adapter.resume_command(target) == [
        "env",
        f"CODEX_HOME={tmp_path / 'y'}",
        "codex",
        "resume",
        target.session_id,
    ]


@pytest.mark.posix("Windows does not tell who holds a lock")
def test_without_the_kernels_list_only_a_thread_with_a_lock_file_is_unknown(tmp_path, monkeypatch):
    def missing():
        raise FileNotFoundError

    monkeypatch.setattr("dsh_resume.sdk.liveness._lock_holders", missing)
    (locks := tmp_path / ".codex/thread-writer-locks").mkdir(parents=True)
    (locks / f"{THREAD}.lock").touch()
    assert r.codex(tmp_path).live({THREAD: None, OTHER: None}) == {OTHER: False}


def test_only_a_held_lock_means_live(tmp_path):
    adapter, sessions = r.codex(tmp_path), {THREAD: None, OTHER: None}
    assert adapter.live(sessions) == {}
    locks = tmp_path / ".codex/thread-writer-locks"
    locks.mkdir(parents=True)
    with (locks / f"{THREAD}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert adapter.live(sessions) == {THREAD: True, OTHER: False}
    assert adapter.live(sessions) == {THREAD: False, OTHER: False}
