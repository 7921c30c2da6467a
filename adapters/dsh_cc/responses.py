"""Tells which `assistant` lines are one response, also where a proxy gave many responses the same `message.id`."""

from collections.abc import Callable, Collection

from msgspec import Struct

from dsh_cc.records import Message, Record


class _Line(Struct, gc=False):
    """An `assistant` line. `results` and `inputs` count the user's lines before it, with and without a result."""

    request_id: object
    block_index: object
    stop_reason: object
    input_tokens: int | None
    is_call: bool
    results: int
    inputs: int


class Responses:
    """Gives each line the id of its response: its `message.id`, unless an earlier response had that too.

    A result can lie between two calls of one response. Where nothing in the lines tells that from two responses,
    `reused_in_file` does: it returns the ids that the whole file shows to be reused.
    """

    def __init__(self, reused_in_file: Callable[[], Collection[str]] = frozenset) -> None:
        self.reused: set[str] = set()
        self._reused_in_file = reused_in_file
        self._results = self._inputs = 0
        self._latest: dict[str, tuple[_Line, str]] = {}  # The last line with each `message.id`, and its response.
        self._by_uuid: dict[str | None, str] = {}  # A compaction appends some lines again.

    def add_user_line(self, *, has_result: bool) -> None:
        if has_result:
            self._results += 1
        else:
            self._inputs += 1

    def id_of(self, record: Record, message: Message) -> str | None:
        """Return the id of the response that the next `assistant` line belongs to."""
        if not message.id:
            return None
        if record.uuid and record.uuid in self._by_uuid:
            return self._by_uuid[record.uuid]
        content = message.content
        is_call = not isinstance(content, str) and bool(content) and content[0].type == "tool_use"
        tokens = message.usage.input_tokens if message.usage and message.stop_reason else None
        line = _Line(
            record.request_id, record.api_block_index, message.stop_reason, tokens, is_call, self._results, self._inputs
        )
        previous, response = self._latest.get(message.id, (None, message.id))
        if previous and self._starts_response(message.id, previous, line):
            self.reused.add(message.id)
            response = f"{message.id}-{record.uuid or len(self._by_uuid) + self._results + self._inputs}"
        self._latest[message.id] = line, response
        self._by_uuid[record.uuid] = response
        return response

    def _starts_response(self, message_id: str, previous: _Line, line: _Line) -> bool:
        if (line.results, line.inputs) == (previous.results, previous.inputs):
            return False
        if _differ(previous.request_id, line.request_id):
            return True
        if isinstance(previous.block_index, int) and isinstance(line.block_index, int):
            return line.block_index <= previous.block_index
        if line.request_id and previous.request_id:
            return False
        if line.inputs != previous.inputs or not line.is_call:
            return True
        if _differ(previous.stop_reason, line.stop_reason) or _differ(previous.input_tokens, line.input_tokens):
            return True
        return message_id in self.reused or message_id in self._reused_in_file()


def _differ(first: object, second: object) -> bool:
    return first is not None and second is not None and first != second
