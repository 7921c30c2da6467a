"""A spool gives the same bytes from memory and from disk, and leaves no file behind."""

import gc

import pytest

from dsh_resume.system.spool import Spool


@pytest.mark.parametrize("memory", [0, 5, 100])
def test_readers_do_not_disturb_each_other_or_later_writes(memory):
    spool = Spool([b"abc", b"defg"], memory=memory)
    whole, part = spool.open(), spool.open(2, 3)
    assert (whole.read(2), part.read(), spool.read(1, 2)) == (b"ab", b"cde", b"bc")
    assert spool.append(b"hi") == 7
    assert (whole.read(), spool.open().read(), spool.size) == (b"cdefg", b"abcdefghi", 9)


@pytest.mark.posix("a temporary file has a name on Windows")
def test_the_file_has_no_name_and_lives_as_long_as_a_reader(tmp_path):
    reader = Spool([b"private"], memory=0, folder=lambda: tmp_path).open()
    gc.collect()
    assert list(tmp_path.iterdir()) == []
    assert reader.read() == b"private"
