import shutil
from importlib import metadata

import pytest

from dsh_resume.sdk.registry import entry_points

DECLARED = (
    "[other]\nno = no:No\n\n[things]\n# off = off:Off\n  b=pkg.mod:B.C  \r\na = pkg:A\n[things.more]\nno = no:No\n"
)


def install(root, folder, text):
    (root / folder).mkdir(parents=True)
    (root / folder / "entry_points.txt").write_text(text)
    (root / folder / "METADATA").write_text(f"Name: {folder.partition('-')[0]}\n")
    return root


@pytest.mark.parametrize("zipped", [False, True])
def test_it_finds_what_the_standard_library_finds(tmp_path, monkeypatch, zipped):
    first = install(tmp_path / "first", "My.Things-2.dist-info", DECLARED)
    later = install(tmp_path / "later", "my_things-1.dist-info", "[things]\nshadowed = old:Old\n")
    install(later, "legacy-1.egg-info", "[things]\nc = legacy:C\n")
    monkeypatch.syspath_prepend(shutil.make_archive(later, "zip", later) if zipped else later)
    monkeypatch.syspath_prepend(first)
    assert entry_points("things") == [("a", "pkg:A"), ("b", "pkg.mod:B.C"), ("c", "legacy:C")]
    for group in ("things", "console_scripts", "dsh_resume.adapters"):
        without_extras = ((e.name, e.value.partition("[")[0].strip()) for e in metadata.entry_points(group=group))
        assert sorted(entry_points(group)) == sorted(without_extras)
