"""The commands of the READMEs, the tutorial and the guides work in the order given, and print what the page shows."""

import os
import re
import shlex
from pathlib import Path

import pytest

from tests.manual.scenes import Shop

ROOT = Path(__file__).resolve().parents[2]
TUTORIAL = ROOT / "docs/getting-started.md"
PAGES = [*sorted(ROOT.glob("README*.md")), TUTORIAL, *sorted((ROOT / "docs/guides").glob("*.md"))]
# tests/test_installs.py installs the package, with pip, and runs the quickstart. The last one runs this test.
NOT_RUN = {"uv tool install .", "python examples/quickstart.py", "python tests/run.py"}
STEP = re.compile(r"(?ms)^<!-- scene: (?P<scene>.*?) -->|^```(?P<kind>sh|console)\n(?P<block>.*?)^```")


def commands(kind, block):
    """Yield each command line of a block, with the output that the page shows for it, if any."""
    if kind == "sh":
        yield from ((line, None) for line in block.splitlines())
    else:
        yield from (part.partition("\n")[::2] for part in re.split(r"(?m)^\$ ", block)[1:])


def run(shop, line):
    """Run a line of `dsh` commands that `&&` joins, and return what the last one printed."""
    words = shlex.split(line, comments=True)
    # Even adding a bucket contacts it, and looks for the machine's cloud credentials. tests/transfer has a local one.
    if " ".join(words) in NOT_RUN or "s3://" in line:
        return None
    for command in shlex.join(words).split(" '&&' "):
        program, *arguments = (os.path.expanduser(word) for word in shlex.split(command))  # noqa: PTH111
        assert program == "dsh", line
        done = shop.dsh(*arguments)
        # The session stopped at a usage limit, which `doctor` finds.
        assert done.code == (3 if arguments == ["doctor"] else 0), f"{line}\n{done.out}{done.err}"
    return done.out.replace(str(shop.home), "/home/dev")


def comparable(output):
    """Without what differs in each run: new ids, ages, and the padding around them."""
    return re.sub(r"[0-9a-f]{8}(-[0-9a-f]+){4}|\b[0-9a-f]{12}\b|just now|\d+ \w+ ago", "…", output).split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_commands_work(dsh, monkeypatch, page):
    shop = Shop(dsh, monkeypatch, saved=page != TUTORIAL)
    steps = list(STEP.finditer(page.read_text("utf-8")))
    assert steps
    for step in steps:
        if step["scene"]:
            shop.play(step["scene"])
            continue
        for line, shown in commands(step["kind"], step["block"]):
            printed = run(shop, line)
            assert shown is None or comparable(printed) == comparable(shown), printed


def test_the_commands_in_the_readmes_table_work(dsh, monkeypatch):
    shop = Shop(dsh, monkeypatch, saved=True)
    dsh.json("remote", "add", "drive", shop.home / "Dropbox/dsh")
    lines = re.findall(r"(?m)^\| [^|]+ \| `(dsh [^`]+)` \|", (ROOT / "README.md").read_text("utf-8"))
    assert len(lines) == len(list((ROOT / "docs/guides").glob("*.md")))
    for line in lines:
        run(shop, line)


def test_a_command_that_fails_is_noticed(dsh, monkeypatch):
    with pytest.raises(AssertionError, match="turn 9"):
        run(Shop(dsh, monkeypatch, saved=False), "dsh status && dsh switch codex --turn 9")
