"""Says what each family of model APIs accepts in one request. A restore keeps the history within those limits."""

from msgspec import Struct

__all__ = ["ANTHROPIC", "ANY_PROVIDER", "CHAT_COMPLETIONS", "GEMINI", "RESPONSES", "Provider"]


class Provider(Struct, frozen=True, kw_only=True):
    """The limits for a restored history. Each leaves room for the work that follows, and defaults to the strictest.

    `items` counts the parts of all messages. A request has at most `images`, but only `images_with_a_large_one` once a
    side of one exceeds `large_image_pixels`. Bytes are those of the base64.
    """

    items: int = 8000
    call_id_length: int = 40
    images: int = 90
    images_with_a_large_one: int = 18
    large_image_pixels: int = 2000
    image_pixels: int = 8000
    image_bytes: int = 5 << 20
    total_image_bytes: int = 20 << 20


ANY_PROVIDER = Provider()
"""For an agent whose sessions may go on with any provider."""

ANTHROPIC = Provider(items=50_000, call_id_length=64)

RESPONSES = Provider(call_id_length=64, images=450, images_with_a_large_one=450, image_bytes=20 << 20)

CHAT_COMPLETIONS = ANY_PROVIDER
"""Gateways offer every provider's models through this API, and pass their limits on."""

GEMINI = Provider(
    call_id_length=64, images=2700, images_with_a_large_one=2700, image_bytes=7_000_000, total_image_bytes=15_000_000
)
