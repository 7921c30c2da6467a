"""docs/commands.md is generated from the commands. `--renew-docs` writes it."""

import inspect
import re
from pathlib import Path

import click

from dsh_resume.cli.main import _EVERYDAY, _SECTIONS, cli

PAGE = Path(__file__).resolve().parents[2] / "docs" / "commands.md"
OPENING = """# Commands

<!-- Generated: pytest tests/manual/test_reference.py --renew-docs -->

`dsh COMMAND --help` shows the same. AGENT is a name that `dsh adapters` lists, and ID, SESSION and REF are
[ids or names](guides/find.md#refer-to-a-conversation-by-its-id).
Every command takes [`--json`](api.md#from-a-script), unless it says otherwise."""


def escaped(text):
    """Outside code spans, these would be markup."""
    parts = re.split("(`[^`]*`)", text)
    return "".join(part if part.startswith("`") else re.sub(r"([*<_])", r"\\\1", part) for part in parts)


def prose(command):
    paragraphs = inspect.cleandoc(command.help).split("\n\n")
    return [f"```\n{text[2:]}\n```" if text.startswith("\b") else escaped(text) for text in paragraphs]


def option_table(command, context):
    records = [each.get_help_record(context) for each in command.params if isinstance(each, click.Option)]
    cells = [(f"`{flag}`", escaped(" ".join(text.split()))) for flag, text in filter(None, records) if flag != "--json"]
    rows = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in cells]
    return ["\n".join(["| Option | |", "|---|---|", *rows])] if rows else []


def paragraphs_of(command, name, parent):
    context = click.Context(command, info_name=name, parent=parent)
    if isinstance(command, click.Group):
        yield from (f"### {context.command_path}", *prose(command))
        for each in command.list_commands(context):
            yield from paragraphs_of(command.get_command(context, each), each, context)
        return
    arguments = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
    yield " ".join(["###" if parent.parent is None else "####", context.command_path, *arguments])
    yield from prose(command)
    if not any("--json" in each.opts for each in command.params):
        yield "It has no `--json`."
    yield from option_table(command, context)
    if examples := [line.strip() for line in (command.epilog or "").splitlines() if line.startswith("  ")]:
        yield "\n".join(["```sh", *examples, "```"])


def reference():
    root = click.Context(cli, info_name="dsh", **cli.context_settings)
    paragraphs = [OPENING]
    for title, names in {"Every day": _EVERYDAY, **_SECTIONS}.items():
        paragraphs.append(f"## {title}")
        for name in names:
            paragraphs += paragraphs_of(cli.get_command(root, name), name, root)
    return "\n\n".join(paragraphs) + "\n"


def test_the_reference_is_up_to_date(pytestconfig):
    if pytestconfig.getoption("--renew-docs"):
        PAGE.write_text(reference(), encoding="utf-8")
    assert PAGE.read_text(encoding="utf-8") == reference(), "run this test with --renew-docs"
