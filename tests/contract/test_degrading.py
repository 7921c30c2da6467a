"""A restore hands a writer only what it declares, and notes the rest."""

import pytest

from dsh_pi import Pi
from dsh_resume.ir import Image, ToolCall
from tests.contract.rich import losses, rich_session


@pytest.fixture
def without(dsh, plugin):
    """Install pi's adapter as `acme` without one capability, and return the list that receives what it writes."""

    def install(capability):
        written = []

        def write(self, transcript, target):
            written[:] = transcript.nodes
            return Pi.write(self, transcript, target)

        plugin(Pi, capabilities=Pi.capabilities - {capability}, write=write)
        rich_session(dsh)
        return written

    return install


@pytest.mark.parametrize(
    ("missing", "grade", "kinds"),
    [
        ("images", "translated", {"images-dropped"}),
        ("tools", "base", {"calls-as-text"}),
        ("compaction", "translated", {"compacted-left-out"}),
        ("liveness", "translated", set()),
    ],
)
def test_only_what_is_missing_is_degraded(dsh, without, missing, grade, kinds):
    written = without(missing)
    restored = dsh.json("switch", "acme")
    noted = {note["kind"] for note in restored["notes"]} - {"agent-missing", "reasoning-dropped"}
    assert (restored["grade"], noted) == (grade, kinds)
    parts = {type(part) for node in written for part in node.parts}
    held = {"images": Image in parts, "tools": ToolCall in parts}
    held["compaction"] = any(node.role == "compaction" for node in written)
    assert held == {name: name != missing for name in held}
    for text in ("A summary of the start", "Why is this red?", "make test", "3 passed", "It is green now."):
        assert text in repr(written)
    assert ("An early question" in repr(written)) == held["compaction"]


def test_without_native_its_own_session_is_translated(dsh, without):
    written = without("native")
    copy = dsh.json("switch", "acme")
    restored = dsh.json("switch", "acme", "--from", "acme", "--session", copy["session_id"])
    assert (restored["grade"], losses(restored)) == ("translated", set())
    assert {node.native for node in written} == {None}


def test_without_write_it_is_refused_before_anything_is_captured(dsh, without):
    without("write")
    assert "The acme adapter cannot write sessions" in dsh("switch", "acme").refusal()
    assert dsh.json("list") == []


@pytest.mark.parametrize("method", ["express", "present"])
def test_a_failure_to_translate_names_the_adapter(dsh, plugin, method):
    plugin(Pi, **{method: lambda *_: 1 / 0})
    rich_session(dsh)
    assert "The acme adapter failed to convert" in dsh("switch", "acme").refusal()
