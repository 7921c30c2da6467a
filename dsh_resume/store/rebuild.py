"""Builds a sound file from a damaged one's readable pages and its recovery file, and puts it in that one's place.

Rows keep their ids, so frames, names and flags carry over as they are. The new file may still list snapshots whose
bytes are damaged: `repair` heals or removes those.
"""

import io
import os
import shutil
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, BinaryIO

from dsh_resume.store import catalog, events, manifest, recovery, rows
from dsh_resume.store.db import Database
from dsh_resume.store.extents import Span, Unpacker
from dsh_resume.store.model import MANUAL, Damage, Gaps, SnapshotDamaged
from dsh_resume.store.pages import PageReader, Record
from dsh_resume.store.recovery import Copy, Row, Table
from dsh_resume.system.files import sync_folder
from dsh_resume.system.host import is_windows
from dsh_resume.system.locks import folder_lock

_Rows = dict[tuple[Any, ...], Row]

_TYPES = {"INT": int, "INTEGER": int, "BLOB": bytes, "TEXT": str}
_LISTING_TABLES = ("content", "snapshot", "entry")  # A lost value shows by the rows that refer to it.
_SCHEMA_ROOT = 1


def rebuild(db: Database, adapters: Collection[str], progress: Callable[[int, int], None]) -> Path:
    """Replace the store's file, and return the folder that keeps the damaged one. `adapters` are the likely names.

    Writers wait meanwhile, and then go on with the new file. A kill leaves either the old file or the new one.
    """
    scratch = db.folder / "rebuilding"
    with ExitStack() as files, ExitStack() as locks, db.system_errors():
        # Closing any descriptor of the file would release SQLite's locks on it, so this one is closed last.
        file = _open(files, db.file)
        old = locks.enter_context(closing(Database(db.folder, db.timeout)))
        db.close()
        with suppress(SnapshotDamaged):  # What we cannot lock, no other process can write either.
            if old.exists():
                old.lock_until_closed()
        shutil.rmtree(scratch, ignore_errors=True)
        locks.callback(shutil.rmtree, scratch, ignore_errors=True)
        with closing(Database(scratch, db.timeout)) as new, new.writing():
            _fill(new, db, PageReader(file, _open(files, db.log)), adapters, progress)
        kept = db.set_aside()
        with folder_lock(db.folder):
            for source in (db.file, db.log, db.recovery_file):
                _keep(source, kept / source.name)
            sync_folder(kept)
            if is_windows():  # Windows replaces no open file, which also keeps other writers out.
                old.close()
                files.close()
            for side_file in (db.log_index, db.log):
                side_file.unlink(missing_ok=True)
            new.file.replace(db.file)
            db.recovery_file.unlink(missing_ok=True)  # Until here, a repair that starts over would need it.
            sync_folder(db.folder)
    return kept


def _open(files: ExitStack, path: Path) -> BinaryIO:
    try:
        return files.enter_context(path.open("rb", buffering=0))  # A buffer would read beyond a page, into a bad block.
    except FileNotFoundError:
        return io.BytesIO()


def _keep(source: Path, target: Path) -> None:
    """Give a file a second name, which takes no space and reads no bad block, or else copy it."""
    if source.exists() and (source.stat().st_size or source.suffix == ".db"):
        try:
            os.link(source, target)
        except OSError:
            shutil.copy(source, target)


def _fill(
    new: Database, old: Database, pages: PageReader, adapters: Collection[str], progress: Callable[[int, int], None]
) -> None:
    tables = recovery.tables_of(new)
    salvage = _Salvage(new, pages, tables)
    salvage.read(progress)
    copy = recovery.load(old, tables)
    merged, gaps = _merge(salvage, copy)
    for name, found in merged.items():
        for row in _newest_entries(found.values()) if name == "entry" else found.values():
            if name == "snapshot":
                rows.add(new, rows.SnapshotRow(*row))
            else:
                _insert(new, name, row)
    _restore_streams(new)
    _restore_frames(new, copy.tables["extent"].values())
    gaps |= _restore_values(new, adapters)
    _restore_counters(new)
    _restore_latest(new)
    rows.increment_flag(new, rows.SWEEPS)
    rows.set_flag(new, rows.REPAIRING, 0, gaps | rows.get_flag(new, rows.REPAIRING))


