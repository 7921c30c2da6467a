import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_codex.code_mode import parse_script
from dsh_codex.tools import action_of
from dsh_resume.ir import Delete, Edit, Hunk, Move, Patch, Plan, PlanItem, Read, Replacement, Run, Search, Write
from dsh_resume.sdk.patches import format_patch, parse_patch
from tests.adapters.codex import rollouts as r

DIRECT = 'model = "gpt-5.5"\n'
EDIT = Edit("/p/a", hunks=(Hunk((" x", "-y", "+z"), anchor="def f():"), Hunk(("-", "+*** End Patch"))))
PLAN = Plan((PlanItem("a", "pending"),))


def express(home, action, config):
    adapter = r.codex(home, config)
    return adapter.express(action, adapter.target(home, r.NOW))


@pytest.mark.parametrize(
    "action",
    [
        Run("echo \"é\" '${x}' `y` \\\n\ttools.z(", "/p"),
        Read("/p/a.png", image=True),
        Write("/p/a", "x\n\n"),
        EDIT,
        Patch((EDIT, Move("/p/a", "/p/b"), Delete("/p/c"))),
        PLAN,
    ],
)
def test_an_action_survives_as_a_call_and_inside_a_script(tmp_path, action):
    plans = "tools.update_plan.enabled = true"
    direct, wrapped = express(tmp_path, action, DIRECT + plans), express(tmp_path, action, plans)
    assert action_of(*direct) == action
    assert wrapped.name == "exec"
    assert parse_script(wrapped.arguments).calls == [direct]


@pytest.mark.parametrize(
    "action",
    [
        Write("/p/a", "no line end"),
        Write("/p/a", "crlf\r\n"),
        Write("/p/a\nb", "x\n"),
        Edit("/p/a", (Replacement("part of a line", "x"),)),
        Edit("/p/a", hunks=(Hunk(("+x",), start=3),)),
        Move("/p/a", "/p/b"),
        Read("/p/a"),
        Search("x"),
        PLAN,
    ],
)
def test_what_codex_cannot_say_exactly_is_left_to_the_core(tmp_path, action):
    assert express(tmp_path, action, DIRECT) is None


def test_a_replacement_of_whole_lines_needs_no_file():
    edit = Edit("a", (Replacement("\nx\n", "\ny\nz\n"),))
    assert parse_patch(format_patch([edit])) == Edit("a", hunks=(Hunk(("-x", "+y", "+z")),))


def test_an_unknown_model_has_no_patch_tool(tmp_path):
    assert express(tmp_path, EDIT, 'model = "local"') is None
    assert express(tmp_path, Run("ls"), 'model = "local"') == ("exec_command", {"cmd": "ls"})


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\r")))
def test_written_content_survives_a_patch(text):
    assert parse_patch(format_patch([Write("a", text + "\n")])) == Write("a", text + "\n")


@pytest.mark.parametrize("body", ["", "x\n", "*** Add File: a\nx\n", "*** Update File: a\n"])
def test_a_malformed_patch_has_no_action(body):
    assert parse_patch(f"*** Begin Patch\n{body}*** End Patch") is None


def test_old_shell_calls_lose_their_wrapper():
    assert action_of("shell", {"command": ["bash", "-lc", "ls | wc"]}) == Run("ls | wc")
    assert action_of("shell", {"command": ["grep", "-c", "a b"]}) == Run("grep -c 'a b'")


def test_computed_arguments_and_comments_are_not_guessed_at():
    source = "// tools.a({})\ntools.b({cmd: `ls ${x}`}); tools.c({cmd: 'a' + x}); tools.d({cmd: f()})"
    assert parse_script(source).calls == [("b", None), ("c", None), ("d", None)]
