"""The mock of the Gemini API refuses what its provider refuses."""

import pytest

from tests.conformance.mocks import Reply, gemini
from tests.conformance.mocks.server import read_request
from tests.conformance.request import Call
from tests.conformance.test_mocks import ENCODED

PICTURE = {"inlineData": {"mimeType": "image/png", "data": ENCODED}}


def problems(change=lambda contents: None, model="gemini-3-pro"):
    (candidate,) = gemini.completion({}, Reply(calls=[Call("run", {"cmd": "ls"})]), 1)["candidates"]
    result = {"functionResponse": {"name": "run", "response": {"output": "a.txt"}, "parts": [PICTURE]}}
    contents = [
        {"role": "user", "parts": [{"text": "Look."}]},
        candidate["content"],
        {"role": "user", "parts": [result]},
    ]
    change(contents)
    return " ".join(read_request(gemini, {"model": model, "contents": contents}).problems)


def test_a_whole_history_is_valid_and_an_older_model_takes_no_image_in_a_response():
    assert problems() == ""
    assert "no file within a response" in problems(model="gemini-2.5-pro")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda contents: contents.pop(), "one response for each call"),
        (lambda contents: contents.pop(1), "right after its call"),
        (lambda contents: contents[0].update(role="model"), "right after a user's turn"),
        (lambda contents: contents[0].update(parts=[]), "parts is empty"),
        (lambda contents: contents[0]["parts"][0].update(PICTURE), "exactly one kind"),
        (lambda contents: contents[1]["parts"][0].pop("thoughtSignature"), "missing a thought_signature"),
        (lambda contents: contents[1]["parts"][0]["functionCall"].update(args={}), "signature is not valid"),
        (lambda contents: contents[2]["parts"][0]["functionResponse"].update(response="a"), "malformed"),
    ],
)
def test_a_broken_rule_is_refused(change, problem):
    assert problem in problems(change)
