"""Each mistake and each broken machine gets one message with the next step, and leaves nothing half written."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.sessions import AGENTS
from tests.support.windows import IS_WINDOWS, resource

BULK = random.Random(1).randbytes(600_000).hex()


@pytest.fixture
def unprivileged(dsh):
    """Return a command prefix under which file modes count, even for root."""
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    if prefix and not (shutil.which("setpriv") and subprocess.run([*prefix, "sh", "-c", ":"]).returncode == 0):
        pytest.skip("root ignores file modes, and setpriv cannot change that here")
    return prefix


def on_disk(folder, options):
    """Return a command prefix under which `folder` is an empty disk. It prints the files that are left there."""
    folder.mkdir(parents=True, exist_ok=True)
    mount = f'mount -t tmpfs -o {options} tmpfs "$0"'
    unshare = ["unshare", "-m" if os.geteuid() == 0 else "-rm", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*unshare, mount, folder], capture_output=True).returncode:
        pytest.skip("a private tmpfs cannot be mounted here")
    leftovers = f'{shutil.which("find", path=os.defpath)} "$0" -type f ! -name "store.db*"'
    return [*unshare, f'{mount} && "$@"; code=$?; {leftovers}; exit $code', str(folder)]


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_that_is_missing_or_disabled(dsh, agent):
    assert f"adapters.{agent}.session_dir" in dsh("capture", "--adapter", agent).refusal()
    dsh.session(agent)
    dsh.json("capture")
    dsh.configure(f"adapters: {{{agent}: {{enabled: false}}}}")
    for line in (["capture", "--adapter", agent], ["restore", "latest"], ["switch", agent]):
        assert "enabled: true" in dsh(*line).refusal()
    assert dsh.json("sessions") == []
    assert dsh.json("inspect", "latest")["messages"] == 2


@pytest.mark.parametrize("line", ["capture --adapter", "sessions --adapter", "list --adapter", "switch"])
def test_a_mistyped_agent(dsh, line):
    assert "Did you mean `codex`?" in dsh(*line.split(), "codx").refusal()


@pytest.mark.parametrize("agent", AGENTS)
def test_a_wrong_session_dir(dsh, agent):
    dsh.session(agent)
    dsh.json("capture")
    dsh.configure(f"adapters: {{{agent}: {{session_dir: ~/typo}}}}")
    for line in (["capture"], ["sessions", "--adapter", agent], ["restore", "latest"]):
        assert str(dsh.home / "typo") in dsh(*line).refusal()
    assert not (dsh.home / "typo").exists()


@pytest.mark.parametrize(("agent", "lines"), [("cc", 0), ("codex", 0), ("codex", 1), ("pi", 0), ("pi", 1)])
def test_an_empty_session(dsh, agent, lines):
    path = dsh.session(agent).path
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:lines]))
    assert "no conversation" in dsh("capture", "--session", path).refusal()
    assert "conversation" in dsh("capture").refusal()
    assert dsh.json("list") == []


@pytest.mark.parametrize("ref", ["nothing", "latest", "", "%", "\udcff"])
def test_an_unknown_ref(dsh, ref):
    dsh.session("cc", cwd="/elsewhere")
    dsh.json("capture", "--all")
    for line in (["inspect"], ["restore"], ["export", "--format", "ir", "-o", "out"]):
        assert "dsh list" in dsh(*line, ref).refusal()
    assert list(dsh.project.iterdir()) == []


@pytest.mark.parametrize("session", ["nothing", "", ".", "\udcff", "x" * 5000], ids=range(5))
def test_an_unknown_session(dsh, session):
    dsh.session("cc")
    assert "dsh sessions" in dsh("capture", "--session", session).refusal()


def test_a_vanished_folder_is_asked_for_and_never_guessed(dsh):
    dsh.session("cc", cwd=dsh.home / "gone")
    [captured] = dsh.json("capture", "--all")
    assert "--cwd" in dsh("restore", captured["id"]).refusal()
    assert "not a folder" in dsh("restore", captured["id"], "--cwd", "nowhere").refusal()
    assert dsh.json("restore", captured["id"], "--cwd=~/my project")["cwd"] == str(dsh.project)


@pytest.mark.posix("Windows lets nobody remove the current folder")
def test_the_current_folder_has_vanished(dsh):
    dsh.project.rmdir()
    assert "no longer exists" in dsh("capture").refusal()


@pytest.mark.posix("a name on Windows is not made of bytes")
def test_a_path_that_is_not_utf8(dsh):
    dsh.session("cc")
    dsh.json("capture")
    folder = dsh.home / "caf\udce9"
    assert dsh.json("export", "latest", "--format", "native", "-o", folder)["path"] == str(folder)
    assert "not UTF-8" in dsh("restore", "latest", "--cwd", folder).refusal()


@pytest.mark.parametrize("agent", AGENTS)
def test_an_unreadable_source_is_not_passed_over_for_an_older_one(dsh, agent, unprivileged):
    older, session = dsh.session(agent), dsh.session(agent, started=5)
    os.utime(older.path, (0, 1))
    session.path.chmod(0)
    assert f"{session.path}: Permission denied" in dsh.process("capture", prefix=unprivileged).refusal()
    assert dsh.json("list") == []
    assert dsh.process("capture", "--all", prefix=unprivileged).code == 1
    assert [row["session_id"] for row in dsh.json("list")] == [older.id]


def test_an_unreadable_session_folder_is_not_taken_for_empty(dsh, unprivileged):
    folder = dsh.session("cc").path.parents[1]
    folder.chmod(0)
    result = dsh.process("capture", prefix=unprivileged)
    folder.chmod(0o700)
    assert "Permission denied" in result.refusal()


@pytest.mark.parametrize(("options", "cause"), [("ro", "read-only"), ("size=256k", "space")])
@pytest.mark.parametrize("disk_of", ["store", "export", *AGENTS])
def test_a_read_only_or_full_disk(dsh, disk_of, options, cause):
    dsh.session("pi" if disk_of == "cc" else "cc", "Hello", BULK)
    dsh.json("capture")
    folder, line = {
        "store": (dsh.store, ["capture"]),
        "export": (dsh.home / "out", ["export", "latest", "--format", "native", "-o", "~/out"]),
    }.get(disk_of) or (
        dsh.home / f".{disk_of}".replace("cc", "claude"),
        ["restore", "latest", "--adapter", disk_of, "--max-tokens", 10**7],
    )
    assert cause in dsh.process(*line, prefix=on_disk(folder, options)).refusal().lower()


def test_a_capture_that_runs_out_of_space_leaves_the_store_whole(dsh):
    dsh.session("cc")
    first = dsh.json("capture")["id"]
    dsh.session("cc", "Hello", BULK, started=5)
    dsh.process("capture", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))).refusal()
    assert [row["id"] for row in dsh.json("list")] == [first]
    assert not dsh.json("capture")["unchanged"]


@pytest.mark.parametrize("agent", AGENTS)
def test_a_session_caught_in_the_middle_of_a_line(dsh, agent):
    session = dsh.session(agent, "One", "1", "Two", "2")
    whole = session.path.read_bytes()
    session.path.write_bytes(whole[:-20])
    torn = dsh.json("capture")
    session.append(whole[-20:])
    assert (torn["messages"], dsh.json("capture")["messages"]) == (3, 4)
    assert dsh.json("restore", torn["id"])["written"]


@pytest.mark.parametrize("agent", ["cc", "codex"])
def test_a_newer_agent_is_a_warning_everywhere(dsh, agent):
    dsh.session(agent, version="999.0.0")
    for line in (["capture"], ["inspect", "latest"], ["switch", "pi", "--strict"], ["restore", "latest"]):
        notes = dsh.json(*line)["notes"]
        assert [note["level"] for note in notes if note["kind"] == "agent-newer"] == ["warning"]


def test_an_agent_that_cannot_be_launched(dsh):
    dsh.session("cc")
    result = dsh.process("switch", "pi", "--launch")
    assert result.code == 1
    assert "The session is written, but `pi` cannot be started" in result.err


def test_an_export_onto_a_file_names_it_once(dsh):
    dsh("capture", "--session", dsh.session("cc", "Hello", "Hi").path)
    dsh.json("export", "latest", "-o", "taken.dsh")
    refusal = dsh("export", "latest", "-o", "taken.dsh").refusal()
    assert IS_WINDOWS or "taken.dsh: File exists." in refusal  # Windows has its own words.
    assert refusal.count("taken.dsh") == 1


@pytest.mark.parametrize(
    ("redirection", "arguments"),
    [(">/dev/full", ["list", "--json"]), (">/dev/full", ["--help"]), (">&-", ["list"])],
)
def test_output_that_cannot_be_written(dsh, redirection, arguments):
    if "full" in redirection and not Path("/dev/full").exists():
        pytest.skip("This system has no /dev/full.")
    message = dsh.process(*arguments, prefix=["sh", "-c", f'"$@" {redirection}', "sh"]).refusal()
    assert "Cannot write the output" in message


def test_a_word_of_the_manual_leads_to_its_command(dsh):
    done = dsh("rewind")
    assert (done.code, "dsh restore latest --turn" in done.err) == (2, True)
