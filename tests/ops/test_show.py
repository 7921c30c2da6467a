"""`dsh show` reads any state, any turns of it, and the whole of any call."""

import json
import os
import re
import shutil
import subprocess

import pytest

from dsh_resume.ops.discovery import choose_session
from dsh_resume.ops.runtime import Runtime
from tests.adapters.codex import rollouts
from tests.cli.test_bad_input import unprivileged  # noqa: F401 (a fixture)
from tests.convert.test_round_trip import go_on, move
from tests.convert.test_translate import spilled_in_cc, spilled_in_pi
from tests.support.dsh import COMMAND
from tests.support.windows import split_command
from tests.support.work import CcSession, kinds

WINDOW = ("--max-tokens", 8000)


def long_output(fact):
    """Return an output that differs from others only in its middle."""
    return "\n".join([*(f"line {n} of the build" for n in range(1500)), fact, *(["all is well"] * 1500)])


def call(session, key, output, command="make"):
    session.assistant({"type": "tool_use", "id": key, "name": "Bash", "input": {"command": command}})
    session.user([{"type": "tool_result", "tool_use_id": key, "content": output}])


def prompts(shown):
    return {
        turn["turn"]: message["parts"][0]["text"]
        for turn in shown["turns"]
        for message in turn["messages"]
        if message["role"] == "user"
    }


def output(shown):
    return "".join(part["text"] for part in shown["result"]["content"])


def offered(dsh, *arguments):
    """Return the arguments of each command that the text offers for the whole of a call."""
    return [split_command(line) for line in re.findall("All of it: dsh (.*)", dsh("show", *arguments).out)]


@pytest.fixture
def session(dsh):
    session = CcSession(dsh)
    for prompt in ("One", "Two", "Three", "Four"):
        session.turn(prompt)
        if prompt == "Two":
            session.compact("So far")
    return session


def test_without_an_id_it_shows_all_turns_of_the_last_active_and_saves_nothing(dsh, session):
    dsh.session("pi", "Older", "Yes.", started=-60)
    before = dsh.files()
    shown = dsh.json("show")
    assert prompts(shown) == {1: "One", 2: "Two", 3: "Three", 4: "Four"}
    assert [each["role"] for each in shown["turns"][1]["messages"]][-3:] == ["tool", "assistant", "compaction"]
    assert '"native"' not in json.dumps(shown)
    assert re.search(r"Turn 2 .*Two.*> Bash: make  \[toolu_\w+\].*│ ok.*So far.*Turn 3", dsh("show").out, re.DOTALL)
    assert (dsh.files(), dsh.store.exists()) == (before, False)


def test_inside_an_agent_it_shows_that_session_and_starts_no_pager(dsh, session, monkeypatch):
    dsh.session("cc", "Another tab", "Yes.", started=60)
    dsh.program("less", "echo PAGED")
    assert "PAGED" in dsh.terminal("show").out
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", session.id)
    assert "Three" in dsh.terminal("show").out


@pytest.mark.parametrize(
    ("turn", "numbers"),
    {
        "2": [2],
        "-1": [4],
        "2:3": [2, 3],
        "-3:": [2, 3, 4],
        ":2": [1, 2],
        "2:-2": [2, 3],
        "-9:1": [1],
        "4:9": [4],
    }.items(),
)
def test_turns_are_numbered_as_for_a_restore(dsh, session, turn, numbers):
    assert list(prompts(dsh.json("show", "--turn", turn))) == numbers
    assert re.findall(r"── Turn (\d)", dsh("show", "--turn", turn).out) == list(map(str, numbers))
    if ":" not in turn:
        rewound = dsh.json("restore", session.id, "--turn", turn, "--dry-run")
        assert f"turn {numbers[0]} of 4" in kinds(rewound)["rewound"]["message"]


def test_messages_are_wrapped_between_words_only_on_a_terminal(dsh):
    answer = " ".join(["lighthouse"] * 20)
    dsh.session("cc", "Talk", answer)
    assert answer in dsh("show").out
    assert [line.count("lighthouse") for line in dsh.terminal("show").out.splitlines() if "light" in line] == [7, 7, 6]


