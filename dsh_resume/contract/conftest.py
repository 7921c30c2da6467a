"""Runs each test once for every registered adapter that declares what the test needs."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from dsh_resume.contract.bench import Bench
from dsh_resume.ir import Report
from dsh_resume.ops.runtime import Runtime
from dsh_resume.sdk import Adapter
from dsh_resume.sdk.registry import installed_adapters, registered_adapters

_INHERITED_VARIABLES = ("PYTEST_", "SYSTEMROOT", "TMP", "TEMP")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "needs(*capabilities): only for adapters that declare all of these")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "registered" in metafunc.fixturenames:
        metafunc.parametrize("registered", list(registered_adapters()))
    if "kind" in metafunc.fixturenames:
        needed = {capability for mark in metafunc.definition.iter_markers("needs") for capability in mark.args}
        capable = {name: kind for name, kind in installed_adapters(Report()).items() if needed <= kind.capabilities}
        metafunc.parametrize("kind", capable.values(), ids=list(capable))


@pytest.fixture
def bench(kind: type[Adapter], tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Bench]:
    """Set up the adapter in an empty environment: no variable leads to the user's sessions, nor PATH to an agent."""
    root = tmp_path.resolve()
    home, data = root / "home", root / "dsh"
    project = home / "my project"
    project.mkdir(parents=True)
    data.mkdir()
    for name in [name for name in os.environ if not name.startswith(_INHERITED_VARIABLES)]:
        monkeypatch.delenv(name)
    scratch = {"HOME": home, "USERPROFILE": home, "DSH_RESUME_HOME": data, "PATH": root / "bin"}
    for name, value in {**scratch, "DSH_RESUME_DEBUG": 1}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(project)
    config = {"adapters": {kind.name: dict(kind.contract_setup(home, project))}}
    (data / "config.yaml").write_text(json.dumps(config, default=os.fspath))
    umask = os.umask(0o022)  # A strict one would hide a file that is created readable to all.
    try:
        with Runtime() as runtime:
            yield Bench(runtime, runtime.adapters.get(kind.name), home, project)
    finally:
        os.umask(umask)
