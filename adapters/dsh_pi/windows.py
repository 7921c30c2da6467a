"""Looks up a model's context window where pi does. API keys are in the same files, and are never decoded."""

import re
from pathlib import Path

from msgspec import Raw, json

from dsh_pi.records import Record
from dsh_pi.settings import Model, load
from dsh_resume.sdk import Setup, shaped

_CUSTOM_MODEL_WINDOW = 128_000  # pi assumes this for a model in `models.json` that states none.
_CATALOG = "node_modules/@earendil-works/pi-ai/dist/providers/data"
_LISTING_SECONDS = 15
_LISTED_SIZE = re.compile(r"(\d+)(?:\.(\d))?([KM]?)")
_UNITS = {"": 1, "K": 1000, "M": 1_000_000}


class _ModelEntry(Record):
    id: str = ""
    context_window: int | None = None


class _Provider(Record):
    models: tuple[_ModelEntry, ...] = ()
    model_overrides: dict[str, _ModelEntry] | None = None


class _Models(Record):
    providers: dict[str, Raw]


def window_of(model: Model, agent_dir: Path, program: str | None, setup: Setup) -> int | None:
    """Return the model's window in tokens, or `None` if pi does not know the model without its extensions."""
    window = _configured(model, agent_dir)
    if window is None:
        # Which of these two pi takes depends on their dates, so the smaller is the safe one.
        built_in = _built_in(model, program, setup) if program else None
        window = min(filter(None, (_downloaded(model, agent_dir), built_in)), default=None)
    return window if window and window > 0 else None


def _configured(model: Model, agent_dir: Path) -> int | None:
    models = load(agent_dir / "models.json", _Models)
    provider = (shaped(models.providers.get(model.provider), _Provider) if models else None) or _Provider()
    override = (provider.model_overrides or {}).get(model.id, _ModelEntry()).context_window
    listed = (entry.context_window or _CUSTOM_MODEL_WINDOW for entry in provider.models if entry.id == model.id)
    return override or next(listed, None)


def _downloaded(model: Model, agent_dir: Path) -> int | None:
    """Return the window in the catalog that pi refreshes between its releases."""
    providers = load(agent_dir / "models-store.json", dict[str, Raw]) or {}
    provider = shaped(providers.get(model.provider), _Provider) or _Provider()
    return next((entry.context_window for entry in provider.models if entry.id == model.id), None)


def _built_in(model: Model, program: str, setup: Setup) -> int | None:
    """Return the window in the catalog that pi ships with. If that is not beside the program, pi is asked."""
    catalog = next(filter(Path.is_dir, (folder / _CATALOG for folder in Path(program).resolve().parents)), None)
    if catalog is None:
        return _listed(model, program, setup)
    path = next((path for path in catalog.glob("*.json") if path.stem == model.provider), None)
    by_api = (load(path, dict[str, dict[str, _ModelEntry]]) if path else None) or {}
    entries = (entry for models in by_api.values() for entry in models.values())
    return next((entry.context_window for entry in entries if entry.id == model.id), None)


def _listed(model: Model, program: str, setup: Setup) -> int | None:
    """Return the window that `pi --list-models` prints, or the least that a rounded figure can stand for.

    pi runs offline, with a scratch folder in place of the user's. It lists only providers that have a key of some kind.
    """
    import subprocess  # They are slow to import, and few installations need them.
    import tempfile

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        Path(folder, "models.json").write_bytes(json.encode({"providers": {model.provider: {"apiKey": "unused"}}}))
        env = {**setup.env, "PI_CODING_AGENT_DIR": folder, "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
        try:
            done = subprocess.run(
                [program, "--list-models"],
                env=env,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_LISTING_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
    for row in map(str.split, done.stdout.decode(errors="replace").splitlines()):
        if len(row) > 2 and Model(row[0], row[1]) == model and (size := _LISTED_SIZE.fullmatch(row[2])):
            whole, tenths, unit = int(size[1]), size[2], _UNITS[size[3]]
            return whole * unit if tenths is None else (whole * 100 + int(tenths) * 10 - 5) * unit // 100
    return None
