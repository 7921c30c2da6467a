"""The reader gives what Gemini CLI would send after a resume."""

import json
from pathlib import Path

import pytest

from dsh_gemini import Gemini
from dsh_gemini.tools import TOOLS
from dsh_resume.contract.bench import in_memory
from dsh_resume.contract.samples import IMAGE
from dsh_resume.ir import ContextItem, Fetch, Plan, PlanItem, Reasoning, Search, Usage, branch_of, text_of
from dsh_resume.sdk import Setup, read_session
from tests.adapters.gemini.chats import ACK, ID, asked, call, header, lines, model, patch, response, user

PICTURE = {"inlineData": {"mimeType": IMAGE.media_type, "data": IMAGE.data}}
TURNS = [user("u1", "One?"), model("m1", "One."), user("u2", "Two?"), model("m2", "Two.")]


def read(*records, data=None, **side):
    streams = in_memory({"s.jsonl": data or lines(header(), *records), **side})
    return read_session(Gemini(Setup(Path("/nowhere"))), streams)


def said(nodes):
    texts = (text_of(node.results[0].content) if node.results else node.text for node in nodes if node.role != "event")
    return [text for text in texts if text]


def context(*records):
    session = read(*records)
    assert session.head.notes == ()
    return said(branch_of(session).context())


def test_a_result_is_read_once_and_in_its_last_version():
    both = [response("c1", "Masked."), response("c2", "Second.")]
    records = [
        user("u", "Go."),
        model("m", "Both.", call("c1"), call("c2")),
        model("m", "Both.", call("c1", "First."), call("c2", "Second.")),
        user("r", response("c1", "First."), response("c2", "Second.")),
    ]
    assert context(*records) == ["Go.", "Both.", "First.", "Second."]
    update = {"id": "m", "content": [asked("c1"), asked("c2")], "toolCalls": [{"id": "c1", "result": both}]}
    assert context(*records, patch(updates=[update])) == ["Go.", "Masked.", "Second."]
    assert context(*records, patch(id="r", content=both)) == ["Go.", "Both.", "Masked.", "Second."]


def test_a_failed_command_a_diff_and_an_image_beside_a_result():
    shown = {"fileDiff": "--- a\n+++ a\n@@ -4,1 +4,1 @@\n-x\n+y\n"}
    edit = {"file_path": "a", "old_string": "x", "new_string": "y"}
    failed = "<untrusted_context>\nOutput: no\nExit Code: 3\nProcess Group PGID: 7\n</untrusted_context>"
    quoting = "Output: a\nExit Code: 9\nb\nProcess Group PGID: 7"
    calls = [call("c1", failed), call("c2", quoting), call("c3", "Done.", "replace", edit, resultDisplay=shown)]
    session = read(user("u", "Go."), model("m", "", *calls, call("c4")), user("r", response("c4", "See."), PICTURE))
    results = [node.results[0] for node in session.log if node.results]
    assert [(result.is_error, result.exit_code) for result in results[:2]] == [(True, 3), (False, None)]
    assert (results[2].hunks[0].start, results[3].content[1], branch_of(session).turns) == (4, IMAGE, 1)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"$rewindTo": "u2"}, ["One?", "One."]),
        ({"$rewindTo": "unknown"}, []),
        (patch(removeIds=["m1"]), ["One?", "Two?", "Two."]),
        (patch(orderIds=["u1", "unknown", "m1"]), ["Two?", "Two.", "One?", "One."]),
        ({"$set": {"messages": TURNS[2:]}}, ["Two?", "Two."]),
        (model("m1", "Again."), ["One?", "Again.", "Two?", "Two."]),
    ],
)
def test_a_later_line_changes_the_list(change, expected):
    assert context(*TURNS, change) == expected
    assert {"One?", "Two."} <= set(said(read(*TURNS, change).log))


def compaction(number, summary, removed, *copies):
    return [user(f"s{number}", summary), model(f"a{number}", ACK), *copies, patch(removeIds=removed)]


FIRST = compaction(1, "In short.", ["u1", "m1", "u2", "m2"], user("u2b", "Two?"), model("m2b", [{"text": "Two."}]))


def test_a_compaction_keeps_the_history_and_has_each_message_once():
    later = [user("u3", "Three?"), model("m3", "Three.")]
    copies = [user("u2c", "Two?"), model("m2c", "Two."), user("u3c", "Three?"), model("m3c", "Three.")]
    second = compaction(2, "Shorter.", ["s1", "a1", "u2b", "m2b", "u3", "m3"], *copies)
    assert context(*TURNS, *FIRST, *later) == ["In short.", "Two?", "Two.", "Three?", "Three."]
    branch = branch_of(read(*TURNS, *FIRST, *later, *second))
    assert said(branch.history()) == ["One?", "One.", "In short.", "Shorter.", "Two?", "Two.", "Three?", "Three."]
    assert (branch.turns, next(branch.context()).role) == (3, "compaction")


def test_the_copies_of_a_compaction_can_be_changed_and_rewound():
    assert context(*TURNS, *FIRST, patch(id="m2b", content="2.")) == ["In short.", "Two?", "2."]
    assert context(*TURNS, *FIRST, {"$rewindTo": "u2b"}, user("u3", "Three?")) == ["In short.", "Three?"]


