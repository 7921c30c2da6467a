"""Adapts the threads of OpenAI's Codex CLI. See docs/agents/codex.md."""

import uuid
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from dsh_codex import tools
from dsh_codex.config import ask_codex, read_layers
from dsh_codex.locate import Folder, Locator, owners, turn_finished
from dsh_codex.read import Reader
from dsh_codex.record_types import BOOKKEEPING_LINES
from dsh_codex.refusals import DEFAULT_PROVIDER, RELAY
from dsh_codex.settings import config_of
from dsh_codex.write import Writer
from dsh_resume.ir import Action, ContextItem, Head, Node, Note, Report, ToolCall, ToolResult
from dsh_resume.sdk import Adapter, Call, Owner, Source, Stream, Summary, Target, Transcript, is_running, write_new
from dsh_resume.sdk.health import Health
from dsh_resume.sdk.hooks import Hooks
from dsh_resume.sdk.host import which
from dsh_resume.sdk.providers import ANY_PROVIDER, RESPONSES

if TYPE_CHECKING:
    from dsh_resume.sdk.mcp import McpServers
    from dsh_resume.sdk.original import Original, Placement
    from dsh_resume.sdk.skills import Skills

__all__ = ["Codex"]

_TESTED_VERSION = "0.177.3"


class _RelayTarget(Target, frozen=True):
    """A session whose provider `openai` is another endpoint, which also takes back the reasoning that it wrote."""

    def verifies(self, signer: str | None) -> bool:
        return signer in (self.signer, RELAY)


