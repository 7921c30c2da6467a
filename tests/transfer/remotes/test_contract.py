"""Tests what every kind of remote must do, on a folder and on a real S3 server."""

from uuid import uuid4

import pytest

from dsh_resume.errors import DshError
from dsh_resume.ops.remote import open_backend
from dsh_resume.transfer.backend import MAX_OBJECT_BYTES, UnusableObject
from tests.transfer.remotes.seaweed import SECRET, Client


@pytest.fixture(params=["folder", "s3"])
def remote(request, tmp_path):
    if request.param == "folder":
        yield open_backend(str(tmp_path))
    else:
        with Client(request.getfixturevalue("seaweed"), f"s3://snapshots/{uuid4()}/dsh") as client:
            yield client


def test_bytes_come_back_exactly_and_a_put_or_delete_can_be_repeated(remote):
    objects = {"data/empty": b"", "data/small": b"\0\xff\r\n", "logs/a/large": bytes(range(256)) * 36_000}
    for name, data in [*objects.items()] * 2:
        remote.put(name, data)
    assert {name: remote.get(name) for name in objects} == objects

    remote.delete("data/small")
    remote.delete("data/small")
    assert list(remote.names("data")) == ["empty"]
    with pytest.raises(UnusableObject, match="data/small is missing"):
        remote.get("data/small")


def test_a_listing_follows_pages_starts_after_a_name_and_keeps_to_its_folder(remote):
    names = [f"{number:04}-x" for number in range(1005)]
    for name in names:
        remote.put(f"logs/a/{name}", b"")
    remote.put("logs/ab/other", b"")

    assert sorted(remote.names("logs/a")) == names
    assert sorted(remote.names("logs/a", "1002")) == names[1002:]
    assert sorted(remote.names("logs/a", "1002-x")) == names[1003:]
    assert list(remote.names("logs/none")) == []


def test_an_oversized_object_is_refused(remote):
    remote.put("data/huge", bytes(MAX_OBJECT_BYTES + 1))
    with pytest.raises(UnusableObject, match="too large"):
        remote.get("data/huge")
    remote.delete("data/huge")


def test_a_wrong_key_is_named_as_the_cause(seaweed):
    with Client(seaweed, "s3://snapshots/x", AWS_SECRET_ACCESS_KEY=f"not-{SECRET}") as client:
        for attempt in (lambda: client.put("a", b""), lambda: client.names("logs")):
            with pytest.raises(DshError, match="SignatureDoesNotMatch") as caught:
                attempt()
            assert "AWS_SECRET_ACCESS_KEY" in caught.value.hint


def test_a_link_in_a_folder_is_not_followed(tmp_path):
    for name in ("remote", "private"):
        (tmp_path / name).mkdir()
    (tmp_path / "remote/data").symlink_to(tmp_path / "private")
    with pytest.raises(UnusableObject, match="link"):
        open_backend(str(tmp_path / "remote")).put("data/a", b"1")
    assert list((tmp_path / "private").iterdir()) == []
