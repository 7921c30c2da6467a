from pathlib import Path

import pytest

from dsh_resume.ir import Edit, Hunk, Read, Replacement, Run, Search, Text, ToolCall, ToolResult, Write, text_of
from dsh_synapse import tools

CWD = Path("/home/dev/shop")


@pytest.mark.parametrize(
    ("action", "name", "arguments"),
    [
        (Read("/home/dev/shop/a.py", 5, 2), "read_file", {"file_path": "/a.py", "offset": 4, "limit": 2}),
        (Run("ls", "/srv/a b"), "execute", {"command": "cd '/srv/a b' && ls"}),
        (Search("a.b", literal=True), "search_files", {"pattern": r"a\.b", "path": "/", "output_mode": "content"}),
        (
            Edit("/home/dev/shop/a", (Replacement("x", "y", True),)),
            "edit_file",
            {"file_path": "/a", "old_string": "x", "new_string": "y", "replace_all": True},
        ),
        (
            Edit("/home/dev/shop/a", hunks=(Hunk(("-x", "+y"), 3),)),
            "patch",
            {"file_path": "/a", "patch": "@@ -3,1 +3,1 @@\n-x\n+y\n"},
        ),
    ],
)
def test_actions_become_calls_that_read_back_the_same(action, name, arguments):
    call = tools.express(action, CWD)
    assert call == (name, {"intent": call.arguments["intent"], **arguments})
    assert tools.express(tools.action_of(*call, tools.from_virtual), CWD) == call


@pytest.mark.parametrize("path", ["/etc/hosts", "/home/dev/shop/../x", "/home/dev/shop2/x", "~/x", "C:\\x"])
def test_a_path_outside_the_workspace_is_left_to_the_shell(path):
    assert tools.express(Write(path, ""), CWD) is None


def test_a_failed_command_says_so_in_its_text():
    failed = tools.present(ToolCall("a", "execute", {}), ToolResult("a", (Text("no"),), True, 2))
    assert tools.exit_code_in(text_of(failed.content)) == 2
