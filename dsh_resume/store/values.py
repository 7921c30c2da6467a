"""Small values that many rows repeat (titles, paths, file names), stored once and checksummed."""

import zlib

from dsh_resume.store.database import Database
from dsh_resume.store.model import Damage

NONE = 0  # the id of no value


def to_bytes(text: str) -> bytes:
    """Paths and titles can hold lone surrogates, which SQLite's text cannot."""
    return text.encode("utf-8", "surrogatepass")


def to_text(data: object) -> str:
    try:
        if isinstance(data, bytes):
            return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        pass
    raise Damage("a stored text is garbled")


def find(db: Database, value: str | bytes) -> int | None:
    data = to_bytes(value) if isinstance(value, str) else value
    row = db.one("SELECT id FROM value WHERE crc = ? AND bytes = ?", zlib.crc32(data), data)
    return int(row[0]) if row else None


def intern(db: Database, value: str | bytes) -> int:
    data = to_bytes(value) if isinstance(value, str) else value
    return find(db, data) or db.insert("INSERT INTO value (crc, bytes) VALUES (?, ?)", zlib.crc32(data), data)


def load(db: Database, value: int) -> bytes:
    crc, data = db.one("SELECT crc, bytes FROM value WHERE id = ?", value) or (None, None)
    if not isinstance(data, bytes) or zlib.crc32(data) != crc:
        raise Damage("a stored value fails its checksum")
    return data


def text(db: Database, value: int) -> str:
    return to_text(load(db, value))


def integers(*fields: object) -> None:
    """SQLite hands back whatever a decayed row holds, of any type."""
    if not all(isinstance(field, int) and field >= 0 for field in fields):
        raise Damage("a row is garbled")
