"""The target's model gets what the source's would have got, in its own tools, and one notice."""

import re
from pathlib import Path

import pytest

from tests.conformance.agents import DRIVERS
from tests.conformance.compare import conversation, misfits, unwrapped
from tests.conformance.moves import MOVED
from tests.conformance.request import Call, Request, Result, Text
from tests.conformance.scenarios import ABANDONED, CHORES, CODE_MODE, REFUSAL, SETUPS, SUMMARY, TRIALS

pytestmark = pytest.mark.conformance

PAGE = Path(__file__).parents[2] / "docs/pairs.md"
ARGUMENTS = re.compile(
    "|".join(
        [r"expr \d+ \+ \d+", "sleep 60", *(re.escape(mark) for each in CHORES.values() for mark in each.arguments)]
    )
)
OUTPUTS = re.compile(
    "|".join(
        [r"(?m)(?:^|(?<=\"))\d{3,4}(?=$|\\n)", *(re.escape(each.output) for each in CHORES.values() if each.output)]
    )
)


def driver(setup):
    return DRIVERS[SETUPS[setup][0]]


def gist(item):
    """A message whole, and of a call or a result the marks, which no agent's form changes."""
    match item:
        case Call():
            return "call", set(ARGUMENTS.findall(str(item.arguments)))
        case Result():
            return "result", set(OUTPUTS.findall(item.text))
    return item


def split_at_summary(items, agent):
    """The lines up to the end of the summary, which agents join and frame in their own ways, and the items after."""
    end = next((at + 1 for at, item in enumerate(items) if isinstance(item, Text) and SUMMARY in item.text), 0)
    lines = [line for item in items[:end] for line in item.text.splitlines()]
    return [line for line in lines if line and not line.startswith(agent.fillers)], items[end:]


def assert_same(own, source, moved, target):
    assert (moved.problems, moved.refused, moved.reasoning) == ([], 0, [])
    assert list(misfits(moved)) == []
    assert [text for text in driver(source).injects if moved.mentions(text)] == []
    own_head, expected = split_at_summary(conversation(own, driver(source)), driver(source))
    head, (*items, notice, prompt) = split_at_summary(conversation(moved, driver(target)), driver(target))
    assert notice.text.startswith(MOVED)
    assert [*map(gist, items), prompt] == [*map(gist, expected)]
    assert [line for line in head if not any(line in each for each in own_head)] == []
    assert (SUMMARY in head, "Climb the stairs." in head) == (SUMMARY in own_head, "Climb the stairs." in own_head)
    assert ("is a summary" in notice.text) == bool(head)
    # A script may keep a call's output from its model, and each agent has its own words for a killed call.
    for was, now in zip(own.results, moved.results, strict=True):
        assert source == CODE_MODE or "Outcome unknown" in now.text or now.text.strip() in was.text


@pytest.mark.parametrize(("source", "scenario"), TRIALS)
def test_every_target_gets_what_the_source_would_send(trials, source, scenario):
    own, moved = trials(source, scenario)

    assert own.problems == []
    if scenario == "compacted":
        assert (own.mentions(SUMMARY), own.mentions("Step 0.")) == (True, False)
    else:
        assert [text for text in (ABANDONED, REFUSAL) if own.mentions(text)] == []
        assert [gist(call)[1] for call in own.calls[-2:]] == [{"expr 200 + 19"}, {"sleep 60"}]
    for target, request in moved.items():
        print("Target:", target)  # noqa: T201 - shown on failure
        assert_same(own, source, request, target)
        if scenario == "troubled":
            assert ["Outcome unknown" in result.text for result in request.results[-2:]] == [False, True]


def test_a_call_that_the_model_could_not_make_is_noticed():
    schema = {"properties": {"command": {"type": "string"}}, "required": ["command"]}
    calls = [Call("bash", {"command": "ls"}), Call("Bash", {}), Call("bash", {"command": "ls", "login": False})]
    calls += [Call("apply_patch", "--- a"), Call("exec", 'text(await tools.ls({"path": "."}));')]

    found = misfits(Request(calls, {"bash": schema, "apply_patch": None, "exec": None}, {}, []))

    assert [problem.split()[0] for problem in found] == ["Bash", "bash:", "apply_patch", "tools.ls"]


def table_row(trials, source, target):
    def verdict(scenario):
        if (source, scenario) not in TRIALS:
            return "not run"
        own, moved = trials(source, scenario)
        assert_same(own, source, moved[target], target)
        return "same"

    def tool(chore):
        for call, result in zip(request.calls, request.results, strict=True):
            if gist(call)[1] == set(chore.arguments) and chore.output in result.text:
                return f"`{unwrapped(call).name}`"
        return ""

    request = trials(source, "troubled").moved[target]
    troubled = verdict("troubled")
    rewound = troubled if driver(source).rewinds else ""
    thinking = "sent" if request.reasoning else "left out"
    return [source, target, *map(tool, CHORES.values()), thinking, troubled, rewound, verdict("compacted")]


def test_the_table_of_pairs_is_up_to_date(trials, pytestconfig):
    for trial in reversed(list(TRIALS)):  # Another worker may be making them from the front.
        trials(*trial)
    heads = ["From", "To", *map(str.capitalize, CHORES), "Thinking", "Rate limit, kill", "Rewind", "Compaction"]
    rows = [table_row(trials, source, target) for source in SETUPS for target in trials(source, "troubled").moved]
    table = "".join(f"| {' | '.join(row)} |\n" for row in [heads, ["---"] * len(heads), *rows])
    page = PAGE.read_text(encoding="utf-8")
    renewed = re.sub(r"(?m)(^\|.*\n)+", lambda _: table, page, count=1)

    if pytestconfig.getoption("--renew-docs"):
        PAGE.write_text(renewed, encoding="utf-8")

    assert table in PAGE.read_text(encoding="utf-8"), "docs/pairs.md is out of date: run this test with --renew-docs"
