"""Reads an ATIF trajectory, which any tool may have written, as a session.

`system` steps before the first prompt are kept, but sent to no other agent. An observation without a call's id is the
result of its step's only call, and otherwise context. Token ids, log probabilities, costs and tool definitions are not
read.
"""

import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Raw, Struct, json, structs

from dsh_resume.ir import (
    OURS,
    Content,
    Edit,
    Environment,
    Head,
    Image,
    IRError,
    Log,
    NewerVersion,
    Node,
    Note,
    Opaque,
    Part,
    Read,
    Reasoning,
    Report,
    Run,
    Session,
    Tally,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    Write,
)
from dsh_resume.sdk import image_from_url, parse_time, shaped, title_from
from dsh_resume.sdk.images import media_type_of
from dsh_resume.sdk.reading import is_too_deep
from dsh_resume.sdk.tools import Tool, ToolMap
from dsh_resume.transfer.atif_format import NEWEST_MINOR, Call, Extra, Media, Message, Metrics, Ours, Step, Trajectory

ADAPTER = "atif"
"""What a snapshot of a trajectory has in place of an adapter's name. It is no state of its agent's own session."""

_MAX_IMAGE_BYTES = 32 << 20

# ATIF does not say what a call means. These tools mean the same in every agent that has them.
_TOOLS = ToolMap(
    *(Tool(name, Run, {"command": "command"}) for name in ("Bash", "bash", "execute_bash", "run_shell_command")),
    Tool("exec_command", Run, {"cmd": "command", "workdir": "cwd"}),
    Tool("Read", Read, {"file_path": "path", "offset": "first", "limit": "limit"}),
    Tool("Write", Write, {"file_path": "path", "content": "content"}),
    Tool("Edit", Edit, {"file_path": "path", "old_string": "old", "new_string": "new", "replace_all": "everywhere"}),
)

_MEDIA_MISSING = Tally(
    "media-missing",
    "loss",
    "1 attachment is not imported ({which}): only an image in or below the trajectory's folder is.",
    "{n} attachments are not imported ({which}): only images in or below the trajectory's folder are.",
)
_SUBAGENTS = Tally(
    "subagent-omitted",
    "warning",
    "1 subagent's own trajectory is not imported.",
    "{n} subagents' own trajectories are not imported.",
)
_SYSTEM_PROMPT = Tally(
    "system-prompt-omitted",
    "info",
    "1 system step before the first prompt is kept, but no other agent is sent it.",
    "{n} system steps before the first prompt are kept, but no other agent is sent them.",
)


class _Versioned(Struct):
    schema_version: str = ""
    agent: Raw = Raw()
    steps: Raw = Raw()


def is_trajectory(data: bytes) -> bool:
    """Return whether a file says that it is ATIF, or has the two fields that ATIF requires."""
    found = shaped(Raw(data), _Versioned)
    if found is None:
        return b'"ATIF-v' in data[:200]  # It is damaged, but the error should still say what it is.
    return found.schema_version.startswith("ATIF") or bool(found.agent and found.steps)


def read_trajectory(data: bytes, folder: Path) -> Session:
    """Decode a trajectory whose images lie in `folder`, or raise `IRError`."""
    data, report = data.removeprefix(b"\xef\xbb\xbf"), Report()
    try:
        _check_version(json.decode(data, type=_Versioned).schema_version, report)
        trajectory = json.decode(data, type=Trajectory)
    except (DecodeError, UnicodeError, RecursionError) as error:
        raise IRError(str(error)) from error
    reader, log = _Reader(trajectory, folder.resolve(), report), Log()
    prompt = ""
    for node in reader.nodes():
        node.id, node.parent = f"#{len(log) + 1}", f"#{len(log)}" if len(log) else None
        prompt = prompt or (node.text.strip() if node.role == "user" else "")
        log.append(node)
    if following := trajectory.continued_trajectory_ref:
        message = f"The trajectory goes on in {following!r}, which is not imported with it."
        report.add(Note("trajectory-continued", message, "warning"))
    agent, ours = trajectory.agent, _ours(trajectory.extra)
    key = trajectory.trajectory_id or trajectory.session_id
    head = Head(
        title=ours.title or title_from(prompt),
        adapter=ADAPTER,
        # The session that it was exported from may be here too, and its id must stay unambiguous.
        session_id=f"{ADAPTER}-{key.removeprefix(f'{ADAPTER}-')}" if key else "",
        environment=Environment(ours.cwd, agent_version=agent.version, model=agent.model_name),
        notes=report.notes,
        meta={"agent": agent.name},
    )
    return Session(head, log)


def _check_version(version: str, report: Report) -> None:
    known = re.fullmatch(r"ATIF-v1\.(\d{1,4})", version or "ATIF-v1.0")
    if not known:
        raise NewerVersion(f"it has the version {version!r}, and this release reads ATIF-v1")
    if int(known[1]) > NEWEST_MINOR:
        message = f"{version} is newer than ATIF-v1.{NEWEST_MINOR}, so what its new fields hold is not imported."
        report.add(Note("atif-newer", message, "warning"))


