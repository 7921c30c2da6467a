"""The public functions of `daemon`, `hooks` and `handoff`, with a runtime that is not the process's."""

import json
import os
from pathlib import Path

import msgspec
import pytest

from dsh_resume.errors import DshError, NotFound
from dsh_resume.ops.autosave_log import AutosaveLog
from dsh_resume.ops.daemon import daemon_status, install_daemon, start_daemon, stop_daemon, uninstall_daemon
from dsh_resume.ops.handoff import save_handoff, show_handoff
from dsh_resume.ops.handoff_install import install_handoff, uninstall_handoff
from dsh_resume.ops.hooks import hooks_status, install_hooks, uninstall_hooks
from dsh_resume.ops.runtime import Runtime
from tests.conformance.processes import wait_until
from tests.support.dsh import Dsh
from tests.support.windows import IS_WINDOWS


@pytest.fixture
def other(dsh, tmp_path):
    """Another user's folders. The process's own must stay untouched."""
    yield Dsh(tmp_path.resolve())
    assert (dsh.files(), list(dsh.data.iterdir())) == ({}, [])


@pytest.fixture
def runtime(other):
    env = {"DSH_RESUME_HOME": str(other.data), "PATH": str(other.bin)}
    with Runtime(cwd=other.project, home=other.home, env=env) as runtime:
        yield runtime


def test_a_handoff_note_is_saved_and_shown(other, runtime):
    session = other.session()
    (other.project / "a.py").touch()
    saved = save_handoff(
        goal_objective="Exact totals",
        goal_resume_policy="ensure-active",
        resume_window_hours=48,
        next_action="Round once",
        relevant_files=[Path("a.py"), "gone.py"],
        runtime=runtime,
    )
    assert (saved.path, saved.session_id) == (str(other.project / ".session/CURRENT.md"), session.id)

    info = show_handoff(runtime=runtime)
    assert (info.next_action, info.resume_window_hours, info.relevant_files) == ("Round once", 48, ("a.py", "gone.py"))
    assert (info.path, info.fresh, info.goal_active, info.received) == (saved.path, True, True, False)
    assert [note.kind for note in info.drift] == ["drift-missing"]
    stored = show_handoff(saved.snapshot, runtime=runtime)
    assert (stored.path, stored.snapshot, stored.next_action) == (None, saved.snapshot, "Round once")


def test_show_handoff_returns_what_the_command_prints(dsh):
    dsh.session()
    save_handoff(next_action="Round once", relevant_files="gone.py")
    assert json.loads(msgspec.json.encode(show_handoff())) == dsh.json("handoff", "show")


def test_another_root_links_that_projects_session_and_leaves_the_runtime_where_it_was(other, runtime):
    (root := other.home / "shop").mkdir()
    here, there = other.session(started=9), other.session(cwd=root)
    saved = save_handoff(root="../shop", runtime=runtime)
    assert (saved.path, saved.session_id) == (str(root / ".session/CURRENT.md"), there.id)
    assert show_handoff(root=Path("../shop"), runtime=runtime).session_id == there.id
    with pytest.raises(NotFound):
        show_handoff(runtime=runtime)
    assert save_handoff(runtime=runtime).session_id == here.id


def test_a_sessions_file_is_relative_to_the_current_folder_and_not_to_the_root(other, runtime):
    session = other.session()
    file = os.path.relpath(session.path, other.project)
    assert save_handoff(root="~", session=file, runtime=runtime).session_id == session.id


@pytest.mark.parametrize("options", [{"resume_window_hours": 0}, {"goal_resume_policy": "always"}, {"root": "nowhere"}])
def test_a_bad_value_writes_no_handoff_note(other, runtime, options):
    with pytest.raises(DshError, match="is not a"):
        save_handoff(**options, runtime=runtime)
    assert other.files() == {}


def test_the_handoff_commands_and_skills_come_and_go(other, runtime):
    other.program("pi", "exit 1")
    components = install_handoff(start_hook=True, runtime=runtime)
    commands = set() if IS_WINDOWS else {"save-session", "resume-session"}
    assert [component.adapter for component in components] == [None] * len(commands) + ["pi"] * 4
    assert {Path(component.path) for component in components} == set(other.files())
    assert {component.state for component in uninstall_handoff(adapter="pi", runtime=runtime)} == {"removed"}
    assert {path.name for path in other.files()} == commands
    uninstall_handoff(runtime=runtime)
    assert other.files() == {}


def test_hooks_come_and_go_and_their_status_has_the_runtimes_errors(other, runtime):
    other.program("claude", "exit 1")
    (installed,) = install_hooks(runtime=runtime)
    assert (installed.state, installed.file) == ("installed", str(other.home / ".claude/settings.json"))
    assert f"DSH_RESUME_HOME={other.data.as_posix()}" in Path(installed.file).read_text()

    AutosaveLog(other.data, "hook cc").error("It broke.")
    (status,) = hooks_status(adapter="cc", runtime=runtime)
    assert (status.state, status.changed, [note.kind for note in status.notes]) == ("installed", False, ["hook-error"])
    assert [status.adapter for status in uninstall_hooks(runtime=runtime) if status.changed] == ["cc"]


def test_the_daemon_saves_the_runtimes_sessions(other, runtime):
    session = other.session()
    started = start_daemon(runtime=runtime)
    try:
        status = daemon_status(runtime=runtime)
        assert (started.changed, status.running, status.pid, status.store) == (
            True,
            True,
            started.pid,
            str(other.store),
        )
        wait_until(lambda: runtime.store.snapshots(session_id=session.id), lambda: "Nothing was saved.", 30)
        assert not status.outdated
        (other.store / "daemon.release").write_text(f"{started.pid} 0.1.9")
        assert daemon_status(runtime=runtime).outdated
        with pytest.raises(DshError, match="not a timeout"):
            stop_daemon(timeout=0, runtime=runtime)
    finally:
        stopped = stop_daemon(runtime=runtime)
    assert (stopped.changed, stopped.pid, daemon_status(runtime=runtime).running) == (True, started.pid, False)


def test_the_service_is_installed_by_the_runtimes_service_manager(other, runtime):
    for manager in ("systemctl", "launchctl"):
        other.program(manager, 'echo "$@" >> "$HOME/calls"')
    installed = install_daemon(runtime=runtime)
    assert str(other.data) in Path(installed.path).read_text()
    assert (installed.changed, daemon_status(runtime=runtime).service) == (True, installed.path)
    assert uninstall_daemon(runtime=runtime).changed
    assert list(other.files()) == [other.home / "calls"]
