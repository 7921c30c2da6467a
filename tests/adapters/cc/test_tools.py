import json
from datetime import UTC, datetime
from pathlib import Path

import jsonschema
import pytest

from dsh_cc.tools import action_of
from dsh_resume.ir import Delegate, Edit, Fetch, Hunk, ListFiles, Plan, PlanItem, Read, Replacement, Run, Search, Write
from tests.adapters.cc.build import ADAPTER
from tests.support.shared import SHARED, needs_shared

TARGET = ADAPTER.target(Path("/proj"), datetime(2026, 1, 5, tzinfo=UTC))
EXPRESSIBLE = [
    Run("ls", description="List"),
    Read("/a", 3, 10),
    Read("/a.png", image=True),
    Write("/a", ""),
    Edit("/a", (Replacement("x", "y", everywhere=True),)),
    Delegate("Count the files.", "Count"),
]


@pytest.mark.parametrize("action", EXPRESSIBLE)
def test_an_expressed_action_reads_back(action):
    assert action_of(*ADAPTER.express(action, TARGET)) == action


@needs_shared
@pytest.mark.parametrize("action", [*EXPRESSIBLE, Read("/a", 0, 0), Delegate("No description")])
def test_calls_fit_the_real_schemas(action):
    schemas = json.loads((SHARED / "agents/cc/samples/extras/tool-schemas.json").read_bytes())
    call = ADAPTER.express(action, TARGET)
    jsonschema.validate(call.arguments, schemas[call.name])


def test_a_command_goes_to_its_folder():
    assert ADAPTER.express(Run("ls", "/a b"), TARGET).arguments == {"command": "cd '/a b' && ls"}
    assert ADAPTER.express(Run("ls", "/proj"), TARGET).arguments == {"command": "ls"}


def test_a_hunk_becomes_a_replacement():
    call = ADAPTER.express(Edit("/a", hunks=(Hunk((" a", "-b", "+c")),)), TARGET)
    assert action_of(*call) == Edit("/a", (Replacement("a\nb", "a\nc"),))


@pytest.mark.parametrize(
    "action", [Search("x"), ListFiles(), Plan(()), Fetch("https://a.test"), Edit("/a", (Replacement("a", "b"),) * 2)]
)
def test_what_no_default_tool_does_has_no_call(action):
    assert ADAPTER.express(action, TARGET) is None


@pytest.mark.parametrize(
    ("name", "arguments", "action"),
    [
        ("Grep", {"pattern": "x", "include": "*.py"}, Search("x", glob="*.py", output="files")),
        (
            "Grep",
            {"pattern": "x", "-i": True, "-A": 2, "output_mode": "content"},
            Search("x", None, None, True, False, 2),
        ),
        ("Grep", {"pattern": "x", "glob": "*.{c,h}"}, Search("x", glob="*.{c,h}", output="files")),
        ("Grep", {"pattern": "fn a", "type": "rust", "path": "src"}, Run("rg -l --type rust -e 'fn a' src")),
        ("Grep", {"pattern": "x", "glob": "*.c,*.h", "-i": True}, Run("rg -l -i -g '*.c' -g '*.h' -e x")),
        (
            "Grep",
            {"pattern": "a.b", "multiline": True, "-A": 2, "output_mode": "content"},
            Run("rg -n -U --multiline-dotall -A 2 -e a.b"),
        ),
        ("Glob", {"pattern": "*.py"}, ListFiles(None, "*.py")),
        ("LS", {"path": "/a"}, ListFiles("/a")),
        ("Task", {"prompt": "Go"}, Delegate("Go")),
        ("Edit", {"file_path": "/a", "old_string": "", "new_string": "x"}, Write("/a", "x")),
        (
            "MultiEdit",
            {"file_path": "/a", "edits": [{"old_string": "x", "new_string": "y"}]},
            Edit("/a", (Replacement("x", "y"),)),
        ),
        ("TodoWrite", {"todos": [{"content": "Go", "status": "pending"}]}, Plan((PlanItem("Go", "pending"),))),
        ("Bash", {"cmd": "ls"}, None),
        ("mcp__a__b", {}, None),
    ],
)
def test_the_meaning_of_a_call(name, arguments, action):
    assert action_of(name, arguments) == action