def test_what_does_not_exist_is_refused(dsh, session):
    for turn in ("0", "", "x", "1:2:3", "1:0", "1-2", "9" * 5000):
        assert "names no turn" in dsh("show", "--turn", turn).refusal(code=2)
    for turn in ("5", "-5", "3:2", "5:", ":-5"):
        assert "has 4 turns" in dsh("show", "--turn", turn).refusal()
    assert "no call `x`" in dsh("show", "--call", "x").refusal()
    for ref in ("nothing", ""):
        assert "dsh status --all" in dsh("show", ref).refusal()


def test_each_kind_of_id_means_its_own_state(dsh):
    session = CcSession(dsh)
    session.turn("One")
    snapshot = dsh.json("capture", "--name", "early")["id"]
    session.turn("Two")
    go_on(dsh, dsh.json("resume", "--in", "pi"), "Three")
    conversation = dsh.json("status")["conversations"][0]["id"]
    for ref, turns in {snapshot[:8]: 1, "early": 1, session.id[:13]: 2, conversation[:12]: 3}.items():
        shown = dsh.json("show", ref)
        assert list(prompts(shown).values()) == ["One", "Two", "Three"][:turns]
        assert ("newer-state" in kinds(shown), "went on in pi" in dsh("show", ref).err) == (turns < 3, turns < 3)
    session.turn("Another three")
    assert len(dsh.json("show", conversation, code=1)["error"]["candidates"]) == 2
    assert "also went on in pi" in dsh("show", session.id).err


def test_a_deleted_session_is_shown_from_the_store_and_a_damaged_one_says_so(dsh, session):
    with session.path.open("a") as file:
        file.write("not json\n")
    session.turn("Five")
    assert "line" in dsh("show").err
    dsh.json("capture")
    session.path.unlink()
    assert prompts(dsh.json("show", session.id))[5] == "Five"


@pytest.mark.parametrize(
    "key",
    ["toolu_1", pytest.param("a b|c;$(d)", marks=pytest.mark.posix("the printed command needs PowerShell")), "-x"],
)
def test_a_long_call_is_cut_and_names_the_command_for_the_whole(dsh, key):
    session = CcSession(dsh)
    session.user("Build")
    call(session, key, long_output("FACT"))
    call(session, "wide", "x" * 50_000 + "WIDE")
    call(session, "script", "ok", "echo\n" * 40 + "echo LAST")
    call(session, "short", "ok")
    text = dsh("show").out
    assert len(text) < 4000
    assert "2,989 more lines" in text
    for command, fact in zip(offered(dsh), [long_output("FACT"), "WIDE", "LAST"], strict=True):
        assert fact not in text
        assert fact in dsh(*command).out


def test_calls_that_share_an_id_are_listed_and_each_can_be_had(dsh):
    session = CcSession(dsh)
    for number in (1, 2):
        session.user(f"Build {number}")
        call(session, "call_0", f"output {number}")
    error = dsh.json("show", "--call", "call_0", code=1)["error"]
    assert [output(dsh.json("show", "--call", each["id"])) for each in error["candidates"]] == ["output 1", "output 2"]
    assert output(dsh.json("show", "--call", "call_0", "--turn", -1)) == "output 2"


def test_a_call_on_a_dead_branch_is_found(dsh, session):
    fork = session._last
    session.user("Try this")
    call(session, "tried", "no luck")
    session._last = fork
    session.turn("Try that")
    shown = dsh.json("show", "--call", "tried")
    assert (output(shown), shown["turn"]) == ("no luck", None)


