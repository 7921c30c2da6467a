"""Every release opens the stores that earlier ones wrote. Never remake the fixture of a released format."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from dsh_resume.store import Store
from dsh_resume.store.db import MIGRATIONS
from tests.store.helpers import read

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_a_store_of_each_format_is_opened_verified_restored_and_extended(dsh, version):
    folder = FIXTURES / f"format-{version}"
    expected = json.loads((folder / "expected.json").read_text())
    dsh.store.mkdir()
    shutil.copyfile(folder / "store.db", dsh.store / "store.db")
    assert dsh.json("verify") == {"snapshots": len(expected), "findings": []}
    for id_, facts in expected.items():
        with Store(dsh.store) as store:
            assert list(store.get(id_).names) == facts["names"]
            for name, _, digest in facts["files"]:
                assert hashlib.sha256(read(store, id_, name)).hexdigest() == digest
        restored = dsh.json("restore", id_, "--adapter", "pi", "--cwd", dsh.project)
        assert facts["said"] in Path(restored["path"]).read_text()
    dsh.json("capture", "--session", restored["path"])
    assert dsh.json("verify") == {"snapshots": len(expected) + 1, "findings": []}
