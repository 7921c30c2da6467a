import json

import pytest

from dsh_resume.ir import VERSION, IRError, NewerVersion, Node, branch_of, codec
from dsh_resume.ir.codec import Migration
from tests.ir.helpers import BASE_ONLY, HEAD, NODES, SESSION


def decode(document):
    return codec.decode_document(json.dumps(document).encode())


def test_the_stored_form_round_trips():
    head, lines = codec.encode_head(HEAD), [codec.encode_node(node) for node in NODES]
    session = codec.decode_session(head, lines)
    assert (session.head, list(session.log), codec.decode_head(head)) == (HEAD, NODES, HEAD)
    assert not any(b"\n" in line for line in lines)


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_a_document_round_trips(start):
    session = codec.decode_document(start + b"".join(codec.encode_document(SESSION)))
    assert (session.head, list(session.log)) == (HEAD, NODES)


def test_the_base_ir_layer_alone_is_a_session():
    context = branch_of(decode(BASE_ONLY)).context()
    assert [(node.role, node.text) for node in context] == [("user", "hi"), ("assistant", "hello")]


def test_native_records_are_neither_stored_nor_accepted():
    assert b"native" not in codec.encode_node(Node("user", native=b"{}"))
    assert decode({"version": 1, "messages": [{"role": "user", "id": "a", "native": "e30="}]}).log[0].native is None


CHAIN = (
    Migration(lambda head: head | {"title": head["name"]}, lambda node: node | {"role": node["who"]}),
    Migration(lambda head: head | {"title": head["title"] + "!"}, lambda node: node | {"model": node["role"]}),
)


@pytest.mark.parametrize(
    "document",
    [
        {"version": 1, "name": "T", "messages": [{"who": "user"}]},
        {"version": 2, "title": "T", "messages": [{"role": "user"}]},
        {"version": 3, "title": "T!", "messages": [{"role": "user", "model": "user"}]},
    ],
)
def test_each_version_takes_the_migrations_that_it_lacks_in_order(document, monkeypatch):
    monkeypatch.setattr(codec, "MIGRATIONS", CHAIN)
    monkeypatch.setattr(codec, "VERSION", len(CHAIN) + 1)
    session = decode(document)
    assert (session.head.title, session.log[0].role, session.log[0].model) == ("T!", "user", "user")


def test_a_newer_version_is_refused_whatever_its_shape():
    newer = {"version": VERSION + 1, "title": {"changed": "shape"}}
    with pytest.raises(NewerVersion, match=f"version {VERSION + 1}.*up to {VERSION}"):
        decode(newer)
    with pytest.raises(NewerVersion):
        codec.decode_session(json.dumps(newer).encode(), [])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"version": 1, "messages": [', "truncated"),
        (b"[]", "object"),
        (b'{"messages": []}', "version"),
        (b'{"version": true, "messages": []}', "version"),
        (b'{"version": 1}', "messages"),
        (b'{"version": 1, "messages": [{"role": "system"}]}', "role"),
        (b'{"version": 1, "messages": [{"role": "user", "time": "2026-01-05T10:00:00"}]}', "timezone"),
        (b'{"version": 1, "title": "\xff", "messages": []}', "(?i)utf-8"),
        pytest.param(b'{"version": 1, "meta": ' + b"[" * 100_000, "recursion", id="deep"),
    ],
)
def test_what_is_no_session_is_refused_with_its_cause(data, cause):
    with pytest.raises(IRError, match=cause):
        codec.decode_document(data)
