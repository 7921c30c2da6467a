"""Call ids that every provider accepts: unique, short and plain."""

import hashlib
import re
from collections.abc import Callable

from msgspec import structs

from dsh_resume.ir import Node, ToolCall, ToolResult

_VALID = re.compile(r"[A-Za-z0-9_-]{1,40}")


class CallIds:
    """Renames both ends of a call where its id needs it. `tolerated` ids may stay in a native record."""

    def __init__(self, tolerated: Callable[[str], bool]) -> None:
        self._tolerated = tolerated
        self._used: set[str] = set()

    def __call__(self, step: list[Node]) -> list[Node]:
        """Takes a paired step."""
        renamed, chosen = [], []
        for node in step:
            if node.role == "assistant" and (calls := node.calls):
                keys = [self._choose(call.id, native=node.native is not None) for call in calls]
                chosen += keys
                if keys != [call.id for call in calls]:
                    node = node.with_parts(
                        structs.replace(part, id=keys.pop(0)) if isinstance(part, ToolCall) else part
                        for part in node.parts
                    )
            elif node.role == "tool" and (key := chosen.pop(0)) != node.results[0].call_id:
                node = node.with_parts(
                    structs.replace(part, call_id=key) if isinstance(part, ToolResult) else part for part in node.parts
                )
            renamed.append(node)
        return renamed

    def _choose(self, key: str, *, native: bool) -> str:
        if key in self._used or not (_VALID.fullmatch(key) or (native and self._tolerated(key))):
            key = "call_" + hashlib.sha256(f"{len(self._used)}/{key}".encode()).hexdigest()[:24]
        self._used.add(key)
        return key
