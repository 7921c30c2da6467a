"""Another user's folders follow the same rules as this process's."""

import os

import pytest

from dsh_resume.system.user import User


@pytest.mark.parametrize("variables", [{}, {"XDG_DATA_HOME": "/data", "XDG_CACHE_HOME": " "}])
def test_the_folders_are_those_of_platformdirs(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert User.of(env=dict(os.environ)).app_folders("app") == User.of().app_folders("app")


@pytest.mark.posix("Windows has no variable HOME")
def test_a_path_is_expanded_with_the_users_own_home_and_variables(tmp_path):
    user = User.of(tmp_path, {"NAME": "shop"})
    assert user.expand(user.expand_variables("~/${NAME}/$NAME/$UNSET")) == tmp_path / "shop/shop/$UNSET"
    assert user.expand_variables("$HOME") == str(tmp_path)
