"""The view of a conversation that pages and the session browser share."""

from dsh_resume.ir import (
    Delete,
    Edit,
    Environment,
    Head,
    Hunk,
    Log,
    Move,
    Nested,
    Node,
    Patch,
    Replacement,
    Run,
    Session,
    Text,
    ToolCall,
    ToolResult,
    Write,
)
from dsh_resume.transcript_view.model import Diff, Said, TranscriptView


def transcript(*nodes, leaf=None):
    """With every body out of memory, as in a huge session."""
    for at, node in enumerate(nodes):
        node.id, node.parent = str(at), str(at - 1) if at else None
    return TranscriptView(Session(Head(environment=Environment(cwd="/p")), Log(nodes, budget=0)), leaf)


def said(role, text, **more):
    return Node(role, (Text(text),), **more)


def calls(actions, *results):
    made = tuple(ToolCall(key, "tool", {}, action) for key, action in actions.items())
    return list(transcript(said("user", "Go"), Node("assistant", made), Node("tool", results)).blocks(1))[1:]


def test_a_compaction_stands_where_it_happened_and_injected_text_nowhere():
    shown = transcript(
        Node("context", (Text("Rules", injected=True),)),
        said("user", "One"),
        said("assistant", "Yes"),
        said("compaction", "So far", keeps=("1", "2")),
        said("user", "Two"),
        Node("event", error="Overloaded"),
    )
    assert [(number, opening) for number, _, opening in shown.headings] == [(1, "One"), (2, "Two")]
    assert list(shown.blocks(1)) == [Said("prompt", "One"), Said("answer", "Yes"), Said("compaction", "So far")]
    assert list(shown.blocks(2)) == [Said("prompt", "Two"), Said("error", "Overloaded")]


def test_what_precedes_the_first_prompt_is_turn_0_and_a_leaf_ends_the_branch():
    shown = transcript(said("context", "Earlier"), said("user", "One"), said("user", "Two"), leaf="1")
    assert [heading.number for heading in shown.headings] == [0, 1]
    assert list(shown.blocks(0)) == [Said("context", "Earlier")]


def test_each_call_has_its_own_outcome():
    shown = calls(
        {"a": None, "b": Run("make\n  test"), "c": Run("sleep")},
        ToolResult("b", (Text("\x1b[31mred\x1b[0m"),), is_error=True, exit_code=2),
        ToolResult("a", (Text("built"),), nested=(Nested(ToolCall("", "inner", "raw"), is_error=True),)),
    )
    assert [(call.summary, call.output) for call in shown] == [
        ("tool: raw", "built"),
        ("tool: make test (exit 2)", "red"),
        ("tool: sleep (no result)", ""),
    ]
    assert [call.summary for call in shown[0].nested] == ["inner: raw (failed)"]


def test_diffs_have_numbers_only_where_they_were_recorded():
    edit = Edit("/p/a", (Replacement("x", "y"),))
    recorded, patch = calls(
        {"a": edit, "b": Patch((edit, Write("/q/b", "1\n2\n"), Move("/p/c", "/p/d"), Delete("e")))},
        ToolResult("a", hunks=(Hunk((" w", "-x", "+y"), 7),)),
        ToolResult("b"),
    )
    assert recorded.summary == "tool: a (+1 -1)"
    assert recorded.diffs[0].lines == ("@@ -7,2 +7,2 @@", " w", "-x", "+y")
    assert patch.diffs == (
        Diff("a", "edit", ("-x", "+y")),
        Diff("/q/b", "write", ("+1", "+2")),
        Diff("c → d", "move"),
        Diff("e", "delete"),
    )
