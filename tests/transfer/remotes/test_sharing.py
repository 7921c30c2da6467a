"""Tests push and pull between homes, over a folder."""

import base64
import hashlib
import shutil
from unittest.mock import Mock

import pyrage
import pytest
import zstandard

from dsh_resume.errors import DshError
from dsh_resume.transfer import remote_format
from dsh_resume.transfer.backend import FolderRemote
from dsh_resume.transfer.remote_format import Logs
from tests.adapters.opencode import helpers as opencode
from tests.conformance.processes import wait_until
from tests.support.made_up import made_up
from tests.support.windows import IS_WINDOWS
from tests.transfer.remotes.homes import Machine, noise, objects, unpacked

SECRET = made_up()["Anthropic"]


def test_two_machines_that_continue_a_session_both_get_both_forks(dsh, machine):
    a, b = machine("a"), machine("b")
    session = dsh.session("cc", "One", "Two")
    ids = {a.capture(session)}
    a.json("push")
    assert b.json("pull")["snapshots"] == [*ids]
    for peer, word in ((a, "Office"), (b, "Home")):
        ids.add(peer.capture(dsh.session("cc", "One", "Two", word, "Done", session_id=session.id)))
        assert len(peer.json("push")["snapshots"]) == 1
    for peer in (a, b):
        assert len(peer.json("pull")["snapshots"]) == 1
        assert set(peer.names()) == ids
        assert "fork" in peer("log").out
        assert (peer.json("push")["bytes"], peer.json("pull")["bytes"], peer("verify").code) == (0, 0, 0)


def test_only_what_is_missing_is_transferred_either_way(machine, monkeypatch):
    a, b, data = machine("a"), machine("b"), noise(300_000)
    for state in (data, data + b"more", data[:200_000] + b"rewritten", b""):
        key = a.save(state)
        sent, received = a.json("push")["bytes"], b.json("pull")["bytes"]
        assert b.content(key) == state
        assert state == data or max(sent, received) < 2000
    c = machine("c")
    assert len(c.json("pull")["snapshots"]) == 4
    key = c.save(noise(900, 1))
    c.json("push")
    a.json("pull")
    assert a.content(key) == noise(900, 1)

    monkeypatch.setattr(FolderRemote, "put", None)
    monkeypatch.setattr(FolderRemote, "get", None)
    assert (a("push").out, a("pull").out) == ("Nothing new for team.\n", "Nothing new from team.\n")


def test_a_push_builds_on_what_was_pulled(machine):
    a, b, data = machine("a"), machine("b"), noise(300_000)
    a.save(data)
    a.json("push")
    b.json("pull")
    b.save(data + b"more")
    assert b.json("push")["bytes"] < 2000


def test_an_interrupted_push_shows_nothing_and_continues_where_it_stopped(machine, monkeypatch):
    a, b, put, puts = machine("a"), machine("b"), FolderRemote.put, []

    def failing(self, name, data):
        puts.append(name)
        if len(puts) == 4:
            raise DshError("The line is down.", hint="Try again.")
        put(self, name, data)

    monkeypatch.setattr(remote_format, "PIECE_BYTES", 100_000)
    monkeypatch.setattr(FolderRemote, "put", failing)
    key = a.save(noise(400_000))
    a("push").refusal()
    assert b.json("pull")["snapshots"] == []
    assert a.json("push")["bytes"] < 110_000
    b.json("pull")
    assert b.content(key) == noise(400_000)


def test_with_recipients_the_remote_learns_nothing(dsh, machine, share):
    key, other = (pyrage.x25519.Identity.generate() for _ in range(2))
    (dsh.home / "key").write_text(str(key))
    (dsh.home / "other").write_text(str(other))
    a, b = (machine(name, "--recipient", key.to_public()) for name in "ab")
    session = dsh.session("cc", f"A private title {SECRET.text}", "Yes")
    snapshot = a.capture(session, "--name", "private-name")
    a.json("push")

    seen = b"".join(bytes(path.relative_to(share)) + path.read_bytes() for path in objects(share))
    for known in ("private", SECRET.core, session.id, snapshot, hashlib.sha256(session.path.read_bytes()).hexdigest()):
        assert known.encode() not in seen
    for path in objects(share):
        assert path.name.endswith(hashlib.sha256(path.read_bytes()).hexdigest())
        assert zstandard.decompress(pyrage.decrypt(path.read_bytes(), [key]))
    assert "--identity" in b("pull").refusal()
    assert "none of the given keys" in b("pull", "--identity", dsh.home / "other").refusal()
    b.json("pull", "--identity", dsh.home / "key")
    assert b.names() == {snapshot: ("private-name",)}


