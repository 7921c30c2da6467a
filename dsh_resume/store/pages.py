"""Reads rows straight from the pages of a damaged SQLite file, which SQLite itself refuses or stops at.

It follows https://www.sqlite.org/fileformat.html, and trusts nothing: no header is needed, and any byte may be wrong.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from dsh_resume.store.db import PAGE_SIZE

# The kinds of b-tree pages. A table without rowids is stored as an index, whose interior pages hold rows too.
_INDEX_INTERIOR, _TABLE_INTERIOR, _INDEX_LEAF, _TABLE_LEAF = 2, 5, 10, 13
_FILE_HEADER_SIZE = 100
_LOG_HEADER, _FRAME_HEADER = struct.Struct(">8I"), struct.Struct(">6I")
_LOG_BYTE_ORDERS = {0x377F0682: "<", 0x377F0683: ">"}  # by the log's magic number

_POINTER_SIZE = 5
_POINTER_MAP_SPAN = PAGE_SIZE // _POINTER_SIZE + 1  # Each pointer map describes the pages up to the next.
_LOCK_PAGE = (1 << 30) // PAGE_SIZE + 1  # SQLite never uses this one.
_FREE = b"\2\0\0\0\0"  # the pointer of a free page

_MIN_LOCAL = (PAGE_SIZE - 12) * 32 // 255 - 23
_MAX_LOCAL_IN_TABLE, _MAX_LOCAL_IN_INDEX = PAGE_SIZE - 35, (PAGE_SIZE - 12) * 64 // 255 - 23
_MAX_PAYLOAD = 1 << 30
_INTEGER_SIZES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}  # by serial type
_CONSTANTS = {0: None, 8: 0, 9: 1}

_GARBLED = (IndexError, ValueError, struct.error)


class Record(NamedTuple):
    """The values of one cell. If an overflow page is lost, the last value may be cut short or wrong."""

    rowid: int | None
    values: list[Any]


class Tree(NamedTuple):
    """The pages of a b-tree that can be reached from its root. It is `whole` if that is all of them."""

    pages: list[int]
    whole: bool


class _Page(NamedTuple):
    kind: int
    data: bytes
    cells: tuple[int, ...]  # their offsets
    last_child: int


class PageReader:
    """Reads a database file, with the transactions that its write-ahead `log` has committed."""

    def __init__(self, file: BinaryIO, log: BinaryIO) -> None:
        self._file, self._log = file, log
        self._logged, logged_count = _committed_pages(log)
        self.count = logged_count or -(-file.seek(0, 2) // PAGE_SIZE)

    def tree(self, root: int) -> Tree:
        """Walk a b-tree. One of its pages may still hold garbled records."""
        pages: dict[int, None] = {}  # an ordered set
        pending, whole = [root], True
        while pending:
            number = pending.pop()
            page = self._page(number)
            if page is None or number in pages:
                whole = False
                continue
            pages[number] = None
            if page.kind in (_INDEX_INTERIOR, _TABLE_INTERIOR):
                pending += (page.last_child, *(int.from_bytes(page.data[at : at + 4]) for at in page.cells[::-1]))
        return Tree(list(pages), whole)

    def used_pages(self) -> Iterator[int]:
        """Yield the b-tree pages that are not known to be free. A free page may still hold rows that were deleted."""
        free = self._free_list()
        pointers, map_number = b"", 2
        for number in range(1, self.count + 1):
            if number > 1 and (number - 2) % _POINTER_MAP_SPAN == 0:
                map_number = number + (number == _LOCK_PAGE)
                pointers = self._bytes(map_number)
            offset = (number - map_number - 1) * _POINTER_SIZE
            is_free = number in free or (offset >= 0 and pointers[offset : offset + _POINTER_SIZE] == _FREE)
            if number != map_number and not is_free and self._page(number):
                yield number

    def records(self, number: int) -> Iterator[Record | None]:
        """Yield the records of a page, and None for each that is garbled."""
        page = self._page(number)
        for offset in page.cells if page and page.kind != _TABLE_INTERIOR else ():
            assert page is not None
            record = None
            with suppress(*_GARBLED):
                record = self._record(page, offset)
            yield record

    def _bytes(self, number: int) -> bytes:
        """Return a page, with zeros for what is cut off or what the disk cannot read."""
        data = b""
        if 0 < number <= self.count:
            in_log = number in self._logged
            file = self._log if in_log else self._file
            with suppress(OSError):
                file.seek(self._logged[number] if in_log else (number - 1) * PAGE_SIZE)
                data = file.read(PAGE_SIZE)
        return data.ljust(PAGE_SIZE, b"\0")

    def _page(self, number: int) -> _Page | None:
        data = self._bytes(number)
        start = _FILE_HEADER_SIZE if number == 1 else 0
        kind, _, count, content_start, _, last_child = struct.unpack_from(">BHHHBI", data, start)
        start += 8 if kind in (_INDEX_LEAF, _TABLE_LEAF) else 12
        if kind not in (_INDEX_INTERIOR, _TABLE_INTERIOR, _INDEX_LEAF, _TABLE_LEAF):
            return None
        if not start + 2 * count <= content_start <= PAGE_SIZE or (not count and content_start < PAGE_SIZE):
            return None
        return _Page(kind, data, struct.unpack_from(f">{count}H", data, start), last_child)

    def _record(self, page: _Page, offset: int) -> Record:
        if offset < 8:
            raise ValueError("the cell lies in the page's header")
        size, offset = _varint(page.data, offset + (4 if page.kind == _INDEX_INTERIOR else 0))
        rowid, max_local = None, _MAX_LOCAL_IN_INDEX
        if page.kind == _TABLE_LEAF:
            (rowid, offset), max_local = _varint(page.data, offset), _MAX_LOCAL_IN_TABLE
        local = size
        if size > max_local:
            local = _MIN_LOCAL + (size - _MIN_LOCAL) % (PAGE_SIZE - 4)
            local = local if local <= max_local else _MIN_LOCAL
        if size > _MAX_PAYLOAD or offset + local > PAGE_SIZE or (rowid or 0) >> 63:
            raise ValueError("the cell does not fit")
        payload = bytearray(page.data[offset : offset + local])
        number, visited = int.from_bytes(page.data[offset + local : offset + local + 4]), set()
        while len(payload) < size and 0 < number <= self.count and number not in visited:
            visited.add(number)
            overflow = self._bytes(number)
            payload += overflow[4 : 4 + size - len(payload)]
            number = int.from_bytes(overflow[:4])
        return Record(rowid, _values(bytes(payload), size))

    def _free_list(self) -> set[int]:
        """Return the pages on the free list, if that is intact: a garbled one might name pages that are in use."""
        header = self._bytes(1)
        trunk, total = struct.unpack_from(">II", header, 32) if header.startswith(b"SQLite format 3\0") else (0, 0)
        free: set[int] = set()
        with suppress(struct.error):
            while trunk and trunk not in free:
                free.add(trunk)
                data = self._bytes(trunk)
                trunk, count = struct.unpack_from(">II", data)
                free.update(struct.unpack_from(f">{count}I", data, 8))
        return free if len(free) == total else set()


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return a variable-length integer, and the offset after it."""
    value = 0
    for at in range(offset, offset + 8):
        value = value << 7 | data[at] & 0x7F
        if data[at] < 0x80:
            return value, at + 1
    return value << 8 | data[offset + 8], offset + 9


