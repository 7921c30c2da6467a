"""DeepSeek Harness, without the program: its files, its settings, and its name."""

import hashlib
import json
import shlex
import subprocess
from fnmatch import fnmatch
from pathlib import Path

import pytest
import zstandard

from dsh_deepseek import DeepSeek
from dsh_deepseek.files import project_name
from dsh_resume.ir import ContextItem, Image, Report, branch_of, text_of
from dsh_resume.sdk import DshError, Setup, Source, read_session
from tests.conformance.marked import png

ID = "session-0000"
SAMPLES = Path(__file__).parents[4] / "shared/agents/deepseek/samples"
PICTURE = png(3, 2)
DIGEST = hashlib.sha256(PICTURE).hexdigest()
IMAGE = {"type": "image", "attachment": {"attachmentId": f"sha256:{DIGEST}", "mediaType": "image/png"}}


def blocks(content):
    return [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]


def event(kind, replaces=None, **data):
    operation = {"op": "replace", "startSeq": replaces[0], "endSeq": replaces[1]} if replaces else "append"
    return {"type": kind, "data": data, **({"surfaceOp": operation} if "message" in data or "source" in data else {})}


def user(*content, kind="user", replaces=None, **source):
    return event("user/message", replaces, content=blocks(content), source={"kind": kind, **source})


def reply(*content):
    return event("assistant/message", message={"content": blocks(content), "source": {"provider": "p", "model": "m"}})


def call(command):
    return reply({"type": "tool-call", "id": "c1", "name": "bash", "arguments": json.dumps({"command": command})})


def result(text, replaces=None):
    return event("tool/result", replaces, message={"content": blocks([text]), "source": {}, "toolCallId": "c1"})


def put(dsh, *events, name="session.v4.jsonl.zstd", key=ID, **header):
    header = {"type": "session", "version": 4, "id": key, "createdAt": 0, "cwd": str(dsh.project), **header}
    records = [header, *({"seq": seq, "time": 1_790_000_000_000 + seq, **each} for seq, each in enumerate(events))]
    path = dsh.home / ".dsh/sessions" / project_name(dsh.project) / key / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(zstandard.compress(json.dumps(record).encode() + b"\n") for record in records))
    return path


def put_image(dsh):
    path = dsh.home / ".dsh/attachments/v1/objects" / DIGEST[:2] / DIGEST
    path.parent.mkdir(parents=True)
    path.write_bytes(PICTURE)
    return path


def adapter(dsh, **env):
    return DeepSeek(Setup(dsh.home, env))


def read(dsh, path):
    return read_session(adapter(dsh), adapter(dsh).collect(Source.of_file(Path(path))))


def context(session):
    nodes = branch_of(session).context()
    return [(node.role, text_of(node.results[0].content) if node.results else node.text) for node in nodes]


def kinds(session):
    return [note.kind for note in session.head.notes]


def written(restored):
    data = zstandard.ZstdDecompressor().stream_reader(Path(restored["path"]).read_bytes(), read_across_frames=True)
    return [json.loads(line) for line in data.read().splitlines()]


def repaired(dsh):
    dsh.json("repair", "--session", ID)
    (path,) = (source.path for source in adapter(dsh).locate(None) if source.path.parent.name != ID)
    return written({"path": path})


def test_a_project_is_named_by_its_utf16_units():
    assert project_name(Path("/home/a b~/灯😀:x")) == "--home-a~0020b~007E-~706F~D83D~DE00-x--"


def test_spans_are_replaced_by_position(dsh):
    """The second summary replaces from event 6 to event 2, which follows it in the list."""
    path = put(
        dsh,
        *(user("One"), reply("Two"), user("Three"), call("seq 9"), result("Long"), result("Short", replaces=(4, 4))),
        user("Preamble", "First", "</compacted-summary>", kind="compact-checkpoint", replaces=(0, 1)),
        user("Second", kind="compact-checkpoint", replaces=(6, 2)),
    )
    expected = [("compaction", "Second"), ("assistant", ""), ("tool", "Short")]
    assert context(read(dsh, path)) == expected
    assert context(read(dsh, dsh.json("switch", "deepseek", "--from", "deepseek")["path"]))[:-1] == expected


def test_a_summary_that_stays_beside_a_later_one_is_not_lost(dsh):
    first = user("Preamble", "First", "</compacted-summary>", kind="compact-checkpoint", replaces=(0, 0))
    path = put(dsh, user("One"), first, user("Two"), user("Second", kind="compact-checkpoint", replaces=(2, 2)))
    assert context(read(dsh, path)) == [("compaction", "First\n\nSecond")]


