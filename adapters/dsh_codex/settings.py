"""Works out the provider, the context window and the tools that a new session will have."""

import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec import Raw, Struct

from dsh_codex.config import Layers
from dsh_resume.sdk import shaped

_DEFAULT_WINDOW = 272_000  # Also that of a model which Codex does not know.
_TIMEOUT_SECONDS = 30

# What the tested release ships with, for when Codex cannot be asked. Its default model is a code-mode one.
_CODE_MODE = re.compile(r"gpt-(5\.[6-9]|[6-9]|daybreak)")
_CODE_MODE_MAX_WINDOW = 872_000
_LARGER_WINDOWS = {"gpt-6.1-sol": 500_000, "gpt-6.1-terra": 500_000, "gpt-6.2-sol": 500_000}
_FIXED_WINDOWS = {"gpt-daybreak-red-latest": 372_000}


class _Model(Struct):
    slug: str
    priority: int = 0
    visibility: str = "list"
    tool_mode: str | None = None
    context_window: int | None = None
    max_context_window: int | None = None
    apply_patch_tool_type: str | None = None
    multi_agent_version: str | None = None


class _Catalog(Struct):
    models: list[_Model]


class Config(NamedTuple):
    """The provider, the window and the tools that are on offer.

    `problem` says why some of the configuration could not be used, in which case Codex's defaults stand for it.
    """

    provider: str
    window: int | None
    code_mode: bool
    patch_tool: bool
    plan_tool: bool
    multi_agent_version: str | None
    problem: str | None


def config_of(layers: Layers, program: str | None, env: Mapping[str, str], home: Path) -> Config:
    """Combine the configuration with what the catalog says of its model."""
    slug = layers.get(str, "model")
    model = _model(slug, layers.get(str, "model_catalog_json"), program, env, home)
    window = layers.get(int, "model_context_window") or 0
    window = min(window, model.max_context_window or window)
    return Config(
        provider=layers.provider,
        window=window if window > 0 else model.context_window or model.max_context_window,
        code_mode=model.tool_mode == "code_mode_only",
        patch_tool=model.apply_patch_tool_type is not None,
        plan_tool=layers.get(bool, "tools", "update_plan", "enabled") is True,
        multi_agent_version=model.multi_agent_version,
        problem=layers.problem,
    )


def _model(
    slug: str | None, own_catalog: str | None, program: str | None, env: Mapping[str, str], home: Path
) -> _Model:
    """Look a model up in the user's own catalog, or else in Codex's cached one and then in its built-in one."""
    if model := _entry(_catalog_file(Path(own_catalog or home / "models_cache.json")), slug):
        return model
    bundled = _bundled_catalog(program, env) if program and not own_catalog else []
    if own_catalog or bundled:
        return _entry(bundled, slug) or _unknown_model(slug or "")
    return _shipped_model(slug or "")


def _catalog_file(path: Path) -> list[_Model]:
    try:
        return _models(path.read_bytes())
    except (OSError, ValueError):
        return []


def _bundled_catalog(program: str, env: Mapping[str, str]) -> list[_Model]:
    """Ask Codex for its built-in catalog. It is given an empty home, since it writes into the one that it runs in."""
    try:
        with tempfile.TemporaryDirectory() as home:
            listing = subprocess.check_output(
                [program, "debug", "models", "--bundled"],
                env={**env, "CODEX_HOME": home},
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_TIMEOUT_SECONDS,
            )
    except (OSError, subprocess.SubprocessError):
        return []
    return _models(listing)


def _models(listing: bytes) -> list[_Model]:
    catalog = shaped(Raw(listing), _Catalog)
    return catalog.models if catalog else []


def _entry(models: list[_Model], slug: str | None) -> _Model | None:
    """Return the catalog's default model, or the one with the longest name that `slug` starts with, as Codex does."""
    if slug is None:
        return min(models, key=lambda model: (model.visibility != "list", model.priority), default=None)
    for name in (slug, slug.partition("/")[2]):
        if matches := [model for model in models if name.startswith(model.slug)]:
            return max(matches, key=lambda model: len(model.slug))
    return None


def _shipped_model(slug: str) -> _Model:
    """Return what the tested release knows of a model. The empty name is that of its default one."""
    if not slug or _CODE_MODE.match(slug):
        return _Model(
            slug,
            tool_mode="code_mode_only",
            context_window=_FIXED_WINDOWS.get(slug) or _LARGER_WINDOWS.get(slug, _DEFAULT_WINDOW),
            max_context_window=_FIXED_WINDOWS.get(slug, _CODE_MODE_MAX_WINDOW),
            apply_patch_tool_type="freeform",
            multi_agent_version=None if slug == "gpt-5.6-luna" else "v2",
        )
    return _unknown_model(slug, patch_tool="freeform" if slug.startswith("gpt-5.5") else None)


def _unknown_model(slug: str, patch_tool: str | None = None) -> _Model:
    window = _DEFAULT_WINDOW
    return _Model(slug, context_window=window, max_context_window=window, apply_patch_tool_type=patch_tool)
