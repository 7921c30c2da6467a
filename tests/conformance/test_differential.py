"""All that a source agent would send its model reaches the target's, is that agent's boilerplate, or is a loss."""

import pytest

from tests.conformance.differential import missing, missing_arguments
from tests.conformance.features import modules
from tests.conformance.moves import MOVED
from tests.conformance.request import Call, Request, Result, Text

MODULES = modules()
CASES = [
    pytest.param(name, feature, id=f"{name}-{feature.name}", marks=[pytest.mark.thorough] * feature.thorough)
    for name, module in MODULES.items()
    for feature in module.FEATURES
]


@pytest.mark.conformance
@pytest.mark.parametrize(("name", "feature"), CASES)
def test_every_piece_of_text_is_accounted_for(world, name, feature):
    source = world.agent(name, **feature.options)
    session = feature.record(source)
    snapshot = world.dsh_json("capture", "--adapter", source.name, "--session", session)["id"]
    own = source.resume(session)
    assert [text for text in feature.sent if not own.mentions(text)] == []
    for target_name in (name, "cc" if name == "codex" else "codex"):
        target = source if target_name == name else world.agent(target_name)
        restored = world.dsh_json("restore", snapshot, "--adapter", target.name)
        moved = target.resume(restored["session_id"])
        assert moved.problems == []
        assert [text for text in feature.sent if not moved.mentions(text)] == []
        lacking = [*missing(own, moved, MODULES[name].BOILERPLATE), *missing_arguments(own, moved)]
        losses = {note["kind"] for note in restored["notes"] if note["level"] == "loss"}
        if target is source:
            assert (lacking, losses) == ([], set())
        else:
            assert (lacking, losses) == (list(feature.lost), set(feature.losses))
            assert losses or not lacking
            notice = next(text for text in moved.texts() if MOVED in text)
            assert [text for text in feature.told if text not in notice] == [], notice


def request(*items):
    return Request(list(items), {}, {"system": []}, [])


def test_the_comparison_notices_what_is_missing_or_moved():
    own = request(
        Text("user", "<tip>Be brief.</tip>One.\nTwo."), Call("Ask", {"q": "Which one?"}), Result("1", "Three.")
    )
    assert missing(own, request(Text("user", "One. Two. Three.")), ["<tip>.*?</tip>"]) == []
    assert missing(own, request(Text("user", "Two. One.")), ["<tip>.*?</tip>"]) == ["out of order: Two.", "Three."]
    assert missing_arguments(own, request(Text("user", "One."))) == ["Which one?"]
