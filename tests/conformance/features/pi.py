"""pi's features. Goals, subagents, questions and hooks exist only as extensions, so a small one stands for those."""

import json
import sys
import uuid

from tests.conformance.features import Feature
from tests.conformance.mocks import Reply
from tests.conformance.request import Call

BOILERPLATE = [
    r"\AThe conversation history before [^\n]*\n\n<summary>",
    r"\AThe following is a summary of a branch [^\n]*\n\n<summary>",
    r"</summary>\Z",
    r'\A<skill name="[^\n]*">',
    r"\n</skill>(?=\n|\Z)",
    r'<file name="[^\n]*?">',
    r"</file>\n",
    r"\A\[PLAN MODE ACTIVE\].*",
]

EXTENSION = """\
export default (pi) => {
  const hidden = (customType, content) => ({ customType, content, display: false });
  const prompts = (ctx) => ctx.sessionManager.getBranch().filter((entry) => entry.message?.role === "user");
  const tool = (name, execute) => pi.registerTool({
    name, label: name, description: name, parameters: { type: "object", properties: { text: { type: "string" } } },
    execute: async () => ({ content: [{ type: "text", text: execute() }], details: {} }),
  });
  tool("ask", () => "The user chose euros.");
  tool("delegate", () => {
    pi.sendMessage(hidden("subagent", "The helper found 41 prices."), { deliverAs: "followUp", triggerTurn: true });
    return "The helper has started.";
  });
  const pursue = (goal) => pi.sendMessage(hidden("goal", `Goal: ${goal}`), { triggerTurn: true });
  pi.registerCommand("goal", { handler: pursue });
  pi.registerCommand("leave", { handler: (_, ctx) => ctx.navigateTree(prompts(ctx).at(-1).id, { summarize: true }) });
  pi.on("before_agent_start", (event) => {
    event.systemPromptOptions.sections.house_rules = "Prices never go below zero.";
    if (event.prompt?.includes("ticket")) return { message: hidden("hook", "The ticket is due on Friday.") };
  });
  pi.on("turn_end", (event, ctx) => {
    const noisy = ctx.sessionManager.getBranch().at(-1);
    const replacement = { content: "The noise was cut." };
    if (noisy.message?.content?.[0]?.text?.startsWith("noise"))
      return { entries: [{ type: "context_edit", targetId: noisy.id, replacement }] };
  });
};
"""

