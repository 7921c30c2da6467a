"""One history of use that runs every command with `--json`, and checks each exit code on the way."""

import json
import os
from collections import defaultdict
from datetime import UTC, datetime

from tests.released.common import another_store, git, sql
from tests.released.sessions import cc_session, make_repository
from tests.support.made_up import made_up
from tests.support.work import CcSession


class Recorder:
    """Runs commands, and collects their results by command. Failures are collected under `error`."""

    def __init__(self, dsh):
        self.dsh, self.results = dsh, defaultdict(list)

    def __call__(self, name, *arguments, code=0):
        """`name` is the command, with any flag that changes the shape of its result."""
        done = self.dsh(*name.split(), *arguments, "--json")
        assert done.code == code, (name, arguments, done)
        result = json.loads(done.out)
        self.results["error" if isinstance(result, dict) and "error" in result else name].append(result)
        return result


def play(dsh):
    """Returns the results of each command."""
    run = Recorder(dsh)
    make_repository(dsh.project)
    git(dsh.project, "remote", "add", "origin", str(dsh.home / "shop.git"))
    dsh.program("claude", "exit 1")
    session = cc_session(dsh)
    for stage in (_save, _restore, _hand_off, _read, _share, _diagnose, _read_logs, _automate, _clean, _damage):
        stage(run, dsh, session)
    return dict(run.results)


def _save(run, dsh, session):
    run("init")
    dsh.configure(f"adapters: {{langgraph: {{database: {dsh.home}/graph.db}}}}")
    run("adapters")
    run("completion", "bash")
    run("capture", "--name", "first", "--with-workspace")
    session.user("Never mind")
    session.assistant("Then I stop.")
    run("capture")
    fork = next(json.loads(line) for line in session.path.read_text().splitlines() if "toolu_open" in line)["uuid"]
    session.record("user", message={"role": "user", "content": "Take another way"}, parentUuid=fork)
    session.assistant("Taken.")
    (dsh.project / "cart.py").write_text("total = 3\n")
    (dsh.project / "notes.txt").unlink()
    (dsh.project / ".env").write_text("A=1\n")
    run("capture", "--name", "second", "--with-workspace")
    dsh.session("codex", session_id="aa1")
    deleted = dsh.session("pi", session_id="aa2")
    run("capture", "--session", "aa", code=1)
    run("capture --all")
    deleted.path.unlink()
    run("tag", "first", "good")
    run("tag", "second", "good", "--move")
    run("tag", "--delete", "good")
    run("inspect", "nothing", code=1)


def _restore(run, dsh, session):
    run("restore", "first", "--adapter", "codex", "--strict", code=3)
    run("restore", "first", "--workspace", dsh.home / "rebuilt")
    run("restore", "second", "--turn", 2, "--layers", "base", "--dry-run")
    run("restore", "second", "--adapter", "pi", "--max-tokens", 3000, "--dry-run")
    run("restore", "first", "--max-tokens", 1, code=1)
    run("restore", "first", "--adapter", "langgraph")
    moved = run("switch", "pi", "--session", session.id)
    run("capture", "--session", moved["path"], "--name", "moved")
    run("restore", "moved", "--adapter", "cc", "--dry-run")


def _hand_off(run, dsh, session):
    options = ["--next-action", "Ship", "--relevant-files", "cart.py", "--goal-objective", "Exact totals"]
    run("handoff save", "--session", session.id, *options, "--include-git-status")
    run("switch", "codex", "--session", session.id, "--dry-run")
    git(dsh.project, "switch", "-c", "other")
    (dsh.project / "cart.py").write_text("total = 4\n")
    note = dsh.project / ".session/CURRENT.md"
    note.write_text(note.read_text().replace("hours:** 24", "hours:** many") + "\n## mine\n\nMy own section.\n")
    run("handoff show")
    run("handoff save", "--session", session.id, *options[-2:])
    run("handoff show", "latest")
    run("handoff save", "--adapter", "synapse", "--root", dsh.home)
    (dsh.home / ".claude/skills/save-session").mkdir(parents=True)
    (dsh.home / ".claude/skills/save-session/SKILL.md").write_text("My own skill.\n")
    for action in ("install", "install", "uninstall", "uninstall"):
        run(f"handoff {action}", *["--start-hook"] * (action == "install"))


def _read(run, dsh, session):
    run("sessions", "--all")
    run("list")
    for ref in ("second", "moved"):
        run("inspect", ref)
        run("inspect --transcript", ref)
    run("log")
    run("diff", "first", "second")
    run("diff", "second", "moved")
    run("diff", run("list", "--session", "aa1")[0]["id"], "first")
    run("search", "cart")
    run("search", "never", "mind")
    (dsh.project / "CLAUDE.md").write_text("Mind the cart.\n")
    run("search --in", dsh.project, "cart")
    run("search --recover", "first", dsh.project / "gone.txt")
    run("stats")


