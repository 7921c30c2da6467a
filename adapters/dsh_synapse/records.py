"""The native stream: one JSON line for each row of a thread. See docs/agents/langgraph.md."""

from contextlib import suppress
from typing import Any

from msgspec import Struct, json

from dsh_resume.sdk import DshError
from dsh_synapse.values import EXT, MALFORMED, pack, unpack

FORMAT = 4


class Unsupported(DshError):
    """A thread in a form that cannot be read safely."""


class Row(Struct, tag_field="table", omit_defaults=True, kw_only=True):
    """A row's blob is `value` if JSON can hold it without loss, else `blob` as it is."""

    checkpoint_id: str
    type: str
    value: Any = None
    blob: bytes | None = None

    def content(self) -> Any:
        """Raises one of `MALFORMED` for damage."""
        if self.type not in ("msgpack", "json", "null"):
            raise Unsupported(
                f"Checkpoint {self.checkpoint_id} is serialized as `{self.type}`, which dsh never loads.",
                hint="Have the application save the thread with LangGraph's default serializer, without pickle.",
            )
        if not self.blob:
            return self.value
        return json.decode(self.blob) if self.type == "json" else unpack(self.blob)

    def packed(self) -> bytes:
        return pack(self.value) if self.blob is None else self.blob


class Checkpoint(Row, tag="checkpoints", kw_only=True):
    parent_checkpoint_id: str | None = None
    metadata: dict[str, Any] = {}


class Write(Row, tag="writes", kw_only=True):
    task_id: str
    idx: int
    channel: str
    task_path: str = ""


Record = Checkpoint | Write


class Facts(Struct, omit_defaults=True):
    """What describes a thread from outside its rows. It has a stream of its own, since a title can change."""

    thread_id: str = ""
    title: str = ""
    cwd: str | None = None
    model: str | None = None


def stored(kind: str, blob: bytes) -> dict[str, Any]:
    """The fields of a `Row` for this blob. As JSON, its text can be compressed, searched and redacted."""
    if kind == "msgpack" and EXT.encode() not in blob:
        with suppress(*MALFORMED):
            value = unpack(blob)
            if json.decode(json.encode(value)) == value:
                return {"type": kind, "value": value}
    return {"type": kind, "blob": blob}
