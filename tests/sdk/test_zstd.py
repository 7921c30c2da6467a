import io

from dsh_resume.ir import Report
from dsh_resume.sdk.zstd import ZstdLines, frame

LINES = ZstdLines(int)


def test_lines_are_read_across_frames_up_to_a_torn_one(tmp_path):
    data = b"".join([*frame([b"1\n"]), *frame([b"2\n", b"3\n"])])
    torn, report = data + b"".join(frame([b"4\n"]))[:-5], Report()
    assert [value for _, _, value in LINES.read(io.BytesIO(torn), "f", report)] == [1, 2, 3]
    assert [note.kind for note in report.notes] == ["packing-damaged"]
    for content in (torn, b"1\n2\n3\n"):
        (tmp_path / "f").write_bytes(content)
        assert (next(LINES.first(tmp_path / "f")), LINES.last(tmp_path / "f", 4)) == (1, [2, 3])
