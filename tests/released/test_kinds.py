"""Every kind of note, finding and error of 0.1.0 is still in the source, with its level.

Most kinds need a rare event, so this reads the source, whatever its modules and helpers are called. A kind that is an
everyday word could be mistaken for another string: `test_json.py` sees those in real results.
"""

import ast
from collections import defaultdict
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tests.released.common import AGENTS, golden

_LEVELS = {"loss", "problem", "warning", "info"}


class Site(NamedTuple):
    """A place where a string may be a kind. `use` is what is called or assigned. `level` is `None` if not stated."""

    kind: str
    level: str | None
    use: str


def sites():
    entries = metadata.entry_points(group="dsh_resume.adapters")
    packages = {"dsh_resume", *(entries[name].module.partition(".")[0] for name in AGENTS)}
    files = [file for name in packages for file in Path(find_spec(name).origin).parent.rglob("*.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    found = [site for node in nodes for site in _sites_at(node)]
    for helper, prefix, level in [each for node in nodes for each in _prefixers(node)]:
        found += [Site(prefix + site.kind, level, "prefixed") for site in found if site.use == helper]
    return found


def _sites_at(node):
    """Any string may be a kind. Its level is known if it leads a call or a tuple that also names a level."""
    if isinstance(node, ast.Constant):
        yield from (Site(text, None, "") for text in _strings([node]))
    elif isinstance(node, ast.Assign | ast.AnnAssign):
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        yield from (Site(text, None, f"{ast.unparse(target)} =") for text in _strings([node.value]))
    elif isinstance(node, ast.Tuple):
        yield from (Site(text, _level(node.elts), "tuple") for text in _strings(node.elts)[:1])
    elif isinstance(node, ast.Call):
        named = [each.value for each in node.keywords if each.arg == "kind"]
        use = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
        yield from (Site(text, _level_of_call(node), use) for text in _strings([*named, *node.args])[:1])


def _prefixers(node):
    """Yields the name, prefix and level of a function that makes a kind as `f"prefix-{parameter}"`."""
    for call in ast.walk(node) if isinstance(node, ast.FunctionDef) else ():
        for value in _arguments(call) if isinstance(call, ast.Call) else ():
            match value:
                case ast.JoinedStr([ast.Constant(prefix), ast.FormattedValue(ast.Name())]) if prefix.endswith("-"):
                    yield node.name, prefix, _level_of_call(call)


def _level_of_call(call):
    takes_default = getattr(call.func, "id", "") == "Note" and len(call.args) == 2
    return _level(_arguments(call)) or ("info" if takes_default and "level=" not in ast.unparse(call) else None)


def _arguments(call):
    return [*call.args, *(each.value for each in call.keywords)]


def _level(values):
    return next((text for text in _strings(values) if text in _LEVELS), None)


def _strings(values):
    return [each.value for each in values if isinstance(each, ast.Constant) and isinstance(each.value, str)]


def test_no_kind_is_gone_or_has_another_level():
    now = defaultdict(set)
    for site in sites():
        now[site.kind].add(site.level)

    def holds(kind, levels):
        stated = now[kind] - {None}
        return set(levels) <= stated if stated else bool(now[kind])

    assert {kind: (old, now[kind]) for kind, old in golden("kinds").items() if not holds(kind, old)} == {}
