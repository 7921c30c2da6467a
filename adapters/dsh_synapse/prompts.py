"""Tells what the user typed from what Synapse or deepagents-code put into a message on the user's side."""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple

from dsh_resume.ir import Part, Role, Text
from dsh_synapse.blocks import content_of
from dsh_synapse.messages import Message, our_metadata, section

_COMPACT_COMMAND = "Compact the current context."
_GUIDANCE_HEADER = re.compile(r"\[Mid-run user guidance\]\nThe user is steering [^\n]*\n\n")

# Synapse has three templates around a goal's objective. Each is known by its first and last words, and may be one of
# several numbered notes.
_GOAL_TEMPLATE = re.compile(
    r"^(?:Multiple notes \(in order\):\n)?(?:\d+\. )?(?:\[goal continuation\]\n)?"
    r"(?:继续推进当前长程目标|(?P<spent>当前长程目标已达到)|(?P<edited>当前长程目标的目标文本))[^<]{0,200}"
    r"<(?P<tag>(?:untrusted_)?objective)>\n(?P<objective>.*?)\n</(?P=tag)>"
    r".{0,2000}?(?:最终消耗的 token 数\uff09。|不要调用 update_goal。)\n?",
    re.DOTALL | re.MULTILINE,
)

# A message with one of these in `additional_kwargs` comes from a middleware or from another session.
_SOURCE_KEYS = ("lc_source", "synapse_collaboration")

# These are deepagents-code's.
_INTERRUPTED = "[SYSTEM] Task interrupted by user."
_GOAL_STATE = re.compile(r"<goal_objective>(.*?)</goal_objective>", re.DOTALL)
_MENTIONED_FILES = "\n\n\n## Referenced Files\n"


class UserMessage(NamedTuple):
    """A message from the user's side. `goal` is the objective that is in force after it."""

    role: Role
    parts: tuple[Part, ...]
    goal: str | None


def user_message(message: Message, goal: str | None, *, synapse: bool) -> UserMessage:
    """Return a `human` message as a prompt or as context. `goal` is the objective that is in force before it."""
    content, extra = message.get("content"), section(message, "additional_kwargs")
    parts = content_of(content)
    is_context = bool(our_metadata(message).get("context"))
    if synapse and content == _COMPACT_COMMAND:
        return UserMessage("context", (Text(_COMPACT_COMMAND, injected=True),), goal)
    if extra.get("lc_source") == "goal_state" and (state := _GOAL_STATE.search(str(content))):
        objective = html.unescape(state[1])
        if objective != goal and not is_context:
            return UserMessage("user", (Text(f"/goal {objective}"), Text(str(content), supplied=True)), objective)
        goal = objective
    if any(extra.get(key) for key in _SOURCE_KEYS) or (isinstance(content, str) and content.startswith(_INTERRUPTED)):
        return UserMessage("context", parts, goal)
    if "deepagents_code_user_prompt" in extra:
        return UserMessage("user", tuple(piece for part in parts for piece in _split_mentions(part)), goal)
    if isinstance(content, str) and content:
        return _guidance(content, goal, is_context=is_context)
    return UserMessage("context" if is_context else "user", parts, goal)


def real_title(title: str) -> str:
    """Return a listed title, or nothing if Synapse made it of its own words, as it does for a goal's first turn."""
    return "" if title.startswith(("[goal continuation]", "[Mid-run user guidance]")) else title


def _guidance(text: str, goal: str | None, *, is_context: bool) -> UserMessage:
    """Take the header of guidance and the templates of a goal off a text. An objective that is new was typed."""
    parts = []
    if header := _GUIDANCE_HEADER.match(text):
        parts.append(Text(header[0], injected=True))
        text = text[header.end() :]
    position = 0
    for found in _GOAL_TEMPLATE.finditer(text) if "objective>" in text else ():
        objective = found["objective"]
        if found["spent"]:
            said = Text(f"[This goal has used up its token budget, so wrap it up]\n{objective}", supplied=True)
        elif objective == goal or is_context:
            said = Text(f"[Go on with this goal]\n{objective}", supplied=True)
        else:
            said = Text(f"/goal edit {objective}" if found["edited"] and goal else f"/goal {objective}")
        parts += [Text(text[position : found.start()]), Text(found[0], injected=True), said]
        position, goal = found.end(), objective
    parts = [part for part in (*parts, Text(text[position:])) if part.text]
    is_typed = any(not (part.injected or part.supplied) for part in parts)
    return UserMessage("user" if is_typed and not is_context else "context", tuple(parts), goal)


def _split_mentions(part: Part) -> Iterator[Part]:
    """Yield a part of a prompt, with the text of the files that it mentions as a part of its own."""
    if isinstance(part, Text) and (at := part.text.find(_MENTIONED_FILES)) > 0:
        yield from (Text(part.text[:at]), Text(part.text[at:].lstrip(), supplied=True))
    else:
        yield part
