"""How the last turn ended, as far as its nodes tell."""

from collections.abc import Sequence
from typing import NamedTuple

from dsh_resume.ir import Branch, Node, Reasoning, ToolCall
from dsh_resume.ir.branch import MESSAGES
from dsh_resume.ir.steps import Step
from dsh_resume.sdk.health import Ending


class LastTurn(NamedTuple):
    """`end` is its last message or error. `open_calls` are those of its last response that have no result."""

    steps: Sequence[Step]
    end: Node | None
    open_calls: list[tuple[Node, ToolCall]]

    @property
    def ending(self) -> Ending:
        if self.end is None or self.end.ours:  # A restore or a repair has told the model what was left open.
            return "closed"
        if self.end.error:
            return "failed"
        thinking = bool(self.end.parts) and isinstance(self.end.parts[-1], Reasoning)
        return "open" if self.open_calls or thinking or self.end.role != "assistant" else "closed"


def _bears_on_ending(node: Node) -> bool:
    return node.role in MESSAGES or bool(node.error) or (node.ours and node.role == "context")


def last_turn(branch: Branch) -> LastTurn:
    """`branch` must have its compactions undone, so that its steps are in the order that they happened."""
    log, outline = branch.session.log, branch.session.log.outline
    start = max((at for at, step in enumerate(branch.steps) if outline[step[0]].role == "user"), default=0)
    steps = branch.steps[start:]
    said = [index for step in steps for index in step if _bears_on_ending(outline[index])]
    nodes = branch.load(next((step for step in reversed(steps) if outline[step[0]].role == "assistant"), []))
    answered = {result.call_id for node in nodes for result in node.results}
    open_calls = [(node, call) for node in nodes for call in node.calls if call.id not in answered]
    return LastTurn(steps, log[said[-1]] if said else None, open_calls)
