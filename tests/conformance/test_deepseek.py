"""What only DeepSeek Harness needs: it checks a whole file at each start, and its program is called as ours is."""

import struct
import zlib

import pytest

from tests.conformance import compare, marked
from tests.conformance.mocks import Reply
from tests.conformance.moves import capture, move
from tests.conformance.processes import wait_until
from tests.conformance.test_pairs import assert_whole

pytestmark = pytest.mark.conformance


def test_a_restored_session_is_listed_and_goes_on_with_calls_that_fit(recorded):
    """A file that lacks a system message works once, and is then refused. So this resumes twice."""
    source, _ = recorded("cc")
    target = source.world.agent("deepseek")
    restored = move(source, target)
    del source.world.env["DSH_HOME"]
    printed = source.world.dsh_json("resume", "--in", "deepseek", "--print")["resume_command"]
    source.world.run("sh", "-c", printed, stdin="First.")
    target.configure()
    assert target.listed() == [restored["session_id"]]
    request = target.resume(restored["session_id"])
    assert_whole(request, target)
    assert (list(compare.misfits(request)), "First." in request.texts("user")) == ([], True)


@pytest.mark.thorough
@pytest.mark.proves("hooks", "deepseek")
def test_hooks_alone_keep_a_session_that_comes_back_as_it_was(world):
    agent = world.agent("deepseek")
    world.dsh_json("hooks", "install", "--adapter", "deepseek")
    world.dsh_json("handoff", "install", "--adapter", "deepseek")
    session = marked.record(agent)
    assert world.model.requests[-1].mentions("continue-in-another-agent")
    agent.say("And the roof?", session.id, [Reply("The roof is slate.")])

    def is_kept():
        return "The roof is slate." in "".join(
            world.dsh("show", each["id"]).stdout for each in world.dsh_json("list")[:1]
        )

    wait_until(is_kept, lambda: "No hook saved the last turn.")
    for file in (file for pattern in agent.session_files for file in list(world.home.glob(pattern))):
        if file.is_file():
            file.unlink()
    world.project = world.home / "moved 灯塔"
    world.project.mkdir()
    world.dsh_json("restore", world.dsh_json("list")[0]["id"], "--original", "--cwd", world.project)
    request = agent.resume(session.id)
    assert (request.problems, marked.missing(request), request.mentions("The roof is slate.")) == ([], [], True)


@pytest.mark.thorough
def test_an_image_that_exif_turns_is_accepted(world):
    exif = b"eXIfMM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, 6, 0, 0)
    chunk, plain = struct.pack(">I", len(exif) - 4) + exif + struct.pack(">I", zlib.crc32(exif)), marked.png(31, 17)
    (image := world.project / "photo.png").write_bytes(plain[:33] + chunk + plain[33:])
    source, target = world.agent("pi"), world.agent("deepseek")
    source.record("Look.", image=image)
    assert len(target.resume(move(source, target)["session_id"]).images) == 1


@pytest.mark.thorough
def test_deepseeks_own_provider_is_sent_a_whole_history(recorded):
    source, _ = recorded("cc")
    target = source.world.agent("deepseek")
    (target.home / "cordis.patch.yml").unlink()
    source.world.env |= {"DEEPSEEK_BASE_URL": source.world.model.url, "DEEPSEEK_API_KEY": "made-up"}
    request = target.resume(move(source, target)["session_id"])
    assert request.body["model"].startswith("deepseek")
    assert (request.problems, set(marked.missing(request)) - {"pasted image", "tool's image"}) == ([], set())


@pytest.mark.thorough
def test_an_open_session_is_live(world):
    agent = world.agent("deepseek")
    with agent.conversation("session-open") as turn:
        turn("Stay.")
        wait_until(lambda: world.dsh_json("sessions"), lambda: "The session was never written.")
        assert [each["live"] for each in world.dsh_json("sessions")] == [True]
    assert [each["live"] for each in world.dsh_json("sessions")] == [False]
    assert capture(agent)["session_id"] == "session-open"
