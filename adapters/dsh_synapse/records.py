"""Declares the native stream, with one JSON line for each row of a thread, and LangGraph's msgpack values and ids.

See docs/agents/langgraph.md.
"""

import re
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, json, msgpack

from dsh_resume.sdk import DshError, derived_uuid

FORMAT = 4
EXT = "$ext"

# These are the msgpack ext codes of a pydantic model, and of a delta channel's whole value.
MODEL = 5
SNAPSHOT = 7

MALFORMED = (msgspec.DecodeError, ValueError, TypeError, RecursionError)
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_UUID_EPOCH = datetime(1582, 10, 15, tzinfo=UTC)


class Unsupported(DshError):
    """A thread in a form that cannot be read safely."""


class Row(Struct, tag_field="table", omit_defaults=True, kw_only=True):
    """A row of either table. Its blob is in `value` if JSON can hold it without loss, else in `blob`, unchanged."""

    checkpoint_id: str
    type: str
    value: Any = None
    blob: bytes | None = None

    def content(self) -> Any:
        """Return the decoded blob. Raise one of `MALFORMED` if it is damaged."""
        if self.type not in ("msgpack", "json", "null"):
            raise Unsupported(
                f"Checkpoint {self.checkpoint_id} is serialized as `{self.type}`, which dsh never loads.",
                hint="Have the application save the thread with LangGraph's default serializer, without pickle.",
            )
        if not self.blob:
            return self.value
        return json.decode(self.blob) if self.type == "json" else unpack(self.blob)

    def packed(self) -> bytes:
        """Return the blob as the database stores it."""
        return pack(self.value) if self.blob is None else self.blob


class Checkpoint(Row, tag="checkpoints", kw_only=True):
    """A row of `checkpoints`: the graph's state after one step."""

    parent_checkpoint_id: str | None = None
    metadata: dict[str, Any] = {}


class Write(Row, tag="writes", kw_only=True):
    """A row of `writes`: one task's update of one channel."""

    task_id: str
    idx: int
    channel: str
    task_path: str = ""


Record = Checkpoint | Write


class Goal(Struct, frozen=True, omit_defaults=True):
    """An objective that Synapse pursues over many turns."""

    objective: str
    status: str
    token_budget: int | None = None
    tokens_used: int = 0


class ThreadInfo(Struct, omit_defaults=True):
    """A thread's details from outside its rows. They have a stream of their own, since a title can change.

    `unreadable` says that the file which holds them could not be read.
    """

    thread_id: str = ""
    title: str = ""
    cwd: str | None = None
    model: str | None = None
    goal: Goal | None = None
    unreadable: bool = False


class Instance(NamedTuple):
    """A serialized object: the name of its class, and its fields or arguments."""

    class_name: str
    fields: Any


def row_fields(kind: str, blob: bytes) -> dict[str, Any]:
    """Return the fields of a `Row` for this blob, as JSON if possible, so that it can be searched and redacted.

    JSON also compresses better.
    """
    if kind == "msgpack" and EXT.encode() not in blob:
        with suppress(*MALFORMED):
            value = unpack(blob)
            if json.decode(json.encode(value)) == value:
                return {"type": kind, "value": value}
    return {"type": kind, "blob": blob}


def ext(code: int, data: object) -> dict[str, Any]:
    """Return the JSON form of a msgpack ext value."""
    return {EXT: code, "data": data}


def payload(value: object, code: int) -> Any:
    """Return what an ext value of this code holds, or `None` for any other value."""
    return value.get("data") if isinstance(value, dict) and value.get(EXT) == code else None


def instance(value: object) -> Instance | None:
    """Return a serialized object's class name and fields, or `None` for any other value."""
    if isinstance(value, dict) and value.get(EXT) in range(MODEL + 1):
        match value.get("data"):
            case [_, str(name), fields, *_]:
                return Instance(name, fields)
    return None


def unpack(blob: bytes | memoryview) -> Any:
    """Decode msgpack, with each ext value in its JSON form. Raise one of `MALFORMED` if it is damaged."""
    return msgpack.decode(blob, ext_hook=lambda code, data: ext(code, unpack(data)))


def pack(value: object) -> bytes:
    """Encode a value as msgpack, reversing `unpack`."""
    return msgpack.encode(_packable(value))


def ticks_at(time: datetime) -> int:
    """Return a time as a UUID counts it, in steps of 100 ns."""
    return (time - _UUID_EPOCH) // timedelta(microseconds=1) * 10


def ticks_in(key: str) -> int:
    """Return the time in a checkpoint's id, in ticks."""
    try:
        number = uuid.UUID(key).int
    except ValueError:
        hint = "`dsh restore latest` writes a repaired copy."
        raise DshError(f"No checkpoint can follow `{key}`, which is not an id of LangGraph's.", hint=hint) from None
    return number >> 80 << 12 | number >> 64 & 0xFFF


def checkpoint_id(ticks: int, seed: str) -> str:
    """Return a version 6 UUID. The greatest id is the head, so one from the future would hide every later turn."""
    rest = uuid.UUID(derived_uuid(seed, "checkpoint")).int & (1 << 64) - 1
    return str(uuid.UUID(int=(ticks >> 12) << 80 | 6 << 76 | (ticks & 0xFFF) << 64 | rest))


def _packable(value: object) -> object:
    if isinstance(value, str):
        return value if value.isascii() else _LONE_SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        if value.keys() == {EXT, "data"} and value[EXT] in range(128):
            return msgpack.Ext(int(value[EXT]), pack(value["data"]))
        return {_packable(key): _packable(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_packable(member) for member in value]
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 64:
        return str(value)  # msgpack has no such number.
    return value
