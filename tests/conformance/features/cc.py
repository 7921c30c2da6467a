"""Sessions that use the features of Claude Code, and what it tells its model about itself."""

import json
import sys

from tests.conformance.features import Feature
from tests.conformance.marked import png
from tests.conformance.mocks import Reply
from tests.conformance.processes import wait_until
from tests.conformance.request import Call


def reminder(opening):
    return rf"<system-reminder>\s*{opening}.*?</system-reminder>"


def paragraphs(opening, count=1):
    """In a system message the reminders have no tags, and only blank lines between them."""
    return rf"(?:^|(?<=\n)){opening}" + r"[^\n]*(?:\n[^\n]+)*" + r"\n\n[^\n]+(?:\n[^\n]+)*" * (count - 1)


BOILERPLATE = [
    reminder("Codebase and user instructions"),
    reminder("Auto-memory is shown"),
    reminder(r"Contents of [^\n]*/CLAUDE\.md:"),
    reminder("Instruction files were re-read"),
    reminder("As you answer the user's questions"),
    reminder("Attribution for git commits"),
    reminder("<tools-used-before-summary>"),
    r"</?system-reminder>",
    paragraphs("# Environment"),
    paragraphs("You are powered by the model"),
    paragraphs("Today's date is"),
    paragraphs("The following deferred tools are"),
    paragraphs("(Available|New|The following) agent types"),
    paragraphs("When you launch multiple agents"),
    paragraphs("This is ambient context"),
    paragraphs("The user hasn't heard from you"),
    r"The text below is the output of a hook[^\n]*",
    paragraphs("The following tools just became"),
    paragraphs(r"\[SYSTEM NOTIFICATION"),
    paragraphs("## Exited Plan Mode", 2),
    r"Plan mode is active\..*?\*\*Important:\*\*[^\n]*",
    r"The user sent a new message while you were working:|This is how Claude Code surfaces[^\n]*",
    # A resume adds this for each job that it finds unfinished.
    r"<task-notification>[^ ]*<status>stopped</status>\s*<summary>Background shell.*?</task-notification>",
    r"Task #\d+ created successfully[^\n]*",
    r"Called the Read tool with[^\n]*\.png\"\}",
    paragraphs("The following skills are", 2),
    paragraphs("The task tools haven't been used"),
    r"<local-command-caveat>.*?</local-command-caveat>",
    r"<command-name>/(model|compact)</command-name>.*?</command-args>",
    r"<local-command-stdout>\W*(\[2m)?(Set model to|Compacted).*?</local-command-stdout>",
    r"<command-message>.*?</command-message>",
    r"</?(command-name|command-args|local-command-stdout|bash-input|bash-stdout|bash-stderr)>",
    r"</?(task-notification|task-id|tool-use-id|output-file|status|summary|note|result|usage)>",
]

