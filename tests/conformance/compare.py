"""Compares what two models received, and checks calls against the tools that a request offers."""

import json
import re
from collections.abc import Iterator

from jsonschema import Draft202012Validator

from tests.conformance.agents import Agent
from tests.conformance.request import Call, Item, Reasoning, Request, Text

_SCRIPT = re.compile(r"\w+\(await tools\.(\w+)\((.*)\)\);", re.DOTALL)


def conversation(request: Request, agent: type[Agent]) -> list[Item]:
    """Without thinking, and without the messages that the agent adds to any session."""

    def belongs(item: Item) -> bool:
        if isinstance(item, Text):
            added = item.text in agent.fillers or item.text.startswith(agent.injects)
            return item.role != "system" and bool(item.text) and not added
        return not isinstance(item, Reasoning)

    return list(filter(belongs, request.items))


def unwrapped(call: Call) -> Call:
    """The one call that a code-mode script makes, or else the call itself."""
    script = call.name == "exec" and isinstance(call.arguments, str) and _SCRIPT.fullmatch(call.arguments)
    return Call(script[1], json.loads(script[2]), call.id) if script else call


def misfits(request: Request) -> Iterator[str]:
    """Why the model could not have made these calls with the tools that it has now."""
    for call in request.calls:
        schema = request.tools.get(call.name)
        if call.name not in request.tools:
            yield f"{call.name} is not offered"
        elif schema:
            closed = Draft202012Validator({**schema, "additionalProperties": False})
            yield from (f"{call.name}: {error.message}" for error in closed.iter_errors(call.arguments))
        elif call.name == "exec":
            yield from _script_misfits(unwrapped(call), json.dumps(request.body).replace("\\n", "\n"))
        elif not _is_patch(call):
            yield f"{call.name} takes a patch, not {call.arguments!r}"


def _script_misfits(call: Call, body: str) -> Iterator[str]:
    """A code-mode model has TypeScript declarations in place of schemas."""
    declared = re.search(rf"declare const tools: {{ {call.name}\((.*?)\): Promise", body, re.DOTALL)
    if not declared:
        yield f"tools.{call.name} is not declared"
    elif isinstance(call.arguments, dict):
        fields = dict(re.findall(r"^  (\w+)(\??):", declared[1], re.MULTILINE))
        required = {name for name, optional in fields.items() if not optional}
        if not required <= call.arguments.keys() <= fields.keys():
            yield f"tools.{call.name} takes {fields}, not {call.arguments}"
    elif not _is_patch(call):
        yield f"tools.{call.name} does not take {call.arguments!r}"


def _is_patch(call: Call) -> bool:
    whole = re.fullmatch(r"\*\*\* Begin Patch\n.+\n\*\*\* End Patch\n?", str(call.arguments), re.DOTALL)
    return call.name == "apply_patch" and bool(whole)
