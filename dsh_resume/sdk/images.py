"""Reads an image's real type and size from its header."""

import base64
import re
import struct

from dsh_resume.ir import Image

__all__ = ["dimensions_of", "media_type_of"]

_NOT_BASE64 = re.compile(r"[^A-Za-z0-9+/]")

_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def media_type_of(image: Image) -> str | None:
    """Return the type that the data really has, or `None` unless it is base64 of a type that every provider takes."""
    data = image.data
    body = data.rstrip("=")
    if len(data) % 4 or len(data) - len(body) > 2 or _NOT_BASE64.search(body):
        return None
    header = base64.b64decode(data[:16])
    if header[:4] == b"RIFF" and header[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for signature, kind in _SIGNATURES.items() if header.startswith(signature)), None)


def dimensions_of(image: Image) -> tuple[int, int]:
    """Return the width and height of a valid image in pixels, or zeros if its header does not say."""
    try:
        if image.media_type == "image/jpeg":
            return _jpeg_dimensions(base64.b64decode(image.data))
        header = base64.b64decode(image.data[:40])
        if image.media_type == "image/webp":
            return _webp_dimensions(header)
        layout, offset = (">II", 16) if image.media_type == "image/png" else ("<HH", 6)
        width, height = struct.unpack_from(layout, header, offset)
    except struct.error:
        return 0, 0
    return width, height


def _jpeg_dimensions(data: bytes) -> tuple[int, int]:
    offset = 2
    while True:
        marker, length = struct.unpack_from(">xBH", data, offset)
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, offset + 5)
            return width, height
        offset += 2 + length


def _webp_dimensions(header: bytes) -> tuple[int, int]:
    if header[12:16] == b"VP8X":
        return 1 + int.from_bytes(header[24:27], "little"), 1 + int.from_bytes(header[27:30], "little")
    if header[12:16] == b"VP8L":
        bits = int.from_bytes(header[21:25], "little")
        return 1 + (bits & 0x3FFF), 1 + (bits >> 14 & 0x3FFF)
    width, height = struct.unpack_from("<HH", header, 26)
    return width & 0x3FFF, height & 0x3FFF