@pytest.mark.parametrize("flag", ["--redact", "--allow-secrets"])
def test_a_secret_holds_its_session_back(dsh, machine, share, flag):
    a, b = machine("a"), machine("b")
    clean, session = a.capture(dsh.session("pi")), dsh.session("cc", "One", "Two")
    first = a.capture(session)
    a.json("push")
    messages = ["One", "Two", f"Use {SECRET.text}", "Done"]
    leaky = a.capture(dsh.session("cc", *messages, session_id=session.id))
    for _ in range(2):
        refusal = a("push").refusal()
        assert (leaky[:12] in refusal, SECRET.core in refusal) == (True, False)
    assert SECRET.core.encode() not in unpacked(share)
    assert [row["remote"] for row in a.json("daemon", "status")["held_back"]] == ["team"]

    (sent,) = a.json("push", flag)["snapshots"]
    assert (sent == leaky) == (SECRET.core.encode() in unpacked(share)) == (flag == "--allow-secrets")
    assert a.json("daemon", "status")["held_back"] == a.json("push")["snapshots"] == []
    assert set(b.json("pull")["snapshots"]) == {clean, first, sent}
    a.capture(dsh.session("cc", *messages, "More", "Done", session_id=session.id))
    assert a("push").code == (flag == "--redact")


def test_an_encoded_secret_is_found_in_a_state_that_a_longer_one_has_replaced(dsh, machine, share):
    a, db = machine("a"), opencode.Database(dsh, "2")
    encoded = base64.b64encode(f"Use {SECRET.text}".encode()).decode()
    db.second(("user", {"text": "Why?", "files": [{"mime": "text/plain", "name": "a.txt", "data": encoded}]}))
    leaky = a.json("capture", "--session", opencode.ID)["id"]
    db.sql("UPDATE session_message SET data = json_set(data, '$.files', json('[]'), '$.text', ?)", "Go on. " * 500)
    a.json("capture", "--session", opencode.ID)
    assert leaky[:12] in a("push").refusal()
    assert encoded.encode() not in unpacked(share)


def test_a_remote_in_a_folder_that_is_missing_gets_a_warning(dsh):
    assert "did not exist" in " ".join(dsh("remote", "add", "typo", "~/Dropbx/dsh").err.split())
    assert dsh("remote", "add", "beside", "~/Dropbx/other").err == ""


def test_a_secret_that_two_pushes_would_split_or_that_is_a_name_is_found(machine, share):
    a, start = machine("a"), b"line\n" * 200 + SECRET.text.encode()[:8]
    key = a.save(start)
    a.json("push")
    a.json("tag", key, SECRET.text)
    assert "a name of" in a("push").refusal()
    a.save(start + SECRET.text.encode()[8:] + b"\n")
    assert "new part of native f" in a("push").refusal()
    assert SECRET.core.encode() not in unpacked(share)


def test_names_and_deletions_are_transferred(dsh, machine):
    a, b, session = machine("a"), machine("b"), dsh.session()
    key, other = a.capture(session, "--name", "first"), a.capture(dsh.session("pi"))
    a.json("push")
    b.json("pull")
    b.json("tag", key, "second")
    b.json("push")
    a.json("pull")
    assert a.names() == b.names() == {key: ("first", "second"), other: ()}

    assert "The remote `team` keeps its copy" in a("forget", "--session", session.id).out
    a.json("push")
    assert b.json("pull")["erased"] == [key]
    for peer in (a, b, machine("c")):
        peer.json("pull", "--again")
        assert set(peer.names()) == {other}

    assert a.capture(session) == key
    a.json("push")
    assert b.json("pull")["snapshots"] == [key]


def test_a_deletion_elsewhere_never_erases_what_was_captured_here(dsh, machine):
    a, b = machine("a"), machine("b")
    key = a.capture(dsh.session())
    a.json("push")
    b.json("pull")
    b.json("forget", key)
    b.json("push")
    assert f"dsh forget {key[:12]}" in a("pull").out
    assert (set(a.names()), b.json("pull", "--again")["snapshots"]) == ({key}, [])


