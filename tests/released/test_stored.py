"""What 0.1.0 stored is opened whole: the store, remotes, workspace, handoff note, config and redaction key."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest

from tests.released.common import FIXTURES, another_store, git, golden, kinds, unpack_machine
from tests.released.sessions import PROMPTS, make_repository
from tests.support.made_up import made_up

SCHEMAS = Path(__file__).parents[2] / "schemas"
SECRET = made_up()["npm"]
each_remote = pytest.mark.parametrize("remote", ["plain", "encrypted"])


@pytest.fixture
def machine(dsh):
    unpack_machine(dsh)
    return golden("machine")


def stored(dsh):
    """Returns all snapshots by id, each with what must never change about it."""
    found = {}
    for each in dsh.json("list"):
        inspected = dsh.json("inspect", each["id"])
        found[each["id"]] = {
            key: each[key] for key in ("adapter", "session_id", "name", "trigger", "parent", "created")
        }
        found[each["id"]]["files"] = {file["name"]: file["sha256"] for file in inspected["files"]}
        found[each["id"]]["turns"] = inspected["turns"]
    return found


def redacted(dsh, folder):
    """Returns the prompt of a session with a secret, as a redacted export has it."""
    dsh.session("pi", f"The key is {SECRET.text}", "Noted.", session_id="leak")
    dsh.json(
        "export", dsh.json("capture", "--session", "leak")["id"], "--redact", "--format", "ir", "-o", folder / "ir"
    )
    return next(node for node in json.loads((folder / "ir").read_bytes())["messages"] if node["role"] == "user")[
        "parts"
    ]


def _has_the_workspace_and_the_note(dsh, machine):
    folder = dsh.home / "rebuilt"
    dsh.json("restore", "work", "--workspace", folder)
    assert git(folder, "rev-parse", "HEAD") == machine["commit"]
    assert git(folder, "status", "--porcelain").splitlines() == [
        " M cart.py",
        " D old.py",
        "A  staged.py",
        "?? notes.txt",
    ]
    assert [(folder / name).read_text() for name in ("cart.py", "notes.txt")] == ["total = 2\n", "Round once.\n"]
    assert dsh.json("handoff", "show", "work")["next_action"] == machine["handoff"]["next_action"]


def test_the_store_holds_all_that_it_did(dsh, machine):
    assert dsh.json("verify")["findings"] == []
    assert stored(dsh) == golden("snapshots")
    _has_the_workspace_and_the_note(dsh, machine)


@each_remote
def test_nothing_is_sent_or_fetched_again(dsh, machine, remote):
    before = sorted((dsh.home / remote).rglob("*"))
    for command in ("push", "pull"):
        done = dsh.json(command, remote)
        assert (done["snapshots"], done["events"], done["notes"]) == ([], 0, [])
    assert sorted((dsh.home / remote).rglob("*")) == before


@each_remote
def test_a_new_store_pulls_everything_and_what_is_pushed_later(dsh, machine, remote):
    laptop = dsh.home / "laptop"
    laptop.mkdir()
    shutil.copy(dsh.config_file, laptop)
    with another_store(laptop):
        assert dsh.json("pull", remote)["notes"] == []
        assert stored(dsh) == golden("snapshots")
        _has_the_workspace_and_the_note(dsh, machine)

    dsh.session("codex", *["Go on", "Done."] * 3, session_id=machine["automatic"])
    later = dsh.json("capture", "--session", machine["automatic"])["id"]
    assert dsh.json("push", remote)["snapshots"] == [later]
    assert len(list((dsh.home / remote / "writers").iterdir())) == 1
    with another_store(laptop):
        assert dsh.json("pull", remote)["snapshots"] == [later]


def test_an_encrypted_bundle_opens_with_its_key_alone(dsh, machine):
    with another_store(dsh.home / "laptop"):
        assert dsh.json("import", FIXTURES / "encrypted.dsh", code=1)["error"]["kind"] == "locked"
        [imported] = dsh.json("import", FIXTURES / "encrypted.dsh", "--identity", dsh.home / "key.txt")
        assert golden("snapshots")[imported["id"]]["name"] == "work"


def test_an_ir_document_fits_the_schema_and_is_imported(dsh):
    names = {file.name.removesuffix(".schema.json") for file in SCHEMAS.iterdir()}
    assert {"base", "environment", "extension", "session", "workspace"} <= names
    document = FIXTURES / "session.json"
    jsonschema.validate(json.loads(document.read_bytes()), json.loads((SCHEMAS / "session.schema.json").read_bytes()))
    [imported] = dsh.json("import", document)
    assert imported["id"] == golden("machine")["ir_id"]
    assert [turn["prompt"] for turn in dsh.json("inspect", imported["id"])["outline"]["turns"]] == PROMPTS


def test_a_handoff_note_has_all_its_fields(dsh, machine):
    shown = dsh.json("handoff", "show")
    assert {key: shown[key] for key in machine["handoff"]} == machine["handoff"]
    assert "handoff-unreadable" not in kinds(shown)


def test_a_secret_gets_the_same_placeholder(dsh, machine):
    assert SECRET.core not in str(machine["redacted"])
    assert redacted(dsh, dsh.home) == machine["redacted"]


def test_the_config_that_init_wrote_is_valid(dsh):
    dsh.configure((FIXTURES / "config-of-init.yaml").read_bytes())
    assert dsh.json("init")["created"] is False


def test_a_config_with_every_setting_is_obeyed(dsh):
    text = (FIXTURES / "config-of-all.yaml").read_text()
    dsh.configure(text)
    assert dsh.json("init")["store"] == str(dsh.home / "snapshots")
    adapters = {each["name"]: each for each in dsh.json("adapters")}
    assert (adapters["cc"]["session_dir"], adapters["codex"]["enabled"]) == (str(dsh.home / "claude"), False)
    assert [(each["name"], each["encrypted"], each["auto_push"]) for each in dsh.json("remote", "list")] == [
        ("bucket", True, False),
        ("drive", False, True),
    ]

    make_repository(dsh.project)
    for name in ("vault", ".env.public"):
        (dsh.project / name).write_text("A=1\n")
    dsh.session("pi", "Ticket ACME-123456 is from anna@example.com", "Noted.")
    key = dsh.json("capture", "--with-workspace")["id"]
    dsh.json("restore", key, "--workspace", dsh.home / "rebuilt")
    assert [(dsh.home / "rebuilt" / name).exists() for name in ("vault", ".env.public")] == [False, True]
    dsh.json("export", key, "--redact", "-o", "page.md")
    assert [word in Path("page.md").read_text() for word in ("Noted", "123456", "anna@")] == [True, False, False]

    elsewhere = dsh.session("pi", cwd="/Users/anna/src")
    moved = dsh.json("switch", "langgraph", "--session", elsewhere.id)
    assert (moved["cwd"], moved["path"]) == (str(dsh.project), str(dsh.home / "graph.db"))

    dsh.configure(f"{text}no_such_setting: 1\n")
    assert dsh("list").code == 1
