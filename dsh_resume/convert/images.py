"""What an image really is, judged by its first bytes."""

import base64
import re
import struct

from dsh_resume.ir import Image

_NOT_BASE64 = re.compile(r"[^A-Za-z0-9+/]")

_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}

_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def media_type_of(image: Image) -> str | None:
    """`None` unless the data is base64 of a kind of image that every provider takes."""
    data = image.data
    body = data.rstrip("=")
    if len(data) % 4 or len(data) - len(body) > 2 or _NOT_BASE64.search(body):
        return None
    start = base64.b64decode(data[:16])
    if start[:4] == b"RIFF" and start[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)), None)


def longest_side(image: Image) -> int:
    """In pixels, for a valid image; 0 if its header does not say."""
    try:
        if image.media_type == "image/jpeg":
            return _jpeg_side(base64.b64decode(image.data))
        start = base64.b64decode(image.data[:40])
        if image.media_type == "image/webp":
            return _webp_side(start)
        layout, offset = (">II", 16) if image.media_type == "image/png" else ("<HH", 6)
        return int(max(struct.unpack_from(layout, start, offset)))
    except struct.error:
        return 0


def _jpeg_side(data: bytes) -> int:
    at = 2
    while True:
        marker, length = struct.unpack_from(">xBH", data, at)
        if marker in _JPEG_FRAMES:
            return int(max(struct.unpack_from(">HH", data, at + 5)))
        at += 2 + length


def _webp_side(start: bytes) -> int:
    if start[12:16] == b"VP8X":
        return 1 + max(int.from_bytes(start[24:27], "little"), int.from_bytes(start[27:30], "little"))
    if start[12:16] == b"VP8L":
        bits = int.from_bytes(start[21:25], "little")
        return 1 + max(bits & 0x3FFF, bits >> 14 & 0x3FFF)
    return int(max(side & 0x3FFF for side in struct.unpack_from("<HH", start, 26)))
