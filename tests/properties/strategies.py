"""Generates conversations, well-formed or not."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from dsh_resume import ir
from dsh_resume.contract.samples import IMAGE, node


def seeded(examples):
    """The examples share a home, which is harmless: each restore is a new session."""
    return settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=examples,
        phases=["generate"],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )


# Beside odd characters, what one agent's reader or another takes for its own markup.
_PIECES = (
    *("word", " ", "\n", "\r\n", "\t", "\0", "\u2028", "\x85", "\ufeff", "\xa0", "🙂", "\u202e", '"', "\\", "{}"),
    *("<system-reminder>x</system-reminder>", "<environment_context>", "<command-name>/x</command-name>"),
    *("Exit code: 0\nOutput:\n", "Script completed\nOutput:\n", "aborted", "[Request interrupted by user]"),
    *('{"output":"x","metadata":{"exit_code":0}}', "API Error: 500", "[Command failed with exit code 2]"),
)
TEXTS = st.lists(st.sampled_from(_PIECES), max_size=3).map("".join) | st.text(st.characters(codec="utf-8"), max_size=5)
_PATHS = st.sampled_from(["a.py", "src/ü b.py", "/elsewhere/a.png", "C:\\p\\a.py", "~/a", "../a", "", "a\nb"])
_LINES = st.lists(st.sampled_from([" a", "-b", "+c", " ", "+"]), max_size=3).map(tuple)
_HUNKS = st.lists(st.builds(ir.Hunk, _LINES, st.none() | st.integers(0, 9)), max_size=2).map(tuple)
_CHANGES = st.one_of(
    st.builds(ir.Write, _PATHS, TEXTS),
    st.builds(ir.Edit, _PATHS, st.lists(st.builds(ir.Replacement, TEXTS, TEXTS), max_size=2).map(tuple), _HUNKS),
    st.builds(ir.Delete, _PATHS),
    st.builds(ir.Move, _PATHS, _PATHS),
)
_ACTIONS = st.one_of(
    st.none(),
    _CHANGES,
    st.builds(ir.Patch, st.lists(_CHANGES, max_size=3).map(tuple)),
    st.builds(ir.Run, TEXTS, st.none() | _PATHS),
    st.builds(ir.Read, _PATHS, st.none() | st.integers(-1, 3), image=st.booleans()),
    st.builds(ir.Search, TEXTS, st.none() | _PATHS),
    st.builds(ir.ListFiles, st.none() | _PATHS),
    st.builds(ir.Plan, st.lists(st.builds(ir.PlanItem, TEXTS), max_size=2).map(tuple)),
    st.builds(ir.Delegate, TEXTS),
)
_IDS = st.sampled_from(["a", "b", "a_1", "", "with space|" * 9])
_NAMES = st.sampled_from(["tool", "exec", "Bash", "", "mcp.server/" * 9])
_JSON = st.one_of(TEXTS, st.none(), st.sampled_from([1.5, -1, 2**60, [], {"a": {}}]))
_CALLS = st.builds(ir.ToolCall, _IDS, _NAMES, TEXTS | st.dictionaries(TEXTS, _JSON, max_size=2), _ACTIONS)
_CONTENT = st.one_of(
    st.builds(ir.Text, TEXTS),
    st.sampled_from([IMAGE, ir.Image("image/png", "?"), ir.Text("injected", True), ir.Opaque("document")]),
)
_CONTENTS = st.lists(_CONTENT, max_size=3).map(tuple)
_NESTED = st.just(()) | st.lists(st.builds(ir.Nested, _CALLS, _CONTENTS, st.booleans()), max_size=2).map(tuple)


def _results(ids):
    codes = st.sampled_from([None, 0, 2])
    return st.builds(ir.ToolResult, ids, _CONTENTS, st.booleans(), codes, nested=_NESTED)


def _alone(role, parts):
    return st.lists(parts, max_size=3).map(lambda chosen: [node(role, *chosen)])


@st.composite
def _answered(draw):
    call = draw(_CALLS)
    return [node("assistant", call), node("tool", draw(_results(st.just(call.id))))]


_STEPS = st.one_of(
    _answered(),
    _alone("user", _CONTENT),
    _alone("assistant", _CONTENT | _CALLS | st.just(ir.Reasoning("thought", "acme"))),
    _alone("tool", _results(_IDS)),
    _alone("context", _CONTENT),
    _alone("compaction", _CONTENT),
)
CONVERSATIONS = st.lists(_STEPS, min_size=1, max_size=8).map(lambda steps: [entry for step in steps for entry in step])