def _insert(db: Database, table: str, row: Row, conflict: str = "IGNORE") -> None:
    db.run(f"INSERT OR {conflict} INTO {table} VALUES ({', '.join('?' * len(row))})", *row)


class _Salvage:
    """Reads the rows of a damaged file. Extents go straight into the new one, since they may not fit in memory.

    `whole` has the tables of which no row is missing.
    """

    def __init__(self, new: Database, pages: PageReader, tables: dict[str, Table]) -> None:
        self._new, self._pages, self._tables = new, pages, tables
        self.rows: dict[str, _Rows] = {name: {} for name in tables if name != "extent"}
        self.whole: set[str] = set()

    def read(self, progress: Callable[[int, int], None]) -> None:
        """Read each table from its root. Rows of pages that no root leads to are then told apart by their types."""
        pages = self._pages
        used = list(pages.used_pages())
        schema = pages.tree(_SCHEMA_ROOT)
        reached = set(schema.pages)
        for name, root in self._roots(schema.pages if schema.whole else used).items():
            tree = pages.tree(root)
            if name not in self._tables:  # It is an index.
                reached.update(tree.pages if tree.whole else ())
                continue
            whole = tree.whole
            for number in tree.pages:
                progress(len(reached), len(used))
                taken = [self._take(name, record) for record in pages.records(number)]
                whole = whole and all(taken)
                if any(taken) or not taken:  # Otherwise a garbled pointer may have led to another table's page.
                    reached.add(number)
            if whole:
                self.whole.add(name)
        # A fingerprint is only a hint, and looks like the entry of an index.
        broken = [name for name in self._tables if name not in self.whole and name != "landmark"]
        for number in used if broken else ():
            for record in pages.records(number) if number not in reached else ():
                any(self._take(name, record) for name in broken)

    def _roots(self, numbers: Iterable[int]) -> dict[str, int]:
        """Return the root page of each table and index whose row of the schema lies in these pages."""
        roots = {}
        for number in numbers:
            for record in self._pages.records(number):
                match record:
                    case Record(int(), ["table" | "index", str(name), str(), int(root), _]):
                        roots[name] = root
        return roots

    def _take(self, name: str, record: Record | None) -> bool:
        """Keep a record if it is a row of this table that passes its checksum, if it has one. Return whether it is."""
        table = self._tables[name]
        row = _as_row(table, record, is_extent=name == "extent") if record else None
        if row is None:
            return False
        if name == "extent":
            _insert(self._new, name, row)
            return True
        if name == "value" and (row[2] is None or zlib.crc32(row[2]) != row[1]):
            return False
        if name == "snapshot" and row.pop() != rows.checksum(rows.SnapshotRow(*row)):
            return False
        self.rows[name].setdefault(table.key_of(row), row)
        return True


def _as_row(table: Table, record: Record, *, is_extent: bool) -> list[Any] | None:
    """Return a record's values in the order of the table's columns, or None if they do not fit these."""
    kinds, (rowid, values) = list(table.columns.values()), record
    if len(values) != len(kinds) or (rowid is not None) != (is_extent or kinds[0] == "INTEGER"):
        return None
    if rowid is None:  # Such a table stores its key first.
        order = [*table.key, *(position for position in range(len(kinds)) if position not in table.key)]
        row = [value for _, value in sorted(zip(order, values, strict=True))]
    elif is_extent:
        row = list(values)
    elif values[0] is None:
        row = [rowid, *values[1:]]
    else:
        return None
    fits = all(value is None or isinstance(value, _TYPES[kind]) for value, kind in zip(row, kinds, strict=True))
    return row if fits and None not in table.key_of(row) else None


