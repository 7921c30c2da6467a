"""Writes a session's live branch as an ATIF trajectory. What ATIF cannot hold becomes a note.

A prompt is a `user` step, and a response one `agent` step with its thinking, calls, results and token counts. Context
and compactions are `system` steps. The output is tested with Harbor's own validator.
"""

import hashlib
from base64 import b64decode
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import json

from dsh_resume.errors import NoConversation
from dsh_resume.ir import (
    Image,
    Node,
    Opaque,
    Part,
    Reasoning,
    Report,
    Session,
    Tally,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    branch_of,
)
from dsh_resume.sdk import format_time
from dsh_resume.sdk.images import media_type_of
from dsh_resume.transfer.atif_format import (
    COMPACTION,
    VERSION,
    Agent,
    Call,
    ContentPart,
    Media,
    Message,
    Metrics,
    Observation,
    Ours,
    Result,
    Step,
)

_IMAGE_DROPPED = Tally(
    "images-dropped",
    "loss",
    "1 image is left out: {which}.",
    "{n} images are left out: {which}.",
)
_CONTENT_DROPPED = Tally(
    "content-dropped",
    "loss",
    "1 item that ATIF cannot hold is left out ({which}).",
    "{n} items that ATIF cannot hold are left out ({which}).",
)
_NO_RESULT = Tally(
    "call-unanswered",
    "warning",
    "1 tool call ({which}) has no recorded result, and so no observation.",
    "{n} tool calls ({which}) have no recorded result, and so no observation.",
)
_STAYS = Tally(
    "atif-omitted",
    "info",
    "1 item beside the conversation stays in the snapshot only ({which}).",
    "{n} items beside the conversation stay in the snapshot only ({which}).",
)


class TrajectoryWriter:
    """ATIF holds an image only as a file. Once `chunks` has ended, `images` has those, by their relative paths.

    Without an `image_folder`, images are left out.
    """

    def __init__(self, report: Report, image_folder: str | None) -> None:
        self.images: dict[str, bytes] = {}
        self._report, self._image_folder = report, image_folder

    def chunks(self, session: Session) -> Iterator[bytes]:
        """Yield the pieces of one JSON document, which has each step on a line of its own."""
        head, environment = session.head, session.head.environment
        self._report.add(*head.notes)
        self._report.count(_STAYS, "a subagent's transcript", n=len(head.subagents))
        name = (head.meta or {}).get("agent") or head.adapter or "unknown"
        agent = Agent(name, environment.agent_version or "unknown", environment.model)
        ours = Ours(title=head.title, cwd=environment.cwd)
        opening = {"schema_version": VERSION, "session_id": head.session_id, "agent": agent, "extra": {"dsh": ours}}
        yield json.encode(opening)[:-1] + b',"steps":['
        # Nobody else can read a sealed summary, so what it replaced stays in the context.
        branch = branch_of(session, self._report, undo=lambda node: node.sealed_by is not None).as_sent()
        totals: Counter[str] = Counter()
        number = 0
        for indexes in branch.steps:
            if step := self._step(number + 1, branch.load(indexes)):
                number += 1
                yield (b",\n" if number > 1 else b"\n") + json.encode(step)
                for name in ("prompt_tokens", "completion_tokens", "cached_tokens") if step.metrics else ():
                    totals[f"total_{name}"] += getattr(step.metrics, name)
        if not number:
            raise NoConversation(
                f"Session {head.session_id} holds no conversation.", hint="Pick another from `dsh list`."
            )
        yield b'\n],"final_metrics":' + json.encode({**totals, "total_steps": number}) + b"}\n"

    def _step(self, number: int, nodes: list[Node]) -> Step | None:
        first, parts = nodes[0], [part for node in nodes for part in node.parts]
        if first.role == "event":
            self._report.count(_STAYS, "a provider's error", n=int(first.error is not None))
            return None
        step = Step(number, "system", self._message(parts), format_time(first.time) if first.time else None)
        calls = [part for part in parts if isinstance(part, ToolCall)]
        results = [part for part in parts if isinstance(part, ToolResult)]
        if results:
            step.observation = Observation([self._result(result, calls) for result in results])
        if first.role == "assistant":
            self._complete_response(step, nodes, calls)
            for call in (call for call in calls if all(result.call_id != call.id for result in results)):
                self._report.count(_NO_RESULT, call.name)
        elif first.role == "compaction":
            step.observation, step.message = Observation([Result(content=step.message)]), "The context was compacted."
            step.extra = {"context_management": COMPACTION}
        elif first.role == "user":
            step.source = "user"
        else:
            step.extra = {"dsh": Ours(context=True)}
        return step if step.message or step.observation or step.tool_calls or step.reasoning_content else None

    def _complete_response(self, step: Step, nodes: list[Node], calls: list[ToolCall]) -> None:
        thoughts = [part for node in nodes for part in node.parts if isinstance(part, Reasoning)]
        self._report.count(_CONTENT_DROPPED, "encrypted thinking", n=sum(not thought.text for thought in thoughts))
        step.source, step.tool_calls = "agent", list(map(_call, calls)) or None
        step.reasoning_content = "\n\n".join(thought.text for thought in thoughts if thought.text) or None
        step.model_name = next((node.model for node in nodes if node.model), None)
        step.metrics = next((_metrics(node.usage) for node in reversed(nodes) if node.usage), None)

    def _result(self, result: ToolResult, calls: list[ToolCall]) -> Result:
        self._report.count(_STAYS, "the whole of a long output", n=int(result.spill is not None))
        self._report.count(_STAYS, "a call that a script made", n=len(result.nested))
        outcome: dict[str, object] = {"is_error": True} if result.is_error else {}
        if result.exit_code is not None:
            outcome["exit_code"] = result.exit_code
        call_id = result.call_id if any(call.id == result.call_id for call in calls) else None
        return Result(call_id, self._message(result.content), extra=outcome or None)

    def _message(self, parts: Iterable[Part]) -> Message:
        """Return the text and images among these parts: as one string, unless there is an image."""
        content: list[ContentPart] = []
        for part in parts:
            match part:
                case Text(injected=True):
                    self._report.count(_STAYS, "the agent's own boilerplate")
                case Opaque(kind, ""):
                    self._report.count(_CONTENT_DROPPED, kind)
                case Text(text) | Opaque(_, text) if text:
                    content.append(ContentPart("text", text))
                case Image():
                    content.append(self._image(part))
        return content if any(each.source for each in content) else "\n\n".join(each.text or "" for each in content)

    def _image(self, image: Image) -> ContentPart:
        media_type = media_type_of(image)
        if media_type is None or self._image_folder is None:
            cause = "ATIF keeps images in files of their own" if media_type else "damaged, or of a type that ATIF lacks"
            self._report.count(_IMAGE_DROPPED, cause)
            return ContentPart("text", "[An image was here]")
        data = b64decode(image.data)
        path = f"{self._image_folder}/{hashlib.sha256(data).hexdigest()[:16]}.{media_type.partition('/')[2]}"
        self.images[path] = data
        return ContentPart("image", source=Media(media_type, path))


def _call(call: ToolCall) -> Call:
    ours = Ours(action=call.action, namespace=call.namespace, free_text=isinstance(call.arguments, str))
    arguments = {"input": call.arguments} if isinstance(call.arguments, str) else call.arguments
    return Call(call.id, call.name, arguments, {"dsh": ours})


def _metrics(usage: Usage) -> Metrics:
    extra = {"cache_creation_input_tokens": usage.cache_write} if usage.cache_write else None
    return Metrics(usage.input + usage.cache_read + usage.cache_write, usage.output, usage.cache_read, extra)
