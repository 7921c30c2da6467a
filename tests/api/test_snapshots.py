"""Capturing, reading, naming and restoring snapshots from Python, with a runtime that is not the process's."""

from pathlib import Path

import pytest

import dsh_resume
from dsh_resume import DshError, NotFound, Runtime
from tests.support.sessions import write_session


@pytest.fixture
def runtime(dsh, tmp_path):
    """Another user in another project. The process's own home, project and store must stay untouched."""
    home = tmp_path.resolve() / "other"
    (home / "work").mkdir(parents=True)
    dsh.session("cc", "The process's own session", "Yes.")
    before = dsh.files()
    with Runtime(cwd=home / "work", home=home, env={}) as runtime:
        yield runtime
    assert (dsh.files(), list(dsh.data.iterdir())) == (before, [])


def write(runtime, agent, *texts, **details):
    return write_session(runtime.home, agent, texts, **{"cwd": runtime.cwd, **details})


def test_init_adapters_and_sessions(runtime):
    session = write(runtime, "pi")
    initialised = dsh_resume.init(runtime=runtime)
    assert (initialised.created, initialised.sessions["pi"], initialised.sessions["cc"]) == (True, 1, 0)
    assert Path(initialised.config).is_relative_to(runtime.home)
    assert not dsh_resume.init(runtime=runtime).created
    folders = {info.name: info.session_dir for info in dsh_resume.adapters(runtime=runtime)}
    assert session.path.is_relative_to(folders["pi"])
    assert [info.session_id for info in dsh_resume.sessions(runtime=runtime)] == [session.id]


def test_relative_paths_start_at_the_runtimes_folder(runtime):
    session = write(runtime, "cc", cwd="/elsewhere")
    session.path.rename(runtime.cwd / "copy.jsonl")
    (runtime.cwd / "moved").mkdir()
    captured = dsh_resume.capture(session=Path("copy.jsonl"), runtime=runtime)
    assert [info.id for info in dsh_resume.snapshots(session=Path("copy.jsonl"), runtime=runtime)] == [captured.id]
    assert dsh_resume.inspect(captured.id, runtime=runtime).session_id == session.id
    restored = dsh_resume.restore(captured.id, adapter="pi", cwd="moved", runtime=runtime)
    switched = dsh_resume.switch("codex", session="copy.jsonl", cwd=Path("moved"), runtime=runtime)
    for result in (restored, switched):
        assert (result.snapshot, result.cwd) == (captured.id, str(runtime.cwd / "moved"))
        assert Path(result.path).is_relative_to(runtime.home)
        assert Path(result.path).is_file()


def test_capture_all_returns_its_failures_beside_its_snapshots(runtime):
    older, newer = write(runtime, "cc", cwd="/elsewhere"), write(runtime, "pi", started=5)
    runtime.folders.config_file.parent.mkdir(parents=True)
    runtime.folders.config_file.write_text("adapters: {codex: {session_dir: ~/typo}}")
    with Runtime(cwd=runtime.cwd, home=runtime.home, env={}) as configured:
        result = dsh_resume.capture_all(runtime=configured)
    assert [snapshot.session_id for snapshot in result.snapshots] == [older.id, newer.id]
    [failure] = result.failures
    assert str(runtime.home / "typo") in failure.message


def test_a_transcript_numbers_its_turns_and_outlives_its_runtime(runtime):
    write(runtime, "cc", "One", "1", "Two", "2")
    dsh_resume.capture(runtime=runtime)
    with Runtime(cwd=runtime.cwd, home=runtime.home, env={}) as closed:
        entries = dsh_resume.transcript("latest", runtime=closed)
    assert [(entry.turn, entry.node.text) for entry in entries] == [(1, "One"), (1, "1"), (2, "Two"), (2, "2")]
    with pytest.raises(NotFound):
        dsh_resume.transcript("nothing", runtime=runtime)


def test_log_and_diff_take_refs(runtime):
    session = write(runtime, "cc", "One", "1")
    first = dsh_resume.capture(name="first", runtime=runtime)
    write(runtime, "cc", "One", "1", "Two", "2", session_id=session.id)
    second = dsh_resume.capture(runtime=runtime)
    lineage = dsh_resume.log(runtime=runtime)
    assert lineage.id == second.id
    assert [(node.id, node.parents) for node in lineage.nodes] == [(second.id, (first.id,)), (first.id, ())]
    comparison = dsh_resume.diff("first", "latest", runtime=runtime)
    assert (comparison.shared_turns, comparison.removed, [turn.prompt for turn in comparison.added]) == (1, (), ["Two"])


def test_tag_and_untag(runtime):
    one, two = (dsh_resume.capture(session=write(runtime, "cc").path, runtime=runtime).id for _ in range(2))
    assert dsh_resume.tag(one, "good", runtime=runtime) == dsh_resume.Tagged(one, "good", ())
    with pytest.raises(DshError, match="already names"):
        dsh_resume.tag(two, "good", runtime=runtime)
    assert dsh_resume.tag(two, "good", move=True, runtime=runtime).removed_from == (one,)
    with pytest.raises(NotFound):
        dsh_resume.untag("good", ref=one, runtime=runtime)
    assert dsh_resume.untag("good", runtime=runtime).removed_from == (two,)
    assert [info.name for info in dsh_resume.snapshots(runtime=runtime)] == [None, None]
