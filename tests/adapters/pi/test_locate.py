import os
import uuid
from datetime import UTC, datetime

import pytest

from dsh_pi import Pi
from dsh_pi.locate import folder_name
from dsh_resume.sdk import Setup, Source, Summary, read_session
from dsh_resume.system import processes
from tests.adapters.pi.helpers import HEADER, NOW, PI, assistant, chain, jsonl, put, result, user
from tests.support.shared import shared_files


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


def test_sessions_behind_linked_folders_are_found_once(tmp_path):
    root = tmp_path / ".pi/agent/sessions"
    put(tmp_path / "disk/s.jsonl", chain(user("go")))
    root.mkdir(parents=True)
    for project in ("old", "new"):
        (root / folder_name(tmp_path / project)).symlink_to(tmp_path / "disk")
    pi = Pi(Setup(tmp_path))
    assert [len(list(pi.locate(cwd))) for cwd in (None, tmp_path / "old", tmp_path / "new")] == [1, 1, 1]


@pytest.mark.parametrize("name", ["pi-mcp-0a.txt", "pi-codemode-0a.txt"])
def test_the_long_output_of_a_server_or_a_script_is_collected(tmp_path, name):
    data = chain(result("c", "cut", details={"fullOutputPath": str(put(tmp_path / name, b"all"))}))
    assert PI.collect(Source.of_file(put(tmp_path / "s.jsonl", data)))[1].name == f"outputs/{name}"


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
    monkeypatch.setattr(
        processes, "agent_processes", lambda *_: [processes.AgentProcess(time, 1, cwd) for cwd, time in running.items()]
    )
    sessions = {}
    for name, written in [("old", 100), ("new", 200)]:
        path = put(tmp_path / f"{name}.jsonl", chain(user("go")))
        os.utime(path, (written, written))
        sessions[name] = Source.of_file(path)
    assert PI.live(sessions) == states