def _merge(salvage: _Salvage, copy: Copy) -> tuple[dict[str, _Rows], Gaps]:
    """Return the rows of the catalog, and what may be missing from it.

    A copy that is up to date is the truth, since its checksums cover every row. Another only fills gaps.
    """
    is_current = copy.whole and not _is_behind(copy, salvage)
    merged = {}
    for name, found in salvage.rows.items():
        copied = copy.tables[name]
        if name in ("landmark", "event", "written"):  # Release 0.1.0 may have added to these unnoticed.
            merged[name] = found | copied if is_current else found if name in salvage.whole else copied | found
        elif name == "snapshot" and is_current:  # Only the store's own row has the IR.
            merged[name] = {key: _with_ir(row, found.get(key)) for key, row in copied.items()}
        else:
            merged[name] = copied if is_current else found if name in salvage.whole else copied | found
    gaps = Gaps.NONE
    if not is_current and not salvage.whole.issuperset(_LISTING_TABLES):
        gaps |= Gaps.CATALOG
    if not copy.whole and "event" not in salvage.whole:
        gaps |= Gaps.DELETIONS
    return merged, gaps


def _is_behind(copy: Copy, salvage: _Salvage) -> bool:
    """Return whether the readable rows show that the copy is of another state of the store."""
    for kind in (rows.RECOVERY, rows.SWEEPS):
        flag = salvage.rows["mark"].get((kind, 0))
        if flag and tuple(flag) != copy.tables["mark"].get((kind, 0)):
            return True
    return not salvage.rows["snapshot"].keys() <= copy.tables["snapshot"].keys()


def _with_ir(copied: Row, found: Row | None) -> Row:
    return found if found and recovery.without_ir(rows.SnapshotRow(*found)) == tuple(copied) else copied


def _newest_entries(entries: Iterable[Row]) -> Iterator[Row]:
    """Yield each entry once. If it was found both before and after it was ended, the ended one is the newer."""
    seen = set()
    for entry in sorted(entries, key=lambda entry: entry[3]):
        session, adapter, layer, _, name, since, *_ = entry
        if (session, adapter, layer, name, since) not in seen:
            seen.add((session, adapter, layer, name, since))
            yield entry


def _restore_streams(db: Database) -> None:
    """Add the lost rows of streams. A branch's parent is likeliest the session's stream before it; hashes will tell."""
    db.run("DELETE FROM extent WHERE start < 0 OR coalesce(length, 0) <= 0")
    db.run("DELETE FROM stream WHERE length IS NULL OR shared IS NULL")
    db.run("""INSERT INTO stream SELECT stream, max(start + length), NULL, min(start) FROM extent
        WHERE stream NOT IN (SELECT id FROM stream) GROUP BY stream""")
    db.run("INSERT OR IGNORE INTO stream SELECT stream, 0, NULL, 0 FROM content WHERE length = 0 AND stream NOT NULL")
    db.run("""UPDATE stream SET parent = (
            SELECT max(other.stream) FROM content JOIN entry ON entry.content = content.id
            JOIN entry AS earlier USING (session, adapter, layer, name)
            JOIN content AS other ON other.id = earlier.content
            WHERE content.stream = stream.id AND other.stream < stream.id)
        WHERE shared > 0 AND parent IS NULL""")


def _restore_frames(db: Database, copies: Iterable[Row]) -> None:
    """Put copied extents in the place of those that cannot be decoded, delta bases first."""
    unpacker = Unpacker(db)
    for row in sorted(copies, key=lambda row: (row[4] is not None, row[0], row[1])):
        span = Span(*row[:3])
        (length,) = db.one("SELECT length FROM stream WHERE id = ?", span.stream) or (0,)
        if span.end > length or _decodes(unpacker, span):
            continue
        db.run("SAVEPOINT copy")
        was_there = db.one("SELECT 1 FROM extent WHERE stream = ? AND start = ?", span.stream, span.start)
        db.run("DELETE FROM extent WHERE stream = ?1 AND start >= ?2 AND start + length <= ?2 + ?3", *span)
        _insert(db, "extent", row, conflict="REPLACE")
        unpacker = Unpacker(db)
        if was_there and not _decodes(unpacker, span):  # The damage lies before it, and the store's own may be longer.
            db.run("ROLLBACK TO copy")
        db.run("RELEASE copy")


def _decodes(unpacker: Unpacker, span: Span) -> bool:
    with suppress(Damage):
        unpacker.read(span)
        return True
    return False


