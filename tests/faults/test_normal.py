"""What only looks wrong is no warning. The published sessions show all of it."""

import pytest

from tests.support.corpus import conversations
from tests.support.shared import needs_shared

# As the corpus's own list of sources describes these files.
REAL_DAMAGE = {
    "cc.5c659e165904": ["gap-bridged"],
    "cc.f32fd9b8429b": ["record-salvaged"],
    "codex.8c3e4d9d5603": ["record-salvaged"],
}


@needs_shared
@pytest.mark.parametrize(("label", "path"), conversations().items(), ids=conversations())
def test_only_real_damage_is_a_warning(dsh, label, path):
    notes = dsh.json("capture", "--session", path)["notes"]
    assert [note["kind"] for note in notes if note["level"] != "info"] == REAL_DAMAGE.get(label, [])
    assert "record-unknown" not in [note["kind"] for note in notes]
