import errno
import os
import stat

import pytest

from dsh_resume.sdk import write_new
from dsh_resume.system.files import NewFiles


@pytest.fixture(params=["links", "no links"], autouse=True)
def file_system(request, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "links are not supported")

    if request.param == "no links":
        monkeypatch.setattr(os, "link", refuse)


def until_the_disk_is_full():
    yield b"half"
    raise OSError(errno.ENOSPC, "disk full")


@pytest.mark.posix("Windows has access lists in place of modes")
def test_a_file_and_its_new_folders_are_private(tmp_path):
    path = tmp_path / "a/b/file"
    write_new(path, [b"one", b"two"])
    assert (path.read_bytes(), list(path.parent.iterdir())) == (b"onetwo", [path])
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, *path.parents[:2])] == [0o600, 0o700, 0o700]


def test_a_file_is_not_listed_until_it_is_whole(tmp_path):
    def listing():
        yield b"%d" % len(list(tmp_path.glob("*.jsonl")))

    write_new(tmp_path / "s.jsonl", listing())
    assert (tmp_path / "s.jsonl").read_bytes() == b"0"


def test_an_existing_file_is_never_replaced(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"mine")
    with pytest.raises(FileExistsError):
        write_new(path, [b"new"])
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"mine", [path])


def test_a_dangling_link_is_not_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "target")
    with pytest.raises(FileExistsError):
        write_new(tmp_path / "link", [b"new"])
    assert not (tmp_path / "target").exists()


def test_a_failure_removes_all_that_was_created_and_nothing_else(tmp_path):
    def write_two():
        with NewFiles.all_or_none() as files:
            files.write(tmp_path / "old/first", [b"whole"])
            files.write(tmp_path / "new/deep/second", until_the_disk_is_full())

    (tmp_path / "old").mkdir()
    with pytest.raises(OSError, match="disk full"):
        write_two()
    assert list(tmp_path.rglob("*")) == [tmp_path / "old"]
