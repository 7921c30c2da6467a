"""Histories that are well formed, and that a provider refuses all the same."""

import pytest

from tests.adapters.codex import rollouts as r
from tests.convert.test_fit import image
from tests.support.work import CcSession


def examined(dsh, *which):
    (session,) = dsh.json("doctor", *which, code=3)["sessions"]
    return session


def is_healthy_after_repair(dsh):
    repaired = dsh.json("repair")["session_id"]
    return dsh.json("doctor", "--session", repaired)["sessions"][0]["state"] == "healthy"


@pytest.mark.parametrize("sides", [[10] * 101, [2500] + [10] * 20, [9000]], ids=["many", "large among 21", "huge"])
def test_images_over_the_limits_are_damage_that_repair_fixes(dsh, sides):
    session = CcSession(dsh)
    session.user(list(map(image, sides)))
    session.assistant("Seen.", stop_reason="end_turn")
    assert "images-over-limit" in [finding["kind"] for finding in examined(dsh)["findings"]]
    assert is_healthy_after_repair(dsh)


def test_an_item_id_of_the_wrong_kind_is_damage_that_repair_fixes(dsh):
    r.rollout(dsh.home, r.say("user", "Go"), r.say("assistant", "Done.", id="fc_1"), cwd=str(dsh.project))
    assert "item-id-invalid" in [finding["kind"] for finding in examined(dsh)["findings"]]
    assert is_healthy_after_repair(dsh)


def test_a_context_that_is_too_long_is_to_be_trimmed(dsh):
    session = CcSession(dsh)
    session.user("Go")
    session.record("assistant", isApiErrorMessage=True, message={"role": "assistant", "content": "Prompt is too long"})
    assert "--max-tokens" in examined(dsh)["next"]
