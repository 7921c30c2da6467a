"""Every command does its work through a public function."""

import ast
import inspect
import pkgutil
import typing
from pathlib import Path

import click
import pytest

import dsh_resume
from dsh_resume.cli.main import cli

FUNCTIONS = {name for name in dsh_resume.__all__ if inspect.isfunction(getattr(dsh_resume, name))}
NEED_A_TERMINAL_OR_AGENT = {"browse", "completion", "hook", "daemon run"}


def commands(group=cli, prefix=""):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        elif prefix + name not in NEED_A_TERMINAL_OR_AGENT:
            yield pytest.param(command, id=prefix + name)


@pytest.mark.parametrize("command", list(commands()))
def test_a_command_calls_a_public_function(command):
    function = ast.parse(inspect.getsource(inspect.unwrap(command.callback)))
    imported = {node.name for node in ast.walk(function) if isinstance(node, ast.alias)}
    used = {node.attr for node in ast.walk(function) if isinstance(node, ast.Attribute)}
    assert (imported | used) & FUNCTIONS


@pytest.mark.parametrize("name", sorted(FUNCTIONS))
def test_a_public_function_is_typed_and_takes_a_runtime(name):
    function = getattr(dsh_resume, name)
    assert typing.get_type_hints(function).keys() == {*inspect.signature(function).parameters, "return"}
    assert inspect.signature(function).parameters["runtime"].default is None


def test_no_package_hides_a_public_name():
    modules = {module.name for module in pkgutil.iter_modules([str(Path(dsh_resume.__file__).parent)])}
    assert modules & set(dsh_resume.__all__) == set()
