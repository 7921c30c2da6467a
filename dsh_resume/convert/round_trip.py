"""Joins a restored session's new turns to the history of its origin, so that a round trip loses nothing.

A restore records a digest of the content that it wrote. While a session still begins with that content, its origin can
stand for that part, with the original agent's own records.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dsh_resume.convert.look_back import Archive
from dsh_resume.ir import Branch, Node, Session, Text, ToolCall, ToolResult, Turn, branch_of, turns_of
from dsh_resume.sdk import Stream

_WITHOUT_IDS = "n"  # It starts a digest that leaves out the call ids.
_PROMPT_PREFIX_LENGTH = 40  # Prompts are compared by their start, because a long one may have been clipped.


class Segment(NamedTuple):
    """A stretch of history from one snapshot. If `native`, its nodes carry records of the target's own agent.

    If it is also `intact`, its context is the very one that this agent last sent. If `received`, the snapshot came from
    another store. `notice` is what we told the model where the segment starts, if that is not among its steps.
    """

    branch: Branch
    native: bool
    streams: Mapping[str, Stream]
    archive: Archive
    intact: bool = False
    received: bool = False
    notice: str = ""


class ContentDigest:
    """Hashes what survives every format: the text, which calls were made, and what they returned.

    Restored sessions store the digest, so what goes into it must not change.
    """

    def __init__(self, *, supplied: bool = True, call_ids: bool = True) -> None:
        """Without `supplied`, such text is left out, as it was before readers told it from boilerplate.

        Without `call_ids`, a call counts by its name, for an agent that renumbers them.
        """
        self._supplied, self._call_ids = supplied, call_ids
        # They are hashed separately, since some formats hold a response's text in one piece, before its calls.
        self._text_hash, self._calls_hash = hashlib.sha256(), hashlib.sha256()

    def add(self, node: Node) -> None:
        if node.role in ("event", "compaction") or node.ours:
            return
        for part in node.parts:
            if isinstance(part, Text) and not part.injected and (self._supplied or not part.supplied):
                self._text_hash.update("".join(part.text.split()).encode())
            elif isinstance(part, ToolCall):
                self._calls_hash.update((part.id if self._call_ids else part.name).encode())
            elif isinstance(part, ToolResult):
                # A format that holds one text for a result puts line ends between its parts.
                text = "".join([piece.text for piece in part.content if isinstance(piece, Text)])
                self._calls_hash.update(text.strip().encode().replace(b"\n", b""))

    def hex(self) -> str:
        digest = hashlib.sha256(self._text_hash.digest() + self._calls_hash.digest()).hexdigest()[:32]
        return digest if self._call_ids else _WITHOUT_IDS + digest


def shared_length(branch: Branch) -> int | None:
    """Return how many nodes of the log a restore wrote, or `None` if there was none or they have changed since."""
    session = branch.session
    if session.head.origin is None:
        return None
    whole = branch_of(session, leaf=branch.leaf, undo=lambda _: True)
    call_ids = not session.head.origin.digest.startswith(_WITHOUT_IDS)
    digests = ContentDigest(call_ids=call_ids), ContentDigest(supplied=False, call_ids=call_ids)
    for step in whole.steps:
        nodes = whole.load(step)
        if nodes[0].ours and any(digest.hex() == session.head.origin.digest for digest in digests):
            return step[0] + 1
        for node in nodes:
            for digest in digests:
                digest.add(node)
    return None


def leaf_in_origin(branch: Branch, origin: Session) -> str | None:
    """Return the id of the origin's node that ends the same turn as `branch` does.

    Return `None` unless that turn is in the past that both sessions share, and that past is unchanged.
    """
    session = branch.session
    shared, turns = shared_length(branch_of(session)), turns_of(session, branch.leaf)
    if shared is None or session.head.origin is None or not turns:
        return None
    last_turn = turns[-1]
    if any(index >= shared for index in last_turn.steps[-1]):
        return None
    # The turns are matched from the end of the shared past, since a restore may have left out the oldest ones.
    copies = [turn for turn in turns_of(session) if last_turn.prompt <= turn.prompt < shared]
    originals = turns_of(origin, session.head.origin.leaf)[-len(copies) :]
    if copies and _prompt_prefixes(session, copies) == _prompt_prefixes(origin, originals):
        return originals[0].leaf
    return None


def join_segments(earlier: Sequence[Segment], later: Segment, shared: int) -> list[Segment]:
    """Return `earlier` followed by `later` without its first `shared` nodes, for which `earlier` stands."""
    branch = later.branch
    past, context = branch.steps[: branch.start], branch.steps[branch.start :]
    past = [step for step in past if step[0] >= shared]
    if context and context[0][0] >= shared and branch.session.log.outline[context[0][0]].role == "compaction":
        # The agent has compacted since. All of `earlier` is then past, and `later` supplies the whole context.
        earlier = [_without_context(segment) for segment in earlier]
    else:
        context = [step for step in context if step[0] >= shared]
    added = branch._replace(steps=past + context, start=len(past))
    return [*earlier, later._replace(branch=added, notice=branch.session.log[shared - 1].text)]


def _without_context(segment: Segment) -> Segment:
    return segment._replace(branch=segment.branch._replace(start=len(segment.branch.steps)))


def _prompt_prefixes(session: Session, turns: list[Turn]) -> list[str]:
    return ["".join(session.log[turn.prompt].text.split())[:_PROMPT_PREFIX_LENGTH] for turn in turns]
