"""Installs our hooks as pi extensions, each in a file of its own, since pi's settings have no hooks."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from dsh_resume.sdk.plugin_hooks import PluginHooks, PluginStartHook, plugin_text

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


class PiHooks(PluginHooks):
    """Installs and reads the extension that runs `dsh hook`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "dsh-resume.js", _EXTENSION)

    def limit_files(self, command: Sequence[str]) -> Mapping[Path, str]:
        return {self.file.with_name("dsh-limit.js"): plugin_text(_LIMIT_EXTENSION, command)}


def start_hook(folder: Path) -> PluginStartHook:
    """Return the extension that gives a new session the handoff note."""
    return PluginStartHook(folder / "dsh-handoff.js", _START_EXTENSION)
