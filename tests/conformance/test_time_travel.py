"""Back to an earlier turn, with the files as they were, in another agent. Only the hooks take snapshots."""

import pytest

from tests.conformance.mocks import Reply
from tests.conformance.test_hooks import hooked
from tests.support.hooks import wait_for_hooks

pytestmark = pytest.mark.conformance

# The prompt, a file that the agent's own tool writes, and a command.
TURNS = [
    ("Light the lamp.", "lamp.txt", "echo oak >> door.txt; git add door.txt"),
    ("Ring the bell.", "bell ü.txt", r"printf '\0\377' > tide.bin; chmod +x lamp.txt; mv log.txt diary.txt"),
    ("Paint the tower.", "tower.txt", "echo pink > door.txt; rm tide.bin lamp.txt"),
]


def tree(folder):
    return {
        path.relative_to(folder): (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in folder.rglob("*")
        if path.is_file() and ".git" not in path.relative_to(folder).parts
    }


def untouched(folder):
    """With `.git`, and with times, so that even a file written anew with the same bytes shows."""
    return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def git(world, *arguments):
    done = world.run("git", "--no-optional-locks", "-c", "user.name=T", "-c", "user.email=t@example.org", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("source_name", "target_name"), [("cc", "codex"), ("codex", "pi")])
def test_turn_two_comes_back_with_its_files_in_another_agent(world, source_name, target_name):
    original, retry = world.project, world.home / "second try"
    for name in ("door.txt", "log.txt"):
        (original / name).write_text(f"The {name}\n")
    git(world, "init", "-q")
    git(world, "add", ".")
    git(world, "commit", "-qm", "First")
    source, home = hooked(world, source_name)
    session, states = None, []
    for prompt, name, command in TURNS:
        script = [
            Reply(calls=[source.write(name, "New.\n")]),
            Reply(calls=[source.run(command)]),
            Reply(f"{name} is done."),
        ]
        if session:
            source.say(prompt, session, script)
        else:
            session = source.record(prompt, script).id
        wait_for_hooks(home)
        states.append((tree(original), git(world, "status", "--porcelain"), git(world, "rev-parse", "HEAD")))
    assert states[0] != states[1] != states[2]
    before = untouched(original)

    world.env["DSH_RESUME_HOME"] = str(home)
    world.agent(target_name)
    restored = world.dsh_json("restore", "latest", "--turn", "2", "--workspace", retry, "--adapter", target_name)

    world.project = retry
    assert (tree(retry), git(world, "status", "--porcelain"), git(world, "rev-parse", "HEAD")) == states[1]
    assert [note for note in restored["notes"] if note["level"] != "info"] == []
    request = world.agent(target_name).resume(restored["session_id"])
    assert request.problems == []
    assert all(request.mentions(text) for text in ("Light the lamp.", "Ring the bell.", "bell ü.txt is done."))
    assert not any(request.mentions(text) for text in ("Paint the tower.", "tower.txt"))
    assert untouched(original) == before
