"""What an agent loads, and the files that its results name."""

import re

import pytest

from dsh_resume.ir import Spill
from dsh_resume.sdk.resources import instructions_in, skills_in, spills_in, up_to_repository
from dsh_resume.sdk.settings import LayeredSettings


def test_instructions_are_found_up_to_the_repository_and_skills_by_their_file(tmp_path):
    for name in ("A.md", "top/.git", "top/A.md", "top/sub/A.md", "skills/tax/SKILL.md", "skills/empty/notes"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = instructions_in(up_to_repository(tmp_path / "top/sub"), ["A.md", "B.md"])
    assert [item.name for item in found] == [str(tmp_path / "top/sub/A.md"), str(tmp_path / "top/A.md")]
    assert [item.name for item in skills_in([tmp_path / "skills", tmp_path / "absent"])] == ["tax"]


@pytest.mark.parametrize("path", ["/my home/out/a.txt", r"C:\My Home\out\a.txt"])
def test_a_spill_is_its_whole_path(path):
    ending = re.compile(r"[/\\]out[/\\]\w+\.txt")
    assert list(spills_in(f"See /usr and: {path}.\nOr here/out/b.txt", ending)) == [Spill(path, "outputs/a.txt")]


def test_a_later_file_of_settings_overrides_and_a_wrong_value_costs_only_itself(tmp_path):
    user, project = tmp_path / "user.json", tmp_path / "project.json"
    user.write_text('{"a": {"size": 1, "on": true}, "servers": {"x": {}}} // Mine.')
    project.write_text('{"a": {"size": "large", "on": false}, "servers": {"y": {}}}')
    settings = LayeredSettings(user, project, tmp_path / "absent.json")
    assert (settings.get("a.size", int), settings.get("a.on", bool), settings.get("a.on.off", str)) == (1, False, None)
    assert settings.keys("servers") == ["x", "y"]
