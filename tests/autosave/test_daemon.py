"""The daemon as a process."""

import shutil
from contextlib import suppress

import psutil
import pytest

from dsh_resume.store import Store
from tests.conformance.processes import wait_until
from tests.support.windows import IS_WINDOWS


@pytest.fixture
def start(dsh):
    """Start a daemon, which ends with the test."""

    def started():
        assert dsh.process("daemon", "start").code == 0
        return dsh.json("daemon", "status")["pid"]

    yield started
    with suppress(OSError, psutil.Error):
        psutil.Process(int((dsh.store / "daemon.pid").read_text())).resume()
    dsh("daemon", "stop")


def snapshots(dsh, session):
    with Store(dsh.store) as store:
        return store.snapshots(session_id=session.id)


def wait_for_bytes(dsh, session):
    def is_saved():
        with Store(dsh.store) as store:
            newest = store.snapshots(session_id=session.id, limit=1)
            return newest and b"".join(store.chunks(newest[0].id, session.path.name)) == session.path.read_bytes()

    wait_until(is_saved, lambda: dsh("daemon", "status").out, 30)


def test_events_bring_a_torn_line_and_a_new_agent_and_one_bad_session_stops_nothing(dsh, start):
    session = dsh.session("cc", "One", "Two", "Three")
    whole = session.path.read_bytes()
    session.path.write_bytes(whole[:-20])
    (dsh.home / ".deepagents/.state").mkdir(parents=True)
    (dsh.home / ".deepagents/.state/sessions.db").write_text("not a database")
    pid = start()
    wait_for_bytes(dsh, session)

    session.append(whole[-20:])
    late = dsh.session("pi")
    wait_for_bytes(dsh, session)
    wait_for_bytes(dsh, late)

    assert [snapshot.trigger for snapshot in snapshots(dsh, session)] == ["mid-turn", "mid-turn"]
    assert [(snapshot.trigger, snapshot.reader) for snapshot in snapshots(dsh, late)] == [("turn-end", None)]
    assert ["not a SQLite database" in error["message"] for error in dsh.json("daemon", "status")["errors"]] == [True]
    assert dsh.json("daemon", "start") == {"changed": False, "pid": pid}
    assert "already running" in dsh.process("daemon", "run").refusal()
    psutil.Process(pid).suspend()
    assert "has not exited" in dsh("daemon", "stop", "--timeout", 1).refusal()
    psutil.Process(pid).resume()
    wait_until(lambda: not dsh.json("daemon", "status")["running"], lambda: "It ignored SIGTERM.")
    assert dsh.json("daemon", "stop") == {"changed": False, "pid": None}


def test_events_come_from_a_folder_behind_a_link(dsh, start):
    session = dsh.session("codex", "One", "Two")
    whole = session.path.read_bytes()
    session.path.write_bytes(whole[:-20])
    year = session.path.parents[2]
    year.symlink_to(year.rename(dsh.home / "disk"))
    start()
    wait_for_bytes(dsh, session)
    session.append(whole[-20:])
    wait_for_bytes(dsh, session)


def test_it_follows_the_config_maintains_the_store_and_refills_one_that_was_removed(dsh, start):
    session, private = dsh.session("pi"), dsh.session("pi", cwd=dsh.home / "private")
    dsh.configure("exclude: [private]")
    start()
    wait_for_bytes(dsh, session)
    assert snapshots(dsh, private) == []

    dsh.session("pi", "Fix the parser", "It is fixed.", "Thanks", "Welcome.", session_id=session.id)
    dsh.configure("storage: {max_snapshots: 1, auto_snapshot_interval: 1}")
    wait_for_bytes(dsh, private)
    wait_for_bytes(dsh, session)
    wait_until(
        lambda: [bool(snapshot.reader) for snapshot in snapshots(dsh, session)] == [True], lambda: "No maintenance.", 30
    )

    if not IS_WINDOWS:  # There a folder with an open file cannot be moved.
        shutil.rmtree(dsh.store.rename(dsh.data / "removed"), ignore_errors=True)
        wait_for_bytes(dsh, session)


def test_a_daemon_that_cannot_start_says_why(dsh):
    dsh.store.write_text("a file")
    assert "Cannot lock the store" in dsh.process("daemon", "start").refusal()


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs to limit a running process")
def test_a_full_disk_is_logged_and_outlasted(dsh, start):
    dsh.configure("storage: {auto_snapshot_interval: 1}")
    daemon = psutil.Process(start())
    before = daemon.rlimit(psutil.RLIMIT_FSIZE)
    daemon.rlimit(psutil.RLIMIT_FSIZE, (4000, before[1]))
    session = dsh.session()
    wait_until(lambda: "Cannot use the store" in dsh("daemon", "status").out, lambda: "Nothing was logged.", 30)
    daemon.rlimit(psutil.RLIMIT_FSIZE, before)
    wait_for_bytes(dsh, session)


def test_a_failed_push_is_logged_and_tried_again(dsh, start):
    (share := dsh.home / "share").mkdir()
    dsh.configure("storage: {auto_snapshot_interval: 1}")
    dsh.json("remote", "add", "team", share, "--auto-push")
    dsh.session()
    dsh.json("capture")
    share.rename(unmounted := dsh.home / "unmounted")
    share.write_text("a file")
    before = {path.relative_to(unmounted) for path in unmounted.rglob("*")}
    start()
    wait_until(lambda: "The push to `team` failed" in dsh("daemon", "status").out, lambda: "Nothing was logged.", 30)
    share.unlink()
    unmounted.rename(share)
    wait_until(lambda: {path.relative_to(share) for path in share.rglob("*")} > before, lambda: "No push.", 30)


def test_it_refills_a_store_whose_file_was_moved_away_and_leaves_that_one_whole(dsh, start):
    session = dsh.session("pi")
    start()
    wait_for_bytes(dsh, session)
    moved = dsh.home / "moved"
    moved.mkdir()
    wait_until(lambda: not (dsh.store / "store.db-wal").exists(), lambda: "It keeps the store open.", 30)
    (dsh.store / "store.db").rename(moved / "store.db")
    wait_for_bytes(dsh, session)
    for folder in (moved, dsh.store):
        with Store(folder) as store:
            assert store.verify() == (1, [], [], None)
