"""The model and the window that a restore assumes are those of the real pi."""

import json
import shlex
from datetime import UTC, datetime

import pytest

from dsh_pi import Pi
from dsh_resume.sdk import Setup

pytestmark = pytest.mark.conformance


def change(path, **fields):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | fields))


def assumed_and_real(pi):
    with pi.rpc("probe") as rpc:
        model = rpc.call("get_state")["model"]
    target = Pi(Setup(pi.world.home, pi.world.env)).target(pi.world.project, datetime.now(UTC))
    return (*target.options["model"], target.window), (model["provider"], model["id"], model["contextWindow"])


@pytest.mark.parametrize("trusted", [False, True])
def test_a_project_chooses_a_built_in_model_only_if_it_is_trusted(world, trusted):
    pi, folder = world.agent("pi"), world.home / ".pi/agent"
    world.env["ANTHROPIC_API_KEY"] = "made-up"
    change(world.project / ".pi/settings.json", defaultProvider="anthropic", defaultModel="claude-opus-5")
    if trusted:
        change(folder / "trust.json", **{str(world.home): True})
    assumed, real = assumed_and_real(pi)
    assert assumed == real
    assert real[2] == (1_000_000 if trusted else pi.window)


def test_a_pi_behind_a_wrapper_is_asked_for_the_window(world):
    world.agent("pi")
    change(world.home / ".pi/agent/settings.json", defaultProvider="anthropic", defaultModel="claude-opus-5")
    wrapper = world.root / "shims/pi"
    wrapper.parent.mkdir()
    command = shlex.join(map(str, [*world.network.prefix, world.bin / "pi"]))
    wrapper.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    wrapper.chmod(0o755)
    before = sorted(world.home.rglob("*"))
    setup = Setup(world.home, world.env | {"PATH": f"{wrapper.parent}:{world.env['PATH']}"})
    assert Pi(setup).target(world.project, datetime.now(UTC)).window == 1_000_000
    assert sorted(world.home.rglob("*")) == before
