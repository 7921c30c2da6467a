"""Tells which items a provider refuses: by its error in the rollout, or by what OpenAI is known never to take.

Codex sends the whole history with every request, so one such item blocks a thread for good.
"""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import structs

from dsh_codex.records import Item
from dsh_resume.ir import Node, Reasoning, Report, Tally

DEFAULT_PROVIDER = "openai"

RELAY = "openai relay"
"""The signer of reasoning under the provider id `openai` that OpenAI did not write, and does not take."""

Risk = Literal["plain reasoning", "unsealed reasoning", "encrypted content", "output without a call"]

_ERRORS: dict[Risk, re.Pattern[str]] = {
    "plain reasoning": re.compile(r"input\[\d+\]\.content(?![\[.\w])"),
    "unsealed reasoning": re.compile(r"Item with id '?rs_\S+ not found"),
    "encrypted content": re.compile(r"invalid_encrypted_content|encrypted.content.{0,200}could not be", re.IGNORECASE),
    "output without a call": re.compile(r"call_id|No tool call found"),
}

_REFUSED = Tally(
    "content-refused",
    "info",
    "The provider refused 1 item ({which}), so a restore does not send it in that form.",
    "The provider refused {n} items ({which}), so a restore does not send them in that form.",
)


class Refusals:
    """Remembers the nodes that a provider may refuse, and amends them once an error says that it has."""

    def __init__(self) -> None:
        self._at_risk: list[tuple[Risk, Node]] = []

    def watch(self, node: Node, *risks: Risk) -> Node:
        """Remember a node, and return it. Its id may be set later."""
        self._at_risk += ((risk, node) for risk in risks)
        return node

    def forget(self) -> None:
        """Forget the nodes so far, which a compaction has replaced."""
        self._at_risk.clear()

    def amendments(self, error: str, report: Report) -> Iterator[Node]:
        """Yield an event for each node that the error is about. An amended node loses its native record.

        Reasoning also loses its signer. A compaction is hidden, so that what it replaced is sent again.
        """
        risks = {risk for risk, pattern in _ERRORS.items() if pattern.search(error)}
        refused = {node.id: (risk, node) for risk, node in self._at_risk if risk in risks}
        self._at_risk = [(risk, node) for risk, node in self._at_risk if node.id not in refused]
        for risk, node in refused.values():
            report.count(_REFUSED, risk)
            parts = (structs.replace(part, signer=None) if isinstance(part, Reasoning) else part for part in node.parts)
            yield Node("event", () if node.role == "compaction" else tuple(parts), amends=node.id)


def is_refusal(error: str) -> bool:
    """Return whether an error says that the provider refuses one of these kinds of item."""
    return any(pattern.search(error) for pattern in _ERRORS.values())


def risks_of(reasoning: Item) -> list[Risk]:
    """Return what a provider may refuse a reasoning item for."""
    risks: list[Risk] = ["encrypted content" if reasoning.encrypted_content else "unsealed reasoning"]
    return [*risks, "plain reasoning"] if has_plain_content(reasoning) else risks


def has_plain_content(reasoning: Item) -> bool:
    """Return whether Codex sends a reasoning item with its `content`, which it leaves out unless it has this block."""
    return isinstance(reasoning.content, list) and any(block.type == "reasoning_text" for block in reasoning.content)


def signer_of(reasoning: Item, provider: str) -> str | None:
    """Return who takes a reasoning item back. Other providers than OpenAI write plain text, and may demand it back."""
    if not (reasoning.encrypted_content or reasoning.summary or reasoning.content):
        return None
    if provider == DEFAULT_PROVIDER and (has_plain_content(reasoning) or not reasoning.encrypted_content):
        return RELAY
    return provider
