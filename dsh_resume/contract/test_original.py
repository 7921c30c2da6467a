"""Tests what `dsh restore --original` needs: a deleted session comes back as it was, and nothing else is touched."""

import os
from functools import partial
from pathlib import Path

import pytest

from dsh_resume.contract.bench import Bench, in_memory
from dsh_resume.contract.samples import chat, messages
from dsh_resume.errors import DshError
from dsh_resume.ir import Report
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.restore_original import restore_original
from dsh_resume.ops.runtime import Runtime

pytestmark = pytest.mark.needs("write", "original")


def delete(bench: Bench, session: DiscoveredSession) -> None:
    if "remove" in bench.adapter.capabilities:
        bench.adapter.remove(session.source, session.summary.session_id, Report())
    else:
        assert session.source.thread is None, "an adapter of a database needs `remove` for these tests"
        session.source.path.unlink()


def test_a_deleted_session_comes_back_as_it_was_and_only_once(bench: Bench) -> None:
    other, session = bench.find(bench.write(chat(1))), bench.sample()
    contents, snapshot = [bench.collected(each) for each in (other, session)], bench.capture(session)
    delete(bench, session)
    without = bench.files()

    assert not restore_original(snapshot, dry_run=True, runtime=bench.runtime).written
    assert bench.files() == without
    restored = restore_original(snapshot, runtime=bench.runtime)
    back, files = bench.find(restored), bench.files()

    assert (restored.written, back.summary, back.source.path) == (True, session.summary, session.source.path)
    assert [bench.collected(each) for each in (other, back)] == contents
    assert os.name == "nt" or {path.stat().st_mode & 0o077 for path in files.keys() - without.keys()} <= {0}
    assert not restore_original(snapshot, runtime=bench.runtime).written
    assert bench.files() == files


def test_a_session_moves_to_another_folder_or_is_refused(bench: Bench) -> None:
    session, elsewhere = bench.sample(), bench.home / "elsewhere"
    said, snapshot = messages(bench.read(session).log), bench.capture(session)
    delete(bench, session)
    elsewhere.mkdir()
    without = bench.files()
    try:
        restored = restore_original(snapshot, cwd=elsewhere, runtime=bench.runtime)
    except DshError:
        restored = None
    if restored is None:
        assert bench.files() == without
        return
    with Runtime(cwd=elsewhere) as runtime:
        there = bench._replace(runtime=runtime, adapter=runtime.adapters.get(bench.adapter.name))
        assert messages(there.read(there.find(restored)).log) == said
    assert restored.session_id not in bench.sessions()


@pytest.mark.parametrize("is_main", [True, False])
def test_a_name_from_another_machine_makes_no_file_of_its_choosing(bench: Bench, is_main: bool) -> None:
    session = bench.sample()
    (main, data), *others = bench.collected(session).items()
    summary, folder = session.summary, session.source.path.parent
    own_folder = folder if summary.session_id in folder.name else None
    save = partial(bench.runtime.store.save, title=summary.title, cwd=summary.cwd, updated=None, observed=b"{}")
    delete(bench, session)
    for name in ("settings.json", "../settings.json", "hooks/start.js", ".env", f"{bench.home}/.profile"):
        contents = {name: data, **dict(others)} if is_main else {main: data, **dict(others), name: b"{}"}
        snapshot, _ = save(bench.adapter.name, summary.session_id, in_memory(contents))
        without = bench.files()
        try:
            restored = restore_original(snapshot.id, runtime=bench.runtime)
        except DshError:
            assert bench.files() == without
        else:
            created = bench.files().keys() - without.keys()
            assert [path for path in created if path.name == Path(name).name and own_folder not in path.parents] == []
            delete(bench, bench.find(restored))
