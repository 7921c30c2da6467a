"""Tests the functions that share snapshots from Python, with runtimes that are not the process's."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pyrage
import pytest

from dsh_resume.errors import Ambiguous, DshError, NotFound
from dsh_resume.ops.export import export
from dsh_resume.ops.import_ import import_file
from dsh_resume.ops.pull import pull
from dsh_resume.ops.push import push
from dsh_resume.ops.remote import RemoteInfo, add_remote, remotes, remove_remote
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.secret_scan import SecretsFound


@pytest.fixture
def machine(dsh, tmp_path):
    """Return a function that opens a runtime with its own home and folder. The process's files must not change."""

    def open_runtime(name):
        home = tmp_path.resolve() / name
        (home / "project").mkdir(parents=True, exist_ok=True)
        return stack.enter_context(Runtime(cwd=home / "project", home=home, env={"DSH_RESUME_HOME": "~/dsh"}))

    with ExitStack() as stack:
        yield open_runtime
    assert (remotes(), list(dsh.project.iterdir())) == ([], [])


@pytest.fixture
def office(dsh, machine, monkeypatch):
    """Return a runtime whose store has one snapshot, named "work", of a session in that runtime's folder."""
    runtime = machine("office")
    session = dsh.session("cc", "Fix FALCON-7", "Done.", cwd=runtime.cwd)
    with monkeypatch.context() as patch:
        patch.setenv("DSH_RESUME_HOME", str(runtime.folders.data))
        dsh.json("capture", "--session", session.path, "--name", "work")
    return runtime


def ids_in(runtime):
    return [snapshot.id for snapshot in runtime.store.snapshots()]


def write_key(path):
    """Write a private key, and return its public key."""
    identity = pyrage.x25519.Identity.generate()
    path.write_text(str(identity))
    return str(identity.to_public())


def test_a_bundle_and_its_keys_are_found_from_the_runtimes_folders(office, machine):
    laptop = machine("laptop")
    (office.cwd / "team").write_text(write_key(laptop.home / "key"))
    write_key(laptop.cwd / "other")
    exported = export("work", "work.dsh", recipients="team", runtime=office)
    assert (exported.files, exported.encrypted) == ((str(office.cwd / "work.dsh"),), True)

    bundle = Path("../../office/project/work.dsh")
    with pytest.raises(DshError, match="none of the given keys"):
        import_file(bundle, identity="other", runtime=laptop)
    [imported] = import_file(bundle, identity=["other", Path("~/key")], runtime=laptop)
    assert [imported.id] == ids_in(laptop) == ids_in(office)


def test_a_passphrase_is_asked_for_only_if_the_file_needs_one(office):
    questions = []

    def ask():
        questions.append("Passphrase?")
        return "a few words"

    export("work", "plain.dsh", runtime=office)
    export("work", "encrypted.dsh", passphrase="a few words", runtime=office)
    import_file("plain.dsh", passphrase=ask, runtime=office)
    assert questions == []
    with pytest.raises(DshError, match="encrypted with a passphrase"):
        import_file("encrypted.dsh", runtime=office)
    assert [imported.id for imported in import_file("encrypted.dsh", passphrase=ask, runtime=office)] == ids_in(office)
    assert len(questions) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"format": "pdf"}, "no format"),
        ({"recipients": ""}, "not a usable public key"),
        ({"recipients": "team", "passphrase": "words"}, "not both"),
        ({"redact": True, "allow_secrets": True}, "contradict"),
    ],
)
def test_wrong_options_of_an_export_write_nothing(office, options, cause):
    with pytest.raises(DshError, match=cause):
        export("work", "out", **options, runtime=office)
    assert list(office.cwd.iterdir()) == []


def test_one_runtime_sees_the_remotes_that_it_adds_and_removes(machine):
    runtime = machine("office")
    drive = add_remote("drive", Path("drive"), auto_push=True, runtime=runtime)
    assert drive == RemoteInfo("drive", str(runtime.cwd / "drive"), encrypted=False, auto_push=True)
    backup = add_remote("backup", "~/backup", runtime=runtime)
    assert remotes(runtime=runtime) == remotes(runtime=machine("office")) == [drive, backup]
    with pytest.raises(Ambiguous):
        push(runtime=runtime)

    assert remove_remote("drive", runtime=runtime) == drive
    assert remotes(runtime=runtime) == remotes(runtime=machine("office")) == [backup]
    with pytest.raises(NotFound):
        pull("drive", runtime=runtime)


def test_what_is_pushed_encrypted_is_pulled_by_project(office, machine, tmp_path):
    laptop = machine("laptop")
    public_key = write_key(laptop.cwd / "key")
    for runtime in (office, laptop):
        assert add_remote("team", tmp_path / "share", recipients=public_key, runtime=runtime).encrypted
    assert push(runtime=office).snapshots == ids_in(office)

    assert pull(project=".", identity="key", runtime=laptop).snapshots == []
    assert pull("team", project=office.cwd, identity=["key"], runtime=laptop).snapshots == ids_in(office)
    assert laptop.store.snapshots()[0].names == ("work",)


def test_a_push_holds_back_what_a_pattern_matches(office):
    add_remote("drive", "~/drive", runtime=office)
    with pytest.raises(SecretsFound, match="Held back, because of a likely secret"):
        push(secret_patterns=r"FALCON-\d", runtime=office)
    assert list((office.home / "drive").iterdir()) == []
    [copy] = push(secret_patterns=r"FALCON-\d", redact=True, runtime=office).snapshots
    assert office.store.get(copy).title.startswith("Fix [REDACTED-own-pattern-")


def test_the_functions_load_no_library_that_only_some_calls_need():
    script = "import sys; from dsh_resume.ops import export, import_, pull, push, remote; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"markdown_it", "obstore", "pydantic", "pygments", "yaml"} & set(loaded) == set()
