"""Each writer's log of numbered entries. An entry announces snapshots, whose pieces are there already, and events."""

import io
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from dsh_resume.errors import DshError
from dsh_resume.store.ledger import Ledger
from dsh_resume.transfer.age import is_encrypted
from dsh_resume.transfer.record import Id, Refused, Sha256
from dsh_resume.transfer.remotes.backend import LARGEST, Unusable
from dsh_resume.transfer.remotes.objects import Objects

VERSION = 1
_WRITERS = "writers"
_SAMPLE = 4  # logs that tell whether a remote is encrypted
_WRITER = re.compile(r"[0-9a-f]{16}")
_ENTRY = re.compile(r"[0-9]{10}-[0-9a-f]{64}")  # a synced drive adds files of its own


class Announced(Struct, frozen=True):
    """A snapshot's record, as JSON text, and the last piece of each of its blobs."""

    record: str
    pieces: tuple[Sha256, ...]


class Told(Struct, frozen=True):
    """An event of the store."""

    subject: Id
    kind: Literal["name", "unname", "forget", "forget-session", "recall"]
    name: str
    at: Annotated[int, Meta(ge=0, lt=1 << 47)]


class _Versioned(Struct, frozen=True):
    version: int = VERSION


class Entry(_Versioned, frozen=True):
    """`readers` says whom it and its pieces are encrypted to, which age's files do not show."""

    readers: str = ""
    snapshots: tuple[Announced, ...] = ()
    events: tuple[Told, ...] = ()


class Address(NamedTuple):
    writer: str
    number: int
    digest: str

    @classmethod
    def parse(cls, name: str) -> "Address":
        _, writer, number, digest = re.split("[/-]", name)
        return cls(writer, int(number), digest)

    @property
    def name(self) -> str:
        return f"logs/{self.writer}/{self.number:010}-{self.digest}"


class Logs:
    def __init__(self, objects: Objects, ledger: Ledger) -> None:
        self._objects, self._remote, self._ledger = objects, objects.remote, ledger
        self._last: Address | None = None

    def resume(self) -> None:
        """Before `append`: finds the end of our log, in one request.

        If that is gone, the remote was emptied, and nothing is known about it. If another has written on, as a copy of
        this store would, we leave the log to it.
        """
        if (name := self._ledger.last_entry()) is None:
            if self._was_emptied():
                self._ledger.reset()
            return
        last = Address.parse(name)
        found = self._from(last.writer, last.number)
        if last not in found:
            self._ledger.reset()
        self._last = last if found == [last] else None

    def _was_emptied(self) -> bool:
        """For a store without a log, which may yet know pieces: from a pull, or from an interrupted push."""
        there = set(self.writers())
        if known := self._ledger.writers():
            return not known <= there
        try:
            if piece := self._ledger.any_piece():
                self._remote.get(f"data/{piece}")
        except Unusable:
            return True
        return False

    def would_expose(self) -> bool:
        """Whether `append` would start a plain log beside encrypted ones."""
        if self._last or self._objects.encrypts:
            return False
        for writer in self.writers()[:_SAMPLE]:
            for address in self._from(writer, 1)[:1]:
                with suppress(Unusable):
                    if is_encrypted(io.BytesIO(self._remote.get(address.name))):
                        return True
        return False

    def append(self, entry: Entry) -> None:
        data = msgspec.json.encode(entry)
        if len(data) > LARGEST // 2:
            raise DshError("A snapshot has too many files for a remote.", hint="`dsh export` can carry it.")
        writer, number = (self._last.writer, self._last.number + 1) if self._last else (secrets.token_hex(8), 1)
        if number == 1:
            self._remote.put(f"{_WRITERS}/{writer}", b"")
        self._last = Address(writer, number, self._objects.put(Address(writer, number, "").name, data))
        with self._ledger.at_once():
            self._ledger.wrote(self._last.name)
            self.done(self._last)

    def writers(self) -> list[str]:
        return sorted(filter(_WRITER.fullmatch, self._remote.names(_WRITERS)))

    def unread(self, writer: str) -> Iterator[Address]:
        for address in self._from(writer, self._ledger.cursor(writer)):
            if self._ledger.has_seen(address.name):
                self._advance(address)
            else:
                yield address

    def read(self, address: Address) -> Entry:
        data = self._objects.get(address.name)
        self._ledger.meet(address.writer)
        try:
            if (version := msgspec.json.decode(data, type=_Versioned).version) > VERSION:
                message = f"The remote's object {address.name} has format {version}; this release reads {VERSION}."
                raise Refused(message, hint="Upgrade DSH-Resume.")
            return msgspec.json.decode(data, type=Entry)
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise Unusable(address.name, f"is no entry of a log: {str(error)[:200]}") from error

    def done(self, address: Address) -> None:
        self._ledger.see(address.name)
        self._advance(address)

    def _advance(self, address: Address) -> None:
        """Never over a gap: a synced drive delivers files in any order."""
        if address.number == self._ledger.cursor(address.writer) + 1:
            self._ledger.set_cursor(address.writer, address.number)

    def _from(self, writer: str, number: int) -> list[Address]:
        names = filter(_ENTRY.fullmatch, self._remote.names(f"logs/{writer}", f"{number:010}"))
        return sorted(Address.parse(f"logs/{writer}/{name}") for name in names)