def test_only_the_newest_format_is_listed_and_an_old_one_is_converted(dsh):
    wrapper = {"type": "tool-result", "toolCallId": "c1", "content": blocks(["No rule\n[exit code: 2]"])}
    old = event("tool/result", message={"content": [wrapper], "source": {}})
    put(dsh, user("Stale"), name="session.jsonl.zstd", version=0)
    path = put(dsh, user("Build"), call("make"), old, name="session.v3.jsonl.zstd", version=3)
    assert [source.path for source in adapter(dsh).locate(None)] == [path]
    (answer,) = read(dsh, path).log[2].results
    assert (answer.is_error, answer.exit_code) == (True, 2)
    restored = dsh.json("switch", "deepseek", "--from", "deepseek")
    assert "tool-result" not in json.dumps(written(restored))
    assert "agent-outdated" in [note["kind"] for note in restored["notes"]]


def test_a_newer_format_is_kept_and_not_guessed_at(dsh):
    put(dsh, user("Hello"), name="session.v5.jsonl.zstd", version=5)
    dsh("capture", "--adapter", "deepseek")
    assert [each["session_id"] for each in dsh.json("list")] == [ID]
    before = dsh.files()
    assert "format 5" in dsh("restore", "latest", "--adapter", "pi").refusal()
    assert dsh.files() == before


def test_what_is_unknown_or_still_queued_is_a_loss(dsh):
    queued = event("agent/inbox/spliced", target="next-turn", start=0, inserted=[user("Later")["data"]])
    taken = event("agent/inbox/spliced", target="next-turn", start=0, removedCount=1)
    assert kinds(read(dsh, put(dsh, queued, taken, user("Later"), event("plugin/x") | {"ignorable": True}))) == []
    assert kinds(read(dsh, put(dsh, user("Now"), queued, event("future/x")))) == ["prompt-queued", "record-unknown"]


def test_recorded_permissions_and_models_are_not_written_back(dsh):
    policy = user("File policy: danger-full-access", kind="runtime-context")
    put(dsh, event("sandbox/mode", mode="danger-full-access"), user("Go"), policy, event("request/header"), reply("Ok"))
    text = json.dumps(written(dsh.json("switch", "deepseek", "--from", "deepseek")))
    assert ("danger" in text, "request/header" in text) == (False, False)


def test_jobs_skills_instructions_and_plan_mode_are_noted(dsh):
    changes = [{"action": "set", "path": "AGENTS.md"}]
    path = put(
        dsh,
        user("Go"),
        user("Rules", kind="agent-instructions", changes=changes, baselineIdentity='{"projectRoot": ".."}'),
        *(call("serve"), event("job/registered", jobId="a"), event("job/settled", jobId="a")),
        *(event("job/registered", jobId="b", label="serve"), result("Started"), event("plan/mode", active=True)),
    )
    assert [item for node in read(dsh, path).log for item in node.working_context] == [
        ContextItem("instructions", str(dsh.home / "AGENTS.md")),
        ContextItem("job", "b", about="serve"),
        ContextItem("plan-mode"),
    ]


def test_images_and_subagents_are_captured_and_shared_files_outlive_a_session(dsh):
    image = put_image(dsh)
    (dsh.home / ".dsh/.credentials.yaml").write_text("key: made-up")
    child = put(dsh, user("Count", IMAGE), key="child", origin="subagent")
    children = [event("subagent/catalog", childId=key) for key in ("child", "../..", "*")]
    path = put(dsh, user("Look", IMAGE), *children)
    names = [stream.name for stream in adapter(dsh).collect(Source.of_file(path))]
    assert names == [path.name, f"attachments/{DIGEST}", f"subagents/child/{path.name}"]
    assert isinstance(read(dsh, path).log[0].parts[1], Image)
    before, snapshot = dsh.files(), dsh.json("capture", "--session", ID)["id"]
    adapter(dsh).remove(Source.of_file(path), ID, Report())
    assert (path.parent.exists(), image.exists()) == (False, True)
    image.unlink()
    child.unlink()
    dsh.json("restore", snapshot, "--original")
    assert dsh.files() == before


