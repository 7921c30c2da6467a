"""`toolUseResult`: the copy of a result that the TUI draws. Without it a call shows no outcome. It is never sent."""

from typing import Any

from dsh_cc.tools import action_of
from dsh_resume.ir import Delegate, Edit, Hunk, Image, Read, Run, ToolCall, ToolResult, Write, text_of
from dsh_resume.sdk.edits import new_lines, old_lines, shown_hunks


def display_of(call: ToolCall, result: ToolResult) -> dict[str, Any] | str:
    text = text_of(result.content)
    if result.is_error:
        return f"Error: {text}"
    match action := action_of(call.name, call.arguments):
        case Run():
            return {"stdout": text, "stderr": "", "interrupted": False}
        case Read():
            return _read(action, result, text)
        case Write():
            return {"type": "create", "content": action.content, **_patch(action.path, ())}
        case Edit():
            first = action.replacements[0]
            strings = {"oldString": first.old, "newString": first.new, "replaceAll": first.everywhere}
            return {**strings, **_patch(action.path, result.hunks or shown_hunks(action))}
        case Delegate():
            return _report(action, text)
        case _:
            return text


def _read(action: Read, result: ToolResult, text: str) -> dict[str, Any]:
    if image := next((part for part in result.content if isinstance(part, Image)), None):
        size = len(image.data) * 3 // 4
        return {"type": "image", "file": {"base64": "", "type": image.media_type, "originalSize": size}}
    lines = text.removesuffix("\n").count("\n") + 1 if text else 0
    extent = {"numLines": lines, "startLine": action.first or 1, "totalLines": lines}
    return {"type": "text", "file": {"filePath": action.path, "content": text, **extent}}


def _report(action: Delegate, text: str) -> dict[str, Any]:
    """The TUI draws a report only if all these fields are there."""
    unknown = ("cache_creation_input_tokens", "cache_read_input_tokens", "server_tool_use", "service_tier")
    return {
        "status": "completed",
        "agentId": "",
        "prompt": action.task,
        "content": [{"type": "text", "text": text}],
        **dict.fromkeys(("totalDurationMs", "totalTokens", "totalToolUseCount"), 0),
        "usage": {"input_tokens": 0, "output_tokens": 0, "cache_creation": None, **dict.fromkeys(unknown)},
    }


def _patch(path: str, hunks: tuple[Hunk, ...]) -> dict[str, Any]:
    patch, shift = [], 0
    for hunk in hunks:
        start, old, new = hunk.start or 1, len(old_lines(hunk)), len(new_lines(hunk))
        extent = {"oldStart": start, "oldLines": old, "newStart": max(1, start + shift), "newLines": new}
        patch.append({**extent, "lines": hunk.lines})
        shift += new - old
    return {"filePath": path, "structuredPatch": patch, "originalFile": None, "userModified": False}