def test_what_is_pruned_here_is_not_pulled_again_unless_asked(machine):
    a, b = machine("a"), machine("b")
    for number in range(1, 5):
        a.save(b"line\n" * number, "turn-end")
    a.json("push")
    b.json("pull")
    with (b.data / "config.yaml").open("a") as config:
        config.write("storage: {max_snapshots: 1}\n")
    assert b.json("gc")["pruned"] == 3
    a.json("push", "--again")
    assert b.json("pull")["snapshots"] == []
    assert len(b.json("pull", "--again")["snapshots"]) == 3


def test_a_limited_pull_brings_origins_and_leaves_the_rest_for_later(dsh, machine):
    a, b = machine("a"), machine("b")
    origin, elsewhere = a.capture(dsh.session()), a.capture(dsh.session("pi", cwd="/srv/other"))
    last = a.capture(dsh.session("codex"))
    moved = a.json("restore", origin, "--adapter", "pi")
    copy = a.json("capture", "--session", moved["path"])["id"]
    a.json("push")
    assert set(b.json("pull", "--session", moved["session_id"])["snapshots"]) == {origin, copy}
    assert b.json("pull", "--project", ".")["snapshots"] == [last]
    assert b.json("pull")["snapshots"] == [elsewhere]


@pytest.mark.parametrize("harm", ["flip", "remove", "swap"])
def test_a_bad_object_costs_only_its_snapshot_until_it_is_pushed_again(dsh, machine, share, harm):
    a, b = machine("a"), machine("b")
    key = a.save(noise(5000))
    a.json("push")
    (piece,), (entry,) = (share / "data").iterdir(), share.glob("logs/*/*")
    other = a.capture(dsh.session())
    a.json("push")
    if harm == "swap":  # well-formed and rightly named, but not the announced bytes
        forged = zstandard.compress(b"null\n" + noise(5000, 1))
        piece.with_name(name := hashlib.sha256(forged).hexdigest()).write_bytes(forged)
        log = zstandard.compress(zstandard.decompress(entry.read_bytes()).replace(piece.name.encode(), name.encode()))
        entry.rename(entry.with_name(entry.name[:11] + hashlib.sha256(log).hexdigest())).write_bytes(log)
    elif harm == "flip":
        piece.write_bytes(piece.read_bytes()[:-1] + b"?")
    else:
        piece.unlink()

    pulled = b.json("pull", code=3)
    assert (pulled["snapshots"], [note["kind"] for note in pulled["notes"]]) == ([other], ["not-pulled"])
    a.json("push", "--again")
    b("pull")
    assert (b.content(key), b("pull").code, b("verify").code) == (noise(5000), 0, 0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b'{"version": 2}', "Upgrade"),
        (lambda: b"[" * 5000, "not a log entry"),
        (lambda: bytes(65 << 20), "unpacks to more"),
        (lambda: b'{"snapshots": [{"record": "{}", "pieces": []}]}', "not valid"),
        (lambda: b'{"snapshots": [{"record": "", "pieces": ["../../x"]}]}', "not a log entry"),
    ],
)
def test_a_bad_entry_is_refused_with_its_cause(machine, share, content, cause):
    a, data, remote = machine("a"), zstandard.compress(content()), FolderRemote(share)
    remote.put(f"writers/{'0' * 16}", b"")
    remote.put(f"logs/{'0' * 16}/{1:010}-{hashlib.sha256(data).hexdigest()}", data)
    assert cause in a.json("pull", code=3)["notes"][0]["message"]


def test_late_entries_an_emptied_remote_and_a_copied_store(dsh, machine, share, monkeypatch):
    a, b = machine("a"), machine("b")
    for data in (b"1", b"2", b"3"):
        a.save(data)
        a.json("push")
    late = sorted(share.glob("logs/*/*"))[1]
    late.rename(dsh.home / "late")
    assert len(b.json("pull")["snapshots"]) == 2
    (dsh.home / "late").rename(late)
    assert len(b.json("pull")["snapshots"]) == 1

    twin = Machine(dsh, monkeypatch, "twin")
    shutil.copytree(a.data, twin.data)
    for peer, data in ((a, b"4"), (a, b"5"), (twin, b"6")):
        key = peer.save(data)
        peer.json("push")
        assert b.json("pull")["snapshots"] == [key]

    shutil.rmtree(share)
    assert "is not there" in a("push").refusal()
    share.mkdir()
    assert len(a.json("push")["snapshots"]) == 5


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_adding_and_removing_remotes_leaves_the_rest_of_the_config(dsh, newline):
    text = "# mine\nremotes:\n  old: ~/old\n\n# kept\nstorage:\n  max_snapshots: 7  # few\n".replace("\n", newline)
    dsh.configure(text)
    folder = "a #folder" if IS_WINDOWS else "a: folder"  # YAML needs either in quotes.
    dsh.json("remote", "add", "new", folder, "--auto-push")
    assert [(row["name"], row["url"]) for row in dsh.json("remote", "list")] == [
        ("old", str(dsh.home / "old")),
        ("new", str(dsh.project / folder)),
    ]
    assert "2 remotes" in dsh("push").refusal()
    assert "already" in dsh("remote", "add", "old", "x").refusal()
    for name in ("old", "new"):
        dsh.json("remote", "remove", name)
    assert dsh.config_file.read_bytes().decode() == text.replace(f"remotes:{newline}  old: ~/old{newline}", "")
    assert "no remote" in dsh("pull").refusal()


