"""Tests push and pull under ordinary faults: cloned disks, backups, late files, and remotes that are away."""

import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import threading
from contextlib import closing
from unittest.mock import patch

import pytest

from dsh_resume.store.pack import InputFile
from dsh_resume.transfer.backend import FolderRemote
from dsh_resume.transfer.fetch import Fetcher
from tests.support.dsh import COMMAND
from tests.transfer.remotes.homes import Machine, noise


def test_a_copied_stores_entry_arrives_after_later_ones_of_the_same_log(dsh, machine, share, monkeypatch):
    a, twin = machine("a"), Machine(dsh, monkeypatch, "twin")
    keys = {a.save(b"first")}
    a.json("push")
    shutil.copytree(a.data, twin.data)
    before = set(share.glob("logs/*/*"))
    keys.add(twin.save(b"on the laptop"))
    twin.json("push")
    (late,) = set(share.glob("logs/*/*")) - before
    late.rename(dsh.home / "late")
    for data in (b"on the desktop", b"and more there"):
        keys.add(a.save(data))
        a.json("push")
        a.json("pull")
    (dsh.home / "late").rename(late)
    for peer in (a, twin):
        peer.json("pull")
        assert set(peer.names()) == keys


@pytest.mark.parametrize("fault", ["push --again", "an evicted entry"])
def test_a_deletion_outlasts_a_push_that_starts_over(dsh, machine, share, fault):
    a, b, c = map(machine, "abc")
    secret = dsh.session("cc", "The vault phrase", "Yes")
    a.capture(secret)
    kept = a.capture(dsh.session("pi"))
    a.json("push")
    b.json("pull")
    a.json("forget", "--session", secret.id, "--yes")
    if fault == "push --again":
        a.json("push", "--again")
    else:
        entry = max(share.glob("logs/*/*"))
        entry.rename(dsh.home / "evicted")
        a.json("push")
        (dsh.home / "evicted").rename(entry)
    for peer in (b, c):
        peer.json("pull")
        assert set(peer.names()) == {kept}


def test_a_store_put_back_from_a_backup_gets_the_rest_from_the_remote(dsh, machine):
    a = machine("a")
    keys = {a.save(b"one")}
    shutil.copy(a.data / "store/store.db", dsh.home / "backup")
    keys |= {a.save(b"two"), a.save(b"three")}
    a.json("push")
    shutil.copy(dsh.home / "backup", a.data / "store/store.db")
    assert len(a.names()) == 1
    assert "put back from a backup" in a("pull").err
    assert set(a.names()) == keys
    assert a("pull") == (0, "Nothing new from team.\n", "")


def test_a_pull_that_erases_names_the_copies_that_were_restored_here(dsh, machine):
    a, b, session = machine("a"), machine("b"), dsh.session("cc", "The vault phrase", "Yes")
    key = a.capture(session)
    a.json("push")
    b.json("pull")
    copy = b.json("restore", key)
    b.json("capture", "--session", copy["path"])
    a.json("forget", "--session", session.id, "--yes")
    a.json("push")
    said = b("pull").out
    assert copy["path"] in said
    assert f"dsh forget --session {copy['session_id']}" in said
    assert key not in b.names()


def test_a_first_pull_of_a_growing_file_handles_each_byte_a_few_times(machine):
    a, b, data = machine("a"), machine("b"), noise(1_000_000)
    keys = {size: a.save(data[:size]) for size in range(100_000, len(data) + 1, 30_000)}
    a.json("push")
    with (
        patch.object(Fetcher, "_assemble", autospec=True, side_effect=Fetcher._assemble) as assemble,
        patch.object(InputFile, "take", autospec=True, side_effect=InputFile.take) as take,
    ):
        b.json("pull")
    assert assemble.call_count == 1
    assert len(data) <= sum(call.args[1] for call in take.call_args_list) < 3 * len(data)
    assert all(b.content(key) == data[:size] for size, key in keys.items())


def test_a_pull_asks_for_several_pieces_at_once(machine, monkeypatch):
    a, b, together, get = machine("a"), machine("b"), threading.Barrier(4), FolderRemote.get
    for seed in range(4):
        a.save(noise(100, seed))
    a.json("push")

    def get_together(remote, name):
        if name.startswith("data/"):
            together.wait(60)
        return get(remote, name)

    monkeypatch.setattr(FolderRemote, "get", get_together)
    assert len(b.json("pull")["snapshots"]) == 4


@pytest.mark.parametrize("command", ["push", "pull", "sync"])
def test_a_mount_point_with_nothing_mounted_is_an_error(dsh, machine, share, monkeypatch, command):
    with monkeypatch.context() as mounted:
        mounted.setattr(os.path, "ismount", lambda path: str(path) in ("/", str(share)))
        a = machine("a")
    a.save(b"one")
    assert f"nothing is mounted at {share}" in a(command).refusal()
    assert list(share.iterdir()) == []
    assert len(a.json("push", "--again")["snapshots"]) == 1
    assert a(command).code == 0


def test_a_remote_that_has_become_empty_is_not_taken_for_one_with_nothing_new(machine, share):
    a, b = machine("a"), machine("b")
    a.save(b"one")
    a.json("push")
    b.json("pull")
    shutil.rmtree(share)
    share.mkdir()
    assert all("is empty now" in b(command).refusal() for command in ("pull", "sync"))


def test_a_missing_bucket_is_an_error_and_is_not_created(dsh, seaweed):
    options = {"prefix": seaweed.prefix, "env": os.environ | seaweed.environment}
    assert "NoSuchBucket" in dsh.process("remote", "add", "team", "s3://mistyped/dsh", **options).err
    dsh.json("capture", "--session", dsh.session().path)
    for command in ("push", "sync"):
        assert "Create the bucket" in dsh.process(command, **options).refusal()


@pytest.mark.posix("Windows cannot send Ctrl-C to one process")
def test_ctrl_c_ends_a_transfer_with_a_server_that_never_answers(dsh, monkeypatch):
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(variable, "made-up")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        dsh.configure(f"remotes: {{team: {{url: 's3://b/x', endpoint: 'http://127.0.0.1:{server.getsockname()[1]}'}}}}")
        process = subprocess.Popen(
            [*COMMAND, "sync"],
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        try:
            with server.accept()[0] as connection:
                connection.recv(1)
                process.send_signal(signal.SIGINT)
                _, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode != 0
    assert b"Traceback" not in errors
    assert b"Cannot" not in errors  # It did not wait for the request to fail.


def test_a_pull_that_skipped_a_snapshot_does_not_say_that_nothing_is_new(machine, share):
    a, b = machine("a"), machine("b")
    a.save(b"one")
    a.json("push")
    for piece in share.glob("data/*"):
        piece.unlink()
    code, out, _ = b("pull")
    assert (code, out.splitlines()[-1]) == (3, "The pull from team is not complete.")
    assert "Nothing new" not in out


def test_a_push_that_skipped_a_snapshot_does_not_say_that_nothing_is_new(machine):
    a = machine("a")
    a.save(noise(1000))
    with closing(sqlite3.connect(a.data / "store/store.db")) as db, db:
        db.execute("UPDATE extent SET frame = zeroblob(length(frame))")
    code, out, _ = a("push")
    assert (code, out.splitlines()[-1]) == (3, "The push to team is not complete.")
    assert "Nothing new" not in out