class _Reader:
    def __init__(self, trajectory: Trajectory, folder: Path, report: Report) -> None:
        self._trajectory, self._folder, self._report = trajectory, folder, report

    def nodes(self) -> Iterator[Node]:
        steps = self._trajectory.steps
        first_prompt = next((at for at, step in enumerate(steps) if step.source == "user"), 0)
        results = (result for step in steps if step.observation for result in step.observation.results)
        referred = sum(len(result.subagent_trajectory_ref or ()) for result in results)
        self._report.count(_SUBAGENTS, n=max(referred, len(self._trajectory.subagent_trajectories or ())))
        is_opening = True
        for position, step in enumerate(steps):
            is_opening = is_opening and position < first_prompt and step.source == "system"
            for node in self._nodes_of(step, is_opening=is_opening):
                node.time = parse_time(step.timestamp)
                if node.role == "assistant":
                    node.reply = f"step-{position + 1}"
                    # Only in the last step can a missing result mean that the run ended during the call.
                    node.meta = {"results": "unrecorded"} if node.calls and position + 1 < len(steps) else None
                elif node.role in ("context", "compaction"):
                    node.ours = node.text.startswith(OURS)
                yield node

    def _nodes_of(self, step: Step, *, is_opening: bool) -> Iterator[Node]:
        content, results = self._content(step.message), step.observation.results if step.observation else []
        management = shaped((step.extra or {}).get("context_management"), dict[str, object]) or {}
        if step.source == "system" and management.get("boundary") == "replace":
            summary = tuple(part for result in results for part in self._content(result.content))
            yield Node("compaction", summary or content)
            return
        calls = list(map(_call, step.tool_calls or ()))
        if step.source == "agent":
            thought: list[Part] = [Reasoning(step.reasoning_content)] if step.reasoning_content else []
            model = step.model_name or self._trajectory.agent.model_name
            yield Node("assistant", (*thought, *content, *calls), model=model, usage=_usage(step.metrics))
        elif calls:
            raise IRError(f"step {step.step_id} has tool calls, but its source is not `agent`")
        elif is_opening and not _ours(step.extra).context:
            self._report.count(_SYSTEM_PROMPT)
            yield Node("context", tuple(Text(part.text, injected=True) for part in content if isinstance(part, Text)))
        elif content:
            yield Node("user" if step.source == "user" else "context", content)
        for result in results:
            call_id = result.source_call_id or (calls[0].id if len(calls) == 1 else None)
            output, extra = self._content(result.content), result.extra or {}
            if call_id:
                outcome = ToolResult(
                    call_id, output, extra.get("is_error") is True, shaped(extra.get("exit_code"), int)
                )
                yield Node("tool", (outcome,))
            elif output:
                yield Node("context", output)

    def _content(self, message: Message | None) -> tuple[Content, ...]:
        if not isinstance(message, list):
            return (Text(message),) if message else ()
        return tuple(
            Text(part.text) if part.text is not None else self._media(part.type, part.source) for part in message
        )

    def _media(self, kind: str, source: Media | None) -> Content:
        """Nothing is fetched, and a trajectory from elsewhere must not make us read whichever file it names."""
        image: Content | None = None
        if source and source.path.startswith("data:"):
            image = image_from_url(source.path)
        elif source and kind == "image":
            with suppress(OSError, ValueError, RuntimeError):
                path = (self._folder / source.path).resolve()
                if path.is_relative_to(self._folder) and path.is_file() and path.stat().st_size <= _MAX_IMAGE_BYTES:
                    image = Image(source.media_type, b64encode(path.read_bytes()).decode())
        if isinstance(image, Image) and (media_type := media_type_of(image)):
            return Image(media_type, image.data)
        self._report.count(_MEDIA_MISSING, source.path[:100] if source else kind)
        return Opaque(kind, f"[The {kind} that was here is missing]")


def _ours(extra: Extra) -> Ours:
    return shaped((extra or {}).get("dsh"), Ours) or Ours()


def _call(call: Call) -> ToolCall:
    if is_too_deep(call.arguments):
        raise IRError(f"the arguments of the call {call.tool_call_id!r} are nested too deeply")
    read = _TOOLS.call(call.tool_call_id, call.function_name, call.arguments)
    if "dsh" not in (call.extra or {}):
        return read
    ours, text = _ours(call.extra), call.arguments.get("input")
    arguments = text if ours.free_text and isinstance(text, str) else call.arguments
    return structs.replace(read, arguments=arguments, action=ours.action, namespace=ours.namespace)


def _usage(metrics: Metrics | None) -> Usage | None:
    if metrics is None:
        return None
    cached, written = metrics.cached_tokens or 0, shaped((metrics.extra or {}).get("cache_creation_input_tokens"), int)
    fresh = max((metrics.prompt_tokens or 0) - cached - (written or 0), 0)
    return Usage(fresh, metrics.completion_tokens or 0, cached, written or 0)
