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
from dsh_resume.transcript_view.model import Diff, TextBlock, TranscriptView


def transcript(*nodes, leaf=None):
    """Return a view of the nodes, with every body out of memory, as in a huge session."""
    for index, node in enumerate(nodes):
        node.id, node.parent = str(index), str(index - 1) if index else None
    return TranscriptView(Session(Head(environment=Environment(cwd="/p")), Log(nodes, budget=0)), leaf)


def message(role, text, **more):
    return Node(role, (Text(text),), **more)


def calls(actions, *results):
    tool_calls = tuple(ToolCall(key, "tool", {}, action) for key, action in actions.items())
    return list(transcript(message("user", "Go"), Node("assistant", tool_calls), Node("tool", results)).blocks(1))[1:]


def test_a_compaction_stands_where_it_happened_and_injected_text_nowhere():
    shown = transcript(
        Node("context", (Text("Rules", injected=True),)),
        message("user", "One"),
        message("assistant", "Yes"),
        message("compaction", "So far", keeps=("1", "2")),
        message("user", "Two"),
        Node("event", error="Overloaded"),
    )
    assert [(number, preview) for number, _, preview in shown.headings] == [(1, "One"), (2, "Two")]
    assert list(shown.blocks(1)) == [
        TextBlock("prompt", "One"),
        TextBlock("answer", "Yes"),
        TextBlock("compaction", "So far"),
    ]
    assert list(shown.blocks(2)) == [TextBlock("prompt", "Two"), TextBlock("error", "Overloaded")]


def test_what_precedes_the_first_prompt_is_turn_0_and_a_leaf_ends_the_branch():
    shown = transcript(message("context", "Earlier"), message("user", "One"), message("user", "Two"), leaf="1")
    assert [heading.number for heading in shown.headings] == [0, 1]
    assert list(shown.blocks(0)) == [TextBlock("context", "Earlier")]


def test_each_call_has_its_own_outcome():
    shown = calls(
        {"a": None, "b": Run("make\n  test"), "c": Run("sleep")},
        ToolResult("b", (Text("\x1b[31mred\x1b[0m"),), is_error=True, exit_code=2),
        ToolResult("a", (Text("built"),), nested=(Nested(ToolCall("", "inner", "raw"), is_error=True),)),
    )
    assert [(call.headline, call.output) for call in shown] == [
        ("tool: raw", "built"),
        ("tool: make test (exit 2)", "red"),
        ("tool: sleep (no result)", ""),
    ]
    assert [call.headline for call in shown[0].nested] == ["inner: raw (failed)"]


def test_diffs_have_numbers_only_where_they_were_recorded():
    edit = Edit("/p/a", (Replacement("x", "y"),))
    recorded, patch = calls(
        {"a": edit, "b": Patch((edit, Write("/q/b", "1\n2\n"), Move("/p/c", "/p/d"), Delete("e")))},
        ToolResult("a", hunks=(Hunk((" w", "-x", "+y"), 7),)),
        ToolResult("b"),
    )
    assert recorded.headline == "tool: a (+1 -1)"
    assert recorded.diffs[0].lines == ("@@ -7,2 +7,2 @@", " w", "-x", "+y")
    assert patch.diffs == (
        Diff("a", "edit", ("-x", "+y")),
        Diff("/q/b", "write", ("+1", "+2")),
        Diff("c → d", "move"),
        Diff("e", "delete"),
    )
