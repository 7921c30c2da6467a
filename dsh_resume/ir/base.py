"""The base layer: text and images. Messages that hold only these are a whole session."""

from msgspec import Struct


class Tagged(Struct, frozen=True, omit_defaults=True, tag_field="type", gc=False):
    """A member of a union, told apart in JSON by its `type`."""


class Text(Tagged, frozen=True, tag="text"):
    """`injected` marks what the agent added for its own model: reminders, instructions, headers."""

    text: str
    injected: bool = False


class Image(Tagged, frozen=True, tag="image"):
    """`data` is base64."""

    media_type: str
    data: str