class Codex(Adapter):
    """Finds, reads and writes the threads of Codex."""

    name = "codex"
    title = "Codex"
    capabilities = frozenset(
        {
            "read",
            "write",
            "images",
            "tools",
            "compaction",
            "native",
            "liveness",
            "remove",
            "original",
            "hooks",
            "skills",
            "mcp",
        }
    )
    variables = ("CODEX_HOME",)
    session_variable = "CODEX_THREAD_ID"
    locates_by_folder = False
    memory_files = ("AGENTS.md", "AGENTS.override.md", "memories/*.md", "history.jsonl")
    version = 4
    bookkeeping = BOOKKEEPING_LINES
    tested_version = _TESTED_VERSION

    @property
    def session_dir(self) -> Path:
        return self._folder.sessions

    @property
    def _default_home(self) -> Path:
        return Path(self.setup.env.get("CODEX_HOME") or self.setup.home / ".codex").absolute()

    @cached_property
    def _folder(self) -> Folder:
        """Return where the rollouts are.

        A configured `session_dir` may be the `sessions` of another Codex home, or that home itself.
        """
        sessions = self.setup.session_dir or self._default_home / "sessions"
        if sessions.name != "sessions" and (sessions / "sessions").is_dir():
            sessions /= "sessions"
        return Folder(sessions, sessions.parent if sessions.name == "sessions" else self._default_home)

    @cached_property
    def _locator(self) -> Locator:
        return Locator(self._folder)

    def locate(self, cwd: Path | None) -> Iterable[Source]:
        return self._locator.threads()

    def recognise(self, path: Path, thread: str | None) -> Source | None:
        return self._locator.recognise(path) if thread is None and path.is_file() else None

    def describe(self, source: Source) -> Summary | None:
        return self._locator.describe(source)

    def collect(self, source: Source) -> Sequence[Stream]:
        return self._locator.collect(source.path)

    def inputs(self, source: Source) -> Iterable[Path]:
        return self._locator.inputs(source.path)

    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        reader = Reader(streams, report)
        yield from reader.nodes()
        return reader.head()

    def skim(self, source: Source) -> Sequence[Stream] | None:
        from dsh_codex.skim import skim

        main, *others = self._locator.own_streams(source.path)
        return [skim(main), *others]

    def tail(self, first_line: bytes, rest: bytes) -> bytes | None:
        from dsh_codex.skim import tail

        return tail(first_line, rest)

    def owners(self, sessions: Mapping[str, Source]) -> Mapping[str, Owner]:
        return owners(self._folder.home, sessions)

    def watched_folders(self) -> Iterable[Path]:
        return [self.session_dir, *self._folder.linked_folders()]

    def working_context(self, cwd: Path) -> Iterable[ContextItem]:
        from dsh_codex.working_context import context_items

        home = self._folder.home
        return context_items(read_layers(self._env, home, cwd), home, self.setup.home, cwd)

    def hooks(self) -> Hooks:
        from dsh_codex.hooks import CodexHooks

        return CodexHooks(self._folder.home / "hooks.json")

    def mcp(self) -> "McpServers":
        from dsh_resume.sdk.mcp import TomlServers

        return TomlServers(self._folder.home / "config.toml")

    def skills(self) -> "Skills":
        from dsh_resume.sdk.skills import JsonStartHook, Skills

        hooks = self.hooks()
        start = JsonStartHook(hooks.file, hooks.advice(""))
        return Skills(self._folder.home / "skills", (self.setup.home / ".agents/skills",), start)

    def health(self) -> Health:
        from dsh_codex.health import CodexHealth

        return CodexHealth(self._folder.home, self._env)

    def turn_finished(self, source: Source) -> bool:
        return turn_finished(source.path)

    def program(self) -> str | None:
        return which("codex", self.setup.env)

    def target(self, cwd: Path, now: datetime) -> Target:
        thread, home, program = str(uuid.uuid4()), self._folder.home, self.program()
        layers = ask_codex(program, self._env, home, cwd)
        config = config_of(layers, program, self._env, home)
        return (_RelayTarget if layers.uses_relay else Target)(
            session_id=thread,
            path=self.session_dir / f"{now.astimezone():%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S}-{thread}.jsonl",
            cwd=cwd,
            now=now,
            window=config.window,
            signer=config.provider,
            options={"config": config},
            provider=RESPONSES if layers.provider == DEFAULT_PROVIDER and not layers.uses_relay else ANY_PROVIDER,
        )

    def express(self, action: Action, target: Target) -> Call | None:
        return tools.express(action, target.options["config"])

    def lacks(self, call: ToolCall, target: Target) -> bool:
        return tools.lacks(call, target.options["config"])

    def present(self, call: ToolCall, result: ToolResult, target: Target) -> ToolResult:
        return tools.present(result)

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes]:
        return Writer(target, _TESTED_VERSION).lines(transcript)

    def install(self, records: Iterable[bytes], transcript: Transcript, target: Target, report: Report) -> None:
        from dsh_codex.app_server import RequestFailed  # Only a restore pays for loading psutil.
        from dsh_codex.install import register

        write_new(target.path, records)
        if problem := target.options["config"].problem:
            message = f"{problem}, so the session is tied to the provider {target.signer}. Fix it and restore again."
            report.add(Note("config-unreadable", message, "warning"))
        if (program := self.program()) is None:
            return  # The core says that Codex is missing.
        try:
            register(program, self._env, target.path.parent, target.session_id, transcript.title)
        except RequestFailed as reason:
            message = (
                f"The session may be missing from Codex's picker ({reason}). "
                f"Resume it by id: codex resume {target.session_id}"
            )
            report.add(Note("not-registered", message, "warning"))

    def place_original(self, original: "Original", report: Report) -> "Placement":
        from dsh_codex.original import SavedThread

        return SavedThread(original, self._folder, self.program(), self._env).placement(report)

    def in_use(self, source: Source, session_id: str) -> bool:
        from dsh_codex.install import has_fork

        live = self.live({session_id: source}).get(session_id)
        if live is None:
            live = is_running("codex")
        return live or has_fork(self._folder, session_id)

    @classmethod
    def contract_setup(cls, home: Path, project: Path) -> Mapping[str, object]:
        # Without this folder, any `codex` process on the machine would count as using the thread.
        (home / ".codex/thread-writer-locks").mkdir(parents=True)
        return {}

    def remove(self, source: Source, session_id: str, report: Report) -> None:
        from dsh_codex.install import remove

        remove(self.program(), self._env, source.path, session_id, report)

    @property
    def _env(self) -> dict[str, str]:
        return {**self.setup.env, "HOME": str(self.setup.home), "CODEX_HOME": str(self._folder.home)}

    def resume_command(self, target: Target) -> Sequence[str]:
        """Return the command. For an archived thread, Codex itself offers to unarchive it."""
        home = self._locator.home_of(target.path)
        prefix = [] if home == self._default_home else ["env", f"CODEX_HOME={home}"]
        return [*prefix, "codex", "resume", target.session_id]

    def prompt_arguments(self, prompt: str) -> Sequence[str]:
        """Return the arguments. Codex would run a prompt that starts with `!` as a command, but not after a space."""
        return ["--", f" {prompt}" if prompt.startswith("!") else prompt]
