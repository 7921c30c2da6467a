"""Two laptops take turns on one conversation, by `dsh sync` and `dsh resume --apply` alone. No hook is installed."""

import pytest

from tests.conformance.mocks import Reply
from tests.conformance.test_two_homes import away
from tests.conformance.world import World
from tests.support.laptops import FIRST_COMMIT, exact, sh, work

pytestmark = pytest.mark.conformance

GIT = "git -c user.name=T -c user.email=t@example.org"
CHORES = [
    "echo one >> src/a.txt",
    f"git add -A; {GIT} commit -qm Two; echo two >> src/a.txt",
    "git mv src/b.txt src/bell.txt; chmod +x src/c.txt",
    "rm src/d.txt step-1.txt; ln -s src/a.txt link",
    f"git switch -qc topic; git add -A; {GIT} commit -qm Five",
    "echo six >> src/a.txt; git add src; echo more >> src/a.txt",
    f"{GIT} commit -qam Seven; git push -q origin topic",
    "rm link; mkdir link; echo eight > link/inside; echo out > build/result",
    f"git add -A; {GIT} commit -qm Nine; git switch -q main; git merge -q topic",
    "git rm -qr src; echo ten > README.md",
]


@pytest.mark.parametrize(
    "names",
    [("cc", "codex"), *(pytest.param(pair, marks=pytest.mark.thorough) for pair in (("cc", "cc"), ("pi", "codex")))],
    ids="-".join,
)
def test_two_clones_take_five_turns_each(tmp_path, names):
    with World(tmp_path / "anna") as office, World(tmp_path / "b", project=tmp_path / "b/home/src/tower") as home:
        origin = tmp_path / "origin.git"
        sh(tmp_path, "git init -q --bare -b main origin.git")
        sh(office.project, f"git clone -q {origin} .; {FIRST_COMMIT}\ngit push -q origin HEAD:main")
        sh(home.project, f"git clone -q {origin} .")
        for world in (office, home):
            world.dsh_json("remote", "add", "share", tmp_path / "share")
            sh(world.project, f"echo PLACE={world.root.name} > .env; mkdir build")
        secrets = {world: (world.project / ".env").stat() for world in (office, home)}
        left, conversations = None, set()
        for number, chore in enumerate(CHORES, 1):
            world, other = (office, home) if number % 2 else (home, office)
            agent = world.agent(names[1 - number % 2])
            script = [
                Reply(calls=[agent.write(f"step-{number}.txt", "New.\n")]),
                Reply(calls=[agent.run(f"set -e; {chore}; expr 7000 + {number}")]),
                Reply(f"Step {number} is done."),
            ]
            with away(other):
                world.dsh_json("sync")
                start = len(world.model.requests)
                if left is None:
                    agent.record(f"Do step {number}.", script)
                else:
                    agent.say(f"Do step {number}.", arrive(world, agent.name, left), script)
                request = [each for each in world.model.requests[start:] if each.tools][-1]
                check_history(request, number)
                left = work(world.project)
                world.dsh_json("sync")
                (row,) = world.dsh_json("status")["conversations"]
                assert (row["turns"], len(row["heads"])) == (number, 1)
                conversations.add(row["id"])
        assert len(conversations) == 1
        for world, before in secrets.items():
            now = (world.project / ".env").stat()
            assert (now.st_ino, now.st_ctime_ns) == (before.st_ino, before.st_ctime_ns)


def arrive(world, name, left):
    """Apply, undo and apply again, and return the session's id."""
    before = exact(world.project)
    resumed = world.dsh_json("resume", "--apply", "--in", name)
    assert work(world.project) == left
    assert [note for note in resumed["notes"] if note["level"] == "warning"] == []
    world.dsh_json(*resumed["undo"])
    assert exact(world.project) == before
    again = world.dsh_json("resume", "--apply", "--in", name)
    assert (work(world.project), again["session_id"]) == (left, resumed["session_id"])
    return again["session_id"]


def check_history(request, number):
    said = "\n".join(request.texts("user", "assistant"))
    words = [text for step in range(1, number + 1) for text in (f"Do step {step}.", f"Step {step} is done.")][:-1]
    assert (request.problems, [said.count(text) for text in words]) == ([], [1] * len(words))
    assert sorted(words, key=said.index) == words
    results = "\n".join(result.text for result in request.results)
    assert [step for step in range(1, number + 1) if str(7000 + step) not in results] == []