def test_one_copy_may_stand_for_several_neighbours():
    notice = user("n", "[DSH-Resume] This session was moved.") | {"dsh": {"role": "context"}}
    copies = [user("b", "[DSH-Resume] This session was moved.", "Two?"), model("mb", "Two.")]
    records = [*TURNS[:2], notice, *TURNS[2:], *compaction(1, "In short.", ["u1", "m1", "n", "u2", "m2"], *copies)]
    branch = branch_of(read(*records, patch(id="b", content=copies[0]["content"])))
    assert [(node.role, node.ours) for node in branch.context()][1:3] == [("context", True), ("user", False)]
    assert (branch.turns, said(branch.context())[2:]) == (2, ["Two?", "Two."])


def test_an_odd_count_of_tokens_costs_no_message():
    assert context(user("u", "Go."), model("m", "Yes.", tokens={"input": None})) == ["Go.", "Yes."]


def test_a_copy_that_matches_nothing_stays_and_a_summary_alone_compacts_nothing():
    changed = compaction(1, "In short.", ["u1", "m1", "u2", "m2"], user("u2b", "Two, cut."))
    assert context(*TURNS, *changed) == ["In short.", "Two, cut."]
    assert context(*TURNS, *changed[:2]) == ["One?", "One.", "Two?", "Two.", "In short."]


def test_a_copy_gives_a_call_its_signature_and_its_shortened_result():
    thoughts = [{"subject": "Plan", "description": "List."}]
    turn = [
        user("u2", "Two?"),
        model("m2", "", call("c", "Long."), thoughts=thoughts),
        user("r", response("c", "Long.")),
    ]
    copies = [user("ub", "Two?"), model("mb", [asked("c", thoughtSignature="c2ln")]), user("rb", response("c", "Cut."))]
    session = read(*TURNS[:2], *turn, *compaction(1, "In short.", ["u1", "m1", "u2", "m2", "r"], *copies))
    _, _, reply, result = branch_of(session).context()
    assert (reply.parts[0], reply.calls[0].signer) == (Reasoning("**Plan** List.", "gemini"), "gemini")
    assert said([result]) == ["Cut."]


def test_what_the_user_did_not_type_is_no_prompt():
    preamble = "<session_context>\n- **Workspace Directories:**\n  - /work\n--- Context from: /work/GEMINI.md ---\n"
    attached = ["\n--- Content from referenced files ---", "In cents.", "\n--- End of content ---"]
    session = read(
        user("p", preamble + "</session_context>"),
        user("h", "<hook_context>Due Friday.</hook_context>\n\nMend @a.txt", *attached),
        user("e", "I ran the following shell command:\n```sh\nls\n```"),
        model("m", "Mended.", tokens={"input": 10, "output": 2, "cached": 4, "thoughts": 3}),
    )
    start, prompt, escape, reply = session.log
    assert (session.head.title, session.head.environment.cwd) == ("Mend @a.txt", "/work")
    assert start.working_context == (ContextItem("instructions", "/work/GEMINI.md"),)
    assert text_of(prompt.parts) == "<hook_context>Due Friday.</hook_context>\n\nMend @a.txt\n\nIn cents."
    assert (escape.role, reply.usage) == ("context", Usage(6, 5, 4))


def test_side_files_are_tied_to_their_calls():
    path = f"/my home/.gemini/tmp/p/tool-outputs/session-{ID}/run_1.txt"
    calls = call("c1", f"Output too large. For full output see: {path}\n1"), call("c2", "Done.", agentId="kid")
    session = read(user("u", "Go."), model("m", "", *calls), **{"outputs/run_1.txt": b"", "subagents/kid.jsonl": b""})
    assert session.log[2].results[0].spill.path == path
    assert [(each.id, each.call_id) for each in session.head.subagents] == [("kid", "c2")]


@pytest.mark.parametrize(("start", "end"), [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n")])
def test_the_document_of_an_older_release_is_read(start, end):
    document = header(summary="Old") | {"messages": [user("u", "Go."), model("m", "Yes.", call("c", "a.txt"))]}
    session = read(data=start + json.dumps(document, indent=2).encode().replace(b"\n", end))
    assert (said(session.log), session.head.title, session.head.notes) == (["Go.", "Yes.", "a.txt"], "Old", ())


@pytest.mark.parametrize(
    "record",
    [{"$merge": {}}, patch(swapIds=["u1"]), {"id": "x", "type": "voice"}, {"$set": {"messages": [*TURNS, 7]}}],
)
def test_what_is_not_understood_is_a_loss(record):
    session = read(*TURNS, record)
    assert [note.level for note in session.head.notes] == ["loss"]
    assert len(said(branch_of(session).context())) == 4


@pytest.mark.parametrize(
    ("name", "arguments", "action"),
    [
        ("grep_search", {"pattern": "a", "names_only": True}, Search("a", ignore_case=True, output="files")),
        ("grep_search", {"pattern": "a", "exclude_pattern": "b"}, None),
        ("web_fetch", {"prompt": "https://a.invalid Why?"}, Fetch("https://a.invalid", "Why?")),
        ("web_fetch", {"prompt": "Compare https://a.invalid https://b.invalid"}, None),
        (
            "write_todos",
            {"todos": [{"description": "Paint", "status": "blocked"}]},
            Plan((PlanItem("Paint (blocked)", "pending"),)),
        ),
    ],
)
def test_a_call_has_only_an_action_that_says_all_of_it(name, arguments, action):
    assert TOOLS.action_of(name, arguments) == action
