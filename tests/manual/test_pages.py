"""The manual leads nowhere that does not exist: no page, heading, command or option."""

import re
from pathlib import Path

import click
import pytest

from dsh_resume.cli.main import cli
from tests.support.registry import ADAPTERS

ROOT = Path(__file__).resolve().parents[2]
DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("README*.md")), ROOT / "CHANGELOG.md", *DOCS]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def links(page):
    text = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
    targets = (target.partition("#") for target in re.findall(r"\]\(([^)]+)\)", text) if "://" not in target)
    return [((page.parent / file).resolve() if file else page, anchor) for file, _, anchor in targets]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def unknown_words(line):
    """The subcommand and the options in `dsh LINE` that the command line does not have."""
    command, words = cli, line.partition(" -- ")[0].split()
    while isinstance(command, click.Group) and words and words[0].isalpha() and words[0].islower():
        name = words.pop(0)
        if not (command := command.get_command(click.Context(command), name)):
            return [name]
    known = {"--help", *(flag for each in command.params for flag in (*each.opts, *each.secondary_opts))}
    return [word for word in words if re.fullmatch("--[a-z-]+", word) and word not in known]


@each_page
@pytest.mark.not_wine("the copy of the checkout under Wine has no source")
def test_links_lead_somewhere(page):
    assert [file for file, _ in links(page) if not file.exists()] == []
    assert [(file.name, anchor) for file, anchor in links(page) if anchor and anchor not in anchors(file)] == []


@each_page
def test_commands_exist(page):
    lines = re.findall(r"(?m)(?:^(?:\$ )?|`|&& )dsh ([^`#&|\n]*)", page.read_text("utf-8"))
    assert {line: words for line in lines if (words := unknown_words(line))} == {}


def test_a_wrong_command_or_option_is_noticed():
    assert unknown_words("daemon begin") == ["begin"]
    assert unknown_words("restore latest --turn 2 --agent pi") == ["--agent"]


def test_the_readme_lists_every_page():
    assert set(DOCS) - {file for file, _ in links(ROOT / "README.md")} == set()


def test_the_readme_names_every_agent():
    table = (ROOT / "README.md").read_text("utf-8").partition("## Agents")[2].partition("\n## ")[0]
    assert set(ADAPTERS) - set(re.findall(r"`(\w+)`", table)) == set()


@pytest.mark.not_wine("the copy of the checkout under Wine has no source")
def test_the_source_names_only_pages_that_exist():
    sources = [file for folder in ("dsh_resume", "adapters", "benchmarks") for file in (ROOT / folder).rglob("*.py")]
    named = {name for file in sources for name in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text("utf-8"))}
    assert "docs/config.md" in named
    assert [name for name in named if not (ROOT / name).exists()] == []
