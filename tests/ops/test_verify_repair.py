"""`dsh verify --repair` rebuilds a damaged store, and says truly what came back and what is gone."""

import shutil
from pathlib import Path

import pytest

from dsh_resume.store import Store, rebuild
from dsh_resume.store.repair import Repairer
from tests.ops.test_verify import sql
from tests.store.helpers import lines

MAIN_STREAM = "(SELECT stream FROM content WHERE id = 1)"


def talk(dsh, number, messages, agent="cc"):
    said = [lines(30, 10 * number + each).decode() for each in range(messages)]
    return dsh.session(agent, *said, session_id=f"{number:08}-0000-4000-8000-000000000000")


def capture(dsh, session, *options):
    return dsh.json("capture", "--session", session.path, *options)["id"]


@pytest.fixture
def ids(dsh):
    """Two snapshots of one session, and one of another."""
    dsh.configure("workspace: {enabled: false}\n")
    first = capture(dsh, talk(dsh, 1, 2))
    return [first, capture(dsh, talk(dsh, 1, 4), "--name", "good"), capture(dsh, talk(dsh, 2, 2))]


def delete_agents_files(dsh):
    shutil.rmtree(dsh.home / ".claude")


def spoil_first_session(dsh):
    sql(dsh, f"UPDATE extent SET frame = zeroblob(length(frame)) WHERE stream = {MAIN_STREAM}")


def overwrite_start(dsh, size=4096):
    file = dsh.store / "store.db"
    file.write_bytes(bytes(size) + file.read_bytes()[size:])


def stored(dsh):
    assert dsh.json("verify")["findings"] == []
    return {each["id"] for each in dsh.json("list", "--limit", 99)}


def sources(repaired):
    return {each["id"]: each["source"] for each in repaired["repair"]["recovered"]}


def push(dsh):
    dsh.json("remote", "add", "drive", dsh.home / "drive")
    dsh.json("push", "--allow-secrets")


def test_a_sound_or_absent_store_is_left_alone(dsh):
    assert dsh.json("verify", "--repair") == {"snapshots": 0, "findings": []}
    assert not dsh.store.exists()
    capture(dsh, talk(dsh, 1, 2))
    assert dsh("verify", "--repair")[:2] == (0, "Checked 1 snapshot: no damage.\n")
    assert not list(dsh.store.glob("damaged-*"))


@pytest.mark.parametrize("size", [100, 4096])
def test_a_zeroed_start_costs_nothing_and_the_file_is_kept_as_it_was(dsh, ids, size):
    delete_agents_files(dsh)
    before = dsh.json("list")
    overwrite_start(dsh, size)
    damaged = (dsh.store / "store.db").read_bytes()
    assert "dsh verify --repair" in dsh("list").refusal()
    assert "dsh verify --repair" in dsh("verify").out
    done = dsh("verify", "--repair")
    assert (done.code, done.out.splitlines()[-1]) == (0, "The store has 3 snapshots now. Nothing is lost.")
    (kept,) = dsh.store.glob("damaged-*")
    assert str(kept) in done.out
    assert (kept / "store.db").read_bytes() == damaged
    assert dsh.json("list") == before
    assert dsh.json("restore", "good", "--adapter", "pi")["written"]


@pytest.mark.parametrize("damage", [lambda file: file.write_bytes(b""), Path.unlink])
def test_with_nothing_left_of_the_file_the_agent_gives_every_snapshot_back(dsh, ids, damage):
    damage(dsh.store / "store.db")
    assert dsh("verify").code == 3
    talk(dsh, 1, 6)
    talk(dsh, 3, 2)
    assert sources(dsh.json("verify", "--repair")) == dict.fromkeys(ids, "agent")
    assert stored(dsh) == set(ids)
    assert dsh.json("inspect", "good")["id"] == ids[1]


def test_what_is_gone_is_named_and_the_rest_is_sound(dsh, ids):
    delete_agents_files(dsh)
    spoil_first_session(dsh)
    done = dsh("verify", "--repair")
    assert done.code == 3
    assert f"Snapshot {ids[1][:12]} (good) of cc session 00000001" in done.out
    assert done.out.endswith("Gone: 2 snapshots, with 1 whole session.\n")
    assert stored(dsh) == {ids[2]}
    assert capture(dsh, talk(dsh, 1, 4)) == dsh.json("inspect", "good")["id"] == ids[1]


def test_a_rewritten_session_is_saved_as_it_is_now_and_its_past_is_reported_gone(dsh, ids):
    spoil_first_session(dsh)
    dsh.session("cc", "Another start", "Fine.", session_id=talk(dsh, 1, 2).id)
    repaired = dsh.json("verify", "--repair", code=3)
    (new,) = sources(repaired)
    assert [(each["kind"], each["id"], each["intact"]) for each in repaired["findings"]] == [
        ("snapshot-lost", id_, new) for id_ in ids[:2]
    ]


def test_a_damaged_side_file_does_not_cost_the_conversation(dsh):
    session = talk(dsh, 1, 2)
    side = session.path.with_suffix("") / "tool-results" / "big.txt"
    side.parent.mkdir(parents=True)
    side.write_bytes(lines(300, 99))
    damaged = capture(dsh, session)
    side.unlink()
    later = capture(dsh, talk(dsh, 1, 4))
    delete_agents_files(dsh)
    sql(dsh, f"DELETE FROM extent WHERE stream = (SELECT stream FROM content WHERE length = {len(lines(300, 99))})")
    (lost,) = dsh.json("verify", "--repair", code=3)["repair"]["lost"]
    assert (lost["id"], lost["intact"]) == (damaged, later)
    assert stored(dsh) == {lost["partial"], later}
    with Store(dsh.store) as store:
        assert not store.is_received(lost["partial"])
    assert dsh.json("restore", lost["partial"], "--adapter", "pi")["written"]


