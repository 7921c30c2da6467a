from pathlib import Path

import pytest

from dsh_pi.tools import TOOLS, action_of, present
from dsh_resume.ir import Delete, Edit, Hunk, ListFiles, Plan, Read, Replacement, Run, Search, Text, ToolResult, Write
from dsh_resume.sdk.edits import apply_replacements
from tests.adapters.pi.helpers import PI

CWD = Path("/p")


@pytest.mark.parametrize(
    "action",
    [
        Run("ls"),
        Read("/p/a", 3, 5),
        Read("/p/a.PNG", image=True),
        Write("/p/a", ""),
        Edit("/p/a", (Replacement("a", "b"), Replacement("c", ""))),
    ],
)
def test_an_action_survives_as_a_call(action):
    assert action_of(*TOOLS.express(action, CWD)) == action


@pytest.mark.parametrize(
    ("name", "arguments", "action"),
    [
        ("edit", {"path": "@a", "oldText": "x", "newText": "y"}, Edit("a", (Replacement("x", "y"),))),
        ("grep", {"pattern": "x", "ignoreCase": True}, Search("x", ignore_case=True)),
        ("find", {"pattern": "*.py", "path": "src"}, ListFiles("src", "*.py")),
        ("ls", {}, ListFiles()),
        ("edit", {"path": "a", "oldText": "x"}, None),
        ("bash", "garbled", None),
        ("extension", {"command": "ls"}, None),
    ],
)
def test_calls_as_actions(name, arguments, action):
    assert action_of(name, arguments) == action


def test_edits_of_the_original_file_are_ordered_to_have_the_same_effect():
    edits = [{"oldText": "a", "newText": "b"}, {"oldText": "b", "newText": "c"}]
    assert apply_replacements("a b", action_of("edit", {"path": "f", "edits": edits}).replacements) == "b c"


@pytest.mark.parametrize(
    "action",
    [
        Search("x"),
        ListFiles(),
        Delete("/p/a"),
        Plan(()),
        Edit("/p/a", (Replacement("a", "b", everywhere=True),)),
        Edit("/p/a", (Replacement("a", "bc"), Replacement("b", "d"))),
        Edit("/p/a", (Replacement("a", "b"), Replacement("bc", "d"))),
        Edit("/p/a", hunks=(Hunk(("+only",)),)),
    ],
)
def test_what_no_default_tool_can_do(action):
    assert TOOLS.express(action, CWD) is None


@pytest.mark.parametrize("size", [1, 63, 64, 65, 200_000])
def test_replacements_that_may_overlap_by_any_length_are_not_one_call(size):
    def is_one_call(written, sought):
        return TOOLS.express(Edit("/p/a", (Replacement("x", written), Replacement(sought, "y"))), CWD) is not None

    shared, written, sought = "o" * size, "w" * 1_000_000, "s" * 1_000_000
    assert not is_one_call(written + shared, shared + sought)
    assert not is_one_call(shared + written, sought + shared)
    assert is_one_call(written + shared, sought)


def test_hunks_stand_in_for_a_replacement_everywhere():
    edit = Edit("/p/a", (Replacement("a", "b", everywhere=True),), (Hunk((" x", "-a a", "+b b")),))
    assert TOOLS.express(edit, CWD).arguments["edits"] == [{"oldText": "x\na a", "newText": "x\nb b"}]


@pytest.mark.parametrize(("cwd", "command"), [("/p", "ls"), ("/p/a b", "cd '/p/a b' && ls")])
def test_a_command_goes_to_its_folder(cwd, command):
    assert TOOLS.express(Run("ls", cwd), CWD).arguments == {"command": command}


def test_a_failed_command_says_so_once():
    shown = present(ToolResult("c", (Text("oops"),), is_error=True, exit_code=3))
    assert shown.content == (Text("oops"), Text("Command exited with code 3"))
    assert present(shown) == shown


def test_only_joined_call_ids_are_left_to_pi():
    assert PI.keeps_call_id("call_1|fc_a+b/c=")
    assert not PI.keeps_call_id("call 1")
