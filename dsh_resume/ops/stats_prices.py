"""Says what tokens cost, by the dated table in `stats_prices.json` and by the config. Prices are per million tokens.

A response is priced as its maker's API would on its day: by its model, its size, the lifetime of its cache writes and
its speed. Fees for searches, regional surcharges and batch discounts are left out. Nothing is fetched.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, time
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec import Struct, json

from dsh_resume.config.settings import PriceSettings
from dsh_resume.ir import Usage

T = TypeVar("T")

_VERSION_SUFFIX = re.compile(r"[-@](\d{8}|\d{4}-\d\d-\d\d)$")


class Tokens(NamedTuple):
    """Tokens by the kinds that have a price of their own. Unlike in `Usage`, none is part of another."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0

    @classmethod
    def of(cls, usage: Usage) -> "Tokens":
        for_an_hour = min(max(usage.cache_write_1h, 0), usage.cache_write)
        return cls(usage.input, usage.output, usage.cache_read, usage.cache_write - for_an_hour, for_an_hour)


class _Rule(Struct, frozen=True):
    """The price of each kind of `Tokens` for requests `since` a day, within `hours` (UTC), and `above` a size."""

    price: tuple[float, float, float, float, float]
    since: date = date.min
    hours: tuple[time, time] | None = None
    above: int = 0
    fast: bool = False

    def applies(self, moment: datetime, sent: int, *, fast: bool) -> bool:
        if self.hours:
            (start, end), now = self.hours, moment.time()
            if not (start <= now < end if start < end else not end <= now < start):
                return False
        return self.since <= moment.date() and (not self.above or sent > self.above) and (fast or not self.fast)


class _Model(Struct, frozen=True):
    names: list[str]
    rules: list[_Rule]


class _Document(Struct, frozen=True):
    source: str
    date: date
    models: list[_Model]


class ListCost(NamedTuple):
    """What a response costs. It `lacks_surcharge` if it was fast, and the table has only the standard price."""

    usd: float
    lacks_surcharge: bool


class PriceTable:
    """The makers' list prices. `digest` changes with any of them."""

    def __init__(self, data: bytes) -> None:
        document = json.decode(data, type=_Document)
        self.source, self.date, self.digest = document.source, document.date, hashlib.sha256(data).hexdigest()
        self._rules = {name: model.rules for model in document.models for name in model.names}

    def cost(self, model: str | None, moment: datetime | None, tokens: Tokens, *, fast: bool) -> ListCost | None:
        """Return the cost of one response at the prices of its time, or `None` if the model is unknown."""
        rules = _entry_for(model, self._rules)
        if rules is None:
            return None
        moment = moment.astimezone(UTC) if moment else datetime.combine(self.date, time(), UTC)
        sent = sum(tokens) - tokens.output
        rule = next(rule for rule in reversed(rules) if rule.applies(moment, sent, fast=fast))
        usd = sum(count * price for count, price in zip(tokens, rule.price, strict=True)) / 1e6
        return ListCost(usd, fast and not rule.fast)


@cache
def price_table() -> PriceTable:
    return PriceTable(Path(__file__).with_suffix(".json").read_bytes())


def configured_cost(prices: Mapping[str, PriceSettings], model: str | None, tokens: Tokens) -> tuple[float, int] | None:
    """Return the cost by the config's `prices` and the number of tokens that have none, if those name the model."""
    price = _entry_for(model, prices)
    if price is None:
        return None
    for_an_hour = price.cache_write if price.cache_write_1h is None else price.cache_write_1h
    pairs = list(
        zip(tokens, (price.input, price.output, price.cache_read, price.cache_write, for_an_hour), strict=True)
    )
    usd = sum(count * each for count, each in pairs if each is not None) / 1e6
    return usd, sum(count for count, each in pairs if each is None)


def _entry_for(model: str | None, entries: Mapping[str, T]) -> T | None:
    return next((entries[name] for name in _spellings(model) if name in entries), None) if model and entries else None


def _spellings(model: str) -> Iterator[str]:
    """Yield a model's name as recorded, and then without its window, its provider and its date.

    A name that merely begins like a known one may be another model, at another price.
    """
    name = model.lower()
    yield name
    name = name.removesuffix("[1m]")
    for spelling in (name, name.rpartition("/")[2]):
        yield spelling
        yield _VERSION_SUFFIX.sub("", spelling)
