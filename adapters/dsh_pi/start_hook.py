"""The extension that shows a new session of pi the handoff note."""

from collections.abc import Sequence

from dsh_pi.hooks import own_extension
from dsh_resume.sdk.skills import StartHook

_HEADER = "// Written by `dsh handoff install`, which replaces any edits. `dsh handoff uninstall` removes it."
_EXTENSION = """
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


class PiStartHook(StartHook):
    def edit(self, text: str, command: Sequence[str] | None) -> str:
        return own_extension(text, self.file, command, _HEADER, _EXTENSION)
