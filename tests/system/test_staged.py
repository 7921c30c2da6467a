"""Stages facts of macOS and Windows, as their vendors and the agents' sources state them, on any system."""

import os
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import SimpleNamespace

import psutil
import pytest

from dsh_resume.convert.paths import PathMap, path_below
from dsh_resume.sdk import Owner, is_running, liveness
from dsh_resume.system import host
from dsh_resume.system.paths import is_nameable, sqlite_uri, stays_inside
from dsh_resume.transfer.backend import FolderRemote, UnusableObject

PI_FROM_NPM = ["node", "C:/npm/node_modules/pi-coding-agent/dist/cli.js"]


@pytest.fixture
def stage(monkeypatch):
    """`stage("darwin", process, …)` makes it that system, on which only these processes run."""

    def stage(system, *running):
        monkeypatch.setattr(host, "NAME", system)
        monkeypatch.setattr(psutil, "process_iter", lambda: running)

    return stage


def denied():
    raise psutil.AccessDenied


def process(name, command=(), cwd=None, files=()):
    """A process of this user. Without `cwd`, or with `files=None`, the system refuses to tell that."""
    return SimpleNamespace(
        pid=77,
        name=lambda: name,
        cmdline=lambda: list(command),
        create_time=lambda: 0.0,
        cwd=denied if cwd is None else lambda: str(cwd),
        open_files=denied if files is None else lambda: [SimpleNamespace(path=str(file)) for file in files],
        uids=lambda: SimpleNamespace(effective=os.geteuid()),
        username=lambda: psutil.Process().username(),
    )


@pytest.mark.parametrize(
    ("system", "name", "command", "is_here", "removed"),
    [
        ("darwin", "node", ["pi", ""], True, False),
        ("darwin", "node", PI_FROM_NPM, True, False),
        ("win32", "node.exe", PI_FROM_NPM, True, False),
        ("darwin", "node", [], None, False),
        ("darwin", "node", ["pi"], False, True),
        ("darwin", "zsh", ["-zsh"], True, True),
    ],
)
def test_tidy_keeps_a_session_that_pi_may_have_open(dsh, stage, system, name, command, is_here, removed):
    dsh.session("cc")
    path = dsh.json("switch", "pi")["path"]
    stage(system, process(name, command, {True: dsh.project, False: dsh.bin, None: None}[is_here]))
    dsh.json("tidy", "--yes")
    assert os.path.lexists(path) is not removed


def test_a_process_that_cannot_be_looked_at_is_not_taken_for_gone(monkeypatch):
    monkeypatch.setattr(psutil.Process, "status", lambda _: denied())
    assert liveness.by_pid(["claimed", "free"], [("claimed", os.getpid(), None)]) == {"free": Owner(False)}


def test_an_agent_may_run_under_its_interpreters_name(stage):
    stage("darwin", process("zsh"))
    assert not is_running("claude")
    stage("darwin", process("node"))
    assert is_running("claude")


def test_open_files_and_locks_are_known_on_macos_only_if_every_process_tells(tmp_path, stage):
    files = {name: tmp_path.resolve() / name for name in ("held", "stale")}
    for file in files.values():
        file.touch()
    stage("darwin", process("codex", files=[files["held"]]))
    assert liveness.by_open_file(files) == {"held": Owner(None, 77), "stale": Owner(False)}
    assert liveness.by_lock(files) == {"stale": Owner(False)}
    stage("darwin", process("codex", files=None))
    assert liveness.by_open_file(files) == liveness.by_lock(files) == {}


def test_on_windows_a_missing_lock_file_proves_nothing(tmp_path, stage):
    stage("win32")
    assert liveness.by_lock({"a": tmp_path / "lock"}) == liveness.by_open_file({"a": tmp_path / "db"}) == {}


@pytest.mark.parametrize("name", ["../x", r"..\..\x", r"a/b\..\..\..\x", "/x", "a//b", "a/./b", "", "a\0"])
def test_a_name_that_goes_up_on_any_system_is_refused_on_all(name):
    assert not stays_inside(name)


@pytest.mark.parametrize(
    "name", ["NUL", "a/con.txt", "aux/x", "com1 .c", "LPT²", "C:x", r"\x", "a:stream", "dot.", "space /x", "a?", "a\nb"]
)
def test_windows_has_no_file_with_a_devices_name(tmp_path, stage, name):
    stage("linux")
    assert is_nameable(name)
    stage("win32")
    assert all(map(is_nameable, ["console.txt", "a/null", ".config/com10", "é x/a.b"]))
    with pytest.raises(UnusableObject, match="no file here can have"):
        FolderRemote(tmp_path).put(name, b"")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("system", "folder"), [("darwin", "-caf-"), ("linux", "-cafe-")])
def test_on_macos_alone_claude_code_composes_the_name_of_a_folder(dsh, stage, monkeypatch, system, folder):
    on_disk, recorded = dsh.home / "cafe\u0301", dsh.home / "caf\u00e9"
    on_disk.mkdir()
    session = dsh.session("cc", cwd=recorded)
    monkeypatch.chdir(on_disk)
    stage(system)
    assert (session.id[:8] in dsh("sessions").out) == (system == "darwin")
    dsh.session("pi", cwd=on_disk)
    assert Path(dsh.json("switch", "cc", "--from", "pi")["path"]).parent.name.endswith(folder)


def test_paths_of_a_mac_move_to_windows_and_back():
    there = PathMap("/Users/dev/cafe\u0301/app", PureWindowsPath(r"D:\shop\app"), "app")
    moved = list(map(there, ["/Users/dev/caf\u00e9/app/a.py", "/Users/dev/caf\u00e9/lib/b.py", "../lib/c.py"]))
    assert moved == [r"D:\shop\app\a.py", r"D:\shop\lib\b.py", r"D:\shop\lib\c.py"]
    back = PathMap(r"d:\Shop\app", PurePosixPath("/Users/dev/shop/app"), "app")
    assert list(map(back, moved)) == [f"/Users/dev/shop/{name}" for name in ("app/a.py", "lib/b.py", "lib/c.py")]


def test_linux_keeps_the_two_unicode_forms_apart(stage):
    stage("linux")
    assert path_below("/home/dev/caf\u00e9/a", "/home/dev/cafe\u0301") is None


def test_a_database_on_a_network_share_has_no_host_in_its_uri():
    share = SimpleNamespace(absolute=lambda: PureWindowsPath(r"\\server\home\a b.db"))
    assert sqlite_uri(share, "mode=ro") == "file:////server/home/a%20b.db?mode=ro"


def test_clines_shell_scripts_come_with_a_warning_on_windows(dsh, stage):
    stage("win32")
    (status,) = dsh.json("hooks", "install", "--adapter", "cline")
    assert any("may never run" in note["message"] for note in status["notes"])
