import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_resume.ir import Head, Log, Node, Report, Session, Text, ToolCall, ToolResult, branch_of


def say(key, parent=None, role="user", **fields):
    return Node(role, (Text(key),), id=key, parent=parent, **fields)


def call(key, parent, call_id, reply=None):
    return Node("assistant", (ToolCall(call_id, "run", {}),), id=key, parent=parent, reply=reply)


def result(key, parent, call_id):
    return Node("tool", (ToolResult(call_id, (Text(key),)),), id=key, parent=parent)


def amend(key, parent, target, *parts):
    return Node("event", parts, id=key, parent=parent, amends=target)


@pytest.fixture(params=[1 << 20, 0], ids=["in-memory", "spooled"])
def branch(request):
    """Every rule must also hold when the log has only the outline in memory."""

    def build(*nodes, head=None, **options):
        return branch_of(Session(head or Head(), Log(nodes, budget=request.param)), **options)

    return build


def ids(nodes):
    return " ".join(node.id for node in nodes)


def counts(report):
    return {note.kind: note.count for note in report.notes}


FORKED = say("a"), say("dead", "a", "assistant"), say("b", "a", "assistant")


def test_the_last_node_picks_the_branch_and_the_rest_is_reported(branch):
    report = Report()
    assert ids(branch(*FORKED, report=report).context()) == "a b"
    assert counts(report) == {"other-branches": 1}


@pytest.mark.parametrize(
    ("stated", "asked", "expected"),
    [("dead", None, "a dead"), ("dead", "a", "a"), ("", None, ""), ("lost", None, "a b")],
)
def test_a_leaf_can_be_named(branch, stated, asked, expected):
    assert ids(branch(*FORKED, head=Head(leaf=stated), leaf=asked).context()) == expected


def test_an_empty_log_has_an_empty_branch(branch):
    assert (branch().leaf, branch().messages) == ("", 0)


def test_events_are_history_but_not_context(branch):
    live = branch(say("a"), say("e", "a", "event"), say("b", "e", "assistant"))
    assert (ids(live.history()), ids(live.context())) == ("a e b", "a b")


def test_a_gap_is_bridged_to_the_main_conversation(branch):
    report = Report()
    nodes = say("a"), say("b", "a"), say("sub", thread="t"), say("c", "lost", line=9)
    assert ids(branch(*nodes, report=report).context()) == "a b c"
    assert counts(report) == {"gap-bridged": 1, "messages-recovered": 2}
    assert "line 9" in report.notes[0].message


def test_a_second_root_is_no_gap(branch):
    assert ids(branch(say("a"), say("b")).context()) == "b"


def test_a_child_may_come_before_its_parent(branch):
    report = Report()
    assert ids(branch(say("b", "a"), say("a"), say("c", "b"), report=report).context()) == "a b c"
    assert not report.notes


def test_a_cycle_is_broken_and_loses_nothing(branch):
    assert ids(branch(say("a"), say("b", "c"), say("c", "b"), say("d", "d")).context()) == "a b c d"


def test_a_repeated_id_counts_once_in_its_first_place(branch):
    assert ids(branch(say("a"), say("b", "a"), say("a", "b"), say("c", "b")).context()) == "a b c"


def test_a_subagent_is_never_the_leaf(branch):
    assert ids(branch(say("a"), say("sub", "a", thread="t")).history()) == "a"


def test_parallel_calls_and_results_beside_the_path_belong_to_it(branch):
    report = Report()
    calls = call("c1", "a", "x", "r"), call("c2", "c1", "y", "r")
    live = branch(say("a"), *calls, result("r2", "c2", "y"), result("r1", "c1", "x"), say("b", "r1"), report=report)
    assert ids(live.context()) == "a c1 c2 r1 r2 b"
    assert (live.messages, live.turns, report.notes) == (5, 2, ())


def test_results_move_up_to_their_call(branch):
    assert ids(branch(call("c", None, "x"), say("n", "c", "context"), result("r", "n", "x")).context()) == "c r n"


def test_a_result_before_its_call_moves_behind_it(branch):
    assert ids(branch(result("r", None, "x"), call("c", "r", "x")).context()) == "c r"


def test_a_reused_call_id_pairs_with_the_latest_call(branch):
    live = branch(call("c1", None, "x"), result("r1", "c1", "x"), call("c2", "r1", "x"), result("r2", "c2", "x"))
    assert live.steps == [[0, 1], [2, 3]]


COMPACTED = (
    say("a"),
    say("b", "a"),
    say("s1", "b", "compaction", keeps=("b",)),
    say("c", "s1"),
    say("s2", "c", "compaction", keeps=("b", "s1", "c", "unknown")),
    say("d", "s2"),
)


def test_the_last_compaction_starts_the_context_and_what_it_keeps_follows(branch):
    live = branch(*COMPACTED)
    assert (ids(live.context()), ids(live.history())) == ("s2 b c d", "a s1 s2 b c d")


def test_compactions_can_be_undone(branch):
    assert ids(branch(*COMPACTED, undo=lambda node: node.id == "s2").context()) == "s1 b c d"
    assert ids(branch(*COMPACTED, undo=lambda node: True).context()) == "a b c d"


def test_the_last_amendment_replaces_and_the_node_is_no_longer_native(branch):
    nodes = say("a", native=b"{}"), amend("m1", "a", "a"), amend("m2", "m1", "a", Text("new"))
    (node,) = branch(*nodes).history()
    assert (node.text, node.native) == ("new", None)


def test_an_amendment_without_parts_hides_even_a_kept_node(branch):
    nodes = say("a"), say("b", "a"), amend("m", "b", "a"), say("s", "m", "compaction", keeps=("a", "b"))
    assert ids(branch(*nodes).context()) == "s b"


def test_an_amended_result_still_answers_its_call(branch):
    _, node = branch(call("c", None, "x"), result("r", "c", "x"), amend("m", "r", "r", Text("short"))).context()
    assert node.parts == (ToolResult("x", (Text("short"),)),)


def test_an_amendment_on_another_branch_does_nothing(branch):
    assert ids(branch(say("a"), amend("m", "a", "a"), say("b", "a")).context()) == "a b"


KEYS = st.sampled_from("abcdefgh")
LINKS = st.none() | KEYS
CALL_IDS = st.sampled_from("xy")
NODES = st.one_of(
    st.builds(say, KEYS, LINKS, st.sampled_from(["user", "context", "event"]), thread=st.sampled_from([None, "t"])),
    st.builds(say, KEYS, LINKS, st.just("compaction"), keeps=st.lists(KEYS, max_size=3).map(tuple)),
    st.builds(call, KEYS, LINKS, CALL_IDS, st.sampled_from([None, "r", "s"])),
    st.builds(result, KEYS, LINKS, CALL_IDS),
    st.builds(amend, KEYS, LINKS, KEYS),
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(NODES, max_size=12))
def test_any_links_give_a_branch_of_the_main_conversation_without_repeats(nodes):
    history = list(branch_of(Session(Head(), Log(nodes))).history())
    assert len({node.id for node in history}) == len(history)
    assert all(node.thread is None for node in history)
