"""From the office to home and back, with the files. Each machine is out of the other's reach while that one works."""

from contextlib import contextmanager

import pyrage
import pytest

from tests.conformance import marked
from tests.conformance.mocks import Reply
from tests.conformance.moves import MOVED
from tests.conformance.test_round_trip import made
from tests.conformance.test_time_travel import git, tree
from tests.conformance.world import World

pytestmark = pytest.mark.conformance

COMMIT = "git -c user.name=T -c user.email=t@example.org commit -qm"
CHORE = f"git add door.txt; {COMMIT} Door; echo pine >> door.txt; git add north.txt; rm old.txt"
QUESTION, REPLY = "Count the steps.", "I counted them."


class Folder:
    """A shared folder as the remote."""

    def __init__(self, folder, worlds):
        for world in worlds:
            world.dsh_json("remote", "add", "share", folder / "share")

    def send(self, world):
        world.dsh_json("push")

    def receive(self, world):
        world.dsh_json("pull")


class Bundle:
    """One encrypted file each way."""

    def __init__(self, folder, _worlds):
        self._file, self._key, self._identity = (
            folder / "work.dsh",
            folder / "key.txt",
            pyrage.x25519.Identity.generate(),
        )
        self._key.write_text(f"{self._identity}\n")

    def send(self, world):
        world.dsh_json("export", "latest", "-o", self._file, "--recipient", str(self._identity.to_public()))
        assert self._file.read_bytes().startswith(b"age-encryption.org/")

    def receive(self, world):
        world.dsh_json("import", self._file, "--identity", self._key)
        self._file.unlink()


@contextmanager
def away(world):
    hidden = world.root.rename(world.root.with_name("out of reach"))
    try:
        yield
    finally:
        hidden.rename(world.root)


def files(world):
    return tree(world.project), git(world, "status", "--porcelain"), git(world, "log", "--format=%H %s")


def prepare(office, home):
    """Two clones of a remote that neither can reach: git is sent to a missing folder instead."""
    (office.project / "old.txt").write_text("Pushed long ago.\n")
    for arguments in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "First"]):
        git(office, *arguments)
    git(office, "remote", "add", "origin", "https://example.invalid/team/light.git")
    git(office, "update-ref", "refs/remotes/origin/main", "HEAD")
    git(home, "clone", "-q", office.project, ".")
    git(home, "remote", "set-url", "origin", "git@example.invalid:team/light")
    for world in (office, home):
        for address in ("https://example.invalid/", "git@example.invalid:"):
            git(world, "config", "--global", "--add", f"url.{world.root}/missing/.insteadOf", address)


def arrive(world, name):
    """Run in the machine's clone. The world then works in the folder that was built."""
    world.agent(name)
    restored = world.dsh_json("restore", "latest", "--adapter", name, "--workspace", world.home / "carried on")
    assert [note for note in restored["notes"] if note["level"] == "warning"] == []
    world.project = world.home / "carried on"
    return world.agent(name), restored["session_id"]


@pytest.mark.parametrize(("way", "first", "second"), [(Folder, "cc", "codex"), (Bundle, "pi", "cc")])
def test_the_work_goes_to_another_machine_and_back(tmp_path, way, first, second):
    with World(tmp_path / "anna") as office, World(tmp_path / "b", project=tmp_path / "b/home/src/tower") as home:
        prepare(office, home)
        carrier = way(tmp_path, (office, home))
        agent = office.agent(first)
        session = marked.record(agent).id
        agent.say("Commit the door.", session, [Reply(calls=[agent.run(CHORE)]), Reply("Committed.")])
        own, left = office.model.requests[-1], files(office)
        assert ({" M door.txt", "A  north.txt", " D old.txt", "?? upkeep.md"} - set(left[1].splitlines())) == set()
        assert left[2].split()[1::2] == ["Door", "First"]
        office.dsh_json("capture", "--adapter", first)
        carrier.send(office)

        with away(office):
            carrier.receive(home)
            agent, visit = arrive(home, second)
            assert files(home) == left
            start = len(home.model.requests)
            count = agent.run(f"expr 200 + 19 | tee steps.txt; {COMMIT} North")
            agent.say(QUESTION, visit, [Reply(thinking="At home.", calls=[count]), Reply(REPLY)])
            there = next(each for each in home.model.requests[start:] if each.calls)
            assert marked.missing(there) == []
            assert there.mentions(f"is now in {home.project}")
            left = files(home)
            assert left[2].split()[1::2] == ["North", "Door", "First"]
            home.dsh_json("capture", "--adapter", second)
            carrier.send(home)

        with away(home):
            carrier.receive(office)
            before = str(office.project)
            agent, returned = arrive(office, first)
            assert files(office) == left
            back = agent.resume(returned)

    assert (back.problems, back.refused, marked.missing(back)) == ([], 0, [])
    assert own.reasoning
    assert repr(made(back)[:-1]).replace(str(office.project), before) == repr(made(own))
    assert (back.results[-1].call_id, "219" in back.results[-1].text) == (back.calls[-1].id, True)
    said = "\n".join(back.texts("user", "assistant"))
    assert said.index(marked.ANSWER) < said.index(QUESTION) < said.index(REPLY) < said.index(MOVED)
    assert said.count(MOVED) == 1
