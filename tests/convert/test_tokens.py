"""The estimate of tokens is close to a real count, or above it. The counts are tiktoken's, with `o200k_base`."""

import base64
import struct

import pytest

from dsh_resume.convert.fit import plan_fit
from dsh_resume.convert.tokens import size_of, tokens_in
from dsh_resume.ir import Image, Node
from tests.convert.dense_texts import DENSE

COUNTS = {  # Of 900 characters, which are looked at whole, and of 100,000, which are sampled.
    "hex dump": (576, 63_756),
    "xxd": (565, 62_994),
    "number table": (462, 51_250),
    "small numbers": (726, 80_008),
    "csv": (630, 67_244),
    "checksums": (466, 53_383),
    "uuid log": (459, 51_551),
    "lock file": (452, 51_166),
    "ls -l": (435, 48_633),
    "base64": (617, 68_796),
    "base64 with an ellipsis": (613, 68_208),
    "colored output": (693, 78_066),
}
PROSE = "The total is rounded to cents only once, after the tax has been added, so that no error builds up. " * 40
CODE = "def total(items: list[Item]) -> int:\n    return sum(item.price * item.count for item in items)\n\n\n" * 40


@pytest.mark.parametrize("kind", DENSE)
def test_dense_text_is_estimated_closely(kind):
    for length, count in zip((900, 100_000), COUNTS[kind], strict=True):
        assert count / 1.1 <= tokens_in(DENSE[kind](length)) <= count * 1.4


@pytest.mark.parametrize("text", [PROSE, CODE, ""], ids=["prose", "code", "empty"])
def test_prose_and_code_get_a_token_for_three_characters(text):
    assert tokens_in(text) == len(text) // 3 + 1


def test_a_dense_part_counts_wherever_it_lies():
    dump, prose = DENSE["hex dump"](100_000), PROSE * 10
    for text in (dump + prose, prose + dump, prose + dump + prose):
        assert tokens_in(text) > COUNTS["hex dump"][1] + len(prose) // 5


def png(width, height):
    return "image/png", b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sII", 13, b"IHDR", width, height)


def step(media_type, data):
    return size_of([Node("user", (Image(media_type, base64.b64encode(data + bytes(12)).decode()),))])


@pytest.mark.parametrize(
    ("image", "tokens"),
    [
        (png(800, 600), 1600),
        (png(2000, 1500), 4000),
        (png(5152, 1500), 2576),
        (png(4000, 4000), 4784),
        (("image/jpeg", b"\xff\xd8\xff\xc0\0\x11\x08" + struct.pack(">HH", 1500, 2000)), 4000),
        (("image/gif", b"GIF89a" + struct.pack("<HH", 2000, 1500)), 4000),
        (("image/webp", b"RIFF\0\0\0\0WEBPVP8 " + bytes(10) + struct.pack("<HH", 2000, 1500)), 4000),
        (("image/jpeg", b"\xff\xd8\xff"), 4784),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else value,
)
def test_an_image_costs_by_its_pixels(image, tokens):
    assert step(*image).images[0].tokens == tokens


def test_large_images_that_overflow_the_room_are_left_out_oldest_first():
    plan = plan_fit([step(*png(2000, 1500))] * 18, room=50_000)
    assert [limits.images for limits in plan.limits] == [(False,)] * 16 + [(True,)] * 2