MCP_SERVER = """
import json, sys
server = {"name": "tide", "version": "1"}
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server},
    "tools/list": {"tools": [{"name": "height", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "The tide stands at four metres."}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = results.get(request["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""

TOOLS = "Bash,Read,Skill,Agent,TaskCreate,EnterWorktree,mcp__tide"
OPTIONS = {"permissions": ("--allowedTools", TOOLS)}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def calls(name, /, **arguments):
    return Reply(calls=[Call(name, arguments)])


def hook(command, **options):
    return [{**options, "hooks": [{"type": "command", "command": command}]}]


def commit(world):
    identity = ("-c", "user.name=Dev", "-c", "user.email=dev@example.test")
    for command in (("init",), ("add", "."), (*identity, "commit", "--allow-empty", "-m", "Start")):
        assert world.run("git", *command).returncode == 0


def wait_for_record(agent, session, text):
    """The TUI shows a message before it is on disk."""
    wait_until(lambda: text in agent.path(session).read_text(), lambda: f"{text} was never recorded.")


def commands_skills_and_hooks(agent):
    project = agent.world.project
    put(project / "CLAUDE.md", "Count in cents.\n@docs/style.md")
    put(project / "docs/style.md", "Write short lines.")
    put(project / "cart/CLAUDE.md", "The cart is frozen.")
    put(project / "cart/total.txt", "The total is nine.")
    put(project / "notes.txt", "The rate is a fifth.")
    (project / "chart.png").write_bytes(png(9, 7))
    put(project / ".claude/commands/fix-issue.md", "Find the issue $ARGUMENTS and mend it.")
    put(project / ".claude/skills/money/SKILL.md", "---\ndescription: Money\n---\nNever round twice.")
    put(project / ".claude/skills/audit/SKILL.md", "---\ndescription: Audit\ncontext: fork\n---\nCheck the books.")
    put(project / "tide.py", MCP_SERVER)
    put(project / ".mcp.json", {"mcpServers": {"tide": {"command": sys.executable, "args": ["tide.py"]}}})
    hooks = {
        "SessionStart": hook("echo The shop opens at nine.", matcher="startup"),
        "PostToolUse": hook("echo That file is stale. >&2; exit 2", matcher="Read"),
        "Stop": hook("test -e stopped || { touch stopped; echo Run the tests first. >&2; exit 2; }"),
    }
    put(project / ".claude/settings.json", {"hooks": hooks, "enableAllProjectMcpServers": True})
    first_turn = [
        calls("Skill", skill="money"),
        calls("Read", file_path=str(project / "cart/total.txt")),
        calls("mcp__tide__height"),
        calls("TaskCreate", subject="Mend the total.", description="It is off by one."),
        calls("Agent", description="Count", prompt="Count the carts.", run_in_background=False),
        Reply("There are three carts."),
        Reply("It is mended."),
        Reply("The tests pass."),
    ]
    session = agent.record("/fix-issue SHOP-42", first_turn).id
    agent.say("Compare @notes.txt and @docs with @chart.png now.", session, [Reply("They agree.")])
    agent.say("/audit of May", session, [Reply("The books are in order.")])
    agent.world.model.aside = Reply('{"ok": true, "reason": "It passes."}')
    agent.say("/goal make the linter pass", session, [Reply("It passes now.")])
    return session


def plan_mode_and_jobs(agent):
    """In the TUI, since a run without a terminal waits for its jobs, and can ask no question."""
    world = agent.world
    put(world.project / ".claude/settings.json", {"permissions": {"allow": ["Bash"]}})
    session = agent.record("Look at the shop.", [Reply("It is small.")]).id
    options = [
        {"label": "Low", "description": "Take the low rate."},
        {"label": "High", "description": "Take the high rate."},
    ]
    question = {"question": "Which rate applies?", "header": "Rate", "multiSelect": False, "options": options}
    with agent.tui(session) as terminal:
        script = [
            calls("Bash", command="sleep 600", description="Serve the shop", run_in_background=True),
            Reply(calls=[agent.run("touch began; until test -e typed; do sleep 0.1; done")]),
            Reply("The server is up."),
        ]
        agent.ask(terminal, "Start the server.", script)
        wait_until((world.project / "began").exists, terminal.screen)
        terminal.submit("Use the staging port.")
        wait_for_record(agent, session, "Use the staging port.")
        put(world.project / "typed", "")
        terminal.wait_for("The server is up.")
        world.model.script([Reply("So it is seven.")])
        terminal.press("!")
        terminal.wait_for("for shell mode")
        terminal.submit("expr 3 + 4")
        terminal.wait_for("So it is seven.")
        world.model.script([calls("AskUserQuestion", questions=[question]), Reply("I will plan for the low rate.")])
        terminal.submit("/plan Design the tax.")
        terminal.wait_for("Take the high rate.")
        # A dialog ignores the keys of its first moments.
        wait_until(lambda: terminal.press("Enter") or not world.model.pending, terminal.screen)
        wait_for_record(agent, session, "I will plan for the low rate.")
    return session


def worktree_and_compaction(agent):
    """A compaction after a resume, a move to a worktree, and a job that ends."""
    world = agent.world
    put(world.project / ".claude/skills/money/SKILL.md", "---\ndescription: Money\n---\nNever round twice.")
    commit(world)
    session = agent.record("Load the rules.", [calls("Skill", skill="money"), Reply("They are loaded.")]).id
    agent.say("Remember them.", session, [Reply("I will.")])
    agent.say("/compact keep the rules", session, [Reply("<summary>The rules of money are loaded.</summary>")])
    script = [
        calls("EnterWorktree", name="fix"),
        calls("Bash", command="true", description="Warm the cache", run_in_background=True),
        Reply("The cache is warm."),
    ]
    agent.say("Work in a worktree.", session, script)
    return session


def automatic_compaction(agent):
    session = agent.record("Survey the coast.", [Reply("It is long.")]).id
    agent.say("Sound the bay.", session, [Reply("It is deep.", tokens=990_000)])
    agent.say("Chart the reef.", session, [Reply("<summary>The coast is surveyed.</summary>"), Reply("It is charted.")])
    return session


def partial_compaction(choice):
    def record(agent):
        session = agent.record("Survey the coast.", [Reply("It is long.")]).id
        agent.say("Sound the bay.", session, [Reply("It is deep.")])
        with agent.tui(session) as terminal:
            terminal.wait_for(agent.ready)
            agent.world.model.script([Reply("<summary>Some of the work is done.</summary>")])
            terminal.submit("/rewind")
            terminal.wait_for("(current)")
            terminal.press("Up")
            terminal.press("Enter")
            terminal.wait_for(choice)
            terminal.press("Down")
            terminal.wait_for("❯ 2.")
            if "up to" in choice:
                terminal.press("Down")
                terminal.wait_for("❯ 3.")
            terminal.press("Enter")
            wait_for_record(agent, session, '"isCompactSummary":true')
        return session

    return record


FEATURES = [
    Feature(
        "commands, skills and hooks",
        commands_skills_and_hooks,
        sent=(
            *("Find the issue SHOP-42 and mend it.", "Never round twice.", "The shop opens at nine."),
            *("That file is stale.", "The tide stands at four metres.", "There are three carts."),
            *("Run the tests first.", "The rate is a fifth.", "The books are in order.", "make the linter pass"),
        ),
        told=("CLAUDE.md", "docs/style.md", "cart/CLAUDE.md", "here: tide", "here: money", "Mend the total."),
        options=OPTIONS,
    ),
    Feature(
        "plan mode and jobs",
        plan_mode_and_jobs,
        sent=("Use the staging port.", "expr 3 + 4", "Design the tax.", "Which rate applies?"),
        told=("Plan mode was on", "Serve the shop"),
    ),
    Feature(
        "worktree and compaction",
        worktree_and_compaction,
        sent=("The rules of money are loaded.", "keep the rules", "(exit code 0)"),
        options=OPTIONS,
    ),
    Feature("automatic compaction", automatic_compaction, sent=("The coast is surveyed.", "It is charted.")),
    Feature(
        "summary from here",
        partial_compaction("Summarize from here"),
        sent=("Survey the coast.", "Some of the work is done."),
    ),
    Feature(
        "summary up to here",
        partial_compaction("Summarize up to here"),
        sent=("Some of the work is done.", "It is deep."),
    ),
]
