"""Installs our hooks as pi extensions, each in a file of its own, since pi's settings have no hooks."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct, json

from dsh_resume.sdk import DshError
from dsh_resume.sdk.hooks import OWN_FILE, HookEvent, Hooks, Trigger
from dsh_resume.sdk.skills import StartHook

_HEADER = f"// {OWN_FILE}"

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

_LIMIT_EXTENSION = """
import { spawnSync } from "node:child_process";

const [program, ...args] = COMMAND;

export default function (pi) {
  pi.on("agent_settled", (_, ctx) => {
    const last = ctx.sessionManager.getBranch().findLast((entry) => entry.type === "message")?.message;
    if (!ctx.hasUI || last?.stopReason !== "error") return;
    const input = JSON.stringify({ session_id: ctx.sessionManager.getSessionId(), error: last.errorMessage ?? "" });
    const offer = spawnSync(program, args, { input, encoding: "utf8", timeout: 10000 }).stdout;
    if (offer) ctx.ui.notify(offer, "info");
  });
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

    def limit_files(self, command: Sequence[str]) -> Mapping[Path, str]:
        file = self.file.with_name("dsh-limit.js")
        return {file: _edit_extension("", file, command, _HEADER, _LIMIT_EXTENSION)}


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
