"""No damage to a session's records ends in a traceback or a failed adapter."""

from contextlib import suppress
from copy import deepcopy
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from dsh_resume.contract.bench import in_memory
from dsh_resume.contract.samples import IMAGE, actions, node, result
from dsh_resume.errors import DshError
from dsh_resume.ir import ToolCall
from dsh_resume.ops.restore import restore
from tests.properties.records import Records
from tests.properties.strategies import seeded

_ODD = st.sampled_from([None, True, -1, 1e300, 2**70, "", "x", "\ud800", [], [None], [{}], {}, {"type": "text"}])
_PICK = st.integers(0, 2**32).map(lambda seed: Random(seed).randrange)


def slots(value):
    """Yield each container and key below a JSON value."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


def reshaped(stream, pick, odd):
    """Return the data as valid JSON still, but with values of the wrong type and fields missing."""
    records = stream.values()
    spots = list(slots(records))
    for value in odd:
        holder, key = spots[pick(len(spots))]
        holder[key] = deepcopy(value)
        if isinstance(holder, dict) and not pick(4):
            del holder[key]
    return stream.encoded(records)


def garbled(data, pick, junk):
    at = pick(len(data))
    return data[:at] + junk + data[at + pick(200) :]


def test_a_damaged_session_is_restored_or_refused(bench):
    """The bench sets DSH_RESUME_DEBUG, so an adapter's exception comes through as it is."""
    nodes = [node("user", "Look", IMAGE), node("compaction", "Summary"), node("user", "Go on")]
    for at, action in enumerate(actions(bench.project)[::3]):
        nodes += [node("assistant", "Next", ToolCall(f"c{at}", "tool", {}, action)), result(f"c{at}", "ok")]
    streams = bench.collected(bench.find(bench.write(nodes)))
    main, runtime, restored = next(iter(streams)), bench.runtime, []
    stream = Records(streams[main])

    @seeded(20)
    @given(_PICK, st.lists(_ODD, max_size=8), st.none() | st.binary(max_size=4))
    def check(pick, odd, junk):
        data = reshaped(stream, pick, odd)
        contents = in_memory(streams | {main: data if junk is None else garbled(data, pick, junk)})
        about = {"title": "Damaged", "cwd": str(bench.project), "updated": None, "observed": b"{}"}
        snapshot, _ = runtime.store.save(bench.adapter.name, "damaged", contents, **about)
        for target in (bench.adapter.name, "pi" if bench.adapter.name == "codex" else "codex"):
            with suppress(DshError):
                restored.append(restore(snapshot.id, adapter=target, runtime=runtime))

    check()
    assert len(restored) > 10
