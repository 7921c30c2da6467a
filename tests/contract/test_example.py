"""The example adapter, installed by pip beside us."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_resume.contract.samples import TIME
from dsh_resume.ir import Report
from dsh_resume.sdk import Setup, Stream, read_session
from tests.contract.conftest import EXAMPLE
from tests.contract.rich import losses, rich_session
from tests.support.isolation import installer_environment


@pytest.mark.not_wine("pip has no index under Wine, and cannot build the example")
def test_it_installs_passes_the_contract_and_leaves_snapshots_that_outlive_it(dsh, site):
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site.folder, EXAMPLE]
    subprocess.run(pip, env=installer_environment(), check=True)

    listed = {adapter["name"]: adapter for adapter in dsh.json("adapters")}
    assert listed["plaintext"]["capabilities"] == ["original", "read", "write"]
    suite = site.contract("-k", "plaintext", path=())
    assert suite.returncode == 0, suite.stdout
    assert "test_any_text_comes_back[plaintext] PASSED" in suite.stdout

    restored = dsh.json("switch", "plaintext", "--session", rich_session(dsh).id)
    assert restored["grade"] == "base"
    assert losses(restored) == {"reasoning-dropped", "images-dropped", "calls-as-text"}
    text = Path(restored["path"]).read_text()
    for expected in ("A summary of the start", "Why is this red?", "make test", "3 passed", "It is green now."):
        assert expected in text
    assert "A private thought" not in text
    snapshot = dsh.json("capture", "--adapter", "plaintext")["id"]

    site.folder.rename(site.folder.with_name("uninstalled"))
    assert "plaintext" not in dsh.process("adapters").out
    assert "--adapter" in dsh.process("restore", snapshot).refusal()
    assert dsh.process("restore", snapshot, "--adapter", "pi").code == 0
    assert "It is green now." in dsh("inspect", dsh.json("capture", "--adapter", "pi")["id"], "--transcript").out


def test_any_text_round_trips(site):
    from dsh_plaintext.chat import dump_message, parse_messages

    pieces = st.text() | st.sampled_from(["\n", "\r", "| ", "== user 2026-01-05T10:00:00.000Z", "plaintext-chat {}"])

    @settings(derandomize=True, database=None, deadline=None)
    @given(st.lists(st.lists(pieces).map("".join), max_size=3))
    def check(texts):
        data, report = b"".join(dump_message("user", TIME, text) for text in texts), Report()
        assert [node.text for node in parse_messages(data.split(b"\n"), report)] == texts
        assert report.notes == ()

    check()


@pytest.mark.parametrize(
    ("line", "texts", "kind"),
    [
        ("== critic 2026-01-05T10:00:00Z", ["one", "two"], "record-unknown"),
        ("== assistant", ["one"], "bad-line"),
        ("attached: a.txt", ["one\ntwo"], "bad-line"),
    ],
)
def test_a_line_that_is_not_understood_is_a_loss(site, tmp_path, line, texts, kind):
    from dsh_plaintext import Plaintext

    path = tmp_path / "chat.txt"
    path.write_text(
        f'plaintext-chat {{"id":"a"}}\n\n== user 2026-01-05T10:00:00Z\n| one\n{line}\n| two\n', newline="\n"
    )
    session = read_session(Plaintext(Setup(tmp_path)), [Stream.of_file(path.name, path)])
    assert [node.text for node in session.log] == texts
    assert [(note.kind, note.level) for note in session.head.notes] == [(kind, "loss")]
