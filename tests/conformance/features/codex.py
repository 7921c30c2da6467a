"""Sessions that use the features of Codex. They are driven through its app server, as its TUI and the editors do."""

import base64
import json
import shlex
import sys

from tests.conformance.features import Feature
from tests.conformance.marked import png
from tests.conformance.mocks import Reply
from tests.conformance.request import Call

_SETUP_TAGS = (
    "collaboration_mode",
    "command_sessions",
    "environment_context",
    "multi_agent_mode",
    "multi_agent_role",
    "permissions instructions",
    "skills_instructions",
    "tools",
)
BOILERPLATE = [
    *(rf"\A<{tag}>.*</{tag}>\s*\Z" for tag in _SETUP_TAGS),
    r"\AYou are Codex, .*",
    r"\A# AGENTS\.md instructions for .*</INSTRUCTIONS>\Z",
    r"\AThe following tools are no longer available\..*",
    r'\A<codex_internal_context source="goal">.*</codex_internal_context>\Z',
    r"\AAnother language model started [^\n]*",
    # Of these, only the wrapping is Codex's own.
    r"\A<image name=[^\n]*>\Z|\A</image>\Z",
    r"</?(skill|name|path|user_shell_command|command|result|user_action|context|action|results)>",
    r"\A<hook_prompt [^>]*>|</hook_prompt>\Z",
    r'\A<codex_internal_context source="user_goal">\nUser set the goal: "|"\n</codex_internal_context>\Z',
    r"\A(Script completed\n)?Wall time:? [\d.]+ seconds\nOutput:",
    r'\{"chunk_id":[^\n]*?"exit_code":0,[^\n]*?"output":"|\\n"\}\Z',
    r"\APlan updated\Z",
]

MCP_SERVER = """
import json, sys
results = {
    "initialize": {
        "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "tides", "version": "1"}
    },
    "tools/list": {"tools": [{"name": "high_water", "inputSchema": {"type": "object", "properties": {}}}]},
    "tools/call": {"content": [{"type": "text", "text": "High water is at noon."}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        answer = {"jsonrpc": "2.0", "id": request["id"], "result": results.get(request["method"], {})}
        print(json.dumps(answer), flush=True)
"""
DRAWING = base64.b64encode(png(9, 9)).decode()
IDE_PROMPT = "# Context from my IDE setup:\n\n## Active file: lamp.py\n\n## My request for Codex:\nTrim the wick.\n"


def typed(text, *more):
    return [{"type": "text", "text": text}, *more]