def _share(run, dsh, session):
    bundle, folder = dsh.home / "work.dsh", dsh.home / "remote"
    run("export", "moved", "-o", bundle)
    for kind in ("native", "ir", "markdown", "html"):
        run("export", "first", "--format", kind, "-o", dsh.home / kind)
    dsh.session("cc", made_up()["npm"].text, "Noted.", session_id="leak")
    run("capture", "--session", "leak", "--name", "leak")
    run("export", "leak", "-o", dsh.home / "leak.dsh", code=1)
    run("export", "leak", "--redact", "-o", dsh.home / "leak.dsh")
    run("remote add", "drive", folder)
    run("remote list")
    run("push", code=1)
    run("daemon status")
    run("push", "--redact")
    (dsh.home / "broken.dsh").write_bytes(bundle.read_bytes()[:-20])
    with another_store(dsh.home / "laptop"):
        run("import", dsh.home / "broken.dsh", code=1)
        run("import", dsh.home / "leak.dsh")
        run("import", bundle)
        run("remote add", "drive", folder)
        run("pull")
    run("forget", "--session", "aa2", "--yes")
    run("capture", "--session", dsh.session("codex").id)
    run("push", "--redact")
    (next(folder.glob("logs/*")) / f"0000000099-{'0' * 64}").write_bytes(b"Not an entry")
    with another_store(dsh.home / "laptop"):
        run("pull", code=3)
    run("remote remove", "drive")


def _diagnose(run, dsh, session):
    run("doctor", "--session", "aa1")
    crashed = CcSession(dsh)
    crashed.user("Build it")
    crashed.assistant({"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"command": "make"}})
    run("doctor", "--session", crashed.id, code=3)
    run("repair", "--session", crashed.id)
    registry = dsh.home / ".claude/sessions/1.json"
    registry.parent.mkdir()
    registry.write_text(json.dumps({"pid": os.getpid(), "sessionId": crashed.id, "status": "waiting"}))
    run("doctor", "--pid", os.getpid())
    registry.write_text(json.dumps({"pid": os.getpid(), "sessionId": crashed.id}))
    run("doctor", "--session", crashed.id)
    registry.unlink()
    looping, failed = CcSession(dsh), CcSession(dsh)
    looping.user("Try until it works")
    for _ in range(12):
        looping.call("Bash", {"command": "make"})
    failed.user("Go on")
    error = {"role": "assistant", "content": [{"type": "text", "text": "API Error: 500"}]}
    failed.record("assistant", message=error, isApiErrorMessage=True)
    crashed.path.write_text(f"Not a record\n{crashed.path.read_text()}")
    run("doctor", code=3)
    run("repair", "--session", "aa1", "--dry-run")
    empty = dsh.session("pi")
    empty.path.write_text(empty.path.read_text().splitlines(keepends=True)[0])
    run("capture", "--session", empty.path, code=1)
    empty.path.unlink()


def _read_logs(run, dsh, session):
    said = [
        *["session=A finish_reason=tool_calls"] * 20,
        "session=B route=parkInQueue hasWaiter=false",
        "session=C finish_reason=stop",
        *["session=C sendToClient: main SSE is closed"] * 3,
        "diagnostic log write failed: EPERM",
    ]
    for name in ("host.log", "host.log.1"):
        with (dsh.home / name).open("wb") as file:
            file.seek(10 << 20)
            file.write("".join(f"\n[2026/1/5 10:00:00.000] [Info] [pid=1] {line}" for line in said).encode() + b"\n")
    run("doctor --log", dsh.home / "host.log", code=3)
    run("repair --log", dsh.home / "host.log")


def _automate(run, dsh, session):
    error = {"time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", "level": "error", "message": "The disk is full."}
    (dsh.data / "auto.log").write_text(
        "".join(f"{json.dumps(error | {'source': by})}\n" for by in ("daemon", "hook cc"))
    )
    for manager in ("systemctl", "launchctl"):
        dsh.program(manager, "exit 0")
    run("hooks install")
    run("hooks status")
    run("doctor", code=3)
    run("hooks uninstall")
    run("daemon install")
    with another_store(dsh.home / "watched"):  # What the daemon saves depends on timing.
        try:
            run("daemon start")
            run("daemon status")
        finally:
            run("daemon stop")
    run("daemon status")
    run("daemon stop")
    run("daemon uninstall")


def _clean(run, dsh, session):
    run("tidy")
    run("tidy", "--yes")
    run("forget", "leak", "--yes")
    run("gc")
    run("verify")


def _damage(run, dsh, session):
    with another_store(dsh.home / "damaged"):
        for prompt in ("One", "Another"):
            dsh.session("codex", prompt, "Noted.", session_id="aa1")
            run("capture", "--session", "aa1")
        newest = "SELECT max(stream) FROM content"
        sql(dsh.home / "damaged/store/store.db", f"UPDATE extent SET frame = x'00' WHERE stream = ({newest})")
        run("verify", code=3)
        run("restore", "latest", code=1)
        sql(dsh.home / "damaged/store/store.db", "UPDATE extent SET frame = x'00'")
        run("gc", code=3)
        run("log")
        run("stats")
    (dsh.home / "graph.db").write_bytes(b"SQLite format 3\0" + b"garbled" * 200)
    run("doctor", "--adapter", "langgraph", code=3)
