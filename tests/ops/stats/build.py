"""A Claude Code session with a clock, usage and outcomes."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

from tests.support.work import CcSession

USAGE = {"input_tokens": 1, "output_tokens": 20, "cache_read_input_tokens": 300, "cache_creation_input_tokens": 4000}
TOKENS = 4321


class Timed(CcSession):
    """Each record comes ten seconds after the one before. It starts `day` days after a Wednesday."""

    def __init__(self, dsh, restored=None, day=0):
        super().__init__(dsh, restored)
        self.dsh, self.now = dsh, datetime(2026, 1, 7, 12, tzinfo=UTC) + timedelta(day)

    def record(self, kind, **fields):
        self.now += timedelta(seconds=10)
        super().record(kind, timestamp=self.now.isoformat(), **fields)

    def assistant(self, *blocks, **fields):
        super().assistant(*blocks, **{"usage": USAGE} | fields)

    def start(self, name, **arguments):
        key = f"toolu_{uuid4().hex}"
        self.assistant({"type": "tool_use", "id": key, "name": name, "input": arguments})
        return key

    def finish(self, key, failed=False):
        self.user([{"type": "tool_result", "tool_use_id": key, "content": "output", "is_error": failed}])

    def edit(self, path, failed=False):
        self.finish(self.start("Edit", file_path=str(path), old_string="a", new_string="b"), failed)

    def capture(self):
        return self.dsh.json("capture", "--adapter", "cc", "--session", self.path)["id"]


def worked(dsh, *prompts, **options):
    """Return a session in which each turn has one call and two responses."""
    session = Timed(dsh, **options)
    for prompt in prompts:
        session.turn(prompt)
    return session


def totals(dsh):
    """Return the numbers of sessions, turns, calls and tokens."""
    found = dsh.json("stats")["totals"]
    return found["sessions"], found["turns"], found["calls"], found["tokens"] and found["tokens"]["total"]
