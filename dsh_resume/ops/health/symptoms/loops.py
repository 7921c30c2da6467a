"""A tool loop that does not converge: a turn that ends in the same calls and results, round after round."""

from collections.abc import Sequence

from dsh_resume.ir import Branch
from dsh_resume.ir.steps import Step
from dsh_resume.sdk.health import Finding, Health

ROUNDS = 6
LONGEST_ROUND = 5
"""In model responses."""


def loop_in(branch: Branch, turn: Sequence[Step], health: Health) -> Finding | None:
    responses = [step for step in turn if any(branch.session.log.outline[index].role == "tool" for index in step)]
    marks = [_mark(branch, step, health) for step in responses]
    for length in range(1, LONGEST_ROUND + 1):
        start = len(marks) - length
        while start > 0 and marks[start - 1] == marks[start - 1 + length]:
            start -= 1
        rounds = (len(marks) - start) // length
        if rounds >= ROUNDS and any(mark is not None for mark in marks[start:]):
            nodes = (node for step in responses[start:] for node in branch.load(step))
            message = f"The same calls gave the same results {rounds:,} times in a row, and no answer followed."
            return Finding.at(next(node for node in nodes if node.calls), "tool-loop", "problem", message)
    return None


def _mark(branch: Branch, step: Step, health: Health) -> int | None:
    """Equal for responses that did the same and learnt the same. `None` for one that only waited."""
    nodes = branch.load(step)
    results = {result.call_id: result for node in nodes for result in node.results}
    done = [
        repr((call.name, call.arguments, outcome))
        for node in nodes
        for call in node.calls
        if call.id in results and (outcome := health.outcome(call, results[call.id])) is not None
    ]
    return hash(tuple(sorted(done))) if done else None
