"""A forgotten or excluded session is in no cache, though its agent still has it."""

import pytest

COMMANDS = [("sessions", "--all"), ("status", "--all")]


def cached_with(dsh, word):
    return [file.name for file in (dsh.data / "cache").rglob("*") if file.is_file() and word in file.read_bytes()]


@pytest.mark.parametrize("how", ["forgotten", "excluded"])
def test_its_words_are_in_no_cache(dsh, how):
    dsh.session("cc", "narwhal", "ok")
    private = dsh.session("cc", "walrus", "ok", cwd=dsh.home / "private")
    if how == "forgotten":
        dsh.json("capture", "--all")
        dsh.json("forget", "--session", private.id, "--yes")
    else:
        dsh.configure("exclude: [private]\n")
    for command in COMMANDS * 2:
        assert "walrus" in dsh(*command).out
    done = dsh("find", "walrus", "--json")
    assert (done.out, "1 session that you forgot or excluded" in done.err) == ("[]\n", True)
    assert cached_with(dsh, b"narwhal")
    assert cached_with(dsh, b"walrus") == []


@pytest.mark.parametrize("command", ["find", "search"])
def test_a_project_that_is_excluded_later_leaves_the_index(dsh, command):
    dsh.session("cc", "narwhal", "ok")
    dsh.session("cc", "Hello", "The zwalrus sleeps", cwd=dsh.home / "private")
    dsh.json("capture", "--all")
    assert len(dsh.json(command, "zwalrus")) == 1
    assert cached_with(dsh, b"walrus")
    dsh.configure("exclude: [private]\n")
    assert len(dsh.json(command, "zwalrus")) == (command == "search")  # It finds all that was captured by hand.
    assert len(dsh.json(command, "narwhal")) == 1
    assert cached_with(dsh, b"walrus") == []
