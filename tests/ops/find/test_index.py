"""The index of `dsh find` follows the sessions, and survives damage, locks and a read-only disk."""

import json
import os
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from dsh_resume.ops import find_index, find_reading
from dsh_resume.ops.discovery import choose_session
from dsh_resume.ops.find import OUTPUT_TO_COME, find
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.traces import trace_of
from dsh_resume.sdk.reading import read_session
from dsh_resume.search_index import shelf
from dsh_resume.search_index.documents import Kind
from dsh_resume.system import detach
from tests.adapters.synapse.threads import Thread
from tests.support.sessions import AGENTS
from tests.support.shared import shared_files
from tests.support.windows import is_private


def rows(desk, *words):
    return desk.dsh.json("find", *words)


def index_of(desk):
    return desk.home / "dsh/cache/find.sqlite"


def work(player, word):
    player.prompt(f"Work on {word}")
    player.call(call := f"call-{word}-{'0' * 20}", f"echo output{word}")
    player.result(call)
    player.answer(f"Done with {word}")
    return player


@pytest.fixture
def counts(monkeypatch):
    """The nodes that are read and the texts that are tokenized."""
    nodes, texts = [], []
    add, indexed = find_reading._Reader.add, shelf._indexed
    monkeypatch.setattr(find_reading._Reader, "add", lambda reader, node: nodes.append(node) or add(reader, node))
    monkeypatch.setattr(shelf, "_indexed", lambda text: texts.append(text) or indexed(text))
    return nodes, texts


@pytest.mark.parametrize("agent", AGENTS)
def test_only_what_was_appended_is_read(desk, counts, agent):
    player = desk.begin(agent)
    for number in range(10):
        work(player, f"w{number}")
    rows(desk, "w1")
    for turn, word in ((11, "walrus"), (12, "otter")):
        for count in counts:
            count.clear()
        desk.autosave(player)
        rows(desk, "w1")
        assert counts == ([], [])
        work(player, word)
        assert [(row["turn"], row["turns"]) for row in rows(desk, word)] == [(turn, turn)]
        assert len(counts[0]) <= 8
        assert [word.encode() in text for text in counts[1]] == [True] * 3


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.thorough) for n in range(1, 30))])
def test_rows_are_those_of_status_and_of_a_new_index(desk, seed):
    generator = random.Random(seed)
    players, words = [work(desk.begin(AGENTS[seed % 3]), "first")], []
    for step in range(14):
        player = generator.choice(players)
        match generator.choice(
            ["work"] * 4 + ["prompt", "limit", "rewind", "compact", "fork", "move", "save", "delete"]
        ):
            case "work":
                words.append(f"w{step}x")
                work(player, words[-1])
            case "prompt":
                player.prompt("Wait")
            case "limit":
                player.hit_limit()
            case "rewind":
                words.append(f"w{step}x")
                work(player, words[-1])
                rows(desk, "first")
                player.rewind(f"Work on {words[-1]}")
            case "compact":
                player.compact("The first work is done")
            case "fork":
                players.append(player.fork())
            case "move":
                players.append(desk.player(desk.dsh.json("switch", generator.choice(AGENTS), "--session", player.path)))
            case "save":
                desk.autosave(player)
            case "delete" if players[1:]:
                desk.autosave(player)
                player.path.unlink()
                players.remove(player)
        listed = {row["id"]: row for row in desk.dsh.json("status", "--all")["conversations"]}
        found = {row["id"]: row for row in rows(desk, "first")}
        assert found.keys() == listed.keys()
        assert all(found[key].items() >= listed[key].items() for key in found)

    def answers():
        return [[(row["id"], row["turn"], row["excerpt"], row["match"]) for row in rows(desk, word)] for word in words]

    kept = answers()
    index_of(desk).unlink()
    assert all(kept)
    assert kept == answers()


@pytest.mark.parametrize("path", shared_files("corpus/cc/git-sync/*.jsonl", "corpus/codex/agentv/*.jsonl")[::3])
def test_some_recorded_sessions_read_alike_whole_skimmed_and_in_pieces(dsh, path):
    read_alike(dsh, path)


@pytest.mark.thorough
@pytest.mark.parametrize("path", shared_files("corpus/**/*.jsonl", "cases/*.jsonl"))
def test_all_recorded_sessions_read_alike_whole_skimmed_and_in_pieces(dsh, path):
    read_alike(dsh, path)


