"""Turns whatever an adapter raises into an error that names it. An adapter may be a third-party plugin."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import GeneratorType
from typing import Any, NamedTuple, TypeVar, cast

from dsh_resume.errors import DshError, os_errors, with_hint
from dsh_resume.ir import Note, Report, Session
from dsh_resume.sdk import Adapter, Source, Stream, Summary, Target
from dsh_resume.sdk.reading import read_session

T = TypeVar("T")


class AdapterFailed(DshError):
    """An adapter raised what it should not, or returned what cannot be used."""

    kind = "adapter-failed"


def guarded(adapter: Adapter) -> Adapter:
    """Return a proxy for the adapter that raises only `DshError`. The registry returns only such proxies."""
    return cast(Adapter, _Guard(adapter, adapter.name, adapter.title))


@contextmanager
def adapter_errors(adapter: str, doing: str) -> Iterator[None]:
    """Blame the adapter for any failure in the block. `DSH_RESUME_DEBUG=1` lets the traceback through.

    The guard does this for each call. Use it directly only where the core walks through an adapter's nodes, which
    are too many to check one by one.
    """
    try:
        with os_errors(doing):
            yield
    except (DshError, BrokenPipeError):
        raise
    except (Exception, SystemExit) as error:
        if os.environ.get("DSH_RESUME_DEBUG"):
            raise
        raise AdapterFailed(
            f"The {adapter} adapter failed to {doing}: {type(error).__name__}: {error}.",
            hint="Run it again with DSH_RESUME_DEBUG=1, and send the traceback to the adapter's authors.",
        ) from error


def read_streams(adapter: Adapter, streams: Sequence[Stream], what: object) -> Session:
    """Read a session with its native records. `what` names it in an error."""
    with adapter_errors(adapter.name, f"read {what}"):
        return read_session(adapter, streams)


def warning_of(error: DshError, opening: str = "") -> Note:
    """Return an error as a warning of its kind, with its message and its hint after `opening`."""
    return Note(error.kind, f"{opening} {with_hint(error)}".lstrip(), "warning")


@contextmanager
def warn_on_error(warnings: Report, adapter: str | None = None) -> Iterator[None]:
    """Turn a failure into a warning, so that the rest still works. It names `adapter`, if one is given."""
    try:
        yield
    except DshError as error:
        opening = f"The {adapter} adapter:" if adapter and error.kind != AdapterFailed.kind else ""
        warnings.add(warning_of(error, opening))


def _checked_summary(summary: Summary | None) -> Summary | None:
    """Check a summary's types: it is sorted and printed among other adapters', and must not break the whole list."""
    if summary is not None:
        if not (isinstance(summary.session_id, str) and isinstance(summary.title, str)):
            raise TypeError("a summary's id and title must be text")
        if any(time and time.utcoffset() is None for time in (summary.created, summary.updated)):
            raise TypeError("a summary's times must have a time zone")
    return summary


def _checked_sources(sources: Iterable[Source]) -> list[Source]:
    sources = list(sources)
    if not all(isinstance(source, Source) for source in sources):
        raise TypeError("it must give instances of Source")
    return sources


class _Member(NamedTuple):
    """A member of an adapter. `doing` completes "failed to …". `finish` evaluates its result inside the guard."""

    doing: str
    finish: Callable[[Any], Any] = lambda result: result


_MEMBERS = {
    "session_dir": _Member("find its folder"),
    "watched_folders": _Member("find the folders of {agent}", list),
    "program": _Member("look for {agent}"),
    "locate": _Member("list the sessions of {agent}", _checked_sources),
    "locate_id": _Member("list the sessions of {agent}", _checked_sources),
    "recognise": _Member("read {file}"),
    "sessions_in": _Member("read {file}", _checked_sources),
    "describe": _Member("read {file}", _checked_summary),
    "collect": _Member("capture {file}", list),
    "inputs": _Member("capture {file}", list),
    "read": _Member("read a session"),
    **dict.fromkeys(("live", "owners"), _Member("tell which sessions are live", dict)),
    "turn_finished": _Member("tell whether the turn is over"),
    "working_context": _Member("look at the set-up of {agent}", list),
    **dict.fromkeys(("target", "own_target"), _Member("plan a {agent} session")),
    "opens": _Member("tell how to resume"),
    "prompt_arguments": _Member("tell how to resume", tuple),
    "resume_command": _Member("tell how to resume", tuple),
    **dict.fromkeys(("express", "present", "lacks", "keeps_call_id"), _Member("convert a tool call")),
    "write": _Member("write {file}"),
    "install": _Member("write {file}"),
    "place_original": _Member("put a session of {agent} back"),
    "remove": _Member("remove {file}"),
    "repair": _Member("repair {file}"),
    "undo_repair": _Member("repair {file}"),
    "faults": _Member("examine {file}", list),
    "logs": _Member("find the logs of {agent}", list),
    "diagnose_log": _Member("read {file}"),
    "owner": _Member("find a session's process"),
    "edit": _Member("edit the settings of {agent}"),
    **dict.fromkeys(("own_files", "limit_files"), _Member("set up the hooks of {agent}", dict)),
    "event": _Member("read a hook's input"),
}


class _Guard:
    """Is a proxy for an adapter, or for an object that it returns: its `Health`, `Hooks` and the like."""

    def __init__(self, inner: object, adapter: str, agent: str) -> None:
        self._inner, self._adapter, self._agent = inner, adapter, agent

    def __getattr__(self, name: str) -> Any:
        member = _MEMBERS.get(name) or _Member(f"answer `{name}`")
        with self._errors(member, ()):
            value = getattr(self._inner, name)
        if not callable(value):
            if name in ("name", "title"):  # A listing asks for these constants once for each session.
                setattr(self, name, value)
            return value

        def call(*arguments: Any, **options: Any) -> Any:
            try:
                return self._result(name, member.finish(value(*arguments, **options)), member, arguments)
            except (Exception, SystemExit) as error:
                if name == "event" and isinstance(error, ValueError):  # That is how `Hooks` says "malformed".
                    raise
                with self._errors(member, arguments):  # Entered late, as some members run for every node.
                    raise

        setattr(self, name, call)
        return call

    def _result(self, name: str, result: Any, member: _Member, arguments: tuple[Any, ...]) -> Any:
        """Return the result, guarded in turn if using it will run more of the adapter's code."""
        if isinstance(result, GeneratorType):
            return self._generator(result, member, arguments)
        if name in ("health", "hooks", "mcp"):
            return _Guard(result, self._adapter, self._agent)
        if name == "skills" and result.start_hook:
            return result._replace(start_hook=_Guard(result.start_hook, self._adapter, self._agent))
        return result

    def _generator(
        self, items: Generator[Any, None, T], member: _Member, arguments: tuple[Any, ...]
    ) -> Generator[Any, None, T]:
        with self._errors(member, arguments):
            return (yield from items)

    def _errors(self, member: _Member, arguments: tuple[Any, ...]) -> AbstractContextManager[None]:
        paths = (value.path if isinstance(value, Source | Target) else value for value in arguments)
        file = next((path for path in paths if isinstance(path, os.PathLike)), "a session")
        return adapter_errors(self._adapter, member.doing.format(agent=self._agent, file=file))
