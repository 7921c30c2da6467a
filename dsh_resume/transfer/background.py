"""Makes requests in threads: several at a time, and so that Ctrl-C never has to wait for a stalled one."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

_AT_ONCE = 16
_BYTES_AHEAD = 64 << 20

_T = TypeVar("_T")


def in_background(call: Callable[[], _T]) -> Future[_T]:
    """Start a call in a thread of its own. Unlike an executor's threads, it does not keep the process from exiting."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:  # noqa: BLE001 (`result` raises it)
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def results_of(calls: Sequence[Callable[[], _T]]) -> Iterator[_T]:
    """Yield the results of the calls in their order, making several at a time."""
    for start in range(0, len(calls), _AT_ONCE):
        futures = list(map(in_background, calls[start : start + _AT_ONCE]))
        wait(futures)
        yield from (future.result() for future in futures)


class ReadAhead:
    """Gets objects before they are asked for. `plan` has their names in the expected order, with their likely sizes."""

    def __init__(self, get: Callable[[str], bytes], plan: Iterable[tuple[str, int]] = ()) -> None:
        self._get = get
        self._plan = list(dict(plan).items())
        self._places = {name: place for place, (name, _) in enumerate(self._plan)}
        self._started: dict[int, Future[bytes]] = {}  # by place in the plan
        self._next = 0

    def get(self, name: str) -> bytes:
        """Return any object. Those that the plan has before it are no longer expected."""
        place = self._places.get(name)
        if place is None or (place < self._next and place not in self._started):
            return self._get(name)
        wait([self._started.pop(skipped) for skipped in list(self._started) if skipped < place])
        self._next = max(self._next, place)
        while self._next < len(self._plan) and self._has_room():
            self._started[self._next] = in_background(partial(self._get, self._plan[self._next][0]))
            self._next += 1
        return self._started.pop(place).result()

    def finish(self) -> None:
        """Wait for the requests that nobody asked for, and drop their results."""
        wait(self._started.values())
        self._started.clear()

    def _has_room(self) -> bool:
        return len(self._started) < _AT_ONCE and sum(self._plan[place][1] for place in self._started) < _BYTES_AHEAD
