"""A PowerShell command stays one in an agent whose shell is another."""

import json
import shlex

import pytest

from dsh_cc.tools import TOOLS as CC
from dsh_codex.tools import action_of
from dsh_deepseek.tools import TOOLS as DEEPSEEK
from dsh_pi.tools import TOOLS as PI
from dsh_resume.ir import Run

COMMAND = "Get-ChildItem 'my dir' | % { $_.Name }"


@pytest.mark.parametrize(
    ("read", "name", "arguments"),
    [
        (CC.action_of, "PowerShell", {"command": COMMAND}),
        (PI.action_of, "powershell", {"command": COMMAND}),
        (DEEPSEEK.action_of, "pwsh", {"command": COMMAND}),
        (
            action_of,
            "shell",
            {"command": [r"C:\Program Files\PowerShell\7\pwsh.EXE", "-NoProfile", "-Command", COMMAND]},
        ),
        (action_of, "exec_command", {"cmd": COMMAND, "shell": "powershell.exe"}),
    ],
)
def test_each_agents_call_is_a_command_with_its_shell(read, name, arguments):
    assert read(name, arguments) == Run(COMMAND, shell="powershell")


def test_it_arrives_as_a_command_that_names_its_shell(dsh):
    call = {"type": "tool_use", "id": "t", "name": "PowerShell", "input": {"command": COMMAND}}
    record = {"type": "assistant", "uuid": "w", "parentUuid": "m1", "message": {"role": "assistant", "content": [call]}}
    dsh.session("cc").append(json.dumps(record).encode() + b"\n")
    with open(dsh.json("switch", "pi")["path"], "rb") as file:  # noqa: PTH123
        parts = [part for line in file for part in json.loads(line).get("message", {}).get("content", ())]
    (written,) = (part for part in parts if part["type"] == "toolCall")
    assert (written["name"], shlex.split(written["arguments"]["command"])) == (
        "bash",
        ["powershell", "-Command", COMMAND],
    )
