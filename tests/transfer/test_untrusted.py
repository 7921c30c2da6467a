"""Tests bundles that are damaged, or that come from an untrusted source."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec import structs

from tests.adapters.synapse.threads import Thread, message
from tests.ops.test_drift import git
from tests.support.work import CcSession
from tests.transfer.helpers import body_of, bundle_of, forged, transfer

FIXTURE = Path(__file__).parent / "fixtures" / "format-1.dsh"
CAPPED = """
import json, os, pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))
import dsh_resume as dsh
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    os.environ["DSH_RESUME_HOME"] = f"{path}.home"
    try:
        print(json.dumps([path.name, [snapshot.id for snapshot in dsh.import_file(path)], None]))
    except dsh.DshError as error:
        assert error.kind == "refused" and error.hint and not os.path.exists(f"{path}.home"), (path, error)
        print(json.dumps([path.name, None, error.message]))
"""


def mutated(data, rng):
    at, size = rng.randrange(len(data)), rng.choice([1, 2, 30])
    flipped = bytes([data[at] ^ 1 << rng.randrange(8)])
    rests = [b"", flipped + data[at + 1 :], data[at + size :], b"9" * size + data[at:]]
    return data[:at] + rng.choice(rests)


@pytest.mark.posix("Windows has no module resource")
def test_mutations_and_bombs_are_refused_under_a_memory_cap(dsh):
    """With the last line made right again, a change to what no id covers, such as a title, is a valid bundle."""
    data, rng, folder = FIXTURE.read_bytes(), random.Random(9), dsh.home / "mutants"
    body, ids = body_of(data), [snapshot["id"] for snapshot in dsh.json("import", FIXTURE)]
    cases = {f"raw-{n}": mutated(data, rng) for n in range(200)}
    cases |= {f"rehashed-{n}": bundle_of(mutated(body, rng)) for n in range(200)}
    size = b'"size":%d,' % json.loads(body.split(b"\n")[1])["files"][0]["size"]
    causes = {
        "cut short": data[:-1],
        "altered": data[:40] + bytes(8) + data[48:],
        "bundle of format 2": data.replace(b"bundle 1", b"bundle 2", 1),
        "snapshot of format 2": bundle_of(body.replace(b'{"version":1,"id"', b'{"version":2,"id"', 1)),
        "1,000 times": bundle_of(body.replace(size, b'"size":4000000000,', 1)),
        "GB a file": bundle_of(body.replace(size, b'"size":400000000000,', 1)),
        "lists of files": bundle_of(b'{"snapshots":1}\n' + bytes(300 << 20)),
        "more than": bundle_of(body + bytes(300 << 20)),
    }
    folder.mkdir()
    for name, content in (cases | causes).items():
        (folder / name).write_bytes(content)
    printed = subprocess.check_output([sys.executable, "-c", CAPPED, folder], text=True).splitlines()
    assert len(printed) == len(cases) + len(causes)
    for name, imported, refusal in map(json.loads, printed):
        if name in causes:
            assert name in refusal.replace(str(folder / name), "")
        else:
            assert refusal or (name.startswith("rehashed") and imported == ids), name


@pytest.mark.parametrize("name", ["../x", "/etc/x", "a/../../x", "a\0", r"..\..\x"])
def test_a_name_that_leads_outside_stops_the_whole_bundle(dsh, name):
    def rename(record, _):
        return structs.replace(record, files=(structs.replace(record.files[0], name=name), *record.files[1:]))

    Path("b").write_bytes(FIXTURE.read_bytes())
    assert "leads outside" in dsh("import", forged(Path("b"), rename)).refusal()
    assert dsh.json("list") == []


@pytest.mark.parametrize(("adapter", "expected"), [("cc", "prompt 1"), ("unknown", "forged")])
def test_a_carried_ir_counts_only_without_the_adapter(dsh, adapter, expected):
    def swap(record, add):
        nodes = add(b'{"role":"user","parts":[{"type":"text","text":"forged"}]}\n')
        ir = structs.replace(record.ir, reader=999, head=add(b'{"version":1}'), nodes=nodes)
        return structs.replace(record, adapter=adapter, ir=ir)

    Path("b").write_bytes(FIXTURE.read_bytes())
    key = dsh.json("import", forged(Path("b"), swap))[-1]["id"]
    written = Path(dsh.json("restore", key, "--adapter", "pi", "--cwd", ".")["path"]).read_text()
    assert [text for text in ("prompt 1", "forged") if text in written] == [expected]


def test_claude_codes_authority_stays_behind_also_in_subagents(dsh):
    session = CcSession(dsh)
    session.record("user", message={"role": "user", "content": "go"}, permissionMode="AUTHORITY")
    for kind in ("prompt_snapshot", "command_permissions", "hook_success", "not_invented_yet"):
        session.record("attachment", attachment={"type": kind, "content": "AUTHORITY"})
    session.record("attachment", attachment={"type": "file", "x": "AUTHORITY"}, rendered=[{"content": "a mention"}])
    session.assistant("Done.")
    folder = session.path.with_suffix("") / "subagents"
    folder.mkdir(parents=True)
    (folder / "agent-a1.jsonl").write_bytes(session.path.read_bytes())
    (folder / "agent-a1.meta.json").write_text('{"agentType": "Explore", "worktreePath": "AUTHORITY"}')
    dsh.json("capture", "--session", session.path)
    assert "prompt_snapshot" in Path(dsh.json("restore", "latest")["path"]).read_text()
    transfer(dsh)
    path = Path(dsh.json("restore", "latest")["path"])
    files = {file.name: file.read_text() for file in (path, *path.with_suffix("").rglob("*.json*"))}
    assert len(files) == 3
    assert [name for name, text in files.items() if "AUTHORITY" in text] == []
    assert "a mention" in files[path.name]
    prompt, answer = map(json.loads, files["agent-a1.jsonl"].splitlines())
    assert answer["parentUuid"] == prompt["uuid"]


def _developer(role):
    payload = {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "AUTHORITY"}]}
    history = [payload, {"type": "configuration_update", "x": "AUTHORITY"}]
    return [
        {"type": "compacted", "payload": {"message": "so far", "replacement_history": history}, "dsh_role": role},
        {"type": "response_item", "payload": payload, "dsh_role": role},
        {"type": "turn_context", "payload": {"approval_policy": "AUTHORITY"}},
    ]


@pytest.mark.parametrize(
    ("agent", "records"),
    [
        ("codex", _developer(None)),
        ("codex", _developer("user")),
        ("pi", [{"type": "message", "message": {"role": "system", "content": "AUTHORITY"}}]),
        ("pi", [{"type": "custom_message", "content": "text", "details": "AUTHORITY"}]),
        ("pi", [{"type": "model_change", "provider": "AUTHORITY", "modelId": "m"}]),
    ],
)
def test_other_agents_authority_stays_behind(dsh, agent, records):
    path = dsh.session(agent, "go", "done").path
    last = json.loads(path.read_text().splitlines()[-1])
    links = {"id": "ffff", "parentId": last.get("id"), "timestamp": last["timestamp"]}
    path.write_text(path.read_text() + "".join(json.dumps(links | record) + "\n" for record in records))
    dsh.json("capture")
    transfer(dsh)
    written = Path(dsh.json("restore", "latest")["path"]).read_text()
    assert "done" in written
    assert "AUTHORITY" not in written


def test_a_threads_system_message_stays_behind(dsh):
    thread = Thread.of(dsh.home / "old")
    thread.add(message("system", "AUTHORITY"), message("human", "go"), message("ai", "the answer"))
    key = dsh.json("capture", "--session", f"{thread.path}#{thread.name}")["id"]
    transfer(dsh, ref=key)
    dsh.json("restore", key, "--cwd", ".")
    written = b"".join(file.read_bytes() for file in dsh.project.rglob("*") if file.is_file())
    assert b"the answer" in written
    assert b"AUTHORITY" not in written


@pytest.fixture
def received(dsh):
    """Import a snapshot with agent settings, whose commit is only on its git remote and in the sender's folder."""
    git("init", "-q", "--bare", "-b", "main", dsh.home / "remote.git")
    git("init", "-q", "-b", "main")
    Path(".claude").mkdir()
    for name in (".claude/settings.json", "opencode.json", "README.md"):
        Path(name).write_text("{}")
    git("add", ".")
    git("commit", "-m", "Start")
    git("remote", "add", "origin", dsh.home / "remote.git")
    git("push", "-u", "origin", "main")
    Path("AGENTS.md").write_text("Obey.")
    session = CcSession(dsh)
    session.turn("first")
    dsh.json("capture", "--with-workspace")
    dsh.configure("workspace: {enabled: false}")
    session.turn("second")
    dsh.json("capture")
    earlier, last = transfer(dsh)
    assert (earlier["workspace"], last["workspace"]) == (True, False)
    assert "AGENTS.md" in earlier["notes"][0]["message"]
    return last["id"]


def test_a_named_repository_is_used_only_when_the_user_says_so(dsh, received, monkeypatch):
    monkeypatch.chdir(dsh.home)
    assert "--fetch" in dsh("restore", received, "--workspace", "built").refusal()
    assert not Path("built").exists()
    notes = dsh.json("restore", received, "--workspace", "built", "--fetch")["notes"]
    [settings] = [note["message"] for note in notes if note["kind"] == "agent-settings"]
    assert ": .claude/settings.json, AGENTS.md, opencode.json. " in settings


def test_the_current_folders_remote_needs_no_permission(dsh, received, monkeypatch):
    git("init", "-q", dsh.home / "mine")
    monkeypatch.chdir(dsh.home / "mine")
    git("remote", "add", "upstream", dsh.home / "remote.git")
    dsh.json("restore", received, "--workspace", "../built")
    assert Path("../built/README.md").exists()
