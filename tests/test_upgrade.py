"""Set-ups of release 0.1.0 are upgraded in place by pip while their daemons run, and go on working."""

import json
import shlex
import shutil
import subprocess
import sys
import venv
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from dsh_resume import __version__
from tests.conformance.processes import wait_until
from tests.released.common import git, sql
from tests.support.hooks import end_hooks
from tests.support.isolation import installer_environment
from tests.support.sessions import write_session

pytestmark = [pytest.mark.thorough, pytest.mark.posix("Release 0.1.0 did not run on Windows.")]

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "ea3bb23"


class Machine:
    """A home with a project, which uses the `dsh` of the shared virtual environment."""

    def __init__(self, home, programs, cleanup):
        self.home, self.project, self.data = home, home / "my project", home / "dsh"
        self.programs, self.cleanup = programs, cleanup
        self.env = {"HOME": str(home), "DSH_RESUME_HOME": str(self.data), "PATH": str(programs), "LANG": "C.UTF-8"}
        for folder in (self.project, self.data, home / ".claude/projects"):
            folder.mkdir(parents=True)
        git(self.project, "init", "-q")
        git(self.project, "commit", "-qm", "Start", "--allow-empty")
        cleanup.callback(end_hooks, self.data)

    def run(self, *command, given=""):
        options = {"cwd": self.project, "env": self.env, "capture_output": True, "text": True, "timeout": 180}
        done = subprocess.run(command, input=given, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def dsh(self, *arguments):
        return json.loads(self.run("dsh", *arguments, "--json"))

    def start_daemon(self):
        """As a service manager does, which would take another process id for a failure."""
        command = [self.programs / "python", "-P", "-m", "dsh_resume", "daemon", "run"]
        self.daemon = self.cleanup.enter_context(subprocess.Popen(command, cwd="/", env=self.env))
        self.cleanup.callback(self.daemon.kill)
        self.wait_for(lambda: "Caught up." in self.log())

    @contextmanager
    def daemon_paused(self):
        """A child that it starts while pip swaps the files fails, is logged, and is only tried again minutes later."""
        daemon = psutil.Process(self.daemon.pid)
        daemon.suspend()
        self.wait_for(lambda: all(child.status() == psutil.STATUS_ZOMBIE for child in daemon.children()))
        yield
        daemon.resume()

    def log(self):
        file = self.data / "auto.log"
        return file.read_text() if file.exists() else ""

    def wait_for(self, probe):
        return wait_until(probe, self.log, seconds=180)

    def end_turn(self, prompt):
        """Write a session whose turn has just ended, so that its workspace is saved too, and return its snapshot."""
        (self.project / "cart.py").write_text(prompt)
        minutes = (datetime.now(UTC) - datetime(2026, 1, 5, 10, tzinfo=UTC)) / timedelta(minutes=1)
        draft = write_session(self.home / "draft", "cc", (prompt, "Done."), cwd=self.project, started=minutes)
        text = draft.path.read_text().replace('"test-model"', '"test-model", "stop_reason": "end_turn"')
        path = self.home / draft.path.relative_to(self.home / "draft")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return self.snapshot_of(draft)

    def snapshot_of(self, session):
        saved = self.wait_for(lambda: [each for each in self.dsh("list") if each["session_id"] == session.id])
        return saved[0]["id"]

    def assert_workspace(self, snapshot, prompt):
        self.dsh("restore", snapshot, "--workspace", self.home / snapshot)
        assert (self.home / snapshot / "cart.py").read_text() == prompt

    def assert_daemon(self, *, outdated):
        status = self.dsh("daemon", "status")
        assert (status["pid"], status["errors"], status["outdated"]) == (self.daemon.pid, [], outdated)
        assert ("daemon-outdated" in [each["kind"] for each in self.dsh("status")["findings"]]) == outdated


def install(programs, source):
    pip = [sys.executable, "-m", "pip", "--python", programs / "python", "install", "-q", "--no-compile", source]
    done = subprocess.run(pip, env=installer_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def set_up_everything(machine):
    remotes = {"disk": {"url": str(machine.home / "remote"), "auto_push": True}}
    (machine.home / "remote").mkdir()
    (machine.data / "config.yaml").write_text(json.dumps({"remotes": remotes}))
    write_session(machine.home, "codex", ("Count the ships.", "Nine."), cwd=machine.project)
    machine.dsh("capture", "--name", "ships")
    machine.dsh("push", "disk")
    machine.dsh("hooks", "install", "--adapter", "cc")
    machine.dsh("handoff", "install", "--start-hook", "--adapter", "cc")
    machine.dsh("handoff", "save", "--next-action", "Count the masts")


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """Four machines after the upgrade. Only the daemon of `busy` has loaded all its modules; `stopped` has none."""
    root = tmp_path_factory.mktemp("upgrade").resolve()
    if subprocess.run(["git", "archive", "-o", root / "old.tar", RELEASE], cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"this checkout lacks the history: release 0.1.0 is commit {RELEASE}")
    shutil.unpack_archive(root / "old.tar", root / "old", filter="data")
    shutil.copytree(ROOT, root / "new", ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    venv.create(root / "env")
    programs = root / "env/bin"
    for tool in ("git", "sh"):
        (programs / tool).symlink_to(shutil.which(tool))
    install(programs, root / "old")

    with ExitStack() as cleanup:
        machines = {name: Machine(root / name, programs, cleanup) for name in ("full", "bare", "busy", "stopped")}
        found = SimpleNamespace(**machines)
        assert found.full.run("dsh", "--version").split()[-1] == "0.1.0"
        set_up_everything(found.full)
        set_up_everything(found.stopped)
        (found.busy.data / "config.yaml").write_text("storage: {max_snapshots: 6}\n")
        for machine in (found.full, found.bare, found.busy):
            machine.start_daemon()
        found.busy.end_turn("Before the upgrade.")

        with found.full.daemon_paused(), found.busy.daemon_paused():
            install(programs, root / "new")

        assert found.full.run("dsh", "--version").split()[-1] == __version__
        yield found


def test_the_daemon_hands_over_at_the_end_of_a_turn_and_saves_and_pushes_it(upgraded):
    machine = upgraded.full
    machine.assert_daemon(outdated=True)

    snapshot = machine.end_turn("Round the total.")

    machine.assert_workspace(snapshot, "Round the total.")
    machine.wait_for(lambda: not machine.dsh("status")["unsynced"]["disk"])
    machine.assert_daemon(outdated=False)


def test_the_daemon_hands_over_at_its_first_config(upgraded):
    machine = upgraded.bare
    (machine.data / "config.yaml").write_text("storage: {max_snapshots: 7}\n")

    machine.wait_for(lambda: machine.log().count("Caught up.") == 2)

    machine.snapshot_of(write_session(machine.home, "pi", cwd=machine.project))
    machine.assert_daemon(outdated=False)


def test_a_daemon_that_needs_no_further_module_goes_on_saving_and_is_called_outdated(upgraded):
    machine = upgraded.busy

    snapshot = machine.end_turn("After the upgrade.")

    unread = "SELECT 1 FROM snapshot WHERE reader IS NULL"
    machine.wait_for(lambda: not sql(machine.data / "store/store.db", unread))  # Its worker is of the new release.
    machine.assert_workspace(snapshot, "After the upgrade.")
    machine.assert_daemon(outdated=True)
    assert "`dsh daemon stop && dsh daemon start` restarts it" in " ".join(
        machine.run("dsh", "daemon", "status").split()
    )
    (machine.data / "config.yaml").write_text("storage: {max_snapshots: 7}\n")  # Now it meets the new adapters.
    machine.wait_for(lambda: machine.log().count("Caught up.") == 2)
    machine.end_turn("With another config.")
    assert machine.dsh("daemon", "stop")["pid"] == machine.daemon.pid
    assert machine.daemon.wait() == 0


def test_the_hooks_and_skills_work_as_they_were_installed(upgraded):
    machine = upgraded.stopped
    hooks = json.loads((machine.home / ".claude/settings.json").read_text())["hooks"]
    end, start = (shlex.split(hooks[event][0]["hooks"][0]["command"]) for event in ("SessionEnd", "SessionStart"))
    session = write_session(machine.home, "cc", cwd=machine.project)

    machine.run(*end, given=json.dumps({"hook_event_name": "SessionEnd", "transcript_path": str(session.path)}))

    machine.snapshot_of(session)
    assert machine.dsh("hooks", "status", "--adapter", "cc")[0]["state"] == "installed"
    assert "Count the masts" in machine.run(
        *start, given=json.dumps({"cwd": str(machine.project), "source": "startup"})
    )
    skill = (machine.home / ".claude/skills/resume-session/SKILL.md").read_text()
    [command] = [line for line in skill.splitlines() if line.startswith(str(machine.programs))]
    assert "Count the masts" in machine.run("sh", "-c", command)
    assert '"error"' not in machine.log()


def test_the_store_and_the_remote_are_whole(upgraded):
    machine = upgraded.stopped
    machine.dsh("verify")
    machine.dsh("push", "disk")
    second = Machine(machine.home.with_name("second"), machine.programs, machine.cleanup)
    shutil.copy(machine.data / "config.yaml", second.data)
    second.dsh("pull", "disk")

    for each in (machine, second):
        restored = each.dsh("restore", "ships", "--adapter", "pi", "--cwd", each.project)
        assert "Count the ships." in Path(restored["path"]).read_text()
