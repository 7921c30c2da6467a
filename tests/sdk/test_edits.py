import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_resume.ir import Edit, Hunk, Replacement
from dsh_resume.sdk import edits

LINES = st.lists(st.sampled_from(["a", "b", "c", "", "-", "+x", "@@ -1 +1 @@", "\u2028"]), max_size=25)
seeded = settings(derandomize=True, max_examples=100, deadline=None)


def joined(lines):
    return "".join(line + "\n" for line in lines)


@seeded
@given(LINES, LINES)
def test_hunks_turn_one_text_into_the_other_and_survive_as_a_diff(before, after):
    hunks = edits.hunks_between(joined(before), joined(after))
    lines = list(before)
    for hunk in reversed(hunks):
        span = slice(hunk.start - 1, hunk.start - 1 + len(edits.old_lines(hunk)))
        assert lines[span] == edits.old_lines(hunk)
        lines[span] = edits.new_lines(hunk)
    assert lines == after
    assert edits.parse_unified(edits.format_unified(hunks)) == hunks


@seeded
@given(st.lists(st.sampled_from(["keep"] * 6 + ["drop", "change", "add"]), min_size=1, max_size=30))
def test_hunks_as_replacements_have_the_same_effect(fates):
    before = [f"<{number}>" for number in range(len(fates))]
    after = []
    for line, fate in zip(before, fates, strict=True):
        after += {"keep": [line], "drop": [], "change": ["changed"], "add": [line, "added"]}[fate]
    replacements = edits.replacements_of(Edit("f", hunks=edits.hunks_between(joined(before), joined(after))))
    assert edits.apply_replacements(joined(before), replacements or ()) == joined(after)


def test_a_hunk_without_old_text_is_no_replacement():
    assert edits.replacements_of(Edit("f", hunks=(Hunk(("-a", "+b")), Hunk(("+new",))))) is None


@pytest.mark.parametrize(
    ("replacements", "expected"),
    [
        ([Replacement("a", "b")], "b a"),
        ([Replacement("a", "b", everywhere=True)], "b b"),
        ([Replacement("a ", "c"), Replacement("ca", "d")], "d"),
        ([Replacement("absent", "b")], None),
        ([Replacement("", "b")], None),
    ],
)
def test_replacements_apply_in_order(replacements, expected):
    assert edits.apply_replacements("a a", replacements) == expected


def test_a_diff_with_file_names_bare_blank_lines_and_an_end_marker():
    diff = "--- a\n+++ b\n@@ -7 +7,2 @@ def f():\n\n-x\n\\ No newline at end of file\n+y\n"
    assert edits.parse_unified(diff) == (Hunk((" ", "-x", "+y"), 7),)


def test_later_hunks_are_numbered_after_the_earlier_ones_shift():
    diff = edits.format_unified([Hunk((" a", "+b")), Hunk(("-y", "+z"), 10)])
    assert diff == "@@ -1,1 +1,2 @@\n a\n+b\n@@ -10,1 +11,1 @@\n-y\n+z\n"


def test_real_hunks_are_shown_where_known():
    replacements, real = (Replacement("a", "b"),), (Hunk(("-xa", "+xb"), 9),)
    assert edits.shown_hunks(Edit("f", replacements, real)) == real
    assert edits.shown_hunks(Edit("f", replacements)) == (Hunk(("-a", "+b"), 1),)
