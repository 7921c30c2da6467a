"""`latest` and the lists never take an older state for the newest, and a head's files are those of where it ran."""

import subprocess

import pytest

from tests.support.sessions import AGENTS
from tests.support.work import kinds


@pytest.mark.parametrize("arrives_last", ["the old session", "the pull"])
def test_a_bulk_capture_of_an_old_session_does_not_displace_what_was_pulled(desk, arrives_last):
    desk.begin("cc", "Today")
    today = desk.dsh.json("capture")["id"]
    desk.dsh.json("push")
    desk.go_to("home")
    with desk.clock(days=-365):
        desk.begin("cc", "Last year")
    for command in [["capture", "--all"], ["pull"]][:: 1 if arrives_last == "the pull" else -1]:
        desk.dsh.json(*command)
    assert desk.latest() == today


@pytest.mark.parametrize("way", ["one pull", "two pulls", "a bundle", "two bundles, the newer first"])
def test_a_clock_that_was_fast_does_not_make_the_earlier_snapshot_the_newest(desk, way):
    dsh, bundles = desk.dsh, [desk.home / "1.dsh", desk.home / "2.dsh"]
    with desk.clock(hours=2):
        session = desk.begin("cc", "Early")
        early = dsh.json("capture")["id"]
    if way == "two pulls":
        desk.travel("home")
        desk.go_to("office")
    session.turn("Later")
    later = dsh.json("capture")["id"]
    if way.endswith(("pull", "pulls")):
        desk.travel("home")
    else:
        dsh.json("export", later, *(["--history"] if way == "a bundle" else []), "-o", bundles[0])
        dsh.json("export", early, "-o", bundles[1])
        desk.go_to("home")
        for bundle in bundles:
            dsh.json("import", bundle)
    assert desk.latest() == later
    assert [each["id"] for each in dsh.json("list")] == [later, early]
    assert [each["id"] for each in dsh.json("log")["nodes"]] == [later, early]
    assert dsh.json("sessions")[0]["updated"] < dsh.json("list")[1]["created"]
    assert desk.prompts(dsh.json("restore", "latest")) == ["Early", "Later"]


def test_a_pull_keeps_the_order_of_a_session_that_shrank_while_the_clock_was_set_back(desk):
    with desk.clock(hours=2):
        session = desk.begin("cc", "First")
        short = session.path.read_bytes()
        desk.autosave(session.turn("A long second turn"))
    session.path.write_bytes(short)
    desk.autosave(session.turn("Short"))
    here = [(each["id"], each["parent"]) for each in desk.dsh.json("list")]
    desk.travel("home")
    assert [(each["id"], each["parent"]) for each in desk.dsh.json("list")] == here


@pytest.mark.parametrize("agent", AGENTS)
def test_opening_or_restoring_an_old_conversation_does_not_make_it_the_latest(desk, agent):
    old = desk.begin(agent, "Old")
    first = desk.autosave(old)
    newest = desk.autosave(desk.begin("cc", "New"))
    old.open_and_quit()
    desk.autosave(old, "exit")
    assert desk.latest() == newest
    copy = desk.player(desk.dsh.json("restore", first, "--adapter", "codex"))
    desk.autosave(copy, "exit")
    desk.dsh.json("resume", old.id, "--in", "pi")
    assert desk.latest() == newest
    assert desk.autosave(copy.turn("More")) == desk.latest()


@pytest.mark.parametrize("is_explicit", [True, False])
def test_after_the_clock_is_set_back_new_work_is_the_latest(desk, is_explicit):
    with desk.clock(days=365):
        ahead = desk.begin("cc", "With a fast clock")
        desk.dsh.json("capture") if is_explicit else desk.autosave(ahead)
    with desk.clock(days=-30):
        old = desk.begin("cc", "Last month")
    first = desk.latest()
    desk.autosave(old)
    assert desk.latest() == first
    assert desk.autosave(desk.begin("pi", "Today")) == desk.latest()


def built(desk, ref):
    folder = desk.home / f"built-{len(list(desk.home.glob('built-*')))}"
    restored = desk.dsh.json("restore", ref, "--workspace", folder)
    assert kinds(restored)["workspace-state"]["level"] == "info"
    return (folder / "cart.py").read_text()


@pytest.fixture
def pulled(desk):
    """A session and its files came from the office. At home the folder still has the files of last week."""
    for command in (
        "init -q -b main",
        "-c user.name=T -c user.email=t@example.invalid commit -q --allow-empty -m Start",
    ):
        subprocess.run(["git", *command.split()], check=True)
    (desk.dsh.project / "cart.py").write_text("from the office")
    session = desk.begin("cc", "First")
    desk.autosave(session)
    desk.travel("home")
    (desk.dsh.project / "cart.py").write_text("of last week")
    return session


def test_an_untouched_copy_never_replaces_the_workspace_of_its_origin(desk, pulled):
    copy = desk.player(desk.dsh.json("restore", "latest"))
    desk.dsh.json("switch", "codex", "--dry-run")
    assert built(desk, "latest") == "from the office"
    captured = desk.dsh.json("capture", "--session", copy.id, "--with-workspace")
    assert (captured["workspace"], built(desk, "latest")) == (True, "from the office")


def test_the_workspace_of_a_head_is_that_of_where_its_last_turn_ran(desk, pulled):
    conversation = desk.dsh.json("status")["conversations"][0]["id"]
    here = desk.carried(pulled, pulled.path.read_bytes())
    for _ in range(2):  # With the very same file, and after it was opened.
        desk.autosave(here)
        assert [built(desk, ref) for ref in ("latest", conversation, here.id)] == ["from the office"] * 3
        here.open_and_quit()
    desk.travel("office")
    assert built(desk, "latest") == "from the office"

    desk.go_to("home")
    (desk.dsh.project / "cart.py").write_text("from home")
    desk.autosave(here.turn("Second"))
    desk.travel("office")
    (desk.dsh.project / "cart.py").write_text("from the office")
    desk.autosave(pulled, "exit")
    assert [built(desk, ref) for ref in ("latest", conversation)] == ["from home"] * 2
