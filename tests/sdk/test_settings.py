import json
import re
import tomllib
from pathlib import Path

import pytest

from dsh_resume.sdk import DshError
from dsh_resume.sdk.hooks import HOOK_ARGUMENTS
from dsh_resume.sdk.json_hooks import JsonHooks
from dsh_resume.sdk.json_text import JsonText, plain_json
from dsh_resume.sdk.settings import load_settings
from dsh_resume.sdk.toml_hooks import TomlHooks

COMMAND = ["/my python", *HOOK_ARGUMENTS, "acme"]
FIELDS = {"triggers": {"Stop": "turn-end", "Exit": "exit"}, "comments": True, "options": {"timeout": 5}}
JSONC, TOML = (type("Hooks", (base,), FIELDS)(Path("settings")) for base in (JsonHooks, TomlHooks))
COMMENTED = [
    '{\n  // first\n  "url": "http://x/*y*/", // remark\n  "b": 1 // last\n}\n',
    '{\r\n\t"a": [1, 2,], // remark\r\n}\r\n',
    '/* top */ {"a": 1 /* inline */}',
    '{\n  "hooks": {\n    // mine\n    "Stop": [\n      {"hooks": []}, // remark\n    ],\n  },\n}\n',
]


@pytest.mark.parametrize("text", COMMENTED)
def test_hooks_come_and_go_without_a_trace_among_comments(text):
    installed = JSONC.edit(text, COMMAND)
    assert set(json.loads(plain_json(installed))["hooks"]) == {"Stop", "Exit"}
    assert all(line in installed for line in text.splitlines() if "remark" in line)
    assert JSONC.edit(installed, COMMAND) == installed
    assert JSONC.edit(installed, None) == text


def test_no_removal_takes_a_comment_or_breaks_the_rest():
    text = '{ // 1\n "a": { /* 2 */ "x": 1 // 3\n }, // 4\n /* 5 */ "b": 2 /* 6 */ , // 7\n "c": [ // 8\n ]}'
    for key in "abc":
        edited = JsonText(text, Path("f"), comments=True)
        edited.remove([key])
        assert edited.get() == {name: value for name, value in json.loads(plain_json(text)).items() if name != key}
        assert re.findall(r"/[/*] (\d)", edited.text) == list("12345678")


def test_comments_are_refused_where_the_agent_takes_none():
    with pytest.raises(DshError, match="not valid JSON"):
        JsonText(COMMENTED[0], Path("f"))


@pytest.mark.parametrize(
    "text", ["", 'key = "k" # c\r\n', '# a\n[[hooks]]\nevent = "Stop"\ncommand = "mine"\n\n# b\n[model]\nx = 1\n']
)
def test_toml_hooks_come_and_go_without_a_trace(text):
    installed = TOML.edit(text, COMMAND)
    assert [(hook["event"], hook["timeout"]) for hook in tomllib.loads(installed)["hooks"][-2:]] == [
        ("Stop", 5),
        ("Exit", 5),
    ]
    assert TOML.edit(installed, COMMAND) == installed
    later = "# later\n[more]\ny = 2\n"
    assert TOML.edit(TOML.edit(installed + later, ["/other", *COMMAND[1:]]), None) == text + later


@pytest.mark.parametrize("text", ["hooks = [{event = 'Stop'}]\n", "hooks = 1\n", "a = \n"])
def test_toml_that_cannot_take_hooks_is_refused(text):
    with pytest.raises(DshError, match="Cannot use settings"):
        TOML.edit(text, COMMAND)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [("s.json", '\ufeff{"a": 1, /* b */}', {"a": 1}), ("s.toml", "\ufeffa = 1", {"a": 1}), ("s.toml", "a =", None)],
)
def test_settings_are_read_as_editors_save_them(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text, "utf-8")
    assert load_settings(tmp_path / name, dict[str, int]) == expected