def _restore_values(db: Database, adapters: Collection[str]) -> Gaps:
    """Leave no reference to a lost value, whose id a new one could take, and return what that has cost.

    A snapshot stays if only a label is lost.
    """
    lost = "NOT IN (SELECT id FROM value)"
    for (adapter,) in db.run(f"SELECT DISTINCT adapter FROM snapshot WHERE adapter {lost}").fetchall():
        _guess_adapter(db, adapter, adapters)
    deletions = [
        (Gaps.CATALOG, f"snapshot WHERE session {lost} OR adapter {lost} OR (NOT files AND head {lost})"),
        (Gaps.CATALOG, f"entry WHERE session {lost} OR adapter {lost} OR name {lost}"),
        (Gaps.DELETIONS, f"event WHERE value != 0 AND value {lost}"),
        (Gaps.DELETIONS, f"event WHERE kind IN {(events.NAME, events.UNNAME)!r} AND machine {lost}"),
    ]
    gaps = Gaps.NONE
    for gap, selection in deletions:
        if db.run(f"DELETE FROM {selection}").rowcount:
            gaps |= gap
    # Every reference is checked before the first new value is stored.
    labels = {"cause": MANUAL, "title": "", "observed": "{}"}
    patches = [
        (column, seq)
        for column in (*labels, "cwd", "head")
        for (seq,) in db.run(f"SELECT seq FROM snapshot WHERE {column} != 0 AND {column} {lost}").fetchall()
    ]
    db.run(f"UPDATE event SET machine = -1 WHERE machine {lost}")
    if db.one("SELECT 1 FROM event WHERE machine = -1"):
        db.run("UPDATE event SET machine = ? WHERE machine = -1", rows.intern_value(db, "unknown"))
    for column, seq in patches:
        if column == "head":
            rows.update(db, seq, **rows.NO_IR)
        else:
            rows.update(db, seq, **{column: rows.intern_value(db, labels[column]) if column in labels else rows.NONE})
            gaps |= Gaps.CATALOG
    return gaps


def _guess_adapter(db: Database, value_id: int, names: Collection[str]) -> None:
    """Store the lost name of an adapter again, if one of `names` makes a snapshot's id come out right."""
    keys = db.run("SELECT session, adapter, seq FROM snapshot WHERE adapter = ? AND files", value_id).fetchall()
    for data in map(rows.to_bytes, names):
        db.run("INSERT INTO value VALUES (?, ?, ?)", value_id, zlib.crc32(data), data)
        for key in keys[-50:]:
            with suppress(Damage):
                manifest.load_verified(db, manifest.SnapshotKey(*key))
                return
        db.run("DELETE FROM value WHERE id = ?", value_id)


def _restore_counters(db: Database) -> None:
    """Keep new rows from taking the id of a lost one that others still refer to."""
    references = {
        "snapshot": "SELECT seq FROM snapshot UNION ALL SELECT since FROM entry UNION ALL SELECT until FROM entry"
        f" UNION ALL SELECT subject FROM mark WHERE kind IN {rows.SNAPSHOT_FLAGS!r}"
        f" UNION ALL SELECT n >> {catalog.PIN_ORDER_BITS} FROM mark WHERE kind = '{rows.CAPTURED}'",
        "content": "SELECT id AS seq FROM content UNION ALL SELECT content FROM entry",
        "stream": "SELECT id AS seq FROM stream UNION ALL SELECT stream FROM content"
        " UNION ALL SELECT parent FROM stream"
        " UNION ALL SELECT base FROM extent UNION ALL SELECT nodes FROM snapshot UNION ALL SELECT stream FROM landmark",
    }
    db.run("DELETE FROM sqlite_sequence")
    for table, ids in references.items():
        db.run(f"INSERT INTO sqlite_sequence SELECT ?, coalesce(max(seq), 0) FROM ({ids}) WHERE seq < 1 << 36", table)


def _restore_latest(db: Database) -> None:
    """Give each folder and adapter a row of `latest`, without which lists would miss its snapshots."""
    db.run("""DELETE FROM latest WHERE tick IS NULL OR NOT EXISTS (
        SELECT 1 FROM snapshot WHERE seq = latest.snapshot AND adapter = latest.adapter AND cwd = latest.cwd)""")
    db.run("""INSERT OR IGNORE INTO latest SELECT cwd, adapter, max(seq),
        max(seq) - (SELECT max(seq) FROM snapshot) + (SELECT coalesce(min(tick), 0) - 1 FROM latest)
        FROM snapshot GROUP BY cwd, adapter""")