def _values(payload: bytes, size: int) -> list[Any]:
    """Decode a record that should have `size` bytes. The store has no floating-point values."""
    header_size, offset = _varint(payload, 0)
    values: list[Any] = []
    position = header_size
    while offset < header_size:
        serial_type, offset = _varint(payload, offset)
        if serial_type in _CONSTANTS:
            values.append(_CONSTANTS[serial_type])
            continue
        length = _INTEGER_SIZES.get(serial_type, (serial_type - 12) // 2)
        if length < 0:
            raise ValueError("no column has this type")
        data = payload[position : position + length]
        position += length
        if serial_type in _INTEGER_SIZES:
            values.append(int.from_bytes(data, signed=True))
        else:
            values.append(data.decode() if serial_type % 2 else data)
    if position != size or not values:
        raise ValueError("the values do not fill the record")
    return values


def _committed_pages(log: BinaryIO) -> tuple[dict[int, int], int]:
    """Return where the log has each page, and the database's page count, as of its last intact commit."""
    committed: dict[int, int] = {}
    pending: dict[int, int] = {}
    count = 0
    with suppress(struct.error, KeyError, OSError):
        header = log.read(_LOG_HEADER.size)
        magic, _, _, _, *salts, _, _ = _LOG_HEADER.unpack(header)
        order = _LOG_BYTE_ORDERS[magic]
        sums = _log_checksum(header[:-8], order, [0, 0])
        while frame := log.read(_FRAME_HEADER.size + PAGE_SIZE):
            number, count_after, *checks = _FRAME_HEADER.unpack_from(frame)
            sums = _log_checksum(frame[:8] + frame[_FRAME_HEADER.size :], order, sums)
            if checks != salts + sums:
                break
            pending[number] = log.tell() - PAGE_SIZE
            if count_after:
                committed |= pending
                pending, count = {}, count_after
    return committed, count


def _log_checksum(data: bytes, byte_order: str, sums: list[int]) -> list[int]:
    first, second = sums
    for a, b in struct.iter_unpack(f"{byte_order}II", data):
        first = (first + a + second) & 0xFFFFFFFF
        second = (second + b + first) & 0xFFFFFFFF
    return [first, second]
