"""Finding sessions, settings and running processes."""

import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from dsh_cc import ClaudeCode
from dsh_cc.locate import folder_name
from dsh_resume.sdk import Setup
from tests.adapters.cc.build import SESSION, assistant, encode, user


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def test_folder_names():
    assert folder_name("/home/dev/my.app_v2 x") == "-home-dev-my-app-v2-x"
    assert folder_name("/home/dev/项目/é🙂") == "-home-dev-------"
    assert folder_name("/home/dev/" + "a" * 191) == "-home-dev-" + "a" * 190 + "-barnga"


def test_a_session_is_found_described_and_collected(tmp_path):
    config = tmp_path / "config"
    adapter = ClaudeCode(Setup(tmp_path, {"CLAUDE_CONFIG_DIR": str(config)}))
    records = (user("u", None, "go"), assistant("a", "u", "x" * 100_000), {"type": "custom-title", "customTitle": "T"})
    path = put(config / f"projects/-home-dev-proj/{SESSION}.jsonl", encode(*records))
    saved = put(path.with_suffix("") / "tool-results/o.txt", b"all")
    saved.with_name("link.txt").symlink_to(put(tmp_path / "private", b"x"))
    put(config / f"tasks/{SESSION}/1.json", b"{}")

    assert not list(adapter.locate(Path("/home/dev/other")))
    (source,) = adapter.locate(Path("/home/dev/proj"))
    summary = adapter.describe(source)
    assert (summary.session_id, summary.title, summary.cwd) == (SESSION, "T", "/home/dev/proj")
    names = [stream.name for stream in adapter.collect(source)]
    assert names == [path.name, f"{SESSION}/tool-results/o.txt", f"{SESSION}/tasks/1.json"]


def test_a_file_of_any_name_goes_by_its_records(tmp_path):
    adapter = ClaudeCode(Setup(tmp_path))
    source = adapter.recognise(put(tmp_path / "copy", encode(user("u", None, "go"))), None)
    assert adapter.describe(source).session_id == SESSION


def test_local_commands_alone_are_no_conversation(tmp_path):
    adapter = ClaudeCode(Setup(tmp_path))
    path = put(tmp_path / "s.jsonl", encode(user("u", None, "<command-name>/exit</command-name>")))
    assert adapter.describe(adapter.recognise(path, None)) is None


@pytest.mark.parametrize(
    ("settings", "window"),
    [(b'\xef\xbb\xbf{"model":\r\n"opus[1m]"}', 1_000_000), (b'{"model":"haiku"}', 200_000), (b"{", 200_000)],
)
def test_the_window(tmp_path, settings, window):
    put(tmp_path / ".claude/settings.json", settings)
    assert ClaudeCode(Setup(tmp_path)).target(tmp_path / "proj", datetime.now(UTC)).window == window


def test_liveness(tmp_path):
    adapter = ClaudeCode(Setup(tmp_path))
    sessions = dict.fromkeys(["running", "pid reused", "closed"])
    assert adapter.live(sessions) == {}
    processes = {"running": {"startedAt": time.time() * 1000}, "pid reused": {"procStart": "-1", "startedAt": 0}}
    for name, fields in processes.items():
        entry = {"pid": os.getpid(), "sessionId": name, **fields}
        put(tmp_path / f".claude/sessions/{name}.json", json.dumps(entry).encode())
    put(tmp_path / ".claude/sessions/broken.json", b"{")
    assert adapter.live(sessions) == {"running": True, "pid reused": False, "closed": False}
