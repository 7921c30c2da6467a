"""OpenCode's features. They are recorded through its server, which starts once and can do what the TUI does."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.conformance.features import Feature
from tests.conformance.features.pi import calling, put, skill
from tests.conformance.mocks import Reply
from tests.conformance.processes import wait_until
from tests.conformance.request import Call

BOILERPLATE = [
    r"\AWhat did we do so far\?\Z",
    r"\A<system-reminder>.*</system-reminder>",
    r"\A\[Tool execution was interrupted\]\Z",
    r"<environment_details>.*?</environment_details>",
    r"(?<=output saved to: )[^\n]+",  # The new session has a copy.
]
SUMMARY = "## Objective\n- The shop has a cart and a till.\n\n## Work State\n- Done.\n\n## Next Move\n1. Wait."
KEEPS_A_TURN = {"settings": {"compaction": {"tail_turns": 1}}}
HANGS = "touch started; sleep 60"


class Session:
    """A new session on a server."""

    def __init__(self, agent, post):
        self.agent, self.post, self.model = agent, post, agent.world.model
        self.id = post("/session", title="The shop")["id"]

    def call(self, route, /, **body):
        return self.post(f"/session/{self.id}/{route}", **body)

    def turn(self, prompt, *script, files=(), **options):
        self.model.script(script)
        attached = [{"type": "file", "mime": "text/plain", "url": f"file://{file}"} for file in files]
        self.call("message", parts=[{"type": "text", "text": prompt}, *attached], **options)
        assert [reply for reply in self.model.pending if reply.status == 200] == []

    def shell(self, command):
        self.call("shell", command=command, agent=self.agent.mode)

    def delegating(self, task):
        return calling("task", description="Count", prompt=task, subagent_type="general")

    def compact(self):
        self.call("summarize", providerID="mock", modelID="mock-1")

    def cancel(self):
        self.call("abort")

    def plan(self, prompt, *script):
        self.turn(prompt, *script, agent="plan")

    def hanging(self, prompt, stop):
        """Begin a turn with a call that ends and one that does not, and then stop it."""
        started = self.agent.world.project / "started"
        started.unlink(missing_ok=True)
        script = Reply(calls=[self.agent.run("expr 200 + 19")]), Reply("Waiting.", calls=[self.agent.run(HANGS)])
        with ThreadPoolExecutor(1) as pool:
            turn = pool.submit(self.turn, prompt, *script)
            wait_until(lambda: started.exists() or turn.done(), lambda: "The command never started.")
            assert not turn.done(), turn.result()
            stop()


def features(session_class, *quick, skill_argument="name"):
    """The default run has the features that are named `quick`."""

    def commands(agent):
        """Files, a skill, a subagent, a long output and a user's command; then a refusal, a cancel and an undo."""
        project = agent.world.project
        put(project, {"AGENTS.md": "Use tabs.\n", "CLAUDE.md": "", "notes.txt": "Cents are integers.\n"})
        put(agent.config_dir, {"skills/money/SKILL.md": skill("money", "Round half to even.")})
        with agent.serve() as post:
            session = session_class(agent, post)
            session.turn(
                "Keep these notes.",
                Reply(calls=[Call("skill", {skill_argument: "money"})]),
                files=[project / "notes.txt"],
            )
            session.shell("echo typed by $((6 * 7)) hands")
            counted = (
                session.delegating("Count the prices."),
                Reply("There are 41 prices."),
                Reply("So 41.", "I was told."),
            )
            session.turn("Have them counted.", *counted)
            session.turn("List them.", Reply(calls=[agent.run("seq 10001 13000")]), Reply("That is long."))
            session.turn("Is it cheap?", Reply("Not today.", status=400))
            session.hanging("Wait for the van.", session.cancel)
            session.turn("Paint it pink.", Reply("It is pink."))
            agent.undo(post, session.id)
        assert "Paint it pink." in json.dumps(agent.stored(session.id)), "the rows stay until the next prompt"
        return session.id

    def compacted_and_killed(agent):
        with agent.serve() as post:
            session = session_class(agent, post)
            for thing in ("shop", "cart", "till"):
                session.turn(f"Add a {thing}.", Reply(calls=[agent.run(f"echo The {thing} is in.")]), Reply("Done."))
            agent.world.model.aside = Reply(SUMMARY)
            session.model.script([Reply(SUMMARY)])  # Version 2 offers its tools in that request too.
            session.compact()
            session.hanging("Wait for the tide.", agent.kill_server)
        return session.id

    def plan_mode(agent):
        with agent.serve() as post:
            session = session_class(agent, post)
            session.plan("Rename the cart.", Reply("I would rename three files."))
        return session.id

    said = "Cents are integers.", "Round half to even.", "typed by 42 hands", "There are 41 prices.", "Is it cheap?"
    found = [
        Feature("commands", commands, sent=(*said, "219"), told=("money",), losses=("reasoning-dropped",)),
        Feature(
            "compacted-and-killed",
            compacted_and_killed,
            sent=("a cart and a till.", "The till is in.", "219"),
            options=KEEPS_A_TURN,
        ),
        Feature("plan-mode", plan_mode, sent=("I would rename three files.",), told=("Plan mode was on",)),
    ]
    return [feature._replace(thorough=feature.name not in quick) for feature in found]


FEATURES = features(Session, "commands")
