"""What is saved automatically, how it is shown, and the log."""

import pytest

from dsh_resume.autosave.save import autosave
from dsh_resume.ops.autosave_log import MAX_LOG_BYTES, AutosaveLog
from dsh_resume.ops.discovery import choose_session
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store.model import MID_TURN


def save(session):
    with Runtime() as runtime:
        return autosave(runtime, choose_session(runtime, None, str(session.path)), MID_TURN)


@pytest.mark.parametrize(
    ("pattern", "excluded"),
    [
        *((pattern, True) for pattern in ("~/clients", "~/clients/", "~/clients/*", "acme*", "*/clients/*", "~/link")),
        *((pattern, False) for pattern in ("~/client", "cme", "~/clients/other")),
    ],
)
def test_exclude(dsh, pattern, excluded):
    (dsh.home / "link").symlink_to(dsh.home / "clients")
    dsh.configure(f"exclude: ['{pattern}']")
    assert (save(dsh.session(cwd=dsh.home / "clients/acme/web")) is None) == excluded


@pytest.mark.parametrize("value", ["~/clients", "['']", "[[a]]"])
def test_a_bad_exclude_is_refused(dsh, value):
    dsh.configure(f"exclude: {value}")
    assert "exclude" in dsh("list").refusal()


def test_a_forgotten_session_stays_forgotten(dsh):
    session = dsh.session()
    assert save(session)
    dsh.json("forget", "--session", session.id, "--yes")
    assert (save(session), dsh.json("list")) == (None, [])


def test_the_table_shows_only_the_newest_automatic_snapshot(dsh):
    session = dsh.session()
    manual = dsh.json("capture")["id"]
    for _ in range(40):
        session.append(b"\n")
        newest = save(session).id

    shown = dsh("list")

    assert [line[:8] for line in shown.out.splitlines()[1:]] == [newest[:8], manual[:8]]
    assert "left out" in shown.err
    assert [row["trigger"] for row in dsh.json("list")] == [MID_TURN] * 40 + ["manual"]
    assert dsh.json("inspect", newest)["trigger"] == MID_TURN


def test_sessions_shows_what_only_the_store_has(dsh):
    stays, emptied, elsewhere = dsh.session(), dsh.session(), dsh.session(cwd=dsh.home)
    dsh.json("capture", "--all")
    emptied.path.write_bytes(b"")
    elsewhere.path.unlink()

    rows = dsh.json("sessions")

    assert [(row["session_id"], row["only_in_store"]) for row in rows] == [(stays.id, False), (emptied.id, True)]
    assert dsh("sessions", "--all").out.count("only in store") == 2


def test_the_log_is_bounded_and_gives_each_source_its_own_errors(tmp_path):
    log = AutosaveLog(tmp_path, "daemon")
    for number in range(1000):
        log.error(f"{number}\n" + "x" * 1000)
    AutosaveLog(tmp_path, "hook").error("Another's.")
    log.info("No error.")

    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 2 * MAX_LOG_BYTES + 4000
    assert [entry.message[:4] for entry in log.recent_errors()[-2:]] == ["998\n", "999\n"]
