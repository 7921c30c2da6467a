"""Holds our plugins. One file serves both generations: version 1 calls `server`, and version 2 calls `setup`."""

from pathlib import Path

from dsh_resume.sdk.plugin_hooks import SAVE_FUNCTION, PluginHooks, PluginStartHook

_SAVING = """
const TRIGGERS = {
  "session.idle": "turn-end",
  "session.execution.succeeded": "turn-end",
  "session.execution.failed": "turn-end",
  "session.execution.interrupted": "turn-end",
  "session.compaction.started": "compaction",
};

// At each of these events the rows are written.
function saveAt(type, data) {
  const part = data?.part;
  const finish = type === "session.step.ended" ? data.finish : part?.type === "step-finish" && part.reason;
  const trigger = finish === "tool-calls" ? "mid-turn" : TRIGGERS[type];
  if (trigger) save({ trigger, session_id: data.sessionID ?? part.sessionID });
}

export default {
  id: "dsh-resume",
  server: async () => ({
    event: async ({ event }) => saveAt(event.type, event.properties),
    "experimental.session.compacting": async (input) => saveAt("session.compaction.started", input),
    "shell.env": async ({ sessionID }, { env }) => void (sessionID && (env.SESSION_VARIABLE = sessionID)),
  }),
  setup(ctx) {
    (async () => {
      for await (const event of ctx.event.subscribe()) saveAt(event.type, event.data);
    })().catch(() => {});
  },
};
"""

_STARTING = """
import { spawnSync } from "node:child_process";

const [program, ...args] = COMMAND;

function note(cwd) {
  return spawnSync(program, args, { input: JSON.stringify({ cwd }), encoding: "utf8", timeout: 10000 }).stdout;
}

export default {
  id: "dsh-handoff",
  server: async ({ client, directory }) => ({
    "chat.message": async ({ sessionID }, { message, parts }) => {
      const path = { id: sessionID };
      if ((await client.session.messages({ path, query: { limit: 1 } })).data?.length) return;
      const text = !(await client.session.get({ path })).data?.parentID && note(directory);
      const id = `prt_${message.id.slice(4)}`;
      if (text) parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true });
    },
  }),
  async setup(ctx) {
    await ctx.session.hook("prompt", async ({ sessionID }) => {
      const session = await ctx.session.get({ sessionID });
      if ((await ctx.session.context({ sessionID })).some((message) => message.type === "user")) return;
      const text = !session.parentID && note(session.location.directory);
      if (text) await ctx.session.synthetic({ sessionID, text, resume: false });
    });
  },
};
"""


def saving(config_dir: Path, variable: str) -> PluginHooks:
    """Return the hooks that save sessions. They also give version 1's commands their session's id in `variable`."""
    source = SAVE_FUNCTION + _SAVING.replace("SESSION_VARIABLE", variable)
    return PluginHooks(config_dir / "plugins/dsh-resume.js", source)


def starting(config_dir: Path) -> PluginStartHook:
    """Return the hook that gives a new session the handoff note."""
    return PluginStartHook(config_dir / "plugins/dsh-handoff.js", _STARTING)