def read_alike(dsh, path):
    def summary(facts):
        return facts.turns, facts.updated, facts.hit_limit, facts.seeds, facts.origin

    def said(passages):
        return [(each.digest, each.turn, each.branch) for each in passages if Kind.TITLE < each.kind <= Kind.REPLY]

    copy, lines = dsh.home / path.name, path.read_bytes().splitlines(keepends=True)
    shutil.copy(path, copy)
    with Runtime() as runtime:
        if dsh("show", "--json").code and dsh("doctor", "--session", copy).code == 1:
            pytest.skip("it holds no conversation")
        session = choose_session(runtime, None, str(copy))
        trace = trace_of(read_session(session.adapter, session.adapter.collect(session.source)))
        whole, skimmed = (find_reading.read_live(session, None, skim=skim) for skim in (False, True))
        expected = trace.turns, trace.updated or session.updated, trace.hit_limit, trace.seeds
        assert summary(whole.facts)[:4] == expected
        assert summary(skimmed.facts) == summary(whole.facts)
        assert [each[:2] for each in said(skimmed.passages.passages)] == [
            each[:2] for each in said(whole.passages.passages)
        ]
        facts, passages = None, []
        for end in [*range(1, len(lines), len(lines) // 12 + 1), len(lines)]:
            copy.write_bytes(b"".join(lines[:end]))
            facts, new, from_line, _ = find_reading.read_live(session, facts, skim=False)
            passages = [each for each in passages if each.line < from_line] + new.passages
        assert (summary(facts), said(passages)) == (summary(whole.facts), said(whole.passages.passages))


def test_deleted_and_rewritten_sessions_are_found_while_the_store_has_them(desk):
    saved, unsaved, rewritten = (work(desk.begin("cc"), word).turn("more") for word in ("walrus", "otter", "beluga"))
    snapshots = [desk.autosave(player) for player in (saved, rewritten)]
    assert all(rows(desk, word) for word in ("walrus", "otter", "beluga"))
    for player in (saved, unsaved):
        player.path.unlink()
    rewritten.path.write_text(rewritten.path.read_text().replace("beluga", "shrimp"))
    rewritten.turn("and more")
    assert [rows(desk, word)[0]["match"]["snapshot"] for word in ("outputwalrus", "beluga", "shrimp")] == [
        *snapshots,
        None,
    ]
    assert (rows(desk, "otter"), rows(desk, "walrus")[0]["heads"][0]["in_agent"]) == ([], False)
    assert desk.dsh.json("resume", "outputwalrus")["action"] == "undelete"


def test_the_threads_of_one_database_are_found_apart(dsh):
    def found(word):
        return [row["heads"][0]["session_id"] for row in dsh.json("find", word)]

    first = Thread.of(dsh.project, "one").chat("walrus", "Done.")
    Thread.of(dsh.project, "two").chat("otter", "Done.")
    assert (found("walrus"), found("otter")) == (["one"], ["two"])
    first.chat("walrus", "Done.", "Go on", "A beluga")
    assert found("beluga") == ["one"]


def test_a_first_answer_does_not_wait_for_tool_output(desk, monkeypatch):
    monkeypatch.setattr(find_index, "_SKIM_FROM", 0)
    for agent in AGENTS:
        work(work(desk.begin(agent), "walrus"), "otter")

    def answer(words, **options):
        with Runtime() as runtime:
            return len(find(words, **options, runtime=runtime)), OUTPUT_TO_COME in runtime.warnings.notes

    assert [answer("otter"), answer("otter"), answer("outputotter")] == [(3, True), (3, False), (3, False)]
    for words, options in (("outputotter", {}), ("otter", {"wait": True})):
        index_of(desk).unlink()
        assert answer(words, **options) == (3, False)
    index_of(desk).unlink()
    answer("otter")
    with find_index.file_lock(index_of(desk).with_suffix(".lock")):
        assert answer("otter") == (3, True)
    with Runtime() as runtime:
        find_index.finish_index(runtime)
    monkeypatch.setattr(find_index, "read_live", None)
    assert answer("outputotter") == (3, False)


def test_the_command_leaves_the_tool_output_to_the_background(desk, monkeypatch):
    monkeypatch.setattr(find_index, "_SKIM_FROM", 0)
    monkeypatch.setattr("dsh_resume.system.detach.call_detached", lambda function: detach._call(function, (), b""))
    work(work(desk.begin("cc"), "walrus"), "otter")
    done = desk.dsh("find", "otter")
    assert "Work on otter" in done.out
    assert "Tool output is still to come" in done.err
    monkeypatch.setattr(find_index, "read_live", None)
    assert len(rows(desk, "outputotter")) == 1


@pytest.mark.parametrize("damage", ["garble", "cut", "empty", "folder", "version", "table", "facts", "body", "words"])
def test_a_damaged_index_is_rebuilt(desk, damage):
    work(desk.begin("cc"), "walrus")
    before, file = rows(desk, "walrus"), index_of(desk)
    statements = {
        "version": "DELETE FROM said_data; PRAGMA user_version = 99",
        "table": "DROP TABLE passage",
        "facts": "UPDATE document SET facts = 7",
        "body": "UPDATE body SET text = x'00'",
        "words": "DELETE FROM said_data WHERE id > 10",
    }
    if damage in statements:
        with closing(sqlite3.connect(file)) as connection:
            connection.executescript(statements[damage])
    elif damage == "folder":
        file.unlink()
        file.mkdir()
    else:
        file.write_bytes({"garble": b"junk" * 999, "cut": file.read_bytes()[:9000], "empty": b""}[damage])
    assert rows(desk, "walrus") == before
    assert damage == "folder" or is_private(file)


def test_an_interrupted_build_goes_on(desk, monkeypatch, counts):
    monkeypatch.setattr(find_index, "_BATCH", 0)
    for number in range(4):
        work(desk.begin("cc"), f"walrus {number}")

    def interrupt(doing, done, _total):
        if (doing, done) == ("Indexing conversations", 3):
            raise KeyboardInterrupt

    with Runtime(progress=interrupt) as runtime, pytest.raises(KeyboardInterrupt):
        find("walrus", runtime=runtime)
    assert (len(rows(desk, "outputwalrus")), len(counts[0])) == (4, 16)


@pytest.mark.parametrize("lock", ["IMMEDIATE", "EXCLUSIVE"])
def test_another_process_that_holds_the_lock_is_not_waited_for(desk, monkeypatch, lock):
    monkeypatch.setattr(find_index, "_PATIENCE", 0)
    player = work(desk.begin("cc"), "walrus")
    work(desk.begin("pi"), "walrus")
    rows(desk, "walrus")
    with closing(sqlite3.connect(index_of(desk), isolation_level=None)) as other:
        other.execute(f"BEGIN {lock}")
        for word in ("otter", "beluga"):
            work(player, word)
            assert (len(rows(desk, "walrus")), len(rows(desk, f"output{word}"))) == (2, 1)
    player.path.unlink()
    assert rows(desk, "otter") == []


def test_a_capture_makes_nothing_be_read_into_memory(desk, monkeypatch, counts):
    monkeypatch.setattr(find_index, "_PATIENCE", 0)
    player = work(desk.begin("cc"), "walrus")
    before = rows(desk, "outputwalrus")
    desk.autosave(player)
    counts[0].clear()
    with closing(sqlite3.connect(index_of(desk), isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        monkeypatch.setattr(find_index, "read_live", None)
        assert (rows(desk, "outputwalrus"), len(before), counts[0]) == (before, 1, [])


def test_an_index_in_memory_is_kept_and_says_when_it_is_full(desk, monkeypatch, counts):
    monkeypatch.setattr(find_index, "_SKIM_FROM", 0)
    work(work(desk.begin("cc"), "walrus"), "otter")
    index_of(desk).mkdir(parents=True)

    def answer():
        with Runtime() as runtime:
            return len(find("outputotter", wait=True, runtime=runtime)), [note.kind for note in runtime.warnings.notes]

    with monkeypatch.context() as full:
        full.setattr(find_index, "_MOST_IN_MEMORY", 0)
        assert answer() == (0, ["tool-output-not-searched"])
    assert answer() == (1, [])
    counts[0].clear()
    assert (answer(), counts[0]) == ((1, []), [])


@pytest.mark.parametrize("is_indexed", [True, False])
def test_it_answers_where_nothing_can_be_written(desk, is_indexed):
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    if prefix and (not shutil.which("setpriv") or desk.dsh.process("--version", prefix=prefix).code):
        pytest.skip("root ignores file modes, and setpriv cannot change that here")
    deleted, growing = (work(desk.begin(agent), "walrus") for agent in ("pi", "cc"))
    desk.autosave(deleted)
    deleted.path.unlink()
    if is_indexed:
        rows(desk, "walrus")
    work(growing, "otter")
    paths = [desk.home / "dsh", *(desk.home / "dsh").rglob("*")]
    for path in paths:
        path.chmod(0o500 if path.is_dir() else 0o400)
    done = desk.dsh.process("find", "walrus", "--json", prefix=prefix)
    for path in paths:
        path.chmod(0o700)
    assert (done.code, done.err) == (0, "")
    assert sorted(row["turns"] for row in json.loads(done.out)) == [1, 2]
