"""The functions that search, diagnose, count and clean up, called with a runtime that is not the process's."""

import json
import os
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from dsh_resume.errors import DshError
from dsh_resume.ops.doctor import doctor
from dsh_resume.ops.forget import forget
from dsh_resume.ops.gc import gc
from dsh_resume.ops.host_log import diagnose_log, repair_log
from dsh_resume.ops.repair import repair
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.search import recover_file, search
from dsh_resume.ops.search_folder import search_folder
from dsh_resume.ops.stats import stats
from dsh_resume.ops.tidy import tidy
from dsh_resume.ops.verify import verify
from tests.support.isolation import move_home
from tests.support.work import CcSession


@pytest.fixture
def runtime(dsh, monkeypatch, tmp_path):
    """Return a function that moves the process to an empty home, and opens a runtime for the home of `dsh`."""
    env = dict(os.environ)

    def open_runtime():
        move_home(monkeypatch, tmp_path)
        monkeypatch.chdir(tmp_path)
        return Runtime(cwd=dsh.project, home=dsh.home, env=env)

    yield open_runtime
    assert list(tmp_path.iterdir()) == []


def capture(dsh, *messages, **details):
    session = dsh.session("cc", *messages, **details)
    return session, dsh.json("capture", "--session", session.path)["id"]


def test_search_takes_words_phrases_and_filters(dsh, runtime):
    _, snapshot = capture(dsh, "The walrus sleeps", "Good")
    with runtime() as own:
        (hit,) = search(["sleeps", "walrus"], adapter="claude", project=".", kinds="user", runtime=own)
        assert (hit.id, hit.turn, hit.excerpt) == (snapshot, 1, "The walrus sleeps")
        assert search("walrus sleeps", runtime=own) == [hit]
        assert search("sleeps walrus", runtime=own) == []
        day = hit.time.astimezone().date()
        assert search("walrus", since=day, until=day, runtime=own) == [hit]
        assert search("walrus", since=hit.time, runtime=own) == [hit]
        assert search("walrus", until=hit.time, runtime=own) == []


def test_search_folder_starts_from_the_runtimes_folder(dsh, runtime):
    (dsh.project / "AGENTS.md").write_text("Rules\nFeed the walrus\n")
    with runtime() as own:
        (hit,) = search_folder("walrus", ".", runtime=own)
        assert search_folder("walrus", "~", runtime=own) == [hit]
    assert (hit.path, hit.line) == (str(dsh.project / "AGENTS.md"), 2)


def test_recover_file_returns_what_the_session_wrote(dsh, runtime):
    session, file = CcSession(dsh), dsh.project / "lost.txt"
    session.user("Write it")
    session.call("Write", {"file_path": str(file), "content": "Größe\n"})
    dsh.json("capture")
    with runtime() as own:
        assert recover_file("latest", file, runtime=own) == "Größe\n".encode()


def test_doctor_diagnoses_and_repair_fixes(dsh, runtime):
    session = dsh.session("cc", "One", "1", "Two")
    (dsh.project / "moved").mkdir()
    with runtime() as own:
        checkup = doctor(runtime=own)
        assert [(diagnosis.session_id, diagnosis.state) for diagnosis in checkup.sessions] == [
            (session.id, "interrupted")
        ]
        assert checkup.has_problems
        assert "not-kept" in [finding.kind for finding in checkup.findings]
        repaired = repair(session=session.path, cwd="moved", runtime=own)
        assert (repaired.changed, repaired.cwd) == (True, str(dsh.project / "moved"))
        assert doctor(session=Path(repaired.path), runtime=own).sessions[0].state == "healthy"


def test_a_capped_log_is_found_from_the_runtimes_folder_and_named_as_typed(dsh, runtime):
    line = "\n[2026/9/29 22:53:00.208] [Info] [pid=1] {}\n"
    (folder := dsh.project / "logs").mkdir()
    for name in ("host.log", "host.log.1"):
        (folder / name).write_bytes(bytes(10 << 20) + line.format("started").encode())
    (folder / "other.log").write_text(line.format("diagnostic log write failed: EPERM, rename 'host.log'"))
    with runtime() as own:
        (finding,) = diagnose_log("logs/host.log", runtime=own).findings
        assert (finding.kind, finding.evidence[0].file) == ("log-capped", str(Path("logs/other.log")))
        assert repair_log("logs/host.log", runtime=own).renamed[1].new == str(Path("logs/host.log.capped-1"))
    assert sorted(path.name for path in folder.iterdir()) == ["host.log.1.capped-1", "host.log.capped-1", "other.log"]


