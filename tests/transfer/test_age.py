"""Tests encrypted bundles, with the `age` program at the other end."""

import os
import select
import subprocess
from pathlib import Path

import pyrage
import pytest

from tests.conformance import install
from tests.support.windows import pty
from tests.transfer.helpers import use_store


@pytest.fixture(scope="session")
def age():
    try:
        return install.age() / "age"
    except install.Unavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture
def snapshot(dsh):
    dsh.session("cc")
    key = dsh.json("capture")["id"]
    dsh.json("export", key, "-o", "plain.dsh")
    return key


def age_key(name):
    identity = pyrage.x25519.Identity.generate()
    Path(name).write_text(f"# a comment\r\n{identity}\r\n")
    return str(identity.to_public())


def ssh_key(name):
    keygen = Path("/usr/bin/ssh-keygen")
    if not keygen.exists():
        pytest.skip("ssh-keygen is not installed")
    subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-C", "dev", "-f", name], check=True)
    return Path(f"{name}.pub").read_text().strip()


def type_passphrase(passphrase, *command):
    """Run a command and type a passphrase into it, as `age` takes one only from a terminal."""
    child, terminal = pty.fork()
    if not child:
        os.execv(command[0], command)
    try:
        while select.select([terminal], [], [], 30)[0] and (shown := os.read(terminal, 1024)):
            if b"passphrase" in shown:
                os.write(terminal, passphrase.encode() + b"\n")
    except OSError:
        pass  # Linux reports the end of a terminal as an error.
    os.close(terminal)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("make_key", [age_key, ssh_key])
def test_the_age_program_and_dsh_decrypt_each_others_files(age, dsh, snapshot, make_key):
    public = make_key("key")
    Path("team").write_text(f"# the team\n{age_key('other')}\n{public}\n", encoding="utf-16")
    assert dsh.json("export", snapshot, "-o", "ours", "--recipient", "team")["encrypted"]
    assert subprocess.check_output([age, "-d", "-i", "key", "ours"]) == Path("plain.dsh").read_bytes()
    subprocess.run([age, "-r", public, "-o", "theirs", "plain.dsh"], check=True)
    use_store(dsh, "there")
    assert [row["id"] for row in dsh.json("import", "theirs", "--identity", "key")] == [snapshot]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_passphrase_works_in_both_directions(age, dsh, snapshot, monkeypatch):
    assert "DSH_RESUME_PASSPHRASE" in dsh("export", snapshot, "-o", "ours", "--passphrase").refusal()
    monkeypatch.setenv("DSH_RESUME_PASSPHRASE", "grüne Tür")
    dsh.json("export", snapshot, "-o", "ours", "--passphrase")
    type_passphrase("grüne Tür", age, "-d", "-o", "opened", "ours")
    assert Path("opened").read_bytes() == Path("plain.dsh").read_bytes()
    type_passphrase("grüne Tür", age, "-p", "-o", "theirs", "plain.dsh")
    assert [row["id"] for row in dsh.json("import", "theirs")] == [snapshot]
    for work, cause in ((b" 8\n", "does not open"), (b" 30\n", "too much memory")):
        Path("altered").write_bytes(Path("theirs").read_bytes().replace(b" 18\n", work, 1))
        assert cause in dsh("import", "altered").refusal()


def test_wrong_keys_are_explained_and_never_shown(dsh, snapshot):
    dsh.json("export", snapshot, "-o", "encrypted", "--recipient", age_key("key"))
    public = age_key("other")
    Path("public").write_text(public)
    Path("cut").write_bytes(Path("encrypted").read_bytes()[:-20])
    assert "--identity" in dsh("import", "encrypted").refusal()
    assert "none of the given keys" in dsh("import", "encrypted", "--identity", "other").refusal()
    assert "no usable private key" in dsh("import", "encrypted", "--identity", "public").refusal()
    assert "cut short" in dsh("import", "cut", "--identity", "key").refusal()
    causes = {"key": "private key", public[:-1]: "not a usable", "": "not a usable", "absent": "absent"}
    for recipient, cause in causes.items():
        message = dsh("export", snapshot, "-o", "out", "--recipient", recipient).refusal()
        assert cause in message
        assert "SECRET" not in message
    assert "Only a bundle" in dsh("export", snapshot, "-o", "out", "--format", "ir", "--recipient", public).refusal()
    assert not Path("out").exists()
