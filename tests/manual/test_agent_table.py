"""docs/agents/README.md is generated from the registry and the tests marked `proves`. `--renew-docs` writes it.

This module is also the plugin with which a second pytest collects those tests.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conformance.agents import ALL_DRIVERS
from tests.conformance.test_langgraph import LIBRARIES
from tests.support.registry import ADAPTERS

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/agents/README.md"

CLAIMS = {"read": "read", "write": "write", "round trip": "write", "hooks": "hooks", "terminal": "write"}
"""Each column, with the capability that it needs."""

WITHOUT_TERMINAL = ("deepseek", "langgraph")
NOT_RUN = {
    "cline": "The command-line program was run. The editor extension was not.",
    "codebuddy": "Only the headless build that its Python SDK ships was run. Its terminal interface and WorkBuddy were "
    "not,\n  and WorkBuddy's folders are known from public reports only.",
    "copilot": "It was run offline, with a provider of one's own, and not with a GitHub account.",
    "cursor": "The program was not run. The reader is checked against one published transcript, and a constructed one\n"
    "  continues in Codex.",
    "deepseek": "The build from PyPI was run. The build from npm, and the web and desktop apps, were not.",
    "langgraph": "A small application of our own was run on the real libraries.",
}
TEXT = """# Agents

<!-- Generated: pytest tests/manual/test_agent_table.py --renew-docs -->

Each cell stands for a test that runs the agent's real program, on Linux and against a mock model.

{table}

| Column | The test shows that |
|---|---|
| Read | A session that the program recorded continues in another agent |
| Write | The program resumes another agent's session, and sends its model a valid and complete history |
| Round trip | After a turn in another agent, the program's own thinking and calls return unchanged |
| Hooks | The installed hooks save a session, without the daemon |
| Terminal | The program's terminal interface opens a restored session and shows its turns |

**CI** means that the test runs for every change, and **thorough** that it runs only with `pytest -m thorough`.
**not run** means that no test shows it with the real program.
A dash means that the adapter or the agent has no such feature.

## What was not run

{not_run}
"""


def pytest_collection_finish(session):
    """Print each proof: the agent, the claim, and whether CI runs the test."""
    for item in session.items:
        names = {mark.name for mark in item.iter_markers()}
        if "conformance" in names and not names & {"skip", "xfail", "corpus"}:
            parameters = item.callspec.params if hasattr(item, "callspec") else {}
            for claim, agent in (mark.args for mark in item.iter_markers("proves")):
                print("\nproof", json.dumps([parameters.get(agent, agent), claim, "thorough" not in names]))  # noqa: T201


def collected_proofs():
    files = [file for file in (ROOT / "tests/conformance").glob("test_*.py") if "proves" in file.read_text("utf-8")]
    options = ["--collect-only", "-qq", "-m", "proves", "--assert=plain", "-p", "tests.manual.test_agent_table"]
    done = subprocess.run([sys.executable, "-m", "pytest", *options, *files], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return {tuple(json.loads(line[6:])) for line in done.stdout.splitlines() if line.startswith("proof ")}


def programs():
    """Yield each row's adapter, key and version. An adapter has a row for each of its drivers."""
    libraries = dict(pin.split("==") for pin in LIBRARIES)
    for name in sorted(ADAPTERS, key=lambda name: ADAPTERS[name].title.lower()):
        versions = {key: driver.version for key, driver in ALL_DRIVERS.items() if driver.name == name}
        for key, version in (versions or {name: libraries.get(name, "not run")}).items():
            yield name, key, version


def cell(proofs, name, key, claim):
    if (key, claim, True) in proofs:
        return "CI"
    if (key, claim, False) in proofs:
        return "thorough"
    lacks = CLAIMS[claim] not in ADAPTERS[name].capabilities or (claim == "terminal" and name in WITHOUT_TERMINAL)
    return "–" if lacks else "not run"


def link(name):
    """An adapter without a page of its own is on that of its package."""
    kind = ADAPTERS[name]
    stem = name if PAGE.with_name(f"{name}.md").exists() else kind.__module__.split(".")[0].removeprefix("dsh_")
    return f"[{kind.title}]({stem}.md)"


def page(proofs):
    rows = [["Agent", "Adapter", "Tested version", *map(str.capitalize, CLAIMS)]]
    for name, key, version in programs():
        rows.append([link(name), f"`{name}`", version, *(cell(proofs, name, key, claim) for claim in CLAIMS)])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|")
    not_run = [f"- **{ADAPTERS[name].title}.** {text}" for name, text in NOT_RUN.items()]
    return TEXT.format(table="\n".join(lines), not_run="\n".join(not_run))


def test_the_table_is_up_to_date(pytestconfig):
    proofs = collected_proofs()
    keys = {key for _, key, _ in programs()}
    assert [proof for proof in proofs if proof[0] not in keys or proof[1] not in CLAIMS] == []
    if pytestconfig.getoption("--renew-docs"):
        PAGE.write_text(page(proofs), encoding="utf-8")
    assert PAGE.read_text(encoding="utf-8") == page(proofs), "run this test with --renew-docs"


@pytest.mark.parametrize("name", ADAPTERS)
def test_an_adapter_claims_only_the_versions_that_are_run(name):
    run = [driver.version.partition("rc")[0] for driver in ALL_DRIVERS.values() if driver.name == name]
    assert ADAPTERS[name].tested_version == (", ".join(run) or None)
    assert run or name in NOT_RUN, "say in NOT_RUN what stands in for the program"
