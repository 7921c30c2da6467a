"""A translated change does to the file what the original did."""

from datetime import UTC, datetime

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from dsh_resume.contract.samples import node
from dsh_resume.convert.paths import PathMap
from dsh_resume.convert.translate import Translator
from dsh_resume.ir import Edit, Hunk, Replacement, Report, ToolCall, ToolResult, Write
from dsh_resume.sdk import Adapter, Setup
from dsh_resume.sdk.edits import exact_hunks
from tests.properties.appliers import apply
from tests.properties.strategies import seeded
from tests.support.registry import ADAPTERS, capable

MODELS = {"codex": ["gpt-6", "gpt-5.5", "no-patches"]}  # Its tools differ by model.
WITH_OWN_TOOLS = [name for name in capable("write", "tools") if ADAPTERS[name].express is not Adapter.express]
TARGETS = [(name, model) for name in WITH_OWN_TOOLS for model in MODELS.get(name, [""])]
NAME = "it's a file.txt"
_WORDS = st.sampled_from(["x", "", " ", "\t", "EOF", "$(x) `y` \\n", "'\"", "@@", "*** End Patch", "-", "é\u2028"])
_TEXTS = st.lists(_WORDS | st.just("\n"), max_size=4).map("".join)


def _file(lines):
    return "".join(line + "\n" for line in lines)


@st.composite
def _lines(draw):
    """Draw numbered lines, since a model quotes enough to match only once."""
    return [f"<{at}>{word}" for at, word in enumerate(draw(st.lists(_WORDS, min_size=1, max_size=12)))]


@st.composite
def writes(draw):
    content = draw(_TEXTS)
    return None, Write(NAME, content), (), content


@st.composite
def replacements(draw):
    """Replace any stretch of the text, with or without the hunks that some agents record beside the result."""
    end = draw(st.sampled_from(["\n", "\n", "\r\n"]))
    before = after = end.join(draw(_lines())) + draw(st.sampled_from([end, ""]))
    changes = []
    for _ in range(draw(st.integers(1, 2))):
        assume(after)
        start = draw(st.integers(0, len(after) - 1))
        old, new = after[start : start + draw(st.integers(1, 12))], draw(_TEXTS)
        changes.append(Replacement(old, new, everywhere=after.count(old) > 1))
        after = after.replace(old, new)
    return before, Edit(NAME, tuple(changes)), exact_hunks(before, after) if draw(st.booleans()) else (), after


@st.composite
def patches(draw):
    """Draw a hunk for each changed line, with no line numbers or context, as `apply_patch` allows."""
    lines, after, hunks = draw(_lines()), [], []
    for line in lines:
        new = draw(st.just([line]) | st.lists(_WORDS, max_size=2))
        after += new
        if new != [line]:
            hunks.append(Hunk((f"-{line}", *(f"+{text}" for text in new))))
    if added := draw(st.lists(_WORDS, min_size=not hunks, max_size=1)):
        hunks.append(Hunk(tuple(f"+{text}" for text in added)))
    return _file(lines), Edit(NAME, hunks=tuple(hunks)), (), _file(after + added)


@pytest.mark.parametrize(("name", "model"), TARGETS)
def test_the_file_ends_up_the_same(tmp_path, name, model):
    options = ADAPTERS[name].contract_setup(tmp_path, tmp_path)
    (tmp_path / ".codex").mkdir(exist_ok=True)
    (tmp_path / ".codex/config.toml").write_text(f'model = "{model}"')
    adapter = ADAPTERS[name](Setup(tmp_path, options=options))
    translator = Translator(adapter, adapter.target(tmp_path, datetime.now(UTC)), PathMap(None, tmp_path))

    @seeded(20)
    @given(writes() | replacements() | patches())
    def check(case):
        before, action, hunks, after = case
        (tmp_path / NAME).unlink(missing_ok=True)
        if before is not None:
            (tmp_path / NAME).write_bytes(before.encode())
        step = [node("assistant", ToolCall("a", "change", {}, action)), node("tool", ToolResult("a", hunks=hunks))]
        for call in translator.translate(step, Report())[0].calls:
            apply(call.name, call.arguments, tmp_path)
        assert (tmp_path / NAME).read_bytes().decode() == after

    check()
