import io
import json
from functools import partial
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_resume.ir import Node, Report, Text, branch_of
from dsh_resume.sdk import Lines, Stream, read_session
from dsh_resume.sdk.builder import SessionBuilder


def replay(*records):
    def read(streams, report):
        out = SessionBuilder(streams, report)
        for record in out.records(Lines(dict)):
            match record:
                case {"put": key, "texts": texts}:
                    role, keeps = record.get("role", "user"), tuple(record.get("keeps", ()))
                    out.put(key, *(Node(role, (Text(text),), keeps=keeps) for text in texts))
                case {"do": method, "with": argument}:
                    getattr(out, method)(argument)
        return (yield from out.finish())

    adapter = SimpleNamespace(name="a", bookkeeping=frozenset(), read=read, strips_keys=False, renumbers_calls=False)
    data = "".join(json.dumps(record) + "\n" for record in records).encode()
    return read_session(adapter, [Stream("main", partial(io.BytesIO, data))])


def put(key, *texts, **more):
    return {"put": key, "texts": texts or [key], **more}


def context(session):
    return [node.text for node in branch_of(session).context()]


def test_a_message_is_replaced_where_it_is_and_only_an_unread_record_is_a_loss():
    session = replay(put("a"), put("b"), put("a", "x", "y"), {"type": "new"})
    assert [(node.id, node.text, node.line) for node in session.log] == [("a", "x", 3), ("a/1", "y", 3), ("b", "b", 2)]
    assert [(note.kind, note.level, note.count) for note in session.head.notes] == [("record-unknown", "loss", 1)]
    assert session.head.title == "x"


def test_what_a_compaction_replaced_stays_history_when_it_is_removed():
    summary = put("s", role="compaction", keeps=["b"])
    session = replay(put("a"), put("b", "b1", "b2"), summary, put("c"), {"do": "remove", "with": ["a", "c"]})
    assert context(session) == ["s", "b1", "b2"]
    assert [node.text for node in branch_of(session).history()] == ["a", "s", "b1", "b2"]


def test_neighbouring_responses_stay_apart():
    assert len(branch_of(replay(put("a", role="assistant"), put("b", role="assistant"))).steps) == 2


IDS = st.sampled_from("abcde")
RECORDS = st.one_of(
    IDS.map(put),
    st.fixed_dictionaries({"do": st.just("rewind"), "with": IDS}),
    st.fixed_dictionaries({"do": st.sampled_from(["remove", "arrange"]), "with": st.lists(IDS, unique=True)}),
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(RECORDS, max_size=14))
def test_the_live_branch_is_a_list_and_no_message_is_lost(records):
    live, seen = [], set()
    for record in records:
        match record:
            case {"put": key}:
                live, seen = live if key in live else [*live, key], seen | {key}
            case {"do": "rewind", "with": key} if key in live:
                live = live[: live.index(key)]
            case {"do": "remove", "with": keys}:
                live = [key for key in live if key not in keys]
            case {"do": "arrange", "with": keys}:
                live = [key for key in keys if key in seen]
    session, report = replay(*records), Report()
    branch_of(session, report)
    assert context(session) == live
    assert sorted(node.id for node in session.log) == sorted(seen)
    assert [note for note in (*session.head.notes, *report.notes) if note.level != "info"] == []
