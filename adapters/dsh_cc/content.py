"""Reads content blocks and tool results as IR parts, and finds the text that Claude Code injected."""

import re
from collections.abc import Iterator, Mapping

from msgspec import Raw, Struct, json

from dsh_cc.records import SIGNER, Block, BlockSource, Body, Record
from dsh_cc.tools import Change
from dsh_resume.ir import Content, Hunk, Image, Opaque, Reasoning, Replacement, Spill, Text, ToolResult
from dsh_resume.sdk import image_from_url, shaped, untagged
from dsh_resume.sdk.edits import apply_replacements, exact_hunks

_INJECTED_TAGS = (
    "system-reminder",
    "command-name",
    "command-message",
    "command-args",
    "local-command-caveat",
    "local-command-stdout",
    "local-command-stderr",
    "user-prompt-submit-hook",
    "session-start-hook",
    "ide_opened_file",
    "ide_selection",
    "ide_diagnostics",
)

_INJECTED_OPENING = re.compile(rf"\s*<({'|'.join(_INJECTED_TAGS)})>")

_NOT_A_PROMPT = re.compile(
    r"\s*(<(?P<tag>bash-input|bash-stdout|bash-stderr|task-notification)>|\[Request interrupted by user)"
)

_SHELL_TAGS = {"bash-input": "[The user ran] ", "bash-stdout": "[Output]\n", "bash-stderr": "[Error output]\n"}

_TASK_TAGS = {"task-notification": "[A background task reports]\n"} | {
    name: f"{name}: "
    for name in ("task-id", "tool-use-id", "output-file", "status", "summary", "note", "result", "usage")
}

_REMINDER, _REMINDER_END = "<system-reminder>", "</system-reminder>"
_REMINDER_LINES = re.compile(rf"^({_REMINDER}\n(?:(?!{_REMINDER}).)*?\n{_REMINDER_END}\n)", re.DOTALL | re.MULTILINE)
_SIGNATURE = re.compile(r"[A-Za-z0-9+/]{40,}={0,2}")
_decode_body = json.Decoder(Body | None).decode
_EXIT_CODE = re.compile(r"Exit code (-?\d{1,9})\b")
_SPILL = re.compile(r"saved to:? (.{1,1000}?[/\\]tool-results[/\\]([\w.-]*\w))")
_SPILL_WITHIN = 1500


class _PatchHunk(Struct, rename="camel"):
    old_start: int
    lines: list[str]


class _EditOutcome(Struct, rename="camel"):
    """The `toolUseResult` of an edit."""

    structured_patch: list[_PatchHunk]
    old_string: str = ""
    new_string: str = ""
    replace_all: bool = False
    edits: list[Change] = []
    original_file: str | None = None
    original_file_contents: str | None = None


def blocks_of(body: Body | None) -> list[Block]:
    """Return a message's body as a list of blocks."""
    if isinstance(body, str):
        return [Block("text", body)]
    return body or []


def blocks_in(raw: Raw) -> list[Block]:
    """Decode a body as blocks. Raise `msgspec.DecodeError` if it is neither text nor blocks."""
    return blocks_of(_decode_body(raw))


def content_of(block: Block) -> Content:
    """Convert, literally, a block that is not thinking, a call or a result."""
    if block.type == "text":
        return Text(block.text)
    source = block.source if isinstance(block.source, BlockSource) else BlockSource()
    if block.type == "image":
        return Image(source.media_type, source.data) if source.type == "base64" else image_from_url(source.url)
    if block.type == "tool_reference":
        return Opaque(block.type, f"[tool loaded: {block.tool_name}]")
    return Opaque(block.type, source.data if source.type == "text" else "")


def reasoning_of(block: Block) -> Reasoning:
    """Convert a thinking block, and name its signer only if the signature is intact.

    A signature that was cut, redacted or made up by a proxy would make the provider refuse the history.
    """
    signature = block.signature if block.type == "thinking" else block.data
    return Reasoning(block.thinking, SIGNER if _is_intact(signature) else None)


