"""A Python program, or an adapter, that was written against 0.1.0 keeps working."""

import inspect
import os
import subprocess
import sys
from importlib import import_module, metadata
from pathlib import Path
from types import UnionType
from typing import Literal, Union, get_args, get_origin

import msgspec
import pytest

import dsh_resume
from dsh_resume.ir import Tally, branch_of
from dsh_resume.sdk import Setup, read_session
from dsh_resume.sdk.json_text import JsonText
from dsh_resume.sdk.skills import JsonStartHook
from tests.released.common import AGENTS, FIXTURES, golden
from tests.support.made_up import made_up

_SDK = ("edits", "health", "hooks", "json_hooks", "json_text", "skills")
MODULES = ("dsh_resume", "dsh_resume.ir", "dsh_resume.sdk", *(f"dsh_resume.sdk.{name}" for name in _SDK))


def describe(module):
    """Returns facts about each public name and member. `NAME()` has the parameters, `NAME!` the abstract methods."""
    found = {}
    for name in import_module(module).__all__:
        value = getattr(import_module(module), name)
        found |= _class(name, value) if inspect.isclass(value) else _value(name, value)
    return found


def _class(name, kind):
    bases = [each for each in kind.__mro__ if each.__module__.startswith("dsh_resume")]
    facts = [f"is a {each.__name__}" for each in kind.__mro__[1:] if _is_promised(each)]
    found = {name: facts, f"{name}()": _parameters(kind), f"{name}!": sorted(getattr(kind, "__abstractmethods__", ()))}
    if issubclass(kind, msgspec.Struct):
        config = kind.__struct_config__
        facts += ["frozen" if config.frozen else "mutable", *[f"{config.tag_field}={config.tag}"] * bool(config.tag)]
    fields = getattr(kind, "__struct_fields__", None) or getattr(kind, "_fields", ())
    facts += [f".{field}" for field in fields]
    for member in sorted({each for base in bases for each in (*vars(base), *inspect.get_annotations(base))}):
        if not member.startswith("_") and member not in fields:
            facts.append(f".{member}")
            if hasattr(kind, member):
                found |= _value(f"{name}.{member}", getattr(kind, member))
    return found


def _is_promised(kind):
    if kind in (tuple, Exception, msgspec.Struct):
        return True
    return any(kind.__name__ in import_module(module).__all__ for module in MODULES)


def _value(name, value):
    if isinstance(value, Tally):
        return {name: [value.kind, value.level]}
    if get_origin(value) in (Literal, Union, UnionType):
        return {name: [getattr(each, "__name__", each) for each in get_args(value)]}
    if inspect.isroutine(value) and callable(value):
        return {f"{name}()": _parameters(value)}
    return {name: ["attribute" if inspect.isdatadescriptor(value) or inspect.isroutine(value) else _shown(value)]}


def _parameters(function):
    """Returns them as in a `def`, without annotations: `["ref", "*", "whole=False"]`."""
    words, factories = [], {}
    if hasattr(function, "__struct_fields__"):
        factories = {each.name: each.default_factory for each in msgspec.structs.fields(function)}
    for name, each in inspect.signature(function).parameters.items():
        if each.kind == each.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        default = factories[name]() if callable(factories.get(name)) else each.default
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        words.append(stars + name if default is each.empty else f"{name}={_shown(default)}")
    return words


def _shown(value):
    if isinstance(value, msgspec.Struct):
        return f"{type(value).__name__}({msgspec.to_builtins(value)})"
    return "<function>" if inspect.isroutine(value) else repr(value)


def _call_breaks(old, new):
    """Yields each reason why a call that fitted the parameters `old` may not fit `new`, or may mean something else."""
    before, after = ({word.partition("=")[0]: word for word in words} for words in (old, new))
    for name, word in before.items():
        if name != "*" and (name not in after or ("=" in word and after[name] != word)):
            yield f"{word} is gone or has another default"
    yield from (f"{word} is new and required" for word in new if word.isidentifier() and word not in before)
    positional = list(before)[: old.index("*") if "*" in old else None]
    if list(after)[: len(positional)] != positional:
        yield f"the positional order was {positional}"


def _breaks(key, old, new):
    if new is None:
        return ["it is gone"]
    if key.endswith("()"):
        return list(_call_breaks(old, new))
    if key.endswith("!"):
        return [f"{name} is newly abstract" for name in new if name not in old]
    return [f"lost: {fact}" for fact in old if fact not in new]


@pytest.mark.parametrize("module", MODULES)
def test_no_name_member_or_parameter_is_gone(module):
    now = describe(module)
    found = {key: _breaks(key, old, now.get(key)) for key, old in golden(module).items()}
    assert {key: reasons for key, reasons in found.items() if reasons} == {}


@pytest.mark.parametrize(
    ("new", "breaks"),
    [
        ("a b=1 * c=2", False),
        ("a=0 b=1 d=0 * e=0 c=2", False),
        ("a b=1 c=2", False),
        ("a d=0 b=1 * c=2", True),
        ("a * b=1 c=2", True),
        ("a b=2 * c=2", True),
        ("a b * c=2", True),
        ("a b=1", True),
        ("a b=1 * c=2 d", True),
    ],
)
def test_only_an_optional_addition_leaves_a_signature_whole(new, breaks):
    assert any(_call_breaks(["a", "b=1", "*", "c=2"], new.split())) == breaks


