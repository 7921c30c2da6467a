import pytest

from dsh_resume.ir import Log, Node, Text
from tests.ir.helpers import NODES


@pytest.mark.parametrize("budget", [0, 300, 1 << 20])
def test_nodes_come_back_whole_whatever_the_budget(budget):
    nodes = [*NODES, Node("event", id="native", native=b'{"raw":"\xff"}')]
    log = Log(nodes, budget=budget)
    assert (list(log), len(log)) == (nodes, len(nodes))
    assert [log[at] for at in (2, 0, -1)] == [nodes[2], nodes[0], nodes[-1]]


def test_appending_and_reading_can_alternate():
    log = Log(budget=0)
    for node in NODES:
        log.append(node)
        assert log[0] == NODES[0]
    assert list(log) == NODES


def test_beyond_the_budget_bodies_leave_memory():
    log = Log([Node("user", (Text("x" * 1000),), native=b"x" * 1000) for _ in range(10)], budget=5000)
    assert [bool(node.text or node.native) for node in log.outline] == [True] * 2 + [False] * 8


def test_the_outline_keeps_links_and_call_ids():
    def links(node):
        results = [(result.call_id, result.is_error) for result in node.results]
        return node.id, node.parent, node.keeps, [(call.id, call.name) for call in node.calls], results

    assert list(map(links, Log(NODES, budget=0).outline)) == list(map(links, NODES))
