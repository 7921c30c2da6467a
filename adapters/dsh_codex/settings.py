"""Reads what Codex's configuration says about the model that a new session will use."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Raw, Struct

from dsh_resume.sdk import shaped

DEFAULT_PROVIDER = "openai"

# The models that Codex ships with, for when it has not cached a list. Its default model is one of the code-mode ones.
_CODE_MODE = re.compile(r"gpt-(5\.[6-9]|[6-9]|daybreak)")
_BUNDLED_WINDOW = 272_000


class _Model(Struct):
    slug: str
    tool_mode: str | None = None
    context_window: int | None = None
    apply_patch_tool_type: str | None = None
    multi_agent_version: str | None = None


class _Catalog(Struct):
    models: list[_Model]


class Config(NamedTuple):
    """The provider, the window and the tools that are on offer.

    `problem` says why the file could not be used, in which case the other fields are Codex's defaults.
    """

    provider: str
    window: int | None
    code_mode: bool
    patch_tool: bool
    plan_tool: bool
    multi_agent_version: str | None
    problem: str | None


def load_config(home: Path) -> Config:
    """Read `config.toml` in a Codex home, with its active profile applied."""
    import tomllib  # Only a restore pays for loading it.

    path = home / "config.toml"
    values: dict[str, Any] = {}
    problem = None
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        pass
    except (OSError, ValueError, RecursionError) as error:
        problem = f"{path} cannot be read ({error})"
    values |= shaped(_lookup(values, "profiles", str(values.get("profile"))), dict[str, Any]) or {}
    model = _model(home, shaped(values.get("model"), str))
    window = shaped(values.get("model_context_window"), int)
    return Config(
        provider=shaped(values.get("model_provider"), str) or DEFAULT_PROVIDER,
        window=window if window and window > 0 else model.context_window,
        code_mode=model.tool_mode == "code_mode_only",
        patch_tool=model.apply_patch_tool_type is not None,
        plan_tool=_lookup(values, "tools", "update_plan", "enabled") is True,
        multi_agent_version=model.multi_agent_version,
        problem=problem,
    )


def _lookup(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _model(home: Path, slug: str | None) -> _Model:
    """Return a model's entry in Codex's cached list, or else what Codex ships for it."""
    try:
        catalog = shaped(Raw((home / "models_cache.json").read_bytes()), _Catalog)
    except OSError:
        catalog = None
    for model in catalog.models if catalog else ():
        if model.slug == slug:
            return model
    if slug is None or _CODE_MODE.match(slug):
        return _Model(
            slug or "",
            tool_mode="code_mode_only",
            context_window=_BUNDLED_WINDOW,
            apply_patch_tool_type="freeform",
            multi_agent_version=None if slug == "gpt-5.6-luna" else "v2",
        )
    if slug.startswith("gpt-5.5"):
        return _Model(slug, context_window=_BUNDLED_WINDOW, apply_patch_tool_type="freeform")
    return _Model(slug)