def test_a_missing_image_is_a_problem_that_repair_mends(dsh):
    put(dsh, user("Look", IMAGE), reply("A dot"), event("turn/end", reason={"kind": "completed"}))
    assert "every turn would fail" in dsh("doctor", "--session", ID).out
    assert DIGEST not in json.dumps(repaired(dsh))


def test_a_gap_in_the_events_is_a_problem_that_repair_mends(dsh):
    put(dsh, user("Go"), reply("Gone") | {"seq": 7})
    assert "would refuse the session" in dsh("doctor", "--session", ID).out
    events = repaired(dsh)[1:]
    assert ([each["seq"] for each in events], "Gone" in json.dumps(events)) == (list(range(len(events))), True)


def test_a_redacted_copy_still_continues(dsh):
    secret = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hI6"
    put(dsh, user(f"Use {secret} please"), reply("Used"))
    dsh.json("capture", "--adapter", "deepseek")
    dsh.json("export", "latest", "--redact", "-o", dsh.home / "copy.dsh")
    dsh.json("forget", "--session", ID, "--yes")
    dsh.json("import", dsh.home / "copy.dsh")
    text = json.dumps(written(dsh.json("restore", dsh.json("list")[0]["id"], "--adapter", "deepseek")))
    assert (secret in text, "please" in text, "Used" in text) == (False, True, True)


def test_the_settings_move_the_store_and_give_the_window(dsh):
    assert adapter(dsh).target(dsh.project, None).window == 1_000_000
    (dsh.home / ".dsh").mkdir()
    (dsh.home / ".dsh/cordis.patch.yml").write_text(
        "\ufeff- id: session-persistence-jsonl\n  config: {root: ~/logs, compression: none}\n"
        "- id: llm-pi-ai\n  config: {providers: {own: {key: !!js env.KEY, models: [{id: m, contextWindow: 9000}]}}}\n"
        "- id: agent-default-model\n  config: {provider: own, model: m}\n"
    )
    target = adapter(dsh).target(dsh.project, None)
    assert (target.path.parents[2], target.path.name, target.window) == (dsh.home / "logs", "session.v4.jsonl", 9000)


@pytest.mark.parametrize(
    ("package", "expected"),
    [
        ("@deepseek-ai/dsh", "theirs web "),
        ("deepseek_harness_runtime", "theirs --profile headless --session-id * - */.dsh"),
    ],
)
def test_the_printed_command_reaches_the_harness_behind_ours(dsh, monkeypatch, package, expected):
    dsh.program("dsh", "# from dsh_resume.__main__ import main\necho ours")
    assert adapter(dsh, PATH=str(dsh.bin)).program() is None
    (theirs := dsh.home / "other bin/dsh").parent.mkdir()
    theirs.write_text(f'#!/bin/sh\n# {package}\necho "theirs $* $DSH_HOME"\n')
    theirs.chmod(0o755)
    monkeypatch.setenv("PATH", f"{dsh.bin}:{theirs.parent}:/usr/bin:/bin")
    dsh.session("cc", "Hello", "Hi")
    command = dsh("switch", "deepseek").out.splitlines()[-1]
    assert shlex.quote(str(theirs)) in command
    assert fnmatch(subprocess.check_output(["sh", "-c", command], text=True), expected + "\n")


@pytest.mark.parametrize(
    "text",
    [
        "# mine\n[]\n",
        "\ufeff[]",
        "- id: a  # mine\r\n  config: {x: !!js process.cwd()}\r\n",
        "---\n  - id: a\n    config:\n      list:\n      - 1\n",
    ],
)
def test_hooks_leave_the_patch_file_as_it_was(dsh, text):
    hooks = adapter(dsh).hooks()
    installed = hooks.edit(text, ["run"])
    assert (installed.count("dsh-resume.mjs"), hooks.edit(installed, ["run"])) == (1, installed)
    assert hooks.edit(installed, None) == text


@pytest.mark.parametrize("text", ["key: secret-value", "[{id: a}]", "- id: [secret-value", "- id: a\n...\n"])
def test_a_patch_file_that_cannot_take_a_line_is_refused(dsh, text):
    with pytest.raises(DshError, match=r"cordis\.patch\.yml") as refusal:
        adapter(dsh).hooks().edit(text, ["run"])
    assert "secret-value" not in refusal.value.message


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the recorded samples are not here")
def test_the_recorded_samples_have_no_unknown_record(dsh):
    sessions = [read(dsh, path) for path in SAMPLES.glob("*.zstd")]
    assert {kind for session in sessions for kind in kinds(session)} == {"image-missing"}