def create(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return str(path)


def supplied_context(codex):
    """A skill, an editor's context, an attached image, a command of the user's, a review, and tools of the provider."""
    project = codex.world.project
    create(project / "AGENTS.md", "Keep the lamp lit.\n")
    create(project / "CLAUDE.md", "Trim the wick.\n")  # Without one, Claude Code loads AGENTS.md too.
    skill = create(
        project / ".agents/skills/wicks/SKILL.md", "---\nname: wicks\ndescription: Wicks\n---\nCut each wick square.\n"
    )
    (project / "lamp.png").write_bytes(png(8, 8))
    drawing = {"revised_prompt": "A brass lamp.", "result": DRAWING}
    hosted = [
        Call("web_search_call", {"action": {"type": "search", "query": "lamp oil"}}),
        Call("image_generation_call", drawing),
    ]
    review = {"findings": [], "overall_correctness": "ok", "overall_explanation": "The wick is even."}
    with codex.client() as client:
        client.start()
        client.turn(
            [Reply("Trimmed.")],
            input=typed(IDE_PROMPT, {"type": "skill", "name": "wicks", "path": skill}),
            additionalContext={
                "tab": {"kind": "untrusted", "value": "The open tab shows a lighthouse."},
                "app": {"kind": "application", "value": "The keeper prefers metric units."},
            },
        )
        image = {"type": "localImage", "path": str(project / "lamp.png")}
        client.turn([Reply("Drawing it.", calls=hosted)], input=typed("Draw one like this.", image))
        client.turn([], "thread/shellCommand", command="echo Oil is low.")
        target = {"type": "custom", "instructions": "Review the wick."}
        client.turn([Reply(json.dumps(review | {"overall_confidence_score": 1}))], "review/start", target=target)
        client.turn([Reply("Noted.")], input=[], toolOutput={"name": "alarm", "output": "The fog horn is due."})
    return client.thread


def goal_and_hooks(codex):
    """A goal as the only prompt, with a hook's context and a hook that sends the model back to work."""
    home = codex.world.home / ".codex"
    once = shlex.quote(str(home / "stopped"))
    block = shlex.quote(json.dumps({"decision": "block", "reason": "Polish the lens."}))
    commands = {
        "SessionStart": "echo The night shift has begun.",
        "Stop": f"test -e {once} || {{ touch {once}; echo {block}; }}",
    }
    hooks = {event: [{"hooks": [{"type": "command", "command": command}]}] for event, command in commands.items()}
    create(home / "hooks.json", json.dumps({"hooks": hooks}))
    codex.trust_hooks()
    done = Call("goals.update_goal", {"status": "complete"})
    script = [Reply("Started."), Reply("Polished."), Reply(calls=[done]), Reply("The lamp is lit.")]
    with codex.client() as client:
        client.start()
        client.turn(script, "thread/goal/set", objective="Light the lamp before dusk.", origin="user")
        client.finish_turn()
    (home / "hooks.json").unlink()
    return client.thread


def plan_and_jobs(codex):
    """A task list, an MCP server, a background job, and then plan mode with a question and two queued prompts."""
    server = create(codex.world.home / "tides.py", MCP_SERVER)
    config = codex.world.home / ".codex/config.toml"
    without_server = config.read_text()
    config.write_text(without_server + f"[mcp_servers.tides]\ncommand = {sys.executable!r}\nargs = [{server!r}]\n")
    calls = [
        Call(
            "update_plan",
            {"explanation": "The tide sets the order.", "plan": [{"step": "Moor the boat.", "status": "pending"}]},
        ),
        Call("mcp__tides.high_water", {}),
        Call("exec_command", {"cmd": "sleep 600", "login": False, "yield_time_ms": 250}),
    ]
    options = [{"label": label, "description": f"Take the {label} pier."} for label in ("north", "south")]
    question = {"id": "pier", "header": "Pier", "question": "Which pier do you want?", "options": options}
    plan_mode = {"mode": "plan", "settings": {"model": "gpt-5.5"}}
    with codex.client() as client:
        client.start()
        client.turn([Reply(calls=calls), Reply("Waiting for the tide.")], input=typed("Prepare the landing."))
        codex.world.model.script(
            [
                Reply(calls=[Call("message_user.request_user_input", {"questions": [question]})]),
                Reply("<proposed_plan>\nLand at the north pier.\n</proposed_plan>"),
                Reply("Rope is on the list."),
            ]
        )
        turn = client.ask("turn/start", input=typed("Rebuild the pier."), collaborationMode=plan_mode)["turn"]["id"]
        asked = client.wait_for("item/tool/requestUserInput")
        client.ask("turn/steer", input=typed("Mind the rocks."), expectedTurnId=turn)
        client.ask("thread/queue/add", input=typed("Bring rope too."), clientUserMessageId="rope")
        client.send(id=asked["id"], result={"answers": {"pier": {"answers": ["The north one, please."]}}})
        client.finish_turn()
        client.finish_turn()
    config.write_text(without_server)
    return client.thread


def subagent(codex):
    """A code-mode script, and a subagent that reports."""
    spawn = Call("collaboration.spawn_agent", {"task_name": "gulls", "message": "Count the gulls."})
    wait = Call("collaboration.wait_agent", {"timeout_ms": 50_000})
    script = [
        Reply(calls=[codex.run("echo The sea is calm.")]),
        Reply(calls=[spawn, wait]),
        Reply("There are nine gulls."),
        Reply("Counted."),
    ]
    return codex.record("Survey the rock.", script).id


def compacted(codex):
    """A compaction that the user asks for, and then one that Codex starts because the context is full."""
    codex.world.model.aside = Reply("So far the stairs were swept.")
    with codex.client() as client:
        client.start()
        client.turn([Reply("Swept.")], input=typed("Sweep the stairs."))
        client.turn([], "thread/compact/start")
        client.turn([Reply("Painted.", tokens=270_000)], input=typed("Paint the door."))
        client.turn([Reply("Oiled.")], input=typed("Oil the hinge."))
    return client.thread


def in_worktree(codex):
    """A thread in a worktree that Codex makes, which then moves back to the project."""
    world = codex.world
    create(world.project / "AGENTS.md", "Keep the lamp lit.\n")
    create(world.project / "CLAUDE.md", "Trim the wick.\n")  # Without one, Claude Code loads AGENTS.md too.
    world.run("sh", "-c", "git init -q && git -c user.name=K -c user.email=k@example.com commit --allow-empty -m Start")
    started = world.run("codex", "exec", "--worktree", "--json", "Stack the crates.")
    thread = json.loads(started.stdout.splitlines()[0])["thread_id"]
    (before,) = world.dsh_json("sessions", "--all")
    with codex.client() as client:
        client.thread = thread
        client.ask("thread/resume")
        client.turn([Reply("Back again.")], input=typed("Leave the worktree."), cwd=str(world.project))
    (after,) = world.dsh_json("sessions", "--all")
    assert (".codex/worktrees/" in before["cwd"], after["cwd"]) == (True, str(world.project))
    return thread


FEATURES = [
    Feature(
        "supplied-context",
        supplied_context,
        sent=(
            "Active file: lamp.py",
            "Cut each wick square.",
            "The open tab shows a lighthouse.",
            "The keeper prefers metric units.",
            "lamp oil",
            "A brass lamp.",
            DRAWING,
            "Oil is low.",
            "The wick is even.",
            "The fog horn is due.",
        ),
        told=("read them: AGENTS.md", "not found here: wicks"),
    ),
    Feature("goal-and-hooks", goal_and_hooks, ("Light the lamp before dusk.", "The night shift", "Polish the lens.")),
    Feature(
        "plan-and-jobs",
        plan_and_jobs,
        sent=("High water is at noon.", "The north one, please.", "Mind the rocks.", "Bring rope too."),
        told=("Plan mode was on", "not found here: tides", "will not report", "sleep 600", "Moor the boat."),
        options={"settings": "tools.update_plan.enabled = true"},
    ),
    Feature(
        "subagent",
        subagent,
        sent=("The sea is calm.", "There are nine gulls."),
        told=("UTC); files may have changed. Nothing was left pending.",),
        options={"code_mode": True},
    ),
    Feature("worktree", in_worktree, ("Stack the crates.", "Back again."), told=("read them: AGENTS.md",)),
    Feature("compacted", compacted, ("So far the stairs were swept.", "Oiled.")),
    Feature("compacted-by-the-provider", compacted, ("Paint the door.", "Oiled."), options={"provider_name": "OpenAI"}),
]
