"""LangGraph's msgpack. An object stays data, `{"$ext": code, "data": payload}`: what it names is never imported."""

import re
from typing import Any

import msgspec
from msgspec import msgpack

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
