"""What a row of the list stands for."""

import pytest

from dsh_resume.errors import NotFound
from dsh_resume.ops.runtime import Runtime
from dsh_resume.tui import listing
from dsh_resume.tui.choice import Choice


def test_a_session_that_reached_the_store_during_the_listing_asks_for_a_reload(dsh, monkeypatch):
    session = dsh.session()
    dsh.json("capture")
    session.path.unlink()
    monkeypatch.setattr(listing.list_, "snapshots", lambda **_options: [])
    with Runtime() as runtime:
        (conversation,) = next(listing.list_in_stages(runtime)).conversations
        with pytest.raises(NotFound) as raised:
            Choice.of(listing.Row(conversation)).transcript(runtime)
    assert "F5" in raised.value.hint
