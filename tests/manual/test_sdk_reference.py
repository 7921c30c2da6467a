"""docs/sdk.md is generated from each `__all__` in `ir` and `sdk`. `--renew-docs` writes it.

The page is a promise to adapter authors, so a change of the public names fails here until it is renewed on purpose.
"""

import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path

from dsh_resume import ir, sdk

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/sdk.md"
OPENING = """# SDK reference

<!-- Generated: pytest tests/manual/test_sdk_reference.py --renew-docs -->

These are the public names for [writing an adapter](adapters.md). They stay working in later releases, when they are
imported from these modules. Every other module and name is internal: import `Adapter` from `dsh_resume.sdk`, and not
from `dsh_resume.sdk.adapter`. Each description is the first line of a docstring, which has the rest."""


def public_modules():
    inner = (import_module(each.name) for each in pkgutil.iter_modules(sdk.__path__, f"{sdk.__name__}."))
    return [ir, sdk, *(module for module in inner if hasattr(module, "__all__"))]


def summary(value):
    """The first line of a class's or a function's docstring. A constant has only that of its type."""
    is_described = (inspect.isclass(value) or inspect.isfunction(value)) and value.__doc__
    return value.__doc__.partition("\n")[0].replace("|", r"\|") if is_described else ""


def section(module):
    summaries = {name: summary(getattr(module, name)) for name in module.__all__}
    yield f"## {module.__name__}"
    yield module.__doc__.partition("\n")[0]
    rows = [f"| `{name}` | {text} |" for name, text in summaries.items() if text]
    yield "\n".join(["| Name | |", "|---|---|", *rows])
    if others := [f"`{name}`" for name, text in summaries.items() if not text]:
        yield f"It also has {', '.join(others)}."


def reference():
    return "\n\n".join([OPENING, *(part for module in public_modules() for part in section(module))]) + "\n"


def test_the_reference_is_up_to_date(pytestconfig):
    if pytestconfig.getoption("--renew-docs"):
        PAGE.write_text(reference(), encoding="utf-8")
    assert PAGE.read_text(encoding="utf-8") == reference(), "run this test with --renew-docs"


def test_the_walkthrough_quotes_the_example():
    example = ROOT / "examples/dsh-quill"
    files = [example / "pyproject.toml", *example.glob("dsh_quill/*.py"), *example.glob("dsh_quill/*.traces")]
    lines = {line.strip() for file in files for line in file.read_text("utf-8").splitlines()}
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", (ROOT / "docs/adapters.md").read_text("utf-8"))
    quoted = {line.strip() for language, block in blocks if language != "sh" for line in block.splitlines()}
    assert quoted
    assert quoted - lines == set()
