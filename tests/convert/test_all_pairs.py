"""A session goes from every adapter that writes to every other, without the real agents."""

from itertools import product

import pytest

from dsh_resume.contract.samples import IMAGE
from dsh_resume.ir import text_of
from tests.convert.test_translate import move, sent
from tests.support.registry import capable
from tests.support.work import CcSession, words

MARKS = ("Fix the cart", "make all", "It is built", "The cart is sound")


@pytest.mark.parametrize(("source", "target"), list(product(capable("write"), repeat=2)))
def test_the_conversation_arrives_in_order_with_one_notice(dsh, source, target):
    dsh.prepare(source, target)
    session = CcSession(dsh)
    picture = {"type": "image", "source": {"type": "base64", "media_type": IMAGE.media_type, "data": IMAGE.data}}
    session.user([{"type": "text", "text": MARKS[0]}, picture])
    session.call("Bash", {"command": MARKS[1]}, MARKS[2])
    session.assistant(MARKS[3])

    restored = move(dsh, move(dsh, session, source), target)

    nodes = sent(dsh, restored)
    said = words(nodes)
    assert sorted(MARKS, key=said.index) == list(MARKS)
    assert said.count("[DSH-Resume]") == 1
    if {source, target} <= set(capable("tools")):
        (call,), (result,) = ([part for node in nodes for part in getattr(node, kind)] for kind in ("calls", "results"))
        assert MARKS[1] in str(call.arguments)
        assert (result.call_id, MARKS[2] in text_of(result.content)) == (call.id, True)
    if {source, target} <= set(capable("images")):
        assert [node.role for node in nodes if IMAGE in node.parts] == ["user"]
        assert [note for note in restored["notes"] if note["level"] == "loss"] == []
