"""Compares the request that an agent would send with the one that another agent sends after a restore.

Every line of text in the first must be in the second, in the same order, unless it is on the source agent's explicit
list of boilerplate.
"""

import re
from collections.abc import Iterable, Iterator

from tests.conformance.mocks.common import parts
from tests.conformance.request import Call, Request, Result, Text


def missing(own: Request, moved: Request, boilerplate: Iterable[str]) -> list[str]:
    """Return the lines of `own` that `moved` lacks or has out of order. `boilerplate` are regular expressions."""
    target, position, lacking = _flat(" ".join(_texts(moved))), 0, []
    for line in _lines(own, [re.compile(pattern, re.DOTALL) for pattern in boilerplate]):
        at = target.find(line, position)
        if at < 0:
            lacking.append(f"out of order: {line}" if line in target else line)
        else:
            position = at + len(line)
    return lacking


def missing_arguments(own: Request, moved: Request) -> list[str]:
    """Return the sentences in the arguments of `own`'s calls that `moved` lacks. Translation may reorder them."""
    target = _flat(" ".join(_texts(moved)))
    lines = (_flat(line) for call in own.calls for text in _strings(call.arguments) for line in text.splitlines())
    return [line for line in lines if re.fullmatch(r"[A-Z][\w,]*( [\w,]+)+[.?!]", line) and line not in target]


def _lines(request: Request, boilerplate: list[re.Pattern]) -> Iterator[str]:
    for text in _texts(request, calls=False):
        for pattern in boilerplate:
            text = pattern.sub("\n", text)
        yield from filter(None, map(_flat, text.splitlines()))


def _texts(request: Request, *, calls: bool = True) -> Iterator[str]:
    """Yield all text but the system prompt, which is the agent's own."""
    for item in request.items[_system_prompt_length(request.body) :]:
        if isinstance(item, Text | Result):
            yield item.text
        elif isinstance(item, Call) and calls:
            yield from _strings(item.arguments)


def _system_prompt_length(body: dict) -> int:
    if "system" in body:
        return len(parts(body["system"]))
    if "contents" in body:
        return len(body["systemInstruction"]["parts"])
    if "input" in body:
        return bool(body.get("instructions"))
    first = body["messages"][0]
    return len(parts(first["content"])) if first["role"] in ("system", "developer") else 0


def _strings(value) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
    elif isinstance(value, str):
        yield value


def _flat(text: str) -> str:
    return " ".join(text.split())
