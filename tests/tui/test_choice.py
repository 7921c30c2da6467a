"""What a row of the list stands for."""

import pytest

from dsh_resume.errors import NotFound
from dsh_resume.ops.runtime import Runtime
from dsh_resume.tui import choice
from dsh_resume.tui.choice import Choice


def test_a_session_that_reached_the_store_during_the_listing_asks_for_a_reload(dsh, monkeypatch):
    session = dsh.session()
    dsh.json("capture")
    session.path.unlink()
    monkeypatch.setattr(choice, "list_snapshots", lambda _runtime: [])
    with Runtime() as runtime:
        (entry,) = choice.list_entries(runtime)
        with pytest.raises(NotFound) as raised:
            Choice.of(choice.Row(entry)).read(runtime)
    assert "F5" in raised.value.hint
