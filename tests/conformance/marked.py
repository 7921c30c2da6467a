"""A session with 13 marked kinds of content, and the grader that looks for them in a request.

A mark counts only in its proper place: a call as a structured call, a result as the result of that very call.
No mark occurs twice in the session, so a command cannot stand in for its output.
"""

import re
import struct
import zlib

from tests.conformance.agents import Agent, Recording
from tests.conformance.mocks import Reply
from tests.conformance.request import Image, Request, Result

TITLE = "Lighthouse survey"
PROMPT = "Survey the lighthouse 灯塔 for me."
THINKING = "Privately, the stairs worry me."
OPENING = "I will start at the door."
ANSWER = "The lamp is sound, voilà."
WRITTEN = "Polish the lens weekly."

# Each command prints the file that it names.
OUTPUTS = {
    "door.txt": "The door is oak.",
    "north.txt": "North window cracked.",
    "south.txt": "South window whole.",
    "cellar.txt": "The cellar is flooded.",
}
# Agents may encode an image again, so it is known by its width and height.
PASTED_SIZE, VIEWED_SIZE = (31, 17), (23, 41)


def record(agent: Agent) -> Recording:
    project = agent.world.project
    for name, text in OUTPUTS.items():
        (project / name).write_text(text + "\n")
    (project / "sketch.png").write_bytes(png(*PASTED_SIZE))
    (project / "lamp.png").write_bytes(png(*VIEWED_SIZE))
    script = [
        Reply(OPENING, thinking=THINKING, calls=[agent.run("cat door.txt")]),
        Reply(calls=[agent.run("cat north.txt"), agent.run("cat south.txt")]),
        Reply(calls=[agent.run("cat cellar.txt; exit 3")]),
        Reply(calls=[agent.write("upkeep.md", WRITTEN + "\n")]),
        Reply(calls=[agent.view("lamp.png")]),
        Reply(ANSWER),
    ]
    return agent.record(PROMPT, script, image=project / "sketch.png", title=TITLE)


def grade(request: Request) -> dict[str, bool]:
    """For each of the 13 kinds, whether it reached the model."""

    def said(role: str, mark: str) -> bool:
        return any(mark in text for text in request.texts(role))

    def called(mark: str) -> bool:
        return any(mark in str(call.arguments) for call in request.calls)

    def answered(name: str) -> bool:
        return any(OUTPUTS[name] in result.text for result in results_of(request, name))

    return {
        "user text": said("user", PROMPT),
        "assistant text before a call": said("assistant", OPENING),
        "final assistant text": said("assistant", ANSWER),
        "call": called("door.txt"),
        "result": answered("door.txt"),
        "first parallel call": called("north.txt"),
        "first parallel result": answered("north.txt"),
        "second parallel call": called("south.txt"),
        "second parallel result": answered("south.txt"),
        "error result": answered("cellar.txt"),
        "written content": called(WRITTEN),
        "pasted image": any(isinstance(item, Image) and _size(item) == PASTED_SIZE for item in request.items),
        "tool's image": VIEWED_SIZE in map(_size, _viewed_images(request)),
    }


def missing(request: Request) -> list[str]:
    return [kind for kind, arrived in grade(request).items() if not arrived]


def withheld(agent: Agent, *, own: bool = False) -> list[str]:
    """The kinds that an agent leaves out of its requests, for any session or for its `own`."""
    if not agent.sees_images:
        return ["pasted image", "tool's image"]
    return ["tool's image"] if own and not agent.sends_own_tool_images else []


def results_of(request: Request, mark: str) -> list[Result]:
    """The results of the calls whose arguments hold `mark`."""
    ids = {call.id for call in request.calls if mark in str(call.arguments)}
    return [result for result in request.results if result.call_id in ids]


def _viewed_images(request: Request) -> list[Image]:
    """Chat Completions allows no image in a result, so there it follows in a user message."""
    images = []
    for result in results_of(request, "lamp.png"):
        after = request.items.index(result) + 1
        images += [*result.images, *(item for item in request.items[after : after + 3] if isinstance(item, Image))]
    return images


def png(width: int, height: int) -> bytes:
    """A grey picture."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + b"\x80" * 3 * width) * height)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def _size(image: Image) -> tuple[int, ...] | None:
    if image.data.startswith(b"\xff\xd8") and (frame := re.search(rb"(?s)\xff[\xc0\xc2]\0\x11\x08(....)", image.data)):
        return struct.unpack(">HH", frame[1])[::-1]
    return struct.unpack(">II", image.data[16:24]) if image.data.startswith(b"\x89PNG") else None
