"""Installs and reads Claude Code's hooks, which are in its `settings.json`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from msgspec import Struct, json

from dsh_resume.sdk.hooks import OWN_FILE, HookEvent, Trigger
from dsh_resume.sdk.json_hooks import JsonHooks
from dsh_resume.sdk.json_text import JsonText

# Claude Code ignores the output of a command that hooks `StopFailure`. Only a plugin's module can show a line then.
_LIMIT_MODULE = """
const command = COMMAND;

export const register = (on) => {
  on("classic.StopFailure", async ($, event, next) => {
    const result = await next(event);
    try {
      const error = `${event.error} ${event.last_assistant_message}`;
      const stdin = JSON.stringify({ session_id: event.session_id, error });
      const { stdout } = event.agent_id ? {} : await $.process.run(command, { stdin, timeoutMs: 10000 });
      if (stdout) $.ui.log(stdout);
    } catch {
      // The user has one error to deal with already.
    }
    return result;
  });
};
"""


class _Call(Struct):
    tool_use_id: str = ""


class _Input(Struct):
    hook_event_name: str
    transcript_path: str | None = None
    agent_id: str | None = None
    tool_calls: tuple[_Call, ...] = ()
    last_assistant_message: str | None = None


class ClaudeHooks(JsonHooks):
    """Maps Claude Code's hook events to triggers."""

    triggers: ClassVar[Mapping[str, Trigger]] = {
        "PostToolBatch": "mid-turn",  # At `PostToolUse` the result is not on disk yet.
        "SubagentStop": "mid-turn",
        "Stop": "turn-end",
        "StopFailure": "turn-end",
        "PreCompact": "compaction",
        "SessionEnd": "exit",
    }
    options: ClassVar[Mapping[str, object]] = {"timeout": 10}  # Without one, a hook at exit gets very little time.

    def event(self, payload: bytes) -> HookEvent | None:
        hook_input = json.decode(payload, type=_Input)
        trigger = self.triggers.get(hook_input.hook_event_name)
        if not (trigger and hook_input.transcript_path):
            return None
        return HookEvent(trigger, Path(hook_input.transcript_path), _awaited(hook_input))

    def limit_files(self, command: Sequence[str]) -> Mapping[Path, str]:
        """Return a plugin in the folder of skills, from which Claude Code loads it without an entry in its settings."""
        folder = self.file.with_name("skills") / "dsh-resume"
        manifest = {"name": folder.name, "description": f"Offers another agent at a usage limit. {OWN_FILE}"}
        hooks = {"description": OWN_FILE, "hooks": {}, "modules": ["./limit.js"]}
        module = _LIMIT_MODULE.replace("COMMAND", json.encode(command).decode())
        return {
            folder / "hooks/limit.js": f"// {OWN_FILE}{module}",
            folder / "hooks/hooks.json": json.encode(hooks).decode(),
            folder / ".claude-plugin/plugin.json": json.encode(manifest).decode(),
        }

    def advice(self, text: str) -> str:
        if JsonText(text, self.file).get().get("disableAllHooks") is True:
            return f"Claude Code runs no hooks while `disableAllHooks` is set in {self.file}."
        return ""


def _awaited(hook_input: _Input) -> tuple[bytes, ...]:
    """Return the bytes that show when the event's record has reached the session file.

    Claude Code queues its writes. A subagent's writes go to a file of its own, so there is nothing to wait for.
    """
    if hook_input.agent_id:
        return ()
    if hook_input.tool_calls:
        return b'"tool_result"', hook_input.tool_calls[-1].tool_use_id.encode()
    if hook_input.hook_event_name == "Stop" and (reply := (hook_input.last_assistant_message or "").strip()):
        return b'"assistant"', json.encode(reply.splitlines()[-1][-40:])[1:-1]
    return ()
