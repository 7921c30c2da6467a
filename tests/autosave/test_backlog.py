"""The daemon's loop, one step at a time."""

from dsh_resume.autosave import backlog, daemon
from dsh_resume.ops.autosave_log import daemon_log
from dsh_resume.ops.runtime import Runtime


def test_a_new_write_is_saved_before_the_backlog_and_stays_the_latest(dsh, monkeypatch):
    monkeypatch.setattr(backlog, "_SLICE_SECONDS", 0)
    old = [dsh.session("cc", f"Task {n}", "Done.", started=10 * n) for n in range(5)]
    said = []
    with Runtime() as runtime:
        loop = daemon._Daemon(runtime, daemon._Logger(daemon_log(runtime), said.append), dsh.data, lambda: False)
        loop._step(set())
        dsh.session("cc", "Task 3", "Done.", "More", "Yes.", session_id=old[3].id, started=30, active=99)
        loop._step({"cc"})
        assert not said
        for _ in range(2):
            loop._step(set())
        saved = [snapshot.session_id for snapshot in reversed(runtime.store.snapshots())]
        assert saved == [old[n].id for n in (0, 3, 1, 2, 4)]
        assert runtime.store.latest().session_id == old[3].id
    assert said == ["Caught up."]