@pytest.mark.parametrize("spilled", [spilled_in_cc, spilled_in_pi])
@pytest.mark.parametrize("then", ["stays", "is deleted", "cc", "codex", "pi", "synapse"])
def test_a_spill_is_read_whole_wherever_it_still_is(dsh, spilled, then):
    session, file = spilled(dsh)
    if isinstance(session, CcSession):
        session = {"adapter": "cc", "session_id": session.id}
    file.parent.mkdir(parents=True)
    file.write_text("all of it")
    (command,) = offered(dsh, session["session_id"])
    if then == "is deleted":
        dsh.json("capture")
        file.unlink()
    elif then != "stays":
        command[1] = move(dsh, session, then)["session_id"]
        file.unlink()
    shown = dsh.json(*command)
    assert (output(shown), shown["notes"]) == ("all of it", [])


def test_the_calls_of_a_script_have_ids_that_also_work_after_a_move(dsh):
    source = 'await tools.exec_command({cmd: "make"}); await tools.exec_command({cmd: "ls"})'
    steps = [rollouts.ran("make", long_output("FACT")), rollouts.ran("ls", "files")]
    steps[0]["payload"]["item"]["id"] = "exec-1"
    records = [rollouts.script("s", source), *steps, rollouts.script_output("s", "files")]
    rest = [rollouts.say(role, "More") for role in ("assistant", "user", "assistant")]
    rollouts.rollout(dsh.home, rollouts.say("user", "Build"), *records, *rest, cwd=str(dsh.project))
    assert offered(dsh) == [["show", rollouts.THREAD, "--call", "s_1"]]
    assert "FACT" in dsh("show", "--call", "s").out
    moved = dsh.json("switch", "pi", *WINDOW)
    assert "result-clipped" in kinds(moved)
    for ref in (rollouts.THREAD, moved["session_id"]):
        assert output(dsh.json("show", ref, "--call", "s_1")) == long_output("FACT")


@pytest.mark.parametrize("ids", ["toolu_{}", "not valid:{}", "call_0"])
@pytest.mark.parametrize("route", ["cc", "codex", "synapse", "pi codex", "codex pi", "codex cc", "codex codex"])
def test_a_result_that_restores_clipped_and_renamed_comes_whole_from_the_ancestors(dsh, ids, route):
    session = CcSession(dsh)
    for number in range(3):
        session.user(f"Build {number}")
        call(session, ids.format(number), long_output(f"FACT {number}"))
        session.assistant("Built.")
    moved = {"adapter": "cc", "session_id": session.id}
    for hop, agent in enumerate(route.split()):
        moved = move(dsh, moved, agent, "--max-tokens", 16_000 >> hop)
    assert "FACT" not in json.dumps(dsh.json("show", moved["session_id"]))
    shown = [dsh.json(*command) for command in offered(dsh, moved["session_id"])]
    assert [(output(each), each["notes"]) for each in shown] == [(long_output(f"FACT {n}"), []) for n in range(3)]
    if ids != "call_0":
        assert "FACT 1" in dsh("show", moved["session_id"], "--call", ids.format(1)).out


def test_without_the_ancestor_a_clipped_result_is_not_passed_off_as_whole(dsh):
    session = CcSession(dsh)
    session.user("Build")
    call(session, "big", long_output("FACT"))
    moved = dsh.json("switch", "pi", *WINDOW)
    shutil.rmtree(dsh.store)
    done = dsh("show", moved["session_id"], "--call", "big")
    assert "characters clipped" in done.out
    assert f"snapshot {moved['snapshot'][:12]}, which is not in the store" in done.err


def test_a_redacted_copy_does_not_get_its_secrets_back_from_its_ancestor(dsh):
    session = CcSession(dsh)
    session.user("Build")
    call(session, "big", long_output("hunter2hunter2"))
    moved = dsh.json("switch", "pi", *WINDOW)
    dsh.json("export", moved["session_id"], "--redact", "--secret-pattern", r"hunter2\w+|Build", "-o", "shared.dsh")
    (copy,) = (
        row["id"]
        for row in dsh.json("list")
        if "redacted" in kinds(dsh.json("inspect", row["id"])) and row["adapter"] == "pi"
    )
    assert "hunter2" not in dsh("show", copy, "--call", "big").out


