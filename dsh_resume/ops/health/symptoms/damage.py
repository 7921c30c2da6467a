"""Damage that any agent suffers from: bad bytes, broken links, and history that a provider refuses."""

import re
from collections.abc import Iterator

from dsh_resume.ir import Branch, Image, Node, Note
from dsh_resume.ir.branch import MESSAGES
from dsh_resume.passes.images import media_type_of
from dsh_resume.passes.sizes import size_of
from dsh_resume.sdk.health import Finding, Health, Level
from dsh_resume.sdk.jsonl import SALVAGED, UNFINISHED

_LINE = re.compile(r" line (\d+)")
_OF_SNAPSHOTS = re.compile(r"; (?:(?:its|their) bytes stay in the snapshot|if the agent is still writing, .*)\.$")


def damage_in(branch: Branch, health: Health, *, being_written: bool) -> Iterator[Finding]:
    yield from _broken_link(branch, health)
    for note in branch.session.head.notes:
        if note.level != "info" and not (being_written and note.kind == UNFINISHED.kind):
            yield _bad_bytes(note)
    yield from _refused(branch)
    yield from _stranded(branch)
    if health.limits_images:
        yield from _too_many_images(branch)


def _bad_bytes(note: Note) -> Finding:
    """A reader's notes are worded for a capture, which has not happened here."""
    message, line = _OF_SNAPSHOTS.sub(".", note.message), _LINE.search(note.message)
    if note.kind == SALVAGED.kind:
        message = message.replace("was mended", "can be mended").replace("were mended", "can be mended")
        message += " As it is, the agent skips such a line or has it refused."
    return Finding(note.kind, "problem", message, line=int(line[1]) if line else None)


def _broken_link(branch: Branch, health: Health) -> Iterator[Finding]:
    """Walks back from the leaf as the agent does, which stops where the core would bridge."""
    log, outline = branch.session.log, branch.session.log.outline
    places = {node.id: index for index, node in reversed(list(enumerate(outline)))}
    on_branch = sorted(index for step in branch.steps for index in step)
    reached: set[int] = set()
    index, last = places.get(branch.leaf), None
    while index is not None and index not in reached:
        reached.add(last := index)
        node = outline[index]
        index = places.get(node.parent or "")
        if index is None and node.parent and node.thread is None:
            before = next((at for at in reversed(on_branch) if at < last), None)
            index = before if before is not None and health.bridges(outline[before], node) else None
    if last is None or (outline[last].parent is None and outline[last].thread is None):
        return
    compacted = any(outline[at].role == "compaction" for at in reached)
    unreached = [] if compacted else [step for step in branch.steps[branch.start :] if reached.isdisjoint(step)]
    lost = branch._replace(steps=unreached).count(*MESSAGES, "compaction")
    cause = "The links between the messages form a cycle" if index is not None else "A link to the past is broken"
    level: Level = "problem" if lost or index is not None else "warning"
    effect = "the agent loses nothing that it would send from this file"
    if lost:
        whole = branch._replace(steps=branch.steps[branch.start :]).count(*MESSAGES, "compaction")
        effect = f"the agent would silently lose {lost:,} of {whole:,} messages"
    elif index is not None:
        effect = "the agent may never finish loading them"
    yield Finding.at(log[last], "link-broken", level, f"{cause}: {effect}.")


def _refused(branch: Branch) -> Iterator[Finding]:
    """Only the context counts: what a compaction replaced is never sent again."""
    orphans: list[Node] = []
    images: list[Node] = []
    for step in branch.steps[branch.start :]:
        nodes = [node for node in branch.load(step) if node.role != "event"]
        called = {call.id for node in nodes for call in node.calls}
        for node in nodes:
            orphans += [node for result in node.results if result.call_id not in called]
            parts = (*node.parts, *(part for result in node.results for part in result.content))
            images += [node for part in parts if isinstance(part, Image) and media_type_of(part) is None]
    if orphans:
        message = f"Results without a call: {len(orphans):,}. The agent drops them, or its provider refuses them."
        yield Finding.at(orphans[0], "result-orphaned", "problem", message)
    if images:
        message = f"Images that cannot be decoded: {len(images):,}. The agent drops them, or its provider refuses them."
        yield Finding.at(images[0], "image-invalid", "problem", message)


def _too_many_images(branch: Branch) -> Iterator[Finding]:
    """Anthropic's limits. Each request holds all images of the context, so passing one blocks the session for good."""
    count = longest = 0
    for node in branch.context():
        for picture in size_of([node]).pictures:
            count, longest = count + 1, max(longest, picture.side)
        if count > 100 or longest > (2000 if count > 20 else 8000):
            message = f"From here on the context has {count} images of up to {longest:,} pixels: providers refuse that."
            yield Finding.at(node, "images-over-limit", "problem", message)
            return


def _stranded(branch: Branch) -> Iterator[Finding]:
    """Results beside the branch whose call is nowhere in the session."""
    outline, placed = branch.session.log.outline, {index for step in branch.steps for index in step}
    called = {call.id for node in outline for call in node.calls}
    beside = (index for index, node in enumerate(outline) if index not in placed and node.thread is None)
    if lost := [index for index in beside if any(result.call_id not in called for result in outline[index].results)]:
        message = f"Results whose call is lost: {len(lost):,}. The agent sends the rest without them."
        yield Finding.at(branch.session.log[lost[0]], "result-orphaned", "problem", message)
