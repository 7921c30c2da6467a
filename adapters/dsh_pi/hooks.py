"""Installs our hooks as pi extensions, each in a file of its own, since pi's settings have no hooks."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, json

from dsh_resume.sdk import DshError
from dsh_resume.sdk.hooks import HookEvent, Hooks, Trigger
from dsh_resume.sdk.skills import StartHook

_HEADER = "// Written by `dsh hooks install`, which replaces any edits. `dsh hooks uninstall` removes it."

_EXTENSION = """
import { spawn } from "node:child_process";

const [program, ...args] = COMMAND;

function keep(trigger, ctx) {
  try {
    const file = ctx.sessionManager.getSessionFile();
    if (!file) return;
    const child = spawn(program, args, { detached: true, stdio: ["pipe", "ignore", "ignore"] });
    child.on("error", () => {}).unref();
    child.stdin.on("error", () => {}).end(JSON.stringify({ trigger, file }));
  } catch {
    // A snapshot is never worth failing the agent.
  }
}

// At each of these events the file is up to date. What pi calls a turn is one reply with its results.
export default function (pi) {
  pi.on("turn_end", (event, ctx) => (event.toolResults?.length ? keep("mid-turn", ctx) : undefined));
  pi.on("agent_settled", (_, ctx) => keep("turn-end", ctx));
  pi.on("session_before_compact", (_, ctx) => keep("compaction", ctx));
  pi.on("session_shutdown", (_, ctx) => keep("exit", ctx));
}
"""

_START_HEADER = "// Written by `dsh handoff install`, which replaces any edits. `dsh handoff uninstall` removes it."

_START_EXTENSION = """
import { spawnSync } from "node:child_process";

const [program, ...args] = COMMAND;

const isSaid = (entry) => entry.type === "message" && entry.message?.role === "assistant";

export default function (pi) {
  pi.on("before_agent_start", (_, ctx) => {
    if (ctx.sessionManager.getEntries().some(isSaid)) return;
    const input = JSON.stringify({ cwd: ctx.cwd });
    const content = spawnSync(program, args, { input, encoding: "utf8", timeout: 10000 }).stdout;
    if (content) return { message: { customType: "dsh-handoff", content, display: true } };
  });
}
"""


class _Input(Struct):
    trigger: Trigger
    file: str


class PiHooks(Hooks):
    """Installs and reads the extension that runs `dsh hook`."""

    def edit(self, text: str, command: Sequence[str] | None) -> str:
        return _edit_extension(text, self.file, command, _HEADER, _EXTENSION)

    def event(self, payload: bytes) -> HookEvent | None:
        hook_input = json.decode(payload, type=_Input)
        return HookEvent(hook_input.trigger, Path(hook_input.file))


class PiStartHook(StartHook):
    """Installs the extension that gives a new session the handoff note."""

    def edit(self, text: str, command: Sequence[str] | None) -> str:
        return _edit_extension(text, self.file, command, _START_HEADER, _START_EXTENSION)


def _edit_extension(text: str, file: Path, command: Sequence[str] | None, header: str, source: str) -> str:
    """Return the new text of an extension's file, as `Hooks.edit` does. The file is ours if it starts with `header`."""
    foreign = bool(text) and not text.startswith(header)
    if command is None:
        return text if foreign else ""
    if foreign:
        raise DshError(f"{file} was not written by `dsh`.", hint="Rename it, and try again.")
    return header + source.replace("COMMAND", json.encode(command).decode())
