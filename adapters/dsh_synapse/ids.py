"""The ids of checkpoints, which hold a time in ticks of 100 ns, and so sort by age."""

import uuid
from datetime import UTC, datetime, timedelta

from dsh_resume.sdk import DshError, derived_uuid

_UUID_EPOCH = datetime(1582, 10, 15, tzinfo=UTC)


def ticks_at(time: datetime) -> int:
    return (time - _UUID_EPOCH) // timedelta(microseconds=1) * 10


def ticks_in(key: str) -> int:
    try:
        number = uuid.UUID(key).int
    except ValueError:
        hint = "`dsh restore latest` writes a mended copy."
        raise DshError(f"No checkpoint can follow `{key}`, which is not an id of LangGraph's.", hint=hint) from None
    return number >> 80 << 12 | number >> 64 & 0xFFF


def checkpoint_id(ticks: int, seed: str) -> str:
    """A version 6 UUID. The greatest id is the head, so one from the future would hide every later turn."""
    rest = uuid.UUID(derived_uuid(seed, "checkpoint")).int & (1 << 64) - 1
    return str(uuid.UUID(int=(ticks >> 12) << 80 | 6 << 76 | (ticks & 0xFFF) << 64 | rest))
