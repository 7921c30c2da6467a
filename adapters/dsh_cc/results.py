"""Tool results, with what `toolUseResult` and the side files add to them."""

import re
from collections.abc import Mapping

from msgspec import Raw, Struct

from dsh_cc.content import blocks_in, content_of, split_reminders
from dsh_cc.records import Block, Record
from dsh_cc.tools import Change
from dsh_resume.ir import Content, Hunk, Replacement, Spill, Text, ToolResult
from dsh_resume.sdk import shaped
from dsh_resume.sdk.edits import apply_replacements, exact_hunks

_EXIT_CODE = re.compile(r"Exit code (-?\d{1,9})\b")
_SPILL = re.compile(r"saved to:? (.{1,1000}?[/\\]tool-results[/\\]([\w.-]*\w))")
_SPILL_WITHIN = 1500


class _PatchHunk(Struct, rename="camel"):
    old_start: int
    lines: list[str]


class _Edited(Struct, rename="camel"):
    structured_patch: list[_PatchHunk]
    old_string: str = ""
    new_string: str = ""
    replace_all: bool = False
    edits: list[Change] = []
    original_file: str | None = None
    original_file_contents: str | None = None


def result_of(block: Block, record: Record, spills: Mapping[str, str], *, is_edit: bool) -> ToolResult:
    """`spills` gives the stream of each saved output by its file name."""
    content: list[Content] = []
    for inner in blocks_in(block.content):
        if inner.type != "text" or record.dsh_role:
            content.append(content_of(inner))
        else:
            content += split_reminders(inner.text)
    text = content[0].text if content and isinstance(content[0], Text) else ""
    failed = _EXIT_CODE.match(text) if block.is_error else None
    told = f"saved to {record.dsh_spill}" if record.dsh_spill else text
    saved = _SPILL.search(told, 0, _SPILL_WITHIN) if spills else None
    return ToolResult(
        block.tool_use_id,
        tuple(content),
        is_error=bool(block.is_error),
        exit_code=int(failed[1]) if failed else None,
        hunks=_hunks(record.tool_use_result) if is_edit and not record.dsh_role else (),
        spill=Spill(saved[1], spills[saved[2]]) if saved and saved[2] in spills else None,
    )


def _hunks(outcome: Raw) -> tuple[Hunk, ...]:
    """The recorded patch is made for display, with tabs turned into spaces, so the original file is preferred."""
    edited = shaped(outcome, _Edited)
    if edited is None:
        return ()
    replacements = [change.replacement() for change in edited.edits]
    replacements = replacements or [Replacement(edited.old_string, edited.new_string, edited.replace_all)]
    before = edited.original_file or edited.original_file_contents
    if before and (after := apply_replacements(before, replacements)) is not None:
        return exact_hunks(before, after)
    if any("\t" in each.old + each.new for each in replacements):
        return ()
    return tuple(
        Hunk(tuple(line or " " for line in hunk.lines if line[:1] != "\\"), hunk.old_start)
        for hunk in edited.structured_patch
    )
