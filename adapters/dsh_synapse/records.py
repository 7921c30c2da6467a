"""The native stream, which has one JSON line for each row of a thread, and LangGraph's msgpack values and ids.

See docs/agents/langgraph.md.
"""

import re
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct, json, msgpack

from dsh_resume.sdk import DshError, derived_uuid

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


EXT = "$ext"

MODEL, SNAPSHOT = 5, 7

MALFORMED = (msgspec.DecodeError, ValueError, TypeError, RecursionError)

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def ext(code: int, data: object) -> dict[str, Any]:
    return {EXT: code, "data": data}


def payload(value: object, code: int) -> Any:
    """What an object of this ext code holds; `None` for any other value."""
    return value.get("data") if isinstance(value, dict) and value.get(EXT) == code else None


def instance(value: object) -> tuple[str, Any] | None:
    """The class name and the fields, or arguments, of a serialized object."""
    if isinstance(value, dict) and value.get(EXT) in range(MODEL + 1):
        match value.get("data"):
            case [_, str(name), fields, *_]:
                return name, fields
    return None


def unpack(blob: bytes | memoryview) -> Any:
    """Raises one of `MALFORMED`."""
    return msgpack.decode(blob, ext_hook=lambda code, data: ext(code, unpack(data)))


def pack(value: object) -> bytes:
    return msgpack.encode(_lowered(value))


def _lowered(value: object) -> object:
    if isinstance(value, str):
        return value if value.isascii() else _LONE_SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        if value.keys() == {EXT, "data"} and value[EXT] in range(128):
            return msgpack.Ext(int(value[EXT]), pack(value["data"]))
        return {_lowered(key): _lowered(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_lowered(each) for each in value]
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 64:
        return str(value)  # msgpack has no such number.
    return value


_UUID_EPOCH = datetime(1582, 10, 15, tzinfo=UTC)


def ticks_at(time: datetime) -> int:
    return (time - _UUID_EPOCH) // timedelta(microseconds=1) * 10


def ticks_in(key: str) -> int:
    try:
        number = uuid.UUID(key).int
    except ValueError:
        hint = "`dsh restore latest` writes a mended copy."
        raise DshError(f"No checkpoint can follow `{key}`, which is not an id of LangGraph's.", hint=hint) from None
    return number >> 80 << 12 | number >> 64 & 0xFFF


def checkpoint_id(ticks: int, seed: str) -> str:
    """A version 6 UUID. The greatest id is the head, so one from the future would hide every later turn."""
    rest = uuid.UUID(derived_uuid(seed, "checkpoint")).int & (1 << 64) - 1
    return str(uuid.UUID(int=(ticks >> 12) << 80 | 6 << 76 | (ticks & 0xFFF) << 64 | rest))
