"""Tests that every adapter finds, describes and reads sessions, and harms none."""

import shutil
from contextlib import suppress
from pathlib import Path, PurePosixPath

import pytest
from msgspec import structs

from dsh_resume.contract.bench import Bench, in_memory
from dsh_resume.contract.samples import damaged, messages
from dsh_resume.ir import Report, branch_of
from dsh_resume.ops.discovery import choose_session
from dsh_resume.ops.sessions import list_sessions
from dsh_resume.sdk import DshError, read_session
from dsh_resume.sdk.registry import declared_traces, installed_adapters, registered_adapters


def test_it_loads(registered: str) -> None:
    report = Report()
    assert registered in installed_adapters(report), [note.message for note in report.notes]


def test_it_describes_itself(bench: Bench) -> None:
    listed = {adapter.name: adapter for adapter in bench.runtime.adapters.describe()}
    assert "read" in listed[bench.adapter.name].capabilities


def test_a_session_is_listed_with_its_project(bench: Bench) -> None:
    summary = bench.sample().summary
    assert summary.session_id
    assert summary.title
    assert summary.cwd == str(bench.project)
    assert summary.session_id in bench.sessions(everywhere=True)


def test_its_traces_show_that_it_has_a_session(bench: Bench) -> None:
    name = bench.adapter.name
    bench.sample()
    assert bench.runtime.adapters.may_have_sessions(name, ()), f"{name}.traces names nothing that exists now"
    if traces := declared_traces(name, registered_adapters()[name]):
        named = {trace[1:].partition("/")[0] for trace in traces if trace.startswith("$")}
        assert named >= set(bench.adapter.variables), f"{name}.traces must name each of `variables`"


def test_a_session_is_recognised_under_any_name(bench: Bench, tmp_path: Path) -> None:
    sample = bench.sample()
    copy = tmp_path / "a copy"
    for suffix in ("", "-wal"):
        with suppress(FileNotFoundError):
            shutil.copy(f"{sample.source.path}{suffix}", f"{copy}{suffix}")
    selector = sample._replace(source=structs.replace(sample.source, path=copy)).selector
    again = choose_session(bench.runtime, bench.adapter.name, selector)
    assert messages(bench.read(again).log) == messages(bench.read(sample).log)


@pytest.mark.parametrize(
    "content", [b"Dear diary\n", b'{"some": "json"}\n', bytes(range(256))], ids=["text", "json", "bytes"]
)
def test_other_files_are_not_claimed(bench: Bench, tmp_path: Path, content: bytes) -> None:
    path = tmp_path / f"other{bench.sample().source.path.suffix}"
    path.write_bytes(content)
    assert bench.adapter.recognise(path, None) is None


def test_streams_have_relative_names_and_stable_bytes(bench: Bench) -> None:
    sample = bench.sample()
    streams = bench.collected(sample)
    assert list(streams) == [stream.name for stream in bench.adapter.collect(sample.source)]
    assert streams == bench.collected(sample)
    for name in map(PurePosixPath, streams):
        assert not name.is_absolute()
        assert ".." not in name.parts


def test_reading_needs_only_the_streams(bench: Bench) -> None:
    sample = bench.sample()
    expected = list(read_session(bench.adapter, bench.adapter.collect(sample.source)).log)
    streams = in_memory(bench.collected(sample))
    sample.source.path.unlink()
    session = read_session(bench.adapter, streams)
    assert list(session.log) == expected
    assert branch_of(session).turns


def test_listing_and_capturing_change_nothing(bench: Bench) -> None:
    sample = bench.sample()
    before = bench.files()
    list_sessions(bench.runtime, adapter=bench.adapter.name, everywhere=True)
    bench.capture(choose_session(bench.runtime, bench.adapter.name, sample.selector))
    assert bench.files() == before


def test_a_longer_session_extends_a_shorter(bench: Bench) -> None:
    """The main stream is cut at each line. Only the last node may differ, since the cut may fall inside it."""
    if not bench.adapter.append_only:
        pytest.skip("the agent changes what it has recorded")
    streams = bench.collected(bench.sample())
    main, data = next(iter(streams.items()))

    def nodes(content: bytes) -> list[object]:
        log = read_session(bench.adapter, in_memory({**streams, main: content})).log
        return [(node.id, node.parent, node.role, node.parts) for node in log]

    whole, lines = nodes(data), data.splitlines(keepends=True)
    for count in range(1, len(lines), len(lines) // 50 + 1):
        settled = nodes(b"".join(lines[:count]))[:-1]
        assert settled == whole[: len(settled)]


def test_a_bad_record_costs_only_itself_and_leaves_a_note(bench: Bench) -> None:
    streams = bench.collected(bench.sample())
    main, data = next(iter(streams.items()))
    intact = read_session(bench.adapter, in_memory(streams))
    torn = read_session(bench.adapter, in_memory({**streams, main: data + b'{"torn \xff\n'}))
    assert messages(torn.log) == messages(intact.log)
    assert set(torn.head.notes) - set(intact.head.notes)


def test_damaged_streams_never_crash_the_reader(bench: Bench) -> None:
    """A clear refusal is allowed: damage can look like a version that the adapter does not know."""
    streams = bench.collected(bench.sample())
    for name, data in streams.items():
        for content in damaged(data or b"\n"):
            with suppress(DshError):
                branch_of(read_session(bench.adapter, in_memory({**streams, name: content})))


def test_a_damaged_file_never_crashes_a_listing(bench: Bench) -> None:
    """Only a database, which is lost as a whole, may be refused."""
    source = bench.sample().source
    refusals = (DshError,) if source.thread else ()
    for content in damaged(source.path.read_bytes()):
        source.path.write_bytes(content)
        with suppress(*refusals):
            bench.adapter.recognise(source.path, source.thread)
        with suppress(*refusals):
            bench.adapter.describe(source)
        with suppress(*refusals):
            list(bench.adapter.locate(None))


@pytest.mark.needs("liveness")
def test_a_session_that_nobody_opened_is_not_live(bench: Bench) -> None:
    _, source, summary = bench.sample()
    assert not bench.adapter.live({summary.session_id: source}).get(summary.session_id)
