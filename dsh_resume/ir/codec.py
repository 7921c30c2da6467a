"""The IR as bytes: a head and JSON lines in the store, one JSON document for exchange."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
from msgspec import json, structs

from dsh_resume.ir.log import Log
from dsh_resume.ir.migrations import MIGRATIONS, VERSION, Data, IRError, Migration, steps_from
from dsh_resume.ir.node import Node
from dsh_resume.ir.session import Head, Session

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
