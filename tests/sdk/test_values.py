import uuid
from datetime import UTC, datetime, timedelta, timezone

import pytest
from msgspec import Raw

from dsh_resume import sdk
from dsh_resume.ir import Image, Opaque

TEN = datetime(2026, 1, 5, 10, tzinfo=UTC)


@pytest.mark.parametrize(
    "value", ["2026-01-05T10:00:00.000Z", "2026-01-05T12:00:00+02:00", "2026-01-05T10:00:00", 1767607200000]
)
def test_times_come_out_in_utc(value):
    time = sdk.parse_time(value)
    assert (time, time.tzinfo) == (TEN, UTC)


@pytest.mark.parametrize("value", [None, "", "soon", [], True, 10**400, float("nan"), "0001-01-01T00:00:00+10:00"])
def test_anything_else_is_no_time(value):
    assert sdk.parse_time(value) is None


def test_times_are_written_as_javascript_does():
    assert sdk.format_time(TEN.astimezone(timezone(timedelta(hours=2)))) == "2026-01-05T10:00:00.000Z"


@pytest.mark.parametrize(
    ("value", "expected"),
    [([1, "2"], [1, 2]), (Raw(b"[1]"), [1]), ({}, None), (["x"], None), (Raw(b"[1"), None), (Raw(), None)],
)
def test_a_value_of_another_shape_is_none(value, expected):
    assert sdk.shaped(value, list[int]) == expected


def test_derived_uuids_depend_on_both_arguments_and_nothing_else():
    first, *others = (sdk.derived_uuid(*pair) for pair in [("s", 1), ("s", 2), ("t", 1)])
    assert (sdk.derived_uuid("s", 1), uuid.UUID(first).version) == (first, 4)
    assert first not in others


@pytest.mark.parametrize(
    ("prompt", "title"), [(" fix\n\tthe  bug ", "fix the bug"), ("字" * 80, "字" * 80), ("字" * 81, "字" * 79 + "…")]
)
def test_a_title_is_one_short_line(prompt, title):
    assert sdk.title_from(prompt) == title


def test_only_a_data_url_is_an_image():
    image = Image("image/svg+xml", "AAAA")
    assert sdk.image_from_url(sdk.data_url(image)) == image
    assert sdk.image_from_url("https://example.org/a.png") == Opaque("image", "[image: https://example.org/a.png]")
    assert sdk.image_from_url("data:broken") == Opaque("image")
