import json
import os
import uuid
from datetime import UTC, datetime

import pytest

from dsh_pi import Pi
from dsh_pi.locate import folder_name
from dsh_resume.sdk import Setup, Source, Summary, read_session
from tests.adapters.pi.helpers import HEADER, NOW, PI, assistant, chain, jsonl, result, user
from tests.support.shared import shared_files


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    return path


def test_folder_names_follow_pi(tmp_path):
    (tmp_path / "link").symlink_to("/home/dev/项目 x.y_z:w")
    assert folder_name(tmp_path / "link") == "--home-dev-项目 x.y_z-w--"


@pytest.mark.parametrize(
    ("env", "files", "folder"),
    [
        ({}, {}, ".pi/agent/sessions/{project}"),
        ({"PI_CODING_AGENT_DIR": "~/other"}, {}, "other/sessions/{project}"),
        ({"PI_CODING_AGENT_SESSION_DIR": "~/flat"}, {".pi/agent/settings.json": {"sessionDir": "~/no"}}, "flat"),
        ({}, {".pi/agent/settings.json": b'\xef\xbb\xbf{\r\n"sessionDir": "~/flat"}\r\n'}, "flat"),
        ({}, {"p/.pi/settings.json": {"sessionDir": "here"}}, "p/here"),
        ({}, {".pi/agent/settings.json": b"{broken"}, ".pi/agent/sessions/{project}"),
    ],
)
def test_a_session_is_put_and_found_where_pi_looks(tmp_path, env, files, folder):
    for name, content in files.items():
        put(tmp_path / name, content)
    pi, cwd = Pi(Setup(tmp_path, env)), tmp_path / "p"
    target = pi.target(cwd, NOW)
    name = f"2026-03-04T05-06-07-000Z_{target.session_id}.jsonl"
    assert target.path == tmp_path / folder.format(project=folder_name(cwd)) / name
    assert uuid.UUID(target.session_id).version == 7
    assert pi.resume_command(target) == ["pi", "--session", target.session_id]
    assert list(pi.locate(cwd)) == []
    put(target.path, b"")
    assert [source.path for source in pi.locate(cwd)] == [target.path]


def test_a_session_in_a_folder_that_pi_does_not_know_is_resumed_by_path(tmp_path):
    pi = Pi(Setup(tmp_path, session_dir=tmp_path / "mine"))
    target = pi.target(tmp_path, NOW)
    assert pi.resume_command(target)[-1] == str(target.path)
    put(target.path, b"")
    assert [source.path for source in pi.locate(None)] == [target.path]


@pytest.mark.parametrize(
    ("provider", "window"),
    [
        ('{"models": [{"id": "m", "contextWindow": 9000},]} // a comment\n', 9000),
        ('{"baseUrl": "http://x", "models": [{"id": "m"}]}', 128_000),
        ('{"modelOverrides": {"m": {"contextWindow": 5000}}}', 5000),
        ('{"models": [{"id": "other"}]}', None),
        ('{"models": 7}', None),
        ('{"apiKey": "made-up-key", "models": []}', None),
    ],
)
def test_window_and_signer_come_from_the_settings(tmp_path, provider, window):
    put(tmp_path / ".pi/agent/settings.json", {"defaultProvider": "acme", "defaultModel": "m"})
    put(tmp_path / ".pi/agent/models.json", b'{"providers": {"acme": %s}}' % provider.encode())
    target = Pi(Setup(tmp_path)).target(tmp_path / "p", NOW)
    assert (target.window, target.signer) == (window, "acme")
    assert "made-up-key" not in repr(target)


def test_a_summary_has_the_last_name_wherever_it_lies(tmp_path):
    padding = [assistant("x" * 100_000)] * 2
    last = user("later") | {"timestamp": "2026-02-01T00:00:00Z"}
    data = chain(user("go"), *padding, {"type": "session_info", "name": "Named"}, *padding, last)
    assert PI.describe(Source.of_file(put(tmp_path / "s.jsonl", data))) == Summary(
        "s-1", "Named", "/home/dev/proj", datetime(2026, 1, 5, 10, tzinfo=UTC), datetime(2026, 2, 1, tzinfo=UTC)
    )


@pytest.mark.parametrize("data", [b"", b"\0\xff{", jsonl(HEADER), chain({"type": "model_change", "modelId": "m"})])
def test_no_conversation_has_no_summary(tmp_path, data):
    assert PI.describe(Source.of_file(put(tmp_path / "s.jsonl", data))) is None


def test_a_session_is_recognised_by_content_with_or_without_a_header(tmp_path):
    assert PI.recognise(put(tmp_path / "a.txt", jsonl(HEADER)), None)
    assert PI.recognise(put(tmp_path / "b", b"torn\n" + chain(user("go"), header=None)), None)
    assert not PI.recognise(put(tmp_path / "c.jsonl", jsonl({"type": "message", "role": "user"})), None)


@pytest.mark.parametrize("folder", shared_files("corpus/cc", "corpus/codex"))
def test_other_agents_files_are_not_claimed(folder):
    paths = list(folder.rglob("*.jsonl"))
    assert paths
    assert [path for path in paths if PI.recognise(path, None)] == []


def test_only_pis_own_output_files_are_collected(tmp_path):
    spill, secret = put(tmp_path / "pi-bash-0a.log", b"all"), put(tmp_path / "auth.json", b"key")
    (tmp_path / "pi-bash-0b.log").symlink_to(secret)
    os.mkfifo(tmp_path / "pi-bash-0c.log")
    named = [spill, secret, *(tmp_path / f"pi-bash-0{digit}.log" for digit in "bcd")]
    data = chain(*(result("c", "cut", details={"fullOutputPath": str(path)}) for path in named))
    streams = PI.collect(Source.of_file(put(tmp_path / "s.jsonl", data)))
    assert [stream.name for stream in streams] == ["s.jsonl", "outputs/pi-bash-0a.log"]
    first, *others = (node.results[0].spill for node in read_session(PI, streams).log)
    assert (first.path, first.stream, others) == (str(spill), streams[1].name, [None] * 4)


@pytest.mark.parametrize(
    ("running", "states"),
    [
        ({}, {"old": False, "new": False}),
        ({"/elsewhere": 0}, {"old": False, "new": False}),
        ({"/home/dev/proj": 50}, {"new": True}),
        ({"/home/dev/proj": 300}, {}),
    ],
)
def test_liveness_is_reported_only_where_it_can_be(tmp_path, monkeypatch, running, states):
    monkeypatch.setattr("dsh_pi.locate._running", lambda: running)
    sessions = {}
    for name, written in [("old", 100), ("new", 200)]:
        path = put(tmp_path / f"{name}.jsonl", chain(user("go")))
        os.utime(path, (written, written))
        sessions[name] = Source.of_file(path)
    assert PI.live(sessions) == states
