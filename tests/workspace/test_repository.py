"""What is read from git's own files is what git itself says."""

import pytest

from dsh_resume.system.identity import folder_id
from dsh_resume.workspace.git import urls_of
from dsh_resume.workspace.repository import Repository
from tests.ops.test_drift import git
from tests.ops.test_projects import needs_folder_ids


@pytest.mark.parametrize(
    "text",
    [
        '[remote "origin"]\n\turl = git@example.invalid:team/app\n',
        '\ufeff[remote "origin"]\r\n\turl = git@example.invalid:team/app\r\n',
        '[Remote "origin"] URL=https://example.invalid/app ; the old one is gone',
        '[remote "origin"]\n#url = /old\n  pushurl = /push\n  url = "/srv/a #1; b" # note\n',
        '[remote "origin"]\nurl = C:\\\\repos\\\\日本 語\n[submodule "lib"]\nurl = /lib\n',
        '[remote "origin"]\nurl = /a\n[remote "a.b]"]\nurl = /b\n[url "/x"]\ninsteadOf = y\n',
        "[core]\n",
    ],
)
def test_the_remotes_in_a_config(dsh, text):
    git("init")
    (dsh.project / ".git/config").write_bytes(text.encode())
    assert Repository(str(dsh.project)).urls == list(urls_of(dsh.project).values())


def test_origin_comes_first_with_the_address_that_it_fetches_from(dsh):
    git("init")
    git("remote", "add", "fork", "/fork")
    git("remote", "add", "origin", "/origin")
    git("remote", "set-url", "--add", "origin", "/mirror")
    assert Repository(str(dsh.project)).urls == ["/origin", "/fork"]


@needs_folder_ids
def test_a_folders_id_survives_a_move_and_is_not_given_to_a_new_folder(tmp_path):
    (tmp_path / "a").mkdir()
    before = folder_id(tmp_path / "a")
    git("init", tmp_path / "a")
    assert folder_id((tmp_path / "a").rename(tmp_path / "b")) == before
    assert folder_id(tmp_path / "a") is None
    (tmp_path / "a").mkdir()
    assert folder_id(tmp_path / "a") not in (before, None)
