"""Classes Claude Code's attachments, and reads each as a node.

Recent releases record the text that an attachment sent, in `rendered`. Older ones, and an attachment with an image,
have only the fields from which that text is made.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import Struct, ValidationError, json

from dsh_cc.content import blocks_of, content_of, has_unreadable_content, strings_in, text_in
from dsh_cc.records import Block, Record, Rendered
from dsh_cc.user_text import without_reminder_tags
from dsh_cc.working_context import items_of_attachment
from dsh_resume.ir import Content, Image, Node, Opaque, Text
from dsh_resume.sdk import shaped


class _Context(NamedTuple):
    """How an attachment travels: under `label`, with the text of these `fields` unless it is rendered."""

    label: str
    fields: tuple[str, ...]


_HOOK = "Output of a hook"

_CONTEXT = {
    # What the user mentioned.
    "file": _Context("An attached file", ("filename", "content")),
    "directory": _Context("An attached folder", ("path", "content")),
    "at_mention_reference": _Context("Mentioned files, which are not attached", ("mentions",)),
    "pdf_reference": _Context("A mentioned PDF, which is not attached", ("filename",)),
    "inlined_image_paths": _Context("The files of the attached images", ("paths",)),
    "mcp_resource": _Context("An attached MCP resource", ("uri", "content")),
    "agent_mention": _Context("The user asks for this subagent", ("agentType",)),
    # The editor and the disk.
    "selected_lines_in_ide": _Context("Selected in the editor", ("filename", "content")),
    "selected_lines_in_diff": _Context("Selected in a diff", ("filePath", "content")),
    "opened_file_in_ide": _Context("Open in the editor", ("filename",)),
    "diagnostics": _Context("New diagnostics", ("files",)),
    "edited_text_file": _Context("A file changed on disk", ("filename", "snippet")),
    "read_truncation_notice": _Context("A file was read only in part", ("banner",)),
    "dir_sync_notice": _Context("The folder was synchronized", ("content",)),
    # Hooks and plugins.
    "hook_success": _Context(_HOOK, ("content",)),
    "hook_additional_context": _Context(_HOOK, ("content",)),
    "hook_blocking_error": _Context("A hook objects", ("blockingError",)),
    "hook_stopped_continuation": _Context("A hook ended the turn", ("message",)),
    "async_hook_response": _Context(_HOOK, ("response",)),
    "plugin_note": _Context("A note from a plugin", ("content",)),
    "context_sections": _Context("Context", ("sections",)),
    # Other agents and background jobs.
    "task_status": _Context("A background task", ("description", "status", "deltaSummary", "outputFilePath")),
    "teammate_mailbox": _Context("Messages from other agents", ("messages",)),
    "poll_events": _Context("Events", ("envelopes",)),
    "fork_briefing": _Context("Context", ("text",)),
    # What a compaction puts back.
    "compact_file_reference": _Context("A file that was read before the summary", ("filename",)),
    "plan_file_reference": _Context("The plan", ("planFilePath", "planContent")),
    "invoked_skills": _Context("Skills that were used before the summary", ("skills",)),
    # The user's wishes and memories that are in no file.
    "critical_system_reminder": _Context("A standing instruction", ("content",)),
    "output_style_instructions": _Context("The chosen style of answers", ("style",)),
    "language": _Context("The chosen language of answers", ("language",)),
    "account_memory_recall": _Context("From the account's memory", ("content",)),
    "cowork_memory_context": _Context("From the account's memory", ("content",)),
}
"""What a user, a hook or another agent gave the model. So travels any type that no table names, if it is rendered."""

_BOILERPLATE = frozenset(
    {
        # The machine, the date and the model.
        *("date", "date_change", "environment", "model", "prefix_delta", "remote_session_change", "session_context"),
        *("claude_app_notice", "first_week", "message_sent_at", "sandbox_instructions", "thread_state"),
        # The tools, skills and agents on offer.
        *("advisor_tool", "agent_listing_delta", "deferred_tools_delta", "dynamic_skill", "skill_listing"),
        *("mcp_dropped_tools_delta", "mcp_instructions_delta", "repl_mcp_needs_auth", "repl_mcp_servers"),
        *("linked_plugin_tools_note", "tool_hosts_correction", "tool_hosts_notice", "tool_search_usage_reminder"),
        *("coordinator_context", "skill_mention", "team_context", "unknown_command_fallback"),
        # Instruction and memory files, of which only the paths travel.
        *("instructions", "memory_location_notice", "memory_update", "nested_memory", "relevant_memories"),
        # Modes.
        *("output_style", "plan_mode", "plan_mode_exit", "plan_mode_reentry", "proactivity", "ultrathink_effort"),
        *("ultra_effort_enter", "ultra_effort_exit", "workflow_keyword_request", "workflow_size_guideline_change"),
        # Reminders and budgets.
        *("bash_output_audience_note", "batching_reminder", "elapsed_time_reminder", "secondary_reminder"),
        *("silent_turn_reminder", "task_reminder", "todo_reminder", "total_tokens_reminder"),
        *("budget_usd", "output_limit_note", "output_token_usage", "token_usage"),
        # Never sent: the outcomes of hooks and goals.
        *("async_hook_response_batch", "hook_cancelled", "hook_deferred_tool", "hook_error_during_execution"),
        *("hook_non_blocking_error", "hook_system_message", "goal_status", "goals", "max_turns_reached"),
        # Never sent: how a request was put together.
        *("advisor_stripped", "already_read_file", "attachment_answer", "credential_org", "deferred_tools_record"),
        *("edited_image_file", "message_pdf_reads", "project_doc_reads", "prompt_as_file", "prompt_render_point"),
        *("prompt_snapshot", "thinking_drop", "thinking_stripped", "tool_host_result_lines", "tool_offer_record"),
        *("tool_results_cut", "whole_texts_withdrawn", "withheld_memory", "attention_budget", "context_efficiency"),
        *("batching_reminder_sent", "progress_reminder_sent", "secondary_reminder_sent", "structured_output"),
        *("projects_thread_ask", "session_cron_carry", "teammate_shutdown_batch"),
        # Of older releases, and no longer sent.
        *("audio_transcript", "autocheckpointing", "background_task_status", "compaction_reminder", "companion_intro"),
        *("context_tip", "current_session_memory", "echo_activities", "fold_nudge", "instruction_files_not_loaded"),
        *("pen_mode_enter", "pen_mode_exit", "task_progress", "thinking_reminder", "todo", "ultramemory"),
        *("ultrawork_request", "verify_plan_reminder"),
    }
)
"""What Claude Code tells its model about itself, or only notes down. It is written back, and goes nowhere else."""

_PERMISSIONS = frozenset({"auto_mode", "auto_mode_exit", "command_permissions", "hook_permission_decision"})
"""What grants something, and so is not even written back."""

_UNKNOWN = _Context("Context", ())
_HOOKS_WITH_OUTPUT = ("SessionStart", "UserPromptSubmit", "UserPromptExpansion")

_decode_fields = json.Decoder(dict[str, Any]).decode
_decode_rendered = json.Decoder(list[Rendered] | None).decode


class _ImageFile(Struct):
    type: str
    base64: str


class _AttachedImage(Struct):
    file: _ImageFile


def is_known(kind: str) -> bool:
    """Return whether one of the tables classes this type of attachment."""
    return kind in _BOILERPLATE or kind in _CONTEXT or kind in _PERMISSIONS


def attachment_node(kind: str, record: Record, raw: bytes | None) -> Node:
    """Return the node of an attachment other than a queued message. It is an event if nothing is known to be sent."""
    if kind in _PERMISSIONS:
        return Node("event")
    if kind == "prompt_snapshot":
        return Node("event", meta={"kind": "system-prompt"}, native=raw)
    blocks = [block for rendered in _decode_rendered(record.rendered) or () for block in blocks_of(rendered.content)]
    parts: tuple[Content, ...]
    if kind in _BOILERPLATE:
        parts = tuple(Text(block.text or "", injected=True) for block in blocks)
    else:
        context = _CONTEXT.get(kind, _UNKNOWN)
        parts = tuple(
            _rendered_parts(blocks) if blocks else _parts_in(kind, context, _decode_fields(record.attachment))
        )
        parts = (Text(f"[{context.label}]", supplied=True), *parts) if parts else ()
    items = items_of_attachment(kind, record.attachment)
    return Node("context" if parts else "event", parts, native=raw, working_context=items)


def _rendered_parts(blocks: list[Block]) -> Iterator[Content]:
    for block in blocks:
        if block.type == "text":
            yield Text(without_reminder_tags(text_in(block)), supplied=True)
        else:
            yield from content_of(block)


def _parts_in(kind: str, context: _Context, fields: dict[str, Any]) -> Iterator[Content]:
    """Yield what Claude Code sends for an attachment that is not rendered."""
    if context.fields and not any(name in fields for name in context.fields):
        raise ValidationError("An attachment lacks its content.")
    if kind == "hook_success" and fields.get("hookEvent") not in _HOOKS_WITH_OUTPUT:
        return
    values = [fields.get(name) for name in context.fields]
    if kind == "async_hook_response" and isinstance(response := fields["response"], dict):
        specific = shaped(response.get("hookSpecificOutput"), dict[str, Any]) or {}
        values = [response.get("systemMessage"), specific.get("additionalContext")]
    if text := "\n".join(dict.fromkeys(strings_in(values)) if kind == "file" else strings_in(values)):
        yield Text(text, supplied=True)
    if kind == "file" and (image := shaped(fields.get("content"), _AttachedImage)):
        yield Image(image.file.type, image.file.base64)
    elif has_unreadable_content(values):
        yield Opaque(f"{kind} attachment")
