"""Checks the names that docs/adapters.md promises to adapter authors."""

import ast
import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ROWS = re.findall(
    r"^\| `(dsh_resume\.[\w.]+)` \| (.*) \|$", (ROOT / "docs/adapters.md").read_text("utf-8"), re.MULTILINE
)
PUBLIC = {module: re.findall(r"`(\w+)`", names) for module, names in ROWS}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            yield from ((node.module or "", alias.name) for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_manual_lists_what_a_module_exports(name):
    module = import_module(name)
    assert PUBLIC[name] == module.__all__
    assert [listed for listed in PUBLIC[name] if not hasattr(module, listed)] == []


@pytest.mark.parametrize("sources", ["adapters/*/*.py", "examples/dsh-*/dsh_*/*.py"])
def test_our_own_adapters_import_only_public_names(sources):
    used = {pair for path in ROOT.glob(sources) for pair in imports_of(path) if pair[0].startswith("dsh_resume")}
    if not (ROOT / sources.partition("/")[0]).exists():
        pytest.skip("the adapters are installed from the wheel")
    assert used
    assert {(module, name) for module, name in used if name not in PUBLIC.get(module, ())} == set()