def result_of(block: Block, record: Record, spills: Mapping[str, str], *, is_edit: bool) -> ToolResult:
    """Convert a `tool_result` block. `spills` maps the file name of each spill to its stream."""
    content: list[Content] = []
    for inner in blocks_in(block.content):
        if inner.type != "text" or record.dsh_role:
            content.append(content_of(inner))
        else:
            content += _split_reminders(inner.text)
    text = content[0].text if content and isinstance(content[0], Text) else ""
    exit_line = _EXIT_CODE.match(text) if block.is_error else None
    return ToolResult(
        block.tool_use_id,
        tuple(content),
        is_error=bool(block.is_error),
        exit_code=int(exit_line[1]) if exit_line else None,
        hunks=_hunks(record.tool_use_result) if is_edit and not record.dsh_role else (),
        spill=_spill(text, record, spills) if spills else None,
    )


def summary_parts(block: Block) -> list[Content]:
    """Convert a block of a summary, which has its reminders in the middle."""
    if block.type != "text":
        return [content_of(block)]
    pieces = _REMINDER_LINES.split(block.text)  # Every second piece is a reminder.
    return [Text(text, injected=index % 2 == 1) for index, text in enumerate(pieces) if text]


def split_prompt(text: str) -> Iterator[Text]:
    """Split a user line's text, marking the tagged blocks before it and the reminders after it as injected."""
    end = 0
    while opening := _INJECTED_OPENING.match(text, end):
        closing = text.find(f"</{opening[1]}>", opening.end())
        if closing < 0:
            break
        end = closing + len(opening[1]) + len("</>")
    if end and not text[end:].strip():
        yield Text(text, injected=True)
        yield from _typed_command(text)
        return
    if end:
        yield Text(text[:end], injected=True)
    for part in _split_reminders(text[end:]):
        opening = _NOT_A_PROMPT.match(part.text)
        if opening and opening["tag"]:
            yield from untagged(part.text, _SHELL_TAGS if opening["tag"] in _SHELL_TAGS else _TASK_TAGS)
        else:
            yield part


def is_prompt(parts: tuple[Content, ...]) -> bool:
    """Return whether a person addressed these parts to the model."""
    for part in parts:
        if isinstance(part, Text) and _NOT_A_PROMPT.match(part.text):
            return False
        if not (isinstance(part, Text) and part.injected):
            return True
    return False


def _is_intact(signature: object) -> bool:
    if not isinstance(signature, str) or len(signature) % 4 != 0 or "REDACTED" in signature:
        return False
    return _SIGNATURE.fullmatch(signature) is not None


def _spill(text: str, record: Record, spills: Mapping[str, str]) -> Spill | None:
    """Return the spill that a result points to, if it is among the session's streams."""
    pointer = f"saved to {record.dsh_spill}" if record.dsh_spill else text
    match = _SPILL.search(pointer, 0, _SPILL_WITHIN)
    if match is None:
        return None
    path, file_name = match.groups()
    return Spill(path, spills[file_name]) if file_name in spills else None


def _hunks(outcome: Raw) -> tuple[Hunk, ...]:
    """Return the hunks of an edit, computed from the original file if it was recorded.

    The recorded patch is the second choice: it is made for display, with tabs turned into spaces.
    """
    edited = shaped(outcome, _EditOutcome)
    if edited is None:
        return ()
    replacements = [change.replacement() for change in edited.edits]
    replacements = replacements or [Replacement(edited.old_string, edited.new_string, edited.replace_all)]
    before = edited.original_file or edited.original_file_contents
    if before and (after := apply_replacements(before, replacements)) is not None:
        return exact_hunks(before, after)
    if any("\t" in replacement.old + replacement.new for replacement in replacements):
        return ()
    return tuple(
        Hunk(tuple(line or " " for line in hunk.lines if line[:1] != "\\"), hunk.old_start)
        for hunk in edited.structured_patch
    )


def _typed_command(tags: str) -> Iterator[Text]:
    """Yield a slash command as the user typed it, if it prompts the model.

    Such a command is the user's request. A local command has `<command-name>` first, and yields nothing.
    """
    if tags.startswith("<command-message>") and (name := _between(tags, "command-name")):
        yield Text(f"{name} {_between(tags, 'command-args')}".strip())


def _between(text: str, tag: str) -> str:
    return text.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]


def _split_reminders(text: str) -> list[Text]:
    """Split text from the reminders that were appended to it on lines of their own."""
    end = len(text)
    while text[max(0, end - 40) : end].rstrip().endswith(_REMINDER_END):
        start = text.rfind(_REMINDER, 0, end)
        if start < 0 or (start and text[start - 1] != "\n"):
            break
        end = start
    if end == len(text):
        return [Text(text)]
    reminders = Text(text[end:], injected=True)
    return [Text(text[:end]), reminders] if end else [reminders]
