"""Encodes and decodes the IR, and migrates older versions of it.

The store holds a session as a head and one line of JSON for each node. Export and import use one JSON document.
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
    """The change from one version to the next. The head and each node migrate separately, so that a log streams."""

    head: Callable[[Data], Data]
    node: Callable[[Data], Data]


MIGRATIONS: tuple[Migration, ...] = ()
"""`MIGRATIONS[n - 1]` turns version n into n + 1. Only append to it."""

VERSION = len(MIGRATIONS) + 1

_encode = json.Encoder().encode
_decode_node = json.Decoder(Node).decode


def encode_head(head: Head) -> bytes:
    """Return the head as JSON, with the IR version."""
    return _encode({"version": VERSION, **msgspec.to_builtins(head)})


def encode_node(node: Node) -> bytes:
    """Return the node as one line of JSON, without the line end and without the native record."""
    return _encode(node if node.native is None else structs.replace(node, native=None))


def encode_document(session: Session) -> Iterator[bytes]:
    """Yield the pieces of one JSON document, which has each node on a line of its own."""
    yield encode_head(session.head)[:-1] + b',"messages":['
    for index, node in enumerate(session.log):
        yield (b",\n" if index else b"\n") + encode_node(node)
    yield b"\n]}\n"


def decode_head(data: bytes) -> Head:
    """Decode a stored head, or raise `IRError`."""
    with _as_ir_error():
        fields = json.decode(data, type=Data)
        return _migrate_head(fields, _pending_migrations(fields))


def decode_session(head: bytes, lines: Iterable[bytes]) -> Session:
    """Decode a stored head and its lines of nodes, or raise `IRError`."""
    with _as_ir_error():
        return _build_session(json.decode(head, type=Data), lines)


def decode_document(data: bytes) -> Session:
    """Decode a session from one JSON document, or raise `IRError`."""
    with _as_ir_error():
        fields = json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=dict[str, msgspec.Raw])
        head = {key: json.decode(value) for key, value in fields.items() if key != "messages"}
        _pending_migrations(head)  # The version is checked first: a newer one may have any shape.
        if "messages" not in fields:
            raise IRError("it has no `messages`")
        return _build_session(head, map(bytes, json.decode(fields["messages"], type=list[msgspec.Raw])))


def _pending_migrations(head: Data) -> Sequence[Migration]:
    """Return the migrations that a session with this head still needs. Refuse a version that is invalid or newer."""
    version = head.get("version")
    if type(version) is not int or version < 1:
        raise IRError("it has no valid `version`")
    if version > VERSION:
        raise NewerVersion(f"it has IR version {version}, and this release reads up to {VERSION}")
    return MIGRATIONS[version - 1 :]


def _build_session(fields: Data, lines: Iterable[bytes]) -> Session:
    migrations = _pending_migrations(fields)
    head = _migrate_head(fields, migrations)
    log, previous_id = Log(), None
    for line in lines:
        node = _migrate_node(line, migrations) if migrations else _decode_node(line)
        matches_line = not migrations and bool(node.id) and node.native is None
        node.native = None  # Otherwise a document could smuggle records into an agent's file.
        if not node.id:
            node.id, node.parent = f"#{len(log) + 1}", previous_id
        previous_id = node.id
        log.append(node, line if matches_line else None)
    return Session(head, log)


def _migrate_head(fields: Data, migrations: Sequence[Migration]) -> Head:
    for migration in migrations:
        fields = migration.head(fields)
    return msgspec.convert(fields, Head)


def _migrate_node(line: bytes, migrations: Sequence[Migration]) -> Node:
    fields = json.decode(line, type=Data)
    for migration in migrations:
        fields = migration.node(fields)
    return msgspec.convert(fields, Node)


@contextmanager
def _as_ir_error() -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise IRError(str(error)) from error