def test_a_remote_heals_only_what_is_damaged(dsh, ids):
    push(dsh)
    delete_agents_files(dsh)
    spoil_first_session(dsh)
    assert sources(dsh.json("verify", "--repair")) == dict.fromkeys(ids[:2], "remote")
    assert stored(dsh) == set(ids)
    with Store(dsh.store) as store:
        assert not any(map(store.is_received, ids))


def test_a_remote_that_was_away_gives_the_rest_at_the_next_pull(dsh, ids):
    push(dsh)
    delete_agents_files(dsh)
    spoil_first_session(dsh)
    away = (dsh.home / "drive").rename(dsh.home / "away")
    (note,) = dsh.json("verify", "--repair", code=3)["repair"]["notes"]
    assert "`drive` could not be used" in note["message"]
    away.rename(dsh.home / "drive")
    assert dsh.json("pull")["snapshots"] == ids[:2]
    assert dsh.json("inspect", "good")["id"] == ids[1]


def test_pull_heals_what_verify_found(dsh, ids):
    push(dsh)
    spoil_first_session(dsh)
    assert dsh("verify").code == 3
    assert dsh("pull")[:2] == (0, "Healed 2 damaged snapshots.\n")
    assert stored(dsh) == set(ids)
    assert dsh.json("pull")["bytes"] == 0


def test_without_any_catalog_all_sources_are_used_and_the_doubt_is_reported(dsh, ids):
    forgotten = talk(dsh, 4, 2)
    capture(dsh, forgotten)
    dsh.configure("workspace: {enabled: false}\nexclude: [private]\n")
    push(dsh)
    dsh.json("forget", "--session", forgotten.id)
    dsh.json("push")
    unpushed = capture(dsh, talk(dsh, 3, 2))
    dsh.session("pi", cwd=dsh.home / "private")
    (dsh.store / "store.db").write_bytes(b"garbage" * 1000)
    (dsh.store / "store.db-recovery").unlink()
    repaired = dsh.json("verify", "--repair", code=3)
    assert sources(repaired) == dict.fromkeys(ids, "remote") | {unpushed: "agent"}
    assert [each["kind"] for each in repaired["findings"]] == ["catalog-incomplete", "events-incomplete"]


@pytest.mark.parametrize("agent", ["cc", "codex", "pi"])
def test_without_the_recovery_file_a_session_is_found_by_its_bytes(dsh, agent):
    session = talk(dsh, 1, 4, agent)
    capture(dsh, session)
    data = session.path.read_bytes()
    session.path.unlink()
    (dsh.store / "store.db-recovery").unlink()
    content = bytearray((dsh.store / "store.db").read_bytes())
    for (page,) in sql(dsh, "SELECT rootpage FROM sqlite_master WHERE name IN ('snapshot', 'value', 'content')"):
        content[(page - 1) * 1024 : page * 1024] = bytes(1024)
    (dsh.store / "store.db").write_bytes(content)
    (found,) = dsh.json("verify", "--repair", code=3)["repair"]["recovered"]
    assert (found["adapter"], found["session_id"], found["source"]) == (agent, session.id, "pages")
    with Store(dsh.store) as store:
        assert b"".join(store.chunks(found["id"], store.files(found["id"])[0][0])) == data
    assert dsh.json("restore", found["id"], "--adapter", "pi")["written"]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE snapshot SET created = 5 WHERE seq = 2",
        "UPDATE value SET crc = 0 WHERE id = (SELECT session FROM snapshot WHERE seq = 2)",
    ],
)
def test_a_recovery_file_that_was_made_after_the_damage_vouches_for_nothing(dsh, ids, statement):
    delete_agents_files(dsh)
    (dsh.store / "store.db-recovery").unlink()
    sql(dsh, statement)
    assert dsh("verify").code == 3
    repaired = dsh.json("verify", "--repair", code=3)
    assert [each["kind"] for each in repaired["findings"]] == ["catalog-incomplete"]
    assert sources(repaired) == {ids[1]: "pages"}


def test_what_was_forgotten_stays_so_and_forget_names_the_kept_file(dsh, ids):
    dsh.json("forget", "--session", talk(dsh, 2, 2).id)
    (dsh.store / "store.db").write_bytes(b"")
    kept = dsh.json("verify", "--repair")["repair"]["kept"]
    assert stored(dsh) == set(ids[:2])
    assert any(kept in note["message"] for note in dsh.json("forget", ids[0])["notes"])


@pytest.mark.parametrize(
    ("owner", "step"),
    [(rebuild, "_restore_latest"), (rebuild, "sync_folder"), (Repairer, "heal"), (Repairer, "finish")],
)
def test_an_interrupted_repair_is_reported_and_finished_by_the_next(dsh, ids, monkeypatch, owner, step):
    def interrupt(*_):
        raise KeyboardInterrupt

    spoil_first_session(dsh)
    overwrite_start(dsh)
    with monkeypatch.context() as patch:
        patch.setattr(owner, step, interrupt)
        assert dsh("verify", "--repair").code
    assert dsh("verify").code == 3
    assert Path(dsh.json("verify", "--repair")["repair"]["kept"]).is_dir()
    assert stored(dsh) == set(ids)


def test_a_store_of_a_newer_release_is_not_repaired(dsh, ids):
    sql(dsh, "PRAGMA user_version = 99")
    assert "newer" in dsh("verify", "--repair").refusal()
    assert not list(dsh.store.glob("damaged-*"))