@pytest.mark.parametrize("layers", ["all", "base"])
def test_summarized_turns_are_shown_or_else_the_command_that_shows_them(dsh, layers):
    session = CcSession(dsh)
    for number in range(1, 41):
        session.user(f"Step {number}")
        session.assistant(f"FACT {number}. " + "Words and more words. " * 60)
    moved = dsh.json("switch", "pi", "--layers", layers, *WINDOW)
    assert "messages-folded" in kinds(moved)
    shown = dsh.json("show", moved["session_id"])
    said = [*prompts(shown).values()]
    if layers == "base":
        command = re.search("`dsh (.*)`", kinds(shown)["turns-left-out"]["message"])[1]
        said[:0] = prompts(dsh.json(*command.split())).values()
    assert said == [f"Step {number}" for number in range(1, 41)]
    assert ("turns-left-out" in kinds(shown)) == (layers == "base")


def test_a_clipped_prompt_names_the_state_that_has_it_whole(dsh):
    dsh.session("cc", long_output("FACT"), "Yes.")
    moved = dsh.json("switch", "pi", *WINDOW)
    note = kinds(dsh.json("show", moved["session_id"]))["messages-clipped"]
    assert "FACT" in dsh("show", note["data"]["id"]).out


def test_it_works_on_a_read_only_store_whose_snapshots_were_never_read(dsh, unprivileged):  # noqa: F811
    session = CcSession(dsh)
    session.user("Build")
    call(session, "big", long_output("FACT"))
    with Runtime() as runtime:
        adapter, source, summary = choose_session(runtime, "cc", session.id)
        files = [(stream.name, stream.open) for stream in adapter.collect(source)]
        details = {"title": summary.title, "cwd": summary.cwd, "updated": 0, "observed": b""}
        snapshot, _ = runtime.store.save("cc", session.id, files, **details)
    assert snapshot.reader is None
    session.path.unlink()
    for path in (*dsh.data.rglob("*"), dsh.data):
        path.chmod(0o500)
    for ref in ([], [session.id], [snapshot.id]):
        done = dsh.process("show", *ref, "--call", "big", prefix=unprivileged)
        assert (done.code, done.err, "FACT" in done.out) == (0, "", True)
    assert dsh.process("export", snapshot.id, "-o", "work.dsh", prefix=unprivileged).code == 0
    with Runtime() as runtime:
        assert runtime.store.get(snapshot.id).reader is None


def test_a_terminal_gets_the_pager_with_the_warnings_in_it_and_no_escape_of_the_session(dsh, monkeypatch):
    session, hostile = CcSession(dsh), "a\x1b]0;title\x07\x1b[2J\x9b\r\n── Turn 9"
    session.user(hostile)
    call(session, hostile, hostile, hostile)
    old = dsh.json("capture")["id"]
    session.turn("Two")
    dsh.program("my pager", f'{shutil.which("cat", path=os.defpath)} > "$1"')
    monkeypatch.setenv("PAGER", "'my pager' paged")
    for options in ([], ["--call", hostile]):
        assert "Warning" not in dsh.terminal("show", old, *options).out
        paged = (dsh.project / "paged").read_bytes().decode()
        assert paged.startswith("Warning: This is not the newest state")
        assert r"\x1b[2J" in paged
        assert not set(paged) & set("\x1b\x07\x9b\r")
    assert "\n── Turn 9" not in dsh("show").out
    for pager, shown in {"": "Two", "no-such-pager": "Two", "'": "PAGER is no command"}.items():
        monkeypatch.setenv("PAGER", pager)
        assert shown in dsh.terminal("show").out


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_reader_that_stops_early_is_no_error(dsh, options, monkeypatch):
    dsh.session("cc", "Talk", "word\n" * 100_000)
    with subprocess.Popen([*COMMAND, "show", *options], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    dsh.program("less", "exit")
    done = dsh.terminal("show")
    assert (done.code, "Error" in done.out) == (0, False)
