"""Each command's `--json` has the fields, types, fixed words and exit codes of 0.1.0."""

from collections import defaultdict

import pytest

from tests.released.common import golden, scratch
from tests.released.scenario import play

_TYPES = {dict: "object", list: "array", str: "string", int: "number", float: "number", bool: "boolean"}
_FIXED_WORDS = ("state", "grade", "link", "status", "trigger", "format", "files_from", "source", "role", "type")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    with scratch(tmp_path_factory.mktemp("scenario")) as dsh:
        return play(dsh)


def shapes(results):
    """Returns the types at each path, as in `{"list: [].name": ["null", "string"]}`, and any fixed `=word` there."""
    return {key: facts for name, values in sorted(results.items()) for key, facts in _shapes(f"{name}: ", values)}


def _shapes(path, values, fixed=False):
    words = {f"={each}" for each in values if fixed and isinstance(each, str)}
    yield path, sorted({"absent" if each is ... else _TYPES.get(type(each), "null") for each in values}) + sorted(words)
    objects = [each for each in values if isinstance(each, dict) and not path.endswith(".arguments")]  # The agent's.
    for key in sorted({key for each in objects for key in each}):
        yield from _shapes(f"{path}.{key}", [each.get(key, ...) for each in objects], key in _FIXED_WORDS)
    if items := [item for each in values if isinstance(each, list) for item in each]:
        yield from _shapes(f"{path}[]", items)


def levels(results):
    """Returns the levels of each kind that occurs; `none` for errors and the like, which have no level."""
    found, left = defaultdict(set), list(results.values())
    while left:
        value = left.pop()
        if isinstance(value, dict) and "kind" in value:
            found[value["kind"]].add(value.get("level", "none"))
        left += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return {kind: sorted(found[kind]) for kind in sorted(found)}


def _fits(old, new):
    """A field may gain words. It may have a value where it had none, but must not lose one, or change its type."""
    old, new = set(old), set(new)
    types = {each for each in new if not each.startswith("=")}
    return bool(new) and old - {"null", "absent"} <= new and (types <= old or (old == {"null"} and "absent" not in new))


def test_no_field_is_gone_or_of_another_type(results):
    now = shapes(results)
    assert {key: (old, now.get(key)) for key, old in golden("json").items() if not _fits(old, now.get(key, ()))} == {}


def test_the_same_events_give_the_same_kinds_and_levels(results):
    now = levels(results)
    lost = {kind: (old, now.get(kind)) for kind, old in golden("levels").items() if set(old) - set(now.get(kind, ()))}
    assert lost == {}


def test_the_scenario_ran_every_command_that_has_a_result():
    with_json = {key.removeprefix("dsh ").removesuffix(" --json") for key in golden("commands") if "--json" in key}
    run = {key.partition(":")[0] for key in golden("json")}
    assert with_json - run == {"browse", "daemon run", "completion bash", "completion zsh", "completion fish"}


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("list", 0),
        ("restore nothing", 1),
        ("browse", 1),
        ("no-such-command", 2),
        ("list --no-such-flag", 2),
        ("restore", 2),
        ("restore latest --launch --json", 2),
    ],
)
def test_exit_codes(dsh, line, code):
    assert dsh(*line.split()).code == code
