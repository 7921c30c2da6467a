from pathlib import Path

import pytest

from dsh_resume.ir import Edit, ListFiles, Plan, PlanItem, Read, Replacement, Run, Search, Text, ToolResult, Write
from dsh_resume.sdk.tools import Tool, ToolMap, with_failure_text

CWD = Path("/p")
TOOLS = ToolMap(
    Tool("sh", Run, {"cmd": "command", "why": "description"}, defaults={"why": lambda run: run.command[:2]}),
    Tool("see", Read, {"file": "path"}, fixed={"image": True}),
    Tool("cat", Read, {"file": "path", "offset": "skip", "to": "last"}),
    Tool("sub", Edit, {"file": "path", "a": "old", "b": "new"}),
    Tool("rg", Search, {"re": "pattern", "-i": "ignore_case"}),
    Tool("find", ListFiles, {"glob": "glob", "in": "path"}, required=["glob"]),
    Tool("todo", Plan, {"todos": "items"}),
    Tool("put", Write, {"file": "path", "text": "content"}, offered=False),
)


@pytest.mark.parametrize(
    ("action", "name", "arguments"),
    [
        (Run("make", description="Build"), "sh", {"cmd": "make", "why": "Build"}),
        (Read("/p/a", image=True), "see", {"file": "/p/a"}),
        (Read("/p/a"), "cat", {"file": "/p/a"}),
        (Read("/p/a", 3, 4), "cat", {"file": "/p/a", "offset": 2, "to": 6}),
        (Read("/p/a", None, 4), "cat", {"file": "/p/a", "to": 4}),
        (Edit("/p/a", (Replacement("x", ""),)), "sub", {"file": "/p/a", "a": "x", "b": ""}),
        (Search("x", ignore_case=True), "rg", {"re": "x", "-i": True}),
        (Plan((PlanItem("Go", "pending"),)), "todo", {"todos": [{"content": "Go", "status": "pending"}]}),
    ],
)
def test_one_row_serves_both_directions(action, name, arguments):
    assert TOOLS.express(action, CWD) == (name, arguments)
    assert TOOLS.action_of(name, arguments) == action


@pytest.mark.parametrize(
    "action",
    [
        Search("x", glob="*.py"),
        Search("x", output="count"),
        Edit("/p/a", (Replacement("x", "y", everywhere=True),)),
        Edit("/p/a", (Replacement("x", "y"), Replacement("z", "y"))),
        Write("/p/a", ""),
        ListFiles("/p"),
    ],
)
def test_no_call_is_written_that_would_do_something_else(action):
    assert TOOLS.express(action, CWD) is None


def test_a_folder_goes_into_the_command_and_a_default_fills_a_gap():
    assert TOOLS.express(Run("make", "/q"), CWD) == ("sh", {"cmd": "cd /q && make", "why": "ma"})
    assert TOOLS.express(Run("make", "/p"), CWD) == ("sh", {"cmd": "make", "why": "ma"})


@pytest.mark.parametrize(
    ("name", "recorded", "arguments", "action"),
    [
        ("sh", '{"cmd": "ls"}', {"cmd": "ls"}, Run("ls")),
        ("sh", '{"cmd": "l', '{"cmd": "l', None),
        ("sh", {"cmd": 1}, {"cmd": 1}, None),
        ("find", {"in": "a"}, {"in": "a"}, None),
        ("other", None, {}, None),
        ("sub", {"file": "a", "a": "", "b": "new"}, {"file": "a", "a": "", "b": "new"}, Write("a", "new")),
    ],
)
def test_a_recorded_call_keeps_its_arguments(name, recorded, arguments, action):
    call = TOOLS.call("1", name, recorded)
    assert (call.arguments, call.action) == (arguments, action)


def test_a_misspelled_field_is_refused():
    with pytest.raises(TypeError, match="comand"):
        Tool("sh", Run, {"cmd": "comand"})


@pytest.mark.parametrize(
    ("text", "code", "expected"),
    [("no", 3, ["no", "Exit 3"]), ("exit code: 3", 3, ["exit code: 3"]), ("no", None, ["Failed", "no"])],
)
def test_a_failure_is_said_once(text, code, expected):
    result = with_failure_text(ToolResult("1", (Text(text),), True, code), "Exit {code}", "Failed")
    assert [part.text for part in result.content] == expected
