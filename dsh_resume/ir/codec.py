"""Encodes and decodes the IR, and migrates older versions of it.

The store holds a head and JSON lines; one JSON document serves for exchange.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec
from msgspec import json, structs

from dsh_resume.ir.log import Log
from dsh_resume.ir.node import Node
from dsh_resume.ir.session import Head, Session

Data = dict[str, Any]


class IRError(ValueError):
    """The data is not an IR that this release can read."""


class NewerVersion(IRError):
    """A later release wrote the data."""


class Migration(NamedTuple):
    """One version step. The head and each node are migrated apart, so that a log of any size streams."""

    head: Callable[[Data], Data]
    node: Callable[[Data], Data]


MIGRATIONS: tuple[Migration, ...] = ()
"""`MIGRATIONS[n - 1]` turns version n into n + 1. Append only."""

VERSION = len(MIGRATIONS) + 1


def steps_from(version: object, chain: Sequence[Migration] = MIGRATIONS) -> Sequence[Migration]:
    """The migrations that data of `version` still needs."""
    if type(version) is not int or version < 1:
        raise IRError("it has no valid `version`")
    if version > len(chain) + 1:
        raise NewerVersion(f"it has IR version {version}, and this release reads up to {len(chain) + 1}")
    return chain[version - 1 :]


_encode = json.Encoder().encode

_decode_node = json.Decoder(Node).decode


def encode_head(head: Head) -> bytes:
    return _encode({"version": VERSION, **msgspec.to_builtins(head)})


def encode_node(node: Node) -> bytes:
    """One line of JSON, without the line end and without the native record."""
    return _encode(node if node.native is None else structs.replace(node, native=None))


def encode_document(session: Session) -> Iterator[bytes]:
    """One JSON document, a node to a line."""
    yield encode_head(session.head)[:-1] + b',"messages":['
    for index, node in enumerate(session.log):
        yield (b",\n" if index else b"\n") + encode_node(node)
    yield b"\n]}\n"


def decode_head(data: bytes, chain: Sequence[Migration] = MIGRATIONS) -> Head:
    with _as_ir_error():
        return _head(json.decode(data, type=Data), chain)[0]


def decode_session(head: bytes, lines: Iterable[bytes], chain: Sequence[Migration] = MIGRATIONS) -> Session:
    with _as_ir_error():
        return _session(json.decode(head, type=Data), lines, chain)


def decode_document(data: bytes, chain: Sequence[Migration] = MIGRATIONS) -> Session:
    with _as_ir_error():
        fields = json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=dict[str, msgspec.Raw])
        head = {key: json.decode(value) for key, value in fields.items() if key != "messages"}
        steps_from(head.get("version"), chain)
        if "messages" not in fields:
            raise IRError("it has no `messages`")
        return _session(head, map(bytes, json.decode(fields["messages"], type=list[msgspec.Raw])), chain)


def _head(data: Data, chain: Sequence[Migration]) -> tuple[Head, Sequence[Migration]]:
    steps = steps_from(data.get("version"), chain)
    for step in steps:
        data = step.head(data)
    return msgspec.convert(data, Head), steps


def _session(data: Data, lines: Iterable[bytes], chain: Sequence[Migration]) -> Session:
    head, steps = _head(data, chain)
    log, previous = Log(), None
    for line in lines:
        node = _migrated(line, steps) if steps else _decode_node(line)
        as_encoded = not steps and bool(node.id) and node.native is None
        node.native = None  # Or a document could smuggle records into an agent's file.
        if not node.id:
            node.id, node.parent = f"#{len(log) + 1}", previous
        previous = node.id
        log.append(node, line if as_encoded else None)
    return Session(head, log)


def _migrated(line: bytes, steps: Sequence[Migration]) -> Node:
    data = json.decode(line, type=Data)
    for step in steps:
        data = step.node(data)
    return msgspec.convert(data, Node)


@contextmanager
def _as_ir_error() -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise IRError(str(error)) from error