def test_each_function_returns_its_class(dsh):
    dsh.session("cc")
    results = [
        (dsh_resume.adapters()[0], dsh_resume.AdapterInfo),
        (dsh_resume.sessions()[0], dsh_resume.SessionInfo),
        (dsh_resume.capture(), dsh_resume.Captured),
        (dsh_resume.snapshots()[0], dsh_resume.SnapshotInfo),
        (inspected := dsh_resume.inspect("latest"), dsh_resume.Inspection),
        (restored := dsh_resume.restore("latest", adapter="pi"), dsh_resume.Restored),
        (restored.notes[0], dsh_resume.Note),
        (dsh_resume.switch("codex", source="cc"), dsh_resume.Restored),
        (dsh_resume.export("latest", "work.dsh"), dsh_resume.Exported),
        (dsh_resume.import_file("work.dsh")[0], dsh_resume.Imported),
    ]
    assert [kind for result, kind in results if not isinstance(result, kind)] == []
    assert (inspected.outline.turns[0].prompt, inspected.files[0].name[-6:]) == ("Fix the parser", ".jsonl")


def test_each_error_is_raised_with_its_attributes(dsh):
    for key in ("aa1", "aa2"):
        dsh.session("cc", made_up()["npm"].text, "Noted.", session_id=key)
    with pytest.raises(dsh_resume.NotFound) as missing:
        dsh_resume.inspect("nothing")
    assert all((missing.value.message, missing.value.hint))
    with pytest.raises(dsh_resume.Ambiguous) as doubt:
        dsh_resume.capture(session="aa")
    assert sorted(key for key, _description in doubt.value.candidates) == ["aa1", "aa2"]
    with pytest.raises(dsh_resume.SecretsFound):
        dsh_resume.export(dsh_resume.capture(session="aa1").id, "work.dsh")


def test_objects_have_the_members_that_no_class_declares(dsh):
    setup, path = Setup(dsh.home), dsh.session("cc", "One", "Two").path
    adapter = metadata.entry_points(group="dsh_resume.adapters")["cc"].load()(setup)
    assert (adapter.setup, adapter.hooks().file) == (setup, dsh.home / ".claude/settings.json")
    session = read_session(adapter, adapter.collect(adapter.recognise(path, None)))
    log = session.log
    assert ([node.text for node in log], len(log), log[-1].text, log.outline[0].role) == (
        ["One", "Two"],
        2,
        "Two",
        "user",
    )
    assert list(branch_of(session).context()) == list(log)
    hook = JsonStartHook(path, "Trust it.")
    assert (hook.file, hook.advice, JsonText("{}", path).text) == (path, "Trust it.", "{}")


def test_the_distribution_has_its_scripts_extras_and_types():
    distribution = metadata.distribution("dsh-resume")
    scripts = distribution.entry_points.select(group="console_scripts")
    assert [callable(scripts[name].load()) for name in ("dsh", "dsh-resume")] == [True, True]
    assert {"contract", "all"} <= set(distribution.metadata.get_all("Provides-Extra"))
    assert set(AGENTS) <= distribution.entry_points.select(group="dsh_resume.adapters").names
    assert Path(dsh_resume.__file__).with_name("py.typed").is_file()


def test_each_adapter_has_its_name_and_capabilities(dsh):
    now = {each["name"]: set(each["capabilities"]) for each in dsh.json("adapters")}
    assert {name: set(had) - now[name] for name, had in golden("capabilities").items()} == {
        name: set() for name in AGENTS
    }
    dsh.session("cc")
    assert dsh.json("capture", "--adapter", "claude")["adapter"] == "cc"


@pytest.fixture
def plugin(dsh, monkeypatch):
    """Installs the example adapter of 0.1.0 for new processes. This one may have imported today's."""
    site = dsh.home / "site"
    info = site / "dsh_plaintext-1.0.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: dsh-plaintext\nVersion: 1.0.0\n")
    (info / "entry_points.txt").write_text("[dsh_resume.adapters]\nplaintext = dsh_plaintext:Plaintext\n")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(site), str(FIXTURES / "plugin")]))


def test_the_example_adapter_is_written_to_and_read_from(dsh, plugin):
    dsh.session("cc", "Why is it red?", "It is green now.")
    for target, source in (("plaintext", "cc"), ("pi", "plaintext")):
        done = dsh.process("switch", target, "--from", source, "--json")
        assert done.code == 0, done
        assert "It is green now." in Path(msgspec.json.decode(done.out)["path"]).read_text()


def test_the_example_adapter_passes_the_contract_suite(dsh, plugin):
    command = [sys.executable, "-m", "pytest", "-c", os.devnull, "--rootdir", dsh.project, "-p", "no:cacheprovider"]
    command += ["-v", "--basetemp", dsh.home / "contract", "--pyargs", "dsh_resume.contract", "-k", "plaintext"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout
    assert "[plaintext] PASSED" in done.stdout


def test_the_debug_variable_shows_the_traceback_of_an_adapter(dsh, monkeypatch):
    def fail(*_):
        raise ZeroDivisionError

    monkeypatch.setattr(metadata.entry_points(group="dsh_resume.adapters")["cc"].load(), "locate", fail)
    assert dsh.json("capture", "--adapter", "cc", code=1)["error"]["kind"] == "adapter-failed"
    monkeypatch.setenv("DSH_RESUME_DEBUG", "1")
    with pytest.raises(ZeroDivisionError):
        dsh("capture", "--adapter", "cc")
