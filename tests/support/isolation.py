"""Keeps every test away from the home, the agents and the settings of whoever runs it."""

import os

import platformdirs
import pytest

from tests.support.registry import ADAPTERS

_PERSONAL = (
    *("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "XDG_", "DSH_", "GIT_", "AWS_"),
    *("AI_AGENT", "CLAUDE", "ANTHROPIC_", "CODEX_", "OPENAI_", "PI_", "SYNAPSE_"),
    *("NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES", "TMUX"),
    *(name for kind in ADAPTERS.values() for name in (*kind.variables, kind.session_variable) if name),
)
_USERS_OWN = {name: value for name, value in os.environ.items() if name.startswith(_PERSONAL)}
_AGENT_CACHE = os.environ.get("DSH_RESUME_TEST_CACHE") or platformdirs.user_cache_dir("dsh-resume-tests")


def installer_environment():
    """For package managers alone: their mirrors, proxies and caches are set up in the real home."""
    return {**os.environ, **_USERS_OWN}


def move_home(patch, home):
    for name in [name for name in os.environ if name.startswith(_PERSONAL)]:
        if not name.startswith("DSH_RESUME_TEST_"):
            patch.delenv(name)
    patch.setenv("HOME", str(home))
    patch.setenv("USERPROFILE", str(home))
    patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    # Without keys the S3 client asks the cloud's metadata service for some, and without an endpoint it calls Amazon.
    patch.setenv("AWS_ACCESS_KEY_ID", "made-up")
    patch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    patch.setenv("AWS_ENDPOINT_URL", "http://s3.invalid")
    patch.setenv("DSH_RESUME_TEST_CACHE", _AGENT_CACHE)


@pytest.fixture(scope="session", autouse=True)
def scratch_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        move_home(patch, home)
        patch.setattr(os, "nice", lambda _increment: 0, raising=False)  # Nothing could raise the priority again.
        yield home
