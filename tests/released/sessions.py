"""The project and the sessions from which the fixtures and the scenario start."""

import json

from tests.released.common import git
from tests.support.work import CcSession

PROMPTS = [*(f"Round the total of cart {number}" for number in range(1, 7)), "Deploy it"]
SIGNATURE = "MadeUpSignatureOfTheFirstThoughtInThisSession000"
OPEN_COMMAND = "make deploy"
FULL_OUTPUT = "The whole output of the build.\n"
SMALL_WINDOW = 4000
"""Too few tokens for the sessions here, so that a restore must summarise their first turns."""

_ANSWER = "The total is rounded once, at the end, and the tests agree. " * 16
_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def make_repository(project):
    """Leaves a commit that no remote has, and a staged, a modified, a deleted and an untracked file."""
    git(project, "init", "-b", "main")
    (project / ".gitignore").write_text(".session/\n.synapse/\n")
    for name in ("cart.py", "old.py"):
        (project / name).write_text("total = 1\n")
    git(project, "add", ".")
    git(project, "commit", "-m", "Add the cart")
    (project / "staged.py").write_text("staged = True\n")
    git(project, "add", "staged.py")
    (project / "cart.py").write_text("total = 2\n")
    (project / "old.py").unlink()
    (project / "notes.txt").write_text("Round once.\n")


def cc_session(dsh):
    """Writes one with signed thinking, an image, calls of each outcome, saved output, and a call left open."""
    session = CcSession(dsh)
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": _PIXEL}}
    session.user([{"type": "text", "text": PROMPTS[0]}, image])
    session.call(
        "Bash", {"command": "ls"}, "cart.py", {"type": "thinking", "thinking": "Look.", "signature": SIGNATURE}
    )
    session.call("Write", {"file_path": str(dsh.project / "gone.txt"), "content": "It was here.\n"})
    session.call("Edit", {"file_path": str(dsh.project / "cart.py"), "old_string": "1", "new_string": "2"})
    session.call("TodoWrite", {"todos": [{"content": "Ship it", "status": "pending"}]})
    session.assistant({"type": "tool_use", "id": "toolu_failed", "name": "Bash", "input": {"command": "make lint"}})
    session.user([{"type": "tool_result", "tool_use_id": "toolu_failed", "content": "No linter.", "is_error": True}])
    output = session.path.with_suffix("") / "tool-results/build.txt"
    output.parent.mkdir(parents=True)
    output.write_text(FULL_OUTPUT)
    session.call("Bash", {"command": "make"}, f"The rest is saved to: {output}")
    for prompt in PROMPTS[1:]:
        session.assistant(_ANSWER, usage={"input_tokens": 9, "output_tokens": 5})
        session.user(prompt)
    session.assistant({"type": "tool_use", "id": "toolu_open", "name": "Bash", "input": {"command": OPEN_COMMAND}})
    return session


def pi_session(dsh):
    """Writes a session of pi with the same prompts, signed thinking, saved output and open call."""
    session, output = dsh.session("pi", PROMPTS[0]), dsh.home / "pi-bash-0123abcd.log"
    output.write_text(FULL_OUTPUT)

    def assistant(*content):
        return {"role": "assistant", "provider": "acme", "model": "test-model", "content": content}

    def call(key, command):
        return {"type": "toolCall", "id": key, "name": "bash", "arguments": {"command": command}}

    thinking = {"type": "thinking", "thinking": "Look.", "thinkingSignature": SIGNATURE}
    result = {"role": "toolResult", "toolCallId": "call_made", "toolName": "bash"}
    result |= {"content": f"The rest is in {output}", "details": {"fullOutputPath": str(output)}}
    messages = [assistant(thinking, call("call_made", "make")), result]
    for prompt in PROMPTS[1:]:
        messages += [assistant({"type": "text", "text": _ANSWER}), {"role": "user", "content": prompt}]
    add_to_pi(session.path, *messages, assistant(call("call_open", OPEN_COMMAND)))
    return session


def add_to_pi(path, *messages):
    lines = path.read_text().splitlines()
    for message in messages:
        links = {"id": f"m{len(lines)}", "parentId": json.loads(lines[-1])["id"]}
        lines.append(json.dumps({"type": "message", **links, "timestamp": "2026-01-05T10:00:00Z", "message": message}))
    path.write_text("".join(f"{line}\n" for line in lines))
