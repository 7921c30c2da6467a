"""Zstandard frames, compressed against a prefix of bytes that the reader will already have."""

import zstandard

from dsh_resume.store.model import Damage

BLOCK = 16 << 20  # no extent, and no extent's history, crosses a multiple of this
HISTORY = 1 << 20  # how much of a stream's past its new bytes are compressed against
BULK = 1 << 20  # more new bytes than this are compressed for speed


def _dictionary(prefix: bytes) -> zstandard.ZstdCompressionDict | None:
    if len(prefix) < 8:  # zstd's minimum
        return None
    return zstandard.ZstdCompressionDict(prefix, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


def _tuning(size: int, prefix: int, bulk: bool) -> tuple[int, dict[str, int]]:
    if not bulk:
        return 9, {}
    if prefix > HISTORY:
        # Long-distance matching does not see a dictionary, so the hash table itself has to span it.
        return 1, {"hash_log": min(22, prefix.bit_length() - 2), "min_match": 7}
    if size > BLOCK // 2:  # twice as fast for a tenth more room, which gc wins back
        return 1, {"enable_ldm": True, "ldm_hash_rate_log": 10, "ldm_hash_log": 15}
    return 3, {"enable_ldm": size > BULK}  # finds an image that a record holds twice


def _frame(data: bytes, prefix: bytes, level: int, options: dict[str, int]) -> bytes:
    parameters = zstandard.ZstdCompressionParameters.from_level(
        level, source_size=len(data), dict_size=len(prefix), window_log=25, write_checksum=1, **options
    )
    return zstandard.ZstdCompressor(compression_params=parameters, dict_data=_dictionary(prefix)).compress(data)


def compress(data: bytes, prefix: bytes, *, bulk: bool) -> bytes:
    return _frame(data, prefix, *_tuning(len(data), len(prefix), bulk))


def compress_hard(data: bytes, prefix: bytes) -> bytes:
    """For repacking: a few megabytes a second."""
    return _frame(data, prefix, 19, {"enable_ldm": len(data) > BULK})


def compress_alike(data: bytes, prefix: bytes) -> bytes:
    """For a near copy of the prefix. After each changed id, a deep search has to find the way back into it."""
    options = {"min_match": 7, "search_log": 6, "hash_log": min(23, max(16, len(prefix).bit_length()))}
    return _frame(data, prefix, 9, options)


def decompress(frame: bytes, prefix: bytes, length: int) -> bytes:
    """Exactly `length` bytes that pass the frame's checksum. A garbled header cannot make it allocate more."""
    try:
        header = zstandard.get_frame_parameters(frame)
        if header.content_size != length or not header.has_checksum:
            raise Damage("a compressed piece has a garbled header")
        return zstandard.ZstdDecompressor(dict_data=_dictionary(prefix)).decompress(frame)
    except zstandard.ZstdError as error:
        raise Damage("a compressed piece fails its checksum") from error
