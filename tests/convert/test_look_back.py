"""A shortened context gives the commands that print what it lacks."""

import re
import shlex
import shutil

import pytest

from tests.support.work import CcSession, branch, words


def log(fact):
    return "\n".join([*["The tide is in."] * 900, fact, *["The tide is out."] * 900])


def sent(dsh, restored):
    return words(branch(dsh, restored).context())


def run(dsh, command):
    done = dsh(*shlex.split(command)[1:])
    assert done.code == 0, done
    return done.out


def cuts(text):
    return re.findall(r"\[… [\d,]+ characters clipped; `(dsh show [^`]+)` prints it all …\]", text)


def listed(text):
    """Each request in the summary, with the command that its heading and its number give."""
    for command, lines in re.findall(r"\(`(dsh show [^`]+) N` prints turn N.*\n((?:\d+\. .*\n)+)", text):
        yield from ((request, f"{command} {number}") for number, request in re.findall(r"(\d+)\. (.*)", lines))


def chatter(session, name, turns):
    for number in range(turns):
        session.turn(f"Request {name}{number}.", answer=f"Answer {name}{number}. " + "And so on. " * 200)


@pytest.mark.parametrize(
    "ids",
    [
        "toolu_{}",
        "call_0",
        pytest.param("it's {} $HOME", marks=pytest.mark.posix("the printed command needs PowerShell")),
        "",
    ],
)
@pytest.mark.parametrize("target", ["cc", "codex"])
def test_each_clipped_result_names_its_own_call(dsh, target, ids):
    session = CcSession(dsh)
    session.user("Read the logs")
    for pair in ((0, 1), (2, 3)):
        session.assistant(*({"type": "tool_use", "id": ids.format(n), "name": "Bash", "input": {}} for n in pair))
        session.user([{"type": "tool_result", "tool_use_id": ids.format(n), "content": log(f"FACT {n}")} for n in pair])
    session.turn("Thanks")
    text = sent(dsh, dsh.json("switch", target, "--from", "cc", "--max-tokens", 20_000))
    assert "FACT" not in text
    assert [re.findall(r"FACT \d", run(dsh, command)) for command in cuts(text)] == [[f"FACT {n}"] for n in range(4)]
    assert "If `dsh` is missing or another program, use `" in text


@pytest.mark.parametrize("layers", ["all", "base"])
def test_a_clipped_prompt_and_argument_can_be_read_again(dsh, layers):
    session = CcSession(dsh)
    session.turn("Hello")
    session.user(log("FACT 0"))
    session.call("Write", {"file_path": "/tmp/big", "content": log("FACT 1")})
    session.turn("Thanks")
    text = sent(dsh, dsh.json("switch", "pi", "--max-tokens", 40_000, "--layers", layers))
    shown = [run(dsh, command) for command in cuts(text.replace(r"\u2026", "…"))]
    assert "FACT 0" in shown[0]
    assert "FACT 1" in shown[1] or "FACT 1" in run(dsh, re.findall("All of it: (.*)", shown[1])[0])


def test_the_summary_has_the_numbers_of_show_after_a_compaction_and_a_round_trip(dsh):
    session = CcSession(dsh)
    chatter(session, "a", 3)
    session.compact("Three things were done.")
    chatter(session, "b", 3)
    codex = dsh.json("switch", "codex")
    assert re.search(r"Turns 1 to 3 are summarized above; `dsh show \w+ --turn N`", sent(dsh, codex))
    again = CcSession(dsh, dsh.json("switch", "cc", "--session", codex["session_id"]))
    chatter(again, "c", 20)
    requests = list(listed(sent(dsh, dsh.json("switch", "codex", "--session", again.id, "--max-tokens", 20_000))))
    assert [request for request, _ in requests[:4]] == ["Request b0.", "Request b1.", "Request b2.", "Request c0."]
    assert len({command.split()[2] for _, command in requests}) == 2
    for request, command in requests[:5]:
        assert re.findall(r"Answer \w+\.", run(dsh, command)) == [request.replace("Request", "Answer")]


def test_the_turns_of_a_dead_branch_are_read_from_that_branch(dsh):
    session = CcSession(dsh)
    session.turn("Start")
    fork = session._last
    chatter(session, "dead", 20)
    session._last = fork
    chatter(session, "live", 3)
    text = sent(dsh, dsh.json("switch", "pi", "--branch", 1, "--max-tokens", 20_000))
    assert "Answer dead1." in run(dsh, dict(listed(text))["Request dead1."])
    assert "no dead branch 2" in dsh("show", session.id, "--branch", 2).refusal()


def test_the_commands_hold_on_another_machine_after_a_sync(dsh, monkeypatch):
    session = CcSession(dsh)
    chatter(session, "a", 20)
    session.turn("Read", log("FACT"))
    session.turn("Thanks")
    text = sent(dsh, dsh.json("switch", "pi", "--max-tokens", 20_000))
    drive = dsh.home.with_name("drive")
    drive.mkdir()
    dsh.json("remote", "add", "drive", drive)
    dsh.json("sync")
    for folder in (".claude", ".pi"):
        shutil.rmtree(dsh.home / folder)
    monkeypatch.setenv("DSH_RESUME_HOME", str(dsh.home / "elsewhere"))
    dsh.json("remote", "add", "drive", drive)
    dsh.json("sync")
    assert "FACT" in run(dsh, cuts(text)[0])
    assert "Answer a1." in run(dsh, dict(listed(text))["Request a1."])


def test_the_commands_reach_us_where_dsh_is_another_program(dsh):
    dsh.program("dsh", "echo harness")
    dsh.program("dsh-resume", "")
    session = CcSession(dsh)
    session.turn("Read", log("FACT"))
    session.turn("Thanks")
    text = sent(dsh, dsh.json("switch", "pi", "--max-tokens", 20_000))
    assert ("`dsh-resume show " in text, "`dsh " in text) == (True, False)


def test_a_whole_context_says_nothing_of_looking_back(dsh):
    CcSession(dsh).turn("Hello")
    assert "`dsh" not in sent(dsh, dsh.json("switch", "pi"))
