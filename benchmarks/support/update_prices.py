"""Writes the price table of `dsh stats` from the installed genai-prices package.

To renew it, run `pip install -U genai-prices`, and then `python -m benchmarks.support.update_prices`.
"""

import json
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from importlib.metadata import version
from pathlib import Path

from genai_prices.data import providers
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

TABLE = Path(__file__).resolve().parents[2] / "dsh_resume" / "ops" / "stats_prices.json"

# The makers of models, and how the names of their own begin. Resellers have other prices for the same names.
MAKERS = {
    "anthropic": ("claude",),
    "openai": ("gpt", "o1", "o3", "o4", "codex"),
    "google": ("gemini",),
    "deepseek": ("deepseek",),
    "x-ai": ("grok",),
    "moonshotai": ("kimi",),
    "zai": ("glm",),
    "minimax": ("minimax",),
    "mistral": ("mistral", "codestral", "devstral", "magistral"),
}
NOT_FOR_AGENTS = ("audio", "realtime", "image", "tts", "transcribe", "embed", "live", "ocr", "robotics", "moderation")
FAST = {"speed": "fast", "service_tier": "priority"}


def literals(clause: object) -> Iterator[str]:
    """Yield the names that a matching clause spells out."""
    for inner in (*getattr(clause, "or_", ()), *getattr(clause, "and_", ())):
        yield from literals(inner)
    yield from (getattr(clause, kind) for kind in ("equals", "starts_with", "contains") if hasattr(clause, kind))


def tiers(prices: ModelPrice) -> Iterator[dict[str, object]]:
    """Yield the prices for each size of request. Tokens without a price of their own cost as the wider kind does."""
    listed = {key.removesuffix("_mtok"): value for key, value in vars(prices).items() if value is not None}
    kinds = {"input": listed.get("input"), "output": listed.get("output")}
    kinds |= {kind: listed.get(kind, kinds["input"]) for kind in ("cache_read", "cache_write")}
    kinds["cache_write_1h"] = listed.get("cache_write_1h", kinds["cache_write"])
    starts = {tier.start for value in kinds.values() if isinstance(value, TieredPrices) for tier in value.tiers}
    for start in (0, *sorted(starts)):
        yield {"above": start, "price": [price_above(value, start) for value in kinds.values()]}


def price_above(value: object, start: int) -> float:
    if isinstance(value, TieredPrices):
        value = next((tier.price for tier in reversed(value.tiers) if tier.start <= start), value.base)
    return float(value or 0)


def rules(model: ModelInfo) -> Iterator[dict[str, object]]:
    """Yield a model's rules. Of those that apply to a request, the last counts."""
    fast_variants = [each for each in model.price_variants or () if each.when.items() <= FAST.items()]
    constraints = [
        each.constraint for each in (*(model.prices if isinstance(model.prices, list) else ()), *fast_variants)
    ]
    days = sorted({each.start_date for each in constraints if hasattr(each, "start_date")})
    windows = [each for each in constraints if hasattr(each, "start_time")]
    other_time = next(
        time(hour, tzinfo=UTC)
        for hour in range(24)
        if not any(window.active(datetime(2000, 1, 1, hour, tzinfo=UTC)) for window in windows)
    )
    for day in (None, *days):
        for window in (None, *windows):
            moment = datetime.combine(day or date(2000, 1, 1), window.start_time if window else other_time)
            hours = window and [f"{window.start_time:%H:%M:%S}", f"{window.end_time:%H:%M:%S}"]
            standard, fast = list(tiers(model.get_prices(moment))), list(tiers(model.get_prices(moment, FAST)))
            for tier in (*standard, *(tier | {"fast": True} for tier in (fast if fast != standard else ()))):
                rule = {"since": day and day.isoformat(), "hours": hours, **tier}
                yield {key: value for key, value in rule.items() if value}


def models() -> Iterator[dict[str, object]]:
    for provider in providers:
        for model in provider.models if provider.id in MAKERS else ():
            spelled = dict.fromkeys(name.lower().rstrip("-@") for name in (model.id, *literals(model.match)))
            names = [name for name in spelled if name.startswith(MAKERS[provider.id])]
            names = [name for name in names if provider.find_model(name) is model]
            if names and not any(word in model.id for word in NOT_FOR_AGENTS):
                found = list(rules(model))
                if all(all(rule["price"][:2]) for rule in found):  # A missing price must not pass for zero.
                    yield {"names": names, "rules": found}


if __name__ == "__main__":
    head = f'"source": "genai-prices {version("genai-prices")}", "date": "{datetime.now(UTC):%Y-%m-%d}"'
    rows = ",\n".join(map(json.dumps, models()))
    TABLE.write_text(f'{{{head}, "models": [\n{rows}\n]}}\n', encoding="utf-8")
