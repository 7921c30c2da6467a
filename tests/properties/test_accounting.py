"""Whatever happens to a session's record types or to its end, its content arrives or a loss is reported."""

import re
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsh_resume.contract.bench import in_memory
from dsh_resume.contract.samples import IMAGE, node, result
from dsh_resume.errors import DshError
from dsh_resume.ir import Run, ToolCall, branch_of
from dsh_resume.ops.restore import restore
from dsh_resume.sdk import read_session
from tests.properties.records import Records
from tests.properties.strategies import seeded
from tests.properties.test_damage import slots
from tests.support.work import words

_MARK = re.compile(r"Mark\d+x|<image>")
_TYPE_KEYS = ("type", "subtype", "role", "kind")


@pytest.fixture
def move(bench):
    """`move(data)` restores a main stream into another agent, and returns the marks that arrive and the losses."""
    nodes = [node("user", "Mark0x", IMAGE), node("assistant", "Mark1x"), node("context", "Mark2x")]
    for at in range(10, 40, 10):
        commands = {f"c{at + n}": f"echo Mark{at + n}x" for n in (1, 2)}
        calls = [ToolCall(key, "tool", {"command": command}, Run(command)) for key, command in commands.items()]
        nodes += [node("user", f"Mark{at}x"), node("assistant", f"Mark{at + 3}x", *calls)]
        nodes += [result(f"c{at + n}", f"Mark{at + 3 + n}x") for n in (1, 2)]
        nodes.append(node("assistant", f"Mark{at + 6}x"))
    streams = bench.collected(bench.find(bench.write(nodes)))
    main, runtime = next(iter(streams)), bench.runtime
    target = runtime.adapters.get("cc" if bench.adapter.name == "pi" else "pi")

    def run(data):
        about = {"title": "Changed", "cwd": str(bench.project), "updated": None, "observed": b"{}"}
        snapshot, _ = runtime.store.save(bench.adapter.name, "changed", in_memory(streams | {main: data}), **about)
        try:
            restored = restore(snapshot.id, adapter=target.name, runtime=runtime)
        except DshError as error:  # A refusal reassures nobody.
            return set(), {error.kind}
        session = read_session(target, target.collect(target.recognise(Path(restored.path), None)))
        losses = {note.kind for note in restored.notes if note.level == "loss"}
        return set(_MARK.findall(words(branch_of(session).context()))), losses

    run.data, run.records = streams[main], Records(streams[main])
    return run


def test_a_renamed_type_arrives_or_is_a_loss(move, kind):
    whole, losses = move(move.data)
    assert (len(whole), losses) == (24 + ("images" in kind.capabilities), set())
    outcomes = set()

    @seeded(60)
    @given(st.integers(0, 2**32).map(Random))
    def check(random):
        records = move.records.values()
        spots = [(holder, key) for holder, key in slots(records) if key in _TYPE_KEYS and isinstance(holder[key], str)]
        for holder, key in random.sample(spots, random.choice([1, 1, 1, 2])):
            holder[key] += "_v2"
        arrived, losses = move(move.records.encoded(records))
        assert arrived == whole or losses, whole - arrived
        outcomes.add(bool(losses))

    check()
    assert True in outcomes


def test_a_cut_file_gives_its_whole_records_and_a_loss_for_the_last(move):
    text, packed = move.records.text, move.records.packed

    @seeded(20)
    @given(st.integers(0, 2**32).map(Random))
    def check(random):
        cut = text[: random.randrange(1, len(text))]
        whole_lines, _, rest = cut.rpartition(b"\n")
        arrived, losses = move(packed(cut))
        assert arrived >= move(packed(whole_lines + b"\n"))[0]
        assert losses or not rest or text[len(cut) :].startswith(b"\n")

    check()