MCP_SERVER = """\
import json, sys
INFO = {"name": "shop", "version": "1"}
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": INFO},
    "tools/list": {"tools": [{"name": "look", "description": "Look it up.", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": f"The {sys.argv[1]} server says 7."}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = RESULTS.get(request["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def skill(name, text):
    return f"---\nname: {name}\ndescription: About {name}.\n---\n{text}\n"


def calling(name, **arguments):
    return Reply(calls=[Call(name, arguments)])


def commands(pi):
    world, home, session = pi.world, pi.world.home / ".pi/agent", str(uuid.uuid4())
    server = [str(home / "server.py")]
    servers = {
        "stock": {"command": sys.executable, "args": [*server, "stock"]},
        "rates": {"command": sys.executable, "args": [*server, "rates"], "exposure": "direct"},
    }
    put(world.project, {"CLAUDE.md": "Use tabs.\n", "notes.txt": "Cents are integers.\n"})
    put(
        home,
        {
            "extensions/shop.js": EXTENSION,
            "skills/money/SKILL.md": skill("money", "Round half to even."),
            "skills/taxes/SKILL.md": skill("taxes", "Tax comes last."),
            "prompts/fix.md": "Read the ticket $1, and fix it.\n",
            "server.py": MCP_SERVER,
            "mcp.json": json.dumps({"mcpServers": servers}),
        },
    )
    world.run("pi", "--session-id", session, "--print", "@notes.txt", "Keep these notes in mind.")
    with pi.rpc(session) as rpc:
        rpc.turn("/skill:money Mend the totals.", calling("read", path=str(home / "skills/taxes/SKILL.md")))
        rpc.turn("/fix SHOP-42", calling("ask", text="Which currency is it?"), Reply("Euros it is.", "I was told."))
        rpc.turn("Count the prices.", calling("delegate", text="Count them all."), Reply("Waiting."), Reply("So 41."))
        rpc.turn(
            "Look up both.",
            calling("mcp__rates__look"),
            calling("codemode", code="text((await tools.mcp__stock__look({})).content[0].text)"),
            calling("bash", command="echo noise noise"),
        )
        rpc.call("bash", command="echo typed by $((6 * 7)) hands")
        rpc.call("bash", command="echo private", excludeFromContext=True)
        rpc.start("Wait for me.", [calling("bash", command="until [ -e go ]; do sleep 0.05; done; echo Went.")])
        rpc.wait_for("tool_execution_start")
        rpc.call("follow_up", message="Afterwards, tidy up.")
        rpc.call("steer", message="Mind the rounding.")
        put(world.project, {"go": ""})
        rpc.finish_turn()
    return session


def goal_and_plan_mode(pi):
    world, home, session = pi.world, pi.world.home / ".pi/agent", str(uuid.uuid4())
    put(home, {"extensions/shop.js": EXTENSION})
    package = (world.bin / "pi").resolve().parents[2]
    (home / "extensions/plan-mode").symlink_to(package / "examples/extensions/plan-mode")
    with pi.rpc(session) as rpc:
        rpc.turn("/goal Make the tests pass.", Reply("I will work on that."))
        rpc.call("prompt", message="/plan")
        rpc.turn("Rename the cart.", Reply("I would rename three files."))
    (listed,) = world.dsh_json("sessions")
    assert listed["title"] == "Goal: Make the tests pass."
    return session


def compactions(pi):
    """The user's, the one that a full window brings on, the one after a refusal, and the summary of a branch."""
    model, session = pi.world.model, str(uuid.uuid4())
    put(pi.world.home / ".pi/agent", {"extensions/shop.js": EXTENSION})
    long = "This answer is long enough to be all that a compaction keeps. " * 3
    with pi.rpc(session) as rpc:
        rpc.turn("Start the shop.", Reply(long))
        rpc.turn("Add a cart.", Reply(long))
        rpc.call("compact")
        rpc.turn("Add a till.", Reply(long, tokens=pi.window - 1000))
        rpc.turn("Add a shelf.", Reply(long))
        model.aside = Reply("The shop has a cart, a till and a shelf.")
        rpc.start("Add a door.", [Reply("This model's maximum context length is 9 tokens.", status=400), Reply(long)])
        rpc.finish_turn()
        rpc.turn("Try a glass roof.", Reply("It leaks."))
        model.aside = Reply("A glass roof leaked.")
        rpc.call("prompt", message="/leave")
        rpc.turn("Use tiles.", Reply("The roof is tiled."))
    assert pi.path(session).read_text().count('{"type":"compaction"') == 3
    return session


FEATURES = [
    Feature(
        "commands",
        commands,
        sent=(
            *("Cents are integers.", "Round half to even.", "Tax comes last.", "Read the ticket SHOP-42"),
            *("The ticket is due on Friday.", "The user chose euros.", "The helper found 41 prices."),
            *("The rates server says 7.", "The stock server says 7.", "The noise was cut.", "typed by 42 hands"),
            *("Mind the rounding.", "Afterwards, tidy up.", "Prices never go below zero."),
        ),
        told=("read them: CLAUDE.md.", "rates, stock", "money, taxes"),
        losses=("reasoning-dropped",),
    ),
    Feature("goal-and-plan-mode", goal_and_plan_mode, sent=("Goal: Make the tests pass.",), told=("Plan mode was on",)),
    Feature(
        "compactions",
        compactions,
        sent=("a till and a shelf.", "A glass roof leaked.", "Use tiles.", "Prices never go below zero."),
    ),
]
