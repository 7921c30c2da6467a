"""Checks that our own adapters make do with the names that docs/sdk.md promises to adapter authors."""

import ast
import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODULES = re.findall(r"(?m)^## (.*)", (ROOT / "docs/sdk.md").read_text("utf-8"))


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            yield from ((node.module or "", alias.name) for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)


@pytest.mark.parametrize("sources", ["adapters/*/*.py", "examples/dsh-*/dsh_*/*.py"])
def test_our_own_adapters_import_only_public_names(sources):
    used = {pair for path in ROOT.glob(sources) for pair in imports_of(path) if pair[0].startswith("dsh_resume")}
    if not (ROOT / sources.partition("/")[0]).exists():
        pytest.skip("the adapters are installed from the wheel")
    assert used
    public = {module: import_module(module).__all__ for module in MODULES}
    assert {(module, name) for module, name in used if name not in public.get(module, ())} == set()