def test_stats_writes_its_page_once(dsh, runtime):
    capture(dsh, "One", "1", "Two", "2")
    with runtime() as own:
        assert stats(html="stats.html", runtime=own).totals.turns == 2
        with pytest.raises(DshError, match="exists already"):
            stats(html="stats.html", runtime=own)
    page = (dsh.project / "stats.html").read_text(encoding="utf-8")
    assert "<dd>2</dd>" in page
    assert ".charts {" in page


def test_gc_and_verify_use_the_runtimes_store(dsh, runtime):
    capture(dsh)
    with runtime() as own:
        collected, verified = gc(runtime=own), verify(runtime=own)
    assert (collected.pruned, collected.bytes_after > 0) == (0, True)
    assert (verified.snapshots, verified.findings) == (1, ())


def test_forget_erases_unless_its_confirmation_is_refused(dsh, runtime):
    (session, first), (_, second) = capture(dsh, "One", "1"), capture(dsh, "Two", "2")
    plans = []
    with runtime() as own:
        with pytest.raises(DshError, match="Nothing was forgotten"):
            forget(session=session.path, confirm=plans.append, runtime=own)
        assert [(plan.adapter, plan.session_id, plan.snapshots) for plan in plans] == [("cc", session.id, [first])]
        assert verify(runtime=own).snapshots == 2
        assert forget(session=session.id, confirm=lambda _: True, runtime=own).snapshots == [first]
        assert forget(second, runtime=own).snapshots == [second]
        assert verify(runtime=own).snapshots == 0


def test_tidy_only_lists_until_told(dsh, runtime):
    capture(dsh)
    copy = Path(dsh.json("restore", "latest", "--adapter", "pi")["path"])
    with runtime() as own:
        for options in ({}, {"confirm": lambda _: False}):
            assert [(unused.path, unused.removed) for unused in tidy(**options, runtime=own)] == [(str(copy), False)]
        assert copy.exists()
        assert [unused.removed for unused in tidy(yes=True, runtime=own)] == [True]
    assert not copy.exists()


@pytest.mark.parametrize("has_handler", [True, False])
def test_tidy_spares_a_session_that_changes_while_it_asks(dsh, runtime, has_handler):
    capture(dsh)
    changed, other = (Path(dsh.json("restore", "latest", "--adapter", "pi")["path"]) for _ in range(2))

    def continue_session(_sessions):
        parent = json.loads(changed.read_text().splitlines()[-1])["id"]
        prompt = {"type": "message", "id": "next", "parentId": parent, "message": {"role": "user", "content": "Go on"}}
        changed.write_text(f"{changed.read_text()}{json.dumps(prompt)}\n")
        return True

    errors = []
    with runtime() as own:
        sessions = tidy(confirm=continue_session, on_error=errors.append if has_handler else None, runtime=own)
    assert {unused.path: unused.removed for unused in sessions} == {str(changed): False, str(other): True}
    assert (changed.exists(), other.exists()) == (True, False)
    assert (len(errors), len(own.warnings.notes)) == ((1, 0) if has_handler else (0, 1))
    assert "no longer unused" in [*errors, *own.warnings.notes][0].message


@pytest.mark.parametrize(
    ("function", "arguments", "problem"),
    [
        (search, {"words": " "}, "no words"),
        (search, {"words": "a", "limit": 0}, "0 hits"),
        (search, {"words": "a", "kinds": ["users"]}, "users"),
        (search, {"words": "a", "until": date.max}, "9999"),
        (search, {"words": "a", "since": datetime(1, 1, 1, tzinfo=UTC)}, "year 1"),
        (search_folder, {"words": [], "folder": "."}, "no words"),
        (search_folder, {"words": "a", "folder": ".", "depth": -1}, "-1"),
        (doctor, {"session": "a", "everywhere": True}, "cannot be combined"),
        (doctor, {"pid": 0}, "not a process id"),
        (doctor, {"port": 0}, "not a TCP port"),
        (repair, {"undo": True, "max_tokens": 50_000}, "`undo`"),
        (forget, {}, "either"),
        (forget, {"refs": "latest", "session": "a"}, "either"),
        (forget, {"refs": "latest", "adapter": "cc"}, "`adapter`"),
    ],
)
def test_a_wrong_argument_is_refused_with_a_next_step(runtime, function, arguments, problem):
    with runtime() as own, pytest.raises(DshError, match=problem) as caught:
        function(**arguments, runtime=own)
    assert caught.value.hint
