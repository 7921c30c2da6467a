"""A session that uses all three IR layers."""

from datetime import UTC, datetime

from dsh_resume import ir

TIME = datetime(2026, 1, 5, 10, tzinfo=UTC)
EDIT = ir.Edit("a.py", (ir.Replacement("x", "y", everywhere=True),), (ir.Hunk(("-x", "+y"), 3),))
ACTIONS = (
    ir.Run("ls", "/p"),
    ir.Read("a.py", 1, 2),
    ir.Patch((EDIT, ir.Write("b", ""), ir.Move("b", "c"), ir.Delete("c"))),
    ir.Search("x", output="files"),
    ir.ListFiles(glob="*"),
    ir.Fetch("https://example.org"),
    ir.Plan((ir.PlanItem("test", "pending"),)),
    ir.Delegate("look"),
)
CALLS = tuple(ir.ToolCall(f"c{at}", "tool", {"n": [at]}, action) for at, action in enumerate(ACTIONS))
RESULT = ir.ToolResult(
    "c0", (ir.Text("out"),), True, 2, spill=ir.Spill("/tmp/o", "o"), nested=(ir.Nested(ir.ToolCall("n", "t", "raw")),)
)
NODES = [
    ir.Node("user", (ir.Text("你好\n\u2028\0"), ir.Text("hint", True), ir.Image("image/png", "AAAA")), TIME, "a"),
    ir.Node("assistant", (ir.Reasoning("hm", "acme"), ir.Opaque("search"), *CALLS), TIME, "b", "a", usage=ir.Usage(1)),
    ir.Node("tool", (RESULT,), TIME, "c", "b", line=3),
    ir.Node("compaction", (ir.Text("summary"),), id="d", parent="c", keeps=("b", "c")),
    ir.Node("event", id="e", parent="d", error="429", meta={"k": "v"}),
]
HEAD = ir.Head(
    title="Title",
    adapter="acme",
    session_id="s",
    leaf="e",
    environment=ir.Environment("/p", ir.Git(branch="main")),
    origin=ir.Origin("cc", "s0", "snapshot", "leaf", "digest"),
    subagents=(ir.Subagent("sub", "sub.jsonl", "c7"),),
    notes=(ir.Note("kind", "message", "loss", 2),),
)
SESSION = ir.Session(HEAD, ir.Log(NODES))
BASE_ONLY = {
    "version": 1,
    "messages": [
        {"role": "user", "parts": [{"type": "text", "text": "hi"}], "time": "2026-01-05T10:00:00Z"},
        {"role": "assistant", "parts": [{"type": "text", "text": "hello"}]},
    ],
}