@pytest.mark.parametrize(
    "arguments",
    [
        ["s3://id:hunter2@bucket/x"],
        ["https://id:hunter2@example.invalid/x"],
        ["git@example.invalid:x"],
        [""],
        ["s3://bucket", "--endpoint", "http://id:hunter2@127.0.0.1"],
        ["folder", "--region", "eu-west-1"],
        ["folder", "--recipient", "age1hunter2"],
        ["folder", "--identity", "missing"],
    ],
)
def test_a_bad_remote_is_refused_without_repeating_a_password(dsh, arguments):
    assert "hunter2" not in dsh("remote", "add", "x", *arguments).refusal()
    assert not dsh.config_file.exists()


def test_the_daemon_pushes_and_says_what_it_holds_back(dsh, share):
    dsh.json("remote", "add", "team", share, "--auto-push")
    dsh.session("pi", "A clean session", "Yes")
    dsh.session("cc", "One", f"Use {SECRET.text}")
    assert dsh.process("daemon", "start").code == 0
    try:
        wait_until(lambda: dsh.json("daemon", "status")["held_back"], lambda: dsh("daemon", "status").out, 30)
        assert "Held back" in dsh("daemon", "status").out
    finally:
        dsh("daemon", "stop")
    assert (b"A clean session" in unpacked(share), SECRET.core.encode() in unpacked(share)) == (True, False)


@pytest.mark.parametrize("before", ["a pull", "an interrupted push"])
def test_a_store_without_a_log_builds_on_nothing_that_an_emptied_remote_lost(machine, share, monkeypatch, before):
    a, b, c = map(machine, "abc")
    if before == "a pull":
        a.save(noise(5000))
        a.json("push")
        b.json("pull")
    else:
        b.save(noise(5000))
        with monkeypatch.context() as patch:
            patch.setattr(Logs, "append", Mock(side_effect=DshError("Cut off.", hint="Try again.")))
            b("push").refusal()
    shutil.rmtree(share)
    share.mkdir()
    key = b.save(noise(5000) + b"more")
    b.json("push")
    assert len(c.json("pull")["snapshots"]) == 2
    assert c.content(key) == noise(5000) + b"more"


def test_a_new_recipient_gets_everything_also_if_a_pull_comes_first(dsh, machine, share):
    old, new = (pyrage.x25519.Identity.generate() for _ in range(2))
    (dsh.home / "old").write_text(str(old))
    (dsh.home / "new").write_text(str(new))
    both = "--recipient", old.to_public(), "--recipient", new.to_public()
    a = machine("a", *both[:2])
    a.save(noise(5000))
    a.json("push")
    b = machine("b", *both, "--identity", dsh.home / "old")
    b.json("pull")
    key = b.save(noise(5000) + b"more")
    assert len(b.json("push")["snapshots"]) == 2

    c = machine("c", *both[2:], *both[:2], "--identity", dsh.home / "new")
    assert len(c.json("pull", code=3)["snapshots"]) == 2  # a's entry stays closed
    assert c.content(key) == noise(5000) + b"more"
    assert c.json("push")["snapshots"] == c.json("pull", code=3)["snapshots"] == []


def test_forgotten_recipients_put_no_plain_text_on_an_encrypted_remote(machine, share):
    a, b = machine("a", "--recipient", pyrage.x25519.Identity.generate().to_public()), machine("b")
    a.save(b"1")
    a.json("push")
    before = objects(share)
    b.save(b"2")
    assert "--recipient" in b("push").refusal()
    assert objects(share) == before


def test_a_filter_that_matches_nothing_is_pointed_out(machine):
    a, b = machine("a"), machine("b")
    a.save(b"1")
    a.json("push")
    assert [note["kind"] for note in b.json("pull", "--session", "typo")["notes"]] == ["left-on-remote"]
