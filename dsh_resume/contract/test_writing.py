"""Tests that a writer creates a new, private session, whole or not at all, that reads back as it was given."""

import os
import stat
from collections.abc import Iterator

import pytest

from dsh_resume.contract.bench import Bench
from dsh_resume.contract.samples import AWKWARD_TEXTS, TITLE, chat, messages, node
from dsh_resume.sdk import DshError, SideFile, Target, Transcript

pytestmark = pytest.mark.needs("write")


def test_the_conversation_comes_back(bench: Bench) -> None:
    context = bench.context(bench.write(chat()))
    assert messages(context) == messages(chat())
    assert context[-1].ours, "the message about the move must be written, and last"


def test_any_text_comes_back(bench: Bench) -> None:
    nodes = [message for text in AWKWARD_TEXTS for message in (node("user", text), node("assistant", text))]
    assert messages(bench.context(bench.write(nodes))) == messages(nodes)


def test_the_title_comes_back(bench: Bench) -> None:
    restored = bench.write(chat())
    assert TITLE in restored.title
    assert bench.find(restored).summary.title == restored.title


def test_the_origin_comes_back(bench: Bench) -> None:
    restored = bench.write(chat())
    origin = bench.read(bench.find(restored)).head.origin
    assert origin is not None
    assert (origin.snapshot, origin.leaf) == (restored.snapshot, "n5")


def test_its_own_session_is_restored(bench: Bench) -> None:
    restored = bench.restore(bench.capture(bench.sample()))
    assert (restored.grade == "native") == ("native" in bench.adapter.capabilities)
    assert messages(bench.context(restored)) == messages(chat())
    origin = bench.read(bench.find(restored)).head.origin
    assert origin is not None
    assert origin.snapshot == restored.snapshot


def test_each_restore_is_a_new_session_and_leaves_the_others(bench: Bench) -> None:
    first = bench.sample()
    before, snapshot = bench.collected(first), bench.capture(first)
    ids = {first.summary.session_id, bench.restore(snapshot).session_id, bench.restore(snapshot).session_id}
    assert len(ids) == 3
    assert ids <= set(bench.sessions())
    assert bench.collected(first) == before


def test_a_session_in_the_way_is_not_overwritten(bench: Bench, monkeypatch: pytest.MonkeyPatch) -> None:
    target = bench.adapter.target(bench.project, bench.runtime.now())
    monkeypatch.setattr(bench.adapter, "target", lambda _cwd, _now: target)
    bench.write(chat())
    before = bench.files()
    with pytest.raises(DshError):
        bench.write(chat(1))
    assert bench.files() == before


@pytest.mark.skipif(os.name == "nt", reason="Windows has no file modes")
def test_new_files_are_private(bench: Bench) -> None:
    before = bench.files()
    bench.write(chat())
    modes = {path: oct(stat.S_IMODE(path.stat().st_mode)) for path in bench.files() if path not in before}
    assert modes == dict.fromkeys(modes, "0o600")


def test_a_dry_run_writes_nothing(bench: Bench) -> None:
    before = bench.files()
    bench.restore(bench.foreign_snapshot(chat()), dry_run=True)
    assert bench.files() == before


def test_a_failed_write_leaves_nothing(bench: Bench, monkeypatch: pytest.MonkeyPatch) -> None:
    bench.write(chat())  # An empty database, made for the first session, would be no harm.
    before, write = bench.files(), bench.adapter.write

    def fail_at_the_end(transcript: Transcript, target: Target) -> Iterator[bytes | SideFile]:
        yield from write(transcript, target)
        raise DshError("The writer gave up.")

    monkeypatch.setattr(bench.adapter, "write", fail_at_the_end)
    with pytest.raises(DshError, match="The writer gave up"):
        bench.write(chat())
    assert bench.files() == before
